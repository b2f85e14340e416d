import type { ByteString } from '../core/bytes.ts';

export const QUOTE = 0x22;
export const COMMA = 0x2c;
export const COLON = 0x3a;
export const OPEN_ARRAY = 0x5b;
export const CLOSE_ARRAY = 0x5d;
export const OPEN_OBJECT = 0x7b;
export const CLOSE_OBJECT = 0x7d;
export const SPACE = 0x20;
const BACKSLASH = 0x5c;

/** After `CROWD` escaped quotes in a row, each within `NEAR` bytes of the last, `STEPS` bytes are read one by one. */
const NEAR = 16;
const CROWD = 4;
const STEPS = 256;

/** Finds where JSON strings end, for the scanners that follow a document without building it. */
export class Strings {
  /** The work that escapes have caused, counted in bytes looked at one by one. */
  steps = 0;

  /**
   * The offset of a string's closing quote. If the chunk has none, its length, or one more if its last byte is a
   * backslash that escapes the next chunk's first.
   */
  end(chunk: ByteString, from: number): number {
    const { length } = chunk;
    let at = from;
    let crowded = 0;
    while (at < length) {
      // Nearly all of a request is long strings, which indexOf crosses at memchr's speed.
      const quote = chunk.indexOf('"', at);
      const stop = quote < 0 ? length : quote;
      let slashes = 0;
      while (stop - slashes > at && chunk.charCodeAt(stop - slashes - 1) === BACKSLASH) slashes++;
      this.steps += slashes + NEAR;
      if (slashes % 2 === 0) return stop;
      crowded = stop - at < NEAR ? crowded + 1 : 0;
      at = stop + 1;
      if (crowded < CROWD) continue;
      // In JSON within a string the quotes are so close that stepping is quicker than a search for each.
      for (const until = Math.min(length, at + STEPS); at < until; at += chunk.charCodeAt(at) === BACKSLASH ? 2 : 1) {
        if (chunk.charCodeAt(at) === QUOTE) return at;
      }
      this.steps += STEPS;
    }
    return at;
  }
}

/** The start of a string's content, less any escape that the cut has divided. */
export function withoutHalfEscape(start: ByteString): ByteString {
  let at = start.lastIndexOf('\\');
  if (at < 0 || at < start.length - '\\u0000'.length) return start;
  while (start.charCodeAt(at - 1) === BACKSLASH) at--;
  return start.slice(0, at);
}
