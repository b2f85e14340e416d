import { asCount } from '../../json/value.ts';
import { COMMENT_HEARTBEAT } from '../clients.ts';
import { openAiErrorBody } from '../error-bodies.ts';
import { deploymentIn, endpointPattern } from '../paths.ts';
import type { Requests, Storage, Wire } from '../wire.ts';
import { fold } from './fold.ts';
import { ResponsesReader, summarise } from './reader.ts';
import { render } from './render.ts';

const requests: Requests = {
  turnsKey: 'input',
  tokenLimit: (body) => asCount(body.setting('max_output_tokens')),
  isStructured: (body) => (body.child('text')?.child('format')?.text('type') ?? 'text') !== 'text',
  withStreaming: (payload) => ({ ...payload, body: payload.body.set('stream', true) }),
  withoutStreaming: (payload) => ({ ...payload, body: payload.body.set('stream', false).remove('stream_options') }),
};

const ID_IN_PATH = /(?<=\/responses\/)[^/]+(?=(?:\/cancel|\/input_items)?\/?$)/;

const storage: Storage = {
  read(body, call) {
    call.responseId = body.text('previous_response_id');
    call.background = body.setting('background') === true;
    call.unstored = body.setting('store') === false;
    call.repeatable = !call.background;
  },

  repoint(call, responseId) {
    if (call.body) call.body = call.body.set('previous_response_id', responseId);
    else call.path = call.path.replace(ID_IN_PATH, encodeURIComponent(responseId));
  },
};

const ENDPOINT = endpointPattern(String.raw`responses(?:/([\w=-]+)(?:/cancel|/input_items)?)?`);

export const responses: Wire = {
  name: 'responses',
  keyHeader: 'authorization',
  heartbeat: COMMENT_HEARTBEAT,
  streamsArguments: true,
  decidingKeys: ['type'],
  match({ method, path, query }) {
    const found = ENDPOINT.exec(path);
    if (!found) return undefined;
    const [, name] = found;
    if (name === undefined || name === 'input_tokens' || name === 'compact') {
      return method === 'POST' ? { kind: name ? 'compute' : 'generate', model: deploymentIn(path) } : undefined;
    }
    const stream = method === 'GET' && new URLSearchParams(query).get('stream') === 'true';
    return { kind: 'stored', responseId: name, stream };
  },
  reader: (options) => new ResponsesReader(options),
  errorBody: openAiErrorBody,
  generation: { requests, summarise, render, fold },
  storage,
};
