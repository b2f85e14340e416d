import { createHash } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import zlib from 'node:zlib';
import { describe, expect, onTestFinished, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const WHOLE = chat.whole().join('');
/** Bytes of every value, the same on every run. */
const noise = (outputLength, seed) => createHash('shake128', { outputLength }).update(seed).digest();

async function proxy(script, config) {
  const upstream = await startUpstream(...[script].flat());
  return { upstream, gateway: await gatewayTo(upstream, config) };
}

/** A client that writes HTTP by hand. */
function connect(gateway, bytes) {
  const socket = net.connect(new URL(gateway.url).port, '127.0.0.1').setEncoding('utf8');
  onTestFinished(() => void socket.destroy());
  const client = { socket, text: '', error: undefined, closed: new Promise((resolve) => socket.on('close', resolve)) };
  socket.on('data', (text) => (client.text += text)).on('error', (error) => (client.error = error.code));
  socket.write(bytes);
  return client;
}

function post({ path, body }, version = '1.1', more = '') {
  const json = JSON.stringify(body);
  return `POST ${path} HTTP/${version}\r\nhost: x\r\n${more}content-length: ${Buffer.byteLength(json)}\r\n\r\n${json}`;
}

describe('other paths', () => {
  test('every method goes up with its query and body, and the answer comes back as it is', async () => {
    const download = noise(200_000, 'download');
    const { upstream, gateway } = await proxy(answers(201, download, { 'content-length': download.length }));
    for (const method of ['GET', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', 'PROPFIND']) {
      const body = noise(100, method);
      const headers = { 'content-type': 'no type at all', 'content-length': 100 };
      const reply = await gateway.send({ method, path: '/v1/files/a%2Fb?x=%20&x=+&y', body, headers });
      expect(upstream.requests.at(-1)).toMatchObject({ method, url: '/v1/files/a%2Fb?x=%20&x=+&y', bytes: body });
      expect([reply.status, reply.headers['content-length'], reply.bytes.equals(download)]).toEqual([
        201,
        '200000',
        true,
      ]);
    }
    expect(await gateway.record()).toMatchObject({ wire: 'opaque', outcome: 'complete', path: '/v1/files/a%2Fb' });
  });

  test('an upload goes up as it comes, past limits.body', async () => {
    const { upstream, gateway } = await proxy(answers(200, 'kept'), { limits: { body: '4KiB' } });
    const arriving = once(upstream.server, 'request');
    const request = http.request(`${gateway.url}/v1/files`, { method: 'POST', headers: { expect: '100-continue' } });
    await once(request, 'continue');
    request.write('start');
    await arriving;
    const [reply] = await once(request.end(Buffer.alloc(1_000_000)), 'response');
    expect([await textOf(reply), upstream.requests[0].bytes.length]).toEqual(['kept', 1_000_005]);
  });

  test('an upload that the upstream refuses part-way gets that refusal', async () => {
    const { upstream, gateway } = await proxy(HANG);
    upstream.server.on('request', (_, response) => answers(413, 'too big')(response));
    const client = connect(gateway, 'POST /v1/files HTTP/1.1\r\nhost: x\r\ncontent-length: 9999\r\n\r\nstart');
    await until(() => client.text.endsWith('too big'));
    expect(client.text).toMatch(/^HTTP\/1.1 413/);
  });

  test('a compressed download is left compressed', async () => {
    const packed = zlib.gzipSync('file');
    const { gateway } = await proxy(answers(200, packed, { 'content-encoding': 'gzip' }));
    const reply = await gateway.send({ path: '/v1/files/f/content' });
    expect(reply).toMatchObject({ bytes: packed, headers: { 'content-encoding': 'gzip' } });
  });

  test('an event stream gets heartbeats between its events, and no ending of ours', async () => {
    const seen = gate();
    const { gateway } = await proxy(streams('data: a\n\ndata: ', seen, 'b\n\nlast'), { heartbeat: '5ms' });
    const reply = await (await gateway.open({ path: '/v1/events' })).until('data: a\n\n: keep-alive\n\n');
    seen.open();
    expect((await reply.finish()).text.replaceAll(': keep-alive\n\n', '')).toBe('data: a\n\ndata: b\n\nlast');
    expect(reply).toMatchObject({ aborted: false, headers: { 'x-accel-buffering': 'no' } });
  });

  test.each([
    ['an event stream', SSE],
    ['a chunked download', {}],
    ['a download of known length', { 'content-length': 99 }],
  ])('a cut in %s aborts the connection', async (_name, headers) => {
    const { gateway } = await proxy((response) =>
      response.writeHead(200, headers).write('data: a\n\n', () => CLOSE(response)),
    );
    expect(await gateway.send({ path: '/v1/thing' })).toMatchObject({ text: 'data: a\n\n', aborted: true });
    expect((await gateway.record()).outcome).toBe('truncated');
  });

  test.each([
    ['HEAD', 200, { 'content-length': '1234' }],
    ['HEAD', 200, SSE],
    ['HEAD', 404, { 'content-length': '1234' }],
    ['DELETE', 204, {}],
    ['GET', 304, { etag: '"a"' }],
    ['GET', 304, { 'content-length': '1234' }],
  ])('%s answered %i with %j has no body, and the connection serves the next', async (method, status, headers) => {
    const { gateway } = await proxy([answers(status, undefined, headers), answers(200, 'next')]);
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    const reply = await gateway.send({ method, path: '/v1/files/f', agent });
    expect(reply).toMatchObject({ status, headers, text: '', aborted: false });
    expect((await gateway.record()).attempts).toMatchObject([{ status, cause: status === 404 ? 'status' : null }]);
    expect((await gateway.send({ path: '/v1/files', agent })).text).toBe('next');
  });

  test.each([{ path: '/v1/files/f/content' }, chat.request()])(
    'a redirect from $path to another origin is passed on',
    async (request) => {
      const { upstream, gateway } = await proxy(answers(307, 'moved', { location: 'https://other.example/' }));
      expect(await gateway.send(request)).toMatchObject({
        status: 307,
        text: 'moved',
        headers: { location: 'https://other.example/' },
      });
      expect(upstream.requests).toHaveLength(1);
    },
  );
});

describe('headers', () => {
  test("going up lose only the hop's own, the client's address and cookies, and ours", async () => {
    const { upstream, gateway } = await proxy(streams(WHOLE));
    const kept = { authorization: 'Bearer k', 'anthropic-beta': 'b', 'user-agent': 'app' };
    const names = [
      'cookie',
      'cf-ray',
      'x-forwarded-for',
      'forwarded',
      'x-real-ip',
      'proxy-authorization',
      'te',
      'x-hop',
    ];
    const dropped = Object.fromEntries([...names, 'x-streamward-note'].map((name) => [name, 'a']));
    const headers = { ...kept, ...dropped, connection: 'X-Hop, upgrade', upgrade: 'h2c', expect: '100-continue' };
    const body = Buffer.from('{ "stream":true, "seed": 12345678901234567890,\n"__proto__": 1.0, "model":"m" }');
    expect((await gateway.send({ path: '/v1/chat/completions', body, headers })).text).toBe(WHOLE);
    expect(upstream.requests[0].bytes).toEqual(body);
    expect(upstream.requests[0].headers).toEqual({
      ...kept,
      host: new URL(upstream.url).host,
      connection: 'keep-alive',
      'accept-encoding': 'identity',
      'content-length': String(body.length),
    });
  });

  test.each([
    ['a stream', chat.request(), 200, WHOLE],
    ['an answer', chat.request({ stream: false }), 200, JSON.stringify(chat.answer('a'))],
    ['an error', chat.request(), 400, '{}'],
    ['a download', { path: '/v1/files/f/content' }, 200, 'file'],
  ])('coming down with %s likewise', async (_name, request, status, body) => {
    const kept = {
      'x-request-id': 'req_1',
      'x-ratelimit-remaining-tokens': '9',
      'x-name': Buffer.from('文件').toString('latin1'),
    };
    const dropped = ['set-cookie', 'cf-ray', 'x-hop', 'access-control-allow-origin', 'x-streamward-request-id'];
    const { gateway } = await proxy((response) => {
      response.writeEarlyHints({ link: '</a>; rel=preload' });
      const headers = { ...kept, ...Object.fromEntries(dropped.map((name) => [name, 'theirs'])), connection: 'x-hop' };
      response.writeHead(status, { ...headers, 'x-twice': ['a', 'b'] }).end(Buffer.from(body));
    });
    const reply = await gateway.send(request);
    expect(reply).toMatchObject({
      status,
      text: body,
      headers: { ...kept, 'x-twice': 'a, b', 'x-streamward-upstream': 'main' },
    });
    expect(JSON.stringify(reply.headers)).not.toContain('theirs');
    expect((await gateway.record()).attempts[0].upstream_request_id).toBe('req_1');
  });
});

test.each([0, 10])("a header's bytes beyond ASCII come down unchanged, with the body %i ms behind", async (delay) => {
  const header = 'content-disposition: attachment; filename="文件.txt"\r\n';
  const { gateway } = await proxy(({ socket }) => {
    socket.write(`HTTP/1.1 200 OK\r\ncontent-length: 4\r\n${header}\r\n${delay ? '' : 'file'}`);
    if (delay) setTimeout(() => socket.write('file'), delay);
  });
  const client = connect(gateway, 'GET /v1/files/f/content HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n');
  await client.closed;
  expect(client.text).toContain(header);
});

describe('targets', () => {
  test("an upstream's URL is joined as an SDK would join it", async () => {
    const { upstream, gateway } = await proxy(answers(200, {}));
    for (const [base, asked, expected] of [
      ['', '/v1/chat/completions', '/v1/chat/completions'],
      ['/v1/', '/v1/chat/completions', '/v1/chat/completions'],
      ['/v1', '/chat/completions', '/v1/chat/completions'],
      ['/v1', '/v1/v1/messages?beta=true', '/v1/messages?beta=true'],
      ['/v1', '/v1beta/models/g:generateContent', '/v1beta/models/g:generateContent'],
      ['/v1', '/v1/v1beta/models/g:generateContent', '/v1beta/models/g:generateContent'],
      ['/api/paas/v4', '/v1/chat/completions', '/api/paas/v4/chat/completions'],
      ['/v1beta/openai', '/v1/embeddings', '/v1beta/openai/embeddings'],
      ['/anthropic', '/v1/messages', '/anthropic/v1/messages'],
      ['/openai/v1?api-version=1', '/v1/responses?a=b', '/openai/v1/responses?api-version=1&a=b'],
    ]) {
      gateway.reload({ upstreams: [{ name: 'main', url: upstream.origin + base }] });
      await gateway.send({ path: asked, body: { model: 'm' } });
      expect([base, upstream.requests.pop().url]).toEqual([base, expected]);
    }
  });

  test('a dot segment gets 400, however it is written', async () => {
    const { upstream, gateway } = await proxy(answers(200, 'ok'));
    for (const rest of [
      '../a',
      './a',
      'a/..',
      '%2e%2E/a',
      '.%2e%2fa',
      '%252e%252e/a',
      '..;/a',
      '..\\a',
      'a%5c..%5cb',
      '%zz',
    ]) {
      const reply = await gateway.send({ path: `/v1/${rest}` });
      expect([rest, reply.status, reply.json().error.code]).toEqual([rest, 400, 'bad_request']);
    }
    expect(upstream.requests).toEqual([]);
    expect((await gateway.send({ path: '/v1/files/..a/b..?next=/../' })).text).toBe('ok');
  });

  test('a WebSocket upgrade gets 426 at once', async () => {
    const { gateway } = await proxy(HANG);
    const reply = await gateway.send({
      path: '/v1/responses',
      headers: { connection: 'Upgrade', upgrade: 'WebSocket' },
    });
    expect([reply.status, reply.json().error.code]).toEqual([426, 'websocket_unsupported']);
  });
});

describe('old and eager clients', () => {
  test('HTTP/1.0 gets a stream with no chunk framing', async () => {
    const { gateway } = await proxy(streams(chat.whole().map((event) => [event, 1])));
    const client = connect(gateway, post(chat.request(), '1.0'));
    await client.closed;
    expect([client.text.split('\r\n\r\n')[1], client.error]).toEqual([WHOLE, undefined]);
  });

  test('HTTP/1.0 is shown a cut download by a reset', async () => {
    const seen = gate();
    const { gateway } = await proxy((response) => response.write('part', () => seen.then(() => CLOSE(response))));
    const client = connect(gateway, 'GET /v1/files/f/content HTTP/1.0\r\n\r\n');
    await until(() => client.text.endsWith('part'));
    seen.open();
    await client.closed;
    expect(client.error).toBe('ECONNRESET');
  });

  test('pipelined streams come in order, each framed whole', async () => {
    const [secondBegun, firstRead] = [gate(), gate()];
    const scripts = {
      a: streams(chat.delta('a1'), secondBegun, 10, chat.delta('a2'), chat.finish()),
      b: streams(chat.delta('b1'), 2, chat.delta('b2'), secondBegun.open, firstRead, chat.delta('b3'), chat.finish()),
    };
    const { gateway } = await proxy((response, request) => scripts[request.json().model](response));
    const client = connect(
      gateway,
      post(chat.request({ model: 'a' })) + post(chat.request({ model: 'b' }), '1.1', 'connection: close\r\n'),
    );
    await until(() => client.text.includes('b2'));
    firstRead.open();
    await client.closed;
    const bodies = client.text.split(/HTTP\/1.1 200 OK[^]*?\r\n\r\n/).slice(1);
    const unchunked = (body) =>
      body.replace(/([\da-f]+)\r\n([^\r]*)\r\n/gy, (_, size, chunk) =>
        parseInt(size, 16) === chunk.length ? chunk : '?',
      );
    const events = (...words) => chat.whole(words).slice(1).join('');
    expect(bodies.map(unchunked)).toEqual([events('a1', 'a2'), events('b1', 'b2', 'b3')]);
  });

  test('a pipelining client that leaves ends all its attempts', async () => {
    const { upstream, gateway } = await proxy(streams(chat.begun(), HANG));
    const client = connect(gateway, post(chat.request()).repeat(3));
    await until(() => upstream.requests.length === 3);
    client.socket.destroy();
    await Promise.all(upstream.requests.map(({ closed }) => closed));
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(Array(3).fill('client_gone'));
  });
});

describe('a client that leaves', () => {
  test.each([
    ['before the headers', HANG, {}, 499],
    ['during the preamble', streams(chat.preamble, HANG), {}, 499],
    ['during heartbeats', HANG, { heartbeat: '5ms' }, 200],
    ['inside a JSON answer', (response) => response.write('{"id":'), {}, 499],
  ])('%s aborts the attempt', async (_name, script, config, status) => {
    const { upstream, gateway } = await proxy(script, config);
    const client = connect(gateway, post(chat.request()));
    await until(() => upstream.requests[0] && (status === 499 || client.text));
    client.socket.destroy();
    await upstream.requests[0].closed;
    expect(gateway.records).toMatchObject([{ status, outcome: 'client_gone', attempts: [{ outcome: 'client_gone' }] }]);
  });

  test('between attempts causes no more', async () => {
    steadyTime();
    const { upstream, gateway } = await proxy(answers(503, {}, { 'retry-after': '3' }), { heartbeat: '50ms' });
    (await gateway.open(chat.request())).leave();
    expect((await gateway.record()).outcome).toBe('client_gone');
    expect(upstream.requests).toHaveLength(1);
  });

  test('during its upload is recorded, and one that stalls there gets 408', async () => {
    const { upstream, gateway } = await proxy(HANG);
    const part = post(chat.request()).slice(0, -5);
    connect(gateway, part).socket.end();
    expect(await gateway.record()).toMatchObject({ status: 499, outcome: 'client_gone' });
    gateway.reload({ upstreams: [{ name: 'main', url: upstream.url }], timeouts: { client: '50ms' } });
    const stalled = connect(gateway, part);
    await stalled.closed;
    expect(stalled.text).toMatch(/^HTTP\/1.1 408[^]*upload_timeout/);
    expect(upstream.requests).toEqual([]);
  });
});

describe('a slow reader', () => {
  const EVENT = chat.delta('a'.repeat(60_000));
  /** Several times what the kernel buffers of two connections hold. */
  const TOTAL = 40_000_000;
  const COUNT = Math.ceil(TOTAL / EVENT.length);

  /** Writes as fast as it may. `stalled` resolves when it has been kept waiting for a while. */
  function flood(headers = SSE, raw = false) {
    const state = { written: 0, stalled: gate() };
    state.script = async (response) => {
      const out = raw ? response.socket : response.writeHead(200, headers);
      if (raw) out.write('HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n');
      for (; state.written < COUNT && !out.destroyed; state.written++) {
        const timer = setTimeout(() => state.stalled.open(), 150);
        await new Promise((resolve) => out.write(EVENT, resolve));
        clearTimeout(timer);
      }
      state.stalled.open();
      out.end(chat.finish()[0] + chat.marker);
    };
    return state;
  }

  test.each([
    ['a stream', chat.request(), false],
    ['a stream that ends by closing', chat.request(), true],
    ['a download', { path: '/v1/files/f/content' }, true],
  ])('of %s pauses the upstream, and loses nothing', async (_name, request, raw) => {
    const source = flood(SSE, raw);
    const { gateway } = await proxy(source.script);
    const reply = await gateway.open(request);
    await source.stalled;
    expect(source.written).toBeLessThan(COUNT * 0.75);
    await reply.finish();
    expect([reply.aborted, reply.bytes.length]).toEqual([
      false,
      COUNT * EVENT.length + (chat.finish()[0] + chat.marker).length,
    ]);
    expect((await gateway.record()).outcome).toBe('complete');
  });

  test('pauses a compressed stream too, whose upstream has long finished', async () => {
    const packed = zlib.gzipSync(EVENT.repeat(COUNT) + chat.finish()[0], { level: 1 });
    const { gateway } = await proxy(answers(200, packed, { ...SSE, 'content-encoding': 'gzip' }), {
      timeouts: { client: '100ms' },
    });
    await gateway.open(chat.request());
    const record = await gateway.record();
    expect([record.outcome, record.chars < TOTAL / 2]).toEqual(['client_gone', true]);
  });

  test('that reads nothing for timeouts.client is dropped, with its attempt', async () => {
    const { upstream, gateway } = await proxy(flood().script, { timeouts: { client: '100ms' } });
    const reply = await gateway.open(chat.request());
    await upstream.requests[0].closed;
    expect(await gateway.record()).toMatchObject({ status: 200, outcome: 'client_gone' });
    expect((await reply.finish()).aborted).toBe(true);
  });

  test('is dropped even if its response was blocked while it waited in a pipeline', async () => {
    const source = flood();
    const first = streams(chat.begun(), source.stalled, chat.finish());
    const script = (response, request) => (request.json().model === 'a' ? first : source.script)(response);
    const { gateway } = await proxy(script, { timeouts: { client: '100ms' } });
    connect(gateway, post(chat.request({ model: 'a' })) + post(chat.request())).socket.pause();
    expect((await gateway.record(1)).outcome).toBe('client_gone');
  });

  test('timeouts.client does not limit a silent upstream', async () => {
    const slow = (response) => sleep(150).then(() => answers(200, chat.answer('a'))(response));
    const { gateway } = await proxy(slow, { timeouts: { client: '40ms' } });
    expect((await gateway.send(chat.request({ stream: false }))).status).toBe(200);
  });
});
