import type { ApiError } from '../core/errors.ts';
import { foundFailure, type Failure } from '../core/failure.ts';

/** How a connection ends. */
export interface Closing {
  code: number;
  reason: string;
  /** Present where it is the gateway that ends it. */
  error?: ApiError;
}

/** Neither is ever sent: they stand for a close frame with no code, and for no close frame at all. */
export const NO_CODE = 1005;
export const DROPPED = 1006;

export const PROTOCOL_ERROR = 1002;
export const TOO_BIG = 1009;
const INTERNAL_ERROR = 1011;
const CODE_BY_ERROR: Readonly<Record<string, number>> = {
  invalid_api_key: 1008,
  model_not_allowed: 1008,
  upload_timeout: 1008,
  request_too_large: TOO_BIG,
  upstream_event_too_large: TOO_BIG,
  gateway_shutdown: 1012,
  gateway_overloaded: 1013,
};

export function closingFor(error: ApiError, code = CODE_BY_ERROR[error.code] ?? INTERNAL_ERROR): Closing {
  return { code, reason: error.message, error };
}

/** What the record says of an exchange that the gateway ends with this closing. */
export function failureFor({ reason, error }: Closing): Failure {
  if (error?.code === 'upstream_event_too_large') return foundFailure('too_large', 'a message exceeds limits.event');
  const failure = foundFailure('internal', reason);
  return { ...failure, error: error ?? failure.error };
}

export function isNormal({ code }: Closing): boolean {
  return code === 1000 || code === 1001 || code === NO_CODE;
}

/** How the upstream ended, for an error and the log. Its own reason may quote a prompt. */
export function describeClosing({ code, error }: Closing): string {
  if (error) return 'invalid frame';
  return code === DROPPED ? 'connection closed' : `close code ${code}`;
}

/** The most that a control frame holds. */
const MAX_PAYLOAD = 125;

export function closePayload({ code, reason }: Closing): Buffer {
  if (code === NO_CODE) return Buffer.alloc(0);
  const payload = Buffer.alloc(MAX_PAYLOAD);
  const start = payload.writeUInt16BE(code);
  // `write` stops before a character that does not fit whole.
  return payload.subarray(0, start + payload.write(reason, start));
}
