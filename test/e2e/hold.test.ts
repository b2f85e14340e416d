import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { settingsWith, startExchange } from '../support/pure-exchange.ts';
import { fails, gatewayOver, withHeaders } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { CLOSE, gate, HANG, RESET, startUpstream, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const SECOND = 1000;
const MINUTE = 60 * SECOND;
const tools = [{ name: 'write_file' }];
const OTHER = ['Another ', 'answer'];
const named = (json) => `event: ${json.type}\ndata: ${JSON.stringify(json)}\n\n`;
const buffered = async (gateway) => Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1]);
const held = (wire, config) => startExchange(wire.request(), settingsWith({ hold: 'all', ...config })).head();

describe.each(EVERY_WIRE)('a held $name answer', (wire) => {
  test.each([
    ['a closed connection', [CLOSE]],
    ['a reset', [5, RESET]],
    ['a clean end', []],
    ['a bare end marker', [wire.marker || 'data: [DONE]\n\n']],
    ['an error event', [wire.overloaded]],
    ['half an event', [wire.delta('x').slice(0, 20), CLOSE]],
  ])('that is cut twice by %s is replaced, unseen, on a lone upstream', async (_name, ending) => {
    const cut = streams(wire.begun(OTHER), ending);
    const upstream = await startUpstream(cut, cut, streams(wire.whole()));
    const gateway = await gatewayTo(upstream, { hold: 'tools', retry: { max_wait: '1ms' } });
    const reply = await gateway.send(wire.request({ tools }));
    expect(reply.text).toBe(wire.whole().join(''));
    const record = await gateway.record();
    expect(record).toMatchObject({
      outcome: 'complete',
      rescued: true,
      discarded_attempts: 2,
      discarded_input_tokens: 22,
    });
    expect(record.discarded_output_tokens).toBeGreaterThanOrEqual(4);
    expect(record.attempts.map(({ discarded }) => discarded)).toEqual([true, true, undefined]);
  });

  test('that is cut every time ends in an error, with no part of any answer', async () => {
    const upstream = await startUpstream(streams(wire.begun(OTHER), CLOSE));
    const reply = await (await gatewayTo(upstream, { hold: 'all' })).send(wire.request());
    expect([reply.status, upstream.requests.length]).toEqual([502, 3]);
    expect(reply.json().error.message).toMatch(/^upstream_disconnect: connection lost/);
  });

  test('gets heartbeats, is released after hold_for, and then flows', () => {
    const world = held(wire).data(wire.begun());
    expect(world.wait(4 * MINUTE - 1).text).not.toContain('Hello');
    expect(world.wait(1).text.endsWith(wire.begun().join(''))).toBe(true);
    expect(wire.read(world.data(wire.delta('more')).text).text).toMatch(/more$/);
    expect(world.reset().record).toMatchObject({ outcome: 'truncated', held_ms: 4 * MINUTE, heartbeats: 15 });
    expect(world.asked).toHaveLength(1);
  });

  test('is not kept for long by an upstream that hangs after its finish', () => {
    const world = held(wire).data(wire.finished());
    expect(wire.read(world.wait(10 * SECOND).text).finished).toBe(true);
  });

  test('that goes silent is asked again after timeouts.gap, but only once', () => {
    const world = held(wire, { timeouts: { gap: '90s' }, hold_for: 'off' }).data(wire.begun(OTHER));
    expect(world.wait(90 * SECOND - 1).asked).toHaveLength(1);
    expect(world.wait(1).asked).toHaveLength(2);
    world
      .head()
      .data(wire.begun())
      .wait(5 * MINUTE)
      .data(wire.whole().slice(wire.begun().length))
      .end();
    expect(world.text.endsWith(wire.whole().join(''))).toBe(true);
    expect(world.record.attempts.map(({ cause }) => cause)).toEqual(['gap_timeout', null]);
  });
});

test.each([
  ['off', { tools }, {}, false],
  ['tools', {}, {}, false],
  ['tools', { tools: [] }, {}, false],
  ['tools', { tools: [{ description: 'x'.repeat(9000) }] }, {}, true],
  ['tools', { functions: tools }, {}, true],
  ['all', {}, { 'x-streamward-hold': 'off' }, false],
  ['off', {}, { 'x-streamward-hold': 'ALL' }, true],
])('under hold: %s, request %# is held: %s', async (hold, more, headers, isHeld) => {
  const upstream = await startUpstream(streams(chat.begun(OTHER), CLOSE), streams(chat.whole()));
  const reply = await (await gatewayTo(upstream, { hold })).send(withHeaders(chat.request(more), headers));
  expect(chat.read(reply.text).finished).toBe(isHeld);
});

test("a client's own hold replaces the top level's, and a bad header is refused", async () => {
  const upstream = await startUpstream(streams(chat.begun(OTHER), CLOSE), streams(chat.whole()));
  const gateway = await gatewayTo(upstream, { clients: [{ name: 'agent', key: 'agent-key', hold: 'all' }] });
  const send = (headers) => gateway.send(withHeaders(chat.request(), { 'x-streamward-key': 'agent-key', ...headers }));
  expect((await send()).text).toBe(chat.whole().join(''));
  expect((await send({ 'x-streamward-hold': 'yes' })).json().error.message).toMatch(/must be one of off, tools, all/);
});

test('repeats are outside the allowance for second tries', async () => {
  const upstream = await startUpstream((response, _request, index) =>
    streams(index % 2 ? chat.whole() : [chat.begun(), CLOSE])(response),
  );
  const gateway = await gatewayTo(upstream, { hold: 'all' });
  for (let count = 0; count < 30; count++)
    expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
});

test("an error that is the request's own fault is not asked again", () => {
  const world = held(chat).data(chat.begun(), chat.invalid);
  expect([world.status, world.asked.length]).toEqual([400, 1]);
});

test('the upstream that cut is asked again if the backup refuses', async () => {
  const script = [streams(chat.begun(OTHER), CLOSE), streams(chat.whole())];
  const { gateway } = await gatewayOver({ main: { script }, backup: { script: fails(400) } }, { hold: 'all' });
  expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
});

test.each([
  [responses, { type: 'response.output_item.added', item: { type: 'mcp_call' } }, 1],
  [
    responses,
    { type: 'response.output_item.added', item: { type: 'shell_call', environment: { type: 'container_reference' } } },
    1,
  ],
  [responses, { type: 'response.output_item.added', item: { type: 'web_search_call' } }, 2],
  [responses, { type: 'response.output_item.added', item: { type: 'function_call', name: 'mcp' } }, 2],
  [messages, { type: 'content_block_start', content_block: { type: 'mcp_tool_use' } }, 1],
  [
    messages,
    { type: 'content_block_start', content_block: { type: 'server_tool_use', name: 'bash_code_execution' } },
    1,
  ],
  [messages, { type: 'content_block_start', content_block: { type: 'server_tool_use', name: 'web_search' } }, 2],
  [messages, { type: 'content_block_start', content_block: { type: 'tool_use', name: 'code_execution' } }, 2],
])('an answer is asked again only if no tool has had an outside effect (%#)', (wire, event, calls) => {
  expect(held(wire).data(wire.begun(), named(event)).reset().asked).toHaveLength(calls);
});

test('a shortage in the ledger releases the answer, and does not fail it', async () => {
  const rest = gate();
  const words = Array.from({ length: 300 }, () => 'word '.repeat(200));
  const upstream = await startUpstream(streams(chat.begun(words), rest, chat.finish(), chat.marker));
  const gateway = await gatewayTo(upstream, { hold: 'all', limits: { buffered: '256KiB' } });
  const reply = await gateway.open(chat.request());
  await reply.until('word');
  rest.open();
  expect((await reply.finish()).text).toBe(chat.whole(words).join(''));
});

test('held bytes count in the ledger, and a client that leaves frees them', async () => {
  const upstream = await startUpstream(streams(chat.begun(['x'.repeat(50_000)]), HANG));
  const gateway = await gatewayTo(upstream, { hold: 'all', commit_after: '0s' });
  const reply = await gateway.open(chat.request());
  await expect.poll(() => buffered(gateway)).toBeGreaterThan(50_000);
  reply.leave();
  expect((await gateway.record()).outcome).toBe('client_gone');
  expect(await buffered(gateway)).toBe(0);
});

describe('at shutdown', () => {
  const long = chat.whole(Array.from({ length: 3000 }, () => 'word '.repeat(200)));

  test('a held answer is still repeated, and reaches a client that reads late', async () => {
    const more = gate();
    const upstream = await startUpstream(streams(chat.begun(OTHER), more, CLOSE), streams(long.join('')));
    const gateway = await gatewayTo(upstream, { hold: 'all', commit_after: '0s' });
    const reply = await gateway.open(chat.request());
    const drained = gateway.drain();
    more.open();
    await gateway.record();
    expect((await reply.finish()).text.endsWith(long.join(''))).toBe(true);
    await drained;
  });

  test.each([
    ['has its finish is sent', chat.finished(), { finished: true, error: undefined }],
    ['lacks its finish becomes an error', chat.begun(), { text: '', error: { code: 'gateway_shutdown' } }],
  ])('a held answer that %s', async (_name, events, expected) => {
    const upstream = await startUpstream(streams(events.join(''), HANG));
    const gateway = await gatewayTo(upstream, { hold: 'all', commit_after: '0s' });
    const reply = await gateway.open(chat.request());
    await expect.poll(() => buffered(gateway)).toBeGreaterThan(events.join('').length);
    await gateway.halt();
    expect(chat.read((await reply.finish()).text)).toMatchObject(expected);
  });
});

test('a resumable stream is repeated after its client has left, and one answer is replayed', async () => {
  const more = gate();
  const upstream = await startUpstream(streams(chat.begun(OTHER), more, CLOSE), streams(chat.whole()));
  const gateway = await gatewayTo(upstream, { hold: 'all', commit_after: '0s' });
  const request = withHeaders(chat.request(), { 'x-streamward-resume': 'a-secret-of-my-own-choosing' });
  (await gateway.open(request)).leave();
  more.open();
  await gateway.record();
  expect([(await gateway.send(request)).text, upstream.requests.length]).toEqual([chat.whole().join(''), 2]);
});

test('repeats pass one slot on, and free it', async () => {
  const upstream = await startUpstream((response, _request, index) =>
    streams(index % 2 ? chat.whole() : [chat.begun(OTHER), CLOSE])(response),
  );
  const gateway = await gatewayTo(upstream, { hold: 'all', upstream: { max_streams: 1 } });
  const replies = await Promise.all([1, 2, 3].map(() => gateway.send(chat.request())));
  expect(replies.map(({ text }) => text)).toEqual(replies.map(() => chat.whole().join('')));
  await expect.poll(() => buffered(gateway)).toBe(0);
});

describe('timeouts.gap', () => {
  const gap = { timeouts: { gap: '90s' }, hold_for: 'off' };
  const input = { type: 'content_block_delta', index: 1, delta: { type: 'input_json_delta', partial_json: '{' } };
  const call = `data: ${JSON.stringify({ choices: [{ delta: { tool_calls: [{ index: 0, function: { arguments: '{' } }] } }] })}\n\n`;
  const thinking = { type: 'content_block_start', index: 1, content_block: { type: 'thinking', thinking: '' } };
  const reasoning = { type: 'response.output_item.added', output_index: 1, item: { type: 'reasoning', summary: [] } };
  const thought = `data: ${JSON.stringify({ choices: [{ delta: { reasoning_content: 'hm' } }] })}\n\n`;

  test.each([
    ['in chat tool arguments', chat, [call], {}, 2],
    ['before output', chat, chat.preamble, {}, 1],
    ['in reasoning', chat, [thought], {}, 1],
    ['after a text block', messages, [...messages.begun(), messages.finish()[0]], {}, 2],
    ['after a message item', responses, responses.finished().slice(0, -1), {}, 2],
    ['in thinking after text', messages, [...messages.begun(), messages.finish()[0], named(thinking)], {}, 1],
    ['in reasoning after text', responses, [...responses.finished().slice(0, -1), named(reasoning)], {}, 1],
    ['in Messages tool input', messages, [...messages.begun(), named(input)], {}, 1],
    ['with no attempt left', chat, chat.begun(), { retry: { attempts: 1 } }, 1],
    ['with nothing held or continued', chat, chat.begun(), { hold: 'off' }, 1],
  ])('%s leads to the right number of calls', (_name, wire, events, config, calls) => {
    const world = held(wire, { ...gap, ...config })
      .data(events)
      .wait(95 * SECOND);
    expect([world.asked.length, world.record]).toEqual([calls, undefined]);
  });

  test('is put off by pings', () => {
    const world = held(chat, gap).data(chat.begun());
    for (let count = 0; count < 5; count++) world.wait(MINUTE).data(': ping\n\n');
    expect(world.asked).toHaveLength(1);
  });
});
