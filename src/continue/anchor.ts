/** What an anchor holds when the text does not repeat itself: about eight English words. */
const USUAL_WEIGHT = 40;
/** How far an anchor reaches past the point where it became unique, so that one chance letter decides nothing. */
const MARGIN = 8;
/** A model can't be expected to copy more than this exactly. */
const MAX_LENGTH = 1000;
/** How far back to look for the start of a word. */
const LONGEST_WORD = 24;

const SPACES = /\s+/g;
const SPACE = /\s/;
const WIDE = /[\u2e80-\ud7ff]/g;
const HALF_PAIR_AT_END = /[\ud800-\udbff]$/;
const SECOND_HALF = /[\udc00-\udfff]/;

/** Text is compared without its white space, which models don't copy reliably. */
export function squeeze(text: string): string {
  return text.replace(SPACES, '');
}

/** How much evidence a squeezed text is. A Chinese, Japanese or Korean character says as much as two letters. */
export function weigh(letters: string): number {
  return letters.length + (letters.match(WIDE)?.length ?? 0);
}

/** Drops the first half of a surrogate pair that was cut in two. Providers refuse it. */
export function wholeCharacters(text: string): string {
  return HALF_PAIR_AT_END.test(text.slice(-1)) ? text.slice(0, -1) : text;
}

/** The offset in `text` at which its last `count` letters begin. */
export function startOfLast(text: string, count: number): number {
  let at = text.length;
  for (let left = count; left > 0 && at > 0;) if (!SPACE.test(text.charAt(--at))) left--;
  return at;
}

/** How a cut text ends: how much of it must be repeated to show where a second answer stands. */
export class TextEnding {
  /** The text, squeezed. All lengths here count these letters. */
  readonly letters: string;
  /** The length of the shortest ending that occurs nowhere else in the text. */
  readonly unique: number;
  /** The words that a model is asked to repeat. Absent if the text repeats itself so much that none would do. */
  readonly anchor: string | undefined;
  private readonly overlaps: Int32Array;

  constructor(text: string) {
    this.letters = squeeze(text);
    this.overlaps = overlapsOf(this.letters);
    let longest = 0;
    let loop = 0;
    for (let shift = 1; shift < this.overlaps.length; shift++) {
      const overlap = this.overlap(shift);
      longest = Math.max(longest, overlap);
      if (overlap >= shift) loop = Math.max(loop, shift + overlap);
    }
    this.unique = longest + 1;
    // Inside a loop, such as a run of equal rows, only a repeat that reaches back past its start fixes the place.
    const needed = Math.max(longest, loop) + 1;
    if (needed <= Math.min(this.letters.length, MAX_LENGTH)) this.anchor = this.quote(text, needed + MARGIN);
  }

  /** How many of the last letters also stand `shift` letters earlier. */
  overlap(shift: number): number {
    return this.overlaps[shift] ?? 0;
  }

  /** The length of the shortest ending of this weight, or of the whole text if it is lighter. */
  lengthWeighing(weight: number): number {
    let length = Math.ceil(weight / 2);
    while (weigh(this.letters.slice(-length)) < weight && length < weight) length++;
    return Math.min(length, this.letters.length);
  }

  private quote(text: string, least: number): string {
    const start = startOfLast(text, Math.max(least, this.lengthWeighing(USUAL_WEIGHT)));
    for (let at = start; at > start - LONGEST_WORD; at--) {
      if (at === 0 || SPACE.test(text.charAt(at - 1))) return text.slice(at).trim();
    }
    return text.slice(SECOND_HALF.test(text.charAt(start)) ? start - 1 : start).trim();
  }
}

/** The Z algorithm, run from the end: linear in the text's length. */
function overlapsOf(letters: string): Int32Array {
  const last = letters.length - 1;
  const overlaps = new Int32Array(letters.length);
  for (let shift = 1, from = 0, to = 0; shift <= last; shift++) {
    let length = shift < to ? Math.min(to - shift, overlaps[shift - from] ?? 0) : 0;
    while (shift + length <= last && letters[last - length] === letters[last - shift - length]) length++;
    overlaps[shift] = length;
    if (shift + length > to) {
      from = shift;
      to = shift + length;
    }
  }
  return overlaps;
}
