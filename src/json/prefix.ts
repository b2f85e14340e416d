import { MAX_DEPTH } from './outline.ts';

/** What may come next. A `first` value or key may also be the bracket that closes an empty list or object. */
type Expected = 'object' | 'first value' | 'value' | 'first key' | 'key' | 'colon' | 'comma' | 'nothing';

const WHITE_SPACE = ' \t\r\n';
// oxlint-disable-next-line no-control-regex -- JSON forbids these in a string
const STRING_MARK = /["\\\x00-\x1f]/g;
const ESCAPE = /^\\(?:["\\/bfnrt]|u[\da-fA-F]{4})$/;
const ESCAPE_START = /^\\u[\da-fA-F]{0,3}$/;
const NUMBER_START = /^-?(?:(?:0|[1-9]\d*)(?:\.|(?:\.\d+)?(?:[eE][+-]?\d*)?))?$/;
const MAX_STEPS = 100_000;
const WORDS = ['true', 'false', 'null'];

/**
 * Follows a JSON object that comes in pieces, and keeps none of it. One object may follow another, since some
 * upstreams send all their tool calls under one index.
 */
export class JsonPrefix {
  /** The longest run of white space outside a string. */
  longestSpace = 0;
  private space = 0;
  /** `nothing` once the text is not JSON. Strings are still followed then, for the sake of `longestSpace`. */
  private expected: Expected = 'object';
  private readonly closers: string[] = [];
  private inString = false;
  /** A piece had too much structure to follow in one turn of the event loop, so nothing is known from there on. */
  private isLost = false;
  /** The escape, number or word that has begun. */
  private escape = '';
  private scalar = '';

  /** An object has begun, nothing in it is wrong, and it has not ended. */
  get isOpen(): boolean {
    return this.closers.length > 0 && this.expected !== 'nothing' && !this.isLost;
  }

  add(piece: string): this {
    for (let at = 0, steps = 0; at < piece.length && !this.isLost; at++) {
      this.isLost = ++steps > MAX_STEPS;
      if (this.escape !== '') this.readEscape(piece.charAt(at));
      else if (this.inString) at = this.readString(piece, at);
      else this.readOutside(piece.charAt(at));
    }
    return this;
  }

  /** Gives the place of the last character that it read. */
  private readString(piece: string, from: number): number {
    STRING_MARK.lastIndex = from;
    if (!STRING_MARK.test(piece)) return piece.length;
    const at = STRING_MARK.lastIndex - 1;
    if (piece[at] === '"') this.inString = false;
    else if (piece[at] === '\\') this.escape = '\\';
    else this.expected = 'nothing';
    return at;
  }

  private readEscape(character: string): void {
    const escape = this.escape + character;
    const isWhole = ESCAPE.test(escape);
    this.escape = !isWhole && ESCAPE_START.test(escape) ? escape : '';
    if (!isWhole && this.escape === '') this.expected = 'nothing';
  }

  private readOutside(character: string): void {
    const isSpace = WHITE_SPACE.includes(character);
    this.space = isSpace ? this.space + 1 : 0;
    this.longestSpace = Math.max(this.longestSpace, this.space);
    this.inString = character === '"';
    if (this.expected === 'nothing') return;
    if (this.scalar !== '') {
      if (this.growScalar(character)) return;
      if (!/\d$/.test(this.scalar) && !WORDS.includes(this.scalar)) this.expected = 'nothing';
      this.scalar = '';
    }
    if (!isSpace) this.expected = this.after(character);
  }

  private growScalar(character: string): boolean {
    const scalar = this.scalar + character;
    if (!NUMBER_START.test(scalar) && !WORDS.some((word) => word.startsWith(scalar))) return false;
    // No digit after the second of a run changes what may follow.
    if (!/\d{3}$/.test(scalar)) this.scalar = scalar;
    return true;
  }

  private after(character: string): Expected {
    const { expected, closers } = this;
    if (character === closers.at(-1) && (expected === 'comma' || expected.startsWith('first'))) {
      closers.pop();
      return closers.length > 0 ? 'comma' : 'object';
    }
    if (expected === 'comma' && character === ',') return closers.at(-1) === '}' ? 'key' : 'value';
    if (expected === 'colon' && character === ':') return 'value';
    if (expected.endsWith('key') && character === '"') return 'colon';
    if (!expected.endsWith('value') && !(expected === 'object' && character === '{')) return 'nothing';
    if (character !== '{' && character !== '[')
      return this.inString || this.growScalar(character) ? 'comma' : 'nothing';
    if (closers.push(character === '{' ? '}' : ']') > MAX_DEPTH) return 'nothing';
    return character === '{' ? 'first key' : 'first value';
  }
}
