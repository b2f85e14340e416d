import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { settingsFrom } from '../../src/config/load.ts';
import { createTelemetry } from '../../src/telemetry/index.ts';
import { MAX_LEARNED_MODELS, MAX_TIMED_PAIRS, MAX_TOKEN_PAIRS } from '../../src/telemetry/labels.ts';
import { prettyLine } from '../../src/telemetry/pretty.ts';
import { attemptOf, recordOf } from '../support/records.ts';

const MINUTE = 60_000;
const HOSTILE = 'a\x1b[2J\x9b2J\u202e\nforged';
const CONTROLS = /[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]/;

const vitals = {
  activeExchanges: () => 3,
  activeStreams: () => 2,
  liveExchanges: () => [],
  upstreams: () => [{ name: 'main', up: false, open_models: ['m'] }],
  bufferedBytes: () => 512,
  redisUp: () => null,
};

const settingsWith = ({ models, ...more } = {}) =>
  settingsFrom({ upstreams: [{ name: 'main', url: 'http://127.0.0.1/v1', ...(models && { models }) }], ...more }, {});

function start(config) {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.UTC(2025, 5, 1) });
  vi.stubEnv('FORCE_COLOR', '0');
  onTestFinished(() => vi.useRealTimers().unstubAllEnvs());
  const lines = [];
  const logTo = { write: (line) => lines.push(line) };
  const telemetry = createTelemetry({ settings: settingsWith(config), vitals, logTo });
  const series = async () => {
    const samples = (await telemetry.metrics()).matchAll(/^streamward_(.+) (\S+)$/gm);
    return Object.fromEntries([...samples].map(([, name, value]) => [name, Number(value)]));
  };
  return {
    ...telemetry,
    lines,
    series,
    add(more, times = 1) {
      for (let index = 0; index < times; index++) telemetry.record(recordOf(more.call ? more(index) : more));
    },
    models: async () => new Set(Object.keys(await series()).flatMap((name) => /model="(.*?)"/.exec(name)?.[1] ?? [])),
  };
}

describe('the log', () => {
  it('writes a record exactly as pino would', () => {
    const telemetry = start();
    const record = recordOf({ model: '通义 "x"', silence_ms: undefined });
    telemetry.record(record);
    telemetry.log.info(record, 'exchange');
    expect(telemetry.lines[0]).toBe(telemetry.lines[1]);
    expect(JSON.parse(telemetry.lines[0])).toMatchObject({ level: 'info', time: '2025-06-01T00:00:00.000Z' });
  });

  it('gives each line its time, within a second, across one, and when the clock is set back', () => {
    const telemetry = start();
    const times = [7, 70, 999, 1000, 61_001, 5].map((offset) => new Date(Date.UTC(2025, 5, 1) + offset));
    for (const time of times) {
      vi.setSystemTime(time);
      telemetry.add({});
    }
    expect(telemetry.lines.map((line) => JSON.parse(line).time)).toEqual(times.map((time) => time.toISOString()));
  });

  it('keeps only failures at level warn, and still counts everything', async () => {
    const telemetry = start();
    telemetry.configure(settingsWith({ log: { level: 'warn' } }));
    telemetry.add({});
    telemetry.add({ outcome: 'truncated' });
    expect(telemetry.lines.map((line) => JSON.parse(line).outcome)).toEqual(['truncated']);
    expect(await telemetry.series()).toMatchObject({ 'request_duration_seconds_count{upstream="main",model="m"}': 2 });
  });

  it('escapes controls, as JSON and for a terminal', () => {
    const telemetry = start();
    const failed = attemptOf({ cause: 'status', status: 529, error: { type: null, code: null, message: HOSTILE } });
    telemetry.add({ model: HOSTILE, attempts: [failed, attemptOf({ upstream: 'backup' })] });
    telemetry.log.warn({ [HOSTILE]: HOSTILE }, HOSTILE);
    expect(telemetry.lines.join('')).not.toMatch(CONTROLS);
    expect(JSON.parse(telemetry.lines[0]).model).toBe(HOSTILE);

    const [exchange, message] = telemetry.lines.map((line) => prettyLine(line));
    expect(exchange + message).not.toMatch(CONTROLS);
    expect(exchange.split('\n')).toEqual([
      expect.stringMatching(/^[\d:]{8} complete +200 chat a\\u001b.*forged → main +900ms, first output 300ms +r1$/),
      expect.stringContaining('attempt 1 on main: HTTP 529 after 900ms: a\\u001b'),
      expect.stringContaining('attempt 2 on backup: complete'),
      '',
    ]);
    expect(message).toMatch(/^[\d:]{8} warn .*\n$/);
  });
});

describe('metrics', () => {
  it("hold the process's own, with all of its CPU time", async () => {
    const { user, system } = process.cpuUsage();
    const metrics = await start().metrics();
    expect(Number(/^process_cpu_seconds_total (.+)/m.exec(metrics)[1])).toBeGreaterThanOrEqual((user + system) / 1e6);
    expect(metrics).not.toMatch(/ nan$/im);
  });

  it('follow the records and the vitals', async () => {
    const telemetry = start();
    const attempts = [attemptOf({ outcome: 'truncated' }), attemptOf({ upstream: 'backup', continuation: true })];
    telemetry.add({ client: 'web', input_tokens: 11, output_tokens: 7, unparsed_events: 2, continued: true, attempts });
    telemetry.add({ outcome: 'truncated', attempts: [attempts[0], { ...attempts[1], outcome: 'empty' }] });
    telemetry.add({ stream: false, output_tokens: 5, duration_ms: 25 * MINUTE });
    telemetry.heartbeat();
    await telemetry.metrics();
    expect(await telemetry.series()).toMatchObject({
      'requests_total{wire="chat",model="m",outcome="complete"}': 2,
      'requests_total{wire="chat",model="m",outcome="truncated"}': 1,
      'attempts_total{upstream="main",outcome="truncated"}': 2,
      'attempts_total{upstream="backup",outcome="empty"}': 1,
      'tokens_total{client="web",model="m",direction="input"}': 11,
      'tokens_total{client="anonymous",model="m",direction="output"}': 5,
      'continuations_total{result="completed"}': 1,
      'continuations_total{result="failed"}': 1,
      'first_output_seconds_bucket{le="0.25",upstream="main",model="m"}': 0,
      'first_output_seconds_bucket{le="0.5",upstream="main",model="m"}': 2,
      'max_gap_seconds_bucket{le="0.05",upstream="main",model="m"}': 2,
      'request_duration_seconds_bucket{le="900",upstream="main",model="m"}': 2,
      'request_duration_seconds_bucket{le="1800",upstream="main",model="m"}': 3,
      'upstream_up{upstream="main"}': 0,
      active_streams: 2,
      active_requests: 3,
      buffered_bytes: 512,
      heartbeats_total: 1,
      unparsed_events_total: 2,
      log_dropped_lines_total: 0,
    });
    expect(await start().series()).toMatchObject({ heartbeats_total: 0 });
  });

  it('count rescues and what they cost, and the parts of the tokens', async () => {
    const telemetry = start();
    const tokens = { input_tokens: 100, cached_tokens: 60, output_tokens: 50, reasoning_tokens: 30 };
    const attempts = [attemptOf({ outcome: 'truncated', discarded: true }), attemptOf({ upstream: 'backup' })];
    const cost = { discarded_attempts: 1, discarded_input_tokens: 100, discarded_output_tokens: 9 };
    telemetry.add({ ...tokens, ...cost, attempts, upstream: 'backup', rescued: true, held_ms: 0 }, 2);
    telemetry.add({ hedged: true });
    telemetry.add({ outcome: 'rejected', upstream: null, attempts: [] });
    expect(await telemetry.series()).toMatchObject({
      'cached_tokens_total{client="anonymous",model="m"}': 120,
      'reasoning_tokens_total{client="anonymous",model="m"}': 60,
      'rescues_total{model="m"}': 2,
      'held_answers_total{model="m"}': 2,
      'hedges_total{model="m"}': 1,
      'discarded_attempts_total{upstream="main"}': 2,
      'discarded_tokens_total{model="m",direction="input"}': 200,
      'discarded_tokens_total{model="m",direction="output"}': 18,
      'first_output_seconds_count{upstream="backup",model="m"}': 2,
      'request_duration_seconds_count{upstream="none",model="m"}': 1,
    });
    expect(await telemetry.series()).not.toHaveProperty('redis_up');
  });

  it('bound the histograms and lose no exchange by it', async () => {
    const telemetry = start();
    telemetry.add((index) => ({ upstream: `u${index % 7}`, model: `m${index % 100}` }), 1400);
    const counts = Object.entries(await telemetry.series()).filter(([name]) =>
      name.startsWith('max_gap_seconds_count'),
    );
    expect(counts).toHaveLength(MAX_TIMED_PAIRS + 7);
    expect(counts.reduce((sum, [, value]) => sum + value, 0)).toBe(1400);
  });

  it('show failures at zero before the first one', async () => {
    const telemetry = start();
    expect(await telemetry.series()).toMatchObject({
      'requests_total{wire="messages",model="other",outcome="empty"}': 0,
      'attempts_total{upstream="main",outcome="timeout"}': 0,
      'continuations_total{result="failed"}': 0,
    });
    telemetry.add({});
    expect(await telemetry.series()).toMatchObject({ 'requests_total{wire="chat",model="m",outcome="truncated"}': 0 });
  });

  it('name no model that was never answered, or that is unfit for a label', async () => {
    const telemetry = start({ models: ['listed', 'gpt-*'] });
    const refused = { outcome: 'upstream_error', status: 404, first_output_ms: null };
    telemetry.add((index) => ({ ...refused, model: `gpt-${index}` }), 500);
    telemetry.add({ ...refused, model: 'listed' });
    for (const model of ['\ud800', '\ud801', HOSTILE, 'x'.repeat(201), null, '通义千问']) telemetry.add({ model });
    expect(await telemetry.models()).toEqual(new Set(['other', 'none', 'listed', '通义千问']));
  });

  it('stay bounded when an upstream answers to any name, and still count every request', async () => {
    const telemetry = start({ models: ['listed', '*'] });
    telemetry.add({ model: 'early' });
    telemetry.add((index) => ({ model: `junk-${index}` }), 2000);
    for (const model of ['early', 'listed']) telemetry.add({ model });
    expect((await telemetry.models()).size).toBe(MAX_LEARNED_MODELS + 2);
    expect(await telemetry.series()).toMatchObject({
      'requests_total{wire="chat",model="early",outcome="complete"}': 2,
      'requests_total{wire="chat",model="listed",outcome="complete"}': 1,
      'requests_total{wire="chat",model="other",outcome="complete"}': 2001 - MAX_LEARNED_MODELS,
    });
  });

  it('bound the token series and lose no tokens by it', async () => {
    const telemetry = start();
    telemetry.add((index) => ({ client: `c${index % 41}`, model: `m${index % 100}`, output_tokens: 1 }), 4100);
    const tokens = Object.entries(await telemetry.series()).filter(([name]) => /^tokens_total.*"output"/.test(name));
    expect(tokens).toHaveLength(MAX_TOKEN_PAIRS + 41);
    expect(tokens.reduce((sum, [, value]) => sum + value, 0)).toBe(4100);
  });

  it('carry on over a reload that stops naming a model', async () => {
    const telemetry = start({ models: ['m'] });
    telemetry.add({});
    telemetry.configure(settingsWith());
    telemetry.add({ outcome: 'empty', first_output_ms: null });
    expect(await telemetry.series()).toMatchObject({
      'requests_total{wire="chat",model="m",outcome="complete"}': 1,
      'requests_total{wire="chat",model="m",outcome="empty"}': 1,
    });
  });
});

describe('the status', () => {
  it('widens to the last hour, and forgets what is older', () => {
    const telemetry = start();
    telemetry.add({ outcome: 'truncated' });
    expect(telemetry.status()).toMatchObject({ step_ms: 5000, total: { outcomes: { truncated: 1 } } });
    vi.advanceTimersByTime(45 * MINUTE);
    telemetry.add((index) => ({ first_output_ms: 10 * (index + 1) }), 100);
    const { steps, step_ms, upstreams } = telemetry.status();
    expect(step_ms * steps.length).toBe(60 * MINUTE);
    expect(steps.at(-46).outcomes.truncated).toBe(1);
    expect(steps.at(-1).first_output_ms.p50 / 500).toBeCloseTo(1, 1);
    expect(steps.at(-1).first_output_ms.p95 / 950).toBeCloseTo(1, 1);
    expect(upstreams[0]).toMatchObject({ count: 101, failed: 1 });
    vi.advanceTimersByTime(20 * MINUTE);
    expect(telemetry.status().total.outcomes).toMatchObject({ complete: 100, truncated: 0 });
  });

  it("keeps a failure through floods of refusals and rescues, without the upstream's words", () => {
    const telemetry = start();
    const failed = attemptOf({
      outcome: 'empty',
      cause: 'bad_body',
      first_output_ms: null,
      sample: 'a prompt',
      body_start: 'a prompt',
    });
    telemetry.add({ outcome: 'empty', attempts: [failed] });
    telemetry.add({ outcome: 'rejected', attempts: [] }, 100);
    telemetry.add({ attempts: [failed, attemptOf()] }, 100);
    const { failures, total } = telemetry.status();
    expect(failures).toHaveLength(16);
    expect(failures.find(({ outcome }) => outcome === 'empty').attempts[0].cause).toBe('bad_body');
    expect(JSON.stringify(failures)).not.toContain('a prompt');
    expect(total.rescued).toBe(100);
  });
});

it('counts an answer once, however many rejoin it', async () => {
  const telemetry = start();
  telemetry.add({ outcome: 'truncated' });
  const before = { series: await telemetry.series(), status: telemetry.status() };
  telemetry.add({ outcome: 'truncated', follows: 'r1', attempts: [] }, 3);
  expect(await telemetry.series()).toEqual({ ...before.series, 'rejoins_total{outcome="truncated"}': 3 });
  expect(telemetry.status()).toEqual(before.status);
  expect(telemetry.lines).toHaveLength(4);
  expect(prettyLine(telemetry.lines[3])).toContain('rejoined r1');
});
