/**
 * Raw bytes, one per character (Latin-1). V8 searches, slices and joins strings several times faster than
 * Buffers, and the trip from bytes and back is exact.
 */
export type ByteString = string;

export function asByteString(bytes: Buffer | ByteString): ByteString {
  return typeof bytes === 'string' ? bytes : bytes.toString('latin1');
}

export function isAscii(text: string): boolean {
  return Buffer.byteLength(text) === text.length;
}

export function encodeUtf8(text: string): ByteString {
  return isAscii(text) ? text : Buffer.from(text).toString('latin1');
}

export function decodeUtf8(bytes: ByteString): string {
  return isAscii(bytes) ? bytes : Buffer.from(bytes, 'latin1').toString();
}

/** UTF-8's byte order mark. */
export const BOM: ByteString = '\xef\xbb\xbf';

export function withoutBom(bytes: ByteString): ByteString {
  return bytes.startsWith(BOM) ? bytes.slice(BOM.length) : bytes;
}

/** A slice keeps its whole parent string alive, and makes `JSON.stringify` of a record three times slower. */
export function detach(text: string): string {
  return Buffer.from(text).toString();
}

/** V8 joins two strings by making a node, and copies them only when they are read. A node costs about this much. */
const NODE_BYTES = 32;
const FREE_NODES = 8;
const PIECES_PER_RUN = 1024;
const LONG_PIECE = 1024;
/** A string is copied whole when it is first read or written, and one of this size takes well under a millisecond. */
const PART_BYTES = 256 * 1024;

/** Collects pieces with no copy, but without a node per piece when they are tiny and many. */
export class Pieces {
  length = 0;
  /** What came before `joined`, in strings of about `PART_BYTES`. */
  private parts: string[] | undefined;
  private joined = '';
  private nodes = 0;
  private recent: string[] | undefined;

  add(piece: string): void {
    this.length += piece.length;
    if (this.joined.length >= PART_BYTES) this.closePart();
    if (!this.recent && this.nodes < FREE_NODES + this.length / (8 * NODE_BYTES)) {
      this.joined += piece;
      this.nodes++;
    } else if ((this.recent ??= []).push(piece) === PIECES_PER_RUN || piece.length >= LONG_PIECE) {
      this.joinRecent();
    }
  }

  addAll(parts: readonly string[]): void {
    for (const part of parts) this.add(part);
  }

  join(): string {
    this.joinRecent();
    return this.parts ? concatenate(this.parts) + this.joined : this.joined;
  }

  /** Gives everything and starts afresh. */
  take(): string {
    const all = this.join();
    this.parts = undefined;
    this.joined = '';
    this.length = this.nodes = 0;
    return all;
  }

  /** The same as `take`, for more than should be copied in one step. */
  takeParts(): string[] {
    const parts = this.closePart();
    this.parts = undefined;
    this.length = this.nodes = 0;
    return parts;
  }

  private joinRecent(): void {
    if (this.recent) this.joined += this.recent.join('');
    this.recent = undefined;
  }

  private closePart(): string[] {
    this.joinRecent();
    (this.parts ??= []).push(this.joined);
    this.joined = '';
    return this.parts;
  }
}

/** Unlike `Array.join`, this copies nothing until the result is read. */
export function concatenate(parts: readonly string[]): string {
  return parts.reduce((all, part) => all + part, '');
}

/** The same bytes, with each part that is longer than `size` divided. No slice is empty. */
export function* slicesOf(parts: Iterable<ByteString>, size: number): Generator<ByteString, void> {
  for (const part of parts) for (let at = 0; at < part.length; at += size) yield part.slice(at, at + size);
}

// A body as the Buffers in which it came. Offsets count through all of them.

/** The bytes from `start` to `end`, as views of the same memory. */
export function sliceChunks(chunks: readonly Buffer[], start: number, end: number): Buffer[] {
  const views: Buffer[] = [];
  let base = 0;
  for (const chunk of chunks) {
    if (base >= end) break;
    if (base + chunk.length > start) views.push(chunk.subarray(Math.max(0, start - base), end - base));
    base += chunk.length;
  }
  return views;
}

export function sizeOf(chunks: readonly (Buffer | ByteString)[]): number {
  let size = 0;
  for (const chunk of chunks) size += chunk.length;
  return size;
}

/** The UTF-8 text from `start` to `end`. */
export function textOf(chunks: readonly Buffer[], start: number, end: number): string {
  const [first] = chunks;
  if (first && end <= first.length) return first.toString('utf8', start, end);
  return Buffer.concat(sliceChunks(chunks, start, end)).toString();
}
