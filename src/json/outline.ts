import { BOM, type ByteString } from '../core/bytes.ts';
import { CLOSE_ARRAY, CLOSE_OBJECT, COLON, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE, SPACE, Strings } from './strings.ts';

/** Where one member of an object, or one element of an array, lies in the scanned bytes. */
export interface Span {
  /** The key's opening quote; for an element, the same as `start`. */
  keyStart: number;
  /** The value runs from `start` to `end`, with any white space around it. */
  start: number;
  end: number;
}

export interface Outline {
  isArray: boolean;
  spans: Span[];
  /** Offset of the closing bracket, or -1 if the scan stopped early. */
  close: number;
  /** It nests deeper than `MAX_DEPTH`. */
  tooDeep: boolean;
}

/** Far beyond any real request or answer. Parsing costs some fifty bytes of heap for each bracket. */
export const MAX_DEPTH = 1000;

/** Bytes outside strings, each of which is looked at. This many take a few milliseconds. */
const STEPS_PER_TURN = 512 * 1024;
/** Steps inside strings are quicker, and this many count as one. */
const STRING_STEPS = 8;
const SLICE_BYTES = 120 * 1024;

/**
 * Finds the top-level members of one JSON object or array without building any of them. It follows strings and
 * brackets and nothing else, so it agrees with a parser on valid JSON and does not vouch for the rest.
 * With more than `maxSpans` members, or more structure than one turn has time for, it stops early, and `close` is -1.
 */
export function outline(chunks: readonly Buffer[], maxSpans: number): Outline | undefined {
  const outliner = new Outliner(chunks, maxSpans);
  outliner.advance();
  return outliner.found;
}

/** The same scan for a document of any size, one turn's share at a time. */
export class Outliner {
  /** What has been found so far, or nothing if the bytes are not one object or array. */
  found: Outline | undefined = { isArray: false, spans: [], close: -1, tooDeep: false };
  private readonly chunks: readonly Buffer[];
  private readonly maxSpans: number;
  private readonly strings = new Strings();
  private steps = 0;
  /** The chunk to read next, the place in it, and that place's offset in the whole. */
  private index = 0;
  private from = 0;
  private base = 0;
  /** 1 if the next slice begins with an escaped byte. */
  private escaped = 0;
  private depth = 0;
  private keyStart = -1;
  private start = -1;
  private close = -1;
  private inString = false;

  constructor(chunks: readonly Buffer[], maxSpans: number) {
    this.chunks = chunks;
    this.maxSpans = maxSpans;
  }

  /** Says whether the scan is over. */
  advance(): boolean {
    const { found, chunks, strings } = this;
    this.steps = strings.steps = 0;
    for (let buffer = chunks[this.index]; buffer && found; buffer = chunks[this.index]) {
      if (this.steps + strings.steps / STRING_STEPS > STEPS_PER_TURN) return false;
      // Each search in a Buffer is a call out of JavaScript, and those would cost more than this copy.
      const slice = buffer.toString('latin1', this.from, this.from + SLICE_BYTES);
      if (!this.read(slice, found)) return true;
      this.base += slice.length;
      this.from += slice.length;
      if (this.from < buffer.length) continue;
      this.from = 0;
      this.index++;
    }
    if (found && this.close >= 0) found.close = this.close;
    else this.found = undefined;
    return true;
  }

  /** Says whether to read on. */
  private read(slice: ByteString, found: Outline): boolean {
    const { length } = slice;
    let { depth, inString, escaped: at } = this;
    let steps = 0;
    while (at < length) {
      if (inString) {
        const end = this.strings.end(slice, at);
        inString = end >= length;
        at = inString ? end : end + 1;
        continue;
      }
      steps++;
      const byte = slice.charCodeAt(at++);
      if (byte <= SPACE) continue;
      if (depth <= 1 && !this.readOuter(byte, this.base + at - 1, depth, found)) return false;
      if (byte === QUOTE) inString = true;
      else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) found.tooDeep = ++depth > MAX_DEPTH || found.tooDeep;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) depth--;
    }
    this.depth = depth;
    this.inString = inString;
    this.escaped = at - length;
    this.steps += steps;
    return true;
  }

  /** Takes a byte that is in no member's own brackets, and says whether to read on. */
  private readOuter(byte: number, offset: number, depth: number, found: Outline): boolean {
    const { keyStart, start } = this;
    if (depth === 0) {
      // Windows tools save JSON with a byte order mark, and servers written in Python accept it.
      if (byte === BOM.charCodeAt(offset)) return true;
      if (this.close >= 0 || (byte !== OPEN_OBJECT && byte !== OPEN_ARRAY)) this.found = undefined;
      found.isArray = byte === OPEN_ARRAY;
    } else if (byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
      if (keyStart >= 0) {
        if (start < 0) this.found = undefined;
        if (found.spans.length === this.maxSpans) return false;
        found.spans.push({ keyStart, start, end: offset });
      }
      this.keyStart = this.start = -1;
      if (byte !== COMMA) this.close = offset;
    } else if (keyStart < 0) {
      this.keyStart = offset;
      if (found.isArray) this.start = offset;
    } else if (byte === COLON && start < 0) {
      this.start = offset + 1;
    }
    return this.found !== undefined;
  }
}
