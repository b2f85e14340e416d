import { describe, expect, test } from 'vitest';
import { settingsWith, startExchange } from '../support/pure-exchange.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const BEAT = ': keep-alive\n\n';
const JSON_TYPE = () => ({ 'content-type': 'application/json' });
const { chat } = SCRIPTS;

const two = (config) =>
  settingsWith({
    upstreams: ['main', 'backup'].map((name) => ({ name, url: 'http://127.0.0.1:1/v1', key: 'none' })),
    ...config,
  });
const stream = (config) => startExchange(chat.request(), settingsWith(config));
const plainCall = (config) => startExchange(chat.request({ stream: false }), settingsWith(config));

describe.each(EVERY_WIRE)('$name under the defaults', (wire) => {
  test('survives pauses of just under 600 s before the headers, before output and after it', () => {
    const pause = 600 * SECOND - 1;
    const [first, ...rest] = wire.whole().slice(wire.preamble.length);
    const world = startExchange(wire.request());
    world.connect();
    world.wait(pause).head().data(wire.preamble).wait(pause).data(first).wait(pause).data(rest).end();
    expect(wire.read(world.text)).toMatchObject({ text: TEXT, finished: true, error: undefined });
    expect(world.record).toMatchObject({ outcome: 'complete', heartbeats: 118, max_gap_ms: pause });
    expect(world.record.first_output_ms).toBe(2 * pause);
  });

  test('gives up after 600 s of silence', () => {
    const world = startExchange(wire.request())
      .head()
      .data(wire.begun())
      .wait(60 * MINUTE);
    expect(wire.read(world.text).error.message).toMatch(/^upstream_timeout: .*600s \(timeouts.idle\)/);
    expect(world.record).toMatchObject({ outcome: 'timeout', duration_ms: 600 * SECOND });
  });

  test('waits 10 s for what may follow the finish, or on Gemini for as long as for more output', () => {
    const world = startExchange(wire.request()).head().data(wire.finished());
    for (let count = 0; count < 20; count++) world.wait(SECOND).data(': still here\n\n');
    const waited = wire.name === 'gemini' ? 620 : 10;
    expect(world.wait(60 * MINUTE).record).toMatchObject({ outcome: 'complete', duration_ms: waited * SECOND });
  });
});

describe('holding and waiting', () => {
  test('the 200 goes out at commit_after, and the preamble only with the first output', () => {
    const world = stream().head().data(chat.preamble);
    expect(world.wait(15 * SECOND - 1).status).toBeUndefined();
    expect(world.wait(1)).toMatchObject({ status: 200, text: BEAT });
    expect(world.data(chat.delta('a')).text).toBe(BEAT + chat.begun(['a']).join(''));
  });

  test('failover still works after the 200, and the failed preamble is never seen', () => {
    const world = startExchange(chat.request(), two())
      .head()
      .data(chat.preamble)
      .wait(20 * SECOND);
    world.reset().head().data(chat.whole()).end();
    expect(world).toMatchObject({ asked: ['main', 'backup'], text: BEAT + chat.whole().join('') });
    expect(world.headers).not.toHaveProperty('x-streamward-upstream');
  });

  test('with heartbeat off nothing is sent early, unless commit_after is set', () => {
    expect(
      stream({ heartbeat: 'off' })
        .head()
        .wait(9 * MINUTE).status,
    ).toBeUndefined();
    const committed = stream({ heartbeat: 'off', commit_after: '5s' })
      .head()
      .wait(9 * MINUTE);
    expect(committed).toMatchObject({ status: 200, text: '' });
  });

  test('any write postpones the next heartbeat, and none follows the end marker', () => {
    const world = stream({ timeouts: { finish: '1m' } }).head();
    for (const event of chat.whole()) world.data(event).wait(14 * SECOND);
    expect(world.wait(2 * MINUTE)).toMatchObject({ text: chat.whole().join(''), ending: 'end' });
  });

  test("an upstream's comments do not postpone the event that Codex needs", () => {
    const { responses } = SCRIPTS;
    const world = startExchange({ ...responses.request(), headers: { originator: 'codex_cli_rs' } });
    world.head().data(responses.begun());
    for (let count = 0; count < 6; count++) world.wait(5 * SECOND).data(': thinking\n\n');
    expect(world.text.match(/^event: keepalive$/gm)).toHaveLength(2);
  });

  test('a byte order mark is kept at the start, and dropped behind a heartbeat', () => {
    const marked = `\ufeff${chat.delta('a')}`;
    expect(stream().head().data(marked).text).toBe(marked);
    expect(
      stream()
        .head()
        .wait(15 * SECOND)
        .data(marked).text,
    ).toBe(BEAT + chat.delta('a'));
  });
});

describe('clocks', () => {
  const timedOut = (cause, duration_ms) => ({ outcome: 'timeout', attempts: [{ cause, duration_ms }] });

  test('connect', () => {
    expect(stream().wait(MINUTE)).toMatchObject({ status: 504, record: timedOut('connect_timeout', 10 * SECOND) });
  });

  test('idle runs before the headers too', () => {
    const world = plainCall();
    world.connect();
    expect(world.wait(60 * MINUTE)).toMatchObject({ status: 504, record: timedOut('idle_timeout', 10 * MINUTE) });
  });

  test.each([
    ['90s', 90 * SECOND],
    ['90', 90 * SECOND],
    ['1m30s', 90 * SECOND],
    ['2h', 10 * MINUTE],
  ])('x-streamward-idle-timeout: %s can only lower idle', (value, duration) => {
    const world = startExchange({ ...chat.request(), headers: { 'x-streamward-idle-timeout': value } });
    expect(world.head().wait(180 * MINUTE).record).toMatchObject(timedOut('idle_timeout', duration));
  });

  test.each([
    ['before', chat.preamble],
    ['after', chat.begun()],
  ])('stall ends a stream of pings %s output', (_when, events) => {
    const world = stream({ heartbeat: 'off' }).head().data(events);
    for (let count = 0; count < 20; count++) world.wait(7 * MINUTE).data(': ping\n\n');
    expect(world.record).toMatchObject(timedOut('stall_timeout', 30 * MINUTE));
  });

  test('an answer that keeps coming may take any time', () => {
    const world = stream().head();
    for (let count = 0; count < 100; count++) world.data(chat.delta('a')).wait(9 * MINUTE);
    expect(world.data(chat.finish()).end().record).toMatchObject({ outcome: 'complete', chars: 100 });
  });

  test('first_output moves on to the next upstream, and never hurries the last', () => {
    const world = startExchange(chat.request(), two({ timeouts: { first_output: '30s' } }));
    world
      .head()
      .data(chat.preamble)
      .wait(30 * SECOND);
    world
      .head()
      .wait(9 * MINUTE)
      .data(chat.whole())
      .end();
    expect(world.record.attempts).toMatchObject([
      { upstream: 'main', cause: 'first_output_timeout', duration_ms: 30 * SECOND },
      { upstream: 'backup', outcome: 'complete' },
    ]);
  });

  test('a choice that starts after the finish is not hurried by the finish clock', () => {
    const second = (event) => event.replace('"index":0', '"index":1');
    const world = stream()
      .head()
      .data(chat.finished(), second(chat.delta('b')))
      .wait(MINUTE);
    expect(world.record).toBeUndefined();
    expect(world.data(chat.finish().map(second)).end().record.outcome).toBe('complete');
  });

  test("an error's body that never ends is passed on after the finish clock", () => {
    const world = plainCall().head(400, JSON_TYPE()).data('{"error":{"message":"No"}}').wait(MINUTE);
    expect(world).toMatchObject({ status: 400, text: '{"error":{"message":"No"}}' });
    expect(world.record.duration_ms).toBe(10 * SECOND);
  });
});

describe('a slow reader', () => {
  function blockedFor(milliseconds, events) {
    const world = stream()
      .head()
      .data(events)
      .wait(5 * SECOND);
    world.exchange.clientBlocked(world.now);
    return world.wait(milliseconds);
  }

  test.each([
    ['idle', chat.begun(), 600 * SECOND],
    ['finish', chat.finished(), 10 * SECOND],
  ])('stops the %s clock, which then goes on from where it was', (_clock, events, limit) => {
    const world = blockedFor(60 * MINUTE, events);
    expect(world).toMatchObject({ record: undefined, text: events.join('') });
    world.exchange.clientDrained(world.now);
    expect(world.wait(60 * MINUTE).record.duration_ms).toBe(60 * MINUTE + limit);
  });

  test("that is dropped leaves no gap on the upstream's record", () => {
    const world = blockedFor(2 * MINUTE, chat.begun());
    world.exchange.clientGone(world.now);
    expect(world.record).toMatchObject({ outcome: 'client_gone', max_gap_ms: 5 * SECOND });
  });
});

describe('a non-stream answer', () => {
  const answer = JSON.stringify(chat.answer(TEXT));

  test('is held for commit_after from its first byte, and then relayed', () => {
    const world = plainCall()
      .head(200, JSON_TYPE())
      .wait(5 * MINUTE)
      .data(answer.slice(0, 20));
    expect(world.wait(15 * SECOND - 1).status).toBeUndefined();
    expect(world.wait(1)).toMatchObject({ status: 200, text: answer.slice(0, 20) });
    expect(world.data(answer.slice(20)).end()).toMatchObject({ text: answer, ending: 'end' });
  });

  test("keeps an upstream's white space flowing, and can still be retried behind it", () => {
    const world = startExchange(chat.request({ stream: false }), two()).head(200, JSON_TYPE());
    expect(world.data('\n\n').wait(15 * SECOND)).toMatchObject({ status: 200, text: '\n\n' });
    world.reset().head(200, JSON_TYPE()).data(`\ufeff${answer}`).end();
    expect(world).toMatchObject({ text: `\n\n${answer}`, ending: 'end', record: { outcome: 'complete' } });
  });

  test.each([
    ['an error', '{"error":{"message":"No"}}'],
    ['events', chat.whole().join('')],
  ])('that turns out to be %s after its 200 went out aborts the connection', (_name, body) => {
    const world = plainCall({ retry: { attempts: 1 } }).head(200, JSON_TYPE());
    expect(world.data(' ').wait(MINUTE).data(body).end()).toMatchObject({ text: ' ', ending: 'abort' });
    expect(JSON.stringify(world.record)).not.toContain('chatcmpl');
  });
});
