import { BOM, type ByteString } from '../core/bytes.ts';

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

const QUOTE = 0x22;
const COMMA = 0x2c;
const COLON = 0x3a;
const BACKSLASH = 0x5c;
const OPEN_ARRAY = 0x5b;
const CLOSE_ARRAY = 0x5d;
const OPEN_OBJECT = 0x7b;
const CLOSE_OBJECT = 0x7d;
const SPACE = 0x20;

/** After `CROWD` escaped quotes in a row, each within `NEAR` bytes of the last, `STEPS` bytes are read one by one. */
const NEAR = 16;
const CROWD = 4;
const STEPS = 256;

/**
 * Finds the top-level members of one JSON object or array without building any of them. It follows strings and
 * brackets and nothing else, so it agrees with a parser on valid JSON and does not vouch for the rest.
 * With more than `maxSpans` members it stops early, and `close` is -1.
 */
export function outline(chunks: readonly Buffer[], maxSpans: number): Outline | undefined {
  const spans: Span[] = [];
  let isArray = false;
  let close = -1;
  let depth = 0;
  let tooDeep = false;
  let keyStart = -1;
  let start = -1;
  let inString = false;
  let base = 0;
  let at = 0;

  for (const buffer of chunks) {
    // Each search in a Buffer is a call out of JavaScript, and those would cost more than this copy.
    const chunk = buffer.toString('latin1');
    const { length } = chunk;
    while (at < length) {
      if (inString) {
        const end = stringEnd(chunk, at);
        inString = end >= length;
        at = inString ? end : end + 1;
        continue;
      }

      const byte = chunk.charCodeAt(at++);
      if (byte <= SPACE) continue;
      if (depth <= 1) {
        const offset = base + at - 1;
        if (depth === 0) {
          // Windows tools save JSON with a byte order mark, and servers written in Python accept it.
          if (byte === BOM.charCodeAt(offset)) continue;
          if (close >= 0 || (byte !== OPEN_OBJECT && byte !== OPEN_ARRAY)) return undefined;
          isArray = byte === OPEN_ARRAY;
        } else if (byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
          if (keyStart >= 0) {
            if (start < 0) return undefined;
            if (spans.length === maxSpans) return { isArray, spans, close, tooDeep };
            spans.push({ keyStart, start, end: offset });
          }
          keyStart = start = -1;
          if (byte !== COMMA) close = offset;
        } else if (keyStart < 0) {
          keyStart = offset;
          if (isArray) start = offset;
        } else if (byte === COLON && start < 0) {
          start = offset + 1;
        }
      }
      if (byte === QUOTE) inString = true;
      else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) tooDeep = ++depth > MAX_DEPTH || tooDeep;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) depth--;
    }
    at -= length;
    base += length;
  }
  return close < 0 ? undefined : { isArray, spans, close, tooDeep };
}

/**
 * The offset of a string's closing quote. If the chunk has none, its length, or one more if its last byte is a
 * backslash that escapes the next chunk's first.
 */
function stringEnd(chunk: ByteString, from: number): number {
  const { length } = chunk;
  let at = from;
  let crowded = 0;
  while (at < length) {
    // Nearly all of a request is long strings, which indexOf crosses at memchr's speed.
    const quote = chunk.indexOf('"', at);
    const stop = quote < 0 ? length : quote;
    let slashes = 0;
    while (stop - slashes > at && chunk.charCodeAt(stop - slashes - 1) === BACKSLASH) slashes++;
    if (slashes % 2 === 0) return stop;
    crowded = stop - at < NEAR ? crowded + 1 : 0;
    at = stop + 1;
    if (crowded < CROWD) continue;
    // In JSON within a string the quotes are so close that stepping is quicker than a search for each.
    for (const until = Math.min(length, at + STEPS); at < until; at += chunk.charCodeAt(at) === BACKSLASH ? 2 : 1) {
      if (chunk.charCodeAt(at) === QUOTE) return at;
    }
  }
  return at;
}
