import { Pieces, type ByteString } from '../core/bytes.ts';
import { MAX_DEPTH } from './outline.ts';
import { CLOSE_ARRAY, CLOSE_OBJECT, COLON, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE, SPACE } from './strings.ts';
import { Strings, withoutHalfEscape } from './strings.ts';
import { countOf } from './value.ts';

/** A million tokens of text, which is more than any model writes in one answer. */
export const WITH_TEXT = 4 * 1024 * 1024;
/** Enough for ids, finish reasons and usage. */
export const WITHOUT_TEXT = 64 * 1024;

/** What is kept of each string once the room for text is used up. */
const SHORT_STRING = 256;
/** Ends a string that was cut. No JSON can hold it bare, so cut tool arguments don't read as unfinished ones. */
const CUT_MARK = '\\u0000';
/** A value and a key take about as long to parse as this many bytes. */
const VALUE_COST = 8;
const KEY_COST = 32;
const QUICK_BYTES = 256 * 1024;
const QUICK_KEYS = 25_000;
/** A container that has cost less than this is never shortened. */
const SMALL_CONTAINER = 1024;
/** Each of the outer levels may spend this much more than the one inside it, so `usage` survives a huge `output`. */
const LEVEL_SHARE = 16 * 1024;
const OUTER_LEVELS = 8;
/** Only what is no JSON at all, such as an endless number, can cost this much. */
const MAX_COST = 2 * 1024 * 1024;

/**
 * Follows JSON as it arrives, and gives a copy of each object or array that is quick to parse however large the
 * original: past `textBytes`, strings lose their ends, and wide containers lose their later members. It follows
 * strings and brackets only, so it does not vouch for what it leaves out.
 */
export class Abridger {
  /** Something has been left out. */
  isAbridged = false;
  /** There were bytes outside any object or array. */
  hasStray = false;
  private readonly textBytes: number;
  private readonly onValue: (json: ByteString) => void;
  /** The number of brackets around the values that are wanted: 1 for the elements of an array. */
  private readonly level: number;
  private readonly strings = new Strings();
  private readonly kept = new Pieces();
  private readonly string = new Pieces();
  /** For each open container that is being kept, the cost when it began. */
  private readonly openedAt: number[] = [];
  private cost = 0;
  private textLeft = 0;
  private depth = 0;
  /** Nothing is kept until the container at this depth closes. */
  private skipDepth = Infinity;
  private inString = false;
  private isStringCut = false;
  /** 1 if the next chunk begins with an escaped byte. */
  private escaped = 0;

  constructor(textBytes: number, onValue: (json: ByteString) => void, level = 0) {
    this.textBytes = textBytes;
    this.onValue = onValue;
    this.level = level;
  }

  /** A bracket is still open. */
  get isInside(): boolean {
    return this.depth > 0;
  }

  get heldBytes(): number {
    return this.kept.length + this.string.length;
  }

  private get isKeeping(): boolean {
    return this.depth > this.level && this.depth < this.skipDepth;
  }

  push(chunk: ByteString): void {
    if (chunk === '') return;
    let at = this.inString ? this.readString(chunk, 0, this.escaped) : 0;
    while (at < chunk.length) {
      if (this.depth > 0 && !this.isKeeping) at = nextQuoteOrBracket(chunk, at);
      if (at === chunk.length) break;
      const byte = chunk.charCodeAt(at++);
      if (byte <= SPACE) continue;
      if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.open(byte);
      else if (this.depth === 0) this.hasStray = true;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.close(byte);
      else if (byte === QUOTE) at = this.readString(chunk, at, 0);
      else if (byte === COMMA && this.isFull()) this.skipTo(this.depth);
      else this.keep(byte, byte === COMMA ? VALUE_COST : byte === COLON ? KEY_COST : 1);
    }
  }

  private open(bracket: number): void {
    if (this.depth++ === this.level) {
      this.cost = 0;
      this.textLeft = this.textBytes;
    }
    if (!this.isKeeping) return;
    this.keep(bracket, VALUE_COST);
    if (this.openedAt.push(this.cost) > MAX_DEPTH) this.giveUp();
  }

  private close(bracket: number): void {
    if (this.depth === this.skipDepth) this.skipDepth = Infinity;
    if (this.isKeeping) {
      this.kept.add(String.fromCharCode(bracket));
      this.openedAt.pop();
    }
    if (--this.depth === this.level) this.onValue(this.kept.take());
  }

  /** Reads on from `from`, where the first `escaped` bytes can't end the string, and gives the offset after it. */
  private readString(chunk: ByteString, from: number, escaped: number): number {
    const { length } = chunk;
    const end = this.strings.end(chunk, from + escaped);
    this.inString = end >= length;
    this.escaped = Math.max(0, end - length);
    if (this.isKeeping) this.keepString(chunk.slice(from, end));
    return end + 1;
  }

  private keepString(piece: ByteString): void {
    const { string } = this;
    const room = Math.max(SHORT_STRING, this.textLeft) - string.length;
    this.isStringCut ||= piece.length > room;
    // A slice would keep its whole chunk alive.
    if (room > 0) string.add(piece.length > 12 ? copyOf(piece.slice(0, room)) : piece.slice(0, room));
    if (this.inString) return;
    const paid = Math.min(string.length, this.textLeft);
    this.textLeft -= paid;
    this.cost += string.length - paid;
    this.kept.add(`"${this.isStringCut ? withoutHalfEscape(string.take()) + CUT_MARK : string.take()}`);
    this.isAbridged ||= this.isStringCut;
    this.isStringCut = false;
    this.keep(QUOTE, 2);
  }

  private keep(byte: number, cost: number): void {
    this.kept.add(String.fromCharCode(byte));
    if ((this.cost += cost) > MAX_COST) this.giveUp();
  }

  private isFull(): boolean {
    const { cost, openedAt } = this;
    const allowed = this.textBytes / VALUE_COST + LEVEL_SHARE * Math.max(0, OUTER_LEVELS - openedAt.length);
    return cost > allowed && cost - (openedAt.at(-1) ?? 0) > SMALL_CONTAINER;
  }

  private skipTo(depth: number): void {
    this.skipDepth = depth;
    this.isAbridged = true;
  }

  /** The value will be given as its closing bracket alone, which no parser takes. */
  private giveUp(): void {
    this.kept.take();
    this.openedAt.length = 0;
    this.skipTo(this.level + 1);
  }
}

/** JSON that is already whole, abridged if it has too many keys to parse quickly. Anything else is given as it is. */
export function shortened(bytes: ByteString): ByteString {
  if (bytes.length <= QUICK_BYTES || countOf(':', bytes, QUICK_KEYS) < QUICK_KEYS) return bytes;
  const values: ByteString[] = [];
  const abridger = new Abridger(WITH_TEXT, (json) => values.push(json));
  abridger.push(bytes);
  return values.length === 1 && !abridger.hasStray && !abridger.isInside ? (values[0] ?? '') : bytes;
}

const QUOTE_OR_BRACKET = /["[\]{}]/g;

function nextQuoteOrBracket(chunk: ByteString, from: number): number {
  QUOTE_OR_BRACKET.lastIndex = from;
  return QUOTE_OR_BRACKET.test(chunk) ? QUOTE_OR_BRACKET.lastIndex - 1 : chunk.length;
}

function copyOf(bytes: ByteString): ByteString {
  return Buffer.from(bytes, 'latin1').toString('latin1');
}
