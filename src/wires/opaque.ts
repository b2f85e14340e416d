import { COMMENT_HEARTBEAT } from './clients.ts';
import { openAiErrorBody } from './error-bodies.ts';
import { OTHER, PING, UNFAMILIAR } from './reader.ts';
import { errorIn } from './stated-error.ts';
import type { StreamReader, Wire } from './wire.ts';

/** Nothing in an unknown protocol proves an answer whole or reports a cut, so only the connection can. */
const reader: StreamReader = {
  hasFinish: false,
  finished: false,
  provisional: false,
  closing: false,
  finishReason: undefined,
  stoppedNormally: false,
  endMarker: false,
  responseId: undefined,
  restart() {},
  read: (fields, data) =>
    fields.data === undefined ? PING : errorIn(data) || fields.event === 'error' ? UNFAMILIAR : OTHER,
  ending: () => '',
};

const MODELS = /^(?:\/openai|\/api)?(?:\/v\d\w*)*(?:\/openai)?\/models(?:\/([\w.@:/%-]+))?\/?$/;

export const opaque: Wire = {
  name: 'opaque',
  keyHeader: 'authorization',
  heartbeat: COMMENT_HEARTBEAT,
  decidingKeys: [],
  match({ method, path }) {
    const found = method === 'GET' ? MODELS.exec(path) : null;
    return found ? { kind: 'models', model: found[1] && decodeURIComponent(found[1]) } : undefined;
  },
  reader: () => reader,
  errorBody: openAiErrorBody,
};
