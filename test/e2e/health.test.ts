// Rests, and what is known of an upstream as a whole.
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { fails, fakeClock, gatewayOver, healthy } from '../support/routes.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { answers, RESET } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const OPEN = { clients: 'open' };
const MINUTE = 60_000;
const asking = (model) => chat.request({ model });
const noCredit = (status, more) => answers(status, { error: { code: 'insufficient_quota', message: 'No', ...more } });
const ours = (script) => ({ script, key: 'sk-of-the-gateway' });
const tries = async (gateway, index) => (await gateway.record(index)).attempts.map(({ upstream }) => upstream);

async function stateOf({ adminUrl }, name) {
  const { upstreams } = await (await fetch(`${adminUrl}/status.json`)).json();
  return upstreams.find((upstream) => upstream.name === name);
}

describe('a rest', () => {
  async function resting(failure, config = {}) {
    const scene = await gatewayOver({ main: ours([failure, healthy]), backup: {} }, { ...OPEN, ...config });
    expect(await scene.servedBy(chat.request())).toBe('backup');
    return scene;
  }

  test.each([
    [400, 'backup'],
    [429, 'main'],
  ])('after a %i leaves other models to %s', async (status, expected) => {
    const { servedBy } = await resting(noCredit(status));
    expect([await servedBy(asking('other')), await servedBy(chat.request())]).toEqual([expected, 'backup']);
  });

  test.each([
    ['for its time', '2m', {}, 2 * MINUTE],
    ['until the reset that is named', '4m', { resets_in_seconds: 60 }, MINUTE],
    ['5 minutes at most before a probe', '1h', {}, 5 * MINUTE],
  ])('lasts %s', async (_name, length, more, lasts) => {
    const clock = fakeClock();
    const { servedBy } = await resting(noCredit(400, more), {
      rules: parse(`[{ status: 400, then: rest, for: ${length} }]`),
    });
    clock.skip(lasts - 20_000);
    expect(await servedBy(chat.request())).toBe('backup');
    clock.skip(20_000);
    expect([await servedBy(chat.request()), await servedBy(chat.request())]).toEqual(['main', 'main']);
  });

  test.each([400, 429])('after a %i is ended by a reload', async (status) => {
    const { gateway, listed, servedBy } = await resting(noCredit(status));
    gateway.reload({ upstreams: listed, ...OPEN });
    expect(await servedBy(chat.request())).toBe('main');
  });

  test('neither holds back other paths nor is ended by them', async () => {
    const { gateway, servedBy } = await resting(noCredit(400));
    expect([await servedBy({ path: '/v1/models/m' }), await servedBy(chat.request())]).toEqual(['main', 'backup']);
    expect(await stateOf(gateway, 'main')).toMatchObject({ state: 'down', reason: 'no_credit' });
  });

  test('does not keep a request from the only upstream that is left', async () => {
    const upstreams = { main: ours([noCredit(400), healthy]), backup: { script: [healthy, fails(503)] } };
    const { gateway, servedBy } = await gatewayOver(upstreams, { ...OPEN, retry: { max_wait: '0s' } });
    expect([await servedBy(chat.request()), await servedBy(chat.request())]).toEqual(['backup', 'main']);
    expect(await tries(gateway, 1)).toEqual(['backup', 'backup', 'main']);
  });

  test.each([
    ['a built-in rule', [], 'main'],
    ['a rule in the file', parse('[{ status: 400, then: rest }]'), 'backup'],
  ])("never comes of a client's own key, under %s", async (_name, rules, first) => {
    const { servedBy } = await gatewayOver({ main: { script: [noCredit(400), healthy] }, backup: {} }, { rules });
    expect([await servedBy(chat.request()), await servedBy(chat.request())]).toEqual([first, 'main']);
  });
});

test('connection faults count for the whole upstream, until it responds', async () => {
  const clock = fakeClock();
  const script = [RESET, RESET, RESET, RESET, RESET, fails(400), healthy];
  const { gateway, main, servedBy } = await gatewayOver({ main: { script }, backup: {} });
  for (let model = 0; model < 7; model++) await servedBy(asking(`m${model}`));
  expect(main.requests).toHaveLength(5);
  expect(await stateOf(gateway, 'main')).toMatchObject({ state: 'down', reason: 'unreachable' });
  clock.skip(15_000);
  expect([await servedBy(asking('a')), await servedBy(asking('b'))]).toEqual(['main', 'main']);
});

test('old failures expire', async () => {
  const clock = fakeClock();
  const { main, servedBy } = await gatewayOver({ main: { script: fails(503) }, backup: {} });
  for (let round = 0; round < 4; round++) await servedBy(chat.request());
  clock.skip(5 * MINUTE);
  for (let round = 0; round < 7; round++) await servedBy(chat.request());
  expect(main.requests).toHaveLength(4 + 5);
});

const DOWN = fails(503, { 'retry-after': '60' });

test('with every breaker open, each upstream is tried once, and one that is back is up', async () => {
  const { gateway, servedBy } = await gatewayOver({ a: { script: DOWN }, b: { script: [DOWN, DOWN, healthy] } });
  for (let round = 0; round < 4; round++) await servedBy(chat.request());
  expect(await Promise.all([1, 2, 3].map((index) => tries(gateway, index)))).toEqual([['a', 'b'], ['a', 'b'], ['b']]);
  expect(await stateOf(gateway, 'b')).toMatchObject({ state: 'up' });
});

test("a backup that was known to be down does not hide the first upstream's error", async () => {
  const limited = fails(429, { 'retry-after': '60' });
  const { gateway } = await gatewayOver({ main: { script: limited }, backup: { script: DOWN } });
  await gateway.send(chat.request());
  expect([(await gateway.send(chat.request())).status, await tries(gateway, 1)]).toEqual([429, ['main', 'backup']]);
});

test('a backup that has had no traffic since it failed becomes unknown', async () => {
  const clock = fakeClock();
  const { gateway, servedBy } = await gatewayOver({ main: { script: [DOWN, healthy] }, backup: { script: DOWN } });
  expect(await stateOf(gateway, 'backup')).toMatchObject({ state: 'unknown' });
  await servedBy(chat.request());
  expect(await stateOf(gateway, 'backup')).toMatchObject({ state: 'down', reason: 'server_error' });
  clock.skip(2 * MINUTE);
  expect(await servedBy(chat.request())).toBe('main');
  expect(await stateOf(gateway, 'backup')).toMatchObject({ state: 'unknown' });
  expect(await gateway.metrics()).not.toContain('streamward_upstream_up{upstream="backup"} 0');
});
