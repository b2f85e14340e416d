import { withoutParameters } from '../../core/http.ts';
import type { JsonBody } from '../../json/body.ts';
import { asCount } from '../../json/value.ts';
import { geminiErrorBody } from '../error-bodies.ts';
import type { Requests, Wire } from '../wire.ts';
import { summarise } from './answer.ts';
import { fold } from './fold.ts';
import { GeminiReader } from './reader.ts';
import { render } from './render.ts';

/** Google's JSON takes every name in camel case or snake case. */
export function configOf(body: JsonBody): JsonBody | undefined {
  return body.child('generationConfig') ?? body.child('generation_config');
}

export function candidateCount(config: JsonBody | undefined): number {
  return asCount(config?.setting('candidateCount') ?? config?.setting('candidate_count')) ?? 1;
}

const requests: Requests = {
  turnsKey: 'contents',

  choices: (body) => candidateCount(configOf(body)),

  tokenLimit(body) {
    const config = configOf(body);
    return asCount(config?.setting('maxOutputTokens') ?? config?.setting('max_output_tokens'));
  },

  isStructured(body) {
    const config = configOf(body);
    return (config?.text('responseMimeType') ?? config?.text('response_mime_type') ?? 'text/plain') !== 'text/plain';
  },

  withStreaming: ({ path, query, body }) => ({
    path: path.replace(/generateContent$/, 'streamGenerateContent'),
    query: [withoutParameters(query, ['alt']), 'alt=sse'].filter(Boolean).join('&'),
    body,
  }),

  withoutStreaming: ({ path, query, body }) => ({
    path: path.replace(/streamGenerateContent$/, 'generateContent'),
    query: withoutParameters(query, ['alt']),
    body,
  }),
};

const ENDPOINT =
  /\/(?:models|tunedModels)\/(.{1,512})(?::|%3[Aa])(streamGenerateContent|generateContent|countTokens|embedContent|batchEmbedContents|predict)$/;

export const gemini: Wire = {
  name: 'gemini',
  keyHeader: 'x-goog-api-key',
  heartbeat: '\n',
  decidingKeys: ['index', 'finishReason', 'type', 'object'],
  streamInUrl: true,
  match({ method, path, query }) {
    const [, name, action] = (method === 'POST' && ENDPOINT.exec(path)) || [];
    if (name === undefined) return undefined;
    // Without `alt=sse` the stream is one long JSON array, which is relayed as it comes.
    const stream = action === 'streamGenerateContent' && new URLSearchParams(query).get('alt') === 'sse';
    const kind = stream || action === 'generateContent' ? 'generate' : 'compute';
    return { kind, model: decodeURIComponent(name), stream };
  },
  reader: (options) => new GeminiReader(options),
  errorBody: geminiErrorBody,
  generation: { requests, summarise, render, fold },
};
