// Responses events as WebSocket messages. An exchange reads them as SSE, so the same code judges both.
import type { ByteString } from '../core/bytes.ts';
import type { ApiError } from '../core/errors.ts';
import { redact } from '../core/secrets.ts';
import { JsonBody } from '../json/body.ts';
import { openAiError } from '../wires/error-bodies.ts';

const DATA = 'data: ';
const DELTA = /^\{"type":"response\.[\w.]+\.delta"/;
const ERROR_KEY = Buffer.from('"error"');
/** Relays that turn SSE into messages send this after a finish, and this after an error. */
const [END_MARKER, FAILED] = [Buffer.from('[DONE]'), 'response.failed'];
const OPEN_BRACE = 0x7b;

export const KEEPALIVE = Buffer.from('{"type":"keepalive"}');

/** `messagesIn` gives back exactly the same bytes, whatever line ends they hold. */
export function asEvent(message: ByteString): ByteString {
  const hasLines = message.includes('\n') || message.includes('\r');
  return `${DATA}${hasLines ? message.replace(/[\r\n]/g, `$&${DATA}`) : message}\n\n`;
}

/** The data of each event. Those of our own making have a name before it. */
export function messagesIn(events: ByteString): ByteString[] {
  const messages: ByteString[] = [];
  for (let start = 0, end; (end = events.indexOf('\n\n', start)) >= 0; start = end + 2) {
    const data = events.slice(events.indexOf(DATA, start) + DATA.length, end);
    const hasLines = data.includes('\n') || data.includes('\r');
    messages.push(hasLines ? data.replace(/(?<=[\r\n])data: /g, '') : data);
  }
  return messages;
}

/** A delta never finishes a response, so the message after it is known to belong to the same one. */
export function isDelta(message: ByteString): boolean {
  return DELTA.test(message);
}

/** Whether a message belongs to this response, which has ended. The next turn may have begun, and must not read it. */
export function isTrailer(message: Buffer, responseId: string | undefined): boolean {
  if (message.equals(END_MARKER)) return true;
  const body = responseId !== undefined && message.includes(FAILED) ? JsonBody.scan([message]) : undefined;
  return body?.text('type') === FAILED && body.child('response')?.text('id') === responseId;
}

/** Codex takes an error message only if it has a `status`, and then acts as it would on that HTTP response. */
export function errorMessage(error: ApiError, lane: string | undefined): Buffer {
  const { status, retryAfterMs } = error;
  const headers = retryAfterMs === undefined ? undefined : { 'retry-after': String(Math.ceil(retryAfterMs / 1000)) };
  const nested = { param: null, ...openAiError(error), headers };
  return Buffer.from(JSON.stringify({ type: 'error', status, error: nested, headers, stream_id: lane }));
}

/** Only an error is edited, since a dummy key such as `ollama` is also a word. Gemini's JSON comes in binary messages. */
export function withoutSecrets(message: Buffer, secrets: readonly string[]): Buffer {
  if (secrets.length === 0 || message.find((byte) => byte > 0x20) !== OPEN_BRACE) return message;
  return message.includes(ERROR_KEY) ? Buffer.from(redact(message.toString('latin1'), secrets), 'latin1') : message;
}
