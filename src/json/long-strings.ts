import { randomUUID } from 'node:crypto';
import { Pieces, type ByteString } from '../core/bytes.ts';
import { Strings } from './strings.ts';

const LONG_STRING = 4096;
/** The start of a long string stays in place, since rules read it. */
const KEPT_START = 1024;

/**
 * Takes the long strings out of JSON as it arrives and leaves a mark for each, so that the rest is quick to parse and
 * write again. They go back into what was written, as the bytes that came.
 */
export class LongStrings {
  heldBytes = 0;
  private readonly mark = randomUUID();
  private readonly strings = new Strings();
  private readonly taken: ByteString[][] = [];
  /** What has been neither given back nor taken of the string that is open. */
  private open: ByteString | undefined;
  /** Present while the open string is a long one. */
  private taking: Pieces | undefined;
  /** 1 if the next chunk begins with an escaped byte. */
  private escaped = 0;

  /** Gives what is left of the chunk. */
  takeFrom(chunk: ByteString): ByteString {
    let left = '';
    for (let at = 0; at < chunk.length;) {
      if (this.open === undefined) {
        const quote = chunk.indexOf('"', at);
        if (quote < 0) return left + chunk.slice(at);
        left += chunk.slice(at, quote + 1);
        at = quote + 1;
      }
      const end = this.strings.end(chunk, at + this.escaped);
      this.escaped = Math.max(0, end - chunk.length);
      left += this.readString((this.open ?? '') + chunk.slice(at, end), end < chunk.length);
      at = end + 1;
    }
    return left;
  }

  /** Gives JSON in parts, with each mark replaced by its string. */
  *putBack(json: ByteString): Generator<ByteString, void> {
    let at = 0;
    for (const found of json.matchAll(new RegExp(`${this.mark}(\\d+)(\\\\+)n`, 'g'))) {
      const [whole, number, backslashes] = found;
      yield json.slice(at, found.index);
      // The mark's own escape shows whether it now stands in JSON within a string, as a tool's input does on Messages.
      for (const part of this.taken[Number(number)] ?? []) {
        yield backslashes === '\\' ? part : JSON.stringify(part).slice(1, -1);
      }
      at = found.index + whole.length;
    }
    yield json.slice(at);
  }

  private readString(content: ByteString, ends: boolean): ByteString {
    let [left, open] = ['', content];
    if (!this.taking && open.length > LONG_STRING) {
      const start = wholeStart(open.slice(0, KEPT_START));
      [left, open] = [`${start}${this.mark}${this.taken.length}\\n`, open.slice(start.length)];
      this.taking = new Pieces();
    }
    if (this.taking) {
      const part = ends ? open : wholeStart(open);
      this.taking.add(part);
      this.heldBytes += part.length;
      open = open.slice(part.length);
      // What is left must fail to parse if the whole would.
      if (!isValid(part)) left += '\0';
    }
    this.open = ends ? undefined : open;
    if (!ends) return left;
    if (this.taking) this.taken.push(this.taking.takeParts());
    this.taking = undefined;
    return `${left}${open}"`;
  }
}

/** A string's content, less an escape or a character that may have been divided at its end. */
function wholeStart(content: ByteString): ByteString {
  const divided = /\\(?:u\w{0,3})?$|[\xc0-\xff][\x80-\xbf]{0,2}$/.exec(content.slice(-5))?.[0];
  if (divided === undefined) return content;
  const end = content.length - divided.length;
  let backslashes = 0;
  while (content[end - backslashes - 1] === '\\') backslashes++;
  return backslashes % 2 === 0 ? content.slice(0, end) : content;
}

function isValid(content: ByteString): boolean {
  try {
    JSON.parse(`"${content}"`);
    return true;
  } catch {
    return false;
  }
}
