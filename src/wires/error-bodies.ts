// How each wire writes an error.
import type { ApiError } from '../core/errors.ts';
import type { JsonObject } from '../json/value.ts';

/** The error object of the chat and Responses wires. */
export function openAiError({ status, type, code, message, fields }: ApiError): JsonObject {
  return { message, type: type ?? usualType(status), code, ...fields };
}

export function openAiErrorBody(error: ApiError): JsonObject {
  return { error: openAiError(error) };
}

function usualType(status: number): string {
  if (status === 401) return 'authentication_error';
  if (status === 403) return 'permission_error';
  if (status === 429) return 'rate_limit_error';
  return status >= 500 ? 'server_error' : 'invalid_request_error';
}

const TYPE_BY_STATUS: Readonly<Record<number, string>> = {
  401: 'authentication_error',
  402: 'billing_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  529: 'overloaded_error',
};

/** Agents choose what to do by the error's type, so ours are always among the standard ones. */
export function messagesErrorBody({ status, type, code, message, fields }: ApiError): JsonObject {
  const usual = TYPE_BY_STATUS[status] ?? (status >= 500 ? 'api_error' : 'invalid_request_error');
  const stated = type === 'upstream_error' ? undefined : type;
  return {
    type: 'error',
    error: { type: stated ?? usual, message, code: code === type ? undefined : code, ...fields },
  };
}

const NAME_BY_STATUS: Readonly<Record<number, string>> = {
  401: 'UNAUTHENTICATED',
  403: 'PERMISSION_DENIED',
  404: 'NOT_FOUND',
  429: 'RESOURCE_EXHAUSTED',
  500: 'INTERNAL',
  504: 'DEADLINE_EXCEEDED',
};

/** `code` is always a number: the SDKs miss or crash on any other. */
export function geminiErrorBody({ status, message, fields }: ApiError): JsonObject {
  const name = NAME_BY_STATUS[status] ?? (status >= 500 ? 'UNAVAILABLE' : 'INVALID_ARGUMENT');
  return { error: Object.assign({ code: status, message, status: name }, fields, { code: status }) };
}
