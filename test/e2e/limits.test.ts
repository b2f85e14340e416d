import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { fails, gatewayOver, healthy } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT, WORDS } from '../support/scripts.ts';
import { eventually, steadyTime, until } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const KiB = 1024;
const sized = (bytes) => chat.request({ user: 'x'.repeat(bytes) });
const codeOf = (reply) => [reply.status, reply.json().error.code];

async function gauges(gateway) {
  const metrics = await gateway.metrics();
  const read = (name) => Number(new RegExp(`^streamward_${name} (\\S+)`, 'm').exec(metrics)[1]);
  return { streams: read('active_streams'), buffered: read('buffered_bytes') };
}

const expectIdle = (gateway) =>
  eventually(async () => expect(await gauges(gateway)).toEqual({ streams: 0, buffered: 0 }));

/** A bare connection, for requests that no HTTP client would send. `ended` gives all that came back. */
function connect({ url }, text) {
  const socket = net.connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  let received = '';
  socket.on('data', (chunk) => (received += chunk.toString())).write(text);
  onTestFinished(() => void socket.destroy());
  return { socket, ended: new Promise((resolve) => socket.on('close', () => resolve(received))) };
}

const head = (path, ...lines) => [`POST ${path} HTTP/1.1`, 'host: gateway', ...lines, '', ''].join('\r\n');

describe('limits', () => {
  test('body: a larger one gets a 413, declared or not, while uploads to other paths stream through', async () => {
    const { gateway, main } = await gatewayOver({ main: {} }, { limits: { body: '64KiB' } });
    expect((await gateway.send(sized(63 * KiB))).status).toBe(200);
    for (const headers of [{}, { 'transfer-encoding': 'chunked' }]) {
      expect(codeOf(await gateway.send({ ...sized(65 * KiB), headers }))).toEqual([413, 'request_too_large']);
    }
    expect((await gateway.send({ path: '/v1/files', body: Buffer.alloc(512 * KiB) })).status).toBe(200);
    expect(main.requests.map(({ url }) => url)).toEqual(['/v1/chat/completions', '/v1/files']);
    expect(main.requests[1].bytes).toHaveLength(512 * KiB);
    await expectIdle(gateway);
  });

  test('a body that limits.buffered could never admit gets a 413, not a 503 that asks for it again', async () => {
    const limits = { body: '1MiB', event: '1MiB', buffered: '1MiB' };
    const gateway = await gatewayTo(await startUpstream(healthy), { limits });
    expect(codeOf(await gateway.send(sized(900 * KiB)))).toEqual([413, 'request_too_large']);
  });

  test('a body is invited only if it can be taken', async () => {
    const { gateway } = await gatewayOver({ main: {} }, { limits: { body: '64KiB' } });
    const firstLine = async (length) => {
      const { socket } = connect(gateway, head('/v1/messages', 'expect: 100-continue', `content-length: ${length}`));
      return String(await once(socket, 'data')).slice(0, 12);
    };
    expect([await firstLine(10), await firstLine(65 * KiB)]).toEqual(['HTTP/1.1 100', 'HTTP/1.1 413']);
  });

  test('event: a larger one fails over before output, and is an error after it', async () => {
    const huge = chat.delta('x'.repeat(65 * KiB));
    const script = [streams(huge.slice(0, -2), HANG), streams(chat.begun(), huge, HANG)];
    const { gateway } = await gatewayOver({ main: { script }, backup: {} }, { limits: { event: '64KiB' } });
    expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
    expect(chat.read((await gateway.send(chat.request())).text)).toMatchObject({
      text: TEXT,
      error: { code: 'upstream_event_too_large' },
    });
    await expectIdle(gateway);
  });

  test('streams: one more gets a 503 until a place is free, and health checks still answer', async () => {
    const { gateway } = await gatewayOver(
      { main: { script: streams(chat.begun(), HANG) } },
      { limits: { streams: 2 } },
    );
    const [first] = await Promise.all([gateway.open(chat.request()), gateway.open(chat.request())]);
    const refused = await gateway.send(chat.request());
    expect([...codeOf(refused), refused.headers['retry-after']]).toEqual([503, 'gateway_overloaded', '1']);
    expect((await gateway.send({ path: '/healthz' })).status).toBe(200);
    first.leave();
    await gateway.record(1);
    expect((await gateway.open(chat.request())).status).toBe(200);
  });

  const SMALL = { limits: { body: '600KiB', event: '600KiB', buffered: '1MiB' } };

  test('buffered: a newcomer is refused before a live stream is harmed, and a flowing one holds nothing', async () => {
    const [begin, end] = [gate(), gate()];
    const script = [streams(begin, chat.begun(), end, chat.finish(), chat.marker), healthy];
    const { gateway, main } = await gatewayOver({ main: { script } }, SMALL);
    const live = gateway.open(sized(500 * KiB));
    await until(() => main.requests.length);
    const refused = await gateway.send(sized(500 * KiB));
    expect([...codeOf(refused), refused.headers['retry-after']]).toEqual([503, 'gateway_overloaded', '1']);
    begin.open();
    const reply = await live;
    expect((await gateway.send(sized(500 * KiB))).status).toBe(200);
    end.open();
    expect((await reply.finish()).text).toBe(chat.whole().join(''));
    await expectIdle(gateway);
  });

  test('buffered: the stream whose unfinished event overfills it gets the error', async () => {
    const tail = chat.delta('x'.repeat(550 * KiB)).slice(0, -2);
    const { gateway } = await gatewayOver({ main: { script: streams(chat.begun(), tail, HANG) } }, SMALL);
    const replies = await Promise.all([gateway.open(chat.request()), gateway.open(chat.request())]);
    const ended = await Promise.race(replies.map((reply) => reply.finish()));
    expect(chat.read(ended.text)).toMatchObject({ text: TEXT, error: { code: 'gateway_overloaded' } });
    expect((await gauges(gateway)).streams).toBe(1);
  });

  test('an upload that stops gets a 408, or on other paths loses its connection', async () => {
    const { gateway } = await gatewayOver({ main: {} }, { timeouts: { client: '60ms' } });
    const stalled = (path) => connect(gateway, `${head(path, 'content-length: 100')}{"model":`).ended;
    const [call, file] = await Promise.all([stalled('/v1/chat/completions'), stalled('/v1/files')]);
    expect([call, file]).toEqual([expect.stringMatching(/^HTTP\/1.1 408 .*upload_timeout/s), '']);
    await gateway.record(1);
    await expectIdle(gateway);
  });

  test("timeouts.client is not the upstream's clock", async () => {
    const script = streams(120, chat.begun(), 120, chat.finish(), chat.marker);
    const { gateway } = await gatewayOver({ main: { script } }, { timeouts: { client: '60ms' } });
    const replies = await Promise.all([chat.request(), { path: '/v1/other', body: {} }].map(gateway.send));
    for (const reply of replies) expect(reply.text).toBe(chat.whole().join(''));
  });

  test('every way of ending gives back its bytes and its place', async () => {
    const script = [
      streams(chat.begun(), 'data: {"half', CLOSE),
      fails(400),
      answers(200, '<html>'),
      streams(chat.begun(), 'data: {"half', HANG),
    ];
    const { gateway } = await gatewayOver({ main: { script } }, { retry: { attempts: 1 } });
    for (let index = 0; index < 3; index++) await gateway.send(sized(KiB));
    const live = await gateway.open(sized(KiB));
    const { socket } = connect(gateway, `${head('/v1/messages', 'content-length: 9999')}${' '.repeat(5000)}`);
    await eventually(async () => expect(await gauges(gateway)).toEqual({ streams: 1, buffered: 5012 }));
    socket.destroy();
    live.leave();
    await gateway.send({ path: '/v1/messages', body: '{"model":"a","model":"b"}' });
    await expectIdle(gateway);
  });
});

describe('reload and drain', () => {
  function keptAlive() {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    onTestFinished(() => agent.destroy());
    return agent;
  }

  test('neither cuts any of 200 live streams', async () => {
    const [reloaded, draining] = [gate(), gate()];
    const script = (response, { headers }) => {
      const events = EVERY_WIRE[headers['x-wire']].whole();
      const cut = EVERY_WIRE[headers['x-wire']].begun(WORDS.slice(0, 1)).length;
      return streams(
        events.slice(0, cut).join(''),
        reloaded,
        events[cut],
        draining,
        events.slice(cut + 1).join(''),
      )(response);
    };
    const { gateway, servedBy, listed } = await gatewayOver({ old: { script }, next: {} });
    const live = await Promise.all(
      Array.from({ length: 200 }, (_, index) => {
        const request = EVERY_WIRE[index % 4].request();
        return gateway.open({ ...request, headers: { ...request.headers, 'x-wire': index % 4 } });
      }),
    );
    expect((await gauges(gateway)).streams).toBe(200);

    gateway.reload({ upstreams: [listed[1]], timeouts: { idle: '10s' }, limits: { streams: 201 } });
    expect(await servedBy(chat.request())).toBe('next');
    reloaded.open();
    await Promise.all(live.map((reply) => reply.until('世界')));

    const drained = gateway.drain();
    expect((await fetch(`${gateway.adminUrl}/readyz`)).status).toBe(503);
    await eventually(() => expect(gateway.send({ path: '/healthz' })).rejects.toMatchObject({ code: 'ECONNREFUSED' }));
    draining.open();
    for (const [index, reply] of live.entries()) {
      expect(await reply.finish()).toMatchObject({ text: EVERY_WIRE[index % 4].whole().join(''), aborted: false });
    }
    await drained;
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(Array(201).fill('complete'));
  });

  test('a request on an open connection is served, with connection: close', async () => {
    steadyTime();
    const agent = keptAlive();
    const { gateway } = await gatewayOver({ main: {} });
    const before = await gateway.send({ ...chat.request(), agent });
    expect(before.headers).toMatchObject({ connection: 'keep-alive', 'keep-alive': 'timeout=620' });
    const drained = gateway.drain();
    expect(await gateway.send({ ...chat.request(), agent })).toMatchObject({
      text: chat.whole().join(''),
      headers: { connection: 'close' },
    });
    await drained;
  });

  test('so is one that arrives while the process stalls, after a stream that outlasted the lull', async () => {
    steadyTime();
    const rest = gate();
    const { gateway } = await gatewayOver({ main: { script: streams(chat.whole(), rest) } });
    // A bare socket, since an http.Agent destroys a pooled one on which anything arrives.
    const body = JSON.stringify(chat.request().body);
    const { socket } = connect(gateway, head('/v1/chat/completions', `content-length: ${body.length}`) + body);
    await once(socket, 'data');
    const drained = gateway.drain();
    setTimeout(() => rest.open(), 300);
    await gateway.record();
    await new Promise((resolve) => setTimeout(resolve, 50));
    const answered = once(socket, 'data');
    socket.write('GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n');
    vi.advanceTimersByTime(500);
    expect(String(await answered)).toMatch(/^HTTP\/1.1 200 /);
    await drained;
  });

  test('at the deadline, whatever is left ends with gateway_shutdown', async () => {
    const script = (response, { url, bytes }) => {
      const wire = EVERY_WIRE.find((each) => each.request().path === url);
      return bytes.includes('silent') ? HANG() : streams(wire.begun(), HANG)(response);
    };
    const { gateway, main } = await gatewayOver({ main: { script } }, { timeouts: { drain: '30ms' } });
    const upload = connect(gateway, `${head('/v1/messages', 'content-length: 100')}{"model":`);
    const holding = gateway.send(chat.request({ model: 'silent' }));
    const flowing = await Promise.all(EVERY_WIRE.map((wire) => gateway.open(wire.request())));
    await until(() => main.requests.length === 5);
    await gateway.drain();
    expect(codeOf(await holding)).toEqual([503, 'gateway_shutdown']);
    expect(await upload.ended).toMatch(/^HTTP\/1.1 503 .*gateway_shutdown/s);
    for (const [index, reply] of flowing.entries()) {
      expect((await reply.finish()).aborted).toBe(false);
      expect(EVERY_WIRE[index].read(reply.text)).toMatchObject({
        text: TEXT,
        error: { message: expect.stringMatching(/^gateway_shutdown: /) },
      });
    }
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(Array(6).fill('shutdown'));
  });

  test('a WebSocket upgrade gets a 426 at once', async () => {
    const { gateway } = await gatewayOver({ main: {} });
    const headers = { connection: 'upgrade', upgrade: 'websocket' };
    expect((await gateway.send({ path: '/v1/responses', headers })).status).toBe(426);
  });
});

test("what waits in a slow client's socket counts against limits.buffered, until it is read", async () => {
  const gateway = await gatewayTo(await startUpstream(streams(chat.whole(['x'.repeat(16 * KiB * KiB)]))));
  const buffered = async () => Number(/^streamward_buffered_bytes (.*)$/m.exec(await gateway.metrics())[1]);
  const reply = await gateway.open(chat.request());
  expect(await buffered()).toBeGreaterThan(KiB * KiB);
  await reply.finish();
  await until(async () => (await buffered()) === 0);
});

test('an answer that begins before its upload ends is not left on the clock of the upload', async () => {
  const upstream = await startUpstream(() => {});
  upstream.server.on('request', (request, response) => {
    response.write('early ');
    request.on('end', () => setTimeout(() => response.end('late'), 1700));
  });
  // A socket's timeout keeps real time, and this one runs until the upload ends.
  const gateway = await gatewayTo(upstream, { timeouts: { client: '1500ms' } });
  const request = http.request(`${gateway.url}/v1/files`, { method: 'POST', agent: false });
  request.write('part');
  const [response] = await once(request, 'response');
  request.end();
  expect((await response.toArray()).join('')).toBe('early late');
});

test('a client that sends its whole body before it reads gets its refusal, even with connection: close', async () => {
  const gateway = await gatewayTo(await startUpstream(streams(chat.whole())), { limits: { body: '1MiB' } });
  const body = Buffer.alloc(24 * KiB * KiB, ' ');
  const socket = net.connect(Number(new URL(gateway.url).port), '127.0.0.1').pause();
  socket.write(
    `POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: ${body.length}\r\n\r\n`,
  );
  await new Promise((resolve, reject) => socket.on('error', reject).write(body, resolve));
  expect((await socket.toArray()).join('')).toMatch(/^HTTP\/1.1 413 .*request_too_large/s);
});

test('JSON that nests without reason is refused in a request, and passed on unparsed in an event', async () => {
  const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
  const events = [...chat.begun(), `data: {"choices":${nested(200_000)}}\n\n`, ...chat.finish(), chat.marker];
  const gateway = await gatewayTo(await startUpstream(streams(events)));
  const asking = (depth) => ({ ...chat.request(), body: `{"model":"m","stream":true,"messages":${nested(depth)}}` });
  expect((await gateway.send(asking(999))).text).toBe(events.join(''));
  expect(await gateway.record()).toMatchObject({ outcome: 'complete', unparsed_events: 1 });
  expect(codeOf(await gateway.send(asking(1000)))).toEqual([400, 'bad_request']);
});

test('a small answer that nests too deep to be written out again is a failed attempt, not a fault of ours', async () => {
  const deep = '['.repeat(20_000) + ']'.repeat(20_000);
  const body = JSON.stringify({ ...chat.answer('Hi'), usage: '?' }).replace('"?"', `{"x":${deep}}`);
  const gateway = await gatewayTo(await startUpstream(answers(200, body)), { retry: { attempts: 1 } });
  expect((await gateway.send(chat.request())).status).toBe(502);
  expect((await gateway.record()).attempts).toMatchObject([{ cause: 'bad_body' }]);
});

test('an uploader gets its refusal during a drain too, when it is we who close the connection', async () => {
  steadyTime();
  const gateway = await gatewayTo(await startUpstream(streams(chat.whole())), { limits: { body: '1MiB' } });
  const socket = net.connect(Number(new URL(gateway.url).port), '127.0.0.1');
  socket.write('GET /v1/../ HTTP/1.1\r\nhost: a\r\n\r\n');
  await once(socket, 'data');
  const drained = gateway.drain();
  const body = Buffer.alloc(24 * KiB * KiB, ' ');
  socket.pause().write(head('/v1/chat/completions', `content-length: ${body.length}`));
  await new Promise((resolve, reject) =>
    socket.on('error', reject).write(body, (error) => (error ? reject(error) : resolve())),
  );
  expect((await socket.toArray()).join('')).toMatch(/^HTTP\/1.1 413 .*request_too_large/s);
  await drained;
});

test('an answer that waits for the rest of an upload does so only for timeouts.client', async () => {
  const gateway = await gatewayTo(await startUpstream(), { cors: ['*'], timeouts: { client: '50ms' } });
  const preflight = ['origin: https://app.example', 'access-control-request-method: POST'];
  const request = head('/v1/chat/completions', ...preflight, 'connection: close', 'content-length: 10');
  const { socket } = connect(gateway, request.replace('POST', 'OPTIONS'));
  await until(() => socket.destroyed);
  expect(await gateway.record()).toMatchObject({ status: 204 });
});

test.each([
  ['before the finish', (huge) => [huge, ...chat.finish(), chat.marker], 'complete'],
  ['as an unclosed tail', (huge) => [huge.trimEnd()], 'truncated'],
])('a delta with millions of escapes is passed on %s', async (_where, rest, outcome) => {
  const lines = 6_000_000;
  const huge = chat.delta('\n'.repeat(lines));
  const gateway = await gatewayTo(await startUpstream(streams([...chat.begun(['a', 'b']), ...rest(huge)])));
  expect((await gateway.send(chat.request())).text.includes(huge)).toBe(true);
  // Only the first 4 MiB of an event's text are read, and each of these characters takes two bytes.
  expect(await gateway.record()).toMatchObject({ outcome, chars: expect.closeTo(2 * 1024 * 1024, -3) });
});
