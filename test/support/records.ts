import { plainRecord } from '../../src/core/record.ts';

const IDENTITY = {
  request_id: 'r1',
  client: null,
  method: 'POST',
  path: '/v1/chat/completions',
  wire: 'chat',
  stream: true,
  model: 'm',
};

export function attemptOf(more = {}) {
  const usual = {
    upstream: 'main',
    outcome: 'complete',
    cause: null,
    status: 200,
    start_ms: 0,
    duration_ms: 900,
    first_output_ms: 300,
  };
  return { ...usual, upstream_request_id: null, ...more };
}

/** The record of a stream that `main` answered in one attempt, with `more` laid over it. */
export function recordOf(more = {}) {
  const { outcome = 'complete', upstream = 'main', duration_ms = 900 } = more;
  return {
    ...plainRecord(IDENTITY, 200, outcome, 900),
    upstream,
    first_output_ms: 300,
    max_gap_ms: 40,
    attempts: [attemptOf({ outcome, upstream, duration_ms })],
    ...more,
  };
}
