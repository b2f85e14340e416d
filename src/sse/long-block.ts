import { withoutBom, type ByteString } from '../core/bytes.ts';
import { Abridger, WITH_TEXT } from '../json/abridger.ts';

/** A longer block is read as it arrives, since parsing it in one step would hold up every other stream. */
export const LONG_BLOCK = 256 * 1024;

/** What is kept of an event's name, and of a value that is not JSON. */
const PLAIN_BYTES = 4096;
/** The longest name of a field, with its colon and space. */
const HEAD_BYTES = 'error: '.length;
const FIELD = /^(?:(data|event|error|id|retry)(?:: ?|$)|:)/;
const LINE_END = /[\r\n]/g;

/** The lines of one field, joined. */
class Value {
  private start = '';
  private isCut = false;
  private json = '';
  private values = 0;
  readonly abridger = new Abridger(WITH_TEXT, (json) => {
    this.json = json;
    this.values++;
  });

  add(bytes: ByteString): void {
    const room = PLAIN_BYTES - this.start.length;
    if (room > 0) this.start += bytes.slice(0, room);
    this.isCut ||= bytes.length > room;
    if (this.values <= 1 && !this.abridger.hasStray) this.abridger.push(bytes);
  }

  /** Whole JSON gives whole JSON, and nothing else does. */
  get text(): ByteString {
    const { abridger, start } = this;
    if (this.values === 1 && !abridger.isInside && !abridger.hasStray) return this.json;
    const isBlank = this.values === 0 && !abridger.isInside && !abridger.hasStray;
    return start.replaceAll('\n', ' ') + (this.isCut && !isBlank ? '...' : '');
  }
}

/** Reads a long block piece by piece into a short one that means the same to a wire's reader. */
export class LongBlock {
  private readonly values = new Map<string, Value>();
  /** The start of the current line, until it tells which field it is. */
  private head: ByteString | undefined = '';
  private field: Value | undefined;
  private isFirst = true;

  /** Part of its JSON has been left out of `short`. */
  get isAbridged(): boolean {
    return this.values.get('data')?.abridger.isAbridged ?? false;
  }

  /** The block so far, with one line for each field. */
  get short(): ByteString {
    const lines = [...this.values].map(([name, { text }]) => (name === '' ? text : `${name}: ${text}`));
    return [...lines, this.head ?? ''].join('\n');
  }

  push(piece: ByteString): void {
    const bytes = this.isFirst ? withoutBom(piece) : piece;
    // V8's optimiser would move `includes` into the loop, and search the whole piece again for each line.
    const hasCr = /\r/.test(bytes);
    this.isFirst = false;
    for (let at = 0; at < bytes.length;) {
      LINE_END.lastIndex = at;
      const end = hasCr ? (LINE_END.test(bytes) ? LINE_END.lastIndex - 1 : -1) : bytes.indexOf('\n', at);
      this.readLine(end < 0 ? bytes.slice(at) : bytes.slice(at, end), end >= 0);
      at = end < 0 ? bytes.length : end + 1;
    }
  }

  private readLine(part: ByteString, ends: boolean): void {
    if (this.head === undefined) {
      this.field?.add(part);
    } else {
      const line = this.head + part;
      this.head = line;
      if (line === '' || (!ends && line.length < HEAD_BYTES)) return;
      const found = FIELD.exec(line);
      // Lines that are no known field go together, under no name.
      const name = found ? found[1] : '';
      this.field = name === undefined ? undefined : this.begin(name);
      this.field?.add(line.slice(found?.[0].length));
    }
    this.head = ends ? '' : undefined;
  }

  private begin(name: string): Value {
    let value = name === 'event' || name === 'error' ? undefined : this.values.get(name);
    if (value) value.add('\n');
    else this.values.set(name, (value = new Value()));
    return value;
  }
}

/** What to read in place of a block that is already whole. */
export function shortFormOf(block: ByteString): ByteString {
  if (block.length <= LONG_BLOCK) return block;
  const long = new LongBlock();
  long.push(block);
  return long.short;
}
