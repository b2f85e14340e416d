import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { CLOSE, HANG, RESET, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini, messages } = SCRIPTS;
const timeouts = { finish: '40ms', idle: '400ms' };
/** Longer than `timeouts.finish`. */
const SLOWLY = 80;

const data = (json) => `data: ${JSON.stringify(json)}\n\n`;
const chunk = (delta, finish_reason = null) => data({ id: 'c', choices: [{ index: 0, delta, finish_reason }] });
const call = (index) => chunk({ tool_calls: [{ index, id: `c${index}`, function: { name: 'f', arguments: '{}' } }] });
const frame = (part) => data({ candidates: [{ content: { role: 'model', parts: [part] }, finishReason: 'STOP' }] });
const marked = (content) => chunk({ content }, 'stop');
const usage = data({ choices: [], usage: { prompt_tokens: 1, completion_tokens: 1 } });

async function play(wire, steps) {
  steadyTime();
  const upstream = await startUpstream(streams(steps));
  const gateway = await gatewayTo(upstream, { timeouts });
  const reply = await gateway.send(wire.request());
  return { reply, record: await gateway.record(), calls: upstream.requests.length };
}

describe('an answer that goes on after a finish', () => {
  test.each([
    ['every chunk is marked', chat, [marked('a'), SLOWLY, marked('b'), SLOWLY, marked('c'), chat.marker]],
    [
      'each call is finished',
      chat,
      [call(0), chunk({}, 'tool_calls'), SLOWLY, call(1), chunk({}, 'tool_calls'), SLOWLY, chat.marker],
    ],
    [
      'reasoning is finished',
      chat,
      [chunk({ reasoning: 'hm' }), chunk({}, 'stop'), SLOWLY, chat.delta('a'), SLOWLY, chat.delta('b'), chat.marker],
    ],
    ['text follows at once', chat, [chat.finished(), chat.delta('a'), SLOWLY, chat.delta('b'), chat.marker]],
    ['the first chunk is an empty stop', chat, [marked(''), SLOWLY, marked('a'), chat.marker]],
    [
      'the first frame is an empty stop',
      gemini,
      [frame({ text: '' }), SLOWLY, gemini.delta('a'), SLOWLY, gemini.finish()],
    ],
    ['code has run', gemini, [frame({ codeExecutionResult: { output: '4' } }), 3 * SLOWLY, gemini.whole()]],
    [
      'a block follows',
      messages,
      [messages.finished(), messages.delta('a'), SLOWLY, messages.finish(), messages.marker],
    ],
  ])('arrives whole when %s', async (_name, wire, steps) => {
    const { reply, record, calls } = await play(wire, steps);
    expect(reply.text).toBe(
      steps
        .flat()
        .filter((step) => typeof step === 'string')
        .join(''),
    );
    expect([record.outcome, calls]).toEqual(['complete', 1]);
  });

  test.each([
    ['text follows a finish', chat, [chunk({ reasoning: 'hm' }, 'stop'), chat.delta('one '), CLOSE], 'truncated'],
    ['the body ends after that text', chat, [chunk({ reasoning: 'hm' }, 'stop'), chat.delta('one ')], 'truncated'],
    [
      'half a frame follows',
      gemini,
      [frame({ text: 'a' }), frame({ text: 'b' }), frame({ text: 'c' }).slice(0, 40)],
      'truncated',
    ],
    [
      'half a frame follows the first',
      gemini,
      [frame({ text: 'a' }), frame({ text: 'b' }).slice(0, 40), CLOSE],
      'truncated',
    ],
    ['marked chunks end in a reset', chat, [marked('a'), marked('b'), 5, RESET], 'truncated'],
    ['marked chunks end in silence', chat, [marked('a'), marked('b'), HANG], 'timeout'],
    ['the finish is the text "null"', chat, [chunk({ content: 'a' }, 'null'), CLOSE], 'truncated'],
  ])('is cut when %s', async (_name, wire, steps, outcome) => {
    const { reply, record } = await play(wire, steps);
    expect(wire.read(reply.text).error.message).toMatch(/^upstream_(disconnect|timeout)/);
    expect(record.outcome).toBe(outcome);
  });

  test('is whole at a clean end just after a finish', async () => {
    const { reply, record } = await play(chat, [marked('a'), marked('b')]);
    expect(reply.text).toBe(marked('a') + marked('b') + chat.marker);
    expect(record.outcome).toBe('complete');
  });
});

test.each([
  ['a finish of its own after text', chat, chat.finished(), 40],
  ['a finish of its own before usage', chat, [call(0), chunk({}, 'tool_calls'), usage], 40],
  ['a stop_reason', messages, messages.finished(), 40],
  ['a finish of its own after a call', chat, [call(0), chunk({}, 'tool_calls')], 400],
  ["Gemini's finish", gemini, gemini.finished(), 400],
])('an upstream that hangs after %s is left by the right clock', async (_name, wire, events, wait) => {
  const { record } = await play(wire, [events, HANG]);
  expect(record.outcome).toBe('complete');
  expect(record.duration_ms).toBeGreaterThanOrEqual(wait);
  expect(record.duration_ms).toBeLessThan(wait + 100);
});
