import { describe, expect, test } from 'vitest';
import { fails, fakeClock, gatewayOver, healthy, withHeaders } from '../support/routes.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { answers, CLOSE, HANG, RESET, streams } from '../support/upstream.ts';

const { chat, responses, messages, gemini } = SCRIPTS;
const OURS = { key: 'sk-of-the-gateway' };
const AT_ONCE = { 'retry-after-ms': '0' };
const BLANK = streams(chat.blank());

const tries = async (gateway, index = 0) => (await gateway.record(index)).attempts.map(({ upstream }) => upstream);

async function repeat(times, step) {
  const results = [];
  for (let index = 0; index < times; index++) results.push(await step(index));
  return results;
}

describe('retries', () => {
  test.each([
    ['a backoff', 250, {}],
    ['its retry-after-ms', 60, { 'retry-after-ms': '60', 'retry-after': '60' }],
  ])('a lone upstream gets a second try after %s', async (_name, least, headers) => {
    const { gateway } = await gatewayOver(
      { main: { script: [fails(429, headers), healthy] } },
      { retry: { max_wait: '250ms' } },
    );
    expect(chat.read((await gateway.send(chat.request())).text).text).toBe(TEXT);
    expect((await gateway.record()).duration_ms).toBeGreaterThanOrEqual(least);
  });

  test.each([
    ['a Retry-After above max_wait', { 'retry-after': '6' }],
    ['a date as far off', { date: 'Thu, 01 Jan 2026 00:00:00 GMT', 'retry-after': 'Thu, 01 Jan 2026 00:01:00 GMT' }],
    ['x-should-retry: false', { 'x-should-retry': 'false' }],
  ])('%s is passed on, with no second try', async (_name, headers) => {
    const { gateway, main } = await gatewayOver({ main: { script: fails(503, headers) } });
    expect(await gateway.send(chat.request())).toMatchObject({ status: 503, headers });
    expect(main.requests).toHaveLength(1);
  });

  test.each([
    [1, ['a']],
    [3, ['a', 'b', 'a']],
    [9, ['a', 'b', 'a', 'b']],
  ])('with %i attempts the tries are %j', async (attempts, expected) => {
    const down = { script: fails(503, AT_ONCE) };
    const { gateway } = await gatewayOver({ a: down, b: down }, { retry: { attempts } });
    expect((await gateway.send(chat.request())).status).toBe(503);
    expect(await tries(gateway)).toEqual(expected);
  });

  test('second tries stay under a fifth of the traffic, above a floor that refills', async () => {
    const clock = fakeClock();
    // A client's own rate limit opens no breaker, so only the allowance holds second tries back.
    const { gateway, main } = await gatewayOver({ main: { script: fails(429, AT_ONCE) } });
    await repeat(60, () => gateway.send(chat.request()));
    expect(main.requests.length - 60).toBeGreaterThanOrEqual(10 + 60 / 5 - 1);
    expect(main.requests.length - 60).toBeLessThanOrEqual(10 + 60 / 5);
    clock.skip(10_000);
    await gateway.send(chat.request());
    expect(await tries(gateway, 60)).toEqual(['main', 'main']);
  });

  test.each([400, 401, 403, 404, 409, 413, 422])("a %i to the client's own key returns at once", async (status) => {
    const { gateway, backup } = await gatewayOver({ main: { script: fails(status) }, backup: {} });
    expect(await gateway.send(chat.request())).toMatchObject({
      status,
      text: `{"error":{"message":"Status ${status}"}}`,
    });
    expect(backup.requests).toEqual([]);
  });

  test('a key of ours that is refused is not sent there again', async () => {
    const { gateway } = await gatewayOver({ main: { script: fails(401, AT_ONCE), ...OURS } }, { clients: 'open' });
    await gateway.send(chat.request());
    expect(await tries(gateway)).toEqual(['main']);
  });

  test('when a backup rejects what the first failed on, the first is reported', async () => {
    const { gateway } = await gatewayOver({ main: { script: fails(529) }, backup: { script: fails(404) } });
    const reply = await gateway.send(chat.request());
    expect(reply).toMatchObject({ status: 529, headers: { 'x-streamward-upstream': 'main' } });
    expect(await tries(gateway)).toEqual(['main', 'backup']);
  });

  test("a backup's refusal does not replace a blank answer", async () => {
    const { gateway } = await gatewayOver({ main: { script: BLANK }, backup: { script: fails(404) } });
    expect(await gateway.send(chat.request())).toMatchObject({ status: 200, text: chat.blank().join('') });
  });

  test('retry.blank: false passes the first blank answer on', async () => {
    const { gateway } = await gatewayOver({ main: { script: BLANK }, backup: {} }, { retry: { blank: false } });
    expect((await gateway.send(chat.request())).text).toBe(chat.blank().join(''));
  });

  test.each([
    ['embeddings', 2, { path: '/v1/embeddings', body: { model: 'm', input: 'a' } }],
    ['a token count', 2, { path: '/v1/messages/count_tokens', body: { model: 'm' } }],
    ['a GET', 2, { path: '/v1/files' }],
    ['a batch', 1, { path: '/v1/batches', body: { model: 'm' } }],
    ['a batch of messages', 1, { path: '/v1/messages/batches', body: { requests: [] } }],
    ['a file', 1, { path: '/v1/files', body: 'text' }],
    ['a deletion', 1, { path: '/v1/responses/resp_1', method: 'DELETE' }],
    ['a background response', 1, responses.request({ background: true })],
  ])('%s is sent %i time(s)', async (_name, times, request) => {
    const { gateway } = await gatewayOver({ main: { script: fails(503) }, backup: {} });
    expect((await gateway.send(request)).status).toBe(times === 1 ? 503 : 200);
    expect(await tries(gateway)).toHaveLength(times);
  });

  test('a client that leaves during the wait costs no second try', async () => {
    steadyTime();
    const { gateway, main } = await gatewayOver(
      { main: { script: fails(429, { 'retry-after': '4' }) } },
      { heartbeat: '40ms' },
    );
    (await gateway.open(chat.request())).leave();
    expect(await gateway.record()).toMatchObject({ outcome: 'client_gone', attempts: [{ upstream: 'main' }] });
    expect(main.requests).toHaveLength(1);
  });
});

describe('pooled connections', () => {
  const ONCE = { retry: { attempts: 1 } };

  // Closing on the request's arrival is how a close looks that crossed the request on the wire.
  test.each([
    ['closed', CLOSE],
    ['reset', RESET],
  ])('one that the upstream had %s costs nothing, and never opens a breaker', async (_name, drop) => {
    const used = new WeakSet();
    const script = (response, request) =>
      used.has(request.socket) ? drop(response) : healthy(response, request, used.add(request.socket));
    const { gateway } = await gatewayOver({ main: { script }, backup: {} }, ONCE);
    const replies = await repeat(12, () => gateway.send(chat.request()));
    for (const reply of replies) {
      expect(reply).toMatchObject({ text: chat.whole().join(''), headers: { 'x-streamward-upstream': 'main' } });
    }
    expect((await gateway.record(11)).attempts.map(({ cause }) => cause)).toEqual(['stale_connection', null]);
  });

  test.each(['', 'HTTP/1.1 200 O'])('a new one that breaks after %j is a real failure', async (bytes) => {
    const { gateway } = await gatewayOver({ main: { script: ({ socket }) => socket.end(bytes) } }, ONCE);
    expect((await gateway.send(chat.request())).status).toBe(502);
    expect((await gateway.record()).attempts).toMatchObject([{ cause: 'unreachable' }]);
  });

  test('a job never goes out on one', async () => {
    const { gateway, main } = await gatewayOver({ main: {} });
    await gateway.send(chat.request());
    await gateway.send(chat.request());
    await gateway.send({ path: '/v1/batches', body: {} });
    const [first, second, job] = main.requests.map(({ socket }) => socket);
    expect([second === first, job === first]).toEqual([true, false]);
  });
});

describe('breakers', () => {
  test('a primary that is down for a minute fails no request, gets only probes, and wins its traffic back', async () => {
    const clock = fakeClock();
    let second = 0;
    const reached = [];
    const script = (response, request) => {
      reached.push(second);
      return (second < 60 ? fails(503) : healthy)(response, request);
    };
    const { gateway } = await gatewayOver({ main: { script }, backup: {} });
    const served = [];
    for (; second < 90; second++) {
      const reply = await gateway.send(chat.request());
      expect(reply.text).toBe(chat.whole().join(''));
      served.push(reply.headers['x-streamward-upstream']);
      if (second === 30) expect(await gateway.metrics()).toContain('streamward_upstream_up{upstream="main"} 0');
      clock.skip(1000);
    }
    const probes = reached.filter((at) => at >= 5 && at < 60);
    expect(reached.slice(0, 5)).toEqual([0, 1, 2, 3, 4]);
    // Real time passes too, so a probe may come a little early.
    expect(probes.length).toBeOneOf([3, 4]);
    expect(served.slice(75)).toEqual(Array(15).fill('main'));
    expect(await gateway.metrics()).toContain('streamward_upstream_up{upstream="main"} 1');
  });

  test('five cuts in a row open one, for that model alone, and a whole answer resets the count', async () => {
    const cut = streams(chat.begun().join(''), CLOSE);
    const script = [cut, cut, cut, cut, healthy, cut, cut, cut, cut, cut, healthy];
    const { servedBy } = await gatewayOver({ main: { script }, backup: {} });
    let conversation = 0;
    const next = () => chat.request({ messages: [{ role: 'user', content: `Question ${conversation++}` }] });
    expect(await repeat(11, () => servedBy(next()))).toEqual([...Array(10).fill('main'), 'backup']);
    expect(await servedBy(chat.request({ model: 'other' }))).toBe('main');
  });

  test("one request probes at a time, and the probe's first output closes the breaker", async () => {
    const clock = fakeClock();
    let answer;
    const probe = (response) => (answer = () => streams(chat.begun(), HANG)(response));
    const script = [fails(503, { 'retry-after': '3600' }), probe, healthy];
    const { gateway, servedBy, main } = await gatewayOver({ main: { script }, backup: {} });
    await servedBy(chat.request());
    clock.skip(290_000);
    expect([await servedBy(chat.request()), main.requests.length]).toEqual(['backup', 1]);
    clock.skip(10_000);
    const probing = gateway.open(chat.request());
    await until(() => answer);
    expect(await servedBy(chat.request())).toBe('backup');
    answer();
    await probing;
    expect(await servedBy(chat.request())).toBe('main');
  });

  const impatient = withHeaders(chat.request(), { 'x-streamward-idle-timeout': '5ms' });
  test.each([
    ['bad key', fails(401), chat.request(), chat.request()],
    ['rate limit', fails(429, { 'retry-after': '60' }), chat.request(), chat.request()],
    ['bad request', fails(400), chat.request(), chat.request()],
    ['blank answers', BLANK, chat.request(), chat.request()],
    ['impatience', HANG, impatient, chat.request()],
    ['made-up model', fails(503), chat.request({ model: 'made-up' }), chat.request()],
    ['unsupported wire', fails(500), responses.request(), chat.request()],
    ['token counts', fails(500), { ...messages.request(), path: '/v1/messages/count_tokens' }, messages.request()],
    ['broken path', fails(500), { path: '/v1/broken' }, { path: '/v1/files' }],
  ])("one client's %s changes nothing for others", async (_name, fault, bad, good) => {
    const script = (response, request) => (request.headers['x-bad'] ? fault : healthy)(response, request);
    const { servedBy } = await gatewayOver({ main: { script }, backup: {} });
    await repeat(6, () => servedBy(withHeaders(bad, { 'x-bad': '1' })));
    expect(await servedBy(good)).toBe('main');
  });

  test("nor does one client's bad key use up the probe", async () => {
    const clock = fakeClock();
    const script = [fails(503, { 'retry-after': '10' }), fails(401), healthy];
    const { servedBy } = await gatewayOver({ main: { script }, backup: {} });
    await servedBy(chat.request());
    clock.skip(10_000);
    expect(await repeat(2, () => servedBy(chat.request()))).toEqual(['main', 'main']);
  });

  test.each([
    [50_000, false, 'main'],
    [60_000, false, 'backup'],
    [60_000, true, 'main'],
  ])(
    'clients that leave after %i ms of silence (others answered: %s) leave traffic on %s',
    async (ms, others, next) => {
      const clock = fakeClock();
      const script = [HANG, HANG, HANG, HANG, HANG, healthy];
      const { gateway, servedBy, main } = await gatewayOver(
        { main: { script }, backup: {} },
        { commit_after: '1ms', timeouts: { connect: 'off' } },
      );
      const waiting = await Promise.all(Array.from({ length: 5 }, () => gateway.open(chat.request())));
      await until(() => main.requests.length === 5);
      if (others) await servedBy(chat.request({ model: 'other', stream: false }));
      clock.skip(ms);
      for (const reply of waiting) reply.leave();
      await gateway.record(others ? 5 : 4);
      expect(await servedBy(chat.request({ stream: false }))).toBe(next);
    },
  );

  test('a reload keeps them', async () => {
    const script = [fails(503, { 'retry-after': '60' }), healthy];
    const { gateway, servedBy, listed } = await gatewayOver({ main: { script }, backup: {} });
    await servedBy(chat.request());
    gateway.reload({ upstreams: listed, heartbeat: '9s' });
    expect(await servedBy(chat.request())).toBe('backup');
  });
});

test('a response header that is not ASCII passes as its bytes', async () => {
  const note = Buffer.from('余额不足').toString('latin1');
  const { gateway } = await gatewayOver({ main: { script: answers(400, Buffer.from('{}'), { 'x-note': note }) } });
  expect(await gateway.send(chat.request())).toMatchObject({ status: 400, headers: { 'x-note': note } });
});

describe('a JSON array under a 200', () => {
  const error = { code: 400, message: 'Too long', status: 'INVALID_ARGUMENT' };

  test.each([
    [true, [{ error }]],
    [false, [{ error }]],
    [true, [{ candidates: [] }, { error }]],
  ])('is the error that it states, and is not retried (stream: %s, %j)', async (stream, body) => {
    const { gateway, main } = await gatewayOver({ main: { script: answers(200, body) } });
    const reply = await gateway.send(gemini.request({ stream }));
    expect([reply.status, main.requests.length]).toEqual([400, 1]);
    expect(reply.json()).toMatchObject({ error });
  });

  test('with no error is not called broken', async () => {
    const { gateway } = await gatewayOver({ main: { script: answers(200, [{}]) } }, { retry: { attempts: 1 } });
    expect((await gateway.send(gemini.request())).json().error.message).toContain('a JSON array');
  });
});
