import type { ByteString } from '../core/bytes.ts';
import type { JsonObject } from '../json/value.ts';
import { writeEvent, type SseFields } from '../sse/fields.ts';
import { COMMENT_HEARTBEAT } from './clients.ts';
import { openAiError, openAiErrorBody } from './error-bodies.ts';
import { Prover, type Proof } from './proofs.ts';
import { DONE, MARKER, OTHER, PING, UNFAMILIAR } from './reader.ts';
import { errorIn } from './stated-error.ts';
import type { Reading, StreamEnd, StreamReader, Wire } from './wire.ts';

/** Reads events that are only passed through. None is a finish, so only the body's proper end makes them whole. */
class OpaqueReader implements StreamReader {
  readonly hasFinish = false;
  readonly finished = false;
  readonly provisional = false;
  readonly closing = false;
  readonly finishReason = undefined;
  readonly stoppedNormally = false;
  readonly endMarker = false;
  readonly responseId = undefined;
  private readonly prover: Prover | undefined;

  constructor(proof: Proof | undefined) {
    this.prover = proof && new Prover(proof);
  }

  get awaitsLast(): boolean {
    return this.prover?.awaitsLast ?? false;
  }

  restart(): void {}

  read({ event, data: text }: SseFields, data: JsonObject | undefined): Reading {
    if (text === undefined) return PING;
    const isDone = !data && text.trim() === DONE;
    this.prover?.note(data ?? {}, isDone ? DONE : event);
    // Relays add it to a cut stream, and SDKs read nothing after it.
    if (isDone && this.awaitsLast) return MARKER;
    return errorIn(data) || event === 'error' ? UNFAMILIAR : OTHER;
  }

  ending({ error }: StreamEnd): ByteString {
    return error ? writeEvent({ type: 'error', error: openAiError(error) }, 'error') : '';
  }
}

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
  reader: () => new OpaqueReader(undefined),
  errorBody: openAiErrorBody,
};

const provenWires = new Map<Proof, Wire>();

/** The opaque wire, for events whose last one is known. */
export function opaqueWith(proof: Proof): Wire {
  return provenWires.getOrInsertComputed(proof, () => ({
    ...opaque,
    reader: ({ finishOptional }) => new OpaqueReader(finishOptional ? undefined : proof),
  }));
}
