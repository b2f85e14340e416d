import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { afterAll, afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { CutTimes } from '../../src/commands/report/clusters.ts';
import { run } from '../../src/commands/report/index.ts';
import { readLines } from '../../src/commands/report/lines.ts';
import { readPeriod } from '../../src/commands/report/period.ts';
import { UsageError } from '../../src/commands/flags.ts';
import { attemptOf, recordOf } from '../support/records.ts';

// Written by release 0.1. Users keep their logs, so this file never changes: a new format gets a new one beside it.
const STORED = readFileSync('test/fixtures/records-0.1.jsonl', 'utf8');
const NOON = Date.UTC(2025, 5, 1, 12);

const folder = mkdtempSync(join(tmpdir(), 'streamward-report-'));
afterAll(() => rmSync(folder, { recursive: true }));
beforeEach(() => void vi.stubEnv('TZ', 'UTC'));
afterEach(() => void vi.unstubAllEnvs());

async function runWith(args) {
  const [out, err] = ['log', 'error'].map((name) => vi.spyOn(console, name).mockImplementation(() => {}));
  try {
    const code = await run(args);
    return { code, stdout: out.mock.calls.join('\n'), stderr: err.mock.calls.join('\n') };
  } finally {
    vi.restoreAllMocks();
  }
}

function report(contents, ...flags) {
  const files = [contents].flat().map((content, index) => {
    writeFileSync(join(folder, `log${index}`), content);
    return join(folder, `log${index}`);
  });
  return runWith([...flags, ...files]);
}

const json = async (contents, ...flags) => JSON.parse((await report(contents, '--json', ...flags)).stdout);
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const logOf = (records) => records.map((more) => `${JSON.stringify({ time: NOON, ...recordOf(more) })}\n`).join('');

function seeded(seed) {
  return () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
}

describe('a stored log', () => {
  it('is summed up', async () => {
    const found = await json(STORED);
    expect(found).toMatchObject({
      lines: { records: 10, damaged: 0, other: 1 },
      total: {
        outcomes: { complete: 4, truncated: 1, empty: 1, timeout: 1, upstream_error: 1, client_gone: 1, rejected: 1 },
        rates: { cut: 1 / 8, empty: 1 / 8, timeout: 1 / 8, error: 1 / 8 },
        input_tokens: 116,
        output_tokens: 186,
        first_output_ms: { count: 7, p50: 146, max: 193 },
        max_gap_ms: { p50: 102, max: 1001 },
      },
      by_upstream: [
        { name: 'main', count: 11, outcomes: { truncated: 2, empty: 2 } },
        { name: 'flaky', count: 1, rates: { error: 1 } },
      ],
      by_client: [{ name: 'webapp', count: 7 }, { name: 'batch', rates: { empty: 0.5 } }, { name: '(none)' }],
      by_hour: [{ count: 10 }],
      rescues: {
        failover: { tried: 1, rescued: 1 },
        retry: { tried: 1, rescued: 0 },
        continuation: { tried: 1, rescued: 1 },
      },
      clusters: [],
    });
    expect(found.causes).toContainEqual({ cause: 'HTTP 529', count: 1 });
    expect(await report(STORED)).toEqual({
      code: 0,
      stdout: expect.stringMatching(/^cut +2 +50\.0% +0% +0% +0% +112 +39 +193ms +102ms$/m),
      stderr: '',
    });
  });

  const eachLine = (change) => STORED.replace(/.+/g, change);
  const stamp = '2025-06-01T12:00:00.123456789Z';
  it.each([
    ['docker compose', eachLine((line) => `\x1b[36mgateway-1  |\x1b[0m ${stamp} ${line}`)],
    ["Docker's json-file", eachLine((line) => JSON.stringify({ log: `${line}\n`, stream: 'stdout', time: stamp }))],
    ['kubectl --prefix', eachLine((line) => `[pod/streamward-7d9f/gateway] ${line}`)],
    ['containerd', eachLine((line) => `${stamp} stdout F ${line}`)],
    ['journalctl -o json', eachLine((line) => JSON.stringify({ _PID: '7', MESSAGE: line }))],
    ['Cloud Logging', eachLine((line) => `{"insertId":"x","jsonPayload":${line}}`)],
    ['a prefix with braces', eachLine((line) => `${stamp} {app="gateway"} ${line}`)],
    ['other lines between', eachLine((line) => `nginx | GET / {200}\n{"request_id":"theirs"}\n\n${line}`)],
    ['numbers as text', STORED.replace(/":(\d+)([,}])/g, '":"$1"$2')],
    ['CRLF, a BOM and no last newline', `\ufeff${STORED.trim().replaceAll('\n', '\r\n')}`],
    ['a huge line', `${'x'.repeat(3_000_000)}\n${STORED}`],
    ['gzip', gzipSync(STORED)],
    ['rotated files', STORED.split(/(?<=\n)(?=.*"stall")/).map((part, index) => (index ? part : gzipSync(part)))],
  ])('reads the same through %s', async (_form, contents) => {
    expect(await json(contents)).toEqual({ ...(await json(STORED)), lines: expect.objectContaining({ damaged: 0 }) });
    const search = ['--client', 'WebApp', '--outcome', 'failed', '--since', '2027-01-02T16:02:23.500Z'];
    const { stdout } = await report(contents, ...search);
    expect(stdout).toBe((await report(STORED, ...search)).stdout);
    expect(stdout).toMatch(/^Found [1-4] requests? since .*, among 10 records[^]*attempt 1 on main: /);
  });

  it('gives the same lines wherever chunks end', async () => {
    const property = fc.asyncProperty(fc.integer({ min: 1, max: 900 }), fc.boolean(), async (size, zipped) => {
      const bytes = zipped ? gzipSync(STORED) : Buffer.from(STORED);
      const chunks = times(Math.ceil(bytes.length / size), (index) => bytes.subarray(index * size, (index + 1) * size));
      const lines = [];
      await readLines(Readable.from(chunks), (line) => lines.push(line));
      expect(lines).toEqual(STORED.trim().split('\n'));
    });
    await fc.assert(property, { seed: 1, numRuns: 15, examples: [[1, false]] });
  });
});

describe('bad input', () => {
  it('names the first damaged record, and counts the rest', async () => {
    const { code, stdout, stderr } = await report(`starting\n${STORED.slice(0, 150)}\n${STORED}`);
    expect(code).toBe(0);
    expect(stdout).toMatch(/^10 requests[^]*Skipped: 1 damaged record, 2 other lines/);
    expect(stderr).toContain('the first on line 2');
  });

  it('reports what a cut gzip file holds, and fails', async () => {
    const { code, stdout, stderr } = await report(gzipSync(STORED.repeat(300)).subarray(0, -8));
    expect([code, stderr]).toEqual([1, expect.stringContaining('damaged gzip data')]);
    expect(stdout).toMatch(/^3,000 requests/);
  });

  it.each([
    ['', 'empty'],
    [Buffer.from(STORED, 'utf16le'), 'not UTF-16'],
    ['12:00:00 complete 200 chat m\n', 'not a terminal'],
  ])('explains a file with no records', async (contents, cause) => {
    expect(await report(contents)).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining(cause) });
  });

  it('names a file that it can not open, and a flag that it does not know', async () => {
    const { code, stderr } = await runWith([join(folder, 'missing'), folder]);
    expect(code).toBe(1);
    expect(stderr).toContain('missing: no such file or directory');
    expect(stderr).toContain('this is a directory');
    await expect(runWith(['--sinec', '1h'])).rejects.toThrow(UsageError);
  });

  it('survives any value in any field', async () => {
    const odd = [null, -1, 1e300, 'x', '', true, [], [null, 1], {}, { toString: 1 }];
    const fields = ['time', 'silence_ms', ...Object.keys(recordOf())];
    const records = odd.flatMap((value) => [
      ...fields.map((field) => ({ outcome: 'truncated', [field]: value })),
      ...Object.keys(attemptOf()).map((field) => ({ attempts: [attemptOf({ outcome: 'empty', [field]: value })] })),
    ]);
    const { stdout } = await report(logOf(records));
    expect(stdout).toContain(`${records.length - odd.length} requests`);
    expect(stdout).not.toMatch(/NaN|undefined|Infinity/);
    const listed = await report(logOf(records), '--upstream', 'main', '--limit', '1000');
    expect(listed.stdout).toMatch(/^Found \d{3} requests/);
    expect(listed.stdout).not.toMatch(/NaN|undefined|Infinity|\[object/);
  });

  it('keeps names from steering a terminal', async () => {
    const model = 'a\x1b[2J\x9b\u202e\nforged';
    const log = logOf([{ model, client: model, upstream: model, user: model, conversation: model, request_id: model }]);
    for (const flags of [[], ['--json'], ['--user', model], ['--user', model, '--json']]) {
      expect((await report(log, ...flags)).stdout).not.toMatch(/[\x1b\x9b\u202e]|^forged/m);
    }
    expect((await json(log)).by_model[0].name).toBe(model);
  });
});

describe('a large log', () => {
  it('folds made-up names, and still shows a busy model that comes late', async () => {
    const junk = times(5000, (index) => ({ model: `junk-${index}`, output_tokens: 1 }));
    const { by_model } = await json(logOf([...junk, ...times(9, () => ({ model: 'real' })), ...junk.slice(0, 2000)]));
    expect(by_model.length).toBeLessThanOrEqual(2001);
    expect(by_model[0]).toMatchObject({ name: 'real', count: 9 });
    expect(by_model.reduce((sum, { output_tokens }) => sum + output_tokens, 0)).toBe(7000);
  });

  it('has percentiles within 1%', async () => {
    const { total } = await json(logOf(times(3000, (index) => ({ first_output_ms: 20 * index }))));
    for (const percent of [50, 90, 95, 99]) {
      expect(Math.abs(total.first_output_ms[`p${percent}`] / (600 * percent) - 1)).toBeLessThan(0.01);
    }
  });
});

describe('a period', () => {
  it('leaves out older records', async () => {
    const log = logOf(times(5, (hour) => ({ time: NOON + hour * 3_600_000 })));
    const { lines, by_hour } = await json(log, '--since', '2025-06-01T15:00');
    expect(lines).toMatchObject({ records: 2, before_since: 3 });
    expect(by_hour.map(({ name }) => name)).toEqual(['2025-06-01T15:00Z', '2025-06-01T16:00Z']);
    expect(await report(log, '--since', '2026-01-01')).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^0 requests/),
    });
  });

  it.each([
    '1h30m',
    '1.5h',
    '90 minutes ago',
    '2025-06-01T18:30+08:00',
    '2025-06-01 10:30:00 UTC',
    '2025-06-01T10:30:00.000Z',
    '2025-06-01 12:30',
    '12:30',
    ' 12:30 PM',
    'Today 12:30',
    '10:30 UTC',
    '6:30am America/New_York',
    '18:30 +0800',
  ])('reads "%s" in Berlin', (since) => {
    vi.stubEnv('TZ', 'Europe/Berlin');
    expect(readPeriod({ since }, NOON).since).toBe(NOON - 90 * 60_000);
  });

  it.each([
    [{ around: '3pm' }, '05-31T14:45', '05-31T15:15'],
    [{ around: '12:10' }, '06-01T11:55', '06-01T12:25'],
    [{ around: 'yesterday' }, '05-31T00:00', '06-01T00:00'],
    [{ around: 'yesterday 12am' }, '05-30T23:45', '05-31T00:15'],
    [{ around: '2025-03-30 Europe/Berlin' }, '03-29T23:00', '03-30T22:00'],
    [{ since: '23:00', until: '1:00' }, '05-31T23:00', '06-01T01:00'],
    [{ since: '11:00', until: '13:00' }, '06-01T11:00', '06-01T13:00'],
    [{ since: '7d', until: '9:00' }, '05-25T12:00', '06-01T09:00'],
    [{ since: '2025-05-02', until: '2025-05-02' }, '05-02T00:00', '05-03T00:00'],
  ])('takes %j as from %s to %s', (flags, since, until) => {
    expect(readPeriod(flags, NOON)).toEqual({
      since: Date.parse(`2025-${since}Z`),
      until: Date.parse(`2025-${until}Z`),
    });
  });

  it.each([
    ...[
      '',
      '24',
      '1ms',
      '1M',
      '01/06/2025',
      '2025-02-30',
      '2025-13-01',
      '25:00',
      '15pm',
      'UTC',
      '15:00 CST',
      '15:00 No/Where',
      '99999999999d',
    ].map((since) => ({ since })),
    { since: '1h', until: '2h' },
    { since: '1h', around: '2h' },
  ])('refuses %j', (flags) => expect(() => readPeriod(flags, NOON)).toThrow(UsageError));
});

describe('a search', () => {
  const ID = '7b1a10c8-3bfa-4eca-b995-e4fe53e51a83';
  const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';
  const wanted = {
    request_id: ID,
    client_request_id: 'job/7',
    trace_id: TRACE,
    connection_id: 'socket-1',
    conversation: 'ses_d165e0aa2ffeDQQd9Nt4W15Rei',
    client: 'web',
    user: 'Zoë <z@example.com>',
    address: '10.0.0.1',
    agent: 'codex_exec/0.177.4',
    model: '通义',
    outcome: 'timeout',
    attempts: [attemptOf({ upstream: 'first', upstream_request_id: 'req_011CSHoEeqs5C35K2UUqR7Fy' }), attemptOf()],
  };
  const near = { client: 'web2', address: '10.0.0.17', model: '通义-max', client_request_id: 'job/70', user: 'first' };
  const log = logOf([near, wanted, near]);
  /** As Go, PHP and Python write JSON. */
  const escaped = log.replace(/[<>/\x80-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);

  it.each([
    ['--id', ID.toUpperCase()],
    ['--id', ID.slice(0, 8)],
    [
      '--id',
      `Reconnecting... 1/5 (stream disconnected before completion: connection lost (ECONNRESET) (request ${ID}))`,
    ],
    ['--id', `API Error: 502 connection lost (request\n   ${ID.slice(0, 15)}\n   ${ID.slice(15)})`],
    ['--id', 'API Error: 529 {"error":{"message":"Overloaded"},"request_id":"req_011CSHoEeqs5C35K2UUqR7Fy"}'],
    ['--id', `00-${TRACE}-00f067aa0ba902b7-01`],
    ['--id', ' job/7 '],
    ['--id', 'socket-1'],
    ['--id', wanted.conversation],
    ['--client', 'web'],
    ['--user', 'ZOË <z@example.com>'],
    ['--user', 'Zoë <z@example.com>'.normalize('NFD')],
    ['--address', '10.0.0.1'],
    ['--agent', 'Codex'],
    ['--model', '通义'],
    ['--upstream', 'first'],
    ['--outcome', 'timeout'],
    ['--outcome', 'Failed'],
  ])('by %s %j finds that request alone', async (...flags) => {
    for (const contents of [log, escaped]) expect((await json(contents, ...flags)).requests).toMatchObject([wanted]);
  });

  it('needs every filter to match, and fails when none does', async () => {
    expect(await report(log, '--client', 'web', '--outcome', 'complete')).toEqual({
      code: 1,
      stdout: 'Found 0 requests, among 3 records.',
      stderr: '',
    });
    await expect(report(log, '--outcome', 'cut')).rejects.toThrow(/truncated/);
    await expect(report(log, '--limit', 'all')).rejects.toThrow(UsageError);
  });

  it('shows totals and the latest requests when many match, in whatever order the files come', async () => {
    const [early, late] = [0, 50].map((from) =>
      logOf(times(50, (index) => ({ time: NOON + from + index, request_id: `r${from + index}` }))),
    );
    const { stdout } = await report([late, early], '--model', 'm', '--limit', '3');
    expect(stdout).toMatch(/^100 requests[^]*The latest 3 follow/);
    expect(stdout.match(/r\d+$/gm)).toEqual(['r97', 'r98', 'r99']);
  });

  it('finds a record behind the half line that a crash left', async () => {
    const [first, , last] = STORED.split('\n');
    const { requests } = await json(first.slice(0, 120) + last, '--since', JSON.parse(last).time);
    expect(requests).toEqual([JSON.parse(last)]);
  });
});

describe('clusters', () => {
  const peaksOf = (values) => {
    const cuts = new CutTimes();
    for (const value of values) cuts.add(value);
    return cuts.peaks();
  };

  it('name the hop and its timer, and nothing else', async () => {
    const random = seeded(7);
    const cut = (silence_ms, before) => ({ outcome: 'truncated', silence_ms, duration_ms: silence_ms + before });
    const gateway524 = attemptOf({ upstream: 'cdn', outcome: 'upstream_error', cause: 'status', status: 524 });
    const log = logOf([
      ...times(300, () => cut(Math.round(200 * random()), Math.round(40_000 * random() ** 2))),
      ...times(80, () => cut(60_000 + Math.round(40 * random()), Math.round(9000 * random() ** 2))),
      ...times(20, () => ({ outcome: 'client_gone', silence_ms: 9000 * random(), duration_ms: 30_000 })),
      ...times(5, () => ({ attempts: [{ ...gateway524, duration_ms: 100_000 }, attemptOf()] })),
    ]);
    expect((await json(log)).clusters).toEqual([
      {
        side: 'upstream',
        upstream: 'main',
        measure: 'silence',
        at_ms: expect.closeTo(60_020, -2),
        count: 80,
        out_of: 380,
      },
      { side: 'client', upstream: null, measure: 'duration', at_ms: 30_000, count: 20, out_of: 20 },
      { side: 'upstream', upstream: 'cdn', measure: 'duration', at_ms: 100_000, count: 5, out_of: 5 },
    ]);
    expect((await report(log)).stdout).toContain('80 of 380 cuts on main came after 60s of silence.');
  });

  it('are found in three cuts, in a short timer, and in one that jitters', () => {
    const random = seeded(3);
    expect(peaksOf([60_001, 60_040, 59_990])).toMatchObject([{ count: 3 }]);
    expect(peaksOf([60_001, 60_040])).toEqual([]);
    expect(peaksOf(times(8, () => 1000 + 30 * random()))).toMatchObject([{ count: 8 }]);
    expect(peaksOf(times(40, () => 30_000 + 1800 * random()))).toMatchObject([{ count: 40 }]);
  });

  it('are not found in cuts that fall anywhere', () => {
    const random = seeded(11);
    const shapes = [
      () => 120_000 * random(),
      () => -3000 * Math.log(random()),
      () => Math.exp(9 + 2 * (random() + random() - 1)),
      () => 20_000 + 10_000 * (random() + random() + random()),
    ];
    const samples = shapes.flatMap((shape) => [5, 20, 100, 1000, 20_000].map((count) => times(count, shape)));
    expect(samples.flatMap(peaksOf)).toEqual([]);
  });
});

it('counts an answer once, however many rejoin it, and still sees when rejoins are cut off', async () => {
  const rejoin = (more) => ({ follows: 'r1', upstream: null, attempts: [], ...more });
  const left = times(5, () => rejoin({ outcome: 'client_gone', duration_ms: 30_000 }));
  const log = logOf([{ outcome: 'truncated' }, {}, rejoin({ outcome: 'truncated' }), ...left]);
  expect(await json(log)).toMatchObject({
    lines: { records: 2, rejoins: 6 },
    total: { count: 2, rates: { cut: 0.5 } },
    clusters: [{ side: 'client', measure: 'duration', count: 5 }],
  });
  expect(await report(logOf(left))).toMatchObject({ code: 0, stdout: expect.stringContaining('5 rejoins') });
});
