import { openAiErrorBody } from '../openai-error.ts';
import { deploymentIn, endpointPattern } from '../paths.ts';
import { COMMENT_HEARTBEAT } from '../quirks.ts';
import type { Wire } from '../wire.ts';
import { summarise } from './answer.ts';
import { continuation } from './continue.ts';
import { ChatReader } from './reader.ts';
import { render } from './render.ts';
import { requests } from './requests.ts';

const GENERATE = endpointPattern('completions');
const COMPUTE = endpointPattern('(?:embeddings|rerank|moderations|tokenize|images/generations|audio/speech)');

export const chat: Wire = {
  name: 'chat',
  keyHeader: 'authorization',
  heartbeat: COMMENT_HEARTBEAT,
  decidingKeys: ['index', 'type', 'object', 'finish_reason'],
  match({ method, path }) {
    if (method !== 'POST') return undefined;
    if (GENERATE.test(path)) return { kind: 'generate', model: deploymentIn(path) };
    return COMPUTE.test(path) ? { kind: 'compute', model: deploymentIn(path) } : undefined;
  },
  reader: (options) => new ChatReader(options),
  errorBody: openAiErrorBody,
  generation: { requests, summarise, render, continuation },
};
