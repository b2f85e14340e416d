import { sliceChunks } from '../core/bytes.ts';
import { JsonBody } from '../json/body.ts';
import { outline } from '../json/outline.ts';
import type { Call } from './call.ts';
import { WIRES } from './index.ts';

/** Ten times what Gemini takes in one batch. */
const MAX_BATCH = 1000;

/** The body with another model wherever it names the call's own. Every other byte stays. */
export function renameInBody({ wire, model }: Call, body: JsonBody, renamed: string): JsonBody {
  const rename = (object: JsonBody): JsonBody => {
    const named = object.text('model');
    if (named === model) return object.set('model', renamed);
    return named === `models/${model}` ? object.set('model', `models/${renamed}`) : object;
  };
  const outer = rename(body);
  if (wire !== WIRES.gemini) return outer;

  // Gemini repeats the path's model in a token count and in each request of a batch, and refuses a mismatch.
  const counted = outer.child('generateContentRequest');
  if (counted) return outer.set('generateContentRequest', rename(counted));
  const batch = outer.raw('requests');
  return batch ? outer.setRaw('requests', withEachObject(batch, rename)) : outer;
}

function withEachObject(array: readonly Buffer[], edit: (object: JsonBody) => JsonBody): Buffer[] {
  const pieces: (readonly Buffer[])[] = [];
  let copied = 0;
  for (const { start, end } of outline(array, MAX_BATCH)?.spans ?? []) {
    const object = JsonBody.scan(sliceChunks(array, start, end));
    if (!object) continue;
    pieces.push(sliceChunks(array, copied, start), edit(object).chunks);
    copied = end;
  }
  return [Buffer.concat([...pieces.flat(), ...sliceChunks(array, copied, Infinity)])];
}
