// CPU per message and memory per idle connection, beside nginx: npm run bench:websocket [-- WORKLOAD... --rounds N]
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { cpus } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { WebSocket, WebSocketServer } from 'ws';
import { SCRIPTS } from '../support/scripts.ts';
import { create, messagesOf } from '../support/websocket.ts';
import { figure, median, medianRatio, printHead, printRow } from './compare.ts';
import { pinLoadGenerator, startProxy, versions } from './proxies.ts';

const CONFIGS = {
  streamward: {},
  nginx: { tuning: 'proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;' },
};
const NAMES = Object.keys(CONFIGS);
const [TURNS, TUNNEL] = ['/v1/responses', '/v1/realtime?model=m'];
const IDLE_CONNECTIONS = 4000;
const REQUEST = JSON.stringify(create());
const answerOf = (words) => messagesOf(SCRIPTS.responses.whole(Array.from({ length: words }, (_, n) => ` w${n}`)));
/** 100 ms of 24 kHz PCM. */
const AUDIO = JSON.stringify({ type: 'input_audio_buffer.append', audio: randomBytes(4800).toString('base64') });

/** A client sends `request` and gets `answer`, `times` times over. With `gap`, each message comes in a read of its own. */
const WORKLOADS = {
  paced: { path: TURNS, request: REQUEST, answer: answerOf(200), gap: 10, connections: 100, times: 1 },
  burst: { path: TURNS, request: REQUEST, answer: answerOf(300), connections: 16, times: 40 },
  audio: { path: TUNNEL, request: AUDIO, answer: [AUDIO], connections: 50, times: 200 },
};
const SHORT = { request: REQUEST, answer: answerOf(5), times: 1 };
const IDLE = { 'idle-responses': TURNS, 'idle-tunnel': TUNNEL };

let serving;
const server = new WebSocketServer({ host: '127.0.0.1', port: 0, backlog: 4096 });
server.on('connection', (ws, { socket }) => {
  async function answer() {
    const { answer: messages, gap } = serving;
    if (!gap) socket.cork();
    for (const message of messages) {
      ws.send(message);
      if (gap) await sleep(gap);
    }
    if (!gap) socket.uncork();
  }
  ws.on('message', () => void answer()).on('error', () => {});
});
await once(server, 'listening');
const upstream = { origin: `http://127.0.0.1:${server.address().port}` };

async function open({ url }, path, count) {
  const clients = [];
  while (clients.length < count) {
    const batch = Array.from({ length: Math.min(100, count - clients.length) }, () => new WebSocket(url + path));
    await Promise.all(batch.map((ws) => once(ws, 'open')));
    clients.push(...batch);
  }
  return clients;
}

const closeAll = (clients) => Promise.all(clients.map((ws) => (ws.close(), once(ws, 'close'))));

/** Throws unless every message arrives unchanged. */
function converse(clients, workload) {
  const { request, answer, times } = (serving = workload);
  const expected = answer.map((message) => Buffer.from(message));
  const one = (ws) =>
    new Promise((resolve, reject) => {
      let count = 0;
      ws.removeAllListeners('message').on('message', (bytes) => {
        if (!bytes.equals(expected[count++ % expected.length])) reject(new Error(`Unexpected message: ${bytes}`));
        else if (count === times * expected.length) resolve();
        else if (count % expected.length === 0) ws.send(request);
      });
      ws.send(request);
    });
  return Promise.all(clients.map(one));
}

/** In microseconds. */
async function cpuPerMessage(proxy, workload) {
  const { path, connections, times, answer } = workload;
  const clients = await open(proxy, path, connections);
  const before = await proxy.cpu();
  await converse(clients, workload);
  const used = (await proxy.cpu()) - before;
  await closeAll(clients);
  return used / (connections * times * (answer.length + 1));
}

/** Resident KiB for each connection that has been used once, in a new process that has been warmed up. */
async function memoryPerConnection(name, path) {
  const proxy = await startProxy(name, upstream, CONFIGS[name]);
  const use = async (count) => {
    const clients = await open(proxy, path, count);
    await converse(clients, SHORT);
    return clients;
  };
  for (let round = 0; round < 20; round++) await closeAll(await use(200));
  const before = await proxy.memory();
  const clients = [];
  while (clients.length < IDLE_CONNECTIONS) clients.push(...(await use(200)));
  await sleep(2000);
  const grown = (await proxy.memory()) - before;
  await closeAll(clients);
  await proxy.stop();
  return grown / IDLE_CONNECTIONS / 1024;
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string', default: '5' } },
});
const all = [...Object.keys(WORKLOADS), ...Object.keys(IDLE)];
const unknown = positionals.find((name) => !all.includes(name));
if (unknown) throw new Error(`There is no workload "${unknown}". Choose from: ${all.join(', ')}.`);
const rounds = Number(values.rounds);

await pinLoadGenerator();
const { node, nginx } = await versions();
console.log(`${cpus().length} x ${cpus()[0].model}; ${rounds} rounds; Node ${node}, nginx ${nginx}\n`);
printHead('Workload', 'Streamward', 'nginx', 'Ratio');
const proxies = await Promise.all(NAMES.map((name) => startProxy(name, upstream, CONFIGS[name])));
for (const name of positionals.length > 0 ? positionals : all) {
  const workload = WORKLOADS[name];
  const results = NAMES.map(() => []);
  // The first round of CPU is V8's, to compile in.
  for (let round = workload ? -1 : 0; round < rounds; round++) {
    for (const index of round % 2 === 0 ? [0, 1] : [1, 0]) {
      const value = await (workload
        ? cpuPerMessage(proxies[index], workload)
        : memoryPerConnection(NAMES[index], IDLE[name]));
      if (round >= 0) results[index].push(value);
    }
  }
  const shown = results.map((each) => `${figure(median(each))} ${workload ? 'µs' : 'KiB'}`);
  printRow(name, ...shown, figure(medianRatio(...results)));
}
await Promise.all(proxies.map((proxy) => proxy.stop()));
server.close();
