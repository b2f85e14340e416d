import { OUTCOMES, type Outcome } from '../../core/record.ts';
import { asCount, asObject, asText, objectsOf, parseObject, type Json, type JsonObject } from '../../json/value.ts';

/** What the report takes from a record. Logs outlive releases and pass through other tools, so each field is checked. */
export type LoggedExchange = ReturnType<typeof readExchange>;

/** `damaged` looks like a record but can't be read as one; `other` is any other line. */
export type Reading = LoggedExchange | 'damaged' | 'other';

/** Where Docker's json-file driver, journald and log shippers put the line that they wrap. */
const WRAPPED_IN = ['log', 'MESSAGE', 'message', 'jsonPayload'];
export const OUR_START = '{"level":"';
const LAST_TIME = Date.UTC(9999, 0);

/** Finds the record in a log line, whatever stands before or after it. */
export function readRecord(line: string): Reading {
  const start = line.indexOf('{');
  if (start < 0 || !line.includes('request_id')) return 'other';
  const end = line.lastIndexOf('}') + 1;
  // The second try is for a prefix that holds a brace, such as half a line that a crash left behind.
  const fields = parseObject(line.slice(start, end)) ?? parseObject(line.slice(line.lastIndexOf(OUR_START), end));
  if (!fields) return line.includes('outcome') || line.includes(OUR_START) ? 'damaged' : 'other';
  return readFields(fields);
}

export function looksLikeRecord(line: string): boolean {
  return line.includes('request_id') && line.includes('outcome');
}

function readFields(fields: JsonObject): Reading {
  if (isRecord(fields)) {
    const outcome = asOutcome(fields.outcome);
    return outcome ? readExchange(fields, outcome) : 'damaged';
  }
  const inner = WRAPPED_IN.map((key) => fields[key]).find((value) => value !== undefined);
  if (typeof inner === 'string') return readRecord(inner);
  const wrapped = asObject(inner);
  return wrapped && isRecord(wrapped) ? readFields(wrapped) : 'other';
}

function isRecord(fields: JsonObject): boolean {
  return fields.request_id !== undefined && fields.outcome !== undefined;
}

function readExchange(fields: JsonObject, outcome: Outcome) {
  const stream = fields.stream !== false && fields.stream !== 'false';
  const upstream = asText(fields.upstream);
  return {
    fields,
    time: asTime(fields.time),
    outcome,
    model: asText(fields.model),
    client: asText(fields.client),
    upstream,
    durationMs: asWhole(fields.duration_ms),
    silenceMs: asWhole(fields.silence_ms),
    firstOutputMs: stream ? asWhole(fields.first_output_ms) : undefined,
    maxGapMs: stream ? asWhole(fields.max_gap_ms) : undefined,
    inputTokens: asWhole(fields.input_tokens) ?? 0,
    outputTokens: asWhole(fields.output_tokens) ?? 0,
    cachedTokens: asWhole(fields.cached_tokens) ?? 0,
    reasoningTokens: asWhole(fields.reasoning_tokens) ?? 0,
    continued: fields.continued === true,
    /** It followed a resumable stream, whose answer has a record of its own. */
    rejoin: Boolean(asText(fields.follows)),
    attempts: objectsOf(fields.attempts).map((attempt) => ({
      upstream: asText(attempt.upstream) ?? upstream,
      outcome: asOutcome(attempt.outcome) ?? outcome,
      cause: asText(attempt.cause),
      status: asWhole(attempt.status),
      durationMs: asWhole(attempt.duration_ms),
      continuation: attempt.continuation === true,
    })),
  };
}

function asOutcome(value: Json | undefined): Outcome | undefined {
  return OUTCOMES.find((outcome) => outcome === value);
}

/** Some log stores export every value as text. */
export function asWhole(value: Json | undefined): number | undefined {
  return typeof value === 'number' || asText(value) ? asCount(Math.round(Number(value))) : undefined;
}

/** ISO 8601, or pino's usual milliseconds. */
function asTime(value: Json | undefined): number | undefined {
  const time = typeof value === 'string' ? Date.parse(value) : value;
  return typeof time === 'number' && time >= 0 && time < LAST_TIME ? time : undefined;
}
