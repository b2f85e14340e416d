import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import zlib from 'node:zlib';
import OpenAI, { toFile } from 'openai';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { renameInPath } from '../../src/wires/paths.ts';
import { gatewayTo } from '../support/gateway.ts';
import { gatewayOver, healthy, withHeaders } from '../support/routes.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, gate, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const WHOLE = chat.whole().join('');
const SECRET = { key: 'sk-our-secret' };
const OPEN = { clients: 'open' };
const QUICK = { heartbeat: '10ms', retry: { attempts: 1 } };
const PACKERS = {
  gzip: zlib.gzipSync,
  deflate: zlib.deflateSync,
  br: zlib.brotliCompressSync,
  zstd: zlib.zstdCompressSync,
};
const packed = (encoding, { path, body }) => ({
  path,
  body: PACKERS[encoding](JSON.stringify(body)),
  headers: { 'content-encoding': encoding },
});
const VERTEX = '/v1/projects/p/locations/l/publishers/anthropic/models';
const onVertex = (method, more) => ({ path: `${VERTEX}/${method}`, body: { messages: [], ...more } });

test.each([
  ...Object.keys(PACKERS).map((encoding) => [`in ${encoding}`, responses, packed(encoding, responses.request())]),
  ...['true', 'True', 1].map((stream) => [`with stream: ${JSON.stringify(stream)}`, chat, chat.request({ stream })]),
  ['to /v1//messages', messages, { ...messages.request(), path: '/v1//messages' }],
  ['to /v1/chat//completions', chat, { ...chat.request(), path: '/v1/chat//completions' }],
  ['to Claude on Vertex', messages, onVertex('m:streamRawPredict', { stream: true })],
])('a request %s goes up unchanged by its model, with heartbeats and an error if cut', async (_name, wire, request) => {
  const late = gate();
  const script = async (response) => late.then(() => streams(wire.begun())(response));
  const { gateway, other, main } = await gatewayOver(
    { other: { models: ['other'] }, main: { models: ['m'], script } },
    QUICK,
  );
  const reply = await (await gateway.open(request)).until(wire === messages ? 'ping' : 'keep-alive');
  late.open();
  expect(wire.read((await reply.finish()).text)).toMatchObject({ text: TEXT, error: { code: 'upstream_disconnect' } });
  const bytes = Buffer.isBuffer(request.body) ? request.body : Buffer.from(JSON.stringify(request.body));
  expect([other.requests, main.requests]).toMatchObject([[], [{ url: request.path, bytes }]]);
  expect(main.requests[0].headers['content-encoding']).toBe(request.headers?.['content-encoding']);
});

describe('a compressed body', () => {
  test('goes decoded only to an upstream that edits it', async () => {
    const request = packed('zstd', chat.request());
    const { gateway, first, second } = await gatewayOver({
      first: { rename: { m: 'new' }, script: answers(503, {}) },
      second: { script: streams(WHOLE) },
    });
    expect((await gateway.send(request)).text).toBe(WHOLE);
    expect([first.requests[0].json().model, first.requests[0].headers['content-encoding']]).toEqual(['new', undefined]);
    expect(second.requests).toMatchObject([{ bytes: request.body, headers: request.headers }]);
  });

  test.each([
    ['body', { body: '64KiB' }],
    ['buffered', { buffered: '1MiB' }],
  ])('that outgrows limits.%s is refused, and its memory is given back', async (name, limits) => {
    const { gateway, main } = await gatewayOver({ main: {} }, { limits });
    const reply = await gateway.send(packed('gzip', chat.request({ user: 'a'.repeat(5_000_000) })));
    expect([reply.status, reply.text, main.requests]).toEqual([413, expect.stringContaining(`limits.${name}`), []]);
    expect(await gateway.metrics()).toMatch(/^streamward_buffered_bytes 0$/m);
  });

  test('counts at its decoded size while it waits for its answer', async () => {
    const { gateway } = await gatewayOver({ main: { script: streams(chat.preamble, gate()) } }, QUICK);
    await gateway.open(packed('gzip', chat.request({ user: 'a'.repeat(2_000_000) })));
    expect(await gateway.metrics()).toMatch(/^streamward_buffered_bytes 2\d{6}$/m);
  });

  test.each(['gzip', 'br', 'zstd', 'compress'])("that is not %s is the upstream's to refuse", async (encoding) => {
    const { gateway, main } = await gatewayOver({ main: { script: answers(415, { error: 'Unreadable' }) } });
    const request = { ...chat.request(), body: Buffer.from('no such data'), headers: { 'content-encoding': encoding } };
    expect([(await gateway.send(request)).status, main.requests[0].bytes]).toEqual([415, request.body]);
  });
});

describe('JSON-RPC on a path of a wire', () => {
  const call = { jsonrpc: '2.0', id: 1, method: 'tools/call' };

  test.each([
    [call, 202, 'Accepted'],
    [[call, call], 202, ''],
    [call, 503, 'Busy'],
  ])('%j, answered %i, is sent once and passed on', async (body, status, text) => {
    const { gateway, main } = await gatewayOver({ main: { base: '', script: answers(status, text) } });
    expect(await gateway.send({ path: '/messages?sessionId=1', body })).toMatchObject({ status, text });
    expect(main.requests.map((request) => [request.url, request.json()])).toEqual([['/messages?sessionId=1', body]]);
    expect((await gateway.record()).wire).toBe('opaque');
  });

  test('is closed under a secret, as other paths are', async () => {
    const { gateway } = await gatewayOver({ main: SECRET }, OPEN);
    expect((await gateway.send({ path: '/v1/messages', body: call })).status).toBe(403);
    expect((await gateway.send(messages.request({ jsonrpc: '2.0' }))).status).toBe(200);
  });
});

test('Claude on Vertex gets our key as a bearer token, and its path follows rename and stream: never', async () => {
  const script = [answers(200, messages.answer(TEXT)), answers(200, { input_tokens: 1 })];
  const main = { ...SECRET, script, wires: ['messages'], rename: { 'claude@1': 'claude@2' }, stream: 'never' };
  const { gateway, main: upstream } = await gatewayOver({ main }, OPEN);
  const reply = await gateway.send(onVertex('claude@1:streamRawPredict', { stream: true }));
  expect(messages.read(reply.text)).toMatchObject({ text: TEXT, finished: true });
  expect((await gateway.send(onVertex('count-tokens:rawPredict', { model: 'm' }))).json()).toEqual({ input_tokens: 1 });
  const headers = { authorization: 'Bearer sk-our-secret' };
  expect(upstream.requests).toMatchObject([{ url: `${VERTEX}/claude@2:rawPredict`, headers }, { headers }]);
});

describe('headers', () => {
  test('60 KiB of them pass in both directions', async () => {
    const long = 'a'.repeat(60 * 1024);
    const server = http.createServer({ maxHeaderSize: 2 ** 17 }, ({ headers }, response) =>
      response.writeHead(200, { ...SSE, connection: 'close', 'x-echo': headers.authorization }).end(WHOLE),
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const gateway = await gatewayTo({ url: `http://127.0.0.1:${server.address().port}` });
    const { path, body } = chat.request();
    const options = { method: 'POST', maxHeaderSize: 2 ** 17, headers: { authorization: long } };
    const [reply] = await once(http.request(gateway.url + path, options).end(JSON.stringify(body)), 'response');
    expect([reply.resume().statusCode, reply.headers['x-echo'] === long]).toEqual([200, true]);
  });

  test.each([
    ['passthrough', 'a'],
    ['sk-our-secret', undefined],
    ['none', undefined],
  ])('under key: %s, cf-aig-* is passed as %s', async (key, passed) => {
    const script = answers(200, WHOLE, { 'cf-aig-log-id': 'a' });
    const { gateway, main } = await gatewayOver({ main: { key, script } }, OPEN);
    const reply = await gateway.send(withHeaders(chat.request(), { 'cf-aig-authorization': 'a' }));
    expect([main.requests[0].headers['cf-aig-authorization'], reply.headers['cf-aig-log-id']]).toEqual([
      passed,
      passed,
    ]);
  });

  test.each([
    [['https://app.example'], undefined, 'true'],
    [['*'], undefined, undefined],
    [[], 'https://app.example', undefined],
  ])('under cors: %j, Origin goes up as %s and credentials are %s', async (cors, sent, credentials) => {
    const { gateway, main } = await gatewayOver({ main: {} }, { cors });
    const { headers } = await gateway.send(withHeaders(chat.request(), { origin: 'https://app.example' }));
    expect([main.requests[0].headers.origin, headers['access-control-allow-credentials']]).toEqual([sent, credentials]);
  });
});

describe("a redirect within the upstream's origin", () => {
  const moves = (status, path) => (response, request) =>
    answers(status, 'Moved', { location: `http://${request.headers.host}${path}` })(response);
  const APP = { clients: [{ name: 'app', key: 'app-key', paths: ['/v1/files*'] }] };

  test.each([307, 308])('is followed on a %i, with the body, the key and the query of its URL', async (status) => {
    const script = [moves(status, '/moved?a=1'), answers(status, '', { location: 'again' }), streams(WHOLE)];
    const { gateway, main } = await gatewayOver({ main: { ...SECRET, script, base: '/v1?api-version=2' } }, OPEN);
    const request = chat.request({ user: 'a'.repeat(100_000) });
    expect((await gateway.send(request)).text).toBe(WHOLE);
    expect(main.requests.slice(1).map((each) => [each.url, each.headers.authorization, each.json()])).toEqual([
      ['/moved?api-version=2&a=1', 'Bearer sk-our-secret', request.body],
      ['/again?api-version=2', 'Bearer sk-our-secret', request.body],
    ]);
    expect((await gateway.record()).attempts).toHaveLength(1);
  });

  test('is passed on once it loops', async () => {
    const { gateway, main } = await gatewayOver({ main: { script: moves(307, '/loop') } });
    expect([(await gateway.send(chat.request())).status, main.requests.length]).toEqual([307, 6]);
  });

  test('is followed for a small upload', async () => {
    const { gateway, main } = await gatewayOver({ main: { script: [moves(307, '/v1/files/'), answers(200, 'kept')] } });
    expect((await gateway.send({ path: '/v1/files', body: 'file' })).text).toBe('kept');
    expect(main.requests[1]).toMatchObject({ url: '/v1/files/', bytes: Buffer.from('file') });
  });

  test('has the SDK send a large upload again through the gateway', async () => {
    const script = [moves(307, '/api/v4/files/'), answers(200, { id: 'f' })];
    const { gateway, main } = await gatewayOver({ main: { ...SECRET, script, base: '/api/v4' } }, APP);
    const sdk = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: 'app-key', maxRetries: 0 });
    const file = await toFile(Buffer.alloc(300_000), 'a.jsonl');
    expect(await sdk.files.create({ file, purpose: 'batch' })).toEqual({ id: 'f' });
    expect(main.requests[1]).toMatchObject({
      url: '/api/v4/files/',
      headers: { authorization: 'Bearer sk-our-secret' },
    });
  });
});

test.each([
  ['/chat/completions', '/v1/chat/completions', '/chat/completions'],
  ['/api/chat/completions', '/v1/chat/completions', '/api/chat/completions'],
  ['/api/chat/completions', '/v1/models', '/api/models'],
  ['/backend-api/codex/responses', '/v1/responses', '/backend-api/codex/responses'],
  ['/api', '/v1/chat/completions', '/api/v1/chat/completions'],
  ['/v1', '//v1/chat/completions', '/v1/chat/completions'],
  ['/v1', '/v1//v1/messages', '/v1/messages'],
])('with a URL that ends in %s, %s goes to %s', async (base, path, sent) => {
  const { gateway, main } = await gatewayOver({ main: { base, script: answers(400, {}) } });
  await gateway.send({ path, body: path.endsWith('models') ? undefined : {} });
  expect(main.requests[0].url).toBe(sent);
});

test('a socks5h proxy is given the name of the host', async () => {
  const upstream = await startUpstream(healthy);
  const asked = [];
  const serve = async (socket) => {
    await once(
      socket.on('error', () => {}),
      'data',
    );
    socket.write(Buffer.of(5, 0));
    const [request] = await once(socket, 'data');
    asked.push(request.toString('latin1', 5, 5 + request[4]));
    socket.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    socket.pipe(net.connect(upstream.server.address().port, '127.0.0.1').on('error', () => {})).pipe(socket);
  };
  const proxy = net.createServer((socket) => void serve(socket));
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  for (const name of ['http_proxy', 'HTTP_PROXY']) vi.stubEnv(name, `socks5h://127.0.0.1:${proxy.address().port}`);
  onTestFinished(() => void (vi.unstubAllEnvs(), proxy.close()));
  const gateway = await gatewayTo({ url: 'http://upstream.test/v1' });
  expect([(await gateway.send(chat.request())).text, asked]).toEqual([WHOLE, ['upstream.test']]);
});

describe('patterns in rename', () => {
  const rename = { 'claude-*': 'vendor/claude-*', 'claude-old': 'legacy', '*-mini-*': 'small-*/*', 'any-*': 'one' };

  test.each([
    ['claude-4', 'vendor/claude-4'],
    ['claude-old', 'legacy'],
    ['gpt-mini-$&', 'small-gpt/$&'],
    ['any-thing', 'one'],
  ])('route %s and send it as %s', async (model, sent) => {
    const { servedBy, main } = await gatewayOver({ main: { models: ['vendor/*'], rename }, other: {} });
    expect([await servedBy(chat.request({ model })), main.requests[0].json().model]).toEqual(['main', sent]);
    expect(await servedBy(chat.request({ model: 'gpt' }))).toBe('other');
  });

  test("list an upstream's models under the client's names", async () => {
    const script = answers(200, { data: ['vendor/claude-4', 'one', 'hidden'].map((id) => ({ id })) });
    const { gateway } = await gatewayOver({ main: { models: ['own'], rename, script } });
    const { data } = (await gateway.send({ path: '/v1/models' })).json();
    expect(data.map(({ id }) => id)).toEqual(['own', 'claude-4', 'claude-old']);
  });

  test('put no dot segment in a path', () => {
    expect(renameInPath('/deployments/x-../embeddings', '..')).toBe('/deployments/x-../embeddings');
  });
});

test.each(['主线路', 'основной', 'मुख्य', 'پیش‌فرض'])('an upstream and a client may be called %s', async (name) => {
  const { gateway, servedBy } = await gatewayOver({ [name]: SECRET }, { clients: [{ name, key: 'app-key' }] });
  for (const stream of [true, false]) {
    const request = withHeaders(chat.request({ stream }), { authorization: 'Bearer app-key' });
    expect(await servedBy(request)).toBe(encodeURIComponent(name));
  }
  expect(await gateway.record()).toMatchObject({ upstream: name, client: name });
  expect(await gateway.metrics()).toContain(`upstream="${name}"`);
});

test.each([
  [true, 'backup'],
  [false, 'main'],
])('after a response with store: %s, a call that names it goes to %s', async (store, next) => {
  const { servedBy } = await gatewayOver({ main: { script: [answers(500, {}), healthy] }, backup: {} });
  expect(await servedBy(responses.request({ store }))).toBe('backup');
  expect(await servedBy(responses.request({ previous_response_id: 'resp_1' }))).toBe(next);
});
