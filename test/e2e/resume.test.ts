import { setTimeout as sleep } from 'node:timers/promises';
import { createParser } from 'eventsource-parser';
import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS, TEXT, WORDS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const ID = 'a-secret-of-my-own-choosing';
const ROUTE = `/streamward/streams/${ID}`;
const ALICE = { authorization: 'Bearer sk-alice-0123456789' };
const BOB = { authorization: 'Bearer sk-bob-0123456789' };
const CLIENTS = [
  { name: 'alice', key: 'sk-alice-0123456789' },
  { name: 'bob', key: 'sk-bob-0123456789' },
];

function resumable(wire, headers = {}, more = {}) {
  const request = wire.request(more);
  return { ...request, headers: { ...request.headers, 'x-streamward-resume': ID, ...headers } };
}
const after = (events) => ({ 'last-event-id': String(events) });
const stop = (headers) => ({ path: ROUTE, method: 'DELETE', headers });
const rest = (wire) => wire.whole().slice(wire.begun().length);

async function setUp(scripts, config) {
  const upstream = await startUpstream(...[scripts].flat());
  return { upstream, gateway: await gatewayTo(upstream, config) };
}

function eventsIn(text) {
  const events = [];
  createParser({ onEvent: (event) => events.push(event) }).feed(text);
  return events;
}

describe.each(EVERY_WIRE)('$name', (wire) => {
  const whole = wire.whole();

  test('goes on after its client drops, and is joined live and replayed from every position', async () => {
    const more = gate();
    const { upstream, gateway } = await setUp(streams(wire.begun(), more, rest(wire)));
    const first = await (await gateway.open(resumable(wire))).until('words.');
    first.leave();
    const joined = await Promise.all([0, 2].map((events) => gateway.open(resumable(wire, after(events)))));
    more.open();
    expect((await joined[0].finish()).text).toBe(whole.join(''));
    expect((await joined[1].finish()).text).toBe(whole.slice(2).join(''));
    expect([first, joined[0]].map(({ headers }) => headers['x-streamward-resume'])).toEqual(['started', 'joined']);

    for (let events = 0; events <= whole.length; events++) {
      const replay = await gateway.send(resumable(wire, after(events)));
      expect(replay.text).toBe(whole.slice(events).join(''));
      expect(replay.headers['x-streamward-events']).toBe(String(whole.length));
    }
    const beyond = await gateway.send(resumable(wire, after(whole.length + 1)));
    expect([beyond.status, beyond.json().error.message]).toEqual([
      416,
      expect.stringMatching(/^stream_position_unknown/),
    ]);
    expect(upstream.requests).toHaveLength(1);
    expect(upstream.requests[0].headers).not.toHaveProperty('x-streamward-resume');
  });

  test("DELETE aborts the upstream, and followers now and later get the wire's error", async () => {
    const { upstream, gateway } = await setUp(streams(wire.begun(), HANG));
    const live = await Promise.all([gateway.open(resumable(wire)), gateway.open(resumable(wire))]);
    await live[0].until('words.');
    expect((await gateway.send(stop())).status).toBe(204);
    await upstream.requests[0].closed;
    for (const reply of [await live[0].finish(), await live[1].finish(), await gateway.send(resumable(wire))]) {
      expect(reply.aborted).toBe(false);
      expect(wire.read(reply.text)).toMatchObject({ text: TEXT, finished: false });
      expect(wire.read(reply.text).error.message).toMatch(/^stream_stopped/);
      expect(wire.read(reply.text).error.message).toContain(`(request ${live[0].headers['x-streamward-request-id']})`);
    }
    expect(upstream.requests).toHaveLength(1);
  });

  test('a cut answer is replayed with its error, from inside the ending too', async () => {
    const { gateway } = await setUp(streams(wire.begun(), CLOSE));
    const { text } = await gateway.send(resumable(wire));
    const ending = text.slice(wire.begun().join('').length);
    expect(ending).toContain('upstream_disconnect');
    const count = wire.begun().length;
    expect((await gateway.send(resumable(wire, after(count)))).text).toBe(ending);
    expect((await gateway.send(resumable(wire, after(count + 1)))).text).toBe(ending.replace(/^.*?\n\r?\n/s, ''));
    expect((await gateway.record(1)).outcome).toBe('truncated');
  });

  test('the follow route numbers each event, and answers 204 at the end', async () => {
    const { gateway } = await setUp(streams(whole));
    expect((await gateway.send(resumable(wire))).text).toBe(whole.join(''));
    const expected = eventsIn(whole.join('')).map((event, index) => ({ ...event, id: String(index + 1) }));
    expect(eventsIn((await gateway.send({ path: ROUTE })).text)).toEqual(expected);
    expect(eventsIn((await gateway.send({ path: ROUTE, headers: after(3) })).text)).toEqual(expected.slice(3));
    expect((await gateway.send({ path: ROUTE, headers: after(whole.length) })).status).toBe(204);
  });
});

test('a cut is kept as its error, even for a client that would otherwise be disconnected', async () => {
  const { gateway } = await setUp(streams(messages.begun(), CLOSE));
  const request = resumable(messages, { 'user-agent': 'claude-cli/2.1.0' });
  for (const reply of [await gateway.send(request), await gateway.send(request)]) {
    expect([reply.aborted, messages.read(reply.text).error.message]).toEqual([
      false,
      expect.stringMatching(/^upstream_disconnect/),
    ]);
  }
});

test('each follower of a stopped stream is told in the form that it needs', async () => {
  const { gateway } = await setUp(streams(chat.begun(), HANG), { cut_notice: '[cut short]' });
  const agents = ['curl/8', 'opencode/1.0', 'langchain4j/1.0', 'claude-cli/2.0'];
  const replies = await Promise.all(agents.map((agent) => gateway.open(resumable(chat, { 'user-agent': agent }))));
  await replies[0].until('words.');
  await gateway.send(stop());
  const told = await Promise.all(replies.map(async (reply) => (await reply.finish()).text));
  expect(told.map((text) => text.includes('stream_stopped'))).toEqual([true, true, true, true]);
  expect(told.map((text) => text.includes('[cut short]'))).toEqual([true, false, true, true]);
  expect(told.map((text) => text.includes('event: error'))).toEqual([false, false, true, false]);
});

test("a follower's HTTP error names the request that generates the stream", async () => {
  const { gateway } = await setUp(streams(chat.begun(), HANG));
  const first = await gateway.open(resumable(chat));
  const refused = await gateway.send(resumable(chat, after(99)));
  expect(refused.json().error.message).toContain(`(request ${first.headers['x-streamward-request-id']})`);
});

describe('heartbeats', () => {
  test("are not stored, and neither they nor the upstream's pings are counted", async () => {
    const more = gate();
    const ping = 'event: ping\ndata: {"type": "ping"}\n\n';
    const { gateway } = await setUp(streams(messages.begun(), ping, more, rest(messages)), { heartbeat: '20ms' });
    const first = await (await gateway.open(resumable(messages))).until('{"type":"ping"}');
    more.open();
    await first.finish();
    const count = messages.begun().length;
    expect((await gateway.send(resumable(messages))).text).toBe(
      [...messages.begun(), ping, ...rest(messages)].join(''),
    );
    expect((await gateway.send(resumable(messages, after(count + 1)))).text).toBe(rest(messages).slice(1).join(''));
  });

  test("come in each follower's own form", async () => {
    steadyTime();
    const { gateway } = await setUp(streams(responses.begun(), HANG), { heartbeat: '20ms' });
    await gateway.open(resumable(responses));
    const beatOf = async (request) => {
      const reply = await (await gateway.open(request)).until('alive');
      return reply.text.slice(reply.text.indexOf('\n\n', reply.text.indexOf('words.')) + 2);
    };
    expect(await beatOf(resumable(responses))).toMatch(/^(: keep-alive\n\n)+$/);
    expect(await beatOf(resumable(responses, { originator: 'codex_cli_rs' }))).toMatch(/^event: keepalive\n/);
    expect(await beatOf({ path: ROUTE })).toMatch(/^(: keep-alive\n)+$/);
  });
});

describe('grace', () => {
  test('runs only while nobody follows, and then the upstream is aborted', async () => {
    steadyTime();
    const { upstream, gateway } = await setUp(streams(chat.begun(), HANG), { resume: { grace: '80ms' } });
    const [first, second] = await Promise.all([gateway.open(resumable(chat)), gateway.open(resumable(chat))]);
    first.leave();
    await sleep(160);
    expect(upstream.requests[0].socket.destroyed).toBe(false);
    second.leave();
    await upstream.requests[0].closed;
    const late = await gateway.send(resumable(chat, after(3)));
    expect(chat.read(late.text).error.code).toBe('stream_abandoned');
    expect(late.text).toMatch(/data: \[DONE\]\n\n$/);
    expect(gateway.records.find(({ follows }) => !follows).outcome).toBe('client_gone');
  });

  test('is not given without the header, and nothing is kept', async () => {
    const { upstream, gateway } = await setUp([streams(chat.begun(), HANG), streams(chat.whole())]);
    (await gateway.open(chat.request())).leave();
    await upstream.requests[0].closed;
    const { headers } = await gateway.send(chat.request());
    expect(headers).not.toHaveProperty('x-streamward-ticket');
    expect(await gateway.metrics()).toContain('streamward_buffered_bytes 0\n');
  });
});

describe('a position is never served from another answer', () => {
  test('when the id is unknown or has expired', async () => {
    const { upstream, gateway } = await setUp(streams(chat.whole()), { resume: { keep: '0s' } });
    expect((await gateway.send(resumable(chat, after(2)))).json().error.code).toBe('stream_not_found');
    await gateway.send(resumable(chat));
    expect((await gateway.send(resumable(chat, after(2)))).status).toBe(404);
    expect(upstream.requests).toHaveLength(1);
  });

  test('when the id has since begun a new one', async () => {
    const { gateway } = await setUp([streams(chat.whole()), streams(chat.begun(), HANG)], { resume: { keep: '0s' } });
    const ticket = (await gateway.send(resumable(chat))).headers['x-streamward-ticket'];
    await gateway.open(resumable(chat));
    expect((await gateway.send(resumable(chat, { ...after(2), 'x-streamward-ticket': ticket }))).status).toBe(404);
    const headers = { ...after(2), 'x-streamward-ticket': ticket };
    expect((await gateway.open({ path: ROUTE, headers })).status).toBe(404);
  });

  test('when the request differs', async () => {
    const { gateway } = await setUp(streams(chat.whole()));
    await gateway.send(resumable(chat));
    for (const request of [resumable(chat, {}, { seed: 1 }), { ...resumable(chat), path: '/v1/completions' }]) {
      const reply = await gateway.send(request);
      expect([reply.status, reply.json().error.code]).toEqual([409, 'stream_conflict']);
    }
  });

  test('when a live stream has not come so far', async () => {
    const { gateway } = await setUp(streams(chat.begun(), HANG));
    await (await gateway.open(resumable(chat))).until('words.');
    expect((await gateway.send(resumable(chat, after(99)))).status).toBe(416);
  });
});

describe('a failure before output', () => {
  test('reaches everyone who waits for it, and is not replayed', async () => {
    steadyTime();
    const verdict = gate();
    const refusal = { error: { message: 'Too long' } };
    const refuses = async (response) => answers(400, await verdict)(response);
    const { upstream, gateway } = await setUp([refuses, streams(chat.whole())]);
    const waiting = [gateway.send(resumable(chat)), gateway.send(resumable(chat))];
    await until(() => upstream.requests.length);
    await sleep(50);
    verdict.open(refusal);
    for (const reply of await Promise.all(waiting)) expect([reply.status, reply.json()]).toEqual([400, refusal]);
    expect((await gateway.send(resumable(chat))).text).toBe(chat.whole().join(''));
  });

  test('is not replayed when it was sent in-band either', async () => {
    steadyTime();
    const { gateway } = await setUp([streams(60, chat.invalid), streams(chat.whole())], { commit_after: '10ms' });
    const failed = await gateway.send(resumable(chat));
    expect([failed.status, chat.read(failed.text).error.message]).toEqual([200, 'Too long']);
    expect((await gateway.send({ path: ROUTE })).status).toBe(404);
    expect(chat.read((await gateway.send(resumable(chat))).text).text).toBe(TEXT);
  });
});

describe("another caller's stream", () => {
  test.each([
    ['clients', { clients: CLIENTS, upstream: { key: 'sk-upstream-secret' } }, 401],
    ['passthrough keys', {}, 404],
  ])('cannot be read, joined or stopped, with %s', async (_name, config, withoutKey) => {
    const more = gate();
    const scripts = [streams(chat.begun(), more, rest(chat)), streams(chat.whole(['for Bob']))];
    const { gateway } = await setUp(scripts, config);
    const alice = await gateway.open(resumable(chat, ALICE));
    const ticket = alice.headers['x-streamward-ticket'];
    const statusOf = async (request) => (await gateway.send(request)).status;

    expect(await statusOf({ path: ROUTE, headers: BOB })).toBe(404);
    expect(await statusOf(stop(BOB))).toBe(404);
    expect(await statusOf(resumable(chat, { ...BOB, ...after(1) }))).toBe(404);
    expect(await statusOf(resumable(chat, { ...BOB, 'x-streamward-ticket': ticket }))).toBe(404);
    expect(await statusOf({ path: ROUTE })).toBe(withoutKey);
    expect(await statusOf({ path: `${ROUTE}?ticket=${'A'.repeat(22)}` })).toBe(404);
    expect(await statusOf({ path: `${ROUTE}x?ticket=${ticket}` })).toBe(404);
    expect(await statusOf({ ...stop(), path: `${ROUTE}?ticket=${ticket}` })).toBe(withoutKey);
    expect(await statusOf({ path: `/v1/models?ticket=${ticket}`, method: 'OPTIONS' })).toBe(config.clients ? 401 : 200);
    expect(chat.read((await gateway.send(resumable(chat, BOB))).text).text).toBe('for Bob');

    more.open();
    expect((await alice.finish()).text).toBe(chat.whole().join(''));
    for (const request of [
      { path: `${ROUTE}?ticket=${ticket}` },
      { path: ROUTE, headers: { 'x-api-key': CLIENTS[0].key } },
    ]) {
      expect(chat.read((await gateway.send(request)).text).text).toBe(TEXT);
    }
  });

  test('stays apart when both share a gateway key and bring their own provider keys', async () => {
    const { gateway } = await setUp(streams(chat.whole()), { clients: [{ name: 'app', key: 'sk-app-0123456789' }] });
    const app = { 'x-streamward-key': 'sk-app-0123456789' };
    await gateway.send(resumable(chat, { ...app, ...ALICE }));
    expect((await gateway.send({ path: ROUTE, headers: { ...app, ...BOB } })).status).toBe(404);
    expect((await gateway.send({ path: ROUTE, headers: { ...app, ...ALICE } })).status).toBe(200);
  });
});

test('each request has one record, and no log line holds an id or a ticket', async () => {
  const { upstream, gateway } = await setUp(streams(chat.whole()));
  const first = await gateway.send(resumable(chat));
  const ticket = first.headers['x-streamward-ticket'];
  const joined = await gateway.send(resumable(chat));
  await gateway.send({ path: `/v1${ROUTE}?ticket=${ticket}` });
  await gateway.send(stop());
  await gateway.send({ path: ROUTE, method: 'PUT' });
  await gateway.send({ path: `${ROUTE}%zz` });
  const follows = first.headers['x-streamward-request-id'];
  expect(gateway.records).toMatchObject([
    { request_id: follows, outcome: 'complete', output_tokens: 7 },
    { request_id: joined.headers['x-streamward-request-id'], follows, outcome: 'complete', output_tokens: null },
    { follows, method: 'GET', path: '/streamward/streams/:id', wire: 'chat', model: 'm' },
    { method: 'DELETE', status: 204 },
    { status: 400 },
    { status: 400 },
  ]);
  expect(gateway.lines.join('')).not.toMatch(new RegExp(`${ID}|${ticket}`));
  expect(upstream.requests).toHaveLength(1);
});

test("the upstream's headers reach a rejoin, but not the holder of a ticket", async () => {
  const { gateway } = await setUp(answers(200, chat.whole().join(''), { ...SSE, 'openai-organization': 'org-1' }));
  const ticket = (await gateway.send(resumable(chat))).headers['x-streamward-ticket'];
  expect((await gateway.send(resumable(chat))).headers['openai-organization']).toBe('org-1');
  const { headers } = await gateway.send({ path: `${ROUTE}?ticket=${ticket}` });
  expect(headers).toMatchObject({ ...SSE, 'x-accel-buffering': 'no' });
  expect(headers).not.toHaveProperty('openai-organization');
});

describe("a caller's key that the upstream quotes", () => {
  const { key } = CLIENTS[0];
  const error = { type: 'error', error: { code: 401, message: `Incorrect API key: ${key}` } };
  const headers = { ...SSE, 'x-seen-key': key };

  test.each(EVERY_WIRE)('is kept in neither an error event nor a header on $name', async (wire) => {
    const failure = `event: error\ndata: ${JSON.stringify(error)}\n\n`;
    const { gateway } = await setUp(answers(200, wire.begun().join('') + failure, headers));
    const first = await gateway.send(resumable(wire, ALICE));
    const { text } = await gateway.send({ path: `${ROUTE}?ticket=${first.headers['x-streamward-ticket']}` });
    expect(text).toContain('Incorrect API key: [redacted]');
    expect(text + JSON.stringify(first.headers)).not.toContain(key);
  });

  test('is not kept in an HTTP error, and is left alone in an answer', async () => {
    const { gateway } = await setUp([answers(401, error), streams(chat.whole([key]))]);
    expect((await gateway.send(resumable(chat, ALICE))).json().error.message).toBe('Incorrect API key: [redacted]');
    expect((await gateway.send(resumable(chat, ALICE))).text).toBe(chat.whole([key]).join(''));
  });
});

test('a bad id or position is refused before any upstream call', async () => {
  const { upstream, gateway } = await setUp(streams(chat.whole()));
  const ids = ['', 'short', 'x'.repeat(257), 'sixteen letters and spaces'].map((id) => ({ 'x-streamward-resume': id }));
  for (const headers of [...ids, after(-1), after('1e3'), after('evt_7')]) {
    expect((await gateway.send(resumable(chat, headers))).status).toBe(400);
  }
  expect(upstream.requests).toHaveLength(0);
});

test("the follow route replaces the upstream's ids, and does not replay its own error", async () => {
  const { gateway } = await setUp(streams(`id: evt_1\n${chat.delta('a')}`, 'id: evt_2\n\n', HANG));
  await (await gateway.open(resumable(chat))).until('evt_2');
  await gateway.send(stop());
  const { text } = await gateway.send({ path: ROUTE });
  expect(text).not.toContain('evt_');
  expect(eventsIn(text).map(({ id }) => id)).toEqual(['1', 'end', 'end', 'end']);
  expect((await gateway.send({ path: ROUTE, headers: after('end') })).status).toBe(204);
});

describe('a long answer', () => {
  const long = chat.whole(Array.from({ length: 120 }, (_, index) => String(index).padEnd(100_000, '.')));

  test('is not held up by a first client that has stopped reading, which still gets all of it', async () => {
    const { gateway } = await setUp(streams(long));
    const stalled = await gateway.open(resumable(chat));
    expect((await gateway.send(resumable(chat))).text === long.join('')).toBe(true);
    expect((await stalled.finish()).text === long.join('')).toBe(true);
  });

  test('that outgrows limits.buffered still reaches its client, but cannot be rejoined', async () => {
    steadyTime();
    const limits = { buffered: '4MiB', body: '1MiB', event: '1MiB' };
    const { gateway } = await setUp(streams(long), { limits });
    const slow = await gateway.open(resumable(chat));
    await sleep(150);
    expect(Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1])).toBeLessThan(4 * 2 ** 20);
    expect((await slow.finish()).text === long.join('')).toBe(true);
    expect((await gateway.send(resumable(chat, after(1)))).status).toBe(404);
    expect(await gateway.metrics()).toContain('streamward_buffered_bytes 0\n');
  });
});

describe('an answer that takes many turns of the event loop to send', () => {
  const ping = 'data: {"type":"ping"}\n\n';
  const deltas = Array.from({ length: 6000 }, (_, index) => chat.delta(`word ${index} `));

  test('is rejoined at any position, with the pings that follow it', async () => {
    const events = [...deltas.map((delta) => ping + delta), ...rest(chat)];
    const { gateway } = await setUp(streams(events.join('')));
    await gateway.send(resumable(chat));
    for (const position of [1, 200, 201, 3333, 5999, events.length]) {
      const { text, headers } = await gateway.send(resumable(chat, after(position)));
      expect([text === events.slice(position).join(''), headers['x-streamward-events']]).toEqual([
        true,
        String(events.length),
      ]);
    }
    const numbered = eventsIn((await gateway.send({ path: ROUTE, headers: after(3333) })).text);
    const ids = numbered.filter(({ data }) => !data.includes('ping')).map(({ id }) => Number(id));
    expect(ids).toEqual(events.map((_, index) => index + 1).slice(3333));
  });

  test('gives each of 100 followers the same error when it is stopped', async () => {
    const { gateway } = await setUp(streams(deltas.join(''), HANG));
    const first = await (await gateway.open(resumable(chat))).until('word 5999 ');
    const others = await Promise.all(Array.from({ length: 99 }, () => gateway.open(resumable(chat, after(5999)))));
    await gateway.send(stop());
    const ending = (await first.finish()).text.slice(deltas.join('').length);
    expect(chat.read(ending).error.code).toBe('stream_stopped');
    for (const reply of others) expect((await reply.finish()).text).toBe(deltas.at(-1) + ending);
  });

  test('has no heartbeat inside a large event, nor a copy of it for each slow follower', async () => {
    const events = chat.whole(['x'.repeat(7_000_000)]);
    const { gateway } = await setUp(streams(events), { heartbeat: '1ms' });
    await gateway.send(resumable(chat));
    const slow = await Promise.all(Array.from({ length: 10 }, () => gateway.open(resumable(chat))));
    await sleep(200);
    expect(Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1])).toBeLessThan(14_000_000);
    expect((await slow[0].finish()).text.replaceAll(/(?<=^|\n\n): keep-alive\n\n/g, '') === events.join('')).toBe(true);
    for (const reply of slow) reply.leave();
  });
});

describe('a drain', () => {
  test('waits for a detached stream', async () => {
    steadyTime();
    const { gateway } = await setUp(streams(chat.begun(), 400, rest(chat)));
    (await gateway.open(resumable(chat))).leave();
    await gateway.drain();
    expect(gateway.records).toMatchObject([{ outcome: 'complete', chars: Array.from(TEXT).length }]);
  });

  test('that runs out tells every follower', async () => {
    const { gateway } = await setUp(streams(chat.begun(), HANG));
    const replies = [await gateway.open(resumable(chat)), await gateway.open({ path: ROUTE })];
    await gateway.halt();
    for (const reply of replies) expect(chat.read((await reply.finish()).text).error.code).toBe('gateway_shutdown');
    expect(gateway.records.map(({ outcome }) => outcome)).toEqual(['shutdown', 'shutdown']);
  });
});

describe('limits', () => {
  const limited = (limits) => ({ clients: [{ ...CLIENTS[0], ...limits }, CLIENTS[1]], upstream: { key: 'none' } });

  test.each(EVERY_WIRE)('requests_per_minute is a 429 in the shape of $name, with Retry-After', async (wire) => {
    const { gateway } = await setUp(streams(wire.whole(WORDS)), limited({ requests_per_minute: 1 }));
    const ask = (headers) => gateway.send({ ...wire.request(), headers });
    expect((await ask(ALICE)).status).toBe(200);
    const refused = await ask(ALICE);
    const shape = { messages: { type: 'rate_limit_error' }, gemini: { status: 'RESOURCE_EXHAUSTED' } }[wire.name];
    expect([refused.status, Number(refused.headers['retry-after']) > 30]).toEqual([429, true]);
    expect(refused.json().error).toMatchObject(shape ?? { code: 'rate_limited' });
    expect((await ask(BOB)).status).toBe(200);
  });

  test('a detached stream keeps its place, which a rejoin does not need', async () => {
    const config = { ...limited({ max_streams: 1, requests_per_minute: 2 }), limits: { streams: 3 } };
    const { gateway } = await setUp([streams(chat.begun(), HANG), streams(chat.whole())], config);
    (await gateway.open(resumable(chat, ALICE))).leave();
    const another = resumable(chat, { ...ALICE, 'x-streamward-resume': `${ID}-2` });
    expect((await gateway.send(another)).status).toBe(429);
    expect((await gateway.open(resumable(chat, ALICE))).status).toBe(200);
    await gateway.send(stop(ALICE));
    expect(chat.read((await gateway.send(another)).text).text).toBe(TEXT);
  });

  test("one client's followers cannot fill the gateway", async () => {
    const config = { ...limited({ max_streams: 2 }), limits: { streams: 110 } };
    const { gateway } = await setUp(streams(chat.begun(), HANG), config);
    const follow = async (id) => {
      const { headers } = await gateway.open(resumable(chat, { ...ALICE, 'x-streamward-resume': id }));
      const request = { path: `/streamward/streams/${id}?ticket=${headers['x-streamward-ticket']}` };
      return [await Promise.all(Array.from({ length: 50 }, () => gateway.open(request))), request];
    };
    const [[followers, another]] = [await follow(`${ID}-1`), await follow(`${ID}-2`)];
    expect(new Set(followers.map(({ status }) => status))).toEqual(new Set([200]));
    const refused = await gateway.open(another);
    expect([refused.status, refused.headers['retry-after']]).toEqual([429, '1']);
    expect((await gateway.open(resumable(chat, BOB))).status).toBe(200);
    followers[0].leave();
    await until(async () => (await gateway.open(another)).status === 200);
  });

  test('a gateway that is full of detached streams refuses new ones and lets their clients back', async () => {
    steadyTime();
    const { gateway } = await setUp(streams(chat.begun(), HANG), { limits: { streams: 1 } });
    (await gateway.open(resumable(chat))).leave();
    await sleep(30);
    expect((await gateway.send(resumable(chat, { 'x-streamward-resume': `${ID}-2` }))).status).toBe(503);
    expect((await gateway.open(resumable(chat))).status).toBe(200);
  });
});
