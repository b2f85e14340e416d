import { request as httpRequest } from 'node:http';
import { gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { formatChecklist } from '../../src/commands/doctor/checklist.ts';
import { run } from '../../src/commands/doctor/index.ts';
import { readOptions } from '../../src/commands/doctor/options.ts';
import { checkReachable } from '../../src/commands/doctor/stream-checks.ts';
import { follow } from '../../src/probe/trace.ts';
import { UsageError } from '../../src/commands/flags.ts';
import { causesIn, checkIn, doctor } from '../support/doctor.ts';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS, WORDS } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, deadUrl, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const KEY = 'sk-doctor-secret-key';
const HEARTBEAT = ': keep-alive\n\n';

/**
 * A proxy with a flaw: `edit` changes each piece of the response, or gives CLOSE to break the connection there.
 * `drop` names a request header to lose, and `idleMs` is how long it lets the response be silent.
 */
function startHop(to, { edit = (chunk) => chunk, drop = '', idleMs = 0 }) {
  return startUpstream((response, { url, headers, bytes }) => {
    delete headers[drop];
    const seen = { probe: headers['x-streamward-probe'], heartbeats: 0 };
    const onward = httpRequest(to + url, { method: 'POST', headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers);
      const idle = idleMs ? setTimeout(() => response.destroy(), idleMs) : undefined;
      response.on('close', () => clearTimeout(idle));
      answer.on('end', () => response.end());
      answer.on('data', (chunk) => {
        if (chunk.includes(HEARTBEAT)) seen.heartbeats++;
        const edited = edit(chunk, seen);
        if (edited === CLOSE) response.destroy();
        else if (edited.length > 0) response.write(edited, () => idle?.refresh());
      });
    });
    onward.on('error', () => {}).end(bytes);
    response.on('close', () => onward.destroy());
  });
}

const replacing = (from, to) => (chunk) => Buffer.from(chunk.toString('latin1').replaceAll(from, to), 'latin1');

describe('a probe', () => {
  const probe = (value, more = {}) => ({ ...chat.request(), headers: { 'x-streamward-probe': value, ...more } });

  test('has heartbeats unless it is silent, and touches no upstream, record or metric', async () => {
    steadyTime();
    const upstream = await startUpstream(streams(chat.whole()));
    const gateway = await gatewayTo(upstream, { heartbeat: '20ms', timeouts: { idle: '50ms' } });
    const counters = async () => (await gateway.metrics()).match(/^streamward_\w+(_total|_count|_up)\b.*/gm);
    const before = await counters();
    const [paused, silent] = await Promise.all([gateway.send(probe('pause=0.15')), gateway.send(probe('silent=0.15'))]);
    for (const reply of [paused, silent]) expect(chat.read(reply.text)).toMatchObject({ text: '1 2 ', finished: true });
    expect(paused.text).toContain(': keep-alive');
    expect(silent.text).not.toContain(': keep-alive');
    expect([upstream.requests, gateway.records]).toEqual([[], []]);
    expect(await counters()).toEqual(before);
  });

  test("needs a client's key, counts against its limits, and frees its place when it is left", async () => {
    const clients = [{ name: 'app', key: KEY, models: ['gpt-*'], max_streams: 1 }];
    const gateway = await gatewayTo({ url: await deadUrl() }, { clients, upstream: { key: 'sk-upstream-key' } });
    const authorization = `Bearer ${KEY}`;
    expect((await gateway.send(probe('wide'))).status).toBe(401);
    const held = await gateway.open(probe('pause=600', { authorization }));
    expect([held.status, (await gateway.send(probe('wide', { authorization }))).status]).toEqual([200, 429]);
    held.leave();
    await expect.poll(async () => (await gateway.send(probe('wide', { authorization }))).status).toBe(200);
  });

  test('is refused, not forwarded, when it is too long, unknown or no stream', async () => {
    const upstream = await startUpstream(streams(chat.whole()));
    const gateway = await gatewayTo(upstream);
    const { headers } = probe('1');
    const others = [
      { ...chat.request({ stream: false }), headers },
      { path: '/v1/models', headers },
    ];
    for (const request of [probe('pause=601'), probe('sideways'), ...others]) {
      expect((await gateway.send(request)).json().error.message).toMatch(/^bad_request: x-streamward-probe/);
    }
    expect(upstream.requests).toEqual([]);
  });
});

// Each examination of a gateway takes 1.4 s, so they run side by side.
test('against a gateway, the doctor passes a sound path and names the flaw of each other one', async () => {
  steadyTime();
  const upstream = await startUpstream(answers(400, { error: { message: 'messages is required' } }));
  const gateway = await gatewayTo(upstream, { heartbeat: '100ms' });
  const clients = [{ name: 'app', key: KEY, max_streams: 1 }];
  const limited = await gatewayTo(upstream, { clients, upstream: { key: 'none' } });
  const through = async (flaw, ...args) => doctor((await startHop(gateway.url, flaw)).url, '--pause', '0', ...args);

  const rationed = await gatewayTo(upstream, {
    clients: [{ name: 'app', key: KEY, requests_per_minute: 1 }],
    upstream: { key: 'none' },
  });
  const paused = (flaw) => through(flaw, '--pause', '1400ms');

  const [sound, queued, garbled, markerless, ...flawed] = await Promise.all([
    Promise.all(EVERY_WIRE.map(({ name }) => doctor(gateway.url, '--wire', name, '--pause', '400ms'))),
    doctor(limited.url, '--pause', '100ms', '--key', KEY),
    through({ edit: (chunk) => chunk.toString('latin1') }, '--direct', gateway.url),
    through({ edit: replacing('data: [DONE]\n\n', '') }),
    through({ edit: replacing('\xc3\xa9', 'e') }),
    paused({ edit: replacing(HEARTBEAT, ''), idleMs: 800 }),
    // The limit falls just as a heartbeat is due, as one of 60 s does with the default heartbeat.
    paused({
      edit: (chunk, { probe, heartbeats }) => (heartbeats === 4 && !probe.startsWith('steady') ? CLOSE : chunk),
    }),
    paused({ edit: (chunk, { probe }) => (probe.startsWith('steady') && chunk.includes('"2 "') ? CLOSE : chunk) }),
    doctor(rationed.url, '--pause', '100ms', '--key', KEY),
  ]);
  expect(flawed.map(({ runs }) => causesIn(runs[0]))).toEqual([
    { multibyte: 'altered' },
    { pause: 'heartbeats_lost' },
    { pause: 'heartbeats_ignored' },
    { duration: 'dropped' },
    { pause: 'limited', duration: 'limited' },
  ]);
  for (const { ok, runs } of [...sound, queued]) {
    expect(runs[0].checks.map(({ status }) => status)).toEqual([...Array(10).fill('pass'), 'info']);
    expect(ok).toBe(true);
  }
  expect(garbled.runs.map(causesIn)).toEqual([{ multibyte: 'garbled' }, {}]);
  expect(checkIn(garbled.runs[0], 'multibyte').hop).toBe('between');
  expect(markerless.runs.map(causesIn)).toEqual([{ finish: 'no_end_marker' }]);
  expect(upstream.requests).toEqual([]);

  const dropped = await through({ drop: 'x-streamward-probe' });
  expect(dropped.runs.map(causesIn)).toEqual([{ reachable: 'probe_dropped' }]);
  expect((await doctor(limited.url)).runs.map(causesIn)).toEqual([{ reachable: 'unauthorised' }]);
});

describe('without --model', () => {
  test.each(EVERY_WIRE)('another server gets one $name request, with nothing in it to answer', async ({ name }) => {
    const upstream = await startUpstream(answers(400, { error: { message: 'no conversation' } }));
    const { ok, runs } = await doctor(upstream.url, '--wire', name);
    expect([ok, runs.map(causesIn)]).toEqual([false, [{ reachable: 'not_streamward' }]]);
    expect(upstream.requests).toHaveLength(1);
    expect(Object.keys(upstream.requests[0].json()).join()).not.toMatch(/messages|input|contents|prompt/);
  });

  test.each([
    ['html', answers(200, '<!doctype html><title>Sign in</title>')],
    ['bad_gateway', answers(502, '<html><title>502 Bad Gateway</title></html>')],
    ['limited', answers(429, '<html><title>Too Many Requests</title></html>')],
    ['redirect', answers(301, '', { location: '/elsewhere' })],
  ])('an answer that is no API is named: %s', async (cause, script) => {
    const upstream = await startUpstream(script);
    expect((await doctor(upstream.url)).runs.map(causesIn)).toEqual([{ reachable: cause }]);
  });

  test('a server that never answers is given up at the deadline', async () => {
    const { target } = readOptions([(await startUpstream(HANG)).url], {});
    const trace = await follow(target, 'chat', { path: '/v1/chat/completions', headers: {}, body: {} }, 50);
    expect(checkReachable(trace)).toMatchObject({ status: 'fail', cause: 'no_response' });
  });

  test('a closed port, and a port that does not speak TLS, are told apart', async () => {
    const plain = await startUpstream(answers(200, ''));
    expect(causesIn((await doctor(await deadUrl())).runs[0])).toEqual({ reachable: 'unreachable' });
    expect(causesIn((await doctor(plain.url.replace('http', 'https'))).runs[0])).toEqual({ reachable: 'tls' });
  });
});

describe('with --model', () => {
  const examine = async (script, ...args) => {
    steadyTime();
    const upstream = await startUpstream(script);
    const diagnosis = await doctor(upstream.url, '--model', 'm', ...args);
    expect(upstream.requests).toHaveLength(1);
    return { ...diagnosis, request: upstream.requests[0] };
  };

  test.each(EVERY_WIRE)('one real $name call passes', async (wire) => {
    const script = streams(wire.whole().flatMap((event) => [event, 8]));
    const { ok, runs, request } = await examine(script, '--wire', wire.name, '--key', KEY);
    expect(ok).toBe(true);
    expect(checkIn(runs[0], 'usage')).toMatchObject({ status: 'pass', evidence: 'tokens: 11 in, 7 out' });
    expect(Object.values(request.headers).join()).toContain(KEY);
    expect(request.url).not.toMatch(/\/v1\/v1/);
  });

  const many = Array.from({ length: 30 }, () => WORDS).flat();
  const bareFinish = 'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n';
  test.each([
    [{ finish: 'no_finish' }, streams(chat.begun(), 5, CLOSE)],
    [{ finish: 'no_finish_reason' }, streams(chat.begun(), chat.marker)],
    [{ finish: 'no_end_marker' }, streams(chat.finished())],
    [{ no_error: 'error_event' }, streams(chat.begun(), chat.overloaded)],
    [{ usage: 'no_usage' }, streams(chat.begun(), bareFinish, chat.marker)],
    [{ multibyte: 'garbled' }, streams(chat.whole(['你\uFFFD\uFFFD']))],
    [{ unbuffered: 'buffering' }, streams(220, chat.whole(many).join(''))],
    [
      { uncompressed: 'compression' },
      answers(200, gzipSync(chat.whole().join('')), { ...SSE, 'content-encoding': 'gzip' }),
    ],
    [{ reachable: 'empty' }, streams(': keep-alive\n\n')],
    [{ reachable: 'not_streamed' }, answers(200, chat.answer('Hello'))],
    [{ reachable: 'refused' }, answers(404, { error: { message: 'No such model' } })],
  ])('it finds %j and nothing else', async (causes, script) => {
    expect((await examine(script)).runs.map(causesIn)).toEqual([causes]);
  });

  test('a fault that --direct shares is placed behind it', async () => {
    const upstream = await startUpstream(streams(chat.finished()));
    const hop = await startHop(upstream.origin, {});
    const { runs } = await doctor(hop.url, '--model', 'm', '--direct', upstream.url, '--key', KEY, '--direct-key', 'b');
    expect(checkIn(runs[0], 'finish')).toMatchObject({ cause: 'no_end_marker', hop: 'direct' });
    const keys = new Set(upstream.requests.map(({ headers }) => headers.authorization));
    expect(keys).toEqual(new Set(['Bearer b', `Bearer ${KEY}`]));
  });
});

describe('the command', () => {
  test('prints no credential and no control character, and exits with 0 or 1', async () => {
    const message = `Bad key ${KEY} or query-secret or url@secret or ${btoa('user:url@secret')} or header-secret \x1b[2J\nFAIL forged`;
    const upstream = await startUpstream(streams(chat.whole()), answers(401, { error: { message } }));
    const printed = vi.spyOn(console, 'log').mockImplementation(() => {});
    onTestFinished(() => printed.mockRestore());
    vi.stubEnv('FORCE_COLOR', '0');
    onTestFinished(() => vi.unstubAllEnvs());
    const url = `${upstream.url.replace('//', '//user:url%40secret@')}?key=query-secret`;
    const args = [url, '--model', 'm', '--key', KEY, '-H', 'x-login: Token header-secret'];

    expect([await run(args), await run(args), await run([...args, '--json'])]).toEqual([0, 1, 1]);
    const [, text, json] = printed.mock.calls.map(([output]) => output);
    expect(text).toContain('Bad key [redacted]');
    expect(text + json).not.toMatch(/secret|dXNlcj|\x1b|\nFAIL/);
    expect(formatChecklist(JSON.parse(json))).toBe(text);
  });

  test.each([
    [[], 'one URL'],
    [['localhost:8080'], 'starts with https:// or http://'],
    [['http://a', KEY], 'one URL'],
    [['http://a', `--kye=${KEY}`], 'unknown flag --kye; did you mean --key?'],
    [['http://a', `--${KEY}0`], 'unknown flag; see streamward doctor --help'],
    [['http://a', '--model', ''], '--model needs a value'],
    [['http://a', '--pause', '70000'], 'at most 10m'],
    [['http://a', '--wire', 'opaque'], 'one of chat'],
    [['http://a', '--key', `${KEY}\nx`], 'line break'],
    [['http://a', '-H', KEY], 'Name: value'],
  ])('refuses %j', (args, message) => {
    const read = () => readOptions(args, {});
    expect(read).toThrow(UsageError);
    expect(read).toThrow(message);
    expect(read).not.toThrow(KEY);
  });

  test('takes the key from a variable, and the wire from a pasted endpoint', () => {
    expect(readOptions(['http://a/v1/messages'], { STREAMWARD_KEY: `${KEY}\r\n` })).toMatchObject({
      target: { name: 'http://a/v1', key: KEY },
      wire: 'messages',
      pauseMs: 70_000,
    });
  });
});
