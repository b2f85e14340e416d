// Errors in any shape, and what the built-in rules make of them.
import { describe, expect, test } from 'vitest';
import { ruleFor } from '../../src/core/rules.ts';
import { BUILT_IN_RULES } from '../../src/wires/built-in-rules.ts';
import { gatewayTo } from '../support/gateway.ts';
import { data, judge } from '../support/judging.ts';
import { PROVIDER_ERRORS } from '../support/provider-errors.ts';
import { gatewayOver, healthy } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini } = SCRIPTS;
const SECRET = 'sk-of-the-gateway';
const OURS = { upstream: { key: SECRET }, clients: 'open' };
const WHOLE = chat.request({ stream: false });
const EMBEDDING = { path: '/v1/embeddings', body: { model: 'm', input: 'Hello' } };

describe('the built-in rules', () => {
  /** Who serves the first request, and how many of six reach the upstream that fails. */
  const EFFECTS = { pass: ['main', 6], failover: ['backup', 6], retry: ['backup', 5], rest: ['backup', 1] };

  test.each(PROVIDER_ERRORS)('%s: %s, so %s', async (_who, reason, action, status, body, headers) => {
    const script = answers(status, body, headers);
    const { gateway, main, servedBy } = await gatewayOver(
      { main: { script, key: SECRET }, backup: {} },
      { clients: 'open' },
    );
    const first = await servedBy(chat.request());
    for (let more = 0; more < 5; more++) await servedBy(chat.request());
    expect((await gateway.record()).attempts[0].error.reason).toBe(reason);
    expect([first, main.requests.length]).toEqual(EFFECTS[action]);
  });

  test.each(BUILT_IN_RULES)('no value of a row for $name is hidden by an earlier row', (rule) => {
    const { status = [undefined], code = [undefined], message = [undefined], finishReason = [undefined] } = rule;
    const filled = (pattern) => pattern?.replaceAll('*', 'q');
    for (const each of status)
      for (const name of code)
        for (const words of message)
          for (const finish of finishReason) {
            const found = ruleFor(BUILT_IN_RULES, {
              statuses: [Number(each?.replace('xx', '18') ?? 200)],
              codes: name && [filled(name)],
              message: filled(words),
              finishReason: finish,
              ourKey: rule.only === 'our key',
              isPage: rule.only === 'page',
            });
            expect([each, name, words, found?.name, found?.action]).toEqual([
              each,
              name,
              words,
              rule.name,
              rule.action,
            ]);
          }
  });

  test('a row that rests matches no words that a quoted prompt could supply', () => {
    const openings = BUILT_IN_RULES.filter(({ action }) => action === 'rest').flatMap(({ message = [] }) => message);
    expect(openings.filter((pattern) => /^\w*\s?\*/.test(pattern))).toEqual([]);
  });

  test("the request's own fault inside a 200 is a 400, which SDKs do not send again", async () => {
    const error = { code: 'server_error', message: 'Your input exceeds the context window' };
    const { reply, calls } = await judge(chat.request(), streams(data({ error })));
    expect([reply.status, reply.json().error.message, calls]).toEqual([400, error.message, 1]);
  });

  test.each([504, 524])('after a %i the same upstream is not asked again', async (status) => {
    const images = { path: '/v1/images/generations', body: { model: 'm', prompt: 'A wave' } };
    const { reply, calls } = await judge(images, answers(status, '<html>Timeout</html>'));
    expect([reply.status, reply.text, calls]).toEqual([status, '<html>Timeout</html>', 1]);
  });
});

const WORDS = `No luck with ${SECRET}`;
const SHAPES = [
  { error: WORDS },
  { error: { error: { message: WORDS } } },
  { choices: null, base_resp: { status_code: 9, status_msg: WORDS } },
  { error_code: 9, error_msg: WORDS },
  { errcode: 9, errmsg: WORDS },
  { code: 9, msg: WORDS, data: null },
  { success: false, message: WORDS },
  { status: 'error', reason: WORDS },
  { statusCode: 500, message: WORDS },
  { detail: WORDS },
  { detail: [{ loc: ['body'], msg: WORDS }] },
  { errors: [{ message: WORDS }] },
  { header: { code: 9, message: WORDS } },
  { Response: { Error: { Code: 'Odd', Message: WORDS } } },
  { errorType: 'Odd', errorMessage: WORDS },
];

describe.each(SHAPES)('%j', (shape) => {
  const HIDDEN = 'No luck with [redacted]';

  test('under a 200 is a failure, and its message reaches the client without our secret', async () => {
    const requests = [EMBEDDING, ...EVERY_WIRE.flatMap((wire) => [wire.request(), wire.request({ stream: false })])];
    const gateway = await gatewayTo(await startUpstream(answers(200, shape)), { ...OURS, retry: { attempts: 1 } });
    for (const request of requests) {
      const reply = await gateway.send(request);
      expect([request.path, reply.status >= 500, reply.json().error.message]).toEqual([request.path, true, HIDDEN]);
    }
  });

  test.each(EVERY_WIRE)('as an event on $name is asked again before output, and an error after it', async (wire) => {
    const scripts = [streams(wire.preamble, data(shape)), streams(wire.begun(), data(shape), wire.marker)];
    const { reply, record, calls } = await judge(wire.request(), scripts, OURS);
    expect([calls, record.outcome, reply.text.includes(SECRET)]).toEqual([2, 'upstream_error', false]);
    expect(reply.text).toContain(HIDDEN);
    expect(wire.read(reply.text)).toMatchObject({ text: TEXT, error: expect.anything() });
  });
});

test.each([
  ['a stream', gemini.request()],
  ['a whole answer', gemini.request({ stream: false })],
  ['a stream in an array', { ...gemini.request(), path: '/v1beta/models/m:streamGenerateContent' }],
  ['an embedding', EMBEDDING],
])('an error in an array, in place of %s, hides our secret however it is divided', async (_name, request) => {
  const pieces = ['[', '{\n ', ' "e', `rror": {"code": 400, "message": "${WORDS}"}}]`];
  const { reply } = await judge(request, streams(pieces.map((piece) => [piece, 5])), OURS);
  expect([reply.status, reply.json().error.message]).toEqual([400, 'No luck with [redacted]']);
});

test.each([
  [{ choices: [] }, 'the upstream answered 200 with no choices'],
  [
    { id: 'c', object: 'chat.completion', choices: null, usage: { total_tokens: 0 } },
    'the upstream answered 200 with no choices',
  ],
  [{ choices: [], message: 'Busy' }, 'Busy'],
])('%j is no answer', async (body, message) => {
  const { reply } = await judge(WHOLE, answers(200, body));
  expect([reply.status, reply.json().error.message]).toEqual([502, message]);
  const { servedBy } = await gatewayOver({ main: { script: answers(200, body) }, backup: {} });
  expect(await servedBy(WHOLE)).toBe('backup');
});

test.each([
  [WHOLE, { request_id: 'deferred' }],
  [WHOLE, { code: 0, message: 'Success', sid: 's' }],
  [WHOLE, { ...chat.answer(TEXT), base_resp: { status_code: 0, status_msg: '' }, error: null }],
  [WHOLE, { ...chat.answer(TEXT), error: { code: 0, message: '' } }],
  [WHOLE, { ...chat.answer(TEXT), code: 20_000, message: 'Done' }],
  [EMBEDDING, { code: 1, message: 'Done', vectors: [Array(3000).fill(0.5)] }],
  [EMBEDDING, [{ index: 0, score: 1 }]],
  [{ path: '/v1/batches/b' }, { id: 'b', status: 'failed', errors: { data: [{ message: 'Bad line' }] } }],
])('an object that states no failure of this call passes (%#)', async (request, body) => {
  const { reply, calls } = await judge(request, answers(200, body));
  expect([reply.status, reply.json(), calls]).toEqual([200, body, 1]);
});

test('an error event has the status that stands beside it', async () => {
  const { reply } = await judge(chat.request(), streams(data({ error: { message: 'Busy' }, status_code: 429 })));
  expect([reply.status, reply.json().error.message]).toEqual([429, 'Busy']);
});

test('a failure that is reported beside text, in a chunk like those before it, is an error', async () => {
  const reporting = (status_code) => data({ choices: [{ delta: { content: 'a' } }], base_resp: { status_code } });
  const { record } = await judge(chat.request(), streams([0, 0, 0, 1027].map(reporting).join('')));
  expect(record.attempts).toMatchObject([{ error: { reason: 'moderation' } }]);
});

test('an unknown error in a stream is asked again, and blames no one', async () => {
  const script = streams(data({ error: { code: 'odd', message: 'Odd' } }));
  const { gateway, main, servedBy } = await gatewayOver({ main: { script }, backup: {} });
  for (let round = 0; round < 7; round++) expect(await servedBy(chat.request())).toBe('backup');
  expect([main.requests.length, (await gateway.record()).attempts[0].error.reason]).toEqual([7, 'unknown_error']);
});

describe('a wait that is named in the body', () => {
  const inAnHour = () => new Date(Date.now() + 3_600_000);

  test.each([
    { details: [{ '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: '39s' }] },
    { resets_in_seconds: 500_000 },
    { retry_after: 30 },
    { resets_at: Math.round(inAnHour() / 1000) },
    { metadata: { headers: { 'X-RateLimit-Reset': String(Number(inAnHour())) } } },
    { message: 'Please try again in 1m30.5s.' },
    { message: 'Please retry after 86400 seconds.' },
    { message: `Your limit will reset at ${inAnHour().toISOString()}` },
  ])('%j is passed on at once, and the upstream is left alone', async (error) => {
    const script = answers(429, { error: { message: 'Slow down', ...error } });
    const { reply, calls } = await judge(chat.request(), script, { retry: { max_wait: '5s' } });
    expect([reply.status, calls]).toEqual([429, 1]);
    const { main, servedBy } = await gatewayOver({ main: { script, key: SECRET }, backup: {} }, { clients: 'open' });
    for (let round = 0; round < 2; round++) await servedBy(chat.request());
    expect(main.requests).toHaveLength(1);
  });

  test('is waited for when it is short', async () => {
    const limit = answers(429, { error: { message: 'Please try again in 900ms.' } });
    const { reply, record } = await judge(chat.request(), [limit, healthy], { retry: { max_wait: '5s' } });
    expect([reply.status, record.duration_ms >= 900]).toEqual([200, true]);
  });

  test('is not taken from the words of an error that may quote the prompt', async () => {
    const script = [answers(500, { error: { message: 'Could not parse "try again in 5 hours"' } }), healthy];
    const { servedBy } = await gatewayOver({ main: { script }, backup: {} });
    expect([await servedBy(chat.request()), await servedBy(chat.request())]).toEqual(['backup', 'main']);
  });
});
