import { asCount } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { messagesErrorBody } from '../error-bodies.ts';
import { endpointPattern } from '../paths.ts';
import type { Requests, Wire } from '../wire.ts';
import { MessagesReader, summarise } from './reader.ts';
import { render } from './render.ts';

const requests: Requests = {
  turnsKey: 'messages',
  tokenLimit: (body) => asCount(body.setting('max_tokens')),
  isStructured: (body) => (body.child('output_config')?.child('format') ?? body.child('output_format')) !== undefined,
  withoutStreaming: (payload) => ({ ...payload, body: payload.body.set('stream', false) }),
};

/** Only straight after a version or the root: other APIs have `/threads/{id}/messages` and the like. */
const ENDPOINT = endpointPattern(String.raw`(?<=^/|/v\d\w*/)messages(/count_tokens)?`);

export const messages: Wire = {
  name: 'messages',
  keyHeader: 'x-api-key',
  heartbeat: writeEvent({ type: 'ping' }, 'ping'),
  decidingKeys: ['type', 'object'],
  match({ method, path }) {
    const found = method === 'POST' ? ENDPOINT.exec(path) : null;
    return found ? { kind: found[1] ? 'compute' : 'generate' } : undefined;
  },
  reader: (options) => new MessagesReader(options),
  errorBody: messagesErrorBody,
  generation: { requests, summarise, render },
};
