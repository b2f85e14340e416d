/** A pattern, divided at its `*`s. One that has none has no `last`. */
interface Glob {
  first: string;
  middle: string[];
  last: string | undefined;
}

/** An error is tried against hundreds of patterns, so each list is divided once. */
const globsOfList = new WeakMap<readonly string[], Glob[]>();

function globOf(pattern: string): Glob {
  const [first = '', ...middle] = pattern.split('*');
  return { first, middle, last: middle.pop() };
}

/**
 * What each `*` of a pattern stands for in a text, or nothing if it does not match. No regular expression, so no
 * backtracking.
 */
function capture({ first, middle, last }: Glob, text: string): string[] | undefined {
  if (last === undefined) return first === text ? [] : undefined;
  if (!text.startsWith(first) || !text.endsWith(last)) return undefined;
  const runs: string[] = [];
  let at = first.length;
  for (const part of middle) {
    const found = text.indexOf(part, at);
    if (found < 0) return undefined;
    runs.push(text.slice(at, found));
    at = found + part.length;
  }
  const end = text.length - last.length;
  return at <= end ? [...runs, text.slice(at, end)] : undefined;
}

export function matchesAny(patterns: readonly string[], text: string): boolean {
  const globs = globsOfList.getOrInsertComputed(patterns, () => patterns.map(globOf));
  return globs.some((glob) => capture(glob, text) !== undefined);
}

/** A text that matches `from`, written as `to`. Their `*`s pair up in order. */
export function rewrite(text: string, from: string, to: string): string | undefined {
  const runs = capture(globOf(from), text);
  return runs && to.replaceAll('*', () => runs.shift() ?? '*');
}
