import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { once } from 'node:events';
import { createServer } from 'node:http';
import OpenAI from 'openai';
import { accumulateResponse } from 'openai/lib/responses/ResponseAccumulator';
import { afterAll, describe, expect, test } from 'vitest';
import { readFields } from '../../src/sse/fields.ts';
import { ANSWERS } from '../support/answers.ts';
import { WIRES } from '../../src/wires/index.ts';

const [renderChat, renderGemini, renderMessages, renderResponses] = ['chat', 'gemini', 'messages', 'responses'].map(
  (name) => (answer, split) => [...WIRES[name].generation.render(answer, split)],
);

let served = '';
// Under Node's 5 s, a pooled connection could be closed just as a slow test uses it.
const server = createServer({ keepAliveTimeout: 60_000 }, (_, response) =>
  response.writeHead(200, { 'content-type': 'text/event-stream' }).end(served, 'latin1'),
).listen(0, '127.0.0.1');
await once(server, 'listening');
afterAll(() => void server.close());
const url = `http://127.0.0.1:${server.address().port}`;
const openai = new OpenAI({ baseURL: url, apiKey: 'k' });
const anthropic = new Anthropic({ baseURL: url, apiKey: 'k' });
const google = new GoogleGenAI({ apiKey: 'k', httpOptions: { baseUrl: url } });

const words = (text) => text.split(/(?<= )/);
const dataOf = (events) =>
  events.filter((event) => event.includes('{')).map((event) => JSON.parse(readFields(event).data));
/** Without the fields that the helpers add for their own parsing. */
const plain = (value) =>
  JSON.parse(JSON.stringify(value, (key, member) => (/parsed|^output_text$/.test(key) ? undefined : member)));

describe.each([
  ['whole', undefined],
  ['split', words],
])('the SDK helpers rebuild an answer rendered %s', (_, split) => {
  test.each(Object.entries(ANSWERS.chat))('chat: %s', async (_, answer) => {
    served = renderChat(answer, split).join('');
    const rebuilt = await openai.chat.completions.stream({ model: 'm', messages: [] }).finalChatCompletion();
    expect(plain(rebuilt)).toEqual(answer);
  });

  test.each(Object.entries(ANSWERS.responses))('responses: %s', async (_, answer) => {
    const events = renderResponses(answer, split);
    served = events.join('');
    expect(plain(await openai.responses.stream({ model: 'm', input: '' }).finalResponse())).toEqual(answer);

    // The terminal event repeats everything, so check that the deltas alone build the same items.
    const deltas = dataOf(events).filter(({ type }) => !/\.(done|completed|incomplete)$/.test(type));
    const { output } = deltas.reduce((snapshot, event) => accumulateResponse(event, snapshot), undefined);
    const unclosed = answer.output.map((item) => (item.status ? { ...item, status: 'in_progress' } : item));
    expect(output).toEqual(unclosed);
    expect(dataOf(events).map((event) => event.sequence_number)).toEqual(events.map((_, at) => at));
  });

  test.each(Object.entries(ANSWERS.messages))('messages: %s', async (_, answer) => {
    served = renderMessages(answer, split).join('');
    const rebuilt = await anthropic.messages.stream({ model: 'm', max_tokens: 9, messages: [] }).finalMessage();
    expect(plain(rebuilt)).toEqual(answer);
  });
});

test.each(Object.entries(ANSWERS.gemini))('gemini: %s is one event', async (_, answer) => {
  served = renderGemini(answer).join('');
  const chunks = [];
  for await (const chunk of await google.models.generateContentStream({ model: 'm', contents: 'Hi' }))
    chunks.push(chunk);
  expect(chunks).toMatchObject([answer]);
});

test('gemini: split text goes ahead, and the signature, calls and finish come once', () => {
  const answer = ANSWERS.gemini['thoughts, text and function calls'];
  const candidates = dataOf(renderGemini(answer, words)).map((event) => event.candidates[0]);
  const parts = candidates.flatMap((candidate) => candidate.content.parts);
  const [thought, text, ...calls] = answer.candidates[0].content.parts;
  expect(parts).toEqual([
    ...words(thought.text).map((piece) => ({ text: piece, thought: true })),
    ...words(text.text)
      .slice(0, -1)
      .map((piece) => ({ text: piece })),
    { text: 'end.', thoughtSignature: 'c2ln' },
    ...calls,
  ]);
  expect(candidates.findIndex((candidate) => candidate.finishReason)).toBe(candidates.length - 1);
  expect(candidates.at(-1).content.parts).toEqual(calls);
});

test('chat: every chunk has a choice, and only the last has usage', () => {
  const chunks = dataOf(renderChat(ANSWERS.chat['several choices']));
  expect(chunks.every((chunk) => chunk.choices.length === 1)).toBe(true);
  expect(chunks.filter((chunk) => chunk.usage)).toEqual([chunks.at(-1)]);
});

test('chat: a legacy completion streams as one', async () => {
  const choices = [{ index: 0, text: 'One two 三', logprobs: null, finish_reason: 'length' }];
  served = renderChat({ id: 'cmpl-1', object: 'text_completion', choices }, words).join('');
  const seen = [];
  for await (const chunk of await openai.completions.create({ model: 'm', prompt: '', stream: true })) {
    seen.push([chunk.object, chunk.choices[0].text, chunk.choices[0].finish_reason]);
  }
  expect(seen).toEqual([
    ['text_completion', 'One ', null],
    ['text_completion', 'two ', null],
    ['text_completion', '三', null],
    ['text_completion', '', 'length'],
  ]);
});

test('responses: an answer that is not over gets no terminal event', () => {
  const types = dataOf(renderResponses({ id: 'resp_1', status: 'queued', output: [] })).map((event) => event.type);
  expect(types).toEqual(['response.created', 'response.in_progress']);
});
