import type { JsonObject } from '../json/value.ts';

/** An error for a client, before a wire gives it a shape. */
export interface ApiError {
  /** The HTTP status that it has, or would have if the response had not begun. */
  status: number;
  /** Absent means the wire's usual type for the status. */
  type?: string;
  code: string;
  message: string;
  /** More members for the error object. */
  fields?: JsonObject;
  retryAfterMs?: number;
}

/** Every error that the gateway itself raises, with its HTTP status. */
const STATUS = {
  bad_request: 400,
  invalid_api_key: 401,
  model_not_allowed: 403,
  path_not_allowed: 403,
  origin_not_allowed: 403,
  model_not_found: 404,
  stream_not_found: 404,
  upload_timeout: 408,
  stream_conflict: 409,
  stream_stopped: 410,
  stream_abandoned: 410,
  request_too_large: 413,
  stream_position_unknown: 416,
  websocket_unsupported: 426,
  rate_limited: 429,
  gateway_error: 500,
  upstream_disconnect: 502,
  upstream_empty: 502,
  upstream_failed: 502,
  upstream_loop: 502,
  upstream_unreachable: 502,
  upstream_event_too_large: 502,
  stream_lost: 502,
  store_unavailable: 503,
  gateway_overloaded: 503,
  gateway_shutdown: 503,
  upstream_timeout: 504,
} as const;

export type ErrorCode = keyof typeof STATUS;

/** Some agents retry on these words alone. */
const WORDS: Readonly<Partial<Record<ErrorCode, string>>> = {
  upstream_disconnect: 'connection lost: ',
  upstream_empty: 'connection lost: ',
  upstream_unreachable: 'connection lost: ',
  stream_lost: 'connection lost: ',
  gateway_shutdown: 'connection lost: ',
  upstream_timeout: 'stream timeout: ',
};

/** The message begins with the code, since some wires have no field for one. */
export function gatewayError(code: ErrorCode, detail: string, retryAfterMs?: number): ApiError {
  const type = code.startsWith('upstream_') ? 'upstream_error' : undefined;
  return { status: STATUS[code], type, code, message: `${code}: ${WORDS[code] ?? ''}${detail}`, retryAfterMs };
}

/** Agents show their users only the message, and the id is how an operator finds the record. */
export function withRequestId(error: ApiError, requestId: string): ApiError {
  return { ...error, message: `${error.message} (request ${requestId})` };
}

export function overloaded(setting: string): ApiError {
  return gatewayError('gateway_overloaded', `the gateway is at its ${setting}; try again shortly`, 1000);
}
