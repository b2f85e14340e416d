// Troubles of the gateway's own process, which must not be laid on an upstream or a client.
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import http from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { open } from '../support/gateway.ts';
import { healthy } from '../support/routes.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { until } from '../support/time.ts';
import { COMMAND, program, run, scratchFolder, startGatewayProcess } from '../support/tools.ts';
import { gate, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const WHOLE = chat.whole().join('');

async function serve(urls, more = {}) {
  const file = join(await scratchFolder(), 'config.yaml');
  const upstreams = urls.map((url, index) => ({ name: `u${index}`, url, key: 'passthrough' }));
  await writeFile(file, JSON.stringify({ upstreams, ...more }));
  return startGatewayProcess([...COMMAND, '--config', file]);
}

test.each(['127.0.0.1', 'localhost'])('a lack of descriptors opens no breaker of an upstream at %s', async (host) => {
  const upstreams = [await startUpstream(healthy), await startUpstream(healthy)];
  const gateway = await serve(upstreams.map(({ url }) => url.replace('127.0.0.1', host)));
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  onTestFinished(() => agent.destroy());
  const send = async (request) => (await open(gateway.url, { ...request, agent })).finish();
  const limit = (count) => run(program('prlimit'), [`--pid=${gateway.child.pid}`, `--nofile=${count}:`]);
  // The gateway refuses this itself, so the client has its connection and no upstream has one.
  await send({ ...chat.request(), headers: { 'x-streamward-idle-timeout': 'soon' } });
  const inUse = readdirSync(`/proc/${gateway.child.pid}/fd`).length;

  await limit(3);
  for (let round = 0; round < 8; round++) {
    const reply = await send(chat.request());
    expect([reply.status, reply.json().error.code]).toEqual([503, 'gateway_overloaded']);
  }
  await limit(inUse + 100);
  expect(await (await fetch(`${gateway.adminUrl}/metrics`)).text()).toContain('upstream_up{upstream="u0"} 1');
  expect((await send(chat.request())).headers['x-streamward-upstream']).toBe('u0');
});

test('a pause of the process times out only the stream that was really silent', async () => {
  const stopped = gate();
  const rest = chat.whole().slice(chat.begun().length).join('');
  const compressed = async (response) => {
    await stopped;
    response.writeHead(200, { ...SSE, 'content-encoding': 'gzip' }).end(gzipSync(WHOLE));
  };
  const flowing = streams(chat.begun(), stopped, rest);
  const upstream = await startUpstream(flowing, streams(chat.begun(), HANG), compressed, healthy);
  const gateway = await serve([upstream.url], { timeouts: { idle: '2s', client: '2s' }, retry: { attempts: 1 } });
  const replies = [await open(gateway.url, chat.request()), await open(gateway.url, chat.request())];
  const unanswered = open(gateway.url, chat.request());
  const upload = http.request(`${gateway.url}/v1/chat/completions`, {
    method: 'POST',
    headers: { expect: '100-continue' },
  });
  await once(upload, 'continue');
  await until(() => upstream.requests.length === 3);

  gateway.child.kill('SIGSTOP');
  stopped.open();
  upload.end(JSON.stringify(chat.request().body));
  await sleep(4000);
  gateway.child.kill('SIGCONT');

  const [uploaded] = await once(upload, 'response');
  const [whole, silent, late] = await Promise.all([...replies, await unanswered].map((reply) => reply.finish()));
  expect([whole.text, late.text, uploaded.statusCode]).toEqual([WHOLE, WHOLE, 200]);
  expect(chat.read(silent.text)).toMatchObject({ text: TEXT, error: { code: 'upstream_timeout' } });
});
