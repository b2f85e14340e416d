import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { gatewayOver } from '../support/routes.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, CLOSE, startUpstream, streams } from '../support/upstream.ts';

const { chat, responses } = SCRIPTS;
const MIB = 1024 * 1024;
const ENDING = chat.finish().join('') + chat.marker;
const LONG_TEXT = 'é"\\'.repeat(2 * MIB);
const WIDE = Array.from({ length: 200_000 }, (_, index) => ({ index, list: [0.5] }));
const response = (output) => ({
  object: 'response',
  status: 'completed',
  output,
  id: 'resp_long',
  usage: { input_tokens: 3, output_tokens: 4 },
});
const OUTPUTS = [
  ['long', [{ type: 'message', content: [{ type: 'output_text', text: LONG_TEXT }] }]],
  ['wide', WIDE],
];

describe('a JSON answer that is too long to hold', () => {
  test('is a cut if it is closed just after an inner brace', async () => {
    const body = `{"choices":[{"message":{"content":"${'a'.repeat(2 * MIB)}"}`;
    const gateway = await gatewayTo(await startUpstream(answers(200, body)));
    expect((await gateway.send(chat.request({ stream: false }))).aborted).toBe(true);
    expect(await gateway.record()).toMatchObject({ outcome: 'truncated' });
  });

  test.each(OUTPUTS)('keeps its pin and its usage when it is %s', async (_name, output) => {
    const { gateway, first, second } = await gatewayOver({
      first: { script: answers(503, {}) },
      second: { script: answers(200, response(output)) },
    });
    const reply = await gateway.send(responses.request({ stream: false }));
    expect(reply.text === JSON.stringify(response(output))).toBe(true);
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', input_tokens: 3, output_tokens: 4 });
    await gateway.send({ path: '/v1/responses/resp_long' });
    expect([first.requests.length, second.requests.length]).toEqual([1, 2]);
  });

  test('keeps the usage of embeddings', async () => {
    const gateway = await gatewayTo(await startUpstream(answers(200, { data: WIDE, usage: { prompt_tokens: 7 } })));
    await gateway.send({ path: '/v1/embeddings', body: { model: 'm' } });
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', input_tokens: 7 });
  });
});

describe('a long event', () => {
  test.each(OUTPUTS)('that is %s still finishes its answer, with or without its blank line', async (_name, output) => {
    const begun = responses.begun().join('');
    const last = `data: ${JSON.stringify({ response: response(output), type: 'response.completed' })}\n\n`;
    const gateway = await gatewayTo(await startUpstream(streams(begun, last), streams(begun, last.trimEnd(), CLOSE)));
    for (const index of [0, 1]) {
      expect((await gateway.send(responses.request())).text === begun + last).toBe(true);
      expect(await gateway.record(index)).toMatchObject({ outcome: 'complete', output_tokens: 4, unparsed_events: 0 });
    }
  });

  test('of tool arguments is not taken for an unfinished call', async () => {
    const call = { index: 0, function: { name: 'write', arguments: JSON.stringify({ text: 'a'.repeat(5 * MIB) }) } };
    const body = `data: ${JSON.stringify({ choices: [{ index: 0, delta: { tool_calls: [call] } }] })}\n\n${ENDING}`;
    const gateway = await gatewayTo(await startUpstream(streams(body)));
    expect((await gateway.send(chat.request())).text === body).toBe(true);
  });

  test('reaches the client whole before the error that follows it', async () => {
    const gateway = await gatewayTo(await startUpstream(streams(chat.begun(), chat.delta('a'.repeat(3 * MIB)), CLOSE)));
    const { text, error } = chat.read((await gateway.send(chat.request())).text);
    expect([text.length, error.code]).toEqual([TEXT.length + 3 * MIB, 'upstream_disconnect']);
  });

  test('reaches the client whole before its connection is aborted', async () => {
    const body = `data: ${'a'.repeat(3 * MIB)}\n\n`;
    const gateway = await gatewayTo(await startUpstream(streams(body, CLOSE)));
    const reply = await gateway.send({ path: '/v1/events' });
    expect([reply.text.length, reply.aborted]).toEqual([body.length, true]);
  });

  test('has our secret hidden wherever it lies', async () => {
    const key = 'sk-our-secret';
    const gateway = await gatewayTo(await startUpstream(streams(chat.begun(), `${key}\n`.repeat(1e5), '\n', ENDING)), {
      upstream: { key },
      clients: 'open',
    });
    expect((await gateway.send(chat.request())).text.split('[redacted]').length - 1).toBe(1e5);
  });
});

test('a long held answer goes out unchanged, and leaves nothing in the ledger', async () => {
  const body = chat.whole(Array(30_000).fill('a word')).join('');
  const gateway = await gatewayTo(await startUpstream(streams(body)), { hold: 'all' });
  expect((await gateway.send(chat.request())).text === body).toBe(true);
  await expect.poll(gateway.metrics).toMatch(/^streamward_buffered_bytes 0$/m);
});

test('only limits.event caps a preamble, and the error names it', async () => {
  const body = ':\n\n'.repeat(150_000) + chat.whole().join('');
  const upstream = await startUpstream(streams(body));
  expect((await (await gatewayTo(upstream)).send(chat.request())).text === body).toBe(true);
  const small = await gatewayTo(upstream, { limits: { event: '64KiB' } });
  expect((await small.send(chat.request())).json().error.message).toContain('limits.event');
});

test('a request with more structure than one turn can scan is still routed by its model', async () => {
  const body = `{"stream":true,"messages":[${'[],'.repeat(2 * MIB)}0],"model":"m"}`;
  const { gateway, main } = await gatewayOver({
    other: { models: ['other'] },
    main: { models: ['m'], script: streams(chat.whole()) },
  });
  expect(chat.read((await gateway.send({ ...chat.request(), body })).text).text).toBe(TEXT);
  expect(main.requests[0].bytes.length).toBe(body.length);
});

describe('a JSON answer to a stream request', () => {
  const completion = (message) => ({ choices: [{ message, finish_reason: 'stop' }] });

  test('is sent whole as events, however many turns that takes', async () => {
    const gateway = await gatewayTo(await startUpstream(answers(200, completion({ content: 'é'.repeat(MIB) }))));
    const { text, finished } = chat.read((await gateway.send(chat.request())).text);
    expect([text === 'é'.repeat(MIB), finished]).toEqual([true, true]);
  });

  test('is refused if it has over 1 MiB beside its long strings', async () => {
    const gateway = await gatewayTo(await startUpstream(answers(200, completion({ content: 'a', x: WIDE }))));
    expect((await gateway.send(chat.request())).json().error.message).toContain('over 1 MiB beside');
  });

  test('is refused if it has more parts than any model writes', async () => {
    const gateway = await gatewayTo(await startUpstream(answers(200, completion({ tool_calls: WIDE.slice(0, 5000) }))));
    expect((await gateway.send(chat.request())).json().error.message).toContain('over 4096 parts');
  });
});

test('a long JSON response to a stream request ends, though its events repeat its text four times', async () => {
  const answer = response([{ type: 'message', content: [{ type: 'output_text', text: 'a'.repeat(3 * MIB) }] }]);
  const gateway = await gatewayTo(await startUpstream(answers(200, answer)));
  const { text, finished } = responses.read((await gateway.send(responses.request())).text);
  expect([text.length, finished]).toEqual([3 * MIB, true]);
});

test.each([1, 16])('stream: force refuses an answer of 3 MiB in %i events, and names the limit', async (count) => {
  const deltas = Array(count).fill(chat.delta('a'.repeat((3 * MIB) / count)));
  const { gateway } = await gatewayOver({ main: { stream: 'force', script: streams(chat.begun(), deltas, ENDING) } });
  expect((await gateway.send(chat.request({ stream: false }))).json().error.message).toContain('over 2 MiB');
});
