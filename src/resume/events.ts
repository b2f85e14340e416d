import type { ByteString } from '../core/bytes.ts';
import { blocksOf, hasDataLine } from '../sse/framer.ts';
import { LONG_BLOCK, shortFormOf } from '../sse/long-block.ts';
import { WIRES } from '../wires/index.ts';
import { isPingEvent, readBlock } from '../wires/reader.ts';
import type { StreamReader } from '../wires/wire.ts';
import type { Recording } from './recording.ts';

/** Whether `Last-Event-ID` counts this block. `streamward/client` must agree, and a test checks that. */
export function isCounted(block: ByteString): boolean {
  return hasDataLine(block) && (block.length > LONG_BLOCK || !isPingEvent(block));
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
    this.offset = Math.max(this.offset, recording.start);
    for (let piece; this.events < events && (piece = recording.pieceAt(this.offset)); this.offset += piece.length) {
      if (!recording.mayWork) return false;
      if (this.offset > marks.length * MARK_EVERY) marks.push({ offset: this.offset, events: this.events });
      for (const block of blocksOf(piece)) {
        recording.countWork(block);
        readBlock(this.reader, shortFormOf(block));
        if (isCounted(block)) this.events++;
      }
    }
    return true;
  }

  /** Strictly before, since what follows the last counted event, such as a ping, may lie in an earlier piece. */
  markBefore(position: number): { offset: number; events: number } {
    return this.marks.findLast(({ events }) => events < position) ?? { offset: 0, events: 0 };
  }
}
