import zlib from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, CLOSE, gate, HANG, SSE, startUpstream, streams } from '../support/upstream.ts';

const { chat, responses, messages, gemini } = SCRIPTS;
const DONE = 'data: [DONE]\n\n';
const NOTICE = '\n\n[generation interrupted]';
const data = (json) => `data: ${JSON.stringify(json)}\n\n`;
const finish = (finish_reason, index = 0) => data({ choices: [{ index, delta: {}, finish_reason }] });
const notice = (error, content = NOTICE) =>
  data({ error, choices: [{ index: 0, delta: { content }, finish_reason: null }] });

async function exchange(script, { request = chat.request(), headers, ...config } = {}) {
  const upstream = await startUpstream(script);
  const gateway = await gatewayTo(upstream, { retry: { attempts: 1 }, ...config });
  const reply = await gateway.send({ ...request, headers: { ...request.headers, ...headers } });
  return { upstream, gateway, reply, record: await gateway.record() };
}

/** What the gateway added to a stream that the upstream ended after `events`. */
async function endingAfter(events, options) {
  const { reply, record } = await exchange(streams(events), options);
  const sent = events.filter((event) => event !== DONE).join('');
  expect(reply.text.slice(0, sent.length)).toBe(sent);
  const ending = reply.text.slice(sent.length);
  return { ending, record, error: chat.read(ending).error };
}

describe("chat's ending", () => {
  test('is the error, the notice and one [DONE]', async () => {
    const { ending, record } = await endingAfter(chat.begun(['Hello']));
    const error = {
      message: `upstream_disconnect: connection lost: the upstream closed the stream with no finish reason; if it never sends one, set finish_reason: optional for it (request ${record.request_id})`,
      type: 'upstream_error',
      code: 'upstream_disconnect',
      request_id: record.request_id,
      received_chars: 5,
      progress: 0.001,
      advice: 'retry',
    };
    expect(ending).toBe(data({ error }) + notice(error) + DONE);
  });

  test('takes its notice from cut_notice, or has none', async () => {
    const custom = await endingAfter(chat.begun(), { cut_notice: '（中断）' });
    expect(custom.ending).toBe(data({ error: custom.error }) + notice(custom.error, '（中断）') + DONE);
    const off = await endingAfter(chat.begun(), { cut_notice: 'off' });
    expect(off.ending).toBe(data({ error: off.error }) + DONE);
  });

  test.each([[[]], [[DONE]], [[DONE, DONE]]])(
    "after the upstream's error and %j, adds only the notice",
    async (more) => {
      const { ending, error } = await endingAfter([...chat.begun(), chat.overloaded, ...more]);
      expect(error).toMatchObject({ message: 'Overloaded', code: 'server_is_overloaded', received_chars: 30 });
      expect(ending).toBe(notice(error) + DONE);
    },
  );

  test('a second [DONE] after a whole answer is dropped', async () => {
    expect((await endingAfter([...chat.whole(), DONE])).ending).toBe(DONE);
  });

  test.each(['error', 'insufficient_system_resource'])('finish_reason %s is a failure', async (reason) => {
    const { ending, error, record } = await endingAfter([...chat.begun(), finish(reason), DONE]);
    expect(ending).toBe(data({ error }) + notice(error) + DONE);
    expect(error).toMatchObject({ code: 'upstream_failed', message: expect.stringContaining(reason) });
    expect(record).toMatchObject({ outcome: 'upstream_error', finish_reason: reason });
  });

  test('an error that follows the finish still fails the answer', async () => {
    const { record } = await endingAfter([...chat.finished(), chat.overloaded, DONE]);
    expect(record.outcome).toBe('upstream_error');
  });

  test('on legacy completions the notice is text', async () => {
    const request = { path: '/v1/completions', body: { model: 'm', prompt: 'Hi', stream: true } };
    const { ending, record } = await endingAfter([data({ choices: [{ index: 0, text: 'Hey' }] })], { request });
    expect(chat.read(ending).events[1].choices).toEqual([{ index: 0, text: NOTICE, finish_reason: null }]);
    expect(record).toMatchObject({ outcome: 'truncated', chars: 3 });
  });
});

describe('what counts as a finish', () => {
  const second = data({ choices: [{ index: 1, delta: { content: 'Other' } }] });

  test.each([
    ['both finish', [second, finish('stop'), finish('length', 1)], 'complete'],
    ['one is still open', [second, finish('stop'), DONE], 'truncated'],
    ['one never began', [finish('stop')], 'truncated'],
    ['the provider ignores n', [finish('stop'), DONE], 'complete'],
  ])('with n: 2, when %s', async (_name, events, outcome) => {
    const { record } = await endingAfter([chat.delta('a'), ...events], { request: chat.request({ n: 2 }) });
    expect(record).toMatchObject({ outcome, chars: 1 });
  });

  test.each(EVERY_WIRE)('$name: [DONE] alone does only with finish_reason: optional', async (wire) => {
    const options = { request: wire.request() };
    const strict = await endingAfter([...wire.begun(), DONE], options);
    expect(strict.error.message).toMatch(/^upstream_disconnect: .*finish_reason: optional/);
    const optional = await endingAfter([...wire.begun(), DONE], {
      ...options,
      upstream: { finish_reason: 'optional' },
    });
    expect(optional).toMatchObject({ error: undefined, record: { outcome: 'complete', finish_reason: null } });
  });

  test('finish_reason: optional does not excuse an empty answer', async () => {
    const optional = { upstream: { finish_reason: 'optional' } };
    expect((await exchange(streams(chat.preamble, DONE), optional)).record.outcome).toBe('empty');
  });

  test.each([
    ['a filter', chat, [...chat.preamble, finish('content_filter'), DONE]],
    ['a blocked prompt', gemini, [data({ promptFeedback: { blockReason: 'SAFETY' } })]],
    ['a token limit', responses, [data({ type: 'response.incomplete', response: { output: [] } })]],
    ['a whole answer in one event', chat, [data(chat.answer(TEXT)), DONE]],
  ])('%s with no delta before it is passed on, not retried', async (_name, wire, events) => {
    const { reply, record } = await exchange(streams(events), { request: wire.request(), retry: { attempts: 3 } });
    expect(reply.text).toBe(events.join(''));
    expect(record.attempts).toMatchObject([{ outcome: 'complete' }]);
  });

  test('an event that is not JSON is forwarded and counted', async () => {
    const events = [...chat.begun(), 'data: {oops\n\n', data({ error: 0 }), ...chat.finish(), DONE];
    const { record } = await endingAfter(events);
    expect(record).toMatchObject({ outcome: 'complete', unparsed_events: 1 });
  });

  test('an error: field of plain text counts once its line has ended', async () => {
    const { reply, record } = await exchange(streams(chat.begun(), 'error: out of memory\n'));
    expect(chat.read(reply.text).error.message).toBe(`upstream_failed: out of memory (request ${record.request_id})`);
  });
});

describe('responses', () => {
  const failure = { code: 'server_error', message: 'Boom' };

  test('a cut ends with an error and a response.failed that carry on the sequence', async () => {
    const { ending } = await endingAfter(responses.begun(['a']), { request: responses.request() });
    const error = { code: 'upstream_disconnect' };
    expect(ending).toMatch(/^event: error\n.*\n\nevent: response.failed\n.*\n\n$/);
    expect(responses.read(ending).events).toMatchObject([
      { type: 'error', sequence_number: 4, ...error, error },
      { type: 'response.failed', sequence_number: 5, response: { id: 'resp_1', status: 'failed', error } },
    ]);
  });

  test.each([
    ['a lone response.failed', { type: 'response.failed', response: { error: failure } }, ['error']],
    ['a flat error', { type: 'error', ...failure }, ['error', 'response.failed']],
    ['response.error', { type: 'response.error', ...failure, error: failure }, ['response.failed']],
  ])('%s gets what it lacks', async (_name, event, added) => {
    const { ending, record } = await endingAfter([...responses.begun(), data(event)], { request: responses.request() });
    expect(responses.read(ending).events.map(({ type }) => type)).toEqual(added);
    expect(ending).toContain(added[0] === 'error' ? 'upstream_failed: Boom' : 'Boom');
    expect(record.outcome).toBe('upstream_error');
  });

  test('a background response flows at response.created, and is never sent twice', async () => {
    const seen = gate();
    const upstream = await startUpstream(streams(responses.preamble[0], seen));
    const gateway = await gatewayTo(upstream);
    const reply = await (await gateway.open(responses.request({ background: true }))).until('resp_1');
    seen.open();
    expect(responses.read((await reply.finish()).text).error.code).toBe('upstream_disconnect');
    expect(upstream.requests).toHaveLength(1);
  });

  test('a stored response is read again under the same checks, whatever its label', async () => {
    const request = { path: '/v1/responses/resp_1?stream=true&starting_after=2' };
    const cut = await exchange(answers(200, responses.delta('a'), { 'content-type': 'text/plain' }), { request });
    expect(responses.read(cut.reply.text)).toMatchObject({ text: 'a', error: { code: 'upstream_disconnect' } });
    const whole = await exchange(answers(200, responses.answer(TEXT)), { request });
    expect(responses.read(whole.reply.text)).toMatchObject({ text: TEXT, finished: true });
  });
});

test('the endings of messages and gemini are those that their SDKs raise', async () => {
  const anthropic = await endingAfter(messages.begun(), { request: messages.request() });
  expect(anthropic.ending).toMatch(/^event: error\ndata: \{"type":"error","error":\{"type":"api_error",.*\}\n\n$/);
  const google = await endingAfter(gemini.begun(), { request: gemini.request() });
  const json = JSON.stringify({ error: google.error });
  expect(google.error).toMatchObject({ code: 503, status: 'UNAVAILABLE' });
  expect(google.ending).toBe(`data: ${json}\r\n\r\n${json}\n`);
});

describe('client quirks', () => {
  const CODEX = 'event: keepalive\ndata: {"type":"keepalive"}\n\n';

  test.each([
    ['openai-go', chat, { 'user-agent': 'OpenAI/Go 1.2.0' }, '', ': keep-alive\n'],
    ['Codex', responses, { 'user-agent': 'codex_cli_rs/0.50.0' }, '', CODEX],
    ['Codex on chat', chat, { originator: 'codex_exec' }, '', ': keep-alive\n\n'],
    ['any client after an id: line', chat, {}, 'id: 1\n', ': keep-alive\n'],
    ['Anthropic after an id: line', messages, {}, 'id: 1\n', 'event: ping\ndata: {"type":"ping"}\n\n'],
  ])('the heartbeat for %s', async (_name, wire, headers, id, beat) => {
    const first = id + wire.delta('a');
    const gateway = await gatewayTo(await startUpstream(streams(first, HANG)), { heartbeat: '5ms' });
    const reply = await gateway.open({ ...wire.request(), headers });
    expect((await reply.until(first + beat + beat)).status).toBe(200);
  });

  test('LangChain4j also gets the error under its name', async () => {
    const { ending, error } = await endingAfter(chat.begun(), { headers: { 'user-agent': 'langchain4j-openai' } });
    expect(ending).toBe(`${data({ error })}event: error\n${data({ error })}${notice(error)}${DONE}`);
  });
});

describe('a body is known by its bytes', () => {
  const whole = chat.whole().join('');

  test.each(['text/plain', 'application/json'])('SSE labelled %s streams', async (type) => {
    const { reply } = await exchange(
      answers(200, whole, { 'content-type': type, 'content-length': Buffer.byteLength(whole) }),
    );
    expect(reply).toMatchObject({ text: whole, headers: { 'content-type': 'text/event-stream; charset=utf-8' } });
    expect(reply.headers).not.toHaveProperty('content-length');
  });

  test('a JSON error labelled as SSE is an error', async () => {
    const { reply } = await exchange(answers(200, { error: { code: 'rate_limit_exceeded', message: 'Wait' } }, SSE));
    expect([reply.status, reply.json().error.message]).toEqual([429, 'Wait']);
  });

  test("an error status with an SSE body is read in the upstream's words", async () => {
    const { reply, record } = await exchange(answers(400, `event: error\n${chat.invalid}`, SSE));
    expect(reply).toMatchObject({ status: 400, text: `event: error\n${chat.invalid}` });
    expect(record.attempts[0].error.code).toBe('context_length_exceeded');
  });

  test.each([
    ['gzip', zlib.createGzip],
    ['deflate', zlib.createDeflate],
    ['br', zlib.createBrotliCompress],
    ['zstd', zlib.createZstdCompress],
  ])('a %s stream is decoded as it comes, and its cut is seen', async (encoding, compressor) => {
    const seen = gate();
    const upstream = await startUpstream(async (response) => {
      const packer = compressor();
      packer.pipe(response.writeHead(200, { ...SSE, 'content-encoding': encoding }));
      packer.write(chat.begun().join(''));
      packer.flush();
      await seen;
      CLOSE(response);
    });
    const reply = await (
      await gatewayTo(upstream)
    ).open({ ...chat.request(), headers: { 'accept-encoding': encoding } });
    await reply.until(chat.begun().join(''));
    seen.open();
    expect(chat.read((await reply.finish()).text).error.code).toBe('upstream_disconnect');
    expect(reply.headers).not.toHaveProperty('content-encoding');
    expect(upstream.requests[0].headers['accept-encoding']).toBe('identity');
  });

  test('a compressed answer is decoded whole, and a corrupt one fails', async () => {
    const gzip = { 'content-encoding': 'gzip' };
    expect((await exchange(answers(200, zlib.gzipSync(whole), gzip))).reply.text).toBe(whole);
    expect((await exchange(answers(200, whole, gzip))).reply.status).toBe(502);
  });
});

describe('a non-stream answer', () => {
  const request = chat.request({ stream: false });
  const short = JSON.stringify(chat.answer(TEXT));
  const long = JSON.stringify(chat.answer('a'.repeat(1_200_000)));
  const cutAfter = (bytes) => (response) => response.writeHead(200).write(bytes, () => CLOSE(response));
  const endedByClosing = (bytes) => (response) => response.socket.end(`HTTP/1.1 200 OK\r\n\r\n${bytes}`);

  test.each([
    ['a cut', cutAfter(short.slice(0, 50))],
    ['a cut that HTTP cannot show', endedByClosing(short.slice(0, 50))],
  ])('is asked for again after %s', async (_name, script) => {
    const upstream = await startUpstream(script, answers(200, short));
    const reply = await (await gatewayTo(upstream, { retry: { max_wait: '1ms' } })).send(request);
    expect(reply).toMatchObject({ text: short, headers: { 'content-length': String(Buffer.byteLength(short)) } });
  });

  test('over 1 MiB is relayed before it ends', async () => {
    const seen = gate();
    const upstream = await startUpstream(async (response) => {
      response.write(long.slice(0, -5));
      await seen;
      response.end(long.slice(-5));
    });
    const reply = await (await gatewayTo(upstream)).open(request);
    seen.open();
    expect((await reply.finish()).text === long).toBe(true);
  });

  test.each([
    ['a cut', cutAfter(long.slice(0, -500))],
    ['a cut that HTTP cannot show', endedByClosing(long.slice(0, -500))],
  ])('over 1 MiB aborts the connection on %s', async (_name, script) => {
    const { reply, record } = await exchange(script, { request });
    expect([reply.status, reply.aborted, record.outcome]).toEqual([200, true, 'truncated']);
  });

  test('that is an error over 1 MiB passes whole', async () => {
    const { reply, record } = await exchange(answers(422, long), { request });
    expect([reply.status, reply.text === long, record.outcome]).toEqual([422, true, 'upstream_error']);
  });

  test('of embeddings is held and counted too', async () => {
    const embed = { path: '/v1/embeddings', body: { model: 'e', input: 'Hi' } };
    const answer = { data: [{ embedding: [0.5] }], usage: { prompt_tokens: 3 } };
    const { reply, record } = await exchange(answers(200, answer), { request: embed });
    expect([reply.json(), record.input_tokens, record.model]).toEqual([answer, 3, 'e']);
    expect((await exchange(cutAfter('{"data":['), { request: embed })).reply.status).toBe(502);
  });
});

describe('limits', () => {
  test.each([
    ['declared', {}],
    ['chunked', { 'transfer-encoding': 'chunked' }],
  ])('a %s body over limits.body gets 413 and goes nowhere', async (_name, headers) => {
    const request = messages.request({ system: 'a'.repeat(5000) });
    const { reply, record, upstream } = await exchange(HANG, { request, headers, limits: { body: '4KiB' } });
    expect([reply.status, reply.json().error.type, record.outcome]).toEqual([413, 'request_too_large', 'rejected']);
    expect(upstream.requests).toEqual([]);
  });

  test.each([
    ['an event', [chat.delta('a'.repeat(5000))]],
    ['an event that never ends', [`data: ${'a'.repeat(5000)}`, HANG]],
  ])('%s over limits.event ends the stream with an error', async (_name, steps) => {
    const { reply } = await exchange(streams(chat.begun(), steps), { limits: { event: '4KiB' } });
    expect(chat.read(reply.text)).toMatchObject({ text: TEXT, error: { code: 'upstream_event_too_large' } });
  });

  test('so does a preamble without end', async () => {
    const { reply } = await exchange(streams(': wait\n\n'.repeat(1000), HANG), { limits: { event: '4KiB' } });
    expect([reply.status, reply.json().error.code]).toEqual([502, 'upstream_event_too_large']);
  });

  test('an event of megabytes passes under the defaults', async () => {
    const events = chat.whole(['a'.repeat(4_000_000)]);
    const { reply, record } = await exchange(streams(events));
    expect([reply.text === events.join(''), record.chars]).toEqual([true, 4_000_000]);
  });
});

describe('the log', () => {
  const KEY = 'sk-client-0123456789';
  const request = chat.request({ messages: [{ role: 'user', content: 'PRIVATE prompt' }] });
  const asked = {
    request: { ...request, path: `${request.path}?key=${KEY}` },
    headers: { authorization: `Bearer ${KEY}` },
  };
  const said = chat.begun(['PRIVATE answer']);
  const invalid = `1 validation error: [{'type': 'missing', 'input': ${JSON.stringify(request.body)}}]`;

  test.each([
    ['a whole answer', streams(chat.whole(['PRIVATE answer']))],
    ['a cut', streams(said, said[1].slice(0, -9))],
    ['a warning before the events', streams('Warning: deprecated\n', said)],
    ['cut JSON', answers(200, JSON.stringify(chat.answer('PRIVATE answer')).slice(0, -9))],
    ['an error that quotes the key', answers(401, { error: { message: `Bad key ${KEY}` } })],
    ['a page that quotes the key', answers(403, `<html>No access to /?key=${KEY}`)],
    ['an error that quotes the request', answers(400, { object: 'error', message: invalid })],
    ['a cut error that quotes the request', answers(422, JSON.stringify({ detail: request.body }).slice(0, -2))],
  ])('has no prompt, answer or key after %s', async (_name, script) => {
    const { gateway, record } = await exchange(script, { ...asked, log: { level: 'debug' } });
    expect(record.attempts).toHaveLength(1);
    expect(gateway.lines.join('')).not.toMatch(/PRIVATE|sk-client/);
  });

  test('has the start of a page and a sample only with log.samples', async () => {
    const page = `<html>${'a'.repeat(2030)}${KEY}${'b'.repeat(500)}`;
    const [plain] = (await exchange(answers(200, page), asked)).record.attempts;
    expect([plain.body_start, plain.sample]).toEqual([undefined, undefined]);
    const sampled = { ...asked, log: { samples: true } };
    const [attempt] = (await exchange(answers(200, page), sampled)).record.attempts;
    expect(attempt.body_start).toBe(page.slice(0, 500));
    expect(attempt.sample).toBe(page.replace(KEY, '[redacted]').slice(0, 2048));
    expect((await exchange(streams(said), sampled)).record.attempts[0]).not.toHaveProperty('sample');
  });
});

test.each([
  [
    'a list of legacy prompts',
    { path: '/v1/completions', body: { model: 'm', prompt: ['a', 'b'], stream: true } },
    'truncated',
  ],
  ["one prompt's tokens", { path: '/v1/completions', body: { model: 'm', prompt: [1, 2], stream: true } }, 'complete'],
  ["Gemini's candidateCount", SCRIPTS.gemini.request({ generationConfig: { candidateCount: 2 } }), 'truncated'],
])('a stream that ends after its first choice, asked with %s', async (_name, request, outcome) => {
  const legacy = 'data: {"choices":[{"index":0,"text":"one","finish_reason":"stop"}]}\n\n';
  const events = request.body.prompt ? legacy : SCRIPTS.gemini.whole();
  const gateway = await gatewayTo(await startUpstream(streams(events)));
  await gateway.send(request);
  expect(await gateway.record()).toMatchObject({ outcome });
});
