// What the status page says of a record, beyond its outcome.
import type { ExchangeRecord, Outcome } from '../core/record.ts';

/** A whole answer that followed a failed attempt was `continued` from where it was cut, or else `rescued`. */
export type Ending = Outcome | 'rescued' | 'continued';

export function endingOf({ outcome, attempts, continued }: ExchangeRecord): Ending {
  if (outcome !== 'complete' || attempts.every(({ cause }) => cause === null)) return outcome;
  return continued && attempts[0]?.continuation === undefined ? 'continued' : 'rescued';
}

/** Whether an answer broke off after its output began, for any reason, and whatever was done about it. */
export function wasCut({ attempts, advice, rescued }: ExchangeRecord): boolean {
  return attempts.some(({ outcome, cause, first_output_ms, discarded }, index) => {
    // The first bytes of a JSON body count as output, though it may turn out to be an error.
    const wasAnswer = advice !== undefined || rescued || discarded || attempts[index + 1]?.continuation;
    return outcome === 'truncated' || (cause !== null && first_output_ms !== null && wasAnswer);
  });
}

/** Which kind of problem a record shows, if any. */
export function problemOf({ outcome, attempts }: ExchangeRecord): 'failed' | 'rescued' | 'refused' | undefined {
  if (outcome === 'rejected') return 'refused';
  if (outcome !== 'complete' && outcome !== 'client_gone') return 'failed';
  return attempts.some(({ cause }) => cause !== null) ? 'rescued' : undefined;
}
