import { crc32 } from 'node:zlib';
import { GoogleGenAI } from '@google/genai';
import OpenAI, { toFile } from 'openai';
import { describe, expect, test } from 'vitest';
import { PROOFS } from '../../src/wires/proofs.ts';
import { gatewayTo } from '../support/gateway.ts';
import { answers, gate, SSE, startUpstream, streams } from '../support/upstream.ts';

const event = (data, name = data.type) => `event: ${name}\ndata: ${JSON.stringify(data)}\n\n`;
const interaction = (type, more) => event({ event_type: type, ...more }, type);
const line = (data) => `${JSON.stringify(data)}\n`;
const candidate = (more) =>
  JSON.stringify({ candidates: [{ content: { parts: [{ text: 'a]}' }] }, ...more }] }, null, 2);

function uint32(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function frame(type, payload, kind = 'event') {
  const header = (name, value) =>
    `${String.fromCharCode(name.length)}${name}\x07\0${String.fromCharCode(value.length)}${value}`;
  const headers = Buffer.from(header(`:${kind}-type`, type) + header(':message-type', kind));
  const body = Buffer.from(JSON.stringify(payload));
  const prelude = Buffer.concat([uint32(16 + headers.length + body.length), uint32(headers.length)]);
  const message = Buffer.concat([prelude, uint32(crc32(prelude)), headers, body]);
  return Buffer.concat([message, uint32(crc32(message))]).toString('latin1');
}

const wrapped = (data) => frame('chunk', { bytes: btoa(JSON.stringify(data)) });
const BEDROCK = { type: 'application/vnd.amazon.eventstream', error: frame('throttlingException', {}, 'exception') };
const OPENAI_ERROR = 'data: {"error":{"message":"no"}}\n\n';

/** For each row: a stream up to its last event, that event, and the format's own error. */
const FORMATS = {
  'Gemini array': {
    path: '/v1beta/models/m:streamGenerateContent',
    type: 'application/json',
    begun: `[${candidate()}`,
    last: `,\r\n${candidate({ finishReason: 'STOP' })},{"usageMetadata":{}}]`,
    error: ',{"error":{"code":500,"message":"no"}}]',
  },
  'Gemini Interactions': {
    path: '/v1beta/interactions',
    begun: interaction('interaction.created') + interaction('interaction.status_update', { status: 'in_progress' }),
    last: `${interaction('interaction.completed')}event: done\ndata: [DONE]\n\n`,
    error: interaction('error'),
  },
  Ollama: {
    path: '/api/chat',
    type: 'application/x-ndjson',
    begun: line({ message: { content: '"done":true' }, done: false }),
    last: line({ done: true }),
    error: line({ error: 'no' }),
  },
  'Cohere v2': {
    path: '/v2/chat',
    begun: event({ type: 'message-start' }) + event({ type: 'content-delta' }),
    last: `${event({ type: 'message-end' })}data: [DONE]\n\n`,
    error: event({ type: 'message-end', delta: { error: 'no', finish_reason: 'ERROR' } }),
  },
  'Bedrock Converse': {
    ...BEDROCK,
    path: '/model/vendor.m%3A0/converse-stream',
    begun: frame('messageStart', {}) + frame('contentBlockDelta', { delta: { text: 'a'.repeat(70_000) } }),
    last: frame('messageStop', {}) + frame('metadata', {}),
  },
  'Bedrock Invoke': {
    ...BEDROCK,
    path: '/model/m/invoke-with-response-stream',
    begun: wrapped({ generation: 'a', stop_reason: null }),
    last: wrapped({ generation: '', 'amazon-bedrock-invocationMetrics': {} }),
  },
  'OpenAI images': {
    path: '/v1/images/generations',
    begun: event({ b64_json: 'A'.repeat(400_000), type: 'image_generation.partial_image' }),
    last: event({ b64_json: 'B'.repeat(400_000), type: 'image_generation.completed' }),
    error: OPENAI_ERROR,
  },
  'OpenAI speech': {
    path: '/v1/audio/speech',
    begun: event({ type: 'speech.audio.delta', audio: 'AA' }),
    last: event({ type: 'speech.audio.done' }),
    error: OPENAI_ERROR,
  },
  'OpenAI transcription': {
    path: '/v1/audio/transcriptions',
    begun: event({ type: 'transcript.text.delta', delta: 'a' }),
    last: `${event({ type: 'transcript.text.done', text: 'a' })}data: [DONE]\n\n`,
    error: OPENAI_ERROR,
  },
};

/** What a client gets when the upstream sends this and ends its body properly. */
async function play({ path, type = SSE['content-type'] }, body, config) {
  const bytes = Buffer.from(body, 'latin1');
  const headers = { 'content-type': type, 'content-length': bytes.length };
  const gateway = await gatewayTo(await startUpstream(answers(200, bytes, headers)), config);
  const reply = await gateway.send({ path, body: { model: 'm', stream: true } });
  const { outcome } = await gateway.record();
  return { body: reply.bytes.toString('latin1'), aborted: reply.aborted, outcome };
}

const unchanged = (body) => ({ body, aborted: false, outcome: 'complete' });

describe.each(Object.entries(PROOFS))('%s', (name, { cut, framing, heartbeat }) => {
  const format = FORMATS[name];
  const { begun, last, error } = format;

  test.each([
    ['its last event', last],
    ['an error of its own', error],
  ])('passes unchanged with %s', async (_name, ending) => {
    expect(await play(format, begun + ending)).toEqual(unchanged(begun + ending));
  });

  test('passes an answer that is not a stream unchanged', async () => {
    const body = '{"data":[{"text":"a"}],"done":false}';
    expect(await play({ ...format, type: 'application/json' }, body)).toEqual(unchanged(body));
  });

  test.each([
    ['between events', framing === 'array' ? ']' : ''],
    ['inside its last event', last.slice(0, framing === 'events' ? last.indexOf('{') + 5 : 9)],
  ])('is a cut if it ends cleanly %s', async (_name, rest) => {
    const { body, aborted, outcome } = await play(format, begun + rest);
    expect({ aborted, outcome }).toEqual({ aborted: cut === 'abort', outcome: 'truncated' });
    expect(body.startsWith(begun)).toBe(true);
    if (cut === 'error') expect(body.slice(begun.length)).toMatch(/^(?:data: )?\{.*"error".*upstream_disconnect.*\}$/m);
  });

  test('needs no last event under finish_reason: optional', async () => {
    const body = begun + (framing === 'array' ? ']' : '');
    expect(await play(format, body, { upstream: { finish_reason: 'optional' } })).toEqual(unchanged(body));
  });

  test(`gets ${heartbeat ? '' : 'no '}heartbeats`, async () => {
    const rest = gate();
    const upstream = await startUpstream(async (response) => {
      response.writeHead(200, { 'content-type': format.type ?? SSE['content-type'] }).write(begun, 'latin1');
      await rest;
      response.end(last, 'latin1');
    });
    const gateway = await gatewayTo(upstream, { heartbeat: '5ms' });
    const reply = await gateway.open({ path: format.path, body: { model: 'm' } });
    await (heartbeat ? reply.until(': keep-alive') : new Promise((resolve) => setTimeout(resolve, 50)));
    rest.open();
    const body = (await reply.finish()).bytes.toString('latin1');
    expect(heartbeat ? body.replaceAll(': keep-alive\n\n', '') : body).toBe(begun + last);
  });
});

test.each([
  ["vLLM's transcription chunks", 'OpenAI transcription', 'data: {"object":"transcription.chunk"}\n\ndata: [DONE]\n\n'],
  [
    'an interaction that waits for its caller',
    'Gemini Interactions',
    interaction('step.stop') + interaction('interaction.status_update', { status: 'requires_action' }),
  ],
  ["an imported model's events", 'Bedrock Invoke', wrapped({ token: 'a' })],
  ['an empty array', 'Gemini array', '[]'],
  ['a download of a model', 'Ollama', line({ status: 'pulling' }) + line({ status: 'success' })],
  [
    'a last event with no blank line',
    'OpenAI speech',
    `${FORMATS['OpenAI speech'].begun}data: {"type":"speech.audio.done"}`,
  ],
])('%s pass unchanged', async (_name, row, body) => {
  expect(await play(FORMATS[row], body)).toEqual(unchanged(body));
});

test.each([
  ['data: {"a":[1', true],
  ['event: a\ndata: [1,\n', true],
  ['event: a\ndata: ', true],
  ['da', true],
  ['data: {"a":1}', false],
  ['data: [DONE]', false],
  ['data: plain words', false],
  [': a comment', false],
])('an unknown event stream that ends in %j is aborted: %s', async (tail, isCut) => {
  const first = 'data: 1\n\n';
  const expected = isCut ? { body: first, aborted: true, outcome: 'truncated' } : unchanged(first + tail);
  expect(await play({ path: '/v1/threads/runs' }, first + tail)).toEqual(expected);
});

describe('through the official SDKs', () => {
  const images = FORMATS['OpenAI images'];
  const drawing = { model: 'm', prompt: 'a', stream: true };
  const openai = ({ url }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'key', maxRetries: 0 });
  const file = () => toFile(Buffer.from('a'), 'a');
  const CALLS = [
    ['OpenAI images', (gateway) => openai(gateway).images.generate(drawing)],
    ['OpenAI images', async (gateway) => openai(gateway).images.edit({ ...drawing, image: await file() })],
    [
      'OpenAI transcription',
      async (gateway) => openai(gateway).audio.transcriptions.create({ model: 'm', file: await file(), stream: true }),
    ],
    [
      'Gemini Interactions',
      ({ url }) =>
        new GoogleGenAI({ apiKey: 'key', httpOptions: { baseUrl: url } }).interactions.create({
          model: 'm',
          input: 'a',
          stream: true,
        }),
    ],
  ];

  test.each(CALLS)('%s: a whole stream is read, and a cut one raises', async (name, call) => {
    const { begun, last } = FORMATS[name];
    const marker = name.startsWith('OpenAI') ? 'data: [DONE]\n\n' : '';
    const upstream = await startUpstream(streams(begun, 30, last), streams(begun), streams(begun, marker));
    const gateway = await gatewayTo(upstream, { heartbeat: '5ms' });
    const read = async () => Array.fromAsync(await call(gateway));
    const { type, event_type } = (await read()).at(-1);
    expect(last).toContain(`event: ${type ?? event_type}\n`);
    await expect(read()).rejects.toThrow(marker ? /upstream_disconnect/ : /terminated/);
    await expect(read()).rejects.toThrow(marker ? /upstream_disconnect/ : /terminated/);
  });

  test.each([
    ['events', streams(images.last), { type: 'image_generation.completed' }],
    ['JSON', answers(200, '{\n"data":[{"url":"a"}]\n}'), { data: [{ url: 'a' }] }],
    ['long JSON', answers(200, { data: [{ b64_json: 'A'.repeat(2e6) }] }), { data: [{ b64_json: 'A'.repeat(2e6) }] }],
  ])('an image request gets heartbeats before an upstream that then sends %s', async (_name, script, expected) => {
    const late = gate();
    const upstream = await startUpstream((response) => late.then(() => script(response)));
    const gateway = await gatewayTo(upstream, { heartbeat: '5ms' });
    const stream = await openai(gateway).images.generate(drawing);
    late.open();
    expect(await Array.fromAsync(stream)).toMatchObject([expected]);
    expect((await gateway.record()).heartbeats).toBeGreaterThan(0);
  });
});
