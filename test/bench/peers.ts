// npm run bench:peers [-- WORKLOAD... --rounds N --peers nginx,fastify]
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { figure, measureCpu, measureMemory, median, medianRatio, printHead, printRow, startWarm } from './compare.ts';
import { startBenchUpstream } from './load.ts';
import { installPeers, pinLoadGenerator, versions } from './proxies.ts';
import { agent, burstOf, paced, plain, recordings, textEvents } from './workloads.ts';

/** Each turn is long enough to hold its share of V8's full collections, which a median would otherwise leave out. */
const WORKLOADS = {
  paced,
  burst: () => burstOf(textEvents(300), { count: 4000 }),
  plain: () => plain({ count: 20_000 }),
  agent: () => agent({ count: 2000 }),
  recordings,
  idle: undefined,
};
const TARGETS = {
  paced: { nginx: 1.45, fastify: 0.8, portkey: 0.35 },
  burst: { nginx: 1.5, fastify: 0.9, portkey: 0.06 },
  plain: { nginx: 2.4, fastify: 0.55, portkey: 0.09 },
  agent: { nginx: 2.2, fastify: 0.8, portkey: 0.07 },
  recordings: { nginx: 2.2 },
  idle: { nginx: 1.8, fastify: 0.8, portkey: 0.33 },
};
const USUAL_PEERS = ['nginx', 'fastify', 'portkey', 'bare'];
const PEERS = [...USUAL_PEERS, 'nginx-64k', 'other'];
/** In milliseconds, beyond nginx's. */
const ADDED_DELAY = 0.2;
const IDLE_STREAMS = 4000;

const verdictOn = (value, target) => (value <= target ? 'met' : 'missed');

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '7' },
    peers: { type: 'string', default: USUAL_PEERS.join() },
  },
});
const rounds = Number(values.rounds);
const peers = values.peers.split(',');
const proxies = ['streamward', ...peers];
const unknown = [...positionals.filter((name) => !(name in TARGETS)), ...peers.filter((name) => !PEERS.includes(name))];
if (unknown.length > 0) throw new Error(`Unknown workload or peer: ${unknown.join(', ')}`);

if (peers.some((name) => name === 'fastify' || name === 'portkey')) await installPeers();
await pinLoadGenerator();
const upstream = await startBenchUpstream();
console.log(`${cpus().length} x ${cpus()[0].model}; ${rounds} rounds; ${JSON.stringify(await versions())}\n`);
printHead('Workload', 'Streamward', ...peers.map((name) => `of ${name} (its own; target)`));

const processes = [];
let delays;
for (const name of positionals.length > 0 ? positionals : Object.keys(WORKLOADS)) {
  const workload = WORKLOADS[name]?.();
  let results;
  if (workload) {
    for (const proxy of proxies.slice(processes.length)) processes.push(await startWarm(proxy, upstream));
    // Portkey does not pass every wire and header on.
    const able = processes.filter((each) => name !== 'recordings' || each.name !== 'portkey');
    const measured = await measureCpu(upstream, able, workload, rounds);
    results = processes.map((each) => measured[able.indexOf(each)]?.cpu);
    if (workload.delays) delays = measured.map(({ delay }) => median(delay));
  } else {
    results = await measureMemory(upstream, proxies, IDLE_STREAMS, Math.min(rounds, 3));
  }
  const [ours, ...theirs] = results;
  const cells = theirs.map((values, index) => {
    if (!values) return '';
    const [ratio, target] = [medianRatio(ours, values), TARGETS[name][peers[index]]];
    const verdict = target === undefined ? '' : `; ${target}x ${verdictOn(ratio, target)}`;
    return `${ratio.toFixed(ratio < 0.1 ? 3 : 2)}x (${figure(median(values))}${verdict})`;
  });
  printRow(name, `${figure(median(ours))} ${workload ? `µs per ${workload.unit}` : 'KiB per stream'}`, ...cells);
}
if (delays) {
  const each = proxies.map((name, index) => `${name} ${delays[index].toFixed(3)}`);
  console.log(`\nMedian delay of a paced event, in ms: ${each.join(', ')}`);
  const added = delays[0] - delays[proxies.indexOf('nginx')];
  if (peers.includes('nginx'))
    console.log(`Beyond nginx: ${added.toFixed(3)} (${ADDED_DELAY} ${verdictOn(added, ADDED_DELAY)})`);
}
await Promise.all(processes.map((process) => process.stop()));
upstream.close();
