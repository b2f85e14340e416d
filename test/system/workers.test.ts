// The command with `workers: 2`. Workers take new connections in turn, and each request here opens its own.
import { rm, writeFile } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { deserialize, serialize } from 'node:v8';
import { expect, test } from 'vitest';
import { loadSettings, settingsFrom } from '../../src/config/load.ts';
import { startRedis } from '../support/redis.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { serveConfig } from '../support/served.ts';
import { startBusyUpstream, steadyLoad, WHOLE } from '../support/steady-load.ts';
import { until } from '../support/time.ts';
import { COMMAND, program, ROOT, run, scratchFolder } from '../support/tools.ts';
import { answers, gate, startUpstream, streams } from '../support/upstream.ts';

const { chat, responses } = SCRIPTS;
const KEY = 'sk-alice-0123456789';
const headers = { authorization: `Bearer ${KEY}` };
const ASK = { ...chat.request(), headers };
const alice = (limits) => ({ clients: [{ name: 'alice', key: KEY, ...limits }] });

async function twoWorkers(config = {}, options = {}) {
  const upstream = await startBusyUpstream();
  const gateway = await serveConfig(
    {
      workers: 2,
      upstreams: [{ name: 'main', url: upstream.url, key: 'none' }],
      ...config,
    },
    options,
  );
  const pids = () => gateway.logged('a worker is ready').map(({ pid }) => pid);
  await until(() => pids().length === 2);
  return {
    upstream,
    gateway,
    pids,
    /** How many clients' connections each worker holds. */
    connections: async () => {
      const { stdout } = await run(program('ss'), ['-Htnp', 'state', 'established', `sport = :${gateway.port}`]);
      return pids().map((pid) => stdout.split(`pid=${pid},`).length - 1);
    },
    /** Opens long streams one at a time, so that they alternate. */
    openLong: async (count) => {
      const opened = [];
      while (opened.length < count) opened.push(await upstream.openLong(gateway.url, 1, { headers }));
      return async () => (await Promise.all(opened.map((long) => long.finish()))).flat();
    },
    statusesOf: async (count, request = ASK) => {
      const statuses = [];
      while (statuses.length < count) statuses.push((await gateway.send(request)).status);
      return statuses;
    },
    killOne: async () => {
      process.kill(pids()[0], 'SIGKILL');
      await until(() => pids().length === 3);
    },
  };
}

const isRunning = (pid) =>
  run(program('ps'), ['-o', 'stat=', '-p', pid]).then(
    ({ stdout }) => !stdout.startsWith('Z'),
    () => false,
  );

test.for(['without', 'with'])("a client's limits hold in total %s Redis, also after a worker dies", async (which) => {
  const redis = which === 'with' ? (await startRedis()).url : undefined;
  const workers = await twoWorkers({ redis, ...alice({ max_streams: 4, requests_per_minute: 8 }) });
  const { openLong, connections, statusesOf, killOne } = workers;
  const finishFirst = await openLong(4);
  expect(await connections()).toEqual([2, 2]);
  expect(await statusesOf(2)).toEqual([429, 429]);

  await killOne();
  const finishSecond = await openLong(2);
  expect(await statusesOf(2)).toEqual([429, 429]);
  const replies = [...(await finishFirst()), ...(await finishSecond())];
  expect(replies.map(({ status }) => status)).toEqual(Array(6).fill(200));
  expect(await statusesOf(4)).toEqual([200, 200, 429, 429]);
});

test('a client that keeps within max_streams is never refused, whichever worker it asks next', async () => {
  const { url } = await startUpstream(streams(chat.whole()));
  const { statusesOf } = await twoWorkers({ upstreams: [{ url, key: 'none' }], ...alice({ max_streams: 1 }) });
  expect((await statusesOf(500)).filter((status) => status !== 200)).toEqual([]);
});

test("an upstream's max_streams holds in total and in order; leaving, or a worker's death, frees a place", async () => {
  const ends = [];
  const upstream = await startUpstream((response, _request, index) =>
    streams(chat.begun(), (ends[index] = gate()), chat.whole().slice(chat.begun().length))(response),
  );
  const { gateway, connections, killOne } = await twoWorkers({
    upstreams: [{ url: upstream.url, max_streams: 2 }],
    commit_after: '20ms',
  });
  const replies = [];
  for (let number = 0; number < 9; number++) replies.push(await gateway.open(chat.request({ model: `m${number}` })));
  const asked = () => upstream.requests.map((request) => request.json().model).join(' ');
  expect(await connections()).toEqual([5, 4]);
  await expect.poll(asked).toBe('m0 m1');

  replies[2].leave();
  await until(() => gateway.logged('exchange').length === 1);
  ends[1].open();
  await expect.poll(asked).toBe('m0 m1 m3');
  ends[2].open();
  await expect.poll(asked).toBe('m0 m1 m3 m4');
  // It has the even ones: both slots, and two places in the queue.
  await killOne();
  await expect.poll(asked).toBe('m0 m1 m3 m4 m5 m7');
  for (const end of ends) end.open();
  for (const number of [1, 3, 5, 7]) expect(chat.read((await replies[number].finish()).text).finished).toBe(true);
});

test('a killed worker costs only its own streams, which do not look whole, and is replaced', async () => {
  const { gateway, openLong, connections, killOne } = await twoWorkers();
  const finish = await openLong(6);
  expect(await connections()).toEqual([3, 3]);
  await killOne();
  const endings = (await finish()).map(({ text, aborted }) => (aborted ? 'broken' : text));
  expect(endings).toEqual(['broken', WHOLE, 'broken', WHOLE, 'broken', WHOLE]);
  expect(gateway.logged('a worker died')).toMatchObject([{ level: 'error', signal: 'SIGKILL' }]);
  await openLong(4);
  expect(await connections()).toEqual([0, 2, 2]);
});

/** An environment in which every new worker exits with 7 for as long as `marker` exists. */
async function crashingWorkers() {
  const folder = await scratchFolder();
  const [script, marker] = [join(folder, 'crash.cjs'), join(folder, 'marker')];
  await writeFile(script, `if (process.send && require('fs').existsSync(${JSON.stringify(marker)})) process.exit(7);`);
  return { env: { NODE_OPTIONS: `--require ${script}` }, marker, folder };
}

test('a worker that crashes at start stops the gateway, which promises no replacement', async () => {
  const { env, marker, folder } = await crashingWorkers();
  const file = join(folder, 'streamward.yaml');
  await writeFile(marker, '');
  await writeFile(
    file,
    JSON.stringify({ workers: 2, listen: 0, admin: 'off', upstreams: [{ url: 'http://127.0.0.1' }] }),
  );
  const [path, ...args] = COMMAND;
  const failed = await run(path, [...args, '--config', file], { env: { ...process.env, ...env } }).catch(
    (error) => error,
  );
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining('died while starting: {"code":7') });
  expect(failed.stdout).not.toContain('another will take its place');
});

test('a replacement that crashes at start is tried again, less and less often', async () => {
  const { env, marker } = await crashingWorkers();
  const { gateway, pids, statusesOf } = await twoWorkers({}, { env });
  await writeFile(marker, '');
  process.kill(pids()[0], 'SIGKILL');
  await until(() => gateway.logged('could not start').length >= 2);
  expect(await statusesOf(2)).toEqual([200, 200]);
  await rm(marker);
  await until(() => pids().length === 3);
  expect(gateway.logged('a worker died')).toHaveLength(1);
  expect(gateway.logged('could not start').slice(0, 2)).toMatchObject([{ wait_ms: 200 }, { wait_ms: 400 }]);
});

test('a request waits while every worker is being replaced', async () => {
  const { gateway, pids } = await twoWorkers();
  for (const pid of pids()) process.kill(pid, 'SIGKILL');
  await until(() => gateway.logged('a worker died').length === 2);
  expect((await gateway.send(ASK)).text).toBe(WHOLE);
});

test('the metrics, the status page and the log add up, and counts outlive a worker', async () => {
  const { gateway, openLong, statusesOf, killOne } = await twoWorkers();
  const valuesOf = async (series) =>
    Array.from((await gateway.metrics()).matchAll(new RegExp(`^${series} (.+)`, 'gm')), ([, value]) => Number(value));
  const complete = 'streamward_requests_total\\{wire="chat",model="m",outcome="complete"\\}';
  await statusesOf(10);
  await openLong(4);
  expect(await valuesOf(complete)).toEqual([10]);
  expect(await valuesOf('streamward_active_streams')).toEqual([4]);
  const status = await (await fetch(`${gateway.adminUrl}/status.json`)).json();
  expect(status).toMatchObject({ active_streams: 4, upstreams: [{ name: 'main', state: 'up' }] });
  expect(status.live).toHaveLength(4);
  await expect.poll(() => gateway.logged('exchange')).toHaveLength(10);

  await killOne();
  expect(await valuesOf(complete)).toEqual([10]);
  expect(await valuesOf('streamward_active_streams')).toEqual([2]);
  for (const labels of ['', '\\{worker="1"\\}', '\\{worker="2"\\}']) {
    expect((await valuesOf(`process_cpu_seconds_total${labels}`))[0]).toBeGreaterThan(0);
  }
  const checking = run(program('promtool'), ['check', 'metrics']);
  checking.child.stdin.end(await gateway.metrics());
  expect((await checking).stderr).toBe('');
});

test('a stopped worker holds up neither a scrape nor the other worker', async () => {
  const { gateway, pids } = await twoWorkers();
  process.kill(pids()[0], 'SIGSTOP');
  const replies = [gateway.send(ASK), gateway.send(ASK)];
  try {
    expect(await gateway.metrics()).toContain('streamward_active_streams');
    expect((await Promise.race(replies)).text).toBe(WHOLE);
    for (let count = 0; count < 4; count++) expect((await gateway.send(ASK)).text).toBe(WHOLE);
  } finally {
    process.kill(pids()[0], 'SIGCONT');
  }
  expect((await Promise.all(replies)).map(({ text }) => text)).toEqual([WHOLE, WHOLE]);
});

test('a reload reaches both workers, and one that starts later', async () => {
  const { gateway, upstream, statusesOf, killOne } = await twoWorkers();
  const next = await startUpstream(streams(chat.whole()));
  await gateway.reload({ upstreams: [{ url: next.url }] });
  await statusesOf(4);
  await killOne();
  await statusesOf(4);
  expect([upstream.requests.length, next.requests.length]).toEqual([0, 8]);
  expect(new Set(next.requests.map(({ socket }) => socket)).size).toBeGreaterThanOrEqual(3);
});

test('a pin that one worker sets binds the other', async () => {
  const main = await startUpstream(
    answers(503, { error: { message: 'Down' } }),
    answers(200, responses.answer('main')),
  );
  const backup = await startUpstream(answers(200, responses.answer('backup')));
  const { gateway } = await twoWorkers({
    upstreams: Object.entries({ main, backup }).map(([name, { url }]) => ({ name, url, key: 'none' })),
  });
  const { id } = (await gateway.send(responses.request({ stream: false }))).json();
  for (let count = 0; count < 2; count++) {
    const reply = await gateway.send(responses.request({ stream: false, previous_response_id: id }));
    expect(reply.headers['x-streamward-upstream']).toBe('backup');
  }
});

test.for(['without', 'with'])('resuming on the other worker %s Redis', async (which) => {
  const redis = which === 'with' ? (await startRedis()).url : undefined;
  const { gateway, upstream } = await twoWorkers({ redis });
  const resumable = { ...headers, 'x-streamward-resume': 'a-secret-of-my-own-choosing' };
  await gateway.send({ ...ASK, headers: resumable });
  const rejoin = () => gateway.send({ ...ASK, headers: { ...resumable, 'last-event-id': '1' } });
  const texts = async () => [(await rejoin()).text, (await rejoin()).text];
  const rest = chat.whole().slice(1).join('');
  await expect.poll(texts).toEqual([redis ? rest : expect.stringContaining('another worker'), rest]);
  expect(gateway.logged('resuming across workers needs redis')).toHaveLength(redis ? 0 : 1);
  expect(upstream.requests).toHaveLength(1);
});

test('SIGTERM, sent to every process as a terminal or systemd may, drains them all', async () => {
  const { gateway, pids, openLong } = await twoWorkers();
  const load = steadyLoad(gateway.url, 4);
  await load.goOn();
  const { whole } = await load.stop();
  const finish = await openLong(4);
  for (const pid of pids()) process.kill(pid, 'SIGTERM');
  const stopped = gateway.stop();
  await expect.poll(() => gateway.send({ path: '/healthz' }).catch(({ code }) => code)).toBe('ECONNREFUSED');
  expect((await finish()).map(({ text }) => text)).toEqual(Array(4).fill(WHOLE));
  expect(await stopped).toBe(0);
  expect(gateway.logged('exchange')).toHaveLength(whole + 4);
  expect(await Promise.all(pids().map(isRunning))).toEqual([false, false]);
});

test("a second signal ends every worker's streams with an error", async () => {
  const { gateway, openLong } = await twoWorkers();
  const finish = await openLong(2);
  gateway.child.kill('SIGTERM');
  await until(() => gateway.logged('draining').length > 0);
  expect(await gateway.stop()).toBe(0);
  expect((await finish()).map(({ text }) => chat.read(text).error.code)).toEqual(Array(2).fill('gateway_shutdown'));
});

test('no worker outlives a primary that is killed', async () => {
  const { gateway, pids, openLong } = await twoWorkers();
  await openLong(2);
  await gateway.stop('SIGKILL');
  await expect.poll(() => Promise.all(pids().map(isRunning))).toEqual([false, false]);
});

test('every setting survives the copy to a worker, and auto is one worker for each core', async () => {
  const env = Object.fromEntries(['MAIN', 'BACKUP', 'WEBAPP'].map((name) => [`${name}_KEY`, `${KEY}-${name}`]));
  const settings = await loadSettings({ file: join(ROOT, 'config/reference.yaml') }, env);
  expect(deserialize(serialize(settings))).toStrictEqual(settings);
  const upstreams = [{ url: 'https://api.example.com/v1' }];
  expect(settingsFrom({ workers: 'auto', upstreams }).workers).toBe(availableParallelism());
  expect(() => settingsFrom({ workers: 0, upstreams })).toThrow('workers: write a whole number from 1');
});
