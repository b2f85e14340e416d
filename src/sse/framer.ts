import { concatenate, Pieces, type ByteString } from '../core/bytes.ts';
import { LONG_BLOCK, LongBlock } from './long-block.ts';

/** Two line ends in a row. CR CR closes an event at once: a stream that ends lines so sends no LF to wait for. */
const BOUNDARY = /\r\r|\n(?:\r\n|\r|\n)/g;
const LF = 0x0a;
const CR = 0x0d;
/** No pattern is tried on more: V8 keeps a record of each turn of a loop, and throws after a few million. */
export const MAX_MATCHED_BYTES = 2 * 1024 * 1024;

/** Consecutive blocks that match one pattern. */
export interface Run {
  bytes: ByteString;
  last: ByteString;
  count: number;
  /** The blocks' first groups, joined. */
  captured: ByteString;
}

/** A block that is too long to be parsed, searched or copied in one step. */
export interface Long {
  bytes: ByteString;
  parts: ByteString[];
  /** What to read in its place, and whether that lacks any of its JSON. */
  short: ByteString;
  isAbridged: boolean;
}

/**
 * Splits a byte stream into blocks, each up to and including a blank line. Joined, the blocks and the tail are
 * exactly the input. Its cost is linear, however the input is divided.
 */
export class Framer {
  /** Set while the block that was given last is a long one. */
  long: Long | undefined;
  private chunk: ByteString = '';
  private at = 0;
  private hasCr: boolean | undefined;
  /** The unfinished block's earlier bytes. Its last few stay in `chunk`, where a boundary may begin in them. */
  private tail: Pieces | undefined;
  /** Follows the unfinished block once it is long. It has read the first `ahead` bytes of `chunk` too. */
  private reading: LongBlock | undefined;
  private ahead = 0;
  private readonly longBlock: number;

  /** A block of more than `longBlock` bytes is read as it arrives. */
  constructor(longBlock = LONG_BLOCK) {
    this.longBlock = longBlock;
  }

  /** Call only once `next` has given nothing. */
  push(bytes: ByteString): void {
    this.chunk = this.at === this.chunk.length ? bytes : this.chunk.slice(this.at) + bytes;
    this.at = 0;
    this.hasCr = undefined;
  }

  /** The next whole block, or nothing until more bytes come. */
  next(): ByteString | undefined {
    const { chunk, at, tail } = this;
    this.long = undefined;
    if (at === chunk.length) {
      this.chunk = '';
      this.at = 0;
      return undefined;
    }
    const end = this.blockEnd();
    const until = end < 0 ? chunk.length : end;
    if ((tail?.length ?? 0) + until - at > this.longBlock) this.readLong(until);
    if (end < 0) {
      const kept = Math.max(at, chunk.length - 2);
      this.ahead = chunk.length - kept;
      if (kept > at) (this.tail ??= new Pieces()).add(chunk.slice(at, kept));
      this.chunk = chunk.slice(kept);
      this.at = 0;
      return undefined;
    }
    this.at = end;
    this.tail = undefined;
    if (this.reading) return this.closeLong(this.reading, tail ?? new Pieces(), chunk.slice(at, end));
    return tail ? tail.join() + chunk.slice(at, end) : chunk.slice(at, end);
  }

  /** Takes the blocks, each within `maxBytes`, that match one after another. The pattern is sticky, for one whole block. */
  takeRun(pattern: RegExp, maxBytes: number): Run | undefined {
    const { chunk, at: start } = this;
    if (this.tail || chunk.length - start > MAX_MATCHED_BYTES) return undefined;
    let run: Run | undefined;
    pattern.lastIndex = start;
    while (this.at < chunk.length) {
      const found = pattern.exec(chunk);
      if (!found || found[0].length > maxBytes) break;
      run ??= { bytes: '', last: '', count: 0, captured: '' };
      run.count++;
      run.captured += found[1] ?? '';
      run.last = found[0];
      this.at = pattern.lastIndex;
    }
    if (run) run.bytes = chunk.slice(start, this.at);
    return run;
  }

  /** Bytes that wait for their blank line. */
  get tailLength(): number {
    return (this.tail?.length ?? 0) + this.chunk.length - this.at;
  }

  /** The unfinished block, or what to read in its place if it is long. */
  get shortTail(): ByteString {
    return this.reading?.short ?? (this.tail?.join() ?? '') + this.chunk.slice(this.at);
  }

  /** The unfinished block's last two bytes, which say how it can be closed. */
  get tailEnd(): ByteString {
    return this.chunk.slice(this.at).slice(-2);
  }

  takeTail(): ByteString {
    const { tail = new Pieces(), reading } = this;
    const last = this.chunk.slice(this.at);
    this.tail = undefined;
    this.chunk = '';
    this.at = 0;
    return reading ? this.closeLong(reading, tail, last) : tail.join() + last;
  }

  private readLong(until: number): void {
    const from = this.reading ? this.ahead : this.at;
    const earlier = this.reading ? '' : (this.tail?.join() ?? '');
    (this.reading ??= new LongBlock()).push(earlier + this.chunk.slice(from, until));
  }

  private closeLong({ short, isAbridged }: LongBlock, tail: Pieces, last: ByteString): ByteString {
    tail.add(last);
    const parts = tail.takeParts();
    this.reading = undefined;
    this.long = { bytes: concatenate(parts), parts, short, isAbridged };
    return this.long.bytes;
  }

  private blockEnd(): number {
    const { chunk, at } = this;
    if (!this.tail) {
      // A spare blank line, such as a Gemini heartbeat, is a block of its own.
      if (chunk.charCodeAt(at) === LF) return at + 1;
      if (chunk.charCodeAt(at) === CR) return chunk.charCodeAt(at + 1) === LF ? at + 2 : at + 1;
    }
    // Nearly every stream ends its lines with LF alone, and `indexOf` is many times quicker than a pattern.
    if (!(this.hasCr ??= chunk.includes('\r', at))) {
      const blank = chunk.indexOf('\n\n', at);
      return blank < 0 ? -1 : blank + 2;
    }
    BOUNDARY.lastIndex = at;
    if (!BOUNDARY.test(chunk)) return -1;
    const end = BOUNDARY.lastIndex;
    // After LF CR the last LF is still to come. Clients that split on CRLF CRLF need it before anything of ours.
    const halfClosed = end === chunk.length && chunk.charCodeAt(end - 1) === CR && chunk.charCodeAt(end - 2) === LF;
    return halfClosed ? -1 : end;
  }
}

/** The bytes that would give an unfinished block its blank line. */
export function closingFor(tail: ByteString): ByteString {
  if (tail.endsWith('\n\r')) return '\n';
  if (tail.endsWith('\r\n')) return '\r\n';
  if (tail.endsWith('\r')) return '\n\r\n';
  return tail.endsWith('\n') ? '\n' : '\n\n';
}

const DATA_LINE = /(?:^(?:\xef\xbb\xbf)?|[\r\n])data[:\r\n]/;
const ID_LINE = /(?<=^|[\r\n])id(?::[^\r\n]*)?(?:\r\n|\r|\n)/g;

/** Joined, the blocks are the piece. The last may lack a blank line, as Gemini's bare error does. */
export function blocksOf(piece: ByteString): ByteString[] {
  const framer = new Framer(Infinity);
  const blocks: ByteString[] = [];
  framer.push(piece);
  for (let block = framer.next(); block !== undefined; block = framer.next()) blocks.push(block);
  if (framer.tailLength > 0) blocks.push(framer.takeTail());
  return blocks;
}

export function hasDataLine(bytes: ByteString): boolean {
  return DATA_LINE.test(bytes);
}

export function hasIdLine(bytes: ByteString): boolean {
  return bytes.search(ID_LINE) >= 0;
}

export function withoutIdLines(bytes: ByteString): ByteString {
  return bytes.replace(ID_LINE, '');
}
