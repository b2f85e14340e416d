import type { ByteString } from '../core/bytes.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import type { Outcome } from '../core/record.ts';
import { blocksOf } from '../sse/blocks.ts';
import type { Ending, Interruption, Recording } from './recording.ts';
import { WIRES } from '../wires/index.ts';
import { readBlock } from '../wires/read-block.ts';
import type { StreamEnd } from '../wires/wire.ts';

export interface Cut {
  outcome: Outcome;
  error: ApiError;
}

export const CUTS: Readonly<Record<Interruption, Cut>> = {
  stopped: { outcome: 'client_gone', error: gatewayError('stream_stopped', 'the stream was stopped on request') },
  abandoned: {
    outcome: 'client_gone',
    error: gatewayError('stream_abandoned', 'nobody followed the stream for resume.grace, so it was stopped'),
  },
  lost: {
    outcome: 'truncated',
    error: gatewayError('stream_lost', 'the gateway that was generating the stream is gone'),
  },
  overloaded: {
    outcome: 'truncated',
    error: gatewayError('stream_lost', 'the stream could not be kept within limits.buffered'),
  },
  unreachable: { outcome: 'truncated', error: gatewayError('stream_lost', 'Redis has been out of reach for too long') },
};

export function isInterruption(ending: Ending): ending is Interruption {
  return ending in CUTS;
}

/**
 * The bytes that close a stream which breaks off before the piece `end`. If its finish had come by then it is whole,
 * and only lacks its end marker.
 */
export function closeEarly(
  recording: Recording,
  end: number,
  how: Pick<StreamEnd, 'notice' | 'nameErrors'> & { error: ApiError },
): { bytes: ByteString; isWhole: boolean } {
  // How many choices were asked for is not recorded, so on chat it takes `[DONE]` to show that all have come.
  const reader = WIRES[recording.label.wire].reader({ choices: Infinity, finishOptional: false });
  for (let at = recording.start, piece; at < end && (piece = recording.pieceAt(at)); at += piece.length) {
    for (const block of blocksOf(piece)) readBlock(reader, block);
  }
  const error = reader.finished ? undefined : { ...how.error, fields: { request_id: recording.label.requestId } };
  return { bytes: reader.ending({ ...how, error, raised: false, heldMarker: undefined }), isWhole: !error };
}
