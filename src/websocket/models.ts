// The models that a client's message chooses. A tunnel's messages are not judged, so this is all that is read of them.
import { gatewayError, type ApiError } from '../core/errors.ts';
import { matchesAny } from '../core/glob.ts';
import type { Upstream } from '../core/settings.ts';
import { JsonBody } from '../json/body.ts';
import { renamedFor } from '../wires/rename.ts';

interface Places {
  readonly [member: string]: Places;
}

/** The objects that may have a `model`, besides the message itself. `setup` is Gemini Live's. */
const PLACES: Places = {
  setup: {},
  response: {},
  session: { input_audio_transcription: {}, audio: { input: { transcription: {} } } },
};
/** Google's names have it. */
const MODEL_PREFIX = /^(?:.*\/)?models\//;
const OPENS_OBJECT = /^[^"{]*\{/;
/** The word, or an escape that could be one of its letters. */
const MAY_SAY_MODEL = /model|\\u00[46][4-5c-f]/i;

/** Why a client with this `models` list may not send the message. */
export function modelRefusal(
  allowed: readonly string[],
  bytes: readonly Buffer[],
  body = JsonBody.scan(bytes),
): ApiError | undefined {
  for (const named of modelsIn(bytes, body, PLACES)) {
    if (named === undefined) {
      return gatewayError('model_not_allowed', 'a message that names a model must be plain JSON, with no key repeated');
    }
    const model = named.replace(MODEL_PREFIX, '');
    if (matchesAny(allowed, named) || matchesAny(allowed, model)) continue;
    return gatewayError('model_not_allowed', `this key may not use the model ${JSON.stringify(model)}`);
  }
  return undefined;
}

/** Gives `undefined` wherever an upstream could read a model that we can't: parsers differ on what is not plain JSON. */
function modelsIn(bytes: readonly Buffer[], body: JsonBody | undefined, places: Places): (string | undefined)[] {
  if (!body) {
    const text = Buffer.concat(bytes).toString('latin1');
    return OPENS_OBJECT.test(text) && MAY_SAY_MODEL.test(text) ? [undefined] : [];
  }
  const keys = body.keys();
  return keys.flatMap((key) => {
    // Servers written in Go ignore case.
    const name = key.toLowerCase();
    const inner = Object.hasOwn(places, name) ? places[name] : undefined;
    if (!inner && name !== 'model') return [];
    if (keys.indexOf(key) !== keys.lastIndexOf(key)) return [undefined];
    if (inner) return modelsIn(body.raw(key) ?? [], body.child(key), inner);
    return body.setting(key) === null ? [] : [body.text(key)];
  });
}

/** The message with the upstream's own name for each model that it chooses. Every other byte stays. */
export function withModelsRenamed(upstream: Upstream, body: JsonBody, places = PLACES): JsonBody {
  const named = body.text('model') ?? '';
  const model = named.replace(MODEL_PREFIX, '');
  const renamed = model && renamedFor(upstream, model);
  let edited = renamed ? body.set('model', named.slice(0, -model.length) + renamed) : body;
  for (const [key, inner] of Object.entries(places)) {
    const child = edited.child(key);
    const renamedChild = child && withModelsRenamed(upstream, child, inner);
    if (renamedChild?.isEdited) edited = edited.set(key, renamedChild);
  }
  return edited;
}
