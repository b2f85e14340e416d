import { encodeUtf8, type ByteString } from '../core/bytes.ts';

/** An answer may well give a passage twice. */
const FEWEST_TIMES = 3;
/** Each look reads `limit` bytes, so looking this often keeps the cost linear. */
const LOOKS_PER_LIMIT = 4;

/** Notices when an answer's last `limit` bytes are one passage over and over. */
export class Repeats {
  found = false;
  private readonly limit: number;
  private recent: ByteString = '';

  constructor(limit: number) {
    this.limit = limit;
  }

  get heldBytes(): number {
    return this.recent.length;
  }

  add(text: string): void {
    const { limit } = this;
    this.recent += encodeUtf8(text);
    while (!this.found && this.recent.length >= limit) {
      this.found = periodOf(this.recent.slice(0, limit)) * FEWEST_TIMES <= limit;
      this.recent = this.recent.slice(Math.ceil(limit / LOOKS_PER_LIMIT));
    }
  }
}

/** The length of the shortest passage that the bytes repeat, by the Knuth-Morris-Pratt table. */
function periodOf(bytes: ByteString): number {
  const borders = new Uint32Array(bytes.length);
  let border = 0;
  for (let at = 1; at < bytes.length; at++) {
    const byte = bytes.charCodeAt(at);
    while (border > 0 && byte !== bytes.charCodeAt(border)) border = borders[border - 1] ?? 0;
    if (byte === bytes.charCodeAt(border)) border++;
    borders[at] = border;
  }
  return bytes.length - border;
}
