import { describe, expect, test } from 'vitest';
import { JsonBody } from '../../src/json/body.ts';
import { chatContinuing as chat } from '../../src/continue/chat.ts';
import { splitLast } from '../../src/continue/extend.ts';
import { geminiContinuing as gemini } from '../../src/continue/gemini.ts';
import { messagesContinuing as messages } from '../../src/continue/messages.ts';
import { responsesContinuing as responses } from '../../src/continue/responses.ts';

const USER = { role: 'user', content: 'Tell me a story.' };
const CONTENTS = [{ role: 'user', parts: [{ text: 'Tell me a story.' }] }];
const PARTIAL = 'Once upon a time ';

/** In chunks of seven bytes, so that every edit crosses some. */
function bodyOf(request) {
  const bytes = Buffer.from(typeof request === 'string' ? request : JSON.stringify(request));
  return JsonBody.scan(Array.from({ length: Math.ceil(bytes.length / 7) }, (_, n) => bytes.subarray(7 * n, 7 * n + 7)));
}

const textOf = (body) => Buffer.concat(body.chunks).toString();

function extend(wire, request, form, { partial = PARTIAL, spent = 5 } = {}) {
  const extension = wire.extend(bodyOf(request), partial, form, spent);
  return extension && JSON.parse(textOf(extension.body));
}

const assistant = (content, more) => ({ role: 'assistant', content, ...more });

test('only the conversation grows and the limit falls: every other byte stays', () => {
  const request = (turns, limit) =>
    `{ "seed": 12345678901234567890,\n "messages": [ {"content":"caf\\u00e9 ]", "role":"user"} ${turns}] ,"max_tokens":${limit}, "tools":[1.0] }`;
  expect(textOf(chat.extend(bodyOf(request('', 100)), 'Oui', 'prefill', 1).body)).toBe(
    request(',{"role":"assistant","content":"Oui"}', 99),
  );
});

describe('chat', () => {
  test.each([
    ['prefill', { messages: [USER, assistant(PARTIAL)] }],
    ['prefix', { messages: [USER, assistant(PARTIAL, { prefix: true })] }],
    ['partial', { messages: [USER, assistant(PARTIAL, { partial: true })] }],
    [
      'continue_final_message',
      { messages: [USER, assistant(PARTIAL)], continue_final_message: true, add_generation_prompt: false },
    ],
    [
      'prompt',
      { messages: [USER, assistant(PARTIAL), { role: 'user', content: expect.stringMatching(/\nOnce upon a time$/) }] },
    ],
  ])('%s', (form, extended) => {
    expect(extend(chat, { messages: [USER] }, form)).toEqual(extended);
  });

  test("the client's own prefill is lengthened, and a prompt takes its switches off", () => {
    const request = { messages: [USER, assistant('Title: ', { prefix: true })], continue_final_message: true };
    expect(extend(chat, request, 'prefix').messages).toEqual([USER, assistant(`Title: ${PARTIAL}`, { prefix: true })]);
    expect(extend(chat, request, 'prompt')).toEqual({
      messages: [USER, assistant(`Title: ${PARTIAL}`), expect.objectContaining({ role: 'user' })],
    });
  });

  test('a prefill that was echoed is not doubled', () => {
    expect(extend(chat, { messages: [USER, assistant('Once')] }, 'prefill').messages[1]).toEqual(assistant(PARTIAL));
  });

  test('a legacy completion has its prompt lengthened', () => {
    expect(extend(chat, { prompt: 'Story: ', max_tokens: 16 }, 'prompt')).toEqual({
      prompt: `Story: ${PARTIAL}`,
      max_tokens: 11,
    });
    expect(extend(chat, { prompt: ['one', 'two'] }, 'prompt')).toBeUndefined();
  });

  test('half a character is not sent', () => {
    expect(extend(chat, { messages: [USER] }, 'prefill', { partial: 'Go \ud83d' }).messages[1].content).toBe('Go ');
  });

  test('nothing is asked once the limit is spent, or when no words could place the cut', () => {
    expect(extend(chat, { messages: [USER], max_completion_tokens: 5 }, 'prefill')).toBeUndefined();
    expect(extend(chat, { messages: [USER] }, 'prompt', { partial: 'na '.repeat(50) })).toBeUndefined();
  });
});

describe('Claude', () => {
  test('gets no white space at the end of a prefill, on any wire', () => {
    const trimmed = assistant(PARTIAL.trimEnd());
    expect(extend(messages, { messages: [USER] }, 'prefix').messages[1]).toEqual(trimmed);
    expect(extend(chat, { model: 'anthropic/claude-x', messages: [USER] }, 'prefill').messages[1]).toEqual(trimmed);
  });

  test('is prompted while thinking is on, with a limit that stays above the budget', () => {
    const thinking = { type: 'enabled', budget_tokens: 1024 };
    const extended = extend(messages, { messages: [USER], max_tokens: 1100, thinking }, 'prefill', { spent: 200 });
    expect(extended).toMatchObject({ max_tokens: 1025, thinking, messages: [USER, {}, { role: 'user' }] });
  });

  test("has the last text block of the client's prefill lengthened", () => {
    const request = { messages: [USER, assistant([{ type: 'text', text: 'Title:' }])] };
    expect(extend(messages, request, 'prefill').messages[1].content).toEqual([
      { type: 'text', text: 'Title:Once upon a time' },
    ]);
  });
});

test('Responses: a string input becomes a message, and the limit stays one that OpenAI takes', () => {
  expect(extend(responses, { input: 'Hi "you"', max_output_tokens: 18 }, 'prefill')).toEqual({
    input: [
      { type: 'message', role: 'user', content: 'Hi "you"' },
      { type: 'message', role: 'assistant', content: PARTIAL },
    ],
    max_output_tokens: 16,
  });
});

test.each([
  ['generationConfig', 'maxOutputTokens'],
  ['generation_config', 'max_output_tokens'],
])('Gemini: a model turn, and a lower limit in %s', (config, limit) => {
  expect(extend(gemini, { contents: CONTENTS, [config]: { [limit]: 50, topK: 3 } }, 'prefill')).toEqual({
    contents: [...CONTENTS, { role: 'model', parts: [{ text: PARTIAL }] }],
    [config]: { [limit]: 45, topK: 3 },
  });
});

test.each([
  [{ messages: [], n: 2 }, chat],
  [{ messages: [], logprobs: true }, chat],
  [{ messages: [], audio: { voice: 'alloy' } }, chat],
  [{ prompt: '', echo: true }, chat],
  [{ conversation: 'conv_1' }, responses],
  [{ previous_response_id: 'resp_1' }, responses],
  [{ background: true }, responses],
  [{ generationConfig: { candidateCount: 2 } }, gemini],
])('%j is not continued', (request, wire) => {
  expect(wire.allows(bodyOf(request))).toBe(false);
  expect(wire.allows(bodyOf({ messages: [], n: 1, logprobs: false, previous_response_id: null }))).toBe(true);
});

describe('the closing turn', () => {
  test('is split off with its text, not its reasoning', () => {
    const blocks = [
      { type: 'thinking', thinking: 'Hm.' },
      { type: 'text', text: 'Once ' },
      { type: 'text', text: 'upon' },
    ];
    const { partial, body } = splitLast(bodyOf({ messages: [USER, assistant(blocks)], model: 'm' }), messages.turns);
    expect([partial, JSON.parse(textOf(body))]).toEqual(['Once upon', { messages: [USER], model: 'm' }]);
  });

  test.each([
    [[]],
    [[USER]],
    [[USER, assistant('')]],
    [[USER, assistant('Looking.', { tool_calls: [{ id: 'call_1' }] })]],
    [
      [
        USER,
        assistant([
          { type: 'text', text: 'Looking.' },
          { type: 'tool_use', id: 'toolu_1' },
        ]),
      ],
    ],
    ['no list'],
  ])('of %j is no partial answer', (turns) => {
    expect(splitLast(bodyOf({ messages: turns }), chat.turns)).toBeUndefined();
  });
});
