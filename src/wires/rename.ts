import { sliceChunks } from '../core/bytes.ts';
import { rewrite } from '../core/glob.ts';
import type { Upstream } from '../core/settings.ts';
import { JsonBody } from '../json/body.ts';
import { outline } from '../json/outline.ts';
import type { Call } from './call.ts';
import { WIRES } from './index.ts';

/** Ten times what Gemini takes in one batch. */
const MAX_BATCH = 1000;

/** An upstream's own name for a model, if it has one. An exact entry goes first, and then the first pattern that fits. */
export function renamedFor({ rename }: Upstream, model: string | undefined): string | undefined {
  if (model === undefined || rename.size === 0) return undefined;
  return (
    rename.get(model) ??
    rename
      .entries()
      .map(([from, to]) => rewrite(model, from, to))
      .find(Boolean)
  );
}

/** The names that `rename` gives clients for an upstream's models: its exact ones, and those that lead to a `listed` one. */
export function clientNames(upstream: Upstream, listed: readonly string[]): string[] {
  return [...upstream.rename].flatMap(([from, to]) => {
    if (!from.includes('*')) return from;
    return listed.flatMap((own) => {
      const name = rewrite(own, to, from);
      return name && !name.includes('*') && renamedFor(upstream, name) === own ? name : [];
    });
  });
}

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
