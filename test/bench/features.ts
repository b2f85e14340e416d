// npm run bench:features [-- WORD... --rounds N]: everything beyond the five compared workloads, against nginx.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { zstdCompressSync } from 'node:zlib';
import { makeCertificate } from '../support/nginx.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { freePort, program, run, startProgram } from '../support/tools.ts';
import { figure, measureCpu, median, medianRatio, printHead, printRow, startWarm } from './compare.ts';
import { startBenchUpstream, together } from './load.ts';
import { pinLoadGenerator, startProxy } from './proxies.ts';
import {
  agent,
  agentRequest,
  asking,
  burstOf,
  chatChunk,
  chatEvents,
  paced,
  plain,
  recordings,
  textEvents,
  wordsOf,
} from './workloads.ts';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string', default: '5' } },
});
const rounds = Number(values.rounds);
await pinLoadGenerator();

const folder = await mkdtemp(join(tmpdir(), 'streamward-features-'));
const cert = await makeCertificate(folder);
const tls = await startBenchUpstream({
  cert,
  key: await readFile(join(folder, 'privkey.pem')),
  caFile: join(folder, 'fullchain.pem'),
});
const upstream = await startBenchUpstream();
const collector = await startBenchUpstream();
let exported = 0;
collector.serve = (response) => {
  exported++;
  response.end();
};
const redisPort = await freePort();
const redis = await startProgram(
  program('redis-server'),
  ['--bind', '127.0.0.1', '--port', String(redisPort), '--save', ''],
  (output) => output.includes('Ready to accept'),
);

const PER_REQUEST = { unit: 'request', units: 1 };
const ONE_AT_A_TIME = { concurrency: 1, count: 4 };
const endsWhole = (_size, tail) => tail.includes('"stop"') && !tail.includes('"error"');
const burst = (more) => burstOf(textEvents(300), more);

/** The same workload with more headers, worked out for each request. */
function withHeaders(workload, more) {
  return { ...workload, request: () => ({ ...workload.request(), headers: more() }) };
}

/** An upstream at `/first` that does something else, and a healthy one. */
function behind(first, workload, more) {
  const upstreams = ['first', 'second'].map((name) => ({
    name,
    url: `${upstream.origin}/${name}`,
    key: 'none',
    continue_with: 'prefill',
  }));
  const serve = (response, request) => (request.url.startsWith('/first') ? first(response) : workload.serve(response));
  return { workload: { ...workload, serve }, config: { upstreams, ...more } };
}

const KEYED = {
  clients: [{ name: 'app', key: 'bench-key-0001', models: ['gpt-*'] }],
  upstreams: ['claude-*', 'gpt-*', 'gpt-*'].map((glob, index) => ({
    name: `u${index}`,
    url: upstream.origin,
    key: `secret-key-${index}`,
    models: [glob],
  })),
};
const resumable = (workload) => withHeaders(workload, () => ({ 'x-streamward-resume': randomUUID() }));
const SERVES_TLS = { tls: { cert: join(folder, 'fullchain.pem'), key: join(folder, 'privkey.pem') } };
const SHORT_KEEP = { resume: { keep: '1s' } };
const longAnswer = () => burstOf(textEvents(100_000), { concurrency: 2, count: 6 });
/** Both sides get processes of their own, since what a process has served before moves this cost. */
const OWN_PROCESS = { pad_json: false };
const routed = (at) => () => ({
  workload: agent({ request: agentRequest(400_000, at) }),
  config: { ...KEYED, ...OWN_PROCESS },
  base: 'streamward',
});

const traced = (more) => () => ({
  workload: plain(),
  config: { ...OWN_PROCESS, env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector.origin, ...more } },
  base: 'streamward',
});

/** Each gives a workload, and perhaps a config. The base is nginx, unless it is Streamward with its defaults. */
const CASES = {
  ...Object.fromEntries(
    ['responses', 'messages', 'gemini'].map((wire) => [
      `${wire}, burst`,
      () => ({ workload: burstOf(SCRIPTS[wire].whole(wordsOf(300)), { request: asking(SCRIPTS[wire].request()) }) }),
    ]),
  ),
  ...Object.fromEntries(
    Object.keys(SCRIPTS).map((wire) => [`${wire}, recordings`, () => ({ workload: recordings(wire) })]),
  ),
  'Chinese text, burst': () => ({ workload: burstOf(textEvents(300, ['河流', '带走', '泥沙', '，', '🌊'])) }),
  'tool-call deltas, burst': () => ({
    workload: burstOf(
      chatEvents(wordsOf(297).map((word) => ({ tool_calls: [{ index: 0, function: { arguments: word } }] }))),
    ),
  }),
  'TLS on both sides, paced': () => ({ workload: paced(), over: tls, config: SERVES_TLS }),
  'TLS on both sides, plain': () => ({ workload: plain(), over: tls, config: SERVES_TLS }),
  'zstd request of 400 KB': () => {
    const { body, path } = agentRequest(400_000)();
    const request = { path, body: zstdCompressSync(body), headers: { 'content-encoding': 'zstd' } };
    return { workload: agent({ request: () => request }) };
  },
  'hold, burst': () => ({ workload: withHeaders(burst(), () => ({ 'x-streamward-hold': 'all' })) }),
  'stream: force, burst': () => ({
    workload: burst({ request: plain().request, isWhole: endsWhole }),
    config: { upstreams: [{ url: upstream.origin, stream: 'force' }] },
  }),
  'routing with client keys, plain': () => ({ workload: plain(), config: KEYED }),
  'routing, 400 KB, model first': routed('first'),
  'routing, 400 KB, model in the middle': routed('middle'),
  'routing, 400 KB, model last': routed('last'),
  'tracing, plain': traced(),
  'tracing a tenth, plain': traced({ OTEL_TRACES_SAMPLER: 'traceidratio', OTEL_TRACES_SAMPLER_ARG: '0.1' }),
  'failover on every request, plain': () => behind((response) => response.writeHead(404).end('<html>'), plain()),
  'continuation on and unused, burst': () => ({
    workload: withHeaders(burst(), () => ({ 'x-streamward-continue': 'always' })),
  }),
  'continuation of every answer, burst': () => {
    const opening = together([chatChunk({ role: 'assistant', content: 'Once:' })]);
    // A model of its own for each request, or the first upstream's breaker would open.
    const request = () => ({
      ...asking(SCRIPTS.chat.request({ model: randomUUID() }))(),
      headers: { 'x-streamward-continue': 'always' },
    });
    return behind(opening, burst({ request, isWhole: endsWhole, count: 500 }));
  },
  'resume in memory, burst': () => ({ workload: resumable(burst()), config: SHORT_KEEP }),
  'resume in memory, paced': () => ({ workload: resumable(paced()), config: SHORT_KEEP }),
  'resume in Redis, burst': () => ({
    workload: resumable(burst()),
    config: { ...SHORT_KEEP, redis: `redis://127.0.0.1:${redisPort}` },
  }),
  'resume in Redis, paced': () => ({
    workload: resumable(paced()),
    config: { ...SHORT_KEEP, redis: `redis://127.0.0.1:${redisPort}` },
  }),
  'ten scrapes a second, paced': () => ({
    // A process of its own, since the first scrape starts a monitor that never stops.
    config: {},
    workload: paced({
      meanwhile({ adminUrl }) {
        const timer =
          adminUrl && setInterval(() => void fetch(`${adminUrl}/metrics`).then((reply) => reply.text()), 100);
        return () => clearInterval(timer);
      },
    }),
  }),
  'size: 3 MB request': () => ({ workload: agent({ request: agentRequest(3e6), concurrency: 2, count: 100 }) }),
  'size: 30 MB request': () => ({ workload: agent({ request: agentRequest(30e6), concurrency: 2, count: 10 }) }),
  ...Object.fromEntries(
    [5, 50].map((size) => [
      `size: ${size} MB event in 1 KB pieces`,
      () => ({
        workload: burstOf(
          chatEvents([{ content: 'a'.repeat(size * 1e6) }])
            .join('')
            .match(/[^]{1,1000}/g),
          { ...PER_REQUEST, ...ONE_AT_A_TIME },
        ),
      }),
    ]),
  ),
  'size: 10,000-event answer': () => ({ workload: burstOf(textEvents(10_000), { concurrency: 2, count: 60 }) }),
  'size: 100,000-event answer': () => ({ workload: longAnswer() }),
  'size: 100,000-event answer, continuation on': () => ({
    workload: withHeaders(longAnswer(), () => ({ 'x-streamward-continue': 'always' })),
  }),
  'size: 100,000-event answer, resumable': () => ({ workload: resumable(longAnswer()), config: SHORT_KEEP }),
};

/** Cases with the same config share a process. */
const started = new Map();
async function warm(name, over, config) {
  const key = JSON.stringify([name, over.origin, config]);
  if (!started.has(key)) started.set(key, await startWarm(name, over, config));
  return started.get(key);
}

const isChosen = (name) => positionals.length === 0 || positionals.some((word) => name.includes(word));
try {
  printHead('Case', 'Streamward', 'Ratio');
  for (const [name, make] of Object.entries(CASES).filter(([name]) => isChosen(name))) {
    const { workload, config, base = 'nginx', over = upstream } = await Promise.resolve(make());
    const pair = [
      await warm('streamward', over, config),
      await warm(base, over, base === 'nginx' ? { tls: config?.tls } : OWN_PROCESS),
    ];
    const [ours, theirs] = await measureCpu(over, pair, workload, rounds);
    // With Redis out of reach the gateway would carry on alone, and be timed for the wrong thing.
    if (config?.redis)
      assert.match((await run(program('redis-cli'), ['-p', String(redisPort), 'info', 'commandstats'])).stdout, /xadd/);
    if (config?.env) assert.ok(exported > 0);
    printRow(
      name,
      `${figure(median(ours.cpu))} µs per ${workload.unit}`,
      `${medianRatio(ours.cpu, theirs.cpu).toFixed(2)}x ${base === 'nginx' ? base : 'without'}`,
    );
  }
  if (isChosen('start-up')) {
    const spent = [];
    for (let round = 0; round < rounds; round++) {
      const proxy = await startProxy('streamward', upstream);
      spent.push((await proxy.cpu()) / 1000);
      await proxy.stop();
    }
    printRow('start-up, until it listens', `${figure(median(spent))} ms of CPU`, '');
  }
} finally {
  await Promise.all([...started.values()].map((proxy) => proxy.stop()));
  for (const each of [upstream, tls, collector]) each.close();
  await redis.stop();
  await rm(folder, { recursive: true });
}
