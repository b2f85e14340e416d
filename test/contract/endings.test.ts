import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, TEXT, WORDS } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, deadUrl, gate, HANG, RESET, startUpstream, streams } from '../support/upstream.ts';

const ONCE = { retry: { attempts: 1 } };

describe.each(EVERY_WIRE)('$name', (wire) => {
  async function exchange(script, config = {}, request = wire.request()) {
    const upstream = await startUpstream(script);
    const gateway = await gatewayTo(upstream, { ...ONCE, ...config });
    const reply = await gateway.send(request);
    return { upstream, reply, record: await gateway.record() };
  }

  test('a whole answer passes unchanged, and is recorded', async () => {
    const { reply, record, upstream } = await exchange(streams(wire.whole()));
    expect(reply.text).toBe(wire.whole().join(''));
    expect(upstream.requests[0].bytes.toString()).toBe(JSON.stringify(wire.request().body));
    expect(reply.headers).toMatchObject({
      'cache-control': 'no-cache, no-transform',
      'x-accel-buffering': 'no',
      'x-streamward-upstream': 'main',
      'x-streamward-request-id': record.request_id,
    });
    expect(record).toMatchObject({
      wire: wire.name,
      stream: true,
      model: 'm',
      status: 200,
      outcome: 'complete',
      end_marker: true,
      finish_reason: wire.finishReason,
      chars: Array.from(TEXT).length,
      input_tokens: 11,
      output_tokens: 7,
    });
  });

  test('each event reaches the client before the next is sent', async () => {
    const gates = WORDS.map(() => gate());
    const deltas = WORDS.map((word, index) => wire.delta(word, index));
    const upstream = await startUpstream(
      streams(
        wire.preamble,
        deltas.map((delta, index) => [delta, gates[index]]),
        wire.finish(TEXT, WORDS.length),
        wire.marker,
      ),
    );
    const reply = await (await gatewayTo(upstream)).open(wire.request());
    for (const [index, delta] of deltas.entries()) {
      await reply.until(delta);
      gates[index].open();
    }
    expect((await reply.finish()).text).toBe(wire.whole().join(''));
  });

  test('heartbeats fill pauses before and after output, and never land inside an event', async () => {
    steadyTime();
    const [first, second] = [wire.delta('a', 0), wire.delta('b', 1)];
    const script = streams(
      wire.preamble,
      70,
      first,
      second.slice(0, 20),
      70,
      second.slice(20),
      wire.finish('ab', 2),
      wire.marker,
    );
    const { reply, record } = await exchange(script, { heartbeat: '20ms' });
    const beat = { messages: 'event: ping\ndata: {"type":"ping"}\n\n', gemini: '\n' }[wire.name] ?? ': keep-alive\n\n';
    expect(reply.text.startsWith(beat)).toBe(true);
    expect(reply.text).toContain(first + beat);
    expect(reply.text.length).toBe(wire.whole(['a', 'b']).join('').length + record.heartbeats * beat.length);
    expect(wire.read(reply.text)).toMatchObject({ text: 'ab', finished: true, error: undefined });
    expect(record.max_gap_ms).toBeGreaterThanOrEqual(50);
  });

  test.each([
    ['ends', []],
    ['closes', CLOSE],
    ['resets', [20, RESET]],
    ['idles', HANG],
  ])('an upstream that finishes and then %s is complete, with the marker supplied', async (_name, ending) => {
    steadyTime();
    const timeouts = wire.name === 'gemini' ? { idle: '60ms' } : { finish: '60ms' };
    const { reply, record } = await exchange(streams(wire.finished(), ending), { timeouts });
    expect(reply).toMatchObject({ text: wire.whole().join(''), aborted: false });
    expect(record).toMatchObject({ outcome: 'complete', end_marker: wire.marker === '' });
  });

  test.each([
    ['ends', []],
    ['closes', CLOSE],
    ['resets', [20, RESET]],
    ['closes inside an event', [wire.delta('lost', 9).slice(0, -12), CLOSE]],
    ['sends [DONE]', 'data: [DONE]\n\n'],
  ])('an upstream that %s with no finish gives upstream_disconnect', async (_name, ending) => {
    steadyTime();
    const { reply, record } = await exchange(streams(wire.begun(), ending));
    expect(reply.aborted).toBe(false);
    expect(reply.text.startsWith(wire.begun().join(''))).toBe(true);
    const cut = { received_chars: Array.from(TEXT).length, advice: 'retry' };
    expect(wire.read(reply.text)).toMatchObject({
      text: TEXT,
      finished: false,
      error: { message: expect.stringMatching(/^upstream_disconnect: /), request_id: record.request_id, ...cut },
    });
    expect(record).toMatchObject({ status: 200, outcome: 'truncated', error: 'upstream_disconnect', ...cut });
  });

  test('a last event that lacks only its blank line is closed and sent', async () => {
    const { reply, record } = await exchange(streams(wire.whole().join('').trimEnd()));
    expect(reply.text).toBe(`${wire.whole().join('').trimEnd()}\n\n`);
    expect(record).toMatchObject({ outcome: 'complete', end_marker: true });
  });

  test.each([
    ['an empty 200', streams()],
    ['only a preamble', streams(': hello\n\n', wire.preamble)],
    ['a preamble and a marker', streams(wire.preamble, wire.marker)],
    ['a page', answers(200, '<!doctype html><title>Sign in</title>', { 'content-type': 'text/event-stream' })],
  ])('%s becomes a 502', async (_name, script) => {
    const { reply, record } = await exchange(script);
    expect(reply.status).toBe(502);
    expect(reply.json().error.message).toMatch(/^upstream_empty: /);
    expect(record).toMatchObject({ status: 502, outcome: 'empty' });
  });

  test('an upstream that is not there becomes a 502', async () => {
    const gateway = await gatewayTo({ url: await deadUrl() }, ONCE);
    const reply = await gateway.send(wire.request());
    expect([reply.status, reply.json().error.message]).toEqual([
      502,
      expect.stringMatching(/^upstream_unreachable: .*ECONNREFUSED/),
    ]);
    expect(await gateway.record()).toMatchObject({ outcome: 'upstream_error' });
  });

  test('silence before output is a 504 that SDKs must not retry', async () => {
    steadyTime();
    const { reply, record, upstream } = await exchange(HANG, { timeouts: { idle: '40ms' }, retry: { attempts: 3 } });
    expect([reply.status, reply.headers['x-should-retry']]).toEqual([504, 'false']);
    expect(record.outcome).toBe('timeout');
    expect(upstream.requests).toHaveLength(1);
    await upstream.requests[0].closed;
  });

  test('silence after output is upstream_timeout, and a header can lower the clock', async () => {
    steadyTime();
    const request = wire.request();
    const { reply, record } = await exchange(
      streams(wire.begun(), HANG),
      {},
      { ...request, headers: { ...request.headers, 'x-streamward-idle-timeout': '150ms' } },
    );
    expect(wire.read(reply.text)).toMatchObject({
      text: TEXT,
      error: { message: expect.stringMatching(/^upstream_timeout: /) },
    });
    expect(record.outcome).toBe('timeout');
  });

  test('pings are not progress', async () => {
    steadyTime();
    const pings = Array.from({ length: 200 }, () => [': ping\n\n', 10]);
    const { record } = await exchange(streams(wire.begun(), pings), { timeouts: { stall: '80ms' } });
    expect(record.attempts).toMatchObject([{ outcome: 'timeout', cause: 'stall_timeout' }]);
  });

  test('an error as the first event becomes an HTTP error with its status', async () => {
    const { reply, record } = await exchange(streams(wire.preamble, wire.invalid));
    expect([reply.status, reply.json().error.message]).toEqual([400, 'Too long']);
    const reason = wire.invalid.includes('context_length_exceeded') ? 'context_overflow' : 'bad_request';
    expect(record.attempts).toMatchObject([{ outcome: 'upstream_error', error: { reason } }]);
  });

  test('an error after output passes unchanged', async () => {
    const { reply, record } = await exchange(streams(wire.begun(), wire.overloaded));
    expect(reply.text.startsWith(wire.begun().join('') + wire.overloaded)).toBe(true);
    expect(reply.text).not.toContain('message_stop');
    expect(record.outcome).toBe('upstream_error');
  });

  test('an error that SDKs miss is followed by ours', async () => {
    const missed = 'error: {"error":{"message":"out of memory"}}\n\n';
    const { reply, record } = await exchange(streams(wire.begun(), missed));
    expect(reply.text).toContain(missed);
    expect(wire.read(reply.text).error.message).toBe(`upstream_failed: out of memory (request ${record.request_id})`);
    expect(record.outcome).toBe('upstream_error');
  });

  test('an HTTP error passes with its status, headers and body', async () => {
    const body = '{ "error": {"message":"Too long", "code": "context_length_exceeded"} }';
    const { reply } = await exchange(answers(400, body, { 'x-request-id': 'req_7' }));
    expect(reply).toMatchObject({ status: 400, text: body, headers: { 'x-request-id': 'req_7' } });
  });

  test("an HTTP error after our 200 is told in-band, in the upstream's words", async () => {
    steadyTime();
    const refuse = answers(400, { error: { type: 'invalid_request_error', message: 'Too long' } });
    const { reply, record } = await exchange((response) => setTimeout(refuse, 80, response), { heartbeat: '15ms' });
    expect(reply.status).toBe(200);
    expect(wire.read(reply.text).error).toMatchObject({ type: 'invalid_request_error', message: 'Too long' });
    expect(record).toMatchObject({ status: 200, outcome: 'upstream_error', attempts: [{ status: 400 }] });
  });

  test('a JSON answer passes unchanged, and an error under a 200 does not', async () => {
    const request = wire.request({ stream: false });
    const whole = await exchange(answers(200, wire.answer(TEXT)), {}, request);
    expect(whole.reply.text).toBe(JSON.stringify(wire.answer(TEXT)));
    expect(whole.record).toMatchObject({
      stream: false,
      outcome: 'complete',
      chars: Array.from(TEXT).length,
      output_tokens: 7,
    });
    const failed = await exchange(answers(200, { error: { code: 429, message: 'Slow down' } }), {}, request);
    expect([failed.reply.status, failed.reply.json().error.message]).toEqual([429, 'Slow down']);
  });

  test('a JSON answer to a stream request is sent as events', async () => {
    const { reply } = await exchange(answers(200, wire.answer(TEXT)));
    expect(reply.headers['content-type']).toMatch(/^text\/event-stream/);
    expect(wire.read(reply.text)).toMatchObject({ text: TEXT, finished: true, error: undefined });
  });

  test.each([
    ['client_gone', wire.begun()],
    ['complete', wire.finished()],
  ])('a client that leaves aborts the attempt, and is recorded as %s', async (outcome, events) => {
    const upstream = await startUpstream(streams(events, HANG));
    const gateway = await gatewayTo(upstream);
    (await (await gateway.open(wire.request())).until(events.at(-1))).leave();
    await upstream.requests[0].closed;
    expect(await gateway.record()).toMatchObject({ outcome });
  });
});
