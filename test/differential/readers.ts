// The official SDKs, each by iterator, by helper and without streaming. A read gives the text and the tool calls.
import zlib from 'node:zlib';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';

const messages = [{ role: 'user', content: 'Hello' }];
const gzipped = (url, { body, headers, ...init }) =>
  fetch(url, { ...init, body: zlib.gzipSync(body), headers: [...new Headers(headers), ['content-encoding', 'gzip']] });
const options = (odd, headers) => ({
  apiKey: 'k',
  maxRetries: 0,
  logLevel: 'off',
  defaultHeaders: headers,
  fetch: (url, init) =>
    (odd.has('gzip request') ? gzipped : fetch)(odd.has('doubled slash') ? url.replace('/v1/', '/v1//') : url, init),
});

async function gather(stream, partsOf) {
  const read = { text: '', calls: [] };
  for await (const event of await stream) {
    const [text, ...calls] = partsOf(event);
    read.text += text ?? '';
    read.calls.push(...calls.filter(Boolean));
  }
  return read;
}

const ofChoice = (part) => [part?.content, ...(part?.tool_calls ?? [])];
const ofCompletion = ({ choices }) => gather(choices, ({ message }) => ofChoice(message));
const ofResponse = ({ output }) => gather(output, (item) => [item.content?.[0].text, item.arguments]);
const ofMessage = ({ content }) => gather(content, (block) => [block.text, block.input]);
const partsOf = ({ candidates }) => candidates?.[0].content?.parts ?? [];
const ofParts = (parts) => [
  parts.map((part) => (part.thought ? '' : (part.text ?? ''))).join(''),
  ...parts.map((part) => part.functionCall),
];

export const READERS = {
  chat(url, odd, headers) {
    const { completions } = new OpenAI({ baseURL: `${url}/v1`, ...options(odd, headers) }).chat;
    const body = { model: 'm', messages };
    return {
      iterator: () =>
        gather(completions.create({ ...body, stream: true }), ({ choices }) => ofChoice(choices?.[0]?.delta)),
      helper: async () => ofCompletion(await completions.stream(body).finalChatCompletion()),
      json: async () => ofCompletion(await completions.create(body)),
    };
  },
  responses(url, odd, headers) {
    const { responses } = new OpenAI({ baseURL: `${url}/v1`, ...options(odd, headers) });
    const body = { model: 'm', input: 'Hello' };
    const ofEvent = ({ type, delta }) => [
      type === 'response.output_text.delta' ? delta : '',
      /arguments/.test(type) && delta,
    ];
    return {
      iterator: () => gather(responses.create({ ...body, stream: true }), ofEvent),
      helper: async () => ofResponse(await responses.stream(body).finalResponse()),
      json: async () => ofResponse(await responses.create(body)),
    };
  },
  messages(url, odd, headers) {
    const api = new Anthropic({ baseURL: url, ...options(odd, headers) }).messages;
    const body = { model: 'm', messages, max_tokens: 99 };
    return {
      iterator: () => gather(api.create({ ...body, stream: true }), ({ delta }) => [delta?.text, delta?.partial_json]),
      helper: async () => ofMessage(await api.stream(body).finalMessage()),
      json: async () => ofMessage(await api.create(body)),
    };
  },
  gemini(url, _odd, headers) {
    const { models, chats } = new GoogleGenAI({ apiKey: 'k', httpOptions: { baseUrl: url, headers } });
    const body = { model: 'm', contents: 'Hello' };
    const read = (stream) => gather(stream, (chunk) => ofParts(partsOf(chunk)));
    return {
      iterator: () => read(models.generateContentStream(body)),
      helper: () => read(chats.create({ model: 'm' }).sendMessageStream({ message: 'Hello' })),
      json: async () => read([await models.generateContent(body)]),
    };
  },
};
