import { describe, expect, it } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { answers, startUpstream, streams } from '../support/upstream.ts';

const event = (data) => `${data.type ? `event: ${data.type}\n` : ''}data: ${JSON.stringify(data)}\n\n`;
const ANSWERS = {
  chat: (usage) => ({ choices: [{ message: { content: 'Hi' }, finish_reason: 'stop' }], usage }),
  responses: (usage) => ({ object: 'response', status: 'completed', output: [{ type: 'function_call' }], usage }),
  messages: (usage) => ({ type: 'message', content: [{ type: 'text', text: 'Hi' }], stop_reason: 'end_turn', usage }),
  gemini: (usageMetadata) => ({
    candidates: [{ content: { parts: [{ text: 'Hi' }] }, finishReason: 'STOP' }],
    usageMetadata,
  }),
};
const COUNTS = { input_tokens: 100, cached_tokens: 60, output_tokens: 50, reasoning_tokens: 30 };
const chat = { prompt_tokens: 100, completion_tokens: 50, total_tokens: 150 };
const cached = { cached_tokens: 60 };
const reasoning = { reasoning_tokens: 30 };
const cache = { input_tokens: 15, cache_read_input_tokens: 60, cache_creation_input_tokens: 25 };
const thinking = { output_tokens: 50, output_tokens_details: { thinking_tokens: 30 } };

describe.for([
  ['OpenAI', 'chat', { ...chat, prompt_tokens_details: cached, completion_tokens_details: reasoning }],
  [
    'xAI',
    'chat',
    { ...chat, completion_tokens: 20, prompt_tokens_details: cached, completion_tokens_details: reasoning },
  ],
  ['DeepSeek', 'chat', { ...chat, prompt_cache_hit_tokens: 60, completion_tokens_details: reasoning }],
  ['Moonshot and SGLang', 'chat', { ...chat, ...cached, ...reasoning }],
  [
    'OpenAI',
    'responses',
    { input_tokens: 100, output_tokens: 50, input_tokens_details: cached, output_tokens_details: reasoning },
  ],
  ['Anthropic', 'messages', { ...cache, ...thinking }],
  [
    'Google',
    'gemini',
    {
      promptTokenCount: 90,
      toolUsePromptTokenCount: 10,
      cachedContentTokenCount: 60,
      candidatesTokenCount: 20,
      thoughtsTokenCount: 30,
    },
  ],
])('the counts of %s on %s mean the same as every other', ([, wire, usage]) => {
  // A whole answer to a stream request is sent on as events, and those go through the stream's reader.
  it.for([true, false])('with stream: %s', async (stream) => {
    const gateway = await gatewayTo(await startUpstream(answers(200, ANSWERS[wire](usage))));
    const { path, body } = SCRIPTS[wire].request();
    await gateway.send(
      stream ? { path, body } : { path: path.replace(/streamG(\w+).*/, 'g$1'), body: { ...body, stream } },
    );
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', stream, ...COUNTS });
  });
});

it('keeps the cached tokens of message_start when the closing usage leaves them out', async () => {
  const upstream = await startUpstream(
    streams(
      event({ type: 'message_start', message: { content: [], usage: { ...cache, output_tokens: 1 } } }),
      event({ type: 'content_block_start', index: 0, content_block: { type: 'text', text: 'Hi' } }),
      event({
        type: 'message_delta',
        delta: { stop_reason: 'end_turn' },
        usage: { input_tokens: 15, cache_read_input_tokens: null, ...thinking },
      }),
      event({ type: 'message_stop' }),
    ),
  );
  const gateway = await gatewayTo(upstream);
  await gateway.send(SCRIPTS.messages.request());
  expect(await gateway.record()).toMatchObject(COUNTS);
});

it('leaves out a count that is none', async () => {
  const usage = { prompt_tokens: 5, completion_tokens: -1, cached_tokens: '3', reasoning_tokens: 0.5 };
  const gateway = await gatewayTo(await startUpstream(answers(200, ANSWERS.chat(usage))));
  await gateway.send(SCRIPTS.chat.request({ stream: false }));
  expect(await gateway.record()).toMatchObject({
    input_tokens: 5,
    output_tokens: null,
    cached_tokens: null,
    reasoning_tokens: null,
  });
});
