/** Where a value stands in the configuration, such as `['upstreams', 0, 'url']`. */
export type KeyPath = readonly (string | number)[];

/** No value lies deeper than `upstreams[0].rules[0].code[0]`. */
export const DEEPEST = 6;

/** One mistake. The message gives the fix and never quotes a value, since any value may be a misplaced secret. */
export interface Problem {
  path: KeyPath;
  message: string;
}

const MOST_LINES = 20;

/** A configuration that cannot be used. The message has one line for each mistake. */
export class ConfigError extends Error {
  override name = 'ConfigError';
  readonly lines: readonly string[];

  constructor(lines: readonly string[]) {
    const more = lines.length - MOST_LINES;
    const shown = more > 0 ? [...lines.slice(0, MOST_LINES), `and ${more} more`] : lines;
    super(shown.join('\n'));
    this.lines = shown;
  }
}

/** Thrown by the reader of one value, which does not know where that value stands. */
export class BadValue extends Error {}

/** A typo such as `{ key:sk-123 }` makes a secret into a key, so only keys that read as words are printed. */
const READS_AS_WORDS = /^(?!sk[-_])(?:[A-Za-z][a-z]{0,15}(?:[-_ ]|(?=[A-Z])|$)){1,4}$|^[A-Z_]{1,20}$/;

export function formatPath(path: KeyPath): string {
  return path
    .map((step) => (typeof step === 'number' ? `[${step}]` : `.${READS_AS_WORDS.test(step) ? step : '(this key)'}`))
    .join('')
    .replace(/^\./, '');
}

/** The candidate that `word` is probably a typo of, if there is one. */
export function nearestWord(word: string, candidates: readonly string[]): string | undefined {
  let nearest: string | undefined;
  let least = word.length < 6 ? 2 : 3;
  for (const candidate of candidates) {
    const bare = candidate.replaceAll('_', '');
    const distance = Math.abs(bare.length - word.length) < least ? editDistance(word, bare) : least;
    if (distance < least) [nearest, least] = [candidate, distance];
  }
  return nearest;
}

/** Insertions, deletions, changes and swaps of neighbours. */
function editDistance(a: string, b: string): number {
  const rows: number[][] = [];
  const at = (i: number, j: number) => rows[i]?.[j] ?? Infinity;
  for (let i = 0; i <= a.length; i++) {
    const row = [i];
    rows.push(row);
    for (let j = 1; j <= b.length; j++) {
      const change = at(i - 1, j - 1) + Number(a[i - 1] !== b[j - 1]);
      const swap = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? at(i - 2, j - 2) + 1 : Infinity;
      row.push(Math.min(at(i - 1, j) + 1, at(i, j - 1) + 1, change, swap));
    }
  }
  return at(a.length, b.length);
}
