import type { Attempt } from '../attempt/attempt.ts';
import type { HoldMode } from '../core/settings.ts';
import type { Call } from '../wires/call.ts';
import { offersTools } from '../wires/tools.ts';

export function isHeld(call: Call, mode: HoldMode): boolean {
  if (mode === 'off' || !call.body || !call.stream || call.kind !== 'generate' || !call.repeatable) return false;
  return mode === 'all' || offersTools(call.body);
}

/** Keeps an answer from the client until it is whole, so that a cut one can be replaced unseen. */
export class Hold {
  /** When output was first kept back. */
  since: number | undefined;
  private readonly until: number;

  constructor(holdFor: number, now: number) {
    this.until = now + holdFor;
  }

  /** When what this attempt has must go to the client, unless it fails first. */
  releaseAt({ answer, clocks, upstream }: Attempt): number {
    if (!answer?.opened) return Infinity;
    const { finished, closing, endMarker } = answer.reader;
    if (answer.hasOutsideEffect || (finished && closing && endMarker && !answer.error)) return 0;
    // A finish may be provisional, but an upstream that then stays silent has most likely ended.
    return finished ? Math.min(this.until, clocks.lastByteAt + upstream.timeouts.finish) : this.until;
  }
}
