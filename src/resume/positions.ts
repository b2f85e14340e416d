import type { ByteString } from '../core/bytes.ts';
import { blocksOf, hasDataLine } from '../sse/blocks.ts';
import type { Recording } from './recording.ts';
import { isPingEvent } from '../wires/read-block.ts';

/** Whether a block is one of those that `Last-Event-ID` counts. `streamward/client` must agree, and a test sees to it. */
export function isCounted(block: ByteString): boolean {
  return hasDataLine(block) && !isPingEvent(block);
}

/** A place in a recording: a piece, and an offset in it. */
export interface Place {
  piece: number;
  offset: number;
}

/** The place after each event. Nothing is counted until somebody rejoins, or twice. */
const INDEXES = new WeakMap<Recording, { offset: number; places: Place[] }>();

function placesIn(recording: Recording): Place[] {
  const index = INDEXES.getOrInsert(recording, { offset: 0, places: [{ piece: 0, offset: 0 }] });
  for (let piece; (piece = recording.pieceAt(index.offset)); index.offset += piece.length) {
    let offset = 0;
    for (const block of blocksOf(piece)) {
      offset += block.length;
      if (isCounted(block)) index.places.push({ piece: index.offset, offset });
    }
  }
  return index.places;
}

export function eventCount(recording: Recording): number {
  return placesIn(recording).length - 1;
}

/** The place just after so many events. Gives nothing if the recording has fewer. */
export function placeAfter(recording: Recording, events: number): Place | undefined {
  return events === 0 ? { piece: 0, offset: 0 } : placesIn(recording)[events];
}
