// Many exchanges on every wire and both transports, with random upstream faults, departures, slow readers, rejoins and
// reloads. Half go to a gateway with `--rescue`. Each gateway has two workers.
import assert from 'node:assert/strict';
import { Agent } from 'node:http';
import { freePort, program, startProgram } from '../support/tools.ts';
import { serveWebSocket } from '../support/websocket.ts';
import { caseOf, PRIVATE, quoting, tryOf } from './cases.ts';
import { CLIENTS, RESUMABLE_FOR } from './clients.ts';
import { newCounts, reconcile } from './reconcile.ts';
import { SOCKET_CLIENTS } from './sockets.ts';
import { MIB, settlesAt, startSubject, unlessHung } from './subject.ts';

const CONCURRENCY = 48;
const RELOAD_EVERY = 1000;
const PROGRESS_EVERY = 10_000;
const MOST_FAILURES = 20;
/** Memory is first read after half of a gateway's exchanges, or this many, when its code has been compiled. */
const WARM_UP = 15_000;
const MOST_GROWTH = 4 * MIB;
const GAUGES = ['streamward_active_streams', 'streamward_active_requests', 'streamward_buffered_bytes'];
const EVERY_CLIENT = { ...CLIENTS, ...SOCKET_CLIENTS };

/** An upstream on both transports, which plays the part that `trialOf(headers)` gives it. */
async function startStormUpstream(trialOf) {
  const upstream = await serveWebSocket([(link) => trialOf(link.headers).script(link)]);
  const { server, links } = upstream;
  let open = 0;
  const count = (attempt) => {
    open++;
    attempt.on('close', () => open--);
  };
  server.keepAliveTimeout = 600_000;
  server.on('request', (request, response) => {
    const { headers } = request;
    let body = '';
    count(response);
    request.setEncoding('utf8').on('data', (text) => (body += text));
    request.on('end', () => {
      const trial = trialOf(headers);
      // The gateway sent this just before its client left.
      if (!trial) return response.destroy();
      if (trial.script) return trial.script(response);
      const next = tryOf(trial.theCase, trial.tries.length + 1, headers, body);
      trial.tries.push(next);
      return next.script(response);
    });
  });

  const [accept] = server.listeners('upgrade');
  server.removeAllListeners('upgrade').on('upgrade', (request, socket, head) => {
    const { theCase, tries } = trialOf(request.headers);
    count(socket.on('error', () => {}));
    links.length = 0;
    const sound = theCase.randomForTry(tries.length + 1)(8) > 0;
    tries.push({ sound });
    if (sound) return accept(request, socket, head);
    const body = JSON.stringify({ error: { message: quoting(theCase, request.headers) } });
    socket
      .resume()
      .end(`HTTP/1.1 503 Busy\r\ncontent-type: application/json\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  });
  return { ...upstream, openAttempts: () => open };
}

const configFor = (upstreams, redis, turn) => ({
  workers: 2,
  redis,
  log: { level: turn % 4 ? 'info' : 'debug' },
  heartbeat: `${50 + (turn % 3) * 20}ms`,
  // A busy machine would otherwise commit every response before its client could leave while it is held.
  commit_after: turn % 3 ? '50ms' : '2s',
  timeouts: { connect: '2m', finish: '5s' },
  retry: { max_wait: '20ms' },
  resume: { grace: `${RESUMABLE_FOR}ms`, keep: `${RESUMABLE_FOR}ms` },
  upstreams: upstreams.map(({ origin }, index) => ({
    name: `u${index}`,
    url: origin,
    key: PRIVATE.upstreamKey,
    websocket: true,
    priority: turn % 2 ? 1 : index,
  })),
  clients: [{ name: 'app', key: PRIVATE.clientKey, paths: ['/v1/realtime'] }],
});

async function stormOne({ exchanges, seed, rescue, redis }) {
  /** The cases that are not yet reconciled, by number. No other is kept. */
  const trials = new Map();
  const trialOf = (headers) => trials.get(headers['x-case']);
  const upstreams = await Promise.all([startStormUpstream(trialOf), startStormUpstream(trialOf)]);
  const gateway = await startSubject(configFor(upstreams, redis, 0), [], {
    flags: rescue ? ['--rescue'] : [],
    neverPrints: new RegExp(Object.values(PRIVATE).join('|')),
  });
  await settlesAt(1, () => gateway.metric('streamward_redis_up'), 'Redis is up');
  const descriptorsAtStart = await gateway.descriptors();
  const counts = newCounts(rescue);
  const name = rescue ? '--rescue' : 'defaults';
  let [cases, done, reloads, failures] = [0, 0, 0, 0];

  function reconcileIfReady(trial) {
    if (!trial.sightings || trial.records.length < trial.sightings.length) return;
    trials.delete(String(trial.theCase.number));
    try {
      reconcile(trial, counts);
    } catch (error) {
      // A long run goes on, so that it shows more than one rare fault.
      console.error(error);
      assert.ok(++failures < MOST_FAILURES, 'too many cases failed');
    }
  }
  gateway.onRecord = (record) => {
    const trial = trials.get(record.client_request_id);
    if (!trial) assert.fail(`a record is one too many: ${JSON.stringify(record)}`);
    trial.records.push(record);
    reconcileIfReady(trial);
  };
  async function play(number, agent) {
    const theCase = caseOf(seed, number, rescue);
    const trial = { theCase, tries: [], records: [], sightings: undefined, script: undefined };
    trials.set(String(number), trial);
    if (number > 0 && number % PROGRESS_EVERY === 0) console.log(`  ${name}: ${done} exchanges so far`);
    if (number % RELOAD_EVERY === RELOAD_EVERY / 2) await gateway.reload(configFor(upstreams, redis, ++reloads));
    const context = { gateway, agent, tries: trial.tries, serveWith: (script) => (trial.script = script) };
    trial.sightings = await unlessHung(
      EVERY_CLIENT[theCase.manner](theCase, context),
      `case ${number} (${theCase.manner})`,
    );
    done += trial.sightings.length;
    reconcileIfReady(trial);
  }
  /** Gives each process's heap, once all is quiet again. */
  async function run(upTo) {
    const agent = new Agent({ keepAlive: true });
    const isDone = () => done >= upTo;
    const client = async () => {
      while (!isDone()) await play(cases++, agent);
    };
    await Promise.all(Array.from({ length: CONCURRENCY }, client));
    agent.destroy();
    await settlesAt('', () => [...trials.keys()].slice(0, 10).join(), 'cases that lack a record');
    for (const { openAttempts } of upstreams) await settlesAt(0, openAttempts, 'attempts left open');
    for (const gauge of GAUGES) await settlesAt(0, () => gateway.metric(gauge), gauge);
    const processes = await gateway.inspect();
    assert.deepEqual(
      processes.slice(1).map(({ ledger }) => ledger),
      [0, 0],
      "each worker's ledger",
    );
    return processes.map(({ heap }) => heap);
  }

  const whenWarm = await run(Math.min(WARM_UP, exchanges / 2));
  const atEnd = await run(exchanges);
  const mib = (heaps) => heaps.map((bytes) => (bytes / MIB).toFixed(1)).join(' + ');
  const heaps = `heaps ${mib(whenWarm)} MiB when warm, ${mib(atEnd)} at the end`;
  const tally = Object.entries(counts)
    .map(([kind, count]) => `${count} ${kind}`)
    .join(', ');
  assert.equal(failures, 0, `${failures} cases failed`);
  assert.ok(counts.verbatim > exchanges / 2 && Object.values(counts).every(Boolean), tally);
  assert.ok(
    atEnd.every((heap, index) => heap - whenWarm[index] < MOST_GROWTH),
    `memory grew: ${heaps}`,
  );
  assert.ok(gateway.reloads > reloads / 2, `only ${gateway.reloads} of ${reloads} reloads were logged`);
  // What is left is idle pooled connections.
  for (const upstream of upstreams) upstream.close();
  const extra = async () =>
    (await gateway.descriptors()).map((count, index) => Math.max(0, count - descriptorsAtStart[index])).join();
  await settlesAt('0,0,0', extra, 'extra descriptors in each process');
  assert.deepEqual(gateway.faults, []);
  assert.equal(await gateway.stop(), 0);
  return `${name}: ${done} exchanges, ${reloads} reloads: ${tally}; ${heaps}`;
}

export async function storm({ exchanges, seed }) {
  const startedAt = performance.now();
  const port = await freePort();
  const args = ['--port', String(port), '--bind', '127.0.0.1', '--save', '', '--requirepass', PRIVATE.redisPassword];
  const server = await startProgram(program('redis-server'), args, (output) => output.includes('Ready to accept'));
  process.once('exit', () => server.child.kill('SIGKILL'));
  // Each half runs to its end, whatever becomes of the other.
  const results = await Promise.allSettled(
    [false, true].map((rescue, database) => {
      const redis = `redis://:${PRIVATE.redisPassword}@127.0.0.1:${port}/${database}`;
      return stormOne({ exchanges: exchanges / 2, seed, rescue, redis });
    }),
  );
  await server.stop();
  const halves = results.map((result) => result.value ?? result.reason.stack);
  assert.ok(
    results.every(({ status }) => status === 'fulfilled'),
    halves.join('\n'),
  );
  const cost = `${((performance.now() - startedAt) / 1000).toFixed(0)} s, in a harness of ${(process.resourceUsage().maxRSS / 1024).toFixed(0)} MiB`;
  return [cost, ...halves].join('\n  ');
}
