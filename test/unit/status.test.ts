import { describe, expect, it } from 'vitest';
import { PAGE_BYTES, PAGE_RECORDS, RecentRecords } from '../../src/telemetry/recent.ts';
import { StatusBoard } from '../../src/telemetry/status.ts';
import { MAX_PAIRS, Trends } from '../../src/telemetry/trends.ts';
import { combineVitals } from '../../src/workers/vitals.ts';
import { attemptOf, recordOf } from '../support/records.ts';

const MINUTE = 60_000;
const vitals = { liveExchanges: () => [] };
const failed = (more, attempt = { status: 500 }) =>
  recordOf({ outcome: 'upstream_error', attempts: [attemptOf({ outcome: 'upstream_error', ...attempt })], ...more });

describe('recent records', () => {
  it.each([
    ['count', '', 4 * PAGE_RECORDS],
    ['size', '界'.repeat(10_000), 4 * Math.floor(PAGE_BYTES / 30_000)],
  ])('are bounded by %s, and the newest are kept whole', (_bound, user, most) => {
    const recent = new RecentRecords(4);
    for (let time = 1; time <= 3 * most; time++) recent.add(JSON.stringify(recordOf({ user })), time);
    const kept = recent.newest(Infinity);
    expect(kept.map(({ time }) => time)).toEqual(Array.from({ length: most }, (_, index) => 3 * most - index));
    expect(kept.at(-1).user).toBe(user);
  });

  it('keep a failure through a flood of whole answers, and say since when all are kept', async () => {
    const board = new StatusBoard(0);
    board.add(failed({ request_id: 'failed' }), 1);
    for (let time = 2; time < 10_000; time++) board.add(recordOf({ request_id: `r${time}` }), time);
    const ids = async (id) => (await board.find({ id }, vitals, 10_000)).records.map(({ request_id }) => request_id);
    const { kept_since: since } = await board.find({}, vitals, 10_000);
    expect(await Promise.all(['failed', `r${since - 1}`, `r${since}`].map(ids))).toEqual([
      ['failed'],
      [],
      [`r${since}`],
    ]);
  });

  it('are not found by a short name that happens to be part of an id', async () => {
    const board = new StatusBoard(0);
    board.add(recordOf({ request_id: '12ada345-0000', user: 'tom' }), 1);
    board.add(recordOf({ user: 'ada' }), 2);
    expect((await board.find({ text: 'ada' }, vitals, 3)).records).toMatchObject([{ user: 'ada' }]);
  });

  it('that ran nearest to a time are the ones found', async () => {
    const board = new StatusBoard(0);
    for (let time = 0; time < 100 * MINUTE; time += 10_000) board.add(recordOf({ duration_ms: 0 }), time);
    const { records, count } = await board.find({ at: 50 * MINUTE }, vitals, 100 * MINUTE);
    expect([count, records.length]).toEqual([181, 50]);
    expect(records.filter(({ time }) => Math.abs(time - 50 * MINUTE) > 250_000)).toEqual([]);
  });
});

describe('trends', () => {
  it('date a failure from its start, not from a stray earlier one, and see it end', () => {
    const trends = new Trends();
    for (let second = 0; second < 30 * 60; second++) {
      const fails = second === 600 || (second >= 20 * 60 + 6 && second % 3 === 0);
      trends.add(fails ? failed() : recordOf(), 1000 * second);
    }
    expect(trends.ofPairs(30 * MINUTE)).toMatchObject([{ failing: { since: 20 * MINUTE + 6000, failed: 198 } }]);
    for (let index = 0; index < 15; index++) trends.add(recordOf(), 30 * MINUTE);
    expect(trends.ofPairs(30 * MINUTE)).toMatchObject([{ failing: null, failed: 199 }]);
    expect(trends.ofPairs(91 * MINUTE)).toEqual([]);
  });

  it("count the gateway's own overload, and not a client's mistakes", () => {
    const trends = new Trends();
    for (let index = 0; index < 5; index++) {
      trends.add(failed({}, { status: 400, error: { reason: 'context_overflow' } }), 0);
      trends.add(recordOf({ outcome: 'rejected', status: 401, attempts: [] }), 0);
      trends.add(recordOf({ outcome: 'rejected', status: 503, attempts: [] }), 0);
    }
    expect(trends.ofPairs(0)).toEqual([]);
    expect(trends.ofAnswers(0).failing).toMatchObject({ count: 5, failed: 5 });
  });

  it('keep a real model through a flood of made-up ones', () => {
    const trends = new Trends();
    for (const model of ['real', 'real', ...Array(3 * MAX_PAIRS).keys()]) trends.add(failed({ model: `${model}` }), 0);
    expect(trends.ofPairs(0)).toHaveLength(MAX_PAIRS);
    expect(trends.ofPairs(0)).toContainEqual(expect.objectContaining({ model: 'real', count: 2 }));
  });
});

it.each([
  ['down', 1],
  ['up', 2],
  ['unknown', 1],
])('an upstream that is %s on two workers has one time, whichever worker answers first', (state, since) => {
  const views = [
    { state, since: 1 },
    { state, since: 2 },
    { state: 'unknown', since: null },
  ];
  const readings = views.map((view) => ({
    upstreams: [{ name: 'main', ...view, open_models: [], models: [{ model: 'm', ...view }] }],
  }));
  for (const order of [readings, readings.toReversed()]) {
    expect(combineVitals(() => order).upstreams()).toMatchObject([{ state, since, models: [{ state, since }] }]);
  }
});
