import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { readFileSync } from 'node:fs';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { sharedPath } from '../support/tools.ts';
import { startUpstream, streams } from '../support/upstream.ts';

const RECORDINGS = JSON.parse(readFileSync(sharedPath('streams', 'index.json'), 'utf8'));
const openai = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k', maxRetries: 0 });
const anthropic = (url) => new Anthropic({ baseURL: url, apiKey: 'k', maxRetries: 0 }).beta.messages;
const google = (url) => new GoogleGenAI({ apiKey: 'k', httpOptions: { baseUrl: url } }).models;
const MESSAGE = { model: 'm', max_tokens: 9, messages: [] };

/** Without the fields that the helpers add for their own parsing. */
const plain = (value) =>
  JSON.parse(JSON.stringify(value, (key, member) => (/parsed|^output_text$/.test(key) ? undefined : member)));

/** The helper keeps only the last piece of a field that it does not know, so those are left out. */
const chatEssence = ({ choices }) =>
  choices.map(({ finish_reason, logprobs, message }) => ({
    finish_reason,
    logprobs: logprobs?.content ?? null,
    text: message.content || null,
    refusal: message.refusal || null,
    calls: (message.tool_calls ?? []).map(({ id, function: { name, arguments: given } }) => [id, name, given]),
  }));

/** This SDK has no accumulator, so the parts of its chunks are compared letter by letter. */
const geminiEssence = (chunks) => ({
  parts: chunks
    .flatMap((chunk) => chunk.candidates?.[0].content?.parts ?? [])
    .flatMap(({ text = '', thought = false, ...more }) => [
      ...text.split('').map((letter) => [letter, thought]),
      ...Object.entries(more),
    ]),
  finish: chunks.findLast((chunk) => chunk.candidates?.[0].finishReason)?.candidates[0].finishReason,
  usage: chunks.findLast((chunk) => chunk.usageMetadata)?.usageMetadata,
});

/** What each SDK makes of a stream, and of a JSON answer. */
const SDKS = {
  chat: {
    stream: async (url, n) =>
      chatEssence(
        await openai(url)
          .chat.completions.stream({ ...MESSAGE, n })
          .finalChatCompletion(),
      ),
    json: async (url, n) => chatEssence(await openai(url).chat.completions.create({ ...MESSAGE, n })),
  },
  responses: {
    stream: async (url) => plain(await openai(url).responses.stream({ model: 'm', input: '' }).finalResponse()),
    json: async (url) => plain(await openai(url).responses.create({ model: 'm', input: '' })),
  },
  messages: {
    stream: async (url) => plain(await anthropic(url).stream(MESSAGE).finalMessage()),
    json: async (url) => plain(await anthropic(url).create(MESSAGE)),
  },
  gemini: {
    stream: async (url) =>
      geminiEssence(await Array.fromAsync(await google(url).generateContentStream({ model: 'm', contents: 'Hi' }))),
    json: async (url) => geminiEssence([await google(url).generateContent({ model: 'm', contents: 'Hi' })]),
  },
};

/** Recordings that the SDK's own helper throws on, or garbles. */
const BEYOND_THE_SDK =
  /legacy-completions|mistral-thinking|gpustack|snowflake|writer-two|background-resumed|bedrock-data-only/;

async function replay({ file, quirks }) {
  const upstream = await startUpstream(streams(readFileSync(sharedPath('streams', file))));
  const finish_reason = quirks.includes('done-without-finish-reason') ? 'optional' : 'required';
  const gateway = await gatewayTo(upstream, { retry: { attempts: 1 }, upstream: { stream: 'force', finish_reason } });
  return { upstream, gateway, n: quirks.includes('multiple-choices') ? 2 : undefined };
}

test.each(RECORDINGS)('$file folds into an answer with all its text and usage, or an error', async (recording) => {
  const { gateway, n } = await replay(recording);
  const { wire, outcome, text_chars: chars, finish_reason, output_tokens } = recording;
  const reply = await gateway.send(SCRIPTS[wire].request({ stream: false, n }));
  expect([reply.status === 200, Boolean(reply.json().error)]).toEqual([outcome === 'complete', outcome !== 'complete']);
  if (outcome !== 'complete') return;
  expect(await gateway.record()).toMatchObject({ chars, finish_reason });
  await gateway.send(SCRIPTS[wire].request({ n }));
  const { input_tokens, output_tokens: streamed } = await gateway.record(1);
  expect(await gateway.record()).toMatchObject({ input_tokens, output_tokens: streamed });
  expect(streamed === null).toBe(output_tokens === null);
});

test.each(RECORDINGS.filter(({ outcome, file }) => outcome === 'complete' && !BEYOND_THE_SDK.test(file)))(
  '$file folds into what the SDK makes of the stream',
  async (recording) => {
    const { upstream, gateway, n } = await replay(recording);
    const sdk = SDKS[recording.wire];
    expect(await sdk.json(gateway.url, n)).toEqual(await sdk.stream(upstream.origin, n));
  },
);
