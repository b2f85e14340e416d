import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { settingsFrom } from '../../src/config/load.ts';
import { IDLE_MS } from '../../src/server/drain.ts';
import { gatewayTo, open } from '../support/gateway.ts';
import { startNginx } from '../support/nginx.ts';
import { EVERY_WIRE, SCRIPTS, WORDS } from '../support/scripts.ts';
import { serveConfig } from '../support/served.ts';
import { COMMAND, program, ROOT, run, startGatewayProcess } from '../support/tools.ts';
import { answers, deadUrl, gate, HANG, startUpstream, streams } from '../support/upstream.ts';
import { startWebSocketUpstream } from '../support/websocket-gateway.ts';
import { ANSWER, connect, create, sends } from '../support/websocket.ts';

const { chat, gemini } = SCRIPTS;
const WHOLE = chat.whole().join('');

async function nginxTo(gateways, options = {}) {
  const nginx = await startNginx({ gateways: gateways.map(({ url }) => url), ...options });
  onTestFinished(() => nginx.stop());
  return { ...nginx, send: async (request) => (await open(nginx.url, request)).finish() };
}

async function pathTo(script, options) {
  const upstream = await startUpstream(script);
  const gateway = await gatewayTo(upstream);
  return { upstream, gateway, nginx: await nginxTo([gateway], options) };
}

const CLIENTS = {
  HTTP: (nginx, { path, headers }) => http.request(nginx.url + path, { method: 'POST', headers }),
  HTTPS: (nginx, { path, headers }) => https.request(nginx.tlsUrl + path, { method: 'POST', headers, ca: nginx.ca }),
  'HTTP/2': (nginx, { path, headers }) => {
    const session = http2.connect(nginx.tlsUrl, { ca: nginx.ca });
    onTestFinished(() => session.destroy());
    return session.request({ ':method': 'POST', ':path': path, ...headers });
  },
};

/** The upstream sends each token only once the client has the one before, so a hop that holds any back is stuck. */
async function inLockStep(wire, protocol, { edits, patience = 30_000 } = {}) {
  let received = '';
  let delivered = 0;
  const steps = WORDS.map((word, index) => [
    wire.delta(word, index),
    () => vi.waitUntil(() => received.endsWith(wire.delta(word, index)), { interval: 1, timeout: patience }),
    () => delivered++,
  ]);
  const script = streams(wire.preamble, steps, wire.whole().slice(wire.begun().length));
  const { nginx } = await pathTo((response) => script(response).catch(() => response.destroy()), { tls: true, edits });

  const { path, body, headers } = wire.request();
  const request = CLIENTS[protocol](nginx, { path, headers: { ...headers, 'accept-encoding': 'gzip' } });
  request.end(JSON.stringify(body));
  const [response] = await once(request, 'response');
  for await (const text of (protocol === 'HTTP/2' ? request : response).setEncoding('utf8')) received += text;
  return { delivered, received };
}

describe('each token is passed on as it comes', () => {
  const cases = [...EVERY_WIRE.map((wire) => [wire.name, 'HTTP']), ['chat', 'HTTPS'], ['chat', 'HTTP/2']];
  test.each(cases)('%s over %s', async (name, protocol) => {
    const expected = { delivered: WORDS.length, received: SCRIPTS[name].whole().join('') };
    expect(await inLockStep(SCRIPTS[name], protocol)).toEqual(expected);
  });

  test('also inside an nginx that buffers and gzips its other sites', async () => {
    const edits = [
      ['server_tokens off;', 'gzip on; gzip_types *; proxy_buffering on;'],
      ['proxy_ignore_headers', 'proxy_ignore_headers X-Accel-Buffering'],
    ];
    expect(await inLockStep(chat, 'HTTP', { edits })).toEqual({ delivered: WORDS.length, received: WHOLE });
  });

  test('and an nginx that does buffer fails this check', async () => {
    const edits = [
      ['proxy_buffering off', 'proxy_buffering on'],
      ['proxy_http_version 1.1', 'proxy_http_version 1.0'],
      ['proxy_ignore_headers', 'proxy_ignore_headers X-Accel-Buffering'],
    ];
    expect((await inLockStep(chat, 'HTTP', { edits, patience: 500 })).delivered).toBe(0);
  });
});

test('headers pass both ways: underscored, large, and none that steers nginx', async () => {
  const large = 'x'.repeat(9000);
  const script = answers(200, chat.answer('Hi'), { 'x-large': large, 'x-accel-redirect': '/healthz' });
  const { nginx, upstream } = await pathTo(script);
  const reply = await nginx.send({ ...chat.request({ stream: false }), headers: { session_id: 's-1' } });
  expect(upstream.requests[0].headers.session_id).toBe('s-1');
  expect(reply.headers['x-large']).toBe(large);
  expect(reply.json()).toEqual(chat.answer('Hi'));
});

test("a WebSocket turn passes through nginx to a worker, and finishes in that gateway's drain", async () => {
  const rest = gate();
  const upstream = await startWebSocketUpstream([sends(ANSWER.slice(0, -1), rest, ANSWER.at(-1))]);
  const gateway = await serveConfig({ workers: 2, upstreams: [{ url: upstream.url }] });
  const client = await connect((await nginxTo([gateway])).url);
  await client.send(create());
  await client.received(ANSWER.length - 1);
  const stopped = gateway.stop();
  await expect.poll(gateway.output).toContain('draining');
  rest.open();
  expect([(await client.closed).code, client.texts]).toEqual([1012, ANSWER]);
  expect(await stopped).toBe(0);
  expect(gateway.logged('exchange')).toMatchObject([{ outcome: 'complete' }]);
});

test('a client that leaves stops the upstream', async () => {
  const { nginx, upstream, gateway } = await pathTo(streams(chat.begun(), HANG));
  (await open(nginx.url, chat.request())).leave();
  await upstream.requests[0].closed;
  expect((await gateway.record()).outcome).toBe('client_gone');
});

test('no log holds a key or a resume id, even when the gateway is unreachable', async () => {
  const { nginx, gateway } = await pathTo(streams(gemini.whole()));
  const { path, body } = gemini.request();
  const requests = [
    { path: `${path}&key=SECRET-key`, body, headers: { referer: 'https://app.example/?key=SECRET-referer' } },
    { path: '/streamward/streams/SECRET-0123456789abcdef' },
    { path: '//streamward/%73treams/SECRET-0123456789abcdef', method: 'DELETE' },
    { path: '/v1/%zz?key=SECRET-malformed' },
  ];
  for (const request of requests) await nginx.send(request);
  const { request_id } = await gateway.record();
  await gateway.halt();
  for (const request of requests) await nginx.send(request);

  await expect.poll(async () => (await nginx.accessLog()).trim().split('\n')).toHaveLength(2 * requests.length);
  const log = await nginx.accessLog();
  expect(log).toContain(`request_id=${request_id}`);
  expect(log).toContain('gateway_status="502"');
  expect(log + (await nginx.errorLog())).not.toContain('SECRET');
});

describe('uploads', () => {
  test('one reaches the gateway while the client is still sending it', async () => {
    const gateway = await startUpstream(answers(200, 'ok'));
    const nginx = await nginxTo([gateway]);
    const request = http.request(`${nginx.url}/v1/files`, { method: 'POST', headers: { 'content-length': 200_000 } });
    request.write(Buffer.alloc(100_000));
    await once(gateway.server, 'request');
    request.end(Buffer.alloc(100_000));
    await once(request, 'response');
    expect(gateway.requests[0].bytes.length).toBe(200_000);
  });

  test("one just under the gateway's limit passes, and one just over gets the gateway's own 413", async () => {
    const { nginx, upstream } = await pathTo(streams(chat.whole()));
    const ofSize = (bytes) => chat.request({ messages: [{ role: 'user', content: 'x'.repeat(bytes) }] });
    expect((await nginx.send(ofSize(64 * 2 ** 20 - 1000))).text).toBe(WHOLE);
    const refused = await nginx.send(ofSize(64 * 2 ** 20));
    expect(refused.status).toBe(413);
    expect(refused.json().error.message).toContain('limits.body');
    expect(upstream.requests).toHaveLength(1);
  });
});

test("nginx's limits are a little above the gateway's defaults", async () => {
  const text = await readFile(join(ROOT, 'nginx/streamward/server.conf'), 'utf8');
  const { timeouts, limits } = settingsFrom({ upstreams: [{ url: 'https://api.example.com/v1' }] });
  const limit = (name) => Number(new RegExp(`^\\s*${name} (\\d+)[sm];`, 'm').exec(text)[1]);
  for (const ratio of [
    (limit('client_max_body_size') * 2 ** 20) / limits.body,
    (limit('proxy_read_timeout') * 1000) / timeouts.idle,
    ...['client_body', 'proxy_send', 'send'].map((name) => (limit(`${name}_timeout`) * 1000) / timeouts.client),
  ]) {
    expect(ratio).toBeGreaterThan(1);
    expect(ratio).toBeLessThan(1.1);
  }
});

describe('with several gateways', () => {
  /** One pool of connections, which a slow machine does not outwait. */
  const PATIENT_POOL = [
    ['worker_processes auto', 'worker_processes 1'],
    ['keepalive_timeout 1s', 'keepalive_timeout 60s'],
  ];

  test('connections to a gateway are kept alive', async () => {
    const gateway = await startUpstream(answers(200, 'ok'));
    const nginx = await nginxTo([gateway], { edits: PATIENT_POOL });
    for (let count = 0; count < 3; count++) await nginx.send(chat.request());
    expect(new Set(gateway.requests.map(({ socket }) => socket)).size).toBe(1);
  });

  test('a WebSocket passes both ways, and the next request still keeps its connection', async () => {
    const gateway = await startUpstream(answers(200, 'ok'));
    gateway.server.on('upgrade', (_request, socket) => {
      socket.write('HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n');
      socket.on('error', () => {}).pipe(socket);
    });
    const nginx = await nginxTo([gateway], { edits: PATIENT_POOL });
    const headers = { connection: 'keep-alive, Upgrade', upgrade: 'WebSocket' };
    const [, socket] = await once(http.get(`${nginx.url}/v1/responses`, { headers }), 'upgrade');
    socket.write('a frame');
    expect(String(await once(socket, 'data'))).toBe('a frame');
    socket.destroy();
    for (let count = 0; count < 3; count++) await nginx.send(chat.request());
    expect(new Set(gateway.requests.map(({ socket }) => socket)).size).toBe(1);
  });

  test('nginx closes an idle connection well before a stopping gateway does', async () => {
    const text = await readFile(join(ROOT, 'nginx/streamward/http.conf'), 'utf8');
    expect(/keepalive_timeout (\d+)s;/.exec(text)[1] * 1000).toBeLessThanOrEqual(IDLE_MS / 2);
  });

  test('a POST moves on from a gateway that refuses connections', async () => {
    const gateway = await gatewayTo(await startUpstream(streams(chat.whole())));
    const nginx = await nginxTo([{ url: await deadUrl() }, gateway]);
    for (let count = 0; count < 4; count++) expect((await nginx.send(chat.request())).text).toBe(WHOLE);
    expect(await nginx.accessLog()).toContain('gateway_status="502, 200"');
  });

  test('a POST that was sent is never sent again, on a new connection or a reused one', async () => {
    const script = (response, { url }) => (url === '/warm' ? response.end() : response.destroy());
    const gateways = [await startUpstream(script), await startUpstream(script)];
    const nginx = await nginxTo(gateways, { edits: PATIENT_POOL });
    expect((await nginx.send(chat.request())).status).toBe(502);
    for (const _ of gateways) await nginx.send({ path: '/warm' });
    expect((await nginx.send(chat.request())).status).toBe(502);
    expect(gateways.flatMap(({ requests }) => requests).filter(({ method }) => method === 'POST')).toHaveLength(2);
  });

  test('reloading nginx cuts no stream', async () => {
    const rest = gate();
    const script = streams(chat.begun(), rest, chat.whole().slice(chat.begun().length));
    const { nginx } = await pathTo(script, { edits: [['error.log warn', 'error.log notice']] });
    const reply = await open(nginx.url, chat.request());
    nginx.reload();
    await expect.poll(nginx.errorLog).toContain('gracefully shutting down');
    rest.open();
    expect((await reply.finish()).text).toBe(WHOLE);
  });

  test('a busy gateway that is told to stop still serves the connections that nginx had opened', async () => {
    const upstream = await startUpstream(streams(chat.whole()));
    const gateway = await startGatewayProcess([...COMMAND, '--upstream', upstream.url]);
    const nginx = await nginxTo([gateway]);
    // While it is paused they wait in the kernel, which resets them if the listener is closed first.
    gateway.child.kill('SIGSTOP');
    const replies = Array.from({ length: 20 }, () => nginx.send(chat.request()));
    const listener = async () => (await run(program('ss'), ['-Hltn', `sport = :${gateway.port}`])).stdout;
    await expect.poll(listener).toMatch(/^LISTEN +20 /);
    const stopped = gateway.stop('SIGTERM');
    gateway.child.kill('SIGCONT');
    expect((await Promise.all(replies)).map(({ status }) => status)).toEqual(replies.map(() => 200));
    expect(await stopped).toBe(0);
  });
});
