// Streams that say nothing: very many of them, and very long ones.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { drive, startBenchUpstream } from '../bench/load.ts';
import { asking } from '../bench/workloads.ts';
import { open } from '../support/gateway.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { gate, streams } from '../support/upstream.ts';
import { MIB, settlesAt, startSubject } from './subject.ts';

const { chat } = SCRIPTS;
const BEATS = 3;

// With both ends of 10,000 streams, one process would need more descriptors than many machines allow. So this file is
// also the crowd's upstream, and the gateway has two workers.
if (import.meta.main) {
  const upstream = await startBenchUpstream();
  const told = once(process, 'message');
  upstream.serve = streams(chat.begun().join(''), told, chat.whole().slice(chat.begun().length).join(''));
  process.on('disconnect', () => process.exit()).send(upstream.origin);
}

/** Every open stream must get each of its heartbeats on time. */
export async function crowd({ streams: count, heartbeat, latest }) {
  const upstream = fork(import.meta.filename);
  const [url] = await once(upstream, 'message');
  const gateway = await startSubject({ workers: 2, heartbeat: `${heartbeat}ms`, upstreams: [{ url }] });
  const allHeard = gate();
  const allOpen = allHeard.then(async () => {
    await settlesAt(count, () => gateway.metric('streamward_active_streams'), 'streams open at once');
    upstream.send('finish');
  });

  const heard = new Map();
  const lateness = [];
  let satisfied = 0;
  const onData = (chunk, stream) => {
    const now = performance.now();
    const { at, beats } = heard.get(stream) ?? { at: now, beats: 0 };
    const isBeat = heard.has(stream) && chunk.includes(': keep-alive');
    heard.set(stream, { at: now, beats: beats + Number(isBeat) });
    if (isBeat) lateness.push(now - at - heartbeat);
    if (isBeat && beats + 1 === BEATS && ++satisfied === count) allHeard.open();
  };
  const workload = {
    request: asking(chat.request()),
    concurrency: count,
    onData,
    isWhole: (_size, tail) => tail.endsWith(chat.marker) && !tail.includes('"error"'),
  };
  await Promise.all([drive({ name: 'streamward', url: gateway.url }, workload, count), allOpen]);

  lateness.sort((a, b) => a - b);
  assert.ok(
    lateness.length >= count * BEATS && lateness.at(-1) < latest,
    `a heartbeat came ${lateness.at(-1)} ms late`,
  );
  assert.deepEqual(gateway.faults, []);
  const peak = await gateway.peakMemory();
  upstream.disconnect();
  assert.equal(await gateway.stop(), 0);
  const at = (share) => lateness[Math.floor((lateness.length - 1) * share)].toFixed(0);
  return `${count} streams, ${lateness.length} heartbeats: late by ${at(0.5)} ms (median), ${at(0.99)} ms (p99), ${at(1)} ms (worst); peak ${(peak / MIB).toFixed(0)} MiB in three processes`;
}

/** Real silences on either side of the default idle clock. Takes ten minutes. */
export async function silence() {
  const upstream = await startBenchUpstream();
  const gateway = await startSubject({ upstreams: [{ url: upstream.origin }] });
  upstream.serve = (response, request) =>
    streams(chat.begun(), Number(request.headers['x-pause']), chat.whole().slice(chat.begun().length))(response);
  const pauseFor = async (seconds) => {
    const reply = await open(gateway.url, { ...chat.request(), headers: { 'x-pause': seconds * 1000 } });
    const { text } = await reply.finish();
    return { ...chat.read(text), beats: text.split(': keep-alive').length - 1 };
  };
  const [under, over] = await Promise.all([pauseFor(598), pauseFor(602)]);
  assert.deepEqual([under.text, under.finished, under.error], [TEXT, true, undefined]);
  assert.deepEqual([over.text, over.finished, over.error?.code], [TEXT, false, 'upstream_timeout']);
  upstream.close();
  assert.equal(await gateway.stop(), 0);
  return `598 s survived with ${under.beats} heartbeats; 602 s ended with "${over.error.message}"`;
}
