import { TextEnding } from '../../continue/anchor.ts';
import type { Turn } from '../../probe/samples.ts';

/** The demo's one answer, whatever it is asked. */
export const TEXT =
  'A river begins as rain on a hillside 🌧️ and gathers itself one stream at a time. ' +
  '小溪汇成江河，一路奔向大海 🌊。' +
  'It may slow in a marsh or wait behind a dam, but it has only arrived when it reaches the sea. 完 ✅';
const OPENING = TEXT.slice(0, 14);

/** Words, and pairs of Chinese characters. */
export function tokenise(text: string): string[] {
  return text.match(/\p{Script=Han}{1,2}|\s*[^\s\p{Script=Han}]+|\s+/gu) ?? [];
}

/**
 * The rest of the answer, if the conversation holds a cut one. It goes straight on from a prefill. If a later turn
 * asks for the rest, it first repeats the words that the gateway quotes, as the prompt asks.
 */
export function restOf(turns: readonly Turn[]): string | undefined {
  const partials = turns.map(partialIn);
  const partial = partials.findLast(Boolean);
  if (partial === undefined) return undefined;
  if (partials.at(-1)) return TEXT.slice(partial.length);
  return TEXT.slice(partial.lastIndexOf(new TextEnding(partial).anchor ?? partial));
}

/** A legacy completion has one turn, which is the prompt and then the cut answer. */
function partialIn({ role, text }: Turn, _: number, turns: readonly Turn[]): string | undefined {
  const start = turns.length === 1 ? text.indexOf(OPENING) : role === 'assistant' ? 0 : -1;
  const partial = start < 0 ? '' : text.slice(start);
  return partial !== '' && partial !== TEXT && TEXT.startsWith(partial) ? partial : undefined;
}
