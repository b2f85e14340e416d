import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { gatewayTo, open as openHttp, startTestGateway } from '../support/gateway.ts';
import { makeCertificate } from '../support/nginx.ts';
import { startProxy } from '../support/proxy.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { until } from '../support/time.ts';
import { scratchFolder } from '../support/tools.ts';
import { answers, deadUrl, HANG, startUpstream, streams } from '../support/upstream.ts';
import { KEY, keyed, SECRET, startPair, startWebSocketUpstream, WITH_KEY } from '../support/websocket-gateway.ts';
import { ANSWER, connect, create, echoes, sends } from '../support/websocket.ts';

const { chat } = SCRIPTS;
const REALTIME = '/v1/realtime?model=m';
const OPEN_PATHS = { paths: ['/v1/realtime'] };
const HANDSHAKE =
  'GET /v1/responses HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n' +
  'Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n';

const listOf = (...upstreams) =>
  upstreams.map(({ url, ...more }, index) => ({
    name: `u${index}`,
    url,
    key: 'passthrough',
    websocket: true,
    ...more,
  }));
const at = ({ url }, more = {}) => ({ url, ...more });
const rawSocket = ({ url }) => net.connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});

test.each(['http', 'https'])('POSTs that offer h2c keep their bodies and their connection, over %s', async (scheme) => {
  const folder = await scratchFolder();
  const ca = scheme === 'https' ? await makeCertificate(folder) : undefined;
  const tls = ca && { cert: join(folder, 'fullchain.pem'), key: join(folder, 'privkey.pem') };
  const upstream = await startUpstream(streams(chat.whole()));
  const gateway = await gatewayTo(upstream, { tls });
  const library = { http, https }[scheme];
  const agent = new library.Agent({ keepAlive: true, maxSockets: 1, ca });
  onTestFinished(() => agent.destroy());
  const offer = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': 'AAEAAEAAAAIAAAAB' };
  const sockets = new Set();
  for (const size of [10, 500_000, 10]) {
    const body = JSON.stringify(chat.request({ user: 'x'.repeat(size) }).body);
    const request = library.request(`${gateway.url}/v1/chat/completions`, { method: 'POST', agent, headers: offer });
    // With no length, it goes in chunks.
    if (size > 10) request.write(body.slice(0, 9));
    const [response] = await once(request.end(size > 10 ? body.slice(9) : body), 'response');
    sockets.add(response.socket);
    expect(await text(response)).toBe(chat.whole().join(''));
    expect(upstream.requests.at(-1).bytes.toString()).toBe(body);
  }
  expect(sockets.size).toBe(1);
});

test('an upgrade works under TLS', async () => {
  const folder = await scratchFolder();
  await makeCertificate(folder);
  const tls = { cert: join(folder, 'fullchain.pem'), key: join(folder, 'privkey.pem') };
  const { open } = await startPair([sends(ANSWER)], { tls });
  const client = await open({ ca: await readFile(tls.cert) });
  await client.send(create());
  expect((await client.received(ANSWER.length)).texts).toEqual(ANSWER);
});

test("the 101 has the upstream's headers and subprotocol, and no compression", async () => {
  const upstream = await startWebSocketUpstream([], { headers: ['x-codex-turn-state: abc', 'set-cookie: a=b'] });
  const client = await connect((await gatewayTo(upstream)).url, { protocols: ['one', 'two'] });
  expect([client.ws.protocol, client.ws.extensions]).toEqual(['one', '']);
  expect(client.headers).toMatchObject({ 'x-codex-turn-state': 'abc', 'x-streamward-upstream': 'main' });
  expect(client.headers).toHaveProperty('x-streamward-request-id');
  expect(client.headers).not.toHaveProperty('set-cookie');
});

test('an upgrade goes through an outbound proxy by CONNECT, even to a plain upstream', async () => {
  const proxy = await startProxy(await startWebSocketUpstream([sends(ANSWER)]), 'upstream.test');
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const name of ['http_proxy', 'https_proxy']) vi.stubEnv(name, proxy.address);
  vi.stubEnv('no_proxy', '');
  const client = await connect((await gatewayTo({ url: proxy.upstreamUrl })).url);
  await client.send(create());
  expect((await client.received(ANSWER.length)).texts).toEqual(ANSWER);
  expect(proxy.asked).toMatchObject([{ method: 'CONNECT' }]);
});

describe('a key', () => {
  const placed = (key) => ({
    'a header': { path: REALTIME, headers: { authorization: `Bearer ${key}` } },
    'the query': { path: `${REALTIME}&key=${key}` },
    'a subprotocol': { path: REALTIME, protocols: ['realtime', `openai-insecure-api-key.${key}`] },
  });
  const seenBy = ({ links }) => JSON.stringify(links.map(({ url, headers }) => [url, headers]));

  test.each(Object.keys(placed()))('of ours in %s is checked, and reaches no upstream or log', async (place) => {
    const { upstream, gateway, open } = await startPair([], keyed(OPEN_PATHS));
    expect((await open(placed('sw-wrong-key-0000001')[place])).status).toBe(401);
    (await open(placed(KEY)[place])).ws.close();
    expect(await gateway.record(1)).toMatchObject({ client: 'app', status: 101, path: '/v1/realtime' });
    expect(upstream.links).toMatchObject([{ url: REALTIME, headers: { authorization: `Bearer ${SECRET}` } }]);
    expect(seenBy(upstream) + gateway.lines.join()).not.toMatch(/sw-client-key|sw-wrong-key/);
  });

  test.each(Object.keys(placed()))("of the caller's own in %s goes only to its model's upstream", async (place) => {
    const [other, own] = [await startWebSocketUpstream(), await startWebSocketUpstream()];
    const upstreams = listOf(at(other, { models: ['x'] }), at(own, { models: ['m'] }));
    const gateway = await startTestGateway({ upstreams });
    const options = placed('sk-own-key-000001')[place];
    (await connect(gateway.url, options)).ws.close();
    // With no model to go by, the key could be for either.
    const unlabelled = { ...options, path: options.path.replace('realtime?model=m', 'responses?') };
    expect((await connect(gateway.url, unlabelled)).status).toBe(426);
    expect([other.links.length, own.links.length]).toEqual([0, 1]);
    expect(seenBy(own)).toContain('sk-own-key-000001');
    await gateway.record(1);
    expect(gateway.lines.join()).not.toContain('sk-own-key');
  });

  test('in a subprotocol of any other form is kept back, as is the choice of who pays', async () => {
    const { upstream, open } = await startPair([], keyed(OPEN_PATHS));
    const protocols = ['realtime', `token.${KEY}`, 'openai-organization.org-1', 'openai-project.proj-1'];
    await open({ ...WITH_KEY, path: REALTIME, protocols });
    expect(upstream.links[0].headers['sec-websocket-protocol']).toBe('realtime');
    expect(seenBy(upstream)).not.toMatch(/org-1|proj-1/);
  });

  test('may be the only subprotocol, though a client fails unless one is chosen', async () => {
    const { upstream, open } = await startPair([], keyed());
    expect((await open({ protocols: [`openai-insecure-api-key.${KEY}`] })).status).toBe(101);
    expect(seenBy(upstream)).not.toContain(KEY);
  });

  test("of ours is hidden in an upstream's refusal", async () => {
    const upstream = await startUpstream(answers(401, { error: { message: `Bad key ${SECRET}` } }));
    const refusal = await connect((await gatewayTo(upstream, keyed())).url, WITH_KEY);
    expect([refusal.status, refusal.error.message]).toEqual([401, 'Bad key [redacted]']);
  });
});

test("a page's origin must be listed, even with a good key", async () => {
  const { upstream, gateway, open } = await startPair([], { ...keyed(), cors: ['https://app.example'] });
  const from = (origin) => open({ ...WITH_KEY, origin });
  for (const origin of ['https://other.example', 'null'])
    expect((await from(origin)).error.code).toBe('origin_not_allowed');
  expect(upstream.links).toEqual([]);
  expect([(await from('https://app.example')).status, (await from(gateway.url)).status]).toEqual([101, 101]);
});

test("a tunnel under our secret needs the client's paths, and a model of its own in the URL", async () => {
  const closed = await startPair([], keyed());
  expect((await closed.open({ ...WITH_KEY, path: REALTIME })).error.code).toBe('path_not_allowed');
  const { upstream, open } = await startPair([], keyed({ ...OPEN_PATHS, models: ['m'] }, { rename: { m: 'own/m' } }));
  const statuses = [];
  for (const query of ['model=dear', 'deployment=dear', 'model=m&model=dear', 'model=m&%4dodel=dear', 'model=m&a=1'])
    statuses.push((await open({ ...WITH_KEY, path: `/v1/realtime?${query}` })).status);
  expect(statuses).toEqual([403, 403, 400, 400, 101]);
  expect(upstream.links.map(({ url }) => url)).toEqual(['/v1/realtime?model=own%2Fm&a=1']);
});

describe('an upgrade fails over', () => {
  test.each([
    ['is down', async () => ({ url: await deadUrl() }), 'unreachable'],
    ['answers 503', () => startUpstream(answers(503, {})), 'status'],
    ['has only HTTP', () => startUpstream(answers(404, { error: { message: 'No route' } })), 'status'],
    ['never answers', () => startUpstream(HANG), 'connect_timeout'],
  ])('from an upstream that %s, and the connection stays where it lands', async (_name, start, cause) => {
    const good = await startWebSocketUpstream([sends(ANSWER)]);
    const timeouts = cause === 'connect_timeout' ? { connect: '200ms' } : {};
    const gateway = await startTestGateway({ upstreams: listOf(at(await start(), { timeouts }), at(good)) });
    const client = await connect(gateway.url);
    await client.send(create());
    await client.send(create());
    await gateway.record(2);
    expect(gateway.records).toMatchObject([
      { status: 101, attempts: [{ cause }, { cause: null }] },
      ...Array(2).fill({ upstream: 'u1', connection_id: client.headers['x-streamward-request-id'] }),
    ]);
  });

  test('and a later request over HTTP finds the upstream that has its response', async () => {
    const [first, second] = [await startUpstream(answers(500, {})), await startWebSocketUpstream([sends(ANSWER)])];
    second.server.on('request', (_request, response) => answers(200, SCRIPTS.responses.answer('Hi'))(response));
    const gateway = await startTestGateway({ upstreams: listOf(at(first, { websocket: false }), at(second)) });
    await (await connect(gateway.url)).send(create());
    await gateway.record();
    const previous_response_id = JSON.parse(ANSWER[0]).response.id;
    const reply = await gateway.send(SCRIPTS.responses.request({ stream: false, previous_response_id }));
    expect([reply.status, first.requests.length]).toEqual([200, 0]);
  });
});

describe('426 sends a client to HTTP', () => {
  test.each([
    ['hold', { hold: 'tools' }, {}],
    ['continue', { continue: { enabled: true } }, {}],
    ["the client's hold", keyed({ hold: 'all' }), WITH_KEY.headers],
    ['a hold header', {}, { 'x-streamward-hold': 'all' }],
    ['websocket: false', { upstream: { websocket: false } }, {}],
    ['stream: never', { upstream: { stream: 'never' } }, {}],
  ])('under %s', async (_name, config, headers) => {
    const { upstream, gateway, open } = await startPair([], config);
    expect(await open({ headers })).toMatchObject({ status: 426, error: { code: 'websocket_unsupported' } });
    expect(upstream.links).toEqual([]);
    expect(await gateway.record()).toMatchObject({ status: 426, transport: 'websocket' });
  });

  test('but not a tunnel under hold, nor a client that turns hold off', async () => {
    const { open } = await startPair([echoes], { hold: 'all' });
    expect((await open({ path: REALTIME })).status).toBe(101);
    expect((await open({ headers: { 'x-streamward-hold': 'off' } })).status).toBe(101);
  });

  test('when none of several upstreams has the websocket key', async () => {
    const [a, b] = [await startWebSocketUpstream(), await startWebSocketUpstream()];
    const upstreams = listOf(at(a, { websocket: undefined }), at(b, { websocket: undefined }));
    expect((await connect((await startTestGateway({ upstreams })).url)).status).toBe(426);
  });

  test.each([200, 400, 403, 404, 405])('when the upstream answers the upgrade with %i', async (status) => {
    const upstream = await startUpstream(answers(status, 'Not here'));
    const gateway = await gatewayTo(upstream);
    expect((await connect(gateway.url)).status).toBe(426);
    expect((await gateway.record()).attempts).toMatchObject([{ status }]);
  });

  test('when the upgrade fails and another upstream has HTTP', async () => {
    const backup = await startUpstream(HANG);
    const upstreams = listOf({ url: await deadUrl() }, at(backup, { websocket: false }));
    expect((await connect((await startTestGateway({ upstreams })).url)).status).toBe(426);
    expect((await connect((await gatewayTo({ url: await deadUrl() })).url)).status).toBe(502);
  });

  test('for a turn whose model only another upstream serves', async () => {
    const [own, other] = [await startWebSocketUpstream(), await startUpstream(HANG)];
    const upstreams = listOf(at(own, { models: ['x'] }), at(other, { models: ['m'], websocket: false }));
    const client = await connect((await startTestGateway({ upstreams })).url);
    await client.send(create());
    expect((await client.received(1)).events).toMatchObject([{ status: 426 }]);
  });
});

test('open connections count against limits.streams until they close', async () => {
  const { open } = await startPair([], { limits: { streams: 2 } });
  const [first] = [await open(), await open()];
  expect((await open()).status).toBe(503);
  first.ws.close();
  await until(async () => (await open()).status === 101);
});

test('a client that leaves during the upgrade frees the upstream', async () => {
  const upstream = await startUpstream(HANG);
  const gateway = await gatewayTo(upstream, { timeouts: { connect: '10m' } });
  const socket = rawSocket(gateway);
  socket.write(HANDSHAKE);
  const { closed } = await until(() => upstream.requests[0]);
  socket.end();
  await closed;
  expect((await gateway.record()).outcome).toBe('client_gone');
});

test('an upgrade behind an unanswered request closes that connection, and no other', async () => {
  const gateway = await gatewayTo(await startUpstream(HANG));
  const socket = rawSocket(gateway).resume();
  socket.write(`GET /v1/files HTTP/1.1\r\nHost: x\r\n\r\n${HANDSHAKE}`);
  await once(socket, 'close');
  expect((await gateway.record()).outcome).toBe('client_gone');
  expect((await openHttp(gateway.url, { path: '/healthz' })).status).toBe(200);
});

test('through two gateways a turn is unchanged, and each answers for its own pings', async () => {
  const { upstream, gateway: inner } = await startPair([sends(ANSWER)], { heartbeat: '10ms' });
  const client = await connect((await gatewayTo(inner, { heartbeat: '10ms' })).url);
  await until(() => client.pings > 3);
  let pongs = 0;
  upstream.links[0].ws.on('pong', () => pongs++);
  await client.send(create());
  expect((await client.received(ANSWER.length)).texts).toEqual(ANSWER);
  expect([upstream.links[0].pings, pongs]).toEqual([0, 0]);
});
