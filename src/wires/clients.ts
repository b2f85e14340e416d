import { randomUUID } from 'node:crypto';
import type { ByteString } from '../core/bytes.ts';
import type { ApiError } from '../core/errors.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { writeEvent } from '../sse/fields.ts';
import type { StreamEnd, Wire } from './wire.ts';

export const COMMENT_HEARTBEAT = ': keep-alive\n\n';
const UNCLOSED_COMMENT = ': keep-alive\n';
const KEEPALIVE_EVENT = writeEvent({ type: 'keepalive' }, 'keepalive');

/** How one client departs from what the others need. */
export interface Quirks {
  /** A block with no data ends its stream with a JSON error. */
  failsOnEmptyBlocks?: true;
  /** Its idle timer counts only events with data. */
  ignoresComments?: true;
  /** It sees an error on chat only under `event: error`. */
  needsNamedErrors?: true;
  /** On a WebSocket it skips an error message that has no `status`, and waits on. */
  needsErrorStatus?: true;
  /** It recovers better from a broken connection than from an error event that says so. */
  prefersDisconnect?: true;
  /** It runs a tool call at once, and again when it retries the stream, so it gets calls only with their finish. */
  runsCallsEarly?: true;
  /** It sees an error on Gemini only if the bare JSON is all of one network read. */
  readsErrorsAlone?: true;
  /** It retries any error whose text has the digits of a status that it would retry. */
  retriesOnDigits?: true;
  /** It stores `cut_notice` as the model's words. */
  storesNotice?: true;
  /** An upstream's error code on which it gives up in mid-stream, and one on which it tries again. */
  replacedCode?: readonly [from: string, to: string];
  /** Inside a stream, the code under which it does what it would have done on the HTTP status. */
  inBandCode?: (error: ApiError) => string;
}

/** Our errors that stand for a connection that broke, or is about to. */
const DISCONNECTS = new Set(['upstream_disconnect', 'upstream_unreachable', 'upstream_empty', 'gateway_shutdown']);
const FINAL_FOR_CODEX = /^(?:context_length_exceeded|insufficient_quota|usage_not_included)$|policy/;

const RETRIED_DIGITS = /4(?=29)|5(?=0[0234]|24)/g;
const WORD_JOINER = '\u2060';

const CODEX: Quirks = {
  // It gives up after 300 s without an event, and skips event types that it does not know.
  ignoresComments: true,
  needsErrorStatus: true,
  replacedCode: ['"server_is_overloaded"', '"server_error"'],
  // In a stream it retries any code that it does not know, a 400's too, and never `server_is_overloaded`, a 503's.
  inBandCode({ status, code }) {
    if (status === 400 && !FINAL_FOR_CODEX.test(code)) return 'invalid_prompt';
    return code === 'server_is_overloaded' ? 'server_error' : code;
  },
};

const CLIENTS: readonly { header: string; pattern: RegExp; quirks: Quirks }[] = [
  // Before 3.43, openai-go dispatches an event at every blank line.
  { header: 'user-agent', pattern: /^OpenAI\/Go/, quirks: { failsOnEmptyBlocks: true } },
  { header: 'user-agent', pattern: /^codex/i, quirks: CODEX },
  { header: 'originator', pattern: /^codex/i, quirks: CODEX },
  // After a disconnect Claude Code streams again. After an error event it asks without streaming, so without heartbeats.
  { header: 'user-agent', pattern: /^claude-cli\//, quirks: { prefersDisconnect: true } },
  { header: 'user-agent', pattern: /^GeminiCLI/, quirks: { runsCallsEarly: true, readsErrorsAlone: true } },
  {
    header: 'user-agent',
    pattern: /^opencode\//,
    quirks: { runsCallsEarly: true, storesNotice: true, retriesOnDigits: true },
  },
  { header: 'user-agent', pattern: /\bai-sdk[-/]provider-utils\//, quirks: { storesNotice: true } },
  // LangChain4j reads an unnamed error as an empty chunk, and completes the answer.
  { header: 'user-agent', pattern: /^langchain4j/i, quirks: { needsNamedErrors: true } },
];

const NONE: Quirks = {};

export function quirksOf(headers: HeaderMap): Quirks {
  return CLIENTS.find(({ header, pattern }) => pattern.test(headerValue(headers, header) ?? ''))?.quirks ?? NONE;
}

/** Our errors carry the id, so it has none of the digits of `retriesOnDigits`. About one in thirty is drawn again. */
export function newRequestId(): string {
  const id = randomUUID();
  return id.search(RETRIED_DIGITS) < 0 ? id : newRequestId();
}

/** A refusal of ours, which may quote a model's name or a limit. An invisible character keeps such digits apart. */
export function refusalFor(error: ApiError, quirks: Quirks): ApiError {
  if (!quirks.retriesOnDigits || error.status >= 429) return error;
  return { ...error, message: error.message.replace(RETRIED_DIGITS, `$&${WORD_JOINER}`) };
}

/** The error with which to end this client's stream. Gives nothing where the connection should be aborted instead. */
export function inBandError(error: ApiError, quirks: Quirks): ApiError | undefined {
  if (quirks.prefersDisconnect && DISCONNECTS.has(error.code)) return undefined;
  const code = quirks.inBandCode?.(error) ?? error.code;
  return code === error.code ? error : { ...error, code, fields: { ...error.fields, code } };
}

export function endingFor(error: ApiError | undefined, notice: string | undefined, quirks: Quirks): StreamEnd {
  return { error, notice: quirks.storesNotice ? undefined : notice, nameErrors: quirks.needsNamedErrors === true };
}

/** `afterId`: an `id:` line has gone out, after which Python's openai fails on any block with no data. */
export function heartbeatFor(wire: Wire, quirks: Quirks, afterId = false): ByteString {
  if (quirks.ignoresComments && wire.name === 'responses') return KEEPALIVE_EVENT;
  const unclosed = wire.heartbeat === COMMENT_HEARTBEAT && (afterId || quirks.failsOnEmptyBlocks);
  return unclosed ? UNCLOSED_COMMENT : wire.heartbeat;
}
