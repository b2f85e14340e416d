// Responses events as WebSocket messages. An exchange reads them as SSE, so the same code judges both.
import type { ByteString } from '../core/bytes.ts';
import type { ApiError } from '../core/errors.ts';
import { redact } from '../core/secrets.ts';
import { openAiError } from '../wires/error-bodies.ts';

const DATA = 'data: ';
const EVENT_START = Buffer.from(DATA);
const EVENT_END = Buffer.from('\n\n');
const ERROR_KEY = Buffer.from('"error"');
const LF = 0x0a;
const CR = 0x0d;
const OPEN_BRACE = 0x7b;

export const KEEPALIVE = Buffer.from('{"type":"keepalive"}');

/** `messagesIn` gives back exactly the same bytes, whatever line ends they hold. */
export function asEvent(message: Buffer): Buffer {
  const hasLines = message.includes(LF) || message.includes(CR);
  const data = hasLines ? Buffer.from(message.toString('latin1').replace(/[\r\n]/g, `$&${DATA}`), 'latin1') : message;
  return Buffer.concat([EVENT_START, data, EVENT_END]);
}

/** The data of each event. Those of our own making have a name before it. */
export function messagesIn(events: ByteString): Buffer[] {
  const messages: Buffer[] = [];
  for (let start = 0, end; (end = events.indexOf('\n\n', start)) >= 0; start = end + 2) {
    const data = events.slice(events.indexOf(DATA, start) + DATA.length, end);
    messages.push(Buffer.from(data.includes(DATA) ? data.replace(/(?<=[\r\n])data: /g, '') : data, 'latin1'));
  }
  return messages;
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
