import { describe, expect, test } from 'vitest';
import { fails, fakeClock, gatewayOver, healthy } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, HANG, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const after = (ms, script) => (response, request) => setTimeout(() => script(response, request), ms);

function setUp(main, backup, config) {
  steadyTime();
  return gatewayOver({ main: { script: main }, backup: { script: backup } }, { hedge: '30ms', ...config });
}

test.each(EVERY_WIRE)('on $name the first output wins, and the loser is aborted', async (wire) => {
  const { gateway, main } = await setUp(streams(wire.preamble, HANG), healthy);
  const reply = await gateway.send(wire.request());
  expect([reply.text, reply.headers['x-streamward-upstream']]).toEqual([wire.whole().join(''), 'backup']);
  await main.requests[0].closed;
  expect(await gateway.record()).toMatchObject({
    hedged: true,
    upstream: 'backup',
    discarded_attempts: 1,
    attempts: [{ upstream: 'main', cause: null, discarded: true }, { outcome: 'complete' }],
  });
});

test.each([
  ['the first answers after all', after(60, healthy), HANG, 'main'],
  ['the hedge fails', after(60, healthy), fails(500), 'main'],
  ['the hedge is blank', after(60, healthy), streams(chat.blank()), 'main'],
  ['the hedge is refused', after(60, healthy), fails(400), 'main'],
  ['the first fails meanwhile', after(40, fails(500)), after(60, healthy), 'backup'],
])('the answer is whole if %s', async (_name, first, second, winner) => {
  const { gateway, main, backup } = await setUp(first, second);
  expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
  expect([(await gateway.record()).upstream, main.requests.length, backup.requests.length]).toEqual([winner, 1, 1]);
});

test('a blank hedge does not take the place of an answer that does not stream', async () => {
  const { gateway, backup } = await setUp(after(60, healthy), answers(200, chat.blankAnswer()));
  expect((await gateway.send(chat.request({ stream: false }))).json()).toEqual(chat.answer(TEXT));
  expect(backup.requests).toHaveLength(1);
});

test('a held hedge that wins and is cut is replaced, within retry.attempts', async () => {
  const cut = streams(chat.begun(['Another']), CLOSE);
  const { gateway, main, backup } = await setUp([HANG, healthy], [cut, healthy], { hold: 'all' });
  expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
  expect(main.requests.length + backup.requests.length).toBe(3);
});

test('the slot of the loser is freed', async () => {
  steadyTime();
  const upstreams = { main: { script: [HANG, healthy], max_streams: 1 }, backup: {} };
  const { servedBy } = await gatewayOver(upstreams, { hedge: '30ms' });
  expect([await servedBy(chat.request()), await servedBy(chat.request())]).toEqual(['backup', 'main']);
});

test('a call that does not stream is hedged too', async () => {
  const { gateway } = await setUp(HANG, healthy);
  expect((await gateway.send(chat.request({ stream: false }))).json()).toEqual(chat.answer(TEXT));
});

test('a client that leaves ends both attempts', async () => {
  const { gateway, main, backup } = await setUp(HANG, HANG, { commit_after: '60ms' });
  (await gateway.open(chat.request())).leave();
  await Promise.all([main.requests[0].closed, backup.requests[0].closed]);
  expect((await gateway.record()).outcome).toBe('client_gone');
});

test('a tenth of requests are hedged, and losing opens no breaker', async () => {
  const { gateway, main, backup } = await setUp(after(10, healthy), healthy, { hedge: '2ms' });
  for (let count = 0; count < 60; count++)
    await gateway.send(chat.request({ messages: [{ role: 'user', content: `${count}` }] }));
  expect([main.requests.length, backup.requests.length]).toEqual([60, 6]);
});

test.each([
  ['output came in time', chat.request(), streams(chat.begun(), 60, chat.finish(), chat.marker)],
  ['it may be sent only once', responses.request({ background: true }), after(60, healthy)],
  ['it offers an MCP server', responses.request({ stream: false, tools: [{ type: 'mcp' }] }), after(60, healthy)],
  ['it lists MCP servers', messages.request({ mcp_servers: [{ type: 'url' }] }), after(60, healthy)],
  ['it offers a container', messages.request({ tools: [{ type: 'code_execution_20250825' }] }), after(60, healthy)],
  ['it is no model call', { path: '/v1/files' }, after(60, healthy)],
])('a request is not hedged if %s', async (_name, request, script) => {
  const { gateway, backup } = await setUp(script, healthy);
  expect([(await gateway.send(request)).status, backup.requests.length]).toEqual([200, 0]);
});

describe('a conversation that was cut', () => {
  const cutOnce = (wire) => [streams(wire.begun(), CLOSE), healthy];
  const turn = (content) => ({ role: 'user', content });
  const later = chat.request({ messages: [turn('Hello'), { role: 'assistant', content: 'Hi' }, turn('More')] });

  test.each(EVERY_WIRE)('goes elsewhere on $name', async (wire) => {
    const { servedBy } = await gatewayOver({ main: { script: cutOnce(wire) }, backup: {} });
    expect([await servedBy(wire.request()), await servedBy(wire.request())]).toEqual(['main', 'backup']);
  });

  test('takes no other along, and is back after two minutes with no pin', async () => {
    const clock = fakeClock();
    const { servedBy } = await gatewayOver({ main: { script: cutOnce(chat) }, backup: {} });
    await servedBy(later);
    expect(await servedBy(chat.request({ messages: [turn('Another')] }))).toBe('main');
    expect(await servedBy(later)).toBe('backup');
    clock.skip(121_000);
    await expect.poll(() => servedBy(later)).toBe('main');
  });

  test.each([
    ['encrypted reasoning', { input: [turn('Hello'), { type: 'reasoning', encrypted_content: 'gAAA' }] }],
    ['a file', { input: [turn([{ type: 'input_file', file_id: 'file-1' }])] }],
    ['a stored prompt', { prompt: { id: 'pmpt_1' } }],
    ['an earlier response', { previous_response_id: 'resp_0' }],
  ])('stays if it names %s', async (_name, more) => {
    const { servedBy } = await gatewayOver({ main: { script: cutOnce(responses) }, backup: {} });
    await servedBy(responses.request(more));
    expect(await servedBy(responses.request(more))).toBe('main');
  });

  test('returns if the other upstream refuses it', async () => {
    const { servedBy, backup } = await gatewayOver({ main: { script: cutOnce(chat) }, backup: { script: fails(400) } });
    await servedBy(chat.request());
    expect([await servedBy(chat.request()), backup.requests.length]).toEqual(['main', 1]);
  });
});
