import { describe, expect, test } from 'vitest';
import { frame } from '../support/calls.ts';
import { chunk, judge, named } from '../support/judging.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { answers, streams } from '../support/upstream.ts';

const { chat, gemini, messages, responses } = SCRIPTS;
const KEY = 'sk-our-own-secret';
const KEYED = { upstream: { key: KEY }, clients: [{ name: 'app', key: 'the-key-of-the-client' }] };
const keyed = (request) => ({ ...request, headers: { ...request.headers, 'x-api-key': 'the-key-of-the-client' } });
const error = { code: 502, message: 'It broke' };

test.each([
  [chat, chunk({ content: 'a' }, 'stop')],
  [gemini, frame([{ text: 'a' }], 'STOP')],
])('after repeated finishes, the start of an event is a cut on $name', async (wire, event) => {
  expect((await judge(wire.request(), streams(event, event, 'data: '))).record.outcome).toBe('truncated');
});

test.each(['internal_server_error', 'Network-Error', 'STREAM_ERROR'])('the finish %s is a failure', async (reason) => {
  const { reply } = await judge(chat.request(), streams(chat.begun(), chunk({}, reason), chat.marker));
  expect(chat.read(reply.text).error.code).toBe('upstream_failed');
});

test.each([
  ['a choice', chat.request(), streams(chat.begun(), chunk({}, 'stop', { error }), chat.marker)],
  [
    'a choice in JSON',
    chat.request({ stream: false }),
    answers(200, { choices: [{ ...chat.answer('a').choices[0], error }] }),
  ],
  [
    'response.completed',
    responses.request(),
    streams(responses.begun(), named({ type: 'response.completed', response: { ...responses.answer('a'), error } })),
  ],
])('an error in %s outweighs a normal stop', async (_name, request, script) => {
  const { reply, record } = await judge(request, script);
  expect(record.outcome).toBe('upstream_error');
  expect(reply.text).toContain('It broke');
});

describe.each(EVERY_WIRE)('under a 200 on $name', (wire) => {
  test.each([
    { code: 500, msg: `No funds for ${KEY}`, data: { trace: 't' } },
    { success: false, message: `No funds for ${KEY}`, result: 'fail' },
    { message: `No funds for ${KEY}` },
    `No funds for ${KEY}\n`,
  ])('the words of %j reach the client, and not the log', async (body) => {
    const { reply, record } = await judge(keyed(wire.request({ stream: false })), answers(200, body), KEYED);
    expect(reply.status).toBeGreaterThanOrEqual(500);
    expect(reply.text).toContain('No funds for [redacted]');
    expect(JSON.stringify(record)).not.toContain('No funds');
  });
});

test.each([
  ['/v1/embeddings', { embeddings: [[1]], code: 1, message: 'Here you are' }],
  ['/v1/images/generations', { url: 'u', code: 20000, message: 'Successfully generated' }],
  ['/v1/images/generations', { task_id: 't', code: 1, message: 'submitted' }],
])('%s may answer %j', async (path, body) => {
  const { reply, calls } = await judge({ path, body: { model: 'm' } }, answers(200, body));
  expect([reply.status, reply.json(), calls]).toEqual([200, body, 1]);
});

test.each([
  [chat, { choices: [{ message: { content: 'a' }, finish_reason: null }] }],
  [messages, { ...messages.answer('a'), stop_reason: null }],
])('whole JSON with no finish is whole as events on $name', async (wire, body) => {
  const { reply } = await judge(wire.request(), answers(200, body));
  expect(wire.read(reply.text)).toMatchObject({ text: 'a', finished: true, error: undefined });
});

describe.each([
  [
    '/v1beta/models/m:streamGenerateContent',
    'application/json',
    (key) => `[{"candidates":[{"content":{"parts":[{"text":"${KEY}"}]}}]}\n,\r\n{\n  "error": {"message":"${key}"}}]`,
  ],
  ['/api/chat', 'application/x-ndjson', (key) => `{"response":"${KEY}","done":false}\n{"error":"${key}"}\n`],
])('on %s', (path, type, bodyWith) => {
  test.each([1, 7, 1000])('a late error hides our secret, and output does not, in writes of %i', async (size) => {
    const script = async (response) => {
      response.writeHead(200, { 'content-type': type });
      for (const piece of bodyWith(KEY).match(new RegExp(`[^]{1,${size}}`, 'g'))) {
        await new Promise((resolve) => response.write(piece, () => setTimeout(resolve, 1)));
      }
      response.end();
    };
    const config = { ...KEYED, clients: [{ ...KEYED.clients[0], paths: ['*'] }] };
    const { reply } = await judge(keyed({ path, body: { model: 'm' } }), script, config);
    expect([reply.text, reply.aborted]).toEqual([bodyWith('[redacted]'), false]);
  });
});
