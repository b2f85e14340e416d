import { describe, expect, test } from 'vitest';
import { FINISH_REASONS } from '../../src/wires/finish-reasons.ts';
import { chunk, data, judge, named } from '../support/judging.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, streams } from '../support/upstream.ts';

const { chat, gemini, responses } = SCRIPTS;
const incomplete = (answer, reason) => ({ ...answer, status: 'incomplete', incomplete_details: { reason } });
const FINISHES = {
  chat: (reason) => chunk({}, reason),
  responses: (reason) => named({ type: 'response.incomplete', response: incomplete({ output: [] }, reason) }),
  messages: (stop_reason) => named({ type: 'message_delta', delta: { stop_reason } }),
  gemini: (finishReason) => data({ candidates: [{ finishReason }] }),
};
const ending = (wire, reason) => [FINISHES[wire.name](reason), wire.marker];
const FAILED = [...FINISH_REASONS.broken, ...FINISH_REASONS.unusable];

test.each([
  ...FAILED,
  'abort:cancelled',
  'FINISH_REASON_ERROR',
  'function_call_filter: MALFORMED_FUNCTION_CALL',
  { type: 'abort' },
])('the finish reason %j is an error after output', async (reason) => {
  const { reply, record } = await judge(chat.request(), streams([chat.begun(), ending(chat, reason)]));
  expect(chat.read(reply.text).error.message).toContain(reason.type ?? reason);
  expect(record.outcome).toBe('upstream_error');
});

test.each([
  ...[FINISH_REASONS.stop, FINISH_REASONS.tool, FINISH_REASONS.length].flat(),
  'sensitive',
  'ERROR_TOXIC',
  'ERROR_LIMIT',
  'server_timeout',
  'content_filter: SAFETY',
  'brand_new',
])('the finish reason %s is whole', async (reason) => {
  const events = [...chat.begun(), ...ending(chat, reason)];
  const { reply, record } = await judge(chat.request(), streams(events));
  expect([reply.text, record.outcome]).toEqual([events.join(''), 'complete']);
});

test.each([...FINISH_REASONS.none, 'finish_reason_unspecified'])(
  'the finish reason "%s" is no finish',
  async (reason) => {
    const { record } = await judge(chat.request(), streams([chat.begun(), ending(chat, reason.toUpperCase())]));
    expect(record.outcome).toBe('truncated');
  },
);

describe.each(EVERY_WIRE)('a failed finish on $name', (wire) => {
  test('is an error after output, in any letter case', async () => {
    const { reply, record } = await judge(wire.request(), streams([wire.begun(), ending(wire, 'Adapter_EOF')]));
    expect(wire.read(reply.text).error.message).toContain('Adapter_EOF');
    expect(record.outcome).toBe('upstream_error');
  });

  test.each(['network_error', 'MALFORMED_FUNCTION_CALL'])('is asked again before output: %s', async (reason) => {
    const { reply, calls } = await judge(wire.request(), [
      streams([wire.preamble, ending(wire, reason)]),
      streams(wire.whole()),
    ]);
    expect([reply.text, calls]).toEqual([wire.whole().join(''), 2]);
  });

  test('is asked again in a whole answer', async () => {
    const good = wire.answer(TEXT);
    const bad =
      wire === responses
        ? JSON.stringify(incomplete(good, 'abort'))
        : JSON.stringify(good).replace(`"${wire.finishReason}"`, '"abort"');
    const { reply, calls } = await judge(wire.request({ stream: false }), [
      answers(200, JSON.parse(bad)),
      answers(200, good),
    ]);
    expect([JSON.parse(reply.text), calls]).toEqual([good, 2]);
  });
});

test.each([
  [{ native_finish_reason: 'network_error' }, 'upstream_error'],
  [{ provider_specific_fields: { native_finish_reason: 'MALFORMED_RESPONSE' } }, 'upstream_error'],
  [{ native_finish_reason: 'end_turn' }, 'complete'],
  [{ stop_reason: 'error' }, 'complete'],
])('a stop beside %j ends in %s', async (beside, outcome) => {
  const { record } = await judge(chat.request(), streams([chat.begun(), chunk({}, 'stop', beside), chat.marker]));
  expect(record.outcome).toBe(outcome);
});

const at = (index, delta, reason) => chunk(delta, reason, { index });
const frame = (index, text, finishReason) =>
  data({ candidates: [{ index, content: { parts: [{ text }] }, finishReason }] });

test.each([
  [
    'each chunk has the next index',
    chat,
    [at(0, { content: 'a' }), at(1, { content: 'b' }), at(2, {}, 'stop'), chat.marker],
  ],
  [
    'text has its own index',
    chat,
    [at(0, { reasoning: 'hm' }), at(1, { content: 'ab' }), at(1, {}, 'stop'), chat.marker],
  ],
  ['each frame has the next index', gemini, [frame(0, 'a'), frame(1, 'b', 'STOP')]],
  [
    'it ends in response.done',
    responses,
    responses.whole(['ab']).map((each) => each.replaceAll('response.completed', 'response.done')),
  ],
])('an answer is whole when %s', async (_name, wire, events) => {
  const { reply, record } = await judge(wire.request(), streams(events));
  expect([reply.text, record.outcome, record.chars]).toEqual([events.join(''), 'complete', 2]);
});
