// An answer as each provider streams it, with marks at the places where it can be cut.
import { randomUUID } from 'node:crypto';
import type { Answer } from './task.ts';

export const PLACES = ['thinking', 'text', 'arguments', 'calls', 'finish'] as const;
export type Place = (typeof PLACES)[number];
export type Piece = string | { place: Place };

/** An agent's tool for running a command. */
export interface Shell {
  name: string;
  input: (command: string) => object;
}

export interface Wire {
  path: RegExp;
  stream: (answer: Answer, shell: Shell, model: string) => Piece[];
  /** Only where an agent falls back on a call that does not stream. */
  whole?: (answer: Answer, shell: Shell, model: string) => object;
  endMarker?: string;
  /** Calls come whole, so a cut in their arguments is inside an event. */
  hasWholeCalls?: true;
  errorBody: object;
  errorEvent: string;
}

const data = (value) => `data: ${JSON.stringify(value)}\n\n`;
const event = (value) => `event: ${value.type}\n${data(value)}`;
const newId = (prefix) => prefix + randomUUID().replaceAll('-', '');
const DONE = 'data: [DONE]\n\n';
const MESSAGE = 'The server had an error while processing your request.';
const OPENAI_ERROR = { message: MESSAGE, type: 'server_error', code: 'server_error', param: null };

/** Sends `text` a word at a time, with the mark half way. */
function deltas(text: string, place: Place, render: (delta: string) => string): Piece[] {
  const words = text.split(/(?= )/);
  const middle = Math.ceil(words.length / 2);
  return [...words.slice(0, middle).map(render), { place }, ...words.slice(middle).map(render)];
}

const chat: Wire = {
  path: /\/chat\/completions$/,
  stream({ thinking, text, commands }, shell, model) {
    const head = { id: newId('chatcmpl-'), object: 'chat.completion.chunk', created: 1, model };
    const chunk = (delta, finish_reason: string | null = null) =>
      data({ ...head, choices: [{ index: 0, delta, finish_reason }] });
    return [
      chunk({ role: 'assistant', content: '' }),
      ...deltas(thinking, 'thinking', (reasoning_content) => chunk({ reasoning_content })),
      ...deltas(text, 'text', (content) => chunk({ content })),
      ...commands.flatMap((command, index): Piece[] => [
        chunk({
          tool_calls: [{ index, id: newId('call_'), type: 'function', function: { name: shell.name, arguments: '' } }],
        }),
        ...deltas(JSON.stringify(shell.input(command)), 'arguments', (part) =>
          chunk({ tool_calls: [{ index, function: { arguments: part } }] }),
        ),
        { place: 'calls' },
      ]),
      { place: 'finish' },
      chunk({}, commands.length > 0 ? 'tool_calls' : 'stop'),
      data({ ...head, choices: [], usage: { prompt_tokens: 900, completion_tokens: 60, total_tokens: 960 } }),
      DONE,
    ];
  },
  endMarker: DONE,
  errorBody: { error: OPENAI_ERROR },
  errorEvent: data({ error: OPENAI_ERROR }),
};

const responses: Wire = {
  path: /\/responses$/,
  stream({ thinking, text, commands }, shell, model) {
    let sequence = 0;
    const send = (type, fields) => event({ type: `response.${type}`, sequence_number: sequence++, ...fields });
    const response = { id: newId('resp_'), object: 'response', created_at: 1, model };
    const output: object[] = [];
    const item = (done, blank, inside: (at) => Piece[]) => {
      const output_index = output.push(done) - 1;
      return [
        send('output_item.added', { output_index, item: { ...done, ...blank } }),
        ...inside({ item_id: done.id, output_index }),
        send('output_item.done', { output_index, item: done }),
      ];
    };
    const summary = { type: 'summary_text', text: thinking };
    const part = { type: 'output_text', text, annotations: [] };
    const usage = { input_tokens: 900, output_tokens: 60, total_tokens: 960 };
    return [
      send('created', { response: { ...response, status: 'in_progress', output: [] } }),
      ...item(
        { id: newId('rs_'), type: 'reasoning', summary: [summary], encrypted_content: newId('') },
        { summary: [] },
        (at) => [
          send('reasoning_summary_part.added', { ...at, summary_index: 0, part: { ...summary, text: '' } }),
          ...deltas(thinking, 'thinking', (delta) =>
            send('reasoning_summary_text.delta', { ...at, summary_index: 0, delta }),
          ),
          send('reasoning_summary_text.done', { ...at, summary_index: 0, text: thinking }),
          send('reasoning_summary_part.done', { ...at, summary_index: 0, part: summary }),
        ],
      ),
      ...item(
        { id: newId('msg_'), type: 'message', role: 'assistant', status: 'completed', content: [part] },
        { status: 'in_progress', content: [] },
        (at) => [
          send('content_part.added', { ...at, content_index: 0, part: { ...part, text: '' } }),
          ...deltas(text, 'text', (delta) => send('output_text.delta', { ...at, content_index: 0, delta })),
          send('output_text.done', { ...at, content_index: 0, text }),
          send('content_part.done', { ...at, content_index: 0, part }),
        ],
      ),
      ...commands.flatMap((command): Piece[] => {
        const json = JSON.stringify(shell.input(command));
        const call = { id: newId('fc_'), type: 'function_call', call_id: newId('call_'), name: shell.name };
        return [
          ...item({ ...call, status: 'completed', arguments: json }, { status: 'in_progress', arguments: '' }, (at) => [
            ...deltas(json, 'arguments', (delta) => send('function_call_arguments.delta', { ...at, delta })),
            send('function_call_arguments.done', { ...at, arguments: json }),
          ]),
          { place: 'calls' },
        ];
      }),
      { place: 'finish' },
      send('completed', { response: { ...response, status: 'completed', output, usage } }),
    ];
  },
  // Not part of the protocol, but relays add it.
  endMarker: DONE,
  errorBody: { error: OPENAI_ERROR },
  errorEvent: event({ type: 'error', sequence_number: 999, error: OPENAI_ERROR }),
};

const MESSAGES_ERROR = { type: 'error', error: { type: 'api_error', message: MESSAGE } };
const MESSAGE_STOP = event({ type: 'message_stop' });

function wholeMessage({ thinking, text, commands }: Answer, shell: Shell, model: string) {
  const calls = commands.map((command) => ({
    type: 'tool_use',
    id: newId('toolu_'),
    name: shell.name,
    input: shell.input(command),
  }));
  return {
    id: newId('msg_'),
    type: 'message',
    role: 'assistant',
    model,
    content: [{ type: 'thinking', thinking, signature: newId('') }, { type: 'text', text }, ...calls],
    stop_reason: calls.length > 0 ? 'tool_use' : 'end_turn',
    stop_sequence: null,
    usage: { input_tokens: 900, output_tokens: 60 },
  };
}

function contentBlock(block, index): Piece[] {
  const start = (blank) => event({ type: 'content_block_start', index, content_block: { ...block, ...blank } });
  const delta = (type, fields) => event({ type: 'content_block_delta', index, delta: { type, ...fields } });
  const stop = event({ type: 'content_block_stop', index });
  if (block.type === 'thinking') {
    return [
      start({ thinking: '', signature: '' }),
      ...deltas(block.thinking, 'thinking', (thinking) => delta('thinking_delta', { thinking })),
      delta('signature_delta', { signature: block.signature }),
      stop,
    ];
  }
  if (block.type === 'text') {
    return [start({ text: '' }), ...deltas(block.text, 'text', (text) => delta('text_delta', { text })), stop];
  }
  return [
    start({ input: {} }),
    ...deltas(JSON.stringify(block.input), 'arguments', (partial_json) => delta('input_json_delta', { partial_json })),
    stop,
    { place: 'calls' },
  ];
}

const messages: Wire = {
  path: /\/messages$/,
  stream(answer, shell, model) {
    const { content, stop_reason, usage, ...head } = wholeMessage(answer, shell, model);
    return [
      event({ type: 'message_start', message: { ...head, content: [], stop_reason: null, usage } }),
      ...content.flatMap(contentBlock),
      { place: 'finish' },
      event({ type: 'message_delta', delta: { stop_reason, stop_sequence: null }, usage }),
      MESSAGE_STOP,
    ];
  },
  whole: wholeMessage,
  endMarker: MESSAGE_STOP,
  errorBody: MESSAGES_ERROR,
  errorEvent: event(MESSAGES_ERROR),
};

const GEMINI_ERROR = { error: { code: 503, message: MESSAGE, status: 'UNAVAILABLE' } };
const geminiData = (value) => `data: ${JSON.stringify(value)}\r\n\r\n`;

const gemini: Wire = {
  path: /:streamGenerateContent$/,
  stream({ thinking, text, commands }, shell, model) {
    const responseId = newId('');
    const chunk = (part, finishReason?: string) =>
      geminiData({
        candidates: [{ content: { role: 'model', parts: [part] }, finishReason, index: 0 }],
        usageMetadata: { promptTokenCount: 900, candidatesTokenCount: 60, totalTokenCount: 960 },
        modelVersion: model,
        responseId,
      });
    return [
      ...deltas(thinking, 'thinking', (word) => chunk({ text: word, thought: true })),
      ...deltas(text, 'text', (word) => chunk({ text: word })),
      ...commands.flatMap((command, index): Piece[] => {
        const functionCall = { name: shell.name, args: shell.input(command) };
        const call = chunk({ functionCall, thoughtSignature: index === 0 ? newId('') : undefined });
        const middle = call.indexOf(command) + Math.floor(command.length / 2);
        return [call.slice(0, middle), { place: 'arguments' }, call.slice(middle), { place: 'calls' }];
      }),
      { place: 'finish' },
      chunk({ text: '' }, 'STOP'),
    ];
  },
  hasWholeCalls: true,
  errorBody: GEMINI_ERROR,
  errorEvent: geminiData(GEMINI_ERROR),
};

export const WIRES = { chat, responses, messages, gemini };
