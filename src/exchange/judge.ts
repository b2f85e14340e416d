import { decodeUtf8, type ByteString } from '../core/bytes.ts';
import { gatewayError } from '../core/errors.ts';
import { foundFailure, statedFailure, type Cause, type Failure, type StatedError } from '../core/failure.ts';
import { retryAfterOf } from '../core/headers.ts';
import { objectsOf, parseJson, parseObject, type JsonObject } from '../core/json.ts';
import { redact } from '../core/redact.ts';
import type { Upstream } from '../core/settings.ts';
import type { Call } from '../wires/call.ts';
import { skimComputed, summariseComputed } from '../wires/computed.ts';
import { errorIn, parseErrorBody, stateError } from '../wires/stated-error.ts';
import type { AnswerSummary } from '../wires/wire.ts';
import type { Attempt } from './attempt.ts';
import { isJsonLead, withoutPadding } from './sniff.ts';

/** Enough that a key near the start is still whole when it is redacted for the log. */
const BODY_START_BYTES = 4096;
const JSON_IN_EVENT = /^(?:data|error): ?(\{.*)/m;

/** A whole JSON body under a 200. It has no summary if it is no answer that we know. */
export interface WholeAnswer {
  json: JsonObject;
  summary: AnswerSummary | undefined;
  /** It is a model's output, which is never edited. */
  isAnswer: boolean;
}

/** The failure behind an HTTP error status. */
export function judgeErrorResponse({ upstream, headers, status = 502 }: Attempt, bytes: ByteString): Failure {
  const body = redact(bytes, upstream.secrets);
  const bare = withoutPadding(body);
  // Some providers frame the error of a stream request as an event, whatever the status.
  const payload = isJsonLead(bare) ? bare : JSON_IN_EVENT.exec(bare)?.[1];
  const document = payload === undefined ? undefined : parseErrorBody(decodeUtf8(payload));
  const stated = errorIn(document) ?? (document ? stateError(document) : unstated(status));
  const failure = statedFailure('status', { ...stated, status }, { ourKey: usesOurKey(upstream), fromApi: !!document });
  failure.error.retryAfterMs = retryAfterOf(headers);
  failure.response = { status, headers, body };
  // JSON that is cut or too long to parse may still quote the prompt.
  if (payload === undefined) failure.bodyStart = startOf(bare);
  return failure;
}

/** The failure behind an error inside a 200. */
export function judgeErrorEvent(upstream: Upstream, stated: StatedError): Failure {
  return statedFailure('error_event', withoutSecrets(stated, upstream), {
    ourKey: usesOurKey(upstream),
    fromApi: true,
  });
}

/** What a body that was held under a 200 turned out to be. */
export function judgeWholeBody(call: Call, attempt: Attempt, bytes: ByteString): WholeAnswer | Failure {
  const { kind } = attempt.body;
  const body = withoutPadding(bytes);
  if (body === '') return foundFailure('disconnect', 'the upstream answered 200 with an empty body');
  const json = kind === 'json' ? readJson(call, body) : undefined;
  if (!json && kind === 'json') return judgeNonObject(attempt.upstream, body);
  if (!json) {
    const detail = 'the upstream answered 200 with a body that is neither SSE nor JSON; check its URL';
    return { ...foundFailure('bad_body', detail), bodyStart: startOf(body) };
  }
  const summary = call.kind === 'compute' ? summariseComputed(json) : call.wire.generation?.summarise(json);
  const error = errorIn(json) ?? summary?.error;
  const isAnswer = call.kind === 'compute' ? json.hasResult === true : summary !== undefined;
  return error ? judgeErrorEvent(attempt.upstream, error) : { json, summary, isAnswer };
}

export function hideSecretsInError(bytes: ByteString, { secrets }: Upstream): ByteString {
  const hidden = redact(bytes, secrets);
  return hidden !== bytes && errorIn(parseErrorBody(decodeUtf8(withoutPadding(bytes)))) ? hidden : bytes;
}

/** An answer that came back empty, which is where `stream: fallback` asks again without streaming. */
export function wasEmptyStream(cause: Cause): boolean {
  return cause === 'disconnect' || cause === 'no_finish' || cause === 'bad_body' || cause === 'blank';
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

function readJson(call: Call, body: ByteString): JsonObject | undefined {
  return call.kind === 'compute' ? skimComputed(body) : parseObject(decodeUtf8(body));
}

function unstated(status: number): StatedError {
  const { type, code, message } = gatewayError('upstream_failed', `the upstream answered ${status}`);
  return { type, code, message, status, fields: undefined };
}

function withoutSecrets(stated: StatedError, { secrets }: Upstream): StatedError {
  if (secrets.length === 0) return stated;
  return (parseObject(redact(JSON.stringify(stated), secrets)) as StatedError | undefined) ?? unstated(stated.status);
}

function usesOurKey({ key }: Upstream): boolean {
  return key !== 'passthrough';
}

/** For the log, so it stops short of any event, which may hold an answer. */
function startOf(body: ByteString): string {
  return decodeUtf8(body.slice(0, BODY_START_BYTES).replace(/data: ?\{[^]*/, ''));
}
