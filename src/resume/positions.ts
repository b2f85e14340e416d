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

/** For each piece, how many events there are up to its end. Nothing is counted until somebody rejoins, or twice. */
const TALLIES = new WeakMap<Recording, number[]>();

function talliesOf(recording: Recording): number[] {
  const tallies = TALLIES.get(recording) ?? [];
  TALLIES.set(recording, tallies);
  for (let piece; (piece = recording.piece(tallies.length)) !== undefined;) {
    tallies.push((tallies.at(-1) ?? 0) + blocksOf(piece).filter(isCounted).length);
  }
  return tallies;
}

export function eventCount(recording: Recording): number {
  return talliesOf(recording).at(-1) ?? 0;
}

/** The place just after so many events. Gives nothing if the recording has fewer. */
export function placeAfter(recording: Recording, events: number): Place | undefined {
  if (events === 0) return { piece: 0, offset: 0 };
  if (events > eventCount(recording)) return undefined;
  const tallies = talliesOf(recording);
  const piece = tallies.findIndex((tally) => tally >= events);
  let passed = tallies[piece - 1] ?? 0;
  let offset = 0;
  for (const block of blocksOf(recording.piece(piece) ?? '')) {
    offset += block.length;
    if (isCounted(block) && ++passed === events) break;
  }
  return { piece, offset };
}
