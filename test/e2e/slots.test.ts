import { expect, test } from 'vitest';
import { fails, gatewayOver, healthy } from '../support/routes.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { answers, gate, HANG, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const ask = (label) => chat.request({ messages: [{ role: 'user', content: label }] });
const askedOf = (upstream) => upstream.requests.map((request) => request.json().messages[0].content);
const heldUntil = (released) => async (response, request) => {
  await released;
  healthy(response, request);
};

/** Each request has its 200, and so its slot or its place in the queue, before the next is sent. */
async function openInTurn(gateway, ...labels) {
  const replies = [];
  for (const label of labels) replies.push(await gateway.open(ask(label)));
  return replies;
}

const QUICK = { heartbeat: '10ms' };

test('the overflow goes to the next upstream, and a freed slot is used again', async () => {
  const released = gate();
  const { gateway, main, servedBy } = await gatewayOver(
    { main: { script: heldUntil(released), max_streams: 2 }, backup: {} },
    { ...QUICK, retry: { attempts: 1 } },
  );
  const replies = await openInTurn(gateway, 'a', 'b');
  expect((await gateway.send(ask('c'))).text).toContain(chat.whole().join(''));
  expect((await gateway.record()).attempts).toMatchObject([{ upstream: 'backup' }]);
  released.open();
  await Promise.all(replies.map((reply) => reply.finish()));
  await servedBy(ask('d'));
  expect(askedOf(main)).toEqual(['a', 'b', 'd']);
});

test('requests wait in order, with heartbeats, and one that leaves gives up its place', async () => {
  const released = gate();
  const { gateway, main } = await gatewayOver({ main: { script: heldUntil(released), max_streams: 1 } }, QUICK);
  const [first, second, leaver, last] = await openInTurn(gateway, 'a', 'b', 'c', 'd');
  await last.until('keep-alive');
  leaver.leave();
  expect(await gateway.record()).toMatchObject({ outcome: 'client_gone', attempts: [] });
  expect(askedOf(main)).toEqual(['a']);
  released.open();
  for (const reply of [first, second, last]) expect((await reply.finish()).text).toContain(chat.whole().join(''));
  expect(askedOf(main)).toEqual(['a', 'b', 'd']);
  expect((await gateway.record(3)).queued_ms).toBeGreaterThan(0);
});

test('a client that leaves in mid-answer frees its slot', async () => {
  const script = [streams(chat.begun(), HANG), healthy];
  const { gateway } = await gatewayOver({ main: { script, max_streams: 1 } }, QUICK);
  const [first, second] = await openInTurn(gateway, 'a', 'b');
  first.leave();
  expect((await second.finish()).text).toContain(chat.whole().join(''));
});

test('a waiting request takes whichever upstream frees a slot first', async () => {
  const released = gate();
  const { gateway, backup } = await gatewayOver(
    { main: { script: HANG, max_streams: 1 }, backup: { script: heldUntil(released), max_streams: 1 } },
    QUICK,
  );
  const [, , waiting] = await openInTurn(gateway, 'a', 'b', 'c');
  released.open();
  await waiting.finish();
  expect(askedOf(backup)).toEqual(['b', 'c']);
});

test('a request that is asked again goes before those that came later', async () => {
  const [failed, released] = [gate(), gate()];
  const failsLater = async (response) => {
    await failed;
    fails(500, { 'retry-after': '0' })(response);
  };
  const script = [failsLater, heldUntil(released)];
  const { gateway, main } = await gatewayOver({ main: { script, max_streams: 1 } }, QUICK);
  const replies = await openInTurn(gateway, 'a', 'b', 'c');
  failed.open();
  await until(() => main.requests.length === 2);
  released.open();
  await Promise.all(replies.map((reply) => reply.finish()));
  expect(askedOf(main)).toEqual(['a', 'a', 'b', 'c']);
});

test('a wait past timeouts.queue ends in a 503 that names it, and blames no upstream', async () => {
  steadyTime();
  const { gateway, main } = await gatewayOver(
    { main: { script: streams(chat.begun(), HANG), max_streams: 1 } },
    { timeouts: { queue: '20ms' } },
  );
  await gateway.open(ask('a'));
  for (let count = 0; count < 6; count++) {
    const reply = await gateway.send(chat.request({ stream: false }));
    expect([reply.status, reply.headers['retry-after']]).toEqual([503, '1']);
    expect(reply.json().error.message).toMatch(/^gateway_overloaded: .*timeouts\.queue/);
  }
  expect(main.requests).toHaveLength(1);
  expect(await gateway.metrics()).toContain('streamward_upstream_up{upstream="main"} 1');
});

test('a call that runs no model needs no slot', async () => {
  const script = [streams(chat.begun(), HANG), answers(200, { data: [] })];
  const { gateway } = await gatewayOver({ main: { script, max_streams: 1 } });
  await gateway.open(ask('a'));
  expect((await gateway.send({ path: '/v1/models' })).status).toBe(200);
});

test('after a reload that raises the limit, those that waited go first', async () => {
  const { gateway, main, listed } = await gatewayOver({ main: { script: HANG, max_streams: 1 } }, QUICK);
  await openInTurn(gateway, 'a', 'b');
  gateway.reload({ ...QUICK, upstreams: [{ ...listed[0], max_streams: 2 }] });
  await openInTurn(gateway, 'c');
  await until(() => main.requests.length === 2);
  expect(askedOf(main)).toEqual(['a', 'b']);
});
