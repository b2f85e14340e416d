import { createParser } from 'eventsource-parser';
import * as fc from 'fast-check';
import OpenAI from 'openai';
import { describe, expect, test, vi } from 'vitest';
import { Ending } from '../../src/client/ending.ts';
import { Events } from '../../src/client/events.ts';
import { createFetch, fetch as resumingFetch, ResumeError } from '../../src/client/index.ts';
import { encodeUtf8 } from '../../src/core/bytes.ts';
import { isCounted } from '../../src/resume/events.ts';
import { blocksOf } from '../../src/sse/framer.ts';
import { FINISH_REASONS } from '../../src/wires/finish-reasons.ts';
import { WIRES } from '../../src/wires/index.ts';
import { readBlock } from '../../src/wires/reader.ts';
import { gatewayTo } from '../support/gateway.ts';
import { randomDrops, startHop } from '../support/hop.ts';
import { askAll, numberedAnswers, numberIn, numbers, sdksFor, textOf } from '../support/numbered-answers.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { answers, CLOSE, deadUrl, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini } = SCRIPTS;
const WHOLE = chat.whole().join('');

function ask(fetch, { url }, wire = chat, init = {}) {
  const { path, body, headers } = wire.request();
  return fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body), ...init });
}

async function setUp(script, plan = () => {}, config = {}) {
  const upstream = await startUpstream(script);
  const gateway = await gatewayTo(upstream, config);
  return { upstream, gateway, hop: await startHop(gateway.url, plan) };
}

/** Drops the first connection only. */
const once =
  (after, how = 'close') =>
  (index) =>
    index === 0 ? { after, how } : undefined;

test('200 answers through the official SDKs and a hop that drops at random are exact, with one call each', async () => {
  const { upstream, hop } = await setUp(numberedAnswers(1), randomDrops(6000));
  expect(await askAll(sdksFor(hop.url, resumingFetch), 200, 50)).toEqual(numbers(200).map(textOf));
  expect(upstream.requests.map(numberIn).sort((a, b) => a - b)).toEqual(numbers(200));
  expect(hop.drops).toBeGreaterThan(150);
});

test('the client, the gateway and an independent parser count the same events, however the bytes are divided', async () => {
  const line = fc.constantFrom(
    'data: {"a":"世界"}',
    'data:[DONE]',
    'data',
    'data:',
    'data: {"text":"ping"}',
    'database: 1',
    ': data: no',
    'event: ping',
    'event:keepalive',
    'event: pings',
    'event',
    'id: 7',
    'error: {}',
    'data: {"type": "ping"}',
    'data: {"n":1,"type":"keepalive"}',
    'data: {"a":{"type":"ping"}}',
  );
  const blocks = fc.array(fc.array(line, { maxLength: 3 }), { maxLength: 8 });
  const property = fc.property(
    blocks,
    fc.constantFrom('\n', '\r\n', '\r'),
    fc.integer({ min: 1, max: 40 }),
    (all, end, size) => {
      const text = all.map((lines) => [...lines, ''].join(end) + end).join('');
      let expected = 0;
      const isPing = ({ event, data }) =>
        /^(ping|keepalive)$/.test(event) || /^\s*\{("n":1,)?"type".*\}\s*$/.test(data);
      createParser({ onEvent: (event) => isPing(event) || expected++ }).feed(`${text}: flush\n`);

      const bytes = Buffer.from(text);
      const events = new Events(0, new Ending('chat'));
      const handedOn = [];
      for (let at = 0; at < bytes.length; at += size) handedOn.push(events.push(bytes.subarray(at, at + size)));
      expect(Buffer.concat(handedOn).toString()).toBe(text);
      expect([events.count, blocksOf(bytes.toString('latin1')).filter((block) => isCounted(block)).length]).toEqual([
        expected,
        expected,
      ]);
    },
  );
  await fc.assert(property, { seed: 6, numRuns: 500 });
});

test.each(EVERY_WIRE)(
  "an upstream's cut on $name arrives as the gateway sent it, after a drop just before",
  async (wire) => {
    steadyTime();
    const script = streams(wire.begun(), 20, CLOSE);
    const { gateway, hop } = await setUp(script, once(wire.begun().join('').length));
    const withoutId = async (response) =>
      (await response.text()).replaceAll(response.headers.get('x-streamward-request-id'), '');
    const direct = await withoutId(await ask(fetch, gateway, wire));
    expect(await withoutId(await ask(resumingFetch, hop, wire))).toBe(direct);
    expect(direct).toContain('upstream_disconnect');
    expect([hop.drops, hop.connections]).toEqual([1, 2]);
  },
);

test('a connection that goes silent is replaced', async () => {
  steadyTime();
  const { upstream, hop } = await setUp(streams(chat.whole()), once(900, 'silent'));
  const onReconnect = vi.fn();
  expect(await (await ask(createFetch({ idleTimeout: 150, onReconnect }), hop)).text()).toBe(WHOLE);
  expect(onReconnect.mock.calls[0][0].cause.message).toContain('nothing arrived');
  expect(upstream.requests).toHaveLength(1);
});

test('a body that a proxy ends neatly half-way is not taken for whole', async () => {
  const { gateway } = await setUp(streams(chat.whole()));
  const proxy = await startUpstream(async (response, { url, headers, bytes }, index) => {
    const reply = await gateway.send({ path: url, headers, body: bytes });
    const resume = { 'x-streamward-resume': reply.headers['x-streamward-resume'] };
    if (index === 1) answers(502, 'Bad Gateway')(response);
    else response.writeHead(200, { ...SSE, ...resume }).end(index === 0 ? reply.bytes.subarray(0, 500) : reply.bytes);
  });
  expect(await (await ask(resumingFetch, { url: proxy.origin })).text()).toBe(WHOLE);
  expect(proxy.requests).toHaveLength(3);
});

const event = (json, name = '') => `${name && `event: ${name}\n`}data: ${JSON.stringify(json)}\n\n`;
const candidate = (finishReason, index = 0) => event({ candidates: [{ index, finishReason }] });

test.each(EVERY_WIRE)('the client and the $name reader agree on where an answer ends or fails', ({ name }) => {
  const errors = [{}, { message: '', code: null }, [], '', 0, false, null, 'No', { message: 'No' }, { code: 503 }];
  const types = [undefined, 'error', 'response.error', 'response.mcp_call.failed', 'message_stop'];
  const doubtful = [
    ...types.flatMap((type) => errors.flatMap((error) => [event({ type, error }), event({ type, error }, type)])),
    ...['completed', 'incomplete', 'failed'].flatMap((type) =>
      [undefined, 'failed'].map((status) => event({ type: `response.${type}`, response: { status } })),
    ),
    ...['error', 'message_stop', 'response.completed'].map((type) => event({}, type)),
    ...['SAFETY', '', 1].map((blockReason) => event({ promptFeedback: { blockReason } })),
    event({ choices: [{ finish_reason: 'error' }] }),
    event({ type: 'response.done', response: {} }),
    ...[...Object.values(FINISH_REASONS).flat(), 'Abort:cancelled', 'ERROR_TOXIC', 'MODEL_ERROR', 'NO_ERROR'].flatMap(
      (reason) => [
        candidate(reason.toUpperCase()),
        event({ type: 'response.incomplete', response: { incomplete_details: { reason } } }),
      ],
    ),
  ];
  const finishes = ['STOP', 'FINISH_REASON_UNSPECIFIED', '', null, 1].flatMap((why) =>
    [0, 1].map((at) => candidate(why, at)),
  );
  const usual = EVERY_WIRE.flatMap((wire) => [...wire.finished(), wire.overloaded]);
  const texts = ['more', ''].map((text) => event({ candidates: [{ content: { parts: [{ text }] } }] }));
  const pairs = finishes.flatMap((first) => [...finishes, ...texts].map((second) => [first, second]));

  for (const blocks of [...[...doubtful, ...finishes, ...usual].map((block) => [block]), ...pairs]) {
    for (const choices of [1, 2]) {
      const reader = WIRES[name].reader({ choices, finishOptional: false });
      const readings = blocks.map((block) => readBlock(reader, encodeUtf8(block)).reading);
      const ending = new Ending(name, choices);
      new Events(0, ending).push(Buffer.from(blocks.join('')));
      expect([ending.hasEndMarker || ending.hasFinished, ending.hasFailed], blocks.join('')).toEqual([
        reader.endMarker,
        readings.some(({ error, missed }) => error && !missed),
      ]);
    }
  }
});

test.each([
  ['an unspecified finish', gemini, {}, candidate('FINISH_REASON_UNSPECIFIED'), candidate('STOP')],
  [
    'one of two candidates',
    gemini,
    { generationConfig: { candidateCount: 2 } },
    candidate('STOP'),
    candidate('STOP', 1),
  ],
  ['an empty error', chat, {}, event({ choices: [{ delta: { content: 'a' } }], error: {} }), chat.marker],
])('a body that ends neatly after %s is rejoined', async (_name, wire, more, first, rest) => {
  const sends = (bytes) => answers(200, bytes, { ...SSE, 'x-streamward-resume': 'started' });
  const server = await startUpstream(sends(first), sends(rest));
  const response = await ask(resumingFetch, { url: server.origin }, { request: () => wire.request(more) });
  expect(await response.text()).toBe(first + rest);
  expect(server.requests.map(({ headers }) => headers['last-event-id'])).toEqual([undefined, '1']);
});

describe('the generation stops', () => {
  test("when an SDK's caller breaks off", async () => {
    const { upstream, hop } = await setUp(streams(chat.begun(), HANG));
    const openai = new OpenAI({ baseURL: `${hop.url}/v1`, apiKey: 'sk-caller', fetch: resumingFetch });
    const stream = await openai.chat.completions.create({ model: 'm', messages: [], stream: true });
    for await (const chunk of stream) if (chunk.id) break;
    await upstream.requests[0].closed;
    expect(upstream.requests).toHaveLength(1);
  });

  test('when the signal aborts before the response', async () => {
    const { upstream, hop } = await setUp(HANG);
    const controller = new AbortController();
    const asking = ask(resumingFetch, hop, chat, { signal: controller.signal });
    await until(() => upstream.requests.length);
    controller.abort();
    await expect(asking).rejects.toMatchObject({ name: 'AbortError' });
    await upstream.requests[0].closed;
  });

  test('when the signal aborts a read, with the key in the query', async () => {
    const { upstream, hop } = await setUp(streams(gemini.begun(), HANG));
    const keyed = { request: () => ({ ...gemini.request(), path: `${gemini.request().path}&key=sk-caller` }) };
    const controller = new AbortController();
    const reading = (await ask(resumingFetch, hop, keyed, { signal: controller.signal })).text();
    controller.abort(new Error('enough'));
    await expect(reading).rejects.toThrow('enough');
    await upstream.requests[0].closed;
  });
});

describe('an answer that cannot be got back fails', () => {
  test("with the gateway's code if it has expired", async () => {
    const { upstream, hop } = await setUp(streams(chat.whole().join('')), once(1200), { resume: { keep: '0s' } });
    const reading = (await ask(resumingFetch, hop)).text();
    await expect(reading).rejects.toBeInstanceOf(ResumeError);
    await expect(reading).rejects.toMatchObject({ code: 'stream_not_found' });
    expect(upstream.requests).toHaveLength(1);
  });

  test('with connection_lost once retryFor has run out, having backed off', async () => {
    steadyTime();
    const { hop } = await setUp(streams(chat.begun(), HANG), (index) => ({ after: index ? 0 : 900, how: 'close' }));
    const response = await ask(createFetch({ retryFor: 250 }), hop);
    await expect(response.text()).rejects.toMatchObject({ code: 'connection_lost' });
    expect(hop.drops).toBeGreaterThanOrEqual(3);
    expect(hop.drops).toBeLessThanOrEqual(6);
  });

  test('at once if nothing listens', async () => {
    const onReconnect = vi.fn();
    await expect(ask(createFetch({ onReconnect }), { url: await deadUrl() })).rejects.toThrow('fetch failed');
    expect(onReconnect).not.toHaveBeenCalled();
  });
});

test("the exchange's own HTTP error is returned, not asked for again, even on a reconnect", async () => {
  steadyTime();
  const refusal = { error: { message: 'Down' } };
  const refuses = (response) => setTimeout(() => answers(503, refusal)(response), 300);
  const { upstream, gateway } = await setUp(refuses, undefined, { retry: { attempts: 1 } });
  const response = await ask(createFetch({ idleTimeout: 200 }), gateway);
  expect([response.status, await response.json()]).toEqual([503, refusal]);
  expect(upstream.requests).toHaveLength(1);
});

test('a request for no stream gets no id, and is never sent twice', async () => {
  const server = await startUpstream((response) => response.socket.destroy());
  const bodies = { '/chat/completions': '{"metadata":{"stream":true}}', '/threads/t/runs': '{"stream":true}' };
  for (const [path, body] of Object.entries(bodies)) {
    await expect(resumingFetch(server.url + path, { method: 'POST', body })).rejects.toThrow('fetch failed');
  }
  expect(server.requests.map(({ headers }) => headers['x-streamward-resume'])).toEqual([undefined, undefined]);
});

test("a Request object works, and the caller's own id rejoins after a reload", async () => {
  const { upstream, hop } = await setUp(streams(chat.whole()), once(900));
  const viaRequest = (url, init) => resumingFetch(new Request(url, init));
  const headers = { 'x-streamward-resume': 'kept-in-session-storage' };
  expect(await (await ask(viaRequest, hop, chat, { headers })).text()).toBe(WHOLE);
  const later = await ask(resumingFetch, hop, chat, { headers: { ...headers, 'last-event-id': '2' } });
  expect(await later.text()).toBe(chat.whole().slice(2).join(''));
  expect(upstream.requests).toHaveLength(1);
});
