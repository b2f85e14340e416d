import type { ByteString } from '../core/bytes.ts';
import type { StatedError } from '../core/failure.ts';
import { asObject, asText, hasContent, parseJson, type Json, type JsonObject } from '../json/value.ts';

/** The HTTP status behind an error's code or type, for errors that arrive inside a 200. */
const STATUS_BY_NAME: readonly (readonly [RegExp, number])[] = [
  [/^overloaded_error$/, 529],
  [/overloaded|unavailable|^slow_down$/i, 503],
  [/rate_?limit|too_many_requests|insufficient_quota|resource_exhausted/i, 429],
  [/authentication|unauthenticated|invalid_api_key/i, 401],
  [/billing/i, 402],
  [/permission/i, 403],
  [/not_found/i, 404],
  [/^request_too_large$/, 413],
  [/timeout|deadline/i, 504],
  [/^invalid_|bad_?request|context_(length|size|window)|content_filter|policy|usage_not_included/i, 400],
  [/^(api_error|server_error|internal)/i, 500],
];

const SEQUENCE_NUMBER = /("sequence_number"\s*:\s*)(\d+)/g;

/** Reads an error in any provider's form: an object, or only a message. */
export function stateError(value: Json | undefined): StatedError {
  const fields = asObject(value);
  const type = asText(fields?.type) ?? asText(fields?.status);
  const code = typeof fields?.code === 'number' ? String(fields.code) : asText(fields?.code);
  const message = asText(fields?.message) ?? asText(fields?.detail) ?? asText(value) ?? 'the upstream gave no reason';
  const numeric = [fields?.status_code, fields?.status, code].map(asErrorStatus).find((status) => status !== undefined);
  const status = numeric ?? statusByName(code) ?? statusByName(type) ?? 502;
  return { type, code, message, status, fields };
}

/** Whether its `error` member says anything. SDKs raise on such an event, and take `false` or `0` for none. */
export function carriesError({ error }: JsonObject): boolean {
  return Boolean(error) && hasContent(error);
}

/** The error that a JSON document reports at its top level, if it reports one. */
export function errorIn(document: JsonObject | undefined): StatedError | undefined {
  if (!document) return undefined;
  if (carriesError(document)) return stateError(document.error);
  if (document.type !== 'error' && document.object !== 'error') return undefined;
  // A flat error: its `type` may be only the name of the event.
  const { code, message, param, type } = document;
  return stateError({ type: type === 'error' ? undefined : type, code, message, param });
}

/** Gemini wraps the error of a stream request in an array. */
export function parseErrorBody(text: string): JsonObject | undefined {
  const json = parseJson(text);
  return asObject(Array.isArray(json) ? json[0] : json);
}

/** An error event as it must read after later `events`, where events are numbered. No other byte changes. */
export function numberedAfter(events: ByteString, error: ByteString): ByteString {
  const last = [...events.matchAll(SEQUENCE_NUMBER)].at(-1)?.[2];
  return last === undefined ? error : error.replace(SEQUENCE_NUMBER, (_, key: string) => key + (Number(last) + 1));
}

function asErrorStatus(value: Json | undefined): number | undefined {
  const status = typeof value === 'string' || typeof value === 'number' ? Number(value) : NaN;
  return Number.isInteger(status) && status >= 400 && status <= 599 ? status : undefined;
}

function statusByName(name: string | undefined): number | undefined {
  return name === undefined ? undefined : STATUS_BY_NAME.find(([pattern]) => pattern.test(name))?.[1];
}
