// Gateway processes that share a real Redis.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { fetch as resumingFetch } from '../../src/client/index.ts';
import { IDLE_MS } from '../../src/server/drain.ts';
import { open, startTestGateway } from '../support/gateway.ts';
import { randomDrops, startHop } from '../support/hop.ts';
import { startNginx } from '../support/nginx.ts';
import { askAll, numberedAnswers, numberIn, numbers, sdksFor, textOf } from '../support/numbered-answers.ts';
import { startRedis } from '../support/redis.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { eventually, slowTime, until } from '../support/time.ts';
import { COMMAND, scratchFolder, startGatewayProcess } from '../support/tools.ts';
import { answers, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, responses } = SCRIPTS;
const ID = 'a-secret-of-my-own-choosing';
const KEY = 'sk-alice-0123456789';
const ALICE = { authorization: `Bearer ${KEY}` };
const rest = (wire) => wire.whole().slice(wire.begun().length);

function resumable(wire, headers = {}) {
  const request = wire.request();
  return { ...request, headers: { ...request.headers, ...ALICE, 'x-streamward-resume': ID, ...headers } };
}

async function startReplicas(script, config = {}) {
  const [redis, upstream] = await Promise.all([startRedis(), startUpstream(script)]);
  const file = join(await scratchFolder(), 'streamward.yaml');
  await writeFile(
    file,
    JSON.stringify({ redis: redis.url, upstreams: [{ name: 'main', url: upstream.url }], ...config }),
  );
  const start = async (port) => {
    const replica = await startGatewayProcess([...COMMAND, '--config', file], { port });
    await eventually(() => expect(replica.output()).toContain('Redis is connected'));
    return {
      ...replica,
      open: (request) => open(replica.url, request),
      send: async (request) => (await open(replica.url, request)).finish(),
      records: () => (replica.output().match(/^.*"outcome".*\n/gm) ?? []).map((line) => JSON.parse(line)),
    };
  };
  return { redis, upstream, start, replicas: await Promise.all([start(), start()]) };
}

async function behindNginx(replicas) {
  const nginx = await startNginx({ gateways: replicas.map(({ url }) => url) });
  onTestFinished(() => nginx.stop());
  return nginx;
}

const keysIn = (inspector, kind) => inspector.keys(`streamward:1:${kind}:*`);
const callsTo = (upstream) => upstream.requests.map(numberIn).sort((a, b) => a - b);

test('200 answers through the SDKs, a dropping hop, nginx and two replicas are exact, with one call each', async () => {
  const { upstream, replicas } = await startReplicas(numberedAnswers(10));
  const hop = await startHop((await behindNginx(replicas)).url, randomDrops(6000));
  expect(await askAll(sdksFor(hop.url, resumingFetch), 200, 25)).toEqual(numbers(200).map(textOf));
  expect(callsTo(upstream)).toEqual(numbers(200));

  for (const replica of replicas) {
    const own = new Set(replica.records().map(({ request_id }) => request_id));
    expect(replica.records().filter(({ follows }) => follows && !own.has(follows)).length).toBeGreaterThan(10);
  }
});

test('a rolling restart under load cuts no stream, resumable or not', async () => {
  const { upstream, replicas, start } = await startReplicas(numberedAnswers(40));
  const { url } = await behindNginx(replicas);
  const hop = await startHop(url, randomDrops(6000));
  const askers = [sdksFor(url, fetch), sdksFor(hop.url, resumingFetch)];
  const texts = [];
  let asked = 0;
  const restarted = new AbortController();
  const load = Promise.all(
    numbers(24).map(async (worker) => {
      while (!restarted.signal.aborted) {
        const number = asked++;
        texts[number] = await askers[worker % 2](number).catch(String);
      }
    }),
  );
  const twoMoreRounds = () => {
    const target = asked + 48;
    return until(() => asked >= target);
  };
  for (const replica of replicas) {
    await twoMoreRounds();
    expect(await replica.stop()).toBe(0);
    await start(replica.port);
  }
  await twoMoreRounds();
  restarted.abort();
  await load;
  expect(texts).toEqual(numbers(asked).map(textOf));
  expect(callsTo(upstream)).toEqual(numbers(asked));
  expect(asked).toBeGreaterThan(60);
});

test('a detached stream outlives its draining replica, and is replayed by the other', async () => {
  const draining = gate();
  // The pause outlasts the lull after which a replica with nothing to wait for would exit.
  const { replicas } = await startReplicas(streams(chat.begun(), draining, IDLE_MS + 500, rest(chat)));
  (await replicas[0].open(resumable(chat))).leave();
  const stopped = replicas[0].stop();
  await until(() => replicas[0].output().includes('draining'));
  draining.open();
  expect(await stopped).toBe(0);
  expect((await replicas[1].send(resumable(chat))).text).toBe(chat.whole().join(''));
});

test("a follower of another replica's stream is sent on to it when its own replica's drain runs out", async () => {
  const more = gate();
  const { replicas } = await startReplicas(streams(chat.begun(), more, rest(chat)), { timeouts: { drain: '100ms' } });
  await replicas[0].open(resumable(chat));
  const follower = await (await replicas[1].open(resumable(chat))).until('words.');
  await replicas[1].stop();
  expect(await follower.finish()).toMatchObject({ aborted: true, text: chat.begun().join('') });
  more.open();
  const rejoined = await replicas[0].send(resumable(chat, { 'last-event-id': String(chat.begun().length) }));
  expect(rejoined.text).toBe(rest(chat).join(''));
});

test('killing Redis mid-stream harms no connected client, and it is used again once it is back', async () => {
  const [during, last] = [gate(), gate()];
  const words = ['before', ' during', ' after'];
  const [preamble, first, second, ...others] = chat.whole(words);
  const script = streams(preamble, first, during, second, last, others);
  const { redis, upstream, replicas } = await startReplicas(script, { resume: { grace: '3s' } });
  const [a, b] = replicas;
  const direct = await a.open(resumable(chat));
  const plain = await b.open(chat.request());
  // This one's only client is on the other replica, and the outage is longer than the grace.
  const moved = { 'x-streamward-resume': `${ID}-moved` };
  const left = await a.open(resumable(chat, moved));
  const follower = await (await b.open(resumable(chat, moved))).until('before');
  left.leave();

  await redis.kill();
  during.open();
  await Promise.all([direct.until('during'), plain.until('during')]);
  const unshared = { 'x-streamward-resume': `${ID}-outage` };
  const begunInOutage = await a.open(resumable(chat, unshared));
  const turnedAway = await b.send(resumable(chat, { 'last-event-id': '1' }));
  expect([turnedAway.status, turnedAway.json().error.code]).toEqual([503, 'store_unavailable']);
  await sleep(12_000);

  await redis.restart();
  await follower.until('during');
  last.open();
  for (const reply of [direct, plain, follower, begunInOutage]) {
    expect(chat.read((await reply.finish()).text)).toMatchObject({
      text: words.join(''),
      finished: true,
      error: undefined,
    });
  }
  // A stream reaches its own client first, and Redis afterwards.
  const inspector = redis.connect();
  await eventually(async () => expect(await keysIn(inspector, 'stream')).toHaveLength(3));
  for (const id of [{}, unshared]) {
    expect((await b.send(resumable(chat, { ...id, 'last-event-id': '1' }))).text).toBe(
      [first, second, ...others].join(''),
    );
  }
  expect(upstream.requests).toHaveLength(4);
  expect(a.output().match(/Redis is unreachable/g)).toHaveLength(1);
});

test("when the generating replica dies, followers get the wire's error within 15 s, and its leases expire", async () => {
  const script = (response, request) => {
    const wire = EVERY_WIRE.find((each) => request.url === each.request().path);
    return streams(wire.begun(), HANG)(response);
  };
  const config = { heartbeat: '2s', clients: [{ name: 'alice', key: 'sk-gateway-0123456789', max_streams: 4 }] };
  const { redis, replicas } = await startReplicas(script, config);
  const [a, b] = replicas;
  const ours = { 'x-streamward-key': 'sk-gateway-0123456789' };
  const requests = EVERY_WIRE.map((wire) => resumable(wire, { ...ours, 'x-streamward-resume': ID + wire.name }));
  await Promise.all(requests.map(a.open));
  // A replica that Redis keeps waiting goes on alone, and shares what it has once Redis answers.
  const inspector = redis.connect();
  await eventually(async () => expect(await keysIn(inspector, 'stream')).toHaveLength(4));
  const followers = await Promise.all(requests.map(async (request) => (await b.open(request)).until('words.')));
  const another = { ...chat.request(), headers: ours };
  const statusOfAnother = async () => {
    const reply = await b.open(another);
    reply.leave();
    return reply.status;
  };
  await expect.poll(statusOfAnother).toBe(429);

  await a.stop('SIGKILL');
  const diedAt = Date.now();
  const aheadOfRedis = b.send({ ...requests[0], headers: { ...requests[0].headers, 'last-event-id': '50' } });
  for (const [index, wire] of EVERY_WIRE.entries()) {
    const { text, aborted } = await followers[index].finish();
    expect([aborted, wire.read(text).text, wire.read(text).finished]).toEqual([false, TEXT, false]);
    expect(wire.read(text).error.message).toMatch(/^stream_lost/);
  }
  expect(Date.now() - diedAt).toBeLessThan(15_000);
  expect(followers[0].text).toContain(': keep-alive\n\n');
  expect(chat.read((await aheadOfRedis).text).error.code).toBe('stream_lost');
  await expect.poll(statusOfAnother).toBe(200);
});

test('from another replica a stream is kept alive, guarded and stopped as on its own', async () => {
  const { upstream, replicas } = await startReplicas(streams(chat.begun(), HANG), { resume: { grace: '2s' } });
  const [a, b] = replicas;
  const first = await a.open(resumable(chat));
  const path = `/streamward/streams/${ID}`;
  const follower = await (
    await b.open({ path: `${path}?ticket=${first.headers['x-streamward-ticket']}` })
  ).until('words.');
  first.leave();
  await sleep(2500);

  const bob = { authorization: 'Bearer sk-bob-0123456789' };
  const refused = await Promise.all(
    [
      { path, headers: bob },
      { path, method: 'DELETE', headers: bob },
      resumable(chat, { ...bob, 'last-event-id': '1' }),
      { ...resumable(chat), body: chat.request({ seed: 1 }).body },
      resumable(chat, { 'last-event-id': '99' }),
    ].map(b.send),
  );
  expect(refused.map(({ status }) => status)).toEqual([404, 404, 404, 409, 416]);
  expect(upstream.requests[0].socket.destroyed).toBe(false);

  expect((await b.send({ path, method: 'DELETE', headers: ALICE })).status).toBe(204);
  await upstream.requests[0].closed;
  expect(chat.read((await follower.finish()).text).error.code).toBe('stream_stopped');
});

test('the grace runs out after the last follower on another replica has left', async () => {
  const { upstream, replicas } = await startReplicas(streams(chat.begun(), HANG), { resume: { grace: '500ms' } });
  const replies = [await replicas[0].open(resumable(chat)), await replicas[1].open(resumable(chat))];
  for (const reply of replies) reply.leave();
  await upstream.requests[0].closed;
  await eventually(() => expect(replicas[0].records()).toMatchObject([{ outcome: 'client_gone' }]));
});

test('limits and pins are shared; every key expires, and none holds a credential, an id, a ticket or a prompt', async () => {
  const failing = await startUpstream(
    answers(503, { error: { message: 'Down' } }),
    answers(200, responses.answer('main')),
  );
  const backup = await startUpstream(streams(responses.begun(), HANG), answers(200, responses.answer('backup')));
  const redis = await startRedis();
  const config = {
    redis: redis.url,
    upstreams: [failing, backup].map(({ url }, index) => ({ name: `u${index}`, url, key: 'sk-upstream-secret' })),
    clients: [{ name: 'alice', key: KEY, requests_per_minute: 2, max_streams: 5 }],
  };
  // These two are in this process, so that they are on its clock.
  slowTime();
  const [a, b] = [await startTestGateway(config), await startTestGateway(config)];
  const body = { ...responses.request().body, input: 'a private question' };
  const first = await a.open({ ...resumable(responses), body });
  await (await b.open({ ...resumable(responses), body })).until('words.');
  const next = { ...responses.request({ stream: false, previous_response_id: 'resp_1' }), headers: ALICE };
  expect((await b.send(next)).headers['x-streamward-upstream']).toBe('u1');
  expect((await a.send(next)).status).toBe(429);

  const inspector = redis.connect();
  const keys = await inspector.keys('*');
  const kinds = new Set(keys.map((key) => /^streamward:1:(\w+):/.exec(key)[1]));
  expect([...kinds].sort()).toEqual(['events', 'followers', 'leases', 'pin', 'requests', 'stream', 'ticket']);
  const readers = { string: ['get'], hash: ['hgetall'], zset: ['zrange', 0, -1], stream: ['xrange', '-', '+'] };
  let everything = keys.join();
  for (const key of keys) {
    expect(await inspector.pttl(key)).toBeGreaterThan(0);
    const [command, ...args] = readers[await inspector.type(key)];
    everything += JSON.stringify(await inspector[command](key, ...args));
  }
  expect(everything).toContain('words.');
  for (const secret of [KEY, 'sk-upstream-secret', ID, first.headers['x-streamward-ticket'], 'a private question']) {
    expect(everything).not.toContain(secret);
  }
});

test.each([
  ['nothing, with one upstream', 1, []],
  ['one look-up of a recent cut, with two', 2, ['get:calls=20']],
])('a request without the header, a limit or a pin sends Redis %s', async (_name, count, expected) => {
  const servers = await Promise.all([startUpstream(streams(chat.whole())), startUpstream(HANG)]);
  const { redis, replicas } = await startReplicas(HANG, {
    upstreams: servers.slice(0, count).map(({ url }, index) => ({ name: `u${index}`, url, key: 'none' })),
    clients: [{ name: 'alice', key: KEY }],
  });
  const inspector = redis.connect();
  const commands = async () => (await inspector.info('commandstats')).match(/(?<=cmdstat_)(?!config|info)[^,]+/g) ?? [];
  await eventually(async () => expect(await inspector.pubsub('CHANNELS')).toHaveLength(2));
  await inspector.config('RESETSTAT');
  for (let turn = 0; turn < 20; turn++) {
    expect((await replicas[turn % 2].send({ ...chat.request(), headers: ALICE })).text).toBe(chat.whole().join(''));
  }
  await sleep(2500);
  expect(await commands()).toEqual(expected);
  await replicas[0].send(resumable(chat));
  expect(await commands()).not.toEqual(expected);
});
