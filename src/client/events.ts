import { carriesError, type Ending, type Payload } from './ending.ts';

const LF = 0x0a;
const CR = 0x0d;
const LINE_END = /\r\n|\n|\r/;
const PINGS: readonly unknown[] = ['ping', 'keepalive'];
/** An event with none of these words is neither a ping nor part of an ending. */
const WORTH_PARSING =
  /ping|keepalive|error|message_stop|response\.(?:completed|done|incomplete)|candidates|blockReason/;

const decoder = new TextDecoder();

/** Divides bytes into whole events, which may be handed on, and a tail, which a reconnect would send again. */
export class Events {
  /** For `Last-Event-ID`: events with data, other than pings and keepalives. The gateway counts by the same rule. */
  count: number;
  private readonly ending: Ending;
  private tail: Uint8Array[] = [];
  private isLineEmpty = true;
  private previous = 0;
  /** A blank line has ended in CR, and its LF is probably on the way. */
  private isHalfClosed = false;

  constructor(count: number, ending: Ending) {
    this.ending = ending;
    this.count = count;
  }

  /** The bytes of every event that this chunk completes. */
  push(chunk: Uint8Array): Uint8Array {
    const blocks: Uint8Array[] = [];
    let start = 0;
    const close = (end: number): void => {
      blocks.push(this.read(join([...this.tail.splice(0), chunk.subarray(start, end)])));
      start = end;
    };
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] ?? 0;
      const { previous } = this;
      this.previous = byte;
      if (this.isHalfClosed) {
        this.isHalfClosed = false;
        close(byte === LF ? at + 1 : at);
        if (byte === LF) continue;
      }
      if (byte !== LF && byte !== CR) this.isLineEmpty = false;
      else if (byte === LF && previous === CR && (at > start || this.tail.length > 0)) continue;
      else if (!this.isLineEmpty) this.isLineEmpty = true;
      else if (byte === CR && previous === LF) this.isHalfClosed = true;
      else close(at + 1);
    }
    if (start < chunk.length) this.tail.push(chunk.subarray(start));
    return join(blocks);
  }

  /** The connection is over. Returns its tail if that is Gemini's bare JSON error, which has no blank line. */
  end(): Uint8Array {
    const tail = join(this.tail.splice(0));
    this.isLineEmpty = true;
    this.isHalfClosed = false;
    this.previous = 0;
    if (tail.at(-1) !== LF || !carriesError(parse(decoder.decode(tail)))) return new Uint8Array();
    this.ending.hasFailed = true;
    return tail;
  }

  private read(block: Uint8Array): Uint8Array {
    let name: string | undefined;
    const lines: string[] = [];
    for (const line of decoder.decode(block).split(LINE_END)) {
      if (line === 'data' || line.startsWith('data:')) lines.push(line.slice(5));
      else if (line === 'event' || line.startsWith('event:')) name = line.slice(6).replace(/^ /, '');
    }
    const data = lines.join('\n');
    const payload = WORTH_PARSING.test(data) || WORTH_PARSING.test(name ?? '') ? parse(data) : undefined;
    if (lines.length === 0 || PINGS.includes(name) || PINGS.includes(payload?.type)) return block;
    this.count++;
    this.ending.read(name, data, payload);
    return block;
  }
}

export function parse<Shape = Payload>(text: string): Shape | undefined {
  try {
    return (JSON.parse(text) as Shape | null) ?? undefined;
  } catch {
    return undefined;
  }
}

function join(parts: Uint8Array[]): Uint8Array {
  if (parts.length === 1 && parts[0]) return parts[0];
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let at = 0;
  for (const part of parts) {
    joined.set(part, at);
    at += part.length;
  }
  return joined;
}
