// What being ready to continue costs, and what a join costs: the gateway's CPU per stream and heap per open stream.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { SCRIPTS } from '../support/scripts.ts';
import { startMeasuredGateway } from './measured.ts';

const LENGTHS = [2000, 20_000];
const OPEN_STREAMS = 40;
const TOKENS_PER_ROUND = 600_000;
const ROUNDS = 5;
const MODES = {
  off: {},
  enabled: { enabled: true },
  always: { header: 'always' },
  'always, cut halfway': { header: 'always', cut: true },
};

/** An upstream whose last part waits for `held`. */
async function startUpstream(wire, length, cut) {
  // Four bytes a token, in an order that does not repeat.
  const words = Array.from({ length }, (_, at) => ` ${((at * 7919) % 46_656).toString(36).padStart(3, 'a')}`);
  const first = Buffer.from(wire.begun(words.slice(0, length / 2)).join(''));
  const last = cut ? words.slice(length / 2 - 20) : words;
  const events = wire.whole(last);
  const begun = wire.begun(last).length;
  const body = Buffer.from(events.slice(0, begun).join(''));
  const ending = Buffer.from(events.slice(begun).join(''));
  const upstream = { held: Promise.resolve(), lastDelta: `${words.at(-1)}"` };
  async function answer(request, response) {
    const isFirst = Buffer.concat(await request.toArray()).length < 500;
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    if (cut && isFirst) return response.end(first);
    response.write(body);
    await upstream.held;
    response.end(ending);
  }
  const server = createServer((request, response) => void answer(request, response)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return Object.assign(upstream, { server, url: `http://127.0.0.1:${server.address().port}/v1` });
}

async function measure(wire, length, { enabled = false, header, cut }) {
  const upstream = await startUpstream(wire, length, cut);
  const upstreams = [{ name: 'main', url: upstream.url }];
  const { url, ask, stop } = await startMeasuredGateway({ continue: { enabled }, upstreams });

  const { path, body } = wire.request();
  const headers = { 'content-type': 'application/json', ...(header && { 'x-streamward-continue': header }) };
  async function stream(atLastDelta) {
    const response = await fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body) });
    let tail = '';
    for await (const chunk of response.body) {
      tail = (tail + Buffer.from(chunk).toString('latin1', Math.max(0, chunk.length - 600))).slice(-600);
      if (tail.includes(upstream.lastDelta)) atLastDelta?.();
    }
    if (tail.includes('"error"')) throw new Error(`a stream failed: ${tail}`);
  }

  const count = TOKENS_PER_ROUND / length;
  const micros = [];
  for (let round = 0; round < ROUNDS; round++) {
    const before = await ask('cpu');
    for (let sent = 0; sent < count; sent++) await stream();
    micros.push(((await ask('cpu')) - before) / count);
  }

  let release;
  upstream.held = new Promise((resolve) => (release = resolve));
  const streams = [];
  /** The heap once this many more streams have had all their text, and wait for their finish. */
  async function heapWith(more) {
    for (let opened = 0; opened < more; opened++) await new Promise((resolve) => streams.push(stream(resolve)));
    return ask('heap');
  }
  const before = await heapWith(OPEN_STREAMS);
  const bytes = ((await heapWith(OPEN_STREAMS)) - before) / OPEN_STREAMS;
  release();
  await Promise.all(streams);
  stop();
  upstream.server.close().closeAllConnections();
  return `${(micros.toSorted((a, b) => a - b)[ROUNDS >> 1] / 1000).toFixed(1)} ms | ${Math.round(bytes / 1024)} KiB`;
}

const wire = SCRIPTS[process.argv[2] ?? 'chat'];
console.log(`| ${wire.name} | ${LENGTHS.map((length) => `CPU, ${length} tokens | memory`).join(' | ')} |`);
for (const [name, mode] of Object.entries(MODES)) {
  const cells = [];
  for (const length of LENGTHS) cells.push(await measure(wire, length, mode));
  console.log(`| ${name} | ${cells.join(' | ')} |`);
}
