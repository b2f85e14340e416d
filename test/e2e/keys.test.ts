import { gzipSync } from 'node:zlib';
import { AzureOpenAI } from 'openai';
import { describe, expect, test } from 'vitest';
import { fails, gatewayOver, healthy, withHeaders } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const SECRET = { key: 'MARKmain' };
const APP = { name: 'app', key: 'MARKclient' };
const AS_APP = { authorization: `Bearer ${APP.key}` };
const seenBy = ({ requests }) => JSON.stringify(requests.map(({ url, headers }) => [url, headers]));
const marksIn = (text) => [...new Set(text.match(/MARK[a-z]*/g))].sort((a, b) => a.localeCompare(b));

describe('marked keys', () => {
  /** Failures in which the upstream repeats everything that it was sent. */
  function quotingFaults(wire) {
    const error = (said, code) => ({ type: 'error', error: { code, type: said, message: said, details: [said] } });
    const event = (said) => `event: error\ndata: ${JSON.stringify(error(said, 503))}\n\n`;
    const escaping = (from, to) => (said) => answers(400, JSON.stringify(error(said)).replaceAll(from, to));
    return [
      (said) => answers(400, error(said), { 'x-echo': said, 'x-request-id': said }),
      (said) => answers(401, error(said)),
      (said) => answers(503, `<html>${said}`, { 'retry-after-ms': '0' }),
      (said) => answers(500, gzipSync(said), { 'content-encoding': 'gzip', 'retry-after-ms': '0' }),
      (said) => answers(302, `Moved to ${said}`, { location: `/?to=${encodeURIComponent(said)}` }),
      escaping('/', '\\/'),
      escaping('=', '\\u003d'),
      escaping('+', '\\u002B'),
      (said) => streams(wire.preamble, event(said)),
      (said) => streams(wire.begun(), event(said), event(said)),
      (said) => streams(wire.begun(), `error: ${JSON.stringify(error(said))}\n\n`),
      (said) => answers(200, error(said, 500)),
      (said) => answers(200, `<html>${said}`),
      () => streams(wire.begun(), CLOSE),
      () => CLOSE,
      () => HANG,
    ];
  }

  async function failEveryWay(wire, upstreams, config, credential) {
    steadyTime();
    const faults = quotingFaults(wire);
    const committed = faults.map(() => gate());
    const script = async (response, { url, headers }) => {
      if (headers['x-late']) await committed[headers['x-fault']];
      faults[headers['x-fault']](`${url} ${Object.values(headers).join(' ')}`)(response);
    };
    const over = await gatewayOver(
      Object.fromEntries(Object.entries(upstreams).map(([name, settings]) => [name, { script, ...settings }])),
      {
        commit_after: '100ms',
        timeouts: { idle: '150ms', finish: '20ms' },
        retry: { max_wait: '1ms' },
        log: { level: 'debug', samples: true },
        ...config,
      },
    );
    const send = async (request, index, late) => {
      const headers = { ...credential, 'x-fault': index, ...(late && { 'x-late': '1' }) };
      const reply = await over.gateway.open(withHeaders(request, headers));
      if (late) committed[index].open();
      return [reply.headers, (await reply.finish()).text];
    };
    const replies = await Promise.all(
      faults.flatMap((_, index) => [
        send(wire.request({ model: `early${index}` }), index),
        send(wire.request({ model: `late${index}` }), index, true),
        send(wire.request({ model: `whole${index}`, stream: false }), index),
        // What a 200 holds on other paths is the upstream's answer, and is not read.
        ...(index < 8 ? [send({ path: '/v1/responses/resp_1' }, index)] : []),
      ]),
    );
    await over.gateway.record(replies.length - 1);
    const kept = over.gateway.lines.join('') + (await over.gateway.metrics());
    expect(kept).toContain('[redacted]');
    return { ...over, kept, told: JSON.stringify(replies) };
  }

  test.each(EVERY_WIRE)('on $name, no secret reaches a log, metric, client or another upstream', async (wire) => {
    const upstreams = {
      main: { key: 'MARKmain/a+b==', headers: { 'x-relay-token': 'MARKheader' } },
      backup: { key: 'MARKbackup', base: '/v1?token=MARKquery' },
    };
    const { main, backup, kept, told } = await failEveryWay(wire, upstreams, { clients: [APP] }, AS_APP);
    expect(marksIn(kept + told)).toEqual([]);
    expect(marksIn(seenBy(main))).toEqual(['MARKheader', 'MARKmain']);
    expect(marksIn(seenBy(backup))).toEqual(['MARKbackup', 'MARKquery']);
  });

  test("a client's own key passes through, and stays out of the log and metrics", async () => {
    const { main, kept } = await failEveryWay(chat, { main: {} }, {}, AS_APP);
    expect([marksIn(kept), marksIn(seenBy(main))]).toEqual([[], ['MARKclient']]);
  });
});

describe('client keys', () => {
  test.each(EVERY_WIRE)('on $name a key is taken from any usual place, and only the secret goes up', async (wire) => {
    const { gateway, main } = await gatewayOver({ main: SECRET }, { clients: [APP] });
    const request = wire.request();
    const named = ['x-api-key', 'x-goog-api-key', 'api-key', 'x-streamward-key'].map((name) => ({ [name]: APP.key }));
    const requests = [
      ...[AS_APP, ...named, { ...AS_APP, 'x-api-key': 'MARKother', cookie: 'MARKcookie' }].map((headers) =>
        withHeaders(request, headers),
      ),
      { ...request, path: `${request.path}${request.path.includes('?') ? '&' : '?'}key=${APP.key}` },
    ];
    for (const reply of await Promise.all(requests.map(gateway.send))) expect(reply.text).toBe(wire.whole().join(''));
    const sent = { messages: { 'x-api-key': 'MARKmain' }, gemini: { 'x-goog-api-key': 'MARKmain' } }[wire.name];
    for (const { headers } of main.requests)
      expect(headers).toMatchObject(sent ?? { authorization: 'Bearer MARKmain' });
    expect([marksIn(seenBy(main)), marksIn(gateway.lines.join(''))]).toEqual([['MARKmain'], []]);
    expect(await gateway.record()).toMatchObject({ client: 'app' });
  });

  test.each([{}, { authorization: 'Bearer MARKclien' }, { ...AS_APP, 'x-streamward-key': 'MARKwrong' }])(
    '%j gets a 401 before its body is sent',
    async (headers) => {
      const { gateway, main } = await gatewayOver({ main: SECRET }, { clients: [APP] });
      const { path } = chat.request();
      const reply = await gateway.send({ path, method: 'POST', headers: { ...headers, 'content-length': 1000 } });
      expect([reply.status, reply.json().error.code, main.requests]).toEqual([401, 'invalid_api_key', []]);
      expect(marksIn(reply.text + gateway.lines.join(''))).toEqual([]);
    },
  );

  test("a client's models bind every way of naming one", async () => {
    const { gateway } = await gatewayOver({ main: SECRET }, { clients: [{ ...APP, models: ['small-*'] }] });
    const statusOf = async (request) => (await gateway.send(withHeaders(request, AS_APP))).status;
    expect(await statusOf(chat.request({ model: 'small-1' }))).toBe(200);
    const refused = [
      ...EVERY_WIRE.map((wire) => wire.request({ model: 'large' })),
      chat.request({ model: 'small-1', models: ['large'] }),
      { ...chat.request({ model: 'small-1' }), path: '/openai/deployments/large/chat/completions' },
      { path: '/v1/embeddings', body: { model: 'large' } },
      { path: '/v1/models/large' },
      { path: '/v1/batches', body: {} },
    ];
    for (const request of refused) expect(await statusOf(request), request.path).toBe(403);
    const packed = { path: '/v1/chat/completions', body: gzipSync('{"model":"large"}') };
    expect(await statusOf(withHeaders(packed, { 'content-encoding': 'gzip' }))).toBe(403);
  });

  test('under a secret, other paths are closed until paths opens them', async () => {
    const { gateway, main, listed } = await gatewayOver(
      { main: SECRET },
      { clients: [{ ...APP, paths: ['/v1/files*'] }] },
    );
    const statusOf = async (path) => (await gateway.send({ path, headers: AS_APP })).status;
    const paths = ['/v1/files/1', '/v1/batches', '/v1/files/../batches', '/v1/files/%2e%2e/batches', '/v1/models'];
    expect(await Promise.all(paths.map(statusOf))).toEqual([200, 403, 400, 400, 200]);
    expect(main.requests).toHaveLength(2);
    gateway.reload({ upstreams: listed, clients: 'open' });
    expect(await statusOf('/v1/files/1')).toBe(403);
  });

  test('with a clients list, a passthrough upstream serves only callers that keep the two keys apart', async () => {
    const { gateway, servedBy, own, ours } = await gatewayOver(
      { own: {}, ours: { ...SECRET, models: ['m'] } },
      { clients: [APP] },
    );
    const apart = { 'x-streamward-key': APP.key, authorization: 'Bearer MARKprovider' };
    expect(await servedBy(withHeaders(chat.request(), apart))).toBe('own');
    expect(await servedBy(withHeaders(chat.request(), AS_APP))).toBe('ours');
    expect(await servedBy(withHeaders(chat.request(), { ...apart, ...AS_APP }))).toBe('ours');
    const refused = await gateway.send(withHeaders(chat.request({ model: 'other' }), AS_APP));
    expect([refused.status, refused.text]).toEqual([401, expect.stringContaining('x-streamward-key')]);
    expect([marksIn(seenBy(own)), marksIn(seenBy(ours))]).toEqual([['MARKprovider'], ['MARKmain']]);
  });

  test("with no model to go by, a caller's own key is not sent to a provider that may not be its own", async () => {
    const { gateway, servedBy, listed, a, b } = await gatewayOver({
      a: { models: ['a-*'] },
      b: { models: ['b-*'], script: [healthy, fails(503, { 'retry-after-ms': '0' })] },
    });
    const get = (path) => ({ path, headers: { authorization: 'Bearer MARKb' } });
    expect(await servedBy(withHeaders(SCRIPTS.responses.request({ model: 'b-1' }), get('').headers))).toBe('b');
    expect(await servedBy(get('/v1/responses/resp_1'))).toBe('b');
    for (const path of ['/v1/files', '/v1/responses/resp_2']) expect((await gateway.send(get(path))).status).toBe(403);
    await gateway.send(get('/v1/models'));
    gateway.reload({ upstreams: [listed[0], { ...listed[1], wires: ['chat', 'opaque'] }] });
    expect(await servedBy(get('/v1/files'))).toBe('b');
    expect([a.requests, marksIn(seenBy(b))]).toEqual([[], ['MARKb']]);
  });

  test('key: none sends no credential', async () => {
    const { gateway, main } = await gatewayOver({ main: { key: 'none' } });
    await gateway.send({ ...chat.request(), path: '/v1/chat/completions?key=MARKa&x=1', headers: AS_APP });
    expect([main.requests[0].url, marksIn(seenBy(main))]).toEqual(['/v1/chat/completions?x=1', []]);
  });

  test("Azure's SDK reaches Azure, with the upstream's key and api-version", async () => {
    const azure = { ...SECRET, key_header: 'api-key', base: '/openai?api-version=2024-10-21' };
    const { gateway, main } = await gatewayOver({ main: azure }, { clients: [APP] });
    const client = new AzureOpenAI({ endpoint: gateway.url, apiKey: APP.key, apiVersion: '2023-05-15' });
    const answer = await client.chat.completions.create({ model: 'prod', messages: [] });
    expect(answer.choices[0].message.content).toBe(TEXT);
    const [{ url, headers }] = main.requests;
    expect(url).toBe('/openai/deployments/prod/chat/completions?api-version=2024-10-21');
    expect([headers['api-key'], headers.authorization]).toEqual(['MARKmain', undefined]);
  });
});

describe('CORS', () => {
  const origin = 'https://app.example';
  const THEIRS = { 'access-control-allow-origin': '*', 'access-control-allow-credentials': 'true' };
  const preflight = (from) => ({
    path: '/v1/messages',
    method: 'OPTIONS',
    headers: { origin: from, 'access-control-request-method': 'POST', 'access-control-request-headers': 'x-api-key' },
  });

  test("every kind of response has our headers, and none has the upstream's", async () => {
    steadyTime();
    const late = gate();
    const script = [healthy, answers(200, chat.answer(TEXT), THEIRS), answers(400, {}, THEIRS), streams(late, CLOSE)];
    const { gateway } = await gatewayOver(
      { main: { ...SECRET, script } },
      { cors: [origin], clients: [APP], commit_after: '50ms', retry: { attempts: 1 } },
    );
    const requests = [
      chat.request(),
      chat.request({ stream: false }),
      chat.request(),
      chat.request(),
      { path: '/%zz' },
    ];
    for (const request of [...requests.map((each) => withHeaders(each, AS_APP)), chat.request()]) {
      const { headers } = await gateway.open(withHeaders(request, { origin }));
      expect(Object.entries(headers).filter(([name]) => /^(access-control|vary)/.test(name))).toEqual([
        ['vary', 'origin'],
        ['access-control-allow-origin', origin],
        ['access-control-allow-credentials', 'true'],
        ['access-control-expose-headers', expect.stringContaining('x-streamward-request-id')],
      ]);
    }
  });

  test('a preflight needs no key, and one from another origin is told of the setting', async () => {
    const { gateway, main } = await gatewayOver({ main: SECRET }, { cors: [origin], clients: [APP] });
    expect(await gateway.send(preflight(origin))).toMatchObject({
      status: 204,
      headers: { 'access-control-allow-origin': origin, 'access-control-allow-headers': 'x-api-key' },
    });
    const refused = await gateway.send(preflight('https://other.example'));
    expect([refused.status, refused.text]).toEqual([403, expect.stringContaining('cors')]);
    expect([refused.headers['access-control-allow-origin'], main.requests]).toEqual([undefined, []]);
  });

  test('with clients: open, no other page can spend the secret', async () => {
    const { gateway } = await gatewayOver({ main: SECRET }, { cors: [origin], clients: 'open' });
    const from = async (page) => (await gateway.send(withHeaders(chat.request(), { origin: page }))).status;
    expect(await Promise.all([origin, 'https://other.example', 'null'].map(from))).toEqual([200, 403, 403]);
  });
});
