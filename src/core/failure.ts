import type { JsonObject } from '../json/value.ts';
import type { ByteString } from './bytes.ts';
import { gatewayError, type ApiError, type ErrorCode } from './errors.ts';
import type { HeaderMap } from './http.ts';
import type { Outcome } from './record.ts';

/** Where a failed request may be sent next: to any upstream, only to another one, or nowhere. */
export type Retry = 'anywhere' | 'elsewhere' | 'never';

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
  disconnect: EMPTY,
  no_finish: EMPTY,
  bad_body: EMPTY,
  blank: { ...EMPTY, blamed: false },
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
export type ConnectionFault = 'unreachable' | 'stale_connection';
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
  error: ApiError;
  stated?: StatedError;
  /** The upstream's own error response, passed on if ours has not begun. */
  response?: WholeResponse;
  /** The start of a body that was neither SSE nor JSON. */
  bodyStart?: string;
}

export function foundFailure(cause: FoundCause, detail: string, afterOutput = false): Failure {
  const { code, outcome, retry, blamed } = VERDICTS[cause];
  const cut = afterOutput && (code === 'upstream_empty' || code === 'upstream_unreachable');
  const error = gatewayError(cut ? 'upstream_disconnect' : code, detail, cause === 'overloaded' ? 1000 : undefined);
  return { cause, reason: cause, outcome: cut ? 'truncated' : outcome, retry, blamed, error };
}

export interface StatusContext {
  /** The request went up with the gateway's credentials, not the client's. */
  ourKey: boolean;
  /** The body was the API's JSON, not some CDN's page. */
  fromApi: boolean;
}

export function statedFailure(cause: 'status' | 'error_event', stated: StatedError, context: StatusContext): Failure {
  const { status, type, code, message, fields } = stated;
  return {
    cause,
    outcome: 'upstream_error',
    ...judgeStatus(status, context),
    error: { status, type, code: code ?? type ?? 'upstream_failed', message, fields },
    stated,
  };
}

/** One client's key, rate limit or bad request must never change health for the others. */
function judgeStatus(status: number, { ourKey, fromApi }: StatusContext): Pick<Failure, 'reason' | 'retry' | 'blamed'> {
  // What is not implemented is the request's matter, and will be no different a moment later.
  if (status === 501) return { reason: 'not_implemented', retry: 'elsewhere', blamed: false };
  if (status >= 500 || status === 408) return { reason: 'server_error', retry: 'anywhere', blamed: true };
  if (status === 429) return { reason: 'rate_limit', retry: 'anywhere', blamed: ourKey };
  if (ourKey && (status === 401 || status === 402)) return { reason: 'key_refused', retry: 'elsewhere', blamed: true };
  // A firewall or a moderation filter may object to one client's prompt, and a 404 to one client's path.
  if (status === 403 ? ourKey || !fromApi : status === 404 && !fromApi)
    return { reason: 'refused', retry: 'elsewhere', blamed: false };
  return { reason: 'bad_request', retry: 'never', blamed: false };
}
