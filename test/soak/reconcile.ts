// Holds what a case's client saw against what the upstreams did and the gateway recorded, and counts it.
import assert from 'node:assert/strict';
import { PHASES } from './cases.ts';

const COUNTED = [
  'whole',
  'verbatim',
  'error',
  'left',
  'rejoined',
  'paused',
  'upgraded',
  'turns',
  'tunnels',
  'continued',
];
const COUNTED_WITH_RESCUE = ['held', 'replaced', 'declined'];

/** Each count must end above zero, or the storm has not tried what it claims to. */
export function newCounts(rescue) {
  const names = [...COUNTED, ...(rescue ? COUNTED_WITH_RESCUE : []), ...PHASES.map((phase) => `left ${phase}`)];
  return Object.fromEntries(names.map((name) => [name, 0]));
}

/** The phase in which the gateway saw a client go. */
function phaseOf({ outcome, status, attempts, first_output_ms }) {
  if (outcome === 'complete') return 'finished';
  if (attempts.length === 0) return 'uploading';
  if (status === 499) return 'holding';
  return first_output_ms === null ? 'waiting' : 'flowing';
}

export function reconcile({ theCase, tries, sightings, records }, counts) {
  const { manner, phase, held, impatient } = theCase;
  const check = (holds, fault) => {
    if (holds) return;
    const shown = tries.map(({ body: _body, text: _text, ...rest }) => rest);
    const story = { ...theCase, wire: theCase.wire.name, words: undefined, sightings, tries: shown, records };
    assert.fail(`${fault}: ${JSON.stringify(story, (_key, value) => value ?? undefined)}`);
  };
  check(
    new Set(records.map(({ request_id }) => request_id)).size === sightings.length,
    'not one record for each exchange',
  );
  // On a busy machine, an impatient client's own limit on silence can end even a sound try.
  const timedOut =
    impatient && records.some(({ attempts }) => attempts.some(({ cause }) => cause?.endsWith('timeout')));
  const recordOf = (id) => records.find(({ request_id }) => request_id === id);

  for (const [index, { id, seen, cut, verbatim, follows, paused }] of sightings.entries()) {
    // A client has no id for a turn, or if it left before the response's head.
    const record = id === undefined ? records[index] : recordOf(id);
    check(record, 'an exchange has no record');
    counts[seen]++;
    if (seen === 'upgraded' || seen === 'declined') {
      check(record.status === (seen === 'upgraded' ? 101 : 426), 'an upgrade is recorded wrongly');
      continue;
    }
    if (paused) counts.paused++;
    if (record.transport) counts[manner]++;
    if (seen === 'left') {
      const outcome = manner === 'quits' && phase === 'finished' ? 'complete' : 'client_gone';
      // Any other answer may have ended by itself before its client left.
      if (manner !== 'quits' && !record.transport) continue;
      check(record.outcome === outcome, 'a departure is recorded wrongly');
      counts[`left ${phaseOf(record)}`]++;
      continue;
    }
    check((record.outcome === 'complete') === (seen === 'whole'), 'the record and the client disagree');
    check(record.follows === follows, 'a rejoin is recorded wrongly');

    const firstSound = tries.findIndex(({ sound }) => sound);
    const hasExcuse = cut || (tries.length > 0 && firstSound < 0);
    check(timedOut || seen === 'whole' || hasExcuse, 'a whole answer was spoiled');
    check(timedOut || firstSound < 0 || firstSound === tries.length - 1, 'a whole answer was asked for again');
    const { continued, held_ms, discarded_attempts } = follows ? recordOf(follows) : record;
    check(!(held && continued), 'a held answer was joined to another');
    // If a continuation fails, the client has the bytes of the try before it. One that timed out may arrive last.
    const shown = tries.slice(theCase.continues || timedOut ? 0 : -1);
    check(
      verbatim !== false || continued || shown.some(({ rewritten }) => rewritten),
      'the bytes are not those of one answer',
    );
    if (seen !== 'whole') continue;
    if (verbatim) counts.verbatim++;
    if (follows) counts.rejoined++;
    if (continued) counts.continued++;
    if (held && held_ms !== undefined) counts.held++;
    if (held && discarded_attempts) counts.replaced++;
  }
}
