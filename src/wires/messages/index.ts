import { asCount } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { messagesErrorBody } from '../error-bodies.ts';
import { endpointPattern } from '../paths.ts';
import type { Requests, Wire } from '../wire.ts';
import { fold } from './fold.ts';
import { MessagesReader, summarise } from './reader.ts';
import { render } from './render.ts';

const requests: Requests = {
  turnsKey: 'messages',
  tokenLimit: (body) => asCount(body.setting('max_tokens')),
  isStructured: (body) => (body.child('output_config')?.child('format') ?? body.child('output_format')) !== undefined,
  withStreaming: ({ path, query, body }) => ({
    path: path.replace(/rawPredict$/, 'streamRawPredict'),
    query,
    body: body.set('stream', true),
  }),
  withoutStreaming: ({ path, query, body }) => ({
    path: path.replace(/streamRawPredict$/, 'rawPredict'),
    query,
    body: body.set('stream', false),
  }),
};

/** Only straight after a version or the root: other APIs have `/threads/{id}/messages` and the like. */
const ENDPOINT = endpointPattern(String.raw`(?<=^/|/v\d\w*/)messages(/count_tokens)?`);

/** Vertex serves other publishers' models, in their own protocols, under the same methods. */
const ON_VERTEX = /(?:\/anthropic\/models\/|\/models\/(?=claude))([^/]{1,512})(?::|%3[Aa])(?:streamR|r)awPredict$/;

export const messages: Wire = {
  name: 'messages',
  keyHeader: 'x-api-key',
  heartbeat: writeEvent({ type: 'ping' }, 'ping'),
  decidingKeys: ['type', 'object'],
  match({ method, path }) {
    if (method !== 'POST') return undefined;
    const found = ENDPOINT.exec(path);
    if (found) return { kind: found[1] ? 'compute' : 'generate' };
    const name = ON_VERTEX.exec(path)?.[1];
    if (name === undefined) return undefined;
    if (name === 'count-tokens') return { kind: 'compute', dialect: vertex };
    return { kind: 'generate', model: decodeURIComponent(name), dialect: vertex };
  },
  reader: (options) => new MessagesReader(options),
  errorBody: messagesErrorBody,
  generation: { requests, summarise, render, fold },
};

const vertex: Wire = { ...messages, keyHeader: 'authorization' };
