import { describe, expect, test } from 'vitest';
import { CALLS, frame, THOUGHTS } from '../support/calls.ts';
import { gatewayTo } from '../support/gateway.ts';
import { chunk, data, judge, named } from '../support/judging.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { EMPTY_THOUGHTS, NOTICES, reasoningItem, thinkingBlock } from '../support/preambles.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini, messages, responses } = SCRIPTS;

describe('finish_reason: optional', () => {
  const optional = { upstream: { finish_reason: 'optional' } };

  describe.each([chat, gemini])('on $name', (wire) => {
    test('makes a clean end whole', async () => {
      const { reply, record } = await judge(wire.request(), streams(wire.begun()), optional);
      expect([reply.text, record.outcome]).toEqual([wire.begun().join('') + wire.marker, 'complete']);
    });

    test('is named by the error of the strict default', async () => {
      const { reply } = await judge(wire.request(), streams(wire.begun()));
      expect(wire.read(reply.text).error.message).toContain('finish_reason: optional');
    });

    test.each([
      ['a broken connection', CLOSE],
      ['half an event', wire.delta('lost').slice(0, 30)],
      ['the start of an event', 'dat'],
    ])('leaves %s a cut', async (_name, ending) => {
      const { reply, record } = await judge(wire.request(), streams(wire.begun(), ending), optional);
      expect(wire.read(reply.text).error.message).not.toContain('optional');
      expect(record.outcome).toBe('truncated');
    });

    test('does not make an answer of no output', async () => {
      expect((await judge(wire.request(), streams(wire.preamble), optional)).record.outcome).toBe('empty');
    });
  });

  test.each([messages, responses])('leaves a clean end a cut on $name', async (wire) => {
    expect((await judge(wire.request(), streams(wire.begun()), optional)).record.outcome).toBe('truncated');
  });
});

const AFTER_TOOL = {
  chat: { messages: [{ role: 'tool', tool_call_id: 'c', content: 'done' }] },
  responses: { input: [{ type: 'custom_tool_call_output', call_id: 'c', output: 'done' }] },
  messages: { messages: [{ role: 'user', content: [{ type: 'tool_result' }, { type: 'text', text: 'Note' }] }] },
  gemini: { contents: [{ role: 'user', parts: [{ functionResponse: { name: 'f', response: {} } }] }] },
};

describe.each(EVERY_WIRE)('a blank answer on $name', (wire) => {
  describe.each([true, false])('with stream: %s', (stream) => {
    const counted = stream ? streams(wire.whole([])) : answers(200, wire.answer(''));
    const uncounted = stream ? streams(wire.blank()) : answers(200, wire.blankAnswer());
    const afterTool = AFTER_TOOL[wire.name];

    test.each([
      ['counts no tokens', true, 2, uncounted, {}],
      ['counts input tokens', true, 1, counted, {}],
      ["follows a tool's result", true, 1, uncounted, afterTool],
      ['counts no tokens', false, 1, uncounted, {}],
      ['does both', 'always', 2, counted, afterTool],
    ])('that %s, under retry.blank: %s, takes %i calls', async (_name, blank, expected, script, more) => {
      const { record, calls } = await judge(wire.request({ stream, ...more }), script, { retry: { blank } });
      expect([record.outcome, calls]).toEqual(['complete', expected]);
    });
  });
});

test.each([
  [
    'in a chunk after the finish',
    chat,
    [chunk({}, 'stop'), data({ choices: [], usage: { prompt_tokens: 9 } }), chat.marker],
  ],
  [
    'only for the cache',
    messages,
    messages.blank().map((each) => each.replace('"input_', '"cache_read_input_tokens":9,$&')),
  ],
])('a blank answer is paid for if it counts tokens %s', async (_name, wire, events) => {
  const { reply, calls } = await judge(wire.request(), streams(events));
  expect([reply.text, calls]).toEqual([events.join(''), 1]);
});

describe('preamble', () => {
  test.each([
    ...EMPTY_THOUGHTS,
    ...EVERY_WIRE.map((wire) => [`notices and pings (${wire.name})`, wire, NOTICES]),
    ['a chunk with no choices', chat, [data({ id: '', choices: [], prompt_filter_results: [{ prompt_index: 0 }] })]],
    [
      'a delta of labels',
      chat,
      [chunk({ role: 'assistant', name: 'MiniMax AI', token_id: 2, channel: 'analysis', index: 0, content: '' })],
    ],
  ])('an overload is unseen after %s', async (_name, wire, events) => {
    const { reply } = await judge(wire.request(), [streams(events, wire.overloaded), streams(events, wire.whole())]);
    expect(reply.text).toBe([...events, ...wire.whole()].join(''));
  });

  test.each(EMPTY_THOUGHTS)('%s with nothing in it stops first_output and hedge', async (_name, wire, events) => {
    steadyTime();
    const main = await startUpstream(streams(events, 90, wire.whole()));
    const backup = await startUpstream(streams(wire.whole()));
    const upstreams = [main, backup].map(({ url }) => ({ url, key: 'none' }));
    const gateway = await gatewayTo(main, { upstreams, hedge: '30ms', timeouts: { first_output: '60ms' } });
    expect(wire.read((await gateway.send(wire.request())).text).text).toContain(TEXT);
    expect(backup.requests).toHaveLength(0);
  });

  test.each([
    ['a number', chat, chunk({ content: 0 })],
    ['an object', chat, chunk({ content: { text: 'a' } })],
    ['a list of strings', chat, chunk({ content: ['a'] })],
    ['a delta that is a string', chat, chunk('a')],
    ['a number', responses, responses.delta(6)],
    ['a number', messages, messages.delta(6)],
    ['a number', gemini, gemini.delta(6)],
    ['a part that is a string', gemini, frame(['a'])],
    ['encrypted reasoning', responses, reasoningItem('done', { encrypted_content: 'c2ln' })],
    ['redacted thinking', messages, thinkingBlock({ type: 'redacted_thinking', data: 'aGlk' })],
    ['an unknown event', responses, named({ type: 'hologram', frames: 3 })],
  ])('%s is output (%#)', async (_name, wire, event) => {
    const { record, calls } = await judge(wire.request(), streams(event, CLOSE));
    expect([record.outcome, calls]).toEqual(['truncated', 1]);
  });
});

test.each([
  ['data: [DONE]', 'a'],
  ['\n\ndata: [DONE]\n\n', 'a'],
  ['\ndata:[DONE]\n', 'a'.repeat(2 ** 21)],
])('a whole JSON answer with %j stuck on is whole', async (marker, text) => {
  const body = JSON.stringify(chat.answer(text)) + marker;
  const { reply, record, calls } = await judge(chat.request({ stream: false }), answers(200, body));
  expect([reply.text === body, record.outcome, calls]).toEqual([true, 'complete', 1]);
});

test('a whole JSON answer with text and a null finish passes', async () => {
  const answer = { choices: [{ message: { content: 'a' }, finish_reason: null }] };
  const { reply, calls } = await judge(chat.request({ stream: false }), answers(200, answer));
  expect([reply.json(), calls]).toEqual([answer, 1]);
});

test.each([
  ['a reasoning item that is never closed', responses, [reasoningItem('added'), ...responses.whole()]],
  ['chunks after [DONE]', chat, [...chat.whole(), data({ choices: [], cost: '0' })]],
])('an answer with %s passes', async (_name, wire, events) => {
  const { reply, record } = await judge(wire.request(), streams(events));
  expect([reply.text, record.outcome]).toEqual([events.join(''), 'complete']);
});

describe.each([
  ...EVERY_WIRE.map((wire) => ['text', wire, wire.preamble, wire.delta]),
  ...EVERY_WIRE.map((wire) => ['reasoning', wire, [], THOUGHTS[wire.name]]),
  ...Object.entries(CALLS).map(([name, { open, piece }]) => [
    'arguments',
    SCRIPTS[name],
    [open, piece('{"a":"')],
    piece,
  ]),
])('%s (%#)', (_name, wire, opening, delta) => {
  const times = (count, step) => Array.from({ length: count }, (_, index) => step(index));

  test.each([
    [' \n', 'stall_timeout'],
    ['  ', 'stall_timeout'],
    ['\u3000\u200b', 'stall_timeout'],
    [' a', 'disconnect'],
  ])('that goes on as %j ends in %s', async (text, cause) => {
    steadyTime();
    const steps = [opening, delta('a'), times(8, () => [10, delta(text)]), CLOSE];
    const { record } = await judge(wire.request(), streams(steps), { timeouts: { stall: '45ms' } });
    expect(record.attempts).toMatchObject([{ cause }]);
  });

  test('that repeats a passage past limits.repeat ends in upstream_loop, and is not continued', async () => {
    const looping = times(100, () => delta('Let me ') + delta('think. 再想想 '));
    const config = { limits: { repeat: '1KiB' }, continue: { enabled: true, below: 'off' } };
    const { reply, calls } = await judge(wire.request(), streams(opening, looping, HANG), config);
    expect([wire.read(reply.text).error.message, calls]).toEqual([
      expect.stringMatching(/^upstream_loop.*limits.repeat/),
      1,
    ]);
  });

  test.each([
    ['goes on to new words', { limits: { repeat: '1KiB' } }, (index) => delta(`Line ${index}. `)],
    ['repeats itself with the limit off', {}, () => delta('Let me think. ')],
  ])('that %s is left alone', async (_how, config, step) => {
    const { record } = await judge(wire.request(), streams(opening, times(500, step).join(''), CLOSE), config);
    expect(record.attempts).toMatchObject([{ cause: 'disconnect' }]);
  });
});
