import { decodeUtf8, type ByteString } from '../core/bytes.ts';
import { gatewayError } from '../core/errors.ts';
import { foundFailure, type Failure, type StatedError } from '../core/failure.ts';
import { headerValue, retryAfterOf, type HeaderMap } from '../core/http.ts';
import { redact } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import { shortened } from '../json/abridger.ts';
import { JsonBody } from '../json/body.ts';
import { hasContent, objectsOf, parseJson, parseObject, type Json, type JsonObject } from '../json/value.ts';
import { isModelCall, tokenLimitOf, type Call } from '../wires/call.ts';
import { errorIn, parseErrorBody, stateError } from '../wires/stated-error.ts';
import { openAiUsage, reachedLimit } from '../wires/usage.ts';
import type { AnswerSummary } from '../wires/wire.ts';
import { isJsonLead, withoutEndMarker, withoutPadding, type BodyKind } from './body.ts';
import { errorInFinish, errorInText, statedFailure } from './ruling.ts';

/** Enough that a key near the start is still whole when it is redacted for the log. */
const BODY_START_BYTES = 4096;
/** Where the answer to a `compute` call has its result. */
const RESULT_KEYS = ['data', 'results', 'output', 'predictions', 'tokens', 'token_strs'];
/** A model, a list of models or a stored response has one of these. */
const RESOURCE_KEYS = ['id', 'name', 'data', 'models'];
/** Each of these becomes several events, and all are listed in one step. No model writes nearly so many. */
const PART_KEYS = ['choices', 'message', 'tool_calls', 'content', 'citations', 'output', 'summary'];
const MAX_RENDERED_PARTS = 4096;
const MAX_QUOTED_BYTES = 1024;
const PLAIN_LINE = /^(?!<)[^\p{Cc}\ufffd]+$/u;
const JSON_IN_EVENT = /^(?:data|error): ?(\{.*)/m;

export const INSIDE_CALL = "the upstream stopped before the end of a tool call's arguments";

/** An attempt's answer has come whole. */
export interface Whole {
  outcome: 'complete';
  /** A normal stop with no output. */
  blank: boolean;
  /** Present for a body that was held, and is not a stream. */
  held?: { bytes: ByteString; summary: AnswerSummary | undefined };
  /** Of a JSON answer that was too long to hold. */
  summary?: AnswerSummary;
}

export type Verdict = Whole | Failure;

/** What is known of a response besides its bytes. */
interface Response {
  upstream: Upstream;
  status: number | undefined;
  headers: HeaderMap;
  body: { kind: BodyKind };
}

/** The failure behind an HTTP error status. */
export function judgeErrorResponse({ upstream, headers, status = 502 }: Response, bytes: ByteString): Failure {
  const body = redact(bytes, upstream.secrets);
  const bare = withoutPadding(body);
  // Some providers frame the error of a stream request as an event, whatever the status.
  const payload = isJsonLead(bare) ? bare : JSON_IN_EVENT.exec(bare)?.[1];
  const document = payload === undefined ? undefined : parseErrorBody(decodeUtf8(shortened(payload)));
  const stated = errorIn(document) ?? (document ? stateError(document) : unstated(status));
  // Bedrock names the error only in a header.
  const otherCodes = [stated.otherCodes ?? [], headerValue(headers, 'x-amzn-errortype')?.split(':', 1) ?? []].flat();
  const page = document ? undefined : startOf(bare);
  const failure = statedFailure(
    upstream,
    { ...stated, status, otherCodes },
    { retryAfterMs: retryAfterOf(headers), page },
  );
  failure.response = { status, headers, body };
  // JSON that is cut or too long to parse may still quote the prompt.
  if (payload === undefined) failure.bodyStart = page;
  return failure;
}

/** The failure behind an error inside a 200. */
export function judgeErrorEvent(upstream: Upstream, stated: StatedError): Failure {
  return statedFailure(upstream, withoutSecrets(stated, upstream));
}

/** What a body that was held under a 200 turned out to be. For a stream request, an answer is given as events. */
export function judgeWholeBody(
  call: Call,
  { upstream, body: { kind } }: Response,
  bytes: ByteString,
): Verdict | Iterable<ByteString> {
  const body = withoutPadding(bytes);
  const whole = (isAnswer: boolean, summary?: AnswerSummary): Whole => {
    // A model's output is never edited: a dummy key such as `ollama` is also a word.
    const held = { bytes: isAnswer ? bytes : redact(bytes, upstream.secrets), summary };
    return { outcome: 'complete', blank: summary?.blank ?? false, held };
  };
  if (!isModelCall(call) && !call.stream) {
    if (redact(bytes, upstream.secrets) === bytes) return whole(true);
    const document = parseErrorBody(decodeUtf8(body));
    const isExpected = call.kind === 'opaque' || RESOURCE_KEYS.some((key) => hasContent(document?.[key]));
    return whole(isExpected && !errorIn(document));
  }
  if (body === '') return foundFailure('disconnect', 'the upstream answered 200 with an empty body');
  if (kind !== 'json') return judgePage(upstream, body);

  if (call.kind === 'compute') {
    // Embeddings are large, and all that matters is beside them, so they are not parsed.
    const scanned = JsonBody.scan([Buffer.from(body, 'latin1')]);
    if (!scanned) return judgeNonObject(upstream, body);
    const error = errorIn(withoutResults(scanned));
    if (error) return judgeErrorEvent(upstream, error);
    const hasResult = RESULT_KEYS.some((key) => scanned.has(key) && scanned.setting(key) !== null);
    return whole(hasResult, summariseUsage(scanned.setting('usage')));
  }

  const bare = withoutEndMarker(body);
  // Only an answer that becomes events is needed in full.
  const json = parseObject(decodeUtf8(call.stream ? bare : shortened(bare)));
  if (!json) return judgeNonObject(upstream, body);
  if (call.stream && partsIn(json) > MAX_RENDERED_PARTS)
    return foundFailure('too_large', `a JSON answer to a stream request has over ${MAX_RENDERED_PARTS} parts`);
  const { generation } = call.wire;
  const summary = generation?.summarise(json);
  const error = errorIn(json) ?? (summary ? errorInAnswer(upstream, summary) : errorInNonAnswer(json));
  if (error) return judgeErrorEvent(upstream, error);
  if (!call.stream) {
    const isCut = summary?.stoppedInsideCall && !reachedLimit(summary, tokenLimitOf(call));
    return isCut ? foundFailure('unfinished_call', INSIDE_CALL, true) : whole(summary !== undefined, summary);
  }
  const events = summary && generation?.render(json);
  return events ?? foundFailure('bad_body', 'the upstream answered 200 with JSON that is no answer');
}

/** The client has the answer already, so all that is wanted of its abridged copy is its id and its usage. */
export function summariseRelayed({ kind, wire }: Call, abridged: ByteString | undefined): AnswerSummary | undefined {
  const json = abridged === undefined ? undefined : parseObject(decodeUtf8(abridged));
  return json && (kind === 'compute' ? summariseUsage(json.usage) : wire.generation?.summarise(json));
}

function partsIn(holder: JsonObject): number {
  // Its members are copied into each event that is made from it.
  if (Object.keys(holder).length > MAX_RENDERED_PARTS) return Infinity;
  const parts = PART_KEYS.flatMap((key) => {
    const value = holder[key] ?? null;
    return objectsOf(Array.isArray(value) ? value.slice(0, MAX_RENDERED_PARTS + 1) : [value]);
  });
  return parts.reduce((count, part) => (count > MAX_RENDERED_PARTS ? count : count + partsIn(part)), parts.length);
}

function summariseUsage(usage: Json | undefined): AnswerSummary {
  return { text: '', finishReason: undefined, blank: false, ...openAiUsage(usage) };
}

/** A long member is a result, and is not parsed. Beside one, only `error` can state a failure. */
function withoutResults(body: JsonBody): JsonObject {
  const members = body.keys().map((key) => [key, body.setting(key)] as const);
  return members.some(([, value]) => value === undefined) ? { error: body.get('error') } : Object.fromEntries(members);
}

function errorInAnswer({ rules }: Upstream, answer: AnswerSummary): StatedError | undefined {
  return answer.error ?? errorInText(rules, answer.text) ?? errorInFinish(rules, answer);
}

function errorInNonAnswer(document: JsonObject): StatedError | undefined {
  // As AWS's API Gateway words its errors.
  if (typeof document.message === 'string' && Object.keys(document).length === 1) return stateError(document);
  if (document.choices === undefined || hasContent(document.choices)) return undefined;
  return stateError(document, document, 'the upstream answered 200 with no choices');
}

/** A short line of plain text is most likely an error, so the client is told its words. */
function judgePage({ secrets }: Upstream, body: ByteString): Failure {
  const detail = 'the upstream answered 200 with a body that is neither SSE nor JSON; check its URL';
  const bodyStart = startOf(body);
  const line = bodyStart.trim();
  const isLine = body.length <= MAX_QUOTED_BYTES && PLAIN_LINE.test(line);
  return { ...foundFailure('bad_body', detail), bodyStart, quote: isLine ? redact(line, secrets) : undefined };
}

/** Gemini sends an error as an element of an array, after any chunks that came before it. */
function judgeNonObject(upstream: Upstream, body: ByteString): Failure {
  const list = body.startsWith('[') ? parseJson(decodeUtf8(body)) : undefined;
  const error = objectsOf(list).map(errorIn).find(Boolean);
  if (error) return judgeErrorEvent(upstream, error);
  return foundFailure(
    'bad_body',
    `the upstream answered 200 with ${list ? 'a JSON array, not an answer' : 'broken JSON'}`,
  );
}

function unstated(status: number): StatedError {
  const { type, code, message } = gatewayError('upstream_failed', `the upstream answered ${status}`);
  return { type, code, message, status, fields: undefined };
}

function withoutSecrets(stated: StatedError, { secrets }: Upstream): StatedError {
  if (secrets.length === 0) return stated;
  return (parseObject(redact(JSON.stringify(stated), secrets)) as StatedError | undefined) ?? unstated(stated.status);
}

/** For the log, so it stops short of any event, which may hold an answer. */
function startOf(body: ByteString): string {
  return decodeUtf8(body.slice(0, BODY_START_BYTES).replace(/data: ?\{[^]*/, ''));
}
