import { textOf } from '../../core/bytes.ts';
import type { JsonBody } from '../../json/body.ts';
import { outline } from '../../json/outline.ts';
import { asCount } from '../../json/value.ts';
import { COMMENT_HEARTBEAT } from '../clients.ts';
import { openAiErrorBody } from '../error-bodies.ts';
import { deploymentIn, endpointPattern } from '../paths.ts';
import type { Requests, Wire } from '../wire.ts';
import { summarise } from './answer.ts';
import { fold } from './fold.ts';
import { ChatReader } from './reader.ts';
import { render } from './render.ts';

const MAX_PROMPTS = 1024;

/** Legacy completions answer each prompt of a list, but a list of numbers is one prompt's tokens. */
function promptsIn(body: JsonBody): number {
  const prompt = body.raw('prompt') ?? [];
  const list = outline(prompt, MAX_PROMPTS);
  const first = list?.isArray ? list.spans[0] : undefined;
  return list && first && !/\d/.test(textOf(prompt, first.start, first.start + 1)) ? list.spans.length : 1;
}

const requests: Requests = {
  turnsKey: 'messages',

  choices: (body) => (asCount(body.setting('n')) ?? 1) * promptsIn(body),

  tokenLimit: (body) => asCount(body.setting('max_completion_tokens')) ?? asCount(body.setting('max_tokens')),

  isStructured: (body) => (body.child('response_format')?.text('type') ?? 'text') !== 'text',

  // OpenAI refuses `stream_options` on a request that does not stream.
  withoutStreaming: (payload) => ({ ...payload, body: payload.body.set('stream', false).remove('stream_options') }),

  withStreaming: (payload) => ({ ...payload, body: payload.body.set('stream', true) }),

  askingUsage(body) {
    const options = body.child('stream_options');
    if (options?.setting('include_usage') === true) return undefined;
    return body.set('stream_options', options?.set('include_usage', true) ?? { include_usage: true });
  },
};

const GENERATE = endpointPattern('completions');
const COMPUTE = endpointPattern('(?:embeddings|rerank|moderations|tokenize|images/generations|audio/speech)');

export const chat: Wire = {
  name: 'chat',
  keyHeader: 'authorization',
  heartbeat: COMMENT_HEARTBEAT,
  streamsArguments: true,
  decidingKeys: ['index', 'type', 'object', 'finish_reason', 'status_code'],
  match({ method, path }) {
    if (method !== 'POST') return undefined;
    if (GENERATE.test(path)) return { kind: 'generate', model: deploymentIn(path) };
    return COMPUTE.test(path) ? { kind: 'compute', model: deploymentIn(path) } : undefined;
  },
  reader: (options) => new ChatReader(options),
  errorBody: openAiErrorBody,
  generation: { requests, summarise, render, fold },
};
