import type { JsonObject } from '../json/value.ts';
import type { ByteString } from './bytes.ts';
import { gatewayError, type ApiError, type ErrorCode } from './errors.ts';
import type { HeaderMap } from './http.ts';
import type { Outcome } from './record.ts';

/** Where a failed request may be sent next: to any upstream, only to another one, or nowhere. */
type Retry = 'anywhere' | 'elsewhere' | 'never';

interface Verdict {
  code: ErrorCode;
  outcome: Outcome;
  retry: Retry;
  /** Whether it counts against the upstream's health. */
  blamed: boolean;
}

const UNREACHABLE: Verdict = {
  code: 'upstream_unreachable',
  outcome: 'upstream_error',
  retry: 'anywhere',
  blamed: true,
};
const EMPTY: Verdict = { code: 'upstream_empty', outcome: 'empty', retry: 'anywhere', blamed: true };
// The first call may still be running, and billed, so the same upstream is not asked twice.
const TIMEOUT: Verdict = { code: 'upstream_timeout', outcome: 'timeout', retry: 'elsewhere', blamed: true };

/** The failures that the gateway itself finds, as they stand before any output. */
const VERDICTS = {
  unreachable: UNREACHABLE,
  stale_connection: { ...UNREACHABLE, blamed: false },
  // Another upstream may have a connection open already, or local ports to spare.
  no_resources: { code: 'gateway_overloaded', outcome: 'rejected', retry: 'elsewhere', blamed: false },
  disconnect: EMPTY,
  no_finish: EMPTY,
  bad_body: EMPTY,
  blank: { ...EMPTY, blamed: false },
  // One prompt can cause these two every time.
  unfinished_call: { ...EMPTY, blamed: false },
  loop: { code: 'upstream_loop', outcome: 'upstream_error', retry: 'anywhere', blamed: false },
  connect_timeout: TIMEOUT,
  idle_timeout: TIMEOUT,
  stall_timeout: TIMEOUT,
  first_output_timeout: TIMEOUT,
  gap_timeout: TIMEOUT,
  too_large: { code: 'upstream_event_too_large', outcome: 'upstream_error', retry: 'elsewhere', blamed: false },
  bad_seam: { code: 'upstream_failed', outcome: 'upstream_error', retry: 'anywhere', blamed: false },
  overloaded: { code: 'gateway_overloaded', outcome: 'rejected', retry: 'never', blamed: false },
  internal: { code: 'gateway_error', outcome: 'rejected', retry: 'never', blamed: false },
  shutdown: { code: 'gateway_shutdown', outcome: 'shutdown', retry: 'never', blamed: false },
} satisfies Record<string, Verdict>;

export type FoundCause = keyof typeof VERDICTS;
export type ConnectionFault = 'unreachable' | 'stale_connection' | 'no_resources';
/** The last two are the upstream's own word: an HTTP status, or an error inside a 200. */
export type Cause = FoundCause | 'status' | 'error_event';

/** An error as an upstream stated it. */
export interface StatedError {
  type: string | undefined;
  code: string | undefined;
  message: string;
  /** The HTTP status that matches it. */
  status: number;
  /** The error object as it came. */
  fields: JsonObject | undefined;
  /** Present if it was stated as a finish reason. */
  finishReason?: string;
  /** Present if it was stated as the text of an answer. */
  text?: string;
  /** Every other name or number that it gives for its cause. */
  otherCodes?: readonly string[];
  /** Nothing in it stands for a status, so `status` is only the usual 502. */
  namesNoStatus?: boolean;
  /** The wait that one of its members names. */
  waitMs?: number;
}

export interface WholeResponse {
  status: number;
  headers: HeaderMap;
  body: ByteString;
}

/** Why an attempt gave no whole answer, and what may be done about it. */
export interface Failure {
  cause: Cause;
  /** Our own short name for the kind of failure, which the log has in place of the upstream's words. */
  reason: string;
  outcome: Outcome;
  retry: Retry;
  blamed: boolean;
  /** The account or key is out, so the upstream is left alone for this long. */
  restFor?: number;
  error: ApiError;
  stated?: StatedError;
  /** The upstream's own error response, passed on if ours has not begun. */
  response?: WholeResponse;
  /** The start of a body that was neither SSE nor JSON. */
  bodyStart?: string;
  /** The upstream's words, which the client gets after our message and the log does not. */
  quote?: string;
}

export function foundFailure(cause: FoundCause, detail: string, afterOutput = false): Failure {
  const { code, outcome, retry, blamed } = VERDICTS[cause];
  const cut = afterOutput && (code === 'upstream_empty' || code === 'upstream_unreachable');
  const wait = code === 'gateway_overloaded' ? 1000 : undefined;
  const error = gatewayError(cut ? 'upstream_disconnect' : code, detail, wait);
  return { cause, reason: cause, outcome: cut ? 'truncated' : outcome, retry, blamed, error };
}
