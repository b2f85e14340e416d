import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { OpenAIRealtimeWebSocket } from 'openai/realtime/websocket';
import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { KEY, keyed, SECRET, startPair, startWebSocketUpstream, WITH_KEY } from '../support/websocket-gateway.ts';
import { ANSWER, closes, create, DROP, echoes, messagesOf, RESET, sends } from '../support/websocket.ts';

const TUNNEL = { path: '/v1/realtime?model=m' };
const ANY_PATH = { paths: ['*'] };
const buffered = async (gateway) => Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1]);

test('text and binary messages of every size arrive unchanged, with one record for the connection', async () => {
  const { upstream, gateway, open } = await startPair([echoes], keyed(ANY_PATH));
  const client = await open({ ...TUNNEL, ...WITH_KEY });
  const sent = [0, 1, 125, 126, 65_535, 65_536, 3_000_000].flatMap((size) => [
    { bytes: randomBytes(size), isBinary: true },
    { bytes: Buffer.from('🌊'.repeat(size >> 2) + '\n'.repeat(size % 4)), isBinary: false },
  ]);
  for (const { bytes, isBinary } of sent) client.ws.send(bytes, { binary: isBinary });
  client.ws.send('in ', { fin: false });
  client.ws.ping('between');
  client.ws.send('pieces');
  sent.push({ bytes: Buffer.from('in pieces'), isBinary: false });
  expect(String(await once(client.ws, 'pong'))).toBe('between');
  await client.received(sent.length);
  const summary = (messages) => messages.map(({ bytes, isBinary }) => [bytes.toString('base64'), isBinary]);
  for (const side of [upstream.links[0], client]) expect(summary(side.messages)).toEqual(summary(sent));
  expect([upstream.links[0].pings, gateway.records]).toEqual([1, []]);

  client.ws.close(4000, 'Bye');
  expect([await client.closed, await upstream.links[0].closed]).toEqual(Array(2).fill({ code: 4000, reason: 'Bye' }));
  const record = { transport: 'websocket', wire: 'opaque', model: 'm', status: 101, close_code: 4000 };
  expect(gateway.records).toMatchObject([{ ...record, outcome: 'complete', upstream: 'main' }]);
  await until(async () => (await buffered(gateway)) === 0);
});

test("OpenAI's Realtime client for browsers connects with its key in a subprotocol", async () => {
  const { upstream, gateway } = await startPair([sends({ type: 'session.updated' })], keyed(ANY_PATH));
  const baseURL = `${gateway.url.replace('http', 'ws')}/v1`;
  const realtime = new OpenAIRealtimeWebSocket({ model: 'm' }, new OpenAI({ baseURL, apiKey: KEY }));
  await once(realtime.socket, 'open');
  realtime.send({ type: 'session.update', session: { type: 'realtime' } });
  await realtime.emitted('session.updated');
  realtime.close();
  expect(upstream.links[0].headers.authorization).toBe(`Bearer ${SECRET}`);
  expect((await gateway.record()).outcome).toBe('complete');
});

test("Google's Live client connects, and the model in its setup is checked and renamed", async () => {
  const upstream = await startWebSocketUpstream([sends(Buffer.from('{"setupComplete":{}}'))]);
  const config = keyed({ ...ANY_PATH, models: ['m'] }, { rename: { m: 'own' } });
  const gateway = await gatewayTo({ url: `${upstream.origin}/v1beta` }, config);
  const { live } = new GoogleGenAI({ apiKey: KEY, httpOptions: { baseUrl: gateway.url, apiVersion: 'v1beta' } });
  const start = (model) => live.connect({ model, callbacks: { onmessage() {} } });
  await start('m');
  await expect(start('dear')).rejects.toThrow(/1008.*model_not_allowed/);
  const path = '/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent';
  expect(upstream.links[0]).toMatchObject({ url: path, headers: { 'x-goog-api-key': SECRET } });
  expect(upstream.links.map(({ events }) => events.map(({ setup }) => setup.model))).toEqual([['models/own'], []]);
  expect(await gateway.record()).toMatchObject({ outcome: 'rejected', error: 'model_not_allowed' });
});

describe("a client's models", () => {
  const config = keyed({ ...ANY_PATH, models: ['m'] });

  test.each([
    '{"type":"session.update","model":"dear"}',
    '{"type":"response.create","response":{"model":"dear"}}',
    '{"session":{"model":"m","audio":{"input":{"transcription":{"model":"dear"}}}}}',
    '{"setup":{"model":"dear","model":"m"}}',
    '{"setup":{"model":"dear"},"setup":{}}',
    '{"Setup":{"Model":"dear"}}',
    '{"setup":{"\\u006dodel":"dear"}} x',
    "{setup:{model:'dear'}}",
    '{"setup":{model:"dear"}}',
    '\ufeff{"setup":{"model":"dear"}}',
    `{"setup"${' '.repeat(5000)}:{"model":"dear"}}`,
  ])('refuse message %#, as text and as binary', async (message) => {
    const { upstream, open } = await startPair([echoes], config);
    for (const sent of [message, Buffer.from(message)]) {
      const client = await open({ ...TUNNEL, ...WITH_KEY });
      await client.send(sent);
      expect(await client.closed).toEqual({ code: 1008, reason: expect.stringContaining('model_not_allowed') });
    }
    expect(upstream.links.flatMap(({ messages }) => messages)).toEqual([]);
  });

  test('let audio through, and messages that only speak of models', async () => {
    const { open } = await startPair([echoes], config);
    const client = await open({ ...TUNNEL, ...WITH_KEY });
    const messages = [
      Buffer.from('{"\0\u00ff\u0001', 'latin1'),
      'Which model is this?',
      '{"response":"a {model}","session":{"model":null,"tools":[{"model":"Civic"}]},"constructor":{"model":"T"}}',
    ];
    for (const message of messages) await client.send(message);
    expect((await client.received(messages.length)).texts).toEqual(messages.map(String));
  });
});

test('our secret is hidden in errors, and nowhere else', async () => {
  const messages = [{ type: 'error', error: SECRET }, Buffer.from(`{"error":"${SECRET}"}`), { delta: SECRET }];
  const { open } = await startPair([sends(messages)], keyed(ANY_PATH));
  const client = await open({ ...TUNNEL, ...WITH_KEY });
  await client.send('Hi');
  expect((await client.received(3)).texts.map((text) => text.includes(SECRET))).toEqual([false, false, true]);
});

describe('the end of a tunnel', () => {
  test.each([
    ['a normal close', closes(1000, 'Done'), 1000, 'complete'],
    ['a close with no code', closes(), 1005, 'complete'],
    ['a close with an error', closes(1008, 'Quota'), 1008, 'truncated'],
    ['a drop', DROP, 1011, 'truncated'],
    ['a reset', RESET, 1011, 'truncated'],
    ['an invalid frame', (link) => void link.socket.write(Buffer.from([0xff, 0])), 1011, 'truncated'],
    ['a message past limits.event', 'x'.repeat(200_000), 1009, 'upstream_error'],
  ])("after the upstream's %s", async (_name, ending, code, outcome) => {
    const { gateway, open } = await startPair([sends(ending)], { limits: { event: '100KiB' } });
    const client = await open(TUNNEL);
    await client.send('Hi');
    expect((await client.closed).code).toBe(code);
    expect(gateway.records).toMatchObject([{ outcome, close_code: code }]);
  });

  test("after the upstream's message past 16 MiB, under the default limits", async () => {
    const { open } = await startPair([sends('x'.repeat(2 ** 24 + 1))]);
    const client = await open(TUNNEL);
    await client.send('Hi');
    expect(await client.closed).toEqual({ code: 1009, reason: expect.stringContaining('16777216 bytes') });
  });

  test.each([
    ['drop', (client) => client.ws.terminate(), 1006, 'client_gone'],
    ['invalid text', (client) => client.ws.send(Buffer.from([0xff]), { binary: false }), 1002, 'rejected'],
    ['message past limits.body', (client) => client.send(randomBytes(200_000)), 1009, 'rejected'],
    ['unfinished message', (client) => client.ws.send(randomBytes(90_000), { fin: false }), 1008, 'rejected'],
  ])("after the client's %s", async (_name, ending, code, outcome) => {
    const config = { limits: { body: '100KiB' }, timeouts: { client: '1s' } };
    const { upstream, gateway, open } = await startPair([], config);
    const client = await open(TUNNEL);
    await ending(client);
    expect([(await client.closed).code, (await upstream.links[0].closed).code]).toEqual([code, code]);
    expect(gateway.records).toMatchObject([{ outcome }]);
    await until(async () => (await buffered(gateway)) === 0);
  });

  test('comes after timeouts.idle with nothing sent either way', async () => {
    steadyTime();
    const { gateway, open } = await startPair([], { heartbeat: '20ms', timeouts: { idle: '300ms' } });
    const client = await open(TUNNEL);
    await sends(Array(6).fill(['Hi', 100]))(client);
    expect(gateway.records).toEqual([]);
    expect(await client.closed).toEqual({ code: 1011, reason: expect.stringContaining('timeouts.idle') });
    expect(gateway.records).toMatchObject([{ outcome: 'timeout' }]);
  });

  test('in a drain waits for timeouts.drain', async () => {
    const { gateway, open } = await startPair([echoes]);
    const client = await open(TUNNEL);
    void gateway.drain();
    await until(async () => (await fetch(`${gateway.adminUrl}/readyz`)).status === 503);
    await client.send('Still here');
    await client.received(1);
    await gateway.halt();
    expect((await client.closed).code).toBe(1012);
    expect(gateway.records).toMatchObject([{ outcome: 'shutdown' }]);
  });

  test("gives back its place under the client's max_streams", async () => {
    const { open } = await startPair([], keyed({ ...ANY_PATH, max_streams: 1 }));
    const again = () => open({ ...TUNNEL, ...WITH_KEY });
    const client = await again();
    expect((await again()).status).toBe(429);
    client.ws.close();
    await until(async () => (await again()).status === 101);
  });
});

describe('a side that does not read holds back the other', () => {
  /** Far more than the kernel's buffers hold. */
  const COUNT = 1000;
  const [PIECE] = messagesOf([SCRIPTS.responses.delta('x'.repeat(64 * 1024))]);
  const UPLOAD = JSON.stringify({ type: 'content_part_buffer.append', data: 'x'.repeat(64 * 1024) });

  test.each([
    ['a tunnel, down', TUNNEL, 'down', PIECE],
    ['a tunnel, up', TUNNEL, 'up', PIECE],
    ['a turn, down', {}, 'down', PIECE],
    ['a turn, up', {}, 'up', UPLOAD],
  ])('in %s', async (_name, options, way, message) => {
    const { upstream, gateway, open } = await startPair([]);
    const client = await open(options);
    await client.send(create());
    const far = await upstream.links[0].received(1);
    const [writer, reader] = way === 'down' ? [far, client] : [client, far];
    const before = reader.messages.length;
    reader.ws.pause();
    let written = 0;
    const writing = sends(Array(COUNT).fill([message, () => written++]))(writer);
    // The gateway answers each scrape only after it has read what it is willing to read.
    for (let quiet = 0, seen = -1; quiet < 20; seen = written) {
      expect(await buffered(gateway)).toBeLessThan(6_000_000);
      quiet = seen === written ? quiet + 1 : 0;
    }
    expect(written).toBeLessThan(COUNT / 2);
    reader.ws.resume();
    await writing;
    await reader.received(before + COUNT);
    expect(reader.texts.slice(before).every((text) => text === message)).toBe(true);
  });

  test("until the upstream's timeouts.idle", async () => {
    const { upstream, gateway, open } = await startPair([], { timeouts: { idle: '500ms' } });
    const client = await open();
    upstream.links[0].ws.pause();
    await client.send(create({ input: 'x'.repeat(20_000_000) }));
    expect((await client.received(1)).events).toMatchObject([{ status: 504 }]);
    await until(async () => (await buffered(gateway)) === 0);
  });

  test('until timeouts.client', async () => {
    const flood = sends(ANSWER.slice(0, 3), Array(COUNT).fill(PIECE));
    const { upstream, gateway, open } = await startPair([flood], { timeouts: { client: '500ms' } });
    const client = await open();
    client.ws.pause();
    await client.send(create());
    expect((await gateway.record()).outcome).toBe('client_gone');
    await upstream.links[0].closed;
    await until(async () => (await buffered(gateway)) === 0);
  });
});
