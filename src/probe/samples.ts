// Plain-text requests and answers in each wire's format, for probes, the doctor and the demo.
import type { ByteString } from '../core/bytes.ts';
import type { WireName } from '../core/record.ts';
import { credentialIn } from '../core/secrets.ts';
import { asText, objectsOf, type Json, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';
import { WIRES } from '../wires/index.ts';
import { readBlock } from '../wires/reader.ts';

export type SampledWire = Exclude<WireName, 'opaque'>;

interface Sample {
  request(question: Question): SampleRequest;
  /** The conversation in a request's body. */
  turns(body: JsonObject): Turn[];
  /** A whole JSON answer to the request with this body. */
  answer(reply: Reply, body: JsonObject): JsonObject;
  /** What a provider sends in mid-stream when it is overloaded. */
  errorEvent(message: string): ByteString;
}

export interface Turn {
  role: 'user' | 'assistant';
  text: string;
}

interface Question {
  model: string;
  turns: readonly Turn[];
  /** A stream request also asks for usage, where that takes asking. */
  stream: boolean;
  key?: string;
}

/** Always a POST of JSON. */
export interface SampleRequest {
  /** With its version segment and query. */
  path: string;
  headers: Record<string, string>;
  body: JsonObject;
}

interface Reply {
  id: string;
  model: string;
  text: string;
  inputTokens: number;
  outputTokens: number;
}

const chat: Sample = {
  // No token limit: some models refuse `max_tokens`, and some servers `max_completion_tokens`.
  request: ({ model, turns, stream, key }) => ({
    path: '/v1/chat/completions',
    headers: jsonHeaders('authorization', key),
    body: {
      model,
      stream,
      stream_options: stream ? { include_usage: true } : undefined,
      messages: contentTurns(turns),
    },
  }),

  turns: (body) => turnsOf(body.messages ?? body.prompt, 'content'),

  answer({ id, model, text, inputTokens, outputTokens }, body) {
    const legacy = body.messages === undefined && body.prompt !== undefined;
    const said = legacy ? { text } : { message: { role: 'assistant', content: text } };
    return {
      id: `${legacy ? 'cmpl' : 'chatcmpl'}-${id}`,
      object: legacy ? 'text_completion' : 'chat.completion',
      created: Math.floor(Date.now() / 1000),
      model,
      choices: [{ index: 0, ...said, finish_reason: 'stop' }],
      usage: { prompt_tokens: inputTokens, completion_tokens: outputTokens, total_tokens: inputTokens + outputTokens },
    };
  },

  errorEvent: (message) =>
    writeEvent({ error: { message, type: 'server_error', param: null, code: 'server_is_overloaded' } }),
};

const responses: Sample = {
  request: ({ model, turns, stream, key }) => ({
    path: '/v1/responses',
    headers: jsonHeaders('authorization', key),
    body: { model, stream, input: contentTurns(turns) },
  }),

  turns: (body) => turnsOf(body.input, 'content'),

  answer: ({ id, model, text, inputTokens, outputTokens }) => ({
    id: `resp_${id}`,
    object: 'response',
    created_at: Math.floor(Date.now() / 1000),
    status: 'completed',
    error: null,
    incomplete_details: null,
    model,
    output: [
      {
        id: `msg_${id}`,
        type: 'message',
        status: 'completed',
        role: 'assistant',
        content: [{ type: 'output_text', text, annotations: [] }],
      },
    ],
    usage: { input_tokens: inputTokens, output_tokens: outputTokens, total_tokens: inputTokens + outputTokens },
  }),

  errorEvent(message) {
    const error = { type: 'server_error', code: 'server_is_overloaded', message, param: null };
    return writeEvent({ type: 'error', error, sequence_number: 0 }, 'error');
  },
};

const messages: Sample = {
  request: ({ model, turns, stream, key }) => ({
    path: '/v1/messages',
    headers: { ...jsonHeaders('x-api-key', key), 'anthropic-version': '2023-06-01' },
    body: { model, stream, max_tokens: 2048, messages: contentTurns(turns) },
  }),

  turns: (body) => turnsOf(body.messages, 'content'),

  answer: ({ id, model, text, inputTokens, outputTokens }) => ({
    id: `msg_${id}`,
    type: 'message',
    role: 'assistant',
    model,
    content: [{ type: 'text', text }],
    stop_reason: 'end_turn',
    stop_sequence: null,
    usage: { input_tokens: inputTokens, output_tokens: outputTokens },
  }),

  errorEvent: (message) => writeEvent({ type: 'error', error: { type: 'overloaded_error', message } }, 'error'),
};

const gemini: Sample = {
  request({ model, turns, stream, key }) {
    const name = encodeURIComponent(model.replace(/^models\//, ''));
    return {
      path: `/v1beta/models/${name}:${stream ? 'streamGenerateContent?alt=sse' : 'generateContent'}`,
      headers: jsonHeaders('x-goog-api-key', key),
      body: {
        contents: turns.map(({ role, text }) => ({ role: role === 'user' ? role : 'model', parts: [{ text }] })),
      },
    };
  },

  turns: (body) => turnsOf(body.contents, 'parts', 'model'),

  answer: ({ id, model, text, inputTokens, outputTokens }) => ({
    candidates: [{ content: { role: 'model', parts: [{ text }] }, finishReason: 'STOP', index: 0 }],
    usageMetadata: {
      promptTokenCount: inputTokens,
      candidatesTokenCount: outputTokens,
      totalTokenCount: inputTokens + outputTokens,
    },
    modelVersion: model,
    responseId: id,
  }),

  errorEvent: (message) => writeEvent({ error: { code: 503, message, status: 'UNAVAILABLE' } }, undefined, '\r\n'),
};

export const SAMPLES: Readonly<Record<SampledWire, Sample>> = { chat, responses, messages, gemini };

export function isSampledWire(name: string): name is SampledWire {
  return Object.hasOwn(SAMPLES, name);
}

/** Some servers ignore the model's name, but none answers a request with no conversation. So this costs nothing. */
export function requestWithoutTurns(wire: SampledWire, model: string, key?: string): SampleRequest {
  const request = SAMPLES[wire].request({ model, turns: [], stream: true, key });
  delete request.body[WIRES[wire].generation?.requests.turnsKey ?? ''];
  return request;
}

/** Renders a whole answer as a stream. Each event comes with its text, so that a caller can time it or stop before it. */
export function eventsOf(name: SampledWire, answer: JsonObject, split: (text: string) => string[]) {
  const wire = WIRES[name];
  const reader = wire.reader({ choices: 1, finishOptional: false });
  return Array.from(wire.generation?.render(answer, split) ?? [], (bytes) => {
    const afterFinish = reader.finished;
    return { bytes, text: readBlock(reader, bytes).reading.text, afterFinish };
  });
}

/** Reads turns whose content, under `contentKey`, is a string or a list of parts. Instructions count as the user's. */
function turnsOf(list: Json | undefined, contentKey: string, assistantRole = 'assistant'): Turn[] {
  if (typeof list === 'string') return [{ role: 'user', text: list }];
  return objectsOf(list).map(({ role, [contentKey]: content }) => ({
    role: role === assistantRole ? 'assistant' : 'user',
    text:
      asText(content) ??
      objectsOf(content)
        .map((part) => asText(part.text) ?? '')
        .join(''),
  }));
}

function contentTurns(turns: readonly Turn[]): JsonObject[] {
  return turns.map(({ role, text }) => ({ role, content: text }));
}

function jsonHeaders(keyHeader: string, key: string | undefined): Record<string, string> {
  const headers = { 'content-type': 'application/json' };
  if (key === undefined) return headers;
  return { ...headers, [keyHeader]: credentialIn(keyHeader, key) };
}
