// Traffic that would use up a small container, while healthy streams go on beside it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { drive, openStream, startBenchUpstream } from '../bench/load.ts';
import { plain } from '../bench/workloads.ts';
import { open } from '../support/gateway.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { gate, streams } from '../support/upstream.ts';
import { ANSWER, connect, create, sends, serveWebSocket } from '../support/websocket.ts';
import { SHAPES } from './shapes.ts';
import { MIB, settlesAt, startSubject, unlessHung } from './subject.ts';

const { chat } = SCRIPTS;
const CAP = 512 * MIB;
/** The heap that Node gives itself in a container of that size. */
const AS_IN_A_CONTAINER = ['--max-old-space-size=256', '--max-semi-space-size=1'];
/** Bytes that were let go stay resident until they are collected, so a `buffered` of 96MiB can pass the cap. */
const LIMITS = { body: '16MiB', event: '8MiB', buffered: '48MiB' };
/** An assault is kept up until every healthy stream has had this many events since it got the refusal that it must. */
const PROGRESS = 10;
/** "Endless" has an end, in case the gateway fails to refuse. */
const AT_MOST = 256 * MIB;

function endless(start, piece) {
  const bytes = Buffer.from(piece.repeat(Math.ceil(65_536 / piece.length)));
  return (response) => {
    openStream(response).write(start);
    let sent = 0;
    const pour = () => {
      while (!response.destroyed && (sent += bytes.length) < AT_MOST) if (!response.write(bytes)) return;
      response.end();
    };
    response.on('drain', pour);
    pour();
  };
}

const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
const BOMB = Buffer.concat([gzipSync('data: '), ...Array(256).fill(gzipSync(Buffer.alloc(4 * MIB, 'a')))]);
const DEEP_EVENT = `data: {"choices":${nested(3_000_000)}}\n\n`;
const DEEP_REQUEST = `{"model":"m","stream":true,"messages":${nested(5_000_000)}}`;
const LARGE = Buffer.from(JSON.stringify({ ...chat.request().body, padding: 'a'.repeat(15 * MIB) }));
const OVERSIZED = Buffer.alloc(40 * MIB, ' ');
const ENDING = chat.finish().join('') + chat.marker;

/** The upstream's scripts, by a request's `x-serve`. */
const SERVE = {
  healthy: streams(chat.whole().map((event) => [event, 5])),
  plain: plain().serve,
  event: endless(`${chat.begun().join('')}data: {"x":"`, 'a'),
  preamble: endless('', ': waiting\n\n'),
  blank: endless('', '\n'),
  bomb: (response) =>
    response.writeHead(200, { 'content-type': 'text/event-stream', 'content-encoding': 'gzip' }).end(BOMB),
  nested: streams(chat.begun(), DEEP_EVENT, ENDING),
};

const times = (count, run) => Promise.all(Array.from({ length: count }, (_, index) => run(index)));

/** An error's code, and the limit that its message names. */
const refusal = ({ code, message }) => `${code} (${/(?:limits|timeouts)\.\w+|levels/.exec(message)?.[0] ?? message})`;
const EVENT_LIMIT = 'upstream_event_too_large (limits.event)';
const BUFFER_LIMIT = 'gateway_overloaded (limits.buffered)';

/** The refusal that a client got, or `whole`. */
async function outcomeOf({ url }, serve, body = chat.request().body) {
  const reply = await (await open(url, { ...chat.request(), body, headers: { 'x-serve': serve } })).finish();
  if (reply.status !== 200) return refusal(reply.json().error);
  // Parsing a huge event here would hold up the other clients, which share this process.
  const small = reply.text.split('\n').filter((line) => line.length < MIB);
  const { text, finished, error } = chat.read(small.join('\n'));
  if (error) return refusal(error);
  return finished && text === TEXT ? 'whole' : 'broken';
}

async function stalledUpload({ url }) {
  const request = http.request(`${url}/v1/chat/completions`, {
    method: 'POST',
    agent: false,
    headers: { 'content-length': 8 * MIB },
  });
  request.on('error', () => {}).write(OVERSIZED.subarray(0, MIB));
  const [response] = await once(request, 'response');
  const { error } = await json(response);
  request.destroy();
  return refusal(error);
}

async function deepEvent(gateway) {
  const outcome = await outcomeOf(gateway, 'nested');
  const unparsed = await gateway.metric('streamward_unparsed_events_total');
  return outcome === 'whole' && unparsed > 0 ? 'forwarded unparsed' : outcome;
}

async function longRecords(gateway) {
  const request = () => ({
    path: `/${'p'.repeat(200)}/chat/completions`,
    headers: { 'x-serve': 'plain' },
    body: `{"model":"${'m'.repeat(500)}"}`,
  });
  await drive(gateway, plain({ request }), 2000);
  return (await gateway.metric('streamward_log_dropped_lines_total')) > 0 ? 'dropped and counted' : 'whole';
}

/** Each of `clients` sends again and again. One must get `must`, and none anything but that or `may`. */
const ASSAULTS = {
  'endless events': {
    clients: 32,
    send: (gateway) => outcomeOf(gateway, 'event'),
    must: EVENT_LIMIT,
    may: BUFFER_LIMIT,
  },
  'endless events under the default limits': {
    clients: 32,
    changes: { limits: {} },
    send: (gateway) => outcomeOf(gateway, 'event'),
    must: BUFFER_LIMIT,
    may: EVENT_LIMIT,
  },
  'endless preamble': {
    clients: 8,
    send: (gateway, index) => outcomeOf(gateway, index % 2 ? 'preamble' : 'blank'),
    must: EVENT_LIMIT,
    may: BUFFER_LIMIT,
  },
  'compression bombs': {
    clients: 16,
    send: (gateway) => outcomeOf(gateway, 'bomb'),
    must: EVENT_LIMIT,
    may: BUFFER_LIMIT,
  },
  'large uploads': {
    clients: 48,
    send: (gateway) => outcomeOf(gateway, 'held', LARGE),
    must: BUFFER_LIMIT,
    may: 'whole',
  },
  'oversized uploads': {
    clients: 1,
    send: (gateway) => outcomeOf(gateway, 'healthy', OVERSIZED),
    must: 'request_too_large (limits.body)',
  },
  // The limit on a stall is a clock. It is short only here, so that it can't end any other assault.
  'stalled uploads': {
    clients: 200,
    changes: { timeouts: { client: '3s' } },
    send: stalledUpload,
    must: 'upload_timeout (timeouts.client)',
    may: BUFFER_LIMIT,
  },
  'nested requests': {
    clients: 4,
    send: (gateway) => outcomeOf(gateway, 'healthy', DEEP_REQUEST),
    must: 'bad_request (levels)',
    may: BUFFER_LIMIT,
  },
  'nested events': { clients: 4, send: deepEvent, must: 'forwarded unparsed', may: BUFFER_LIMIT },
  'a blocked stdout': { clients: 1, blocksLog: true, send: longRecords, must: 'dropped and counted', may: 'whole' },
};

/** A healthy stream whose next event is sent once the last has arrived, so none that it counts was already on its way. */
async function openBystander({ url }, index) {
  const answering = gate();
  const sent = [chat.begun().join('')];
  SERVE[`bystander ${index}`] = (response) => {
    openStream(response).write(sent[0]);
    answering.open(response);
  };
  const reply = await open(url, { ...chat.request(), headers: { 'x-serve': `bystander ${index}` } });
  const response = await answering;
  return {
    /** Gives the event's delay. */
    async tick(pause = 20) {
      await sleep(pause);
      const sentAt = performance.now();
      sent.push(chat.delta(`${sent.length},`));
      response.write(sent.at(-1));
      await reply.until(sent.at(-1));
      return performance.now() - sentAt;
    },
    async finish() {
      response.end(ENDING);
      await reply.finish();
      assert.equal(reply.text.replaceAll(': keep-alive\n\n', ''), sent.join('') + ENDING);
    },
  };
}

/** Keeps an assault up until the bystanders have made progress under it, so no clock decides whether they did. */
async function withstand(gateway, name, bystanders) {
  const { clients, send, must, may = must } = ASSAULTS[name];
  const kinds = new Set();
  const progressed = gate();
  // A request is held until its answer begins, so these fill the gateway however slowly they arrive.
  SERVE.held = streams(progressed, chat.whole());
  let [isOver, progress, longestDelay] = [false, 0, 0];

  const assault = times(clients, async (index) => {
    while (progress < PROGRESS) {
      const outcome = await send(gateway, index);
      assert.ok(outcome === must || outcome === may, `${name}: ${outcome}, not ${must}`);
      kinds.add(outcome);
    }
  }).finally(() => (isOver = true));
  const watch = async () => {
    while (!isOver) {
      const counts = kinds.has(must);
      const delays = await Promise.all(bystanders.map(({ tick }) => tick()));
      longestDelay = Math.max(longestDelay, ...delays);
      if (counts && !isOver && ++progress === PROGRESS) progressed.open();
    }
  };
  await Promise.all([assault, watch()]);
  return { kinds: [...kinds], progress, longestDelay };
}

export async function hostile({ latest }) {
  const upstream = await startBenchUpstream();
  upstream.serve = (response, request) => SERVE[request.headers['x-serve']](response);
  const config = { limits: LIMITS, upstreams: [{ url: upstream.origin }] };
  const gateway = await startSubject(config, AS_IN_A_CONTAINER);
  const reload = async (changes) => {
    const before = gateway.reloads;
    await gateway.reload({ ...config, ...changes });
    await settlesAt(before + 1, () => gateway.reloads, 'reloads');
  };
  // A client hears only of the last attempt, which could hide a clock that ended an earlier one.
  const timedOut = [];
  gateway.onRecord = ({ attempts }) => timedOut.push(...attempts.filter(({ outcome }) => outcome === 'timeout'));

  const report = [];
  for (const [name, { changes, blocksLog }] of Object.entries(ASSAULTS)) {
    const bystanders = await times(8, (index) => openBystander(gateway, index));
    if (changes) await reload(changes);
    if (blocksLog) gateway.stdout.pause();
    const startedAt = performance.now();
    const { kinds, progress, longestDelay } = await unlessHung(withstand(gateway, name, bystanders), name);
    const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
    if (blocksLog) gateway.stdout.resume();
    if (changes) await reload();

    await Promise.all(bystanders.map(({ finish }) => finish()));
    assert.ok(longestDelay < latest, `${name}: a healthy event took ${longestDelay} ms`);
    assert.equal(await outcomeOf(gateway, 'healthy'), 'whole', `a new stream after ${name}`);
    await settlesAt(0, () => gateway.metric('streamward_buffered_bytes'), `bytes held after ${name}`);
    const peak = await gateway.peakMemory();
    assert.ok(peak < CAP, `${name}: the gateway took ${(peak / MIB).toFixed(0)} MiB`);
    report.push(
      `\n  ${name}, for ${seconds} s: ${kinds.join(', ')}; 8 streams got ${progress} events each meanwhile, the slowest in ${longestDelay.toFixed(0)} ms; peak so far ${(peak / MIB).toFixed(0)} MiB`,
    );
  }
  upstream.close();
  assert.deepEqual([gateway.faults, timedOut], [[], []]);
  assert.equal(await gateway.stop(), 0);
  return report.join('');
}

const SIZES = {
  '512 MiB settings': { size: 7.5 * MIB, limits: LIMITS, flags: AS_IN_A_CONTAINER, cap: CAP },
  defaults: { size: 48 * MIB, limits: {}, flags: [], cap: Infinity },
};

/** Sends a shape's request, and counts the bytes of the answer without keeping them. */
async function lengthOfAnswer({ url }, { request = chat.request(), rawRequest }, serve = 'shape') {
  if (rawRequest) {
    const socket = net.connect(new URL(url).port, '127.0.0.1');
    const head = 'host: a\r\nx-serve: shape\r\nconnection: close\r\ntransfer-encoding: chunked';
    socket.write(`POST ${request.path} HTTP/1.1\r\n${head}\r\n\r\n${rawRequest}`);
    await once(socket.resume(), 'close');
    return undefined;
  }
  const { path, method = 'POST', body, headers } = request;
  const sent = http.request(url, { path, method, agent: false, headers: { ...headers, 'x-serve': serve } });
  sent.on('error', () => {}).end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
  const [response] = await once(sent, 'response');
  let length = 0;
  response.on('data', (chunk) => (length += chunk.length)).on('error', () => {});
  await new Promise((resolve) => response.on('close', resolve));
  return length;
}

/** Gives the length of the answer, if it came over HTTP. */
async function ask(gateway, shape) {
  if (shape.up || shape.down) {
    const link = await connect(gateway.url);
    link.ws.send(shape.up ?? JSON.stringify(create()), { binary: false });
    await link.received(ANSWER.length + (shape.down ? 1 : 0));
    return link.ws.close();
  }
  const length = await lengthOfAnswer(gateway, shape);
  if (!shape.isFollowed) return length;
  const path = `/streamward/streams/${shape.request.headers['x-streamward-resume']}`;
  const followed = await lengthOfAnswer(gateway, {
    request: { path, method: 'GET', headers: { 'last-event-id': '1' } },
  });
  assert.ok(followed > length - 1024, `a follower got ${followed} bytes of ${length}`);
  return length;
}

/** One input, in a process of its own, beside one healthy stream. */
async function measure(upstream, shape, { limits, flags }) {
  const { origin: url } = upstream;
  const sendDown = ({ ws }) => shape.down && ws.send(shape.down, { binary: false });
  const sockets = await serveWebSocket([sends(ANSWER.slice(0, -1), sendDown, ANSWER.at(-1))]);
  // With a secret to hide and a choice of upstreams, the gateway has the most to look for.
  const upstreams = [
    { name: 'main', url, key: 'sk-our-secret', priority: 1, models: ['m'], websocket: false },
    {
      name: 'sockets',
      url: sockets.url,
      key: 'sk-our-secret',
      priority: 3,
      models: ['m'],
      wires: ['responses'],
      websocket: true,
    },
    { name: 'other', url, key: 'none', priority: 2, models: ['m'], wires: ['chat', 'opaque'], websocket: false },
    { name: 'folding', url, key: 'none', models: ['folded'], stream: 'force', websocket: false },
  ];
  const gateway = await startSubject({ limits, upstreams, clients: 'open', retry: { attempts: 1 } }, flags);
  const body = Buffer.from(shape.body ?? '');
  const raw = shape.raw && Buffer.from(shape.raw, 'latin1');
  SERVE.shape = (response) => {
    response.writeHead(shape.status ?? 200, { ...shape.headers, connection: 'close' }).flushHeaders();
    if (raw) response.socket.end(raw);
    else response.end(body);
  };
  const bystander = await openBystander(gateway, 0);
  const recorded = gate();
  gateway.onRecord = recorded.open;
  await gateway.longestTurn();

  let [isOver, gap] = [false, 0];
  const answered = Promise.all([ask(gateway, shape), recorded]).finally(() => (isOver = true));
  while (!isOver) gap = Math.max(gap, await bystander.tick(5));
  const [length, { outcome }] = await answered;
  const [turn, peak] = [await gateway.longestTurn(), await gateway.peakMemory()];
  await bystander.finish();
  await settlesAt(0, () => (shape.changed ? 0 : gateway.metric('streamward_buffered_bytes')), 'bytes held');
  assert.deepEqual(gateway.faults, []);
  void gateway.stop();
  sockets.close();
  const isUnchanged = length === undefined || shape.changed || length === (shape.length ?? body.length);
  const isRight = outcome === (shape.outcome ?? 'complete') && (outcome !== 'complete' || isUnchanged);
  return { gap, turn, peak, outcome, isRight };
}

/** How long each shape of input holds up a neighbour. `only` picks shapes by a pattern. */
export async function neighbours({ latest, longestTurn, only = '', sizes }) {
  const upstream = await startBenchUpstream();
  upstream.serve = (response, request) => SERVE[request.headers['x-serve']](response);
  const failures = [];
  for (const [settings, { size, cap, ...subject }] of Object.entries(SIZES).slice(0, sizes)) {
    console.log(`${settings}, inputs of ${size / MIB} MiB: longest gap, longest turn in CPU time, peak memory`);
    for (const [name, shapeOf] of Object.entries(SHAPES).filter(([name]) => new RegExp(only).test(name))) {
      const shape = shapeOf(size);
      const { gap, turn, peak, outcome, isRight } = await unlessHung(measure(upstream, shape, subject), name);
      const figures = `${gap.toFixed(0)} ms, ${turn.toFixed(0)} ms, ${(peak / MIB).toFixed(0)} MiB`;
      console.log(`  ${name}: ${figures}; ${outcome}`);
      if (!isRight || gap > latest || turn > longestTurn || peak > cap) failures.push(`${name} (${settings})`);
    }
  }
  upstream.close();
  assert.deepEqual(failures, []);
  return `no turn took ${longestTurn} ms`;
}

/** Memory after a peak of streams, uploads and long events, once the gateway has had nothing to do for a while. */
export async function recovery() {
  const upstream = await startBenchUpstream();
  const full = gate();
  const long = SHAPES['one event of text'](4 * MIB).body;
  upstream.serve = (response, { headers }) =>
    streams(full, headers['x-serve'] === 'long' ? long : chat.whole())(response);
  const gateway = await startSubject({ upstreams: [{ url: upstream.origin }] });
  const before = await gateway.memory();
  const load = Promise.all([
    times(1000, () => outcomeOf(gateway, 'short')),
    times(16, () => outcomeOf(gateway, 'short', LARGE)),
    times(16, () => lengthOfAnswer(gateway, {}, 'long')),
  ]);
  await settlesAt(1032, () => gateway.metric('streamward_active_streams'), 'streams');
  full.open();
  await load;
  const peak = await gateway.peakMemory();
  const quietFrom = performance.now();
  const isBack = async () => (await gateway.memory()) < before + (peak - before) / 4;
  await settlesAt(true, isBack, 'three quarters of the growth given back', 5 * 60_000);
  const seconds = ((performance.now() - quietFrom) / 1000).toFixed(0);
  const [idle, most, after] = [before, peak, await gateway.memory()].map((bytes) => (bytes / MIB).toFixed(0));
  upstream.close();
  assert.deepEqual(gateway.faults, []);
  assert.equal(await gateway.stop(), 0);
  return `${idle} MiB at the start, ${most} at the peak, ${after} after ${seconds} s of quiet`;
}
