import { describe, expect, test } from 'vitest';
import { callChunk, CALLS, frame } from '../support/calls.ts';
import { gatewayTo } from '../support/gateway.ts';
import { chunk, data, judge, named } from '../support/judging.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini, responses } = SCRIPTS;
const CUT = ['{"path"', ':"', 'a', 'b'];
const WHOLE = [...CUT, '"}'];
const INSIDE_CALL = /^upstream_disconnect: .*a tool call's arguments/;

async function expectWhole(request, events) {
  const { reply, record, calls } = await judge(request, streams(events));
  expect([reply.text, record.outcome, calls]).toEqual([events.join(''), 'complete', 1]);
}

describe.each(Object.keys(CALLS))('%s', (name) => {
  const wire = SCRIPTS[name];
  const { open, piece, stop } = CALLS[name];
  const finished = (pieces, forLength = false) => [...open, ...pieces.map(piece), ...stop(pieces.join(''), forLength)];
  const whole = (pieces, forLength = false) => [...finished(pieces, forLength), wire.marker];

  test.each([
    ['its end marker', [wire.marker]],
    ['a clean end', []],
    ['silence', [HANG]],
  ])('an error takes the place of a stop inside a call, before %s', async (_name, after) => {
    const events = finished(CUT);
    const { reply, record } = await judge(wire.request(), streams(events, after), {
      timeouts: { finish: '20ms', idle: '1s' },
    });
    const kept = events.slice(0, -1).join('');
    expect(reply.text.slice(0, kept.length)).toBe(kept);
    expect(wire.read(reply.text).finished).toBe(false);
    expect(wire.read(reply.text).error.message).toMatch(INSIDE_CALL);
    expect(record.advice).toBe('retry');
  });

  test('a held answer that stops inside a call is replaced unseen', async () => {
    const { reply } = await judge(wire.request(), [streams(whole(CUT)), streams(whole(WHOLE))], { hold: 'all' });
    expect(reply.text).toBe(whole(WHOLE).join(''));
  });

  test.each([
    ['whole', WHOLE],
    ['empty', ['']],
    ['white space', [' ']],
    ['free text', ['ls "a', ' -l']],
    ['a list', ['[1,']],
    ['wrong', ["{'a':", '1']],
    ['wrong by a bare line end', ['{"a":"b', '\n', 'c']],
    ['repeated in full', ['{"a":1}', '{"a":1}', '{"a":1}']],
    ['sent after a placeholder', ['{}', ...WHOLE]],
    ['sent in pieces and then in full', [...WHOLE, WHOLE.join('')]],
    ['long white space inside a string', ['{"a":"', ' '.repeat(9000), '"}']],
    ['4,096 spaces', ['{', ' '.repeat(4096), '}']],
  ])('arguments that are %s pass', (_name, pieces) => expectWhole(wire.request(), whole(pieces)));

  test('pieces that each hold all the arguments so far pass', () => {
    const pieces = ['{"a":', '{"a":1}'];
    return expectWhole(wire.request(), [...open, ...pieces.map(piece), ...stop(pieces[1]), wire.marker]);
  });

  test('a stop for length passes', () => expectWhole(wire.request(), whole(CUT, true)));

  test('a call that goes on in white space ends in upstream_loop', async () => {
    const spaces = Array(2049).fill(piece(' \n'));
    const { reply, record } = await judge(wire.request(), streams(open, piece('{"a":'), spaces.join(''), HANG));
    expect(wire.read(reply.text).error.code).toBe('upstream_loop');
    expect(record.attempts).toMatchObject([{ cause: 'loop' }]);
  });
});

const piece = (index, args, finish = null) => callChunk({ index, function: { arguments: args } }, finish);
const first = (index, args) => callChunk({ index, id: `c${index}`, function: { name: 'f', arguments: args } });
const END = [chunk({}, 'tool_calls'), chat.marker];
const second = (delta, finish = null) => chunk(delta, finish, { index: 1 });

test.each([
  ['are an object', [first(0, { a: 1 })]],
  ['all come under one index', [first(0, '{"a"'), piece(0, ':1}'), first(0, '{"b"'), piece(0, ':2}')]],
  [
    'are interleaved',
    [first(0, '{"a"'), first(1, '{"b"'), piece(0, ':'), piece(1, ':'), piece(0, '1}'), piece(1, '2}')],
  ],
  ['have an index for each piece', [first(0, '{"a"'), piece(1, ':'), piece(2, '1}')]],
  ['lose their index', [first(1, '{"a"'), piece(undefined, ':1}')]],
  ['have a stop on each piece', [first(0, ''), piece(0, '{"a"', 'tool_calls'), piece(0, ':', 'stop'), piece(0, '1}')]],
])('chat arguments that %s pass', (_name, events) => expectWhole(chat.request(), [...events, ...END]));

test('a stop that hides a native stop for length passes', () =>
  expectWhole(chat.request(), [
    first(0, '{"a"'),
    chunk({}, 'tool_calls', { native_finish_reason: 'MAX_TOKENS' }),
    chat.marker,
  ]));

test('another choice may stop for length inside its call', () => {
  const call = { tool_calls: [{ index: 0, id: 'c', function: { arguments: '{"b' } }] };
  return expectWhole(chat.request({ n: 2 }), [first(0, '{}'), second(call), second({}, 'length'), ...END]);
});

test('Responses may send the end of the arguments only when it repeats them', () =>
  expectWhole(responses.request(), [
    ...CALLS.responses.open,
    CALLS.responses.piece('{"a"'),
    ...CALLS.responses.stop('{"a":1}'),
  ]));

const partial = (stringValue, willContinue) => ({
  functionCall: { partialArgs: [{ jsonPath: '$.a', stringValue }], willContinue },
});
const VERTEX_CALL = [frame([{ functionCall: { name: 'f', willContinue: true } }]), frame([partial('x', true)])];

test.each([
  ['an empty call', { functionCall: {} }],
  ['a last part', partial('y', undefined)],
])("Vertex's parts of a call pass when %s closes them", (_name, part) =>
  expectWhole(gemini.request(), [...VERTEX_CALL, frame([part], 'STOP')]),
);

test.each([
  ['the first of two calls is cut', chat, [first(0, '{"a'), first(1, '{}'), END]],
  ['the second under one index is cut', chat, [first(0, '{}'), first(0, '{"a'), END]],
  ['the last piece carries the stop', chat, [first(0, ''), piece(0, '{"a', 'stop'), chat.marker]],
  [
    'usage follows',
    chat,
    [first(0, '{"a'), chunk({}, 'stop'), data({ choices: [], usage: { prompt_tokens: 1 } }), chat.marker],
  ],
  [
    'it is a legacy function call',
    chat,
    [chunk({ function_call: { name: 'f', arguments: '{"a' } }), chunk({}, 'function_call')],
  ],
  [
    'only the last event has the call',
    responses,
    [responses.preamble, responses.delta('a'), CALLS.responses.stop('{"a').at(-1)],
  ],
  [
    'the last event lists no output',
    responses,
    [
      CALLS.responses.open,
      CALLS.responses.piece('{"a'),
      named({ type: 'response.completed', response: { output: [] } }),
    ],
  ],
  ['Vertex has promised more of it', gemini, [VERTEX_CALL, frame([{ text: '' }], 'STOP')]],
])('a stop is made up when %s', async (_name, wire, events) => {
  const { reply, record } = await judge(wire.request(), streams(events));
  expect(wire.read(reply.text)).toMatchObject({
    finished: false,
    error: { message: expect.stringMatching(INSIDE_CALL) },
  });
  expect(record).toMatchObject({ outcome: 'truncated', attempts: [{ cause: 'unfinished_call' }] });
  if (wire === responses) expect(reply.text).toContain('event: response.failed');
});

test('finish_reason: optional does not make a cut call whole', async () => {
  const { record } = await judge(chat.request(), streams(first(0, '{"a'), chat.marker), {
    upstream: { finish_reason: 'optional' },
  });
  expect(record.outcome).toBe('truncated');
});

test.each([
  [
    chat,
    (args) => ({
      choices: [{ message: { tool_calls: [{ function: { arguments: args } }] }, finish_reason: 'tool_calls' }],
    }),
  ],
  [responses, (args) => ({ status: 'completed', output: [{ type: 'function_call', arguments: args }] })],
])('a whole JSON answer that stops inside a call is asked again (%#)', async (wire, answer) => {
  const { reply } = await judge(wire.request({ stream: false }), [
    answers(200, answer('{"a')),
    answers(200, answer('{}')),
  ]);
  expect(reply.json()).toEqual(answer('{}'));
});

test.each([
  ['made-up stops', [first(0, '{"a'), END]],
  ['loops', [first(0, ' '.repeat(5000))]],
])('%s leave the breaker closed', async (_name, events) => {
  steadyTime();
  const [main, backup] = [await startUpstream(streams(events)), await startUpstream(streams(chat.whole()))];
  const upstreams = [main, backup].map(({ url }) => ({ url, key: 'none' }));
  const gateway = await gatewayTo(main, { upstreams });
  for (let turn = 0; turn < 12; turn++)
    await gateway.send(chat.request({ messages: [{ role: 'user', content: `${turn}` }] }));
  expect([main.requests.length, backup.requests.length]).toEqual([12, 0]);
});

describe('a stop inside a call is one for length if the usage has reached the limit', () => {
  const usage = { prompt_tokens: 1, completion_tokens: 7 };
  const message = { tool_calls: [{ id: 'c1', function: { name: 'f', arguments: CUT.join('') } }] };
  const json = answers(200, { choices: [{ message, finish_reason: 'tool_calls' }], usage });
  const { open, piece, stop } = CALLS.chat;
  const events = streams(open, CUT.map(piece), stop(''), data({ choices: [], usage }), chat.marker);

  test.each([
    ['JSON', false, json, {}],
    ['JSON sent as events', true, json, {}],
    ['a held stream', true, events, { hold: 'all' }],
    ['a folded stream', false, events, { upstream: { stream: 'force' } }],
  ])('in %s', async (_name, stream, script, config) => {
    const atLimit = await judge(chat.request({ stream, max_tokens: 7 }), script, config);
    expect([atLimit.record.outcome, atLimit.calls]).toEqual(['complete', 1]);
    expect(atLimit.reply.text).toContain('"finish_reason":"tool_calls"');
    const below = await judge(chat.request({ stream, max_tokens: 8 }), script, config);
    expect(below.record.outcome).toBe('truncated');
  });
});
