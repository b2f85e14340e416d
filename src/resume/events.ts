import { slicesOf, type ByteString } from '../core/bytes.ts';
import { Framer, hasDataLine, type Long } from '../sse/framer.ts';
import { LONG_BLOCK } from '../sse/long-block.ts';
import { WIRES } from '../wires/index.ts';
import { isPingEvent, readBlock } from '../wires/reader.ts';
import type { StreamReader } from '../wires/wire.ts';
import type { Recording } from './recording.ts';

/** Whether `Last-Event-ID` counts this block. `streamward/client` must agree, and a test checks that. */
export function isCounted(block: ByteString, short = block): boolean {
  return hasDataLine(short) && (block.length > LONG_BLOCK || !isPingEvent(block));
}

const SLICE_BYTES = 32 * 1024;

export type Block = Pick<Long, 'bytes' | 'parts' | 'short'>;

/** The blocks of a piece. A long one takes many steps that give nothing, so that the caller can stop between them. */
export function* blocksAt(recording: Recording, offset: number): Generator<Block | undefined, void> {
  const framer = new Framer();
  const blockOf = (bytes: ByteString): Block => framer.long ?? { bytes, parts: [bytes], short: bytes };
  for (const slice of slicesOf(recording.partsAt(offset), SLICE_BYTES)) {
    framer.push(slice);
    for (let bytes; (bytes = framer.next()) !== undefined;) {
      recording.countWork(bytes);
      yield blockOf(bytes);
    }
    if (framer.tailLength > SLICE_BYTES) recording.countWork(slice);
    yield;
  }
  if (framer.tailLength > 0) yield blockOf(framer.takeTail());
}

/** A rejoin passes over about this many bytes at most, on its way from a mark to its position. */
const MARK_EVERY = 32 * 1024;
const SCANS = new WeakMap<Recording, EventScan>();

/** One pass over a recording's events, which all its followers share. It is made only for a rejoin or a cut. */
export class EventScan {
  events = 0;
  /** Has read the events so far, so it can write the ending that fits them. */
  readonly reader: StreamReader;
  private readonly recording: Recording;
  private offset = 0;
  /** What is left of the piece at `offset`. */
  private unread: ReturnType<typeof blocksAt> | undefined;
  /** Where a piece begins, and how many events come before it. */
  private readonly marks: { offset: number; events: number }[] = [];

  static of(recording: Recording): EventScan {
    return SCANS.getOrInsertComputed(recording, () => new EventScan(recording));
  }

  private constructor(recording: Recording) {
    this.recording = recording;
    // How many choices were asked for is not recorded, so on chat it takes `[DONE]` to show that all have come.
    this.reader = WIRES[recording.label.wire].reader({ choices: Infinity, finishOptional: false });
  }

  /** Reads up to so many events, or all that there are. False if the rest must wait for the next turn. */
  readTo(events: number): boolean {
    const { recording, marks } = this;
    if (this.offset < recording.start) [this.offset, this.unread] = [recording.start, undefined];
    for (let piece; this.events < events && (piece = recording.pieceAt(this.offset)); this.offset += piece.length) {
      if (!this.unread && this.offset > marks.length * MARK_EVERY)
        marks.push({ offset: this.offset, events: this.events });
      this.unread ??= blocksAt(recording, this.offset);
      while (this.unread) {
        if (!recording.mayWork) return false;
        const { done, value } = this.unread.next();
        if (done) this.unread = undefined;
        else if (value) this.read(value);
      }
    }
    return true;
  }

  /** Strictly before, since what follows the last counted event, such as a ping, may lie in an earlier piece. */
  markBefore(position: number): { offset: number; events: number } {
    return this.marks.findLast(({ events }) => events < position) ?? { offset: 0, events: 0 };
  }

  private read({ bytes, short }: Block): void {
    readBlock(this.reader, short);
    if (isCounted(bytes, short)) this.events++;
  }
}
