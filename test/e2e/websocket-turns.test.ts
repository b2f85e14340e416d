import OpenAI from 'openai';
import { ResponsesWebSocketSession } from 'openai/lib/responses/responses-websocket-session';
import { ResponsesWS } from 'openai/resources/responses/ws';
import { describe, expect, onTestFinished, test } from 'vitest';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { gate, streams } from '../support/upstream.ts';
import { KEY, keyed, SECRET, startImpatientHop, startPair, WITH_KEY } from '../support/websocket-gateway.ts';
import { ANSWER, closes, create, DROP, messagesOf, RESET, sends } from '../support/websocket.ts';

const CODEX = { headers: { 'user-agent': 'codex_exec/0.177.0' } };
const ASK = { model: 'm', input: 'Hello' };
const [CREATED] = ANSWER;
const FIRST_DELTA = SCRIPTS.responses.preamble.length;
const BEGUN = ANSWER.slice(0, FIRST_DELTA + 2);
const REST = ANSWER.slice(BEGUN.length);
const WHOLE = sends(ANSWER);
const inLane = (stream_id, messages) => messages.map((message) => ({ ...JSON.parse(message), stream_id }));
const failure = (status, code, more = {}) => ({
  type: 'error',
  status,
  error: { type: 'invalid_request_error', code, message: 'No.', param: null, ...more },
});

function sdk(url) {
  const socket = new ResponsesWS(new OpenAI({ baseURL: `${url}/v1`, apiKey: KEY }));
  socket.on('error', () => {});
  onTestFinished(() => socket.close());
  const session = new ResponsesWebSocketSession(socket, { maxLanes: 8, maxBufferedEvents: 999, maxBufferedBytes: 1e7 });
  const opened = new Promise((resolve) => socket.socket.once('open', resolve));
  return async function lane(name) {
    await opened;
    const own = session.lane(name);
    return (request = ASK) => {
      own.create(request);
      return own.finalResponse();
    };
  };
}

describe("OpenAI's SDK", () => {
  test('takes several turns on one connection, each with its own record', async () => {
    const { upstream, gateway } = await startPair([WHOLE], keyed());
    const ask = await sdk(gateway.url)();
    let previous_response_id;
    for (let turn = 0; turn < 3; turn++) {
      const response = await ask({ ...ASK, previous_response_id });
      expect(response.output_text).toBe(TEXT);
      previous_response_id = response.id;
    }
    await gateway.record(2);
    expect(upstream.links.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${SECRET}`]);
    const turn = { transport: 'websocket', wire: 'responses', client: 'app', model: 'm', outcome: 'complete' };
    const counts = { status: 200, finish_reason: 'completed', input_tokens: 11, output_tokens: 7, upstream: 'main' };
    expect(gateway.records).toMatchObject(Array(3).fill({ ...turn, ...counts }));
    expect(new Set(gateway.records.map((record) => record.request_id)).size).toBe(3);
    expect(new Set(gateway.records.map((record) => record.connection_id)).size).toBe(1);
  });

  test('survives a pause, and a wait between turns, that a hop in front would cut', async () => {
    steadyTime();
    const { upstream, gateway } = await startPair([sends(BEGUN, 700, REST)], { heartbeat: '50ms' });
    const direct = await sdk((await startImpatientHop(upstream.origin, 200)).url)();
    await expect(direct()).rejects.toThrow();
    const ask = await sdk((await startImpatientHop(gateway.url, 200)).url)();
    expect((await ask()).output_text).toBe(TEXT);
    await new Promise((resolve) => setTimeout(resolve, 500));
    expect((await ask()).output_text).toBe(TEXT);
  });

  const CUTS = {
    'a drop': DROP,
    'a reset': RESET,
    'a normal close': closes(1000),
    'half a frame': (link) => void link.socket.end(Buffer.from([0x81, 100, 0x7b])),
  };
  test.each(Object.entries(CUTS))('raises our error for %s at every frame', async (_name, cut) => {
    const scripts = ANSWER.map((_, count) => sends(ANSWER.slice(0, count), cut));
    const { gateway } = await startPair(scripts);
    for (const count of ANSWER.keys()) {
      const ask = await sdk(gateway.url)();
      const { error } = await ask().catch((thrown) => thrown);
      expect(error).toMatchObject({ type: 'error', status: 502, error: { code: expect.stringMatching(/^upstream_/) } });
      // A reset may overtake what was sent before it.
      const outcome = count <= FIRST_DELTA ? /^empty$/ : cut === RESET ? /^(empty|truncated)$/ : /^truncated$/;
      expect((await gateway.record(count)).outcome).toMatch(outcome);
    }
  });

  test('runs lanes side by side, and a cut is an error in each that is in progress', async () => {
    const [a, b] = [inLane('a', ANSWER), inLane('b', ANSWER)];
    const woven = sends(a.flatMap((message, index) => [message, b[index]]));
    const cut = sends(a.slice(0, 5), b.slice(0, 5), DROP);
    const { gateway } = await startPair([sends(), woven, sends(), cut]);
    const lane = sdk(gateway.url);
    const asks = [await lane('a'), await lane('b')];
    expect(await Promise.all(asks.map(async (ask) => (await ask()).output_text))).toEqual([TEXT, TEXT]);
    const errors = await Promise.all(asks.map((ask) => ask().catch(({ error }) => [error.stream_id, error.status])));
    expect(errors).toEqual([
      ['a', 502],
      ['b', 502],
    ]);
    await gateway.record(3);
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['complete', 'complete', 'truncated', 'truncated']);
  });
});

describe('a turn', () => {
  test('passes unchanged both ways, whatever its white space', async () => {
    const spaced = ANSWER.map((message, index) =>
      JSON.stringify(JSON.parse(message), null, 1)
        .replaceAll('\n', ['\n', '\r\n', '\r', '\n\n'][index % 4])
        .concat('\n'),
    );
    spaced.splice(
      5,
      0,
      ...messagesOf([SCRIPTS.responses.delta('\ndata: x'.repeat(9000))]),
      'data: no JSON\ndata: ',
      '',
    );
    const { upstream, gateway, open } = await startPair([sends(spaced)]);
    const client = await open();
    const request = '{ "type" : "response.create",\r\n "model":"m", "n": 12345678901234567890, "input":"世界" }';
    await client.send(request);
    expect((await client.received(spaced.length)).texts).toEqual(spaced);
    expect(upstream.links[0].texts).toEqual([request]);
    expect((await gateway.record()).outcome).toBe('complete');
  });

  test('is judged when it comes in binary messages, which stay binary', async () => {
    const mixed = ANSWER.map((message, index) => (index % 3 === 1 ? message : Buffer.from(message)));
    mixed.splice(5, 0, Buffer.from([0xff, 0x0a, 0x0a, 0]));
    const { gateway, open } = await startPair([sends(mixed), sends(ANSWER.map((message) => Buffer.from(message)))]);
    const client = await open();
    await client.send(create());
    const { messages } = await client.received(mixed.length);
    expect(messages.map(({ bytes, isBinary }) => (isBinary ? bytes : String(bytes)))).toEqual(mixed);
    await client.send(create());
    await gateway.record(1);
    expect(gateway.records).toMatchObject(Array(2).fill({ outcome: 'complete', output_tokens: 7 }));
  });

  test('that is cut in the same read as its last deltas gives the client all of them first', async () => {
    const deltas = messagesOf([0, 1, 60_000, 70_000, 1, 1].map((size) => SCRIPTS.responses.delta('x'.repeat(size))));
    const atOnce = ({ ws, socket }) => {
      socket.cork();
      for (const message of [...BEGUN, ...deltas]) ws.send(message);
      ws.close(1000);
      socket.uncork();
    };
    const { gateway, open } = await startPair([atOnce]);
    const client = await open();
    await client.send(create());
    expect([(await client.closed).code, client.texts.slice(0, -1)]).toEqual([1011, [...BEGUN, ...deltas]]);
    expect(client.events.at(-1).error).toMatchObject({ code: 'upstream_disconnect', advice: expect.any(String) });
    expect(gateway.records).toMatchObject([{ outcome: 'truncated', chars: expect.toSatisfy((n) => n > 130_000) }]);
  });

  test.each([
    ['stops inside a tool call', [{ type: 'response.function_call_arguments.delta', delta: '{"a":' }], 'completed'],
    ['was aborted', BEGUN.slice(FIRST_DELTA), 'incomplete'],
  ])('that %s is no success, as it is none over HTTP', async (_name, output, status) => {
    const call = { type: 'function_call', id: 'fc_1', call_id: 'c', name: 'f', arguments: '{"a":' };
    const added = { type: 'response.output_item.added', output_index: 0, item: { ...call, arguments: '' } };
    const details = status === 'completed' ? { output: [call] } : { incomplete_details: { reason: 'abort' } };
    const finish = { type: `response.${status}`, response: { id: 'resp_1', status, output: [], ...details } };
    const events = [JSON.parse(CREATED), ...(status === 'completed' ? [added] : []), ...output, finish];
    const messages = events.map((event) => (typeof event === 'string' ? event : JSON.stringify(event)));
    const { upstream, gateway } = await startPair([sends(messages)]);
    upstream.server.on(
      'request',
      (_request, response) => void streams(messages.map((data) => `data: ${data}\n\n`))(response),
    );
    await gateway.send(SCRIPTS.responses.request());
    await expect((await sdk(gateway.url)())()).rejects.toThrow();
    const [overHttp, turn] = [await gateway.record(0), await gateway.record(1)];
    expect(overHttp.outcome).not.toBe('complete');
    expect([turn.outcome, turn.attempts[0].cause]).toEqual([overHttp.outcome, overHttp.attempts[0].cause]);
  });

  test('shows its preamble at once, and Codex gets keepalive messages where others get only pings', async () => {
    const thought = gate();
    const { gateway, open } = await startPair([sends(CREATED, thought, ANSWER.slice(1))], { heartbeat: '20ms' });
    const [codex, other] = [await open(CODEX), await open()];
    await Promise.all([codex.send(create()), other.send(create())]);
    await until(() => codex.texts.at(-1) === '{"type":"keepalive"}' && codex.texts.includes(CREATED));
    await until(() => other.pings > 1 && other.texts.length > 0);
    thought.open();
    expect((await other.received(ANSWER.length)).texts).toEqual(ANSWER);
    await gateway.record(1);
    expect(gateway.records.filter(({ heartbeats }) => heartbeats > 0)).toMatchObject([{ agent: 'codex_exec/0.177.0' }]);
  });

  test('that only warms up is whole, and is sent once', async () => {
    const done = { type: 'response.completed', response: { id: 'resp_0', status: 'completed', output: [] } };
    const { upstream, gateway, open } = await startPair([sends(CREATED, done)]);
    const client = await open(CODEX);
    await client.send(create({ generate: false }));
    expect((await client.received(2)).events[1]).toEqual(done);
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', attempts: [{ cause: null }] });
    expect(upstream.links[0].messages).toHaveLength(1);
  });

  test('that is silent for timeouts.idle ends in a 504, and the connection closes', async () => {
    const { upstream, gateway, open } = await startPair([sends()], { timeouts: { idle: '1s' } });
    const client = await open();
    await client.send(create());
    expect((await client.closed).code).toBe(1011);
    expect(client.events).toMatchObject([{ type: 'error', status: 504, error: { code: 'upstream_timeout' } }]);
    expect((await gateway.record()).outcome).toBe('timeout');
    await upstream.links[0].closed;
  });

  test('waits for the one before it in its lane', async () => {
    const first = gate();
    const { upstream, gateway, open } = await startPair([sends(BEGUN, first, REST), WHOLE]);
    const client = await open();
    for (let turn = 0; turn < 100; turn++) await client.send(create({ input: String(turn) }));
    await client.received(BEGUN.length);
    expect(upstream.links[0].messages).toHaveLength(1);
    first.open();
    expect((await client.received(100 * ANSWER.length)).texts).toEqual(Array(100).fill(ANSWER).flat());
    expect(upstream.links[0].events.map(({ input }) => Number(input))).toEqual([...Array(100).keys()]);
    expect((await gateway.record(99)).outcome).toBe('complete');
  });

  test.each([
    ['[DONE]', ANSWER, ['[DONE]'], 'complete'],
    [
      'response.failed',
      [...BEGUN, JSON.stringify(failure(undefined, 'server_error'))],
      ['{"type":"response.failed","response":{"id":"resp_1","error":{"code":"server_error"}}}', '[DONE]'],
      'upstream_error',
    ],
  ])('is not ended by a late %s of the one before', async (_name, first, late, outcome) => {
    const { gateway, open } = await startPair([sends(first), sends(late, ANSWER)]);
    const client = await open();
    await client.send(create());
    await client.send(create());
    const all = [...first, ...late, ...ANSWER];
    expect((await client.received(all.length)).texts).toEqual(all);
    await gateway.record(1);
    expect(gateway.records.map((record) => record.outcome)).toEqual([outcome, 'complete']);
  });

  test('can be steered, and the response that follows by itself is judged too', async () => {
    const response = { id: 'resp_1', status: 'incomplete', incomplete_details: { reason: 'steered' }, output: [] };
    const steered = sends({ type: 'response.steer.accepted' }, { type: 'response.incomplete', response }, BEGUN, DROP);
    const { gateway, open } = await startPair([sends(BEGUN), steered]);
    const client = await open();
    await client.send(create());
    await client.received(BEGUN.length);
    await client.send({ type: 'response.steer', previous_response_id: 'resp_1', input: 'Shorter' });
    await client.closed;
    expect(client.events.at(-1)).toMatchObject({ status: 502, error: { code: 'upstream_disconnect' } });
    expect(gateway.records).toMatchObject([
      { outcome: 'complete', finish_reason: 'steered' },
      { outcome: 'truncated', model: 'm' },
    ]);
  });

  test.each([
    ['response.interrupt', 'response.incomplete', BEGUN],
    ['response.interrupt', 'response.incomplete', [CREATED]],
    [
      'response.interrupt',
      'response.incomplete',
      [CREATED, '{"type":"response.function_call_arguments.delta","delta":"{"}'],
    ],
    ['response.cancel', 'response.cancelled', BEGUN],
  ])('that its client stops with %s ends as the upstream says, and the next one runs', async (type, ending, begun) => {
    const { id } = JSON.parse(CREATED).response;
    const usage = { input_tokens: 5, output_tokens: 2 };
    const response = { id, status: 'incomplete', incomplete_details: { reason: 'interrupted' }, output: [], usage };
    const stopped = [JSON.stringify({ type: ending, response }), `{"type":"${type}.accepted"}`];
    // The upgrade and the two turns use up the rate limit.
    const { gateway, open } = await startPair([sends(begun), sends(stopped), WHOLE], keyed({ requests_per_minute: 3 }));
    const client = await open(WITH_KEY);
    await client.send(create());
    await client.received(begun.length);
    await client.send({ type, response_id: id });
    await client.received(begun.length + stopped.length);
    await client.send(create());
    const all = [...begun, ...stopped, ...ANSWER];
    expect((await client.received(all.length)).texts).toEqual(all);
    await gateway.record(1);
    expect(gateway.records).toMatchObject([
      { outcome: 'complete', finish_reason: 'stopped_by_client', ...usage },
      { outcome: 'complete' },
    ]);
  });

  test('that is interrupted when its client asked that of another response is an error', async () => {
    const response = { status: 'incomplete', incomplete_details: { reason: 'interrupted' }, output: [] };
    const { open } = await startPair([sends(BEGUN), sends({ type: 'response.incomplete', response })]);
    const client = await open();
    await client.send(create());
    await client.received(BEGUN.length);
    await client.send({ type: 'response.interrupt', response_id: 'resp_earlier' });
    expect((await client.received(BEGUN.length + 1)).events.at(-1)).toMatchObject({ type: 'error', status: 502 });
  });

  test('with no lane may be answered before an earlier one that has a lane', async () => {
    const { gateway, open } = await startPair([sends(), sends(ANSWER, inLane('a', BEGUN), DROP)]);
    const client = await open();
    await client.send(create({ stream_id: 'a', model: 'first' }));
    await client.send(create({ model: 'second' }));
    await client.closed;
    expect(client.events.at(-1)).toMatchObject({ type: 'error', stream_id: 'a' });
    expect(gateway.records).toMatchObject([
      { model: 'second', outcome: 'complete' },
      { model: 'first', outcome: 'truncated' },
    ]);
  });

  test('is sent under the name that rename gives its model', async () => {
    const { upstream, gateway, open } = await startPair([WHOLE], { upstream: { rename: { m: 'own' } } });
    await (await open()).send(create());
    expect((await gateway.record()).model).toBe('m');
    expect(upstream.links[0].events).toEqual([create({ model: 'own' })]);
  });

  test("takes one of its upstream's slots, and waits for one", async () => {
    const first = gate();
    const { upstream, gateway, open } = await startPair([sends(BEGUN, first, REST), WHOLE], {
      upstream: { max_streams: 1 },
    });
    const clients = [await open(), await open()];
    await clients[0].send(create());
    await clients[0].received(BEGUN.length);
    await clients[1].send(create());
    await until(async () => /^streamward_active_requests 2/m.test(await gateway.metrics()));
    expect(upstream.links[1].messages).toEqual([]);
    first.open();
    expect((await clients[1].received(ANSWER.length)).texts).toEqual(ANSWER);
  });
});

describe("an upstream's error", () => {
  test.each([
    ['an unknown previous_response_id', [failure(400, 'previous_response_not_found')]],
    ["the limit on a connection's age", [failure(400, 'websocket_connection_limit_reached')]],
    ['a rate limit', [failure(429, 'rate_limit_exceeded')]],
    ['a failure after output', [...BEGUN, failure(undefined, 'server_error')]],
    ['response.failed', [...BEGUN, { type: 'response.failed', response: { error: { code: 'server_error' } } }]],
  ])('passes as it is, is not retried, and leaves the connection open: %s', async (_name, messages) => {
    const { upstream, gateway, open } = await startPair([sends(messages), WHOLE]);
    const client = await open();
    await client.send(create());
    await client.received(messages.length);
    await client.send(create());
    const sent = messages.map((message) => (typeof message === 'string' ? message : JSON.stringify(message)));
    expect((await client.received(sent.length + ANSWER.length)).texts).toEqual([...sent, ...ANSWER]);
    expect(upstream.links[0].messages).toHaveLength(2);
    await gateway.record(1);
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['upstream_error', 'complete']);
  });

  test('with no status is followed by response.failed for Codex, which would wait on', async () => {
    const { open } = await startPair([sends(BEGUN, failure(undefined, 'context_length_exceeded'))]);
    const client = await open(CODEX);
    await client.send(create());
    expect((await client.received(BEGUN.length + 2)).events.at(-1)).toMatchObject({
      type: 'response.failed',
      response: { error: { code: 'context_length_exceeded' } },
    });
  });

  test.each([
    ['has no type', { error: { message: 'Busy' } }],
    ['is inside a finish', { type: 'response.completed', response: { status: 'failed', error: { message: 'Busy' } } }],
  ])('that %s becomes one that clients raise', async (_name, message) => {
    const { gateway } = await startPair([sends(BEGUN, message)]);
    await expect((await sdk(gateway.url)())()).rejects.toThrow();
    expect((await gateway.record()).outcome).toBe('upstream_error');
  });

  test('never shows our secret: in a turn, between turns or in a close frame', async () => {
    const quoting = failure(401, 'invalid_api_key', { message: `Bad key ${SECRET}` });
    const { gateway, open } = await startPair([sends(quoting, quoting, closes(1008, `Bad ${SECRET}`))], keyed());
    const client = await open(WITH_KEY);
    await client.send(create());
    expect(await client.closed).toEqual({ code: 1008, reason: 'Bad [redacted]' });
    expect(client.events.map(({ error }) => error.message)).toEqual(Array(2).fill('Bad key [redacted]'));
    expect(gateway.lines.join()).not.toContain(SECRET);
  });

  test('for a steering message does not show our secret, or end the turn', async () => {
    const failed = { type: 'response.steer.failed', error: { message: `Bad key ${SECRET}` } };
    const { gateway, open } = await startPair([sends(BEGUN, failed, REST)], keyed());
    const client = await open(WITH_KEY);
    await client.send(create());
    expect((await client.received(ANSWER.length + 1)).events[BEGUN.length].error.message).toBe('Bad key [redacted]');
    expect((await gateway.record()).outcome).toBe('complete');
  });
});

describe('each message is checked', () => {
  test("against the client's models, and a refusal leaves the connection open", async () => {
    const { upstream, gateway, open } = await startPair([WHOLE], keyed({ models: ['m'] }));
    const client = await open(WITH_KEY);
    const refused = [
      [create({ model: 'dear', stream_id: 'x' }), 403],
      [create({ type: 'Response.Create', model: 'dear' }), 403],
      [create({ response: { model: 'dear' } }), 403],
      [{ type: 'session.update', session: { model: 'dear' } }, 403],
      [create({ model: undefined }), 400],
      [create({ type: undefined }), 400],
      ['{"type":"response.create","model":"dear","model":"m"}', 400],
      ['{"type":"response.create","type":"response.cancel"}', 400],
      [Buffer.from(JSON.stringify(create())), 400],
      ['no JSON', 400],
    ];
    for (const [message] of refused) await client.send(message);
    await client.send(create());
    const { events } = await client.received(refused.length + ANSWER.length);
    expect(events.slice(0, refused.length).map(({ status }) => status)).toEqual(refused.map(([, status]) => status));
    expect(events[0]).toMatchObject({ stream_id: 'x', error: { code: 'model_not_allowed' } });
    expect(upstream.links[0].events).toEqual([create()]);
    expect(await gateway.record()).toMatchObject({ outcome: 'rejected', status: 403, model: 'dear', client: 'app' });
  });

  test('against requests_per_minute, as are the upgrade and steering', async () => {
    const { upstream, open } = await startPair([WHOLE, sends()], keyed({ requests_per_minute: 2 }));
    const client = await open(WITH_KEY);
    await client.send(create());
    await client.received(ANSWER.length);
    const upload = { type: 'content_part_buffer.append', data: 'AAAA' };
    for (const message of [create(), { type: 'response.steer', input: 'More' }, upload]) await client.send(message);
    expect((await client.received(ANSWER.length + 2)).events.slice(ANSWER.length)).toMatchObject([
      { type: 'error', status: 429, headers: { 'retry-after': expect.stringMatching(/^\d+$/) } },
      { type: 'response.steer.failed', steer: { input: 'More' }, error: { code: 'rate_limited' } },
    ]);
    expect((await upstream.links[0].received(2)).events).toEqual([create(), upload]);
    expect((await open(WITH_KEY)).status).toBe(429);
  });

  test('against max_streams, which an idle connection does not use', async () => {
    const done = gate();
    const { gateway, open } = await startPair([sends(BEGUN, done, REST), WHOLE], keyed({ max_streams: 1 }));
    const [first, second] = [await open(WITH_KEY), await open(WITH_KEY)];
    await first.send(create());
    await first.received(BEGUN.length);
    await second.send(create());
    expect((await second.received(1)).events[0].status).toBe(429);
    done.open();
    await gateway.record(1);
    await second.send(create());
    expect((await second.received(1 + ANSWER.length)).texts.slice(1)).toEqual(ANSWER);
  });

  test('against the settings of its own time, so a reload revokes a key', async () => {
    const { upstream, gateway, open } = await startPair([WHOLE], keyed());
    const client = await open(WITH_KEY);
    const clients = [{ name: 'app', key: 'sw-another-key-000001' }];
    gateway.reload({ upstreams: [{ name: 'main', url: upstream.url, key: SECRET }], clients });
    await client.send(create());
    expect((await client.closed).code).toBe(1008);
    expect(client.events).toMatchObject([{ status: 401 }]);
    expect(upstream.links[0].messages).toEqual([]);
  });
});

describe('the end of a connection', () => {
  test('between turns is no fault, even with no close frame', async () => {
    const { upstream, gateway, open } = await startPair([WHOLE]);
    const client = await open(CODEX);
    await client.send(create());
    await client.received(ANSWER.length);
    client.ws.terminate();
    expect((await upstream.links[0].closed).code).toBe(1006);
    await gateway.drain();
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['complete']);
  });

  test('by the client in mid-turn reaches the upstream', async () => {
    const { upstream, gateway, open } = await startPair([sends(BEGUN)]);
    const client = await open();
    await client.send(create());
    await client.send(create());
    await client.received(BEGUN.length);
    client.ws.close(1000, 'Enough');
    expect(await upstream.links[0].closed).toEqual({ code: 1000, reason: 'Enough' });
    await gateway.record(1);
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['client_gone', 'client_gone']);
  });

  test.each([
    [DROP, 1011],
    [closes(1000), 1000],
  ])('by the upstream after a turn leaves that turn whole', async (ending, code) => {
    const { gateway, open } = await startPair([sends(ANSWER, ending)]);
    const client = await open();
    await client.send(create());
    expect([(await client.closed).code, client.texts]).toEqual([code, ANSWER]);
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['complete']);
  });

  test('by an upstream that finds a request too big is passed on, since Codex then uses HTTP', async () => {
    const { gateway, open } = await startPair([closes(1009, 'Too big')]);
    const client = await open(CODEX);
    await client.send(create());
    expect([await client.closed, client.texts]).toEqual([{ code: 1009, reason: 'Too big' }, []]);
    expect(gateway.records).toMatchObject([{ status: 413, error: 'request_too_large' }]);
    await expect((await sdk(gateway.url)())()).rejects.toThrow();
  });

  test('in a drain comes at once if it is idle, and otherwise after the turn', async () => {
    const done = gate();
    const { gateway, open } = await startPair([sends(BEGUN, done, REST)]);
    const [idle, busy] = [await open(), await open()];
    await busy.send(create());
    await busy.received(BEGUN.length);
    const drained = gateway.drain();
    expect((await idle.closed).code).toBe(1012);
    done.open();
    expect([(await busy.closed).code, busy.texts]).toEqual([1012, ANSWER]);
    await drained;
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['complete']);
  });

  test('when the drain runs out is an error', async () => {
    const { gateway, open } = await startPair([sends(BEGUN)]);
    const client = await open();
    await client.send(create());
    await client.received(BEGUN.length);
    await gateway.halt();
    expect((await client.closed).code).toBe(1012);
    expect(client.events.at(-1)).toMatchObject({ status: 503, error: { code: 'gateway_shutdown' } });
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['shutdown']);
  });

  test.each([
    ['limits.body', create({ input: 'x'.repeat(200_000) }), 413, 'rejected'],
    ['limits.event', create(), 502, 'upstream_error'],
  ])('for a message past %s says so', async (setting, request, status, outcome) => {
    const huge = messagesOf([SCRIPTS.responses.delta('x'.repeat(200_000))]);
    const { gateway, open } = await startPair([sends(BEGUN, huge)], { limits: { body: '100KiB', event: '100KiB' } });
    const client = await open();
    await client.send(request);
    expect(await client.closed).toEqual({ code: 1009, reason: expect.stringContaining(setting) });
    expect(client.events.at(-1)).toMatchObject({ type: 'error', status });
    expect(gateway.records.map((record) => record.outcome)).toEqual([outcome]);
  });
});
