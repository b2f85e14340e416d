// What holding costs: the gateway's CPU and memory with 1,000 answers open at once, passed on or held.
import { setTimeout as sleep } from 'node:timers/promises';
import { SCRIPTS } from '../support/scripts.ts';
import { drive, openStream, startBenchUpstream } from './load.ts';
import { startMeasuredGateway } from './measured.ts';

const ANSWERS = 1000;
const TOKENS = 1000;
const EVENTS_PER_WRITE = 10;
const MIB = 1024 * 1024;

const wire = SCRIPTS[process.argv[2] ?? 'chat'];
const words = Array.from({ length: TOKENS }, (_, at) => ` ${at.toString(36).padStart(3, 'a')}`);
const begun = wire.begun(words);
const writes = Object.values(Object.groupBy(begun, (_, at) => Math.floor(at / EVENTS_PER_WRITE))).map((events) =>
  Buffer.from(events.join('')),
);
const ending = wire.whole(words).slice(begun.length).join('');
const size = Buffer.byteLength(begun.join(''));
const { path, body } = wire.request({ tools: [{ name: 'f' }] });

async function until(isMet) {
  for (const deadline = Date.now() + 120_000; !(await isMet()); await sleep(50)) {
    if (Date.now() > deadline) throw new Error('the answers did not all get there in two minutes');
  }
}

/** Every answer gets all its text, in turn with the others, and none finishes until the memory has been read. */
async function round(gateway, upstream, isHeld) {
  const open = [];
  let received = 0;
  upstream.serve = (response) => open.push(openStream(response));
  const workload = {
    request: () => ({ path, body: JSON.stringify(body) }),
    concurrency: ANSWERS,
    onData: (chunk) => (received += chunk.length),
    isWhole: (bytes, tail) => bytes >= size + ending.length && tail.endsWith(ending.slice(-40)),
  };
  const buffered = async () =>
    Number(/^streamward_buffered_bytes (\d+)/m.exec(await (await fetch(`${gateway.adminUrl}/metrics`)).text())[1]);

  const [heapBefore, start] = [await gateway.ask('heap'), await gateway.ask('cpu')];
  const answered = drive(gateway, workload, ANSWERS);
  await until(() => open.length === ANSWERS);
  for (const bytes of writes) {
    for (const response of open) response.write(bytes);
    // The gateway answers between two turns of its event loop, which keeps the writes from piling up.
    await sleep(50);
    await gateway.ask('cpu');
  }
  await until(async () => (isHeld ? await buffered() : received) >= ANSWERS * size);
  const [paused, heap, resumed] = [await gateway.ask('cpu'), await gateway.ask('heap'), await gateway.ask('cpu')];
  for (const response of open) response.end(ending);
  await answered;
  return { cpu: paused - start + (await gateway.ask('cpu')) - resumed, heap: heap - heapBefore };
}

console.log(`${ANSWERS} ${wire.name} answers of ${TOKENS} tokens, ${Math.round(size / 1024)} KiB of events each\n`);
console.log('| hold | CPU per answer | Heap and buffers | Peak resident |\n|---|---|---|---|');
for (const hold of ['off', 'tools']) {
  const upstream = await startBenchUpstream();
  const gateway = await startMeasuredGateway({ hold, upstreams: [{ name: 'main', url: upstream.origin }] });
  await round(gateway, upstream, hold !== 'off');
  const { cpu, heap } = await round(gateway, upstream, hold !== 'off');
  const memory = [heap, await gateway.ask('peak')].map((bytes) => `${Math.round(bytes / MIB)} MiB`);
  console.log(`| ${hold} | ${(cpu / ANSWERS / 1000).toFixed(1)} ms | ${memory.join(' | ')} |`);
  gateway.stop();
  upstream.close();
}
