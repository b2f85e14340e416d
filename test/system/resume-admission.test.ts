// With Redis, a resumable request waits to be admitted, and others can join it meanwhile.
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { startRedis } from '../support/redis.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { slowTime } from '../support/time.ts';
import { gate, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const KEY = 'sk-alice-0123456789';
const headers = { authorization: `Bearer ${KEY}`, 'x-streamward-resume': 'a-secret-of-my-own-choosing' };
const request = { ...chat.request(), headers };

/** A hop to Redis that keeps back the first command to name `key`, and all after it, until `resumed` opens. */
async function pausingAt(key, redis) {
  const [paused, resumed] = [gate(), gate()];
  const server = net.createServer((near) => {
    const far = net.connect(Number(new URL(redis.url).port), '127.0.0.1').on('error', () => {});
    far.pipe(near.on('error', () => {}));
    near.on('data', (chunk) => {
      if (!chunk.includes(key)) return void far.write(chunk);
      near.pause();
      paused.open();
      void resumed.then(() => far.write(chunk, () => near.resume()));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { url: `redis://127.0.0.1:${server.address().port}`, paused, resumed };
}

async function awaitingAdmission(key, limits) {
  const hop = await pausingAt(key, await startRedis());
  slowTime();
  const upstream = await startUpstream(streams(chat.whole()));
  const clients = [{ name: 'alice', key: KEY, ...limits }];
  const gateway = await gatewayTo(upstream, { redis: hop.url, clients, upstream: { key: 'none' } });
  /** By the time of its answer, the gateway has read what was sent before it. */
  const roundTrip = () => gateway.send({ path: '/healthz' });
  return { hop, upstream, gateway, roundTrip };
}

test.each(['stream:', 'leases:'])('a joined client is answered if the first leaves awaiting %s', async (key) => {
  const { hop, upstream, gateway, roundTrip } = await awaitingAdmission(`streamward:1:${key}`, { max_streams: 5 });
  const first = http.request(gateway.url + request.path, { method: 'POST', headers }).on('error', () => {});
  first.end(JSON.stringify(request.body));
  await hop.paused;
  const joined = gateway.send(request);
  await roundTrip();
  first.destroy();
  await roundTrip();
  hop.resumed.open();
  expect((await joined).text).toBe(chat.whole().join(''));
  expect(upstream.requests).toHaveLength(1);
  await gateway.record(1);
  expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['complete', 'complete']);
});

test('a refusal reaches those who joined, with the id of the refused request', async () => {
  const { hop, gateway, roundTrip } = await awaitingAdmission('streamward:1:stream:', { requests_per_minute: 1 });
  await gateway.send({ ...request, headers: { authorization: headers.authorization } });
  const first = gateway.send(request);
  await hop.paused;
  const joined = gateway.send(request);
  await roundTrip();
  hop.resumed.open();
  const refused = await first;
  expect(refused.status).toBe(429);
  expect(refused.json().error.message).toContain(`(request ${refused.headers['x-streamward-request-id']})`);
  expect((await joined).text).toBe(refused.text);
});
