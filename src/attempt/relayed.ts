// Follows a body that is passed on as it comes, to tell at its end whether it was whole.
import { decodeUtf8, detach, Pieces, type ByteString } from '../core/bytes.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { redact } from '../core/secrets.ts';
import { Abridger, WITH_TEXT, WITHOUT_TEXT } from '../json/abridger.ts';
import { parseObject } from '../json/value.ts';
import type { Call } from '../wires/call.ts';
import { Prover, type Proof } from '../wires/proofs.ts';

export interface RelayedBody {
  /** Gives the bytes to pass on now, if they are not these. */
  push(bytes: ByteString): ByteString | void;
  readonly isStream: boolean;
  readonly heldBytes: number;
  /** It ends inside a JSON value or a frame. */
  readonly isInside: boolean;
  /** It is a stream whose last event has not come. */
  readonly awaitsLast: boolean;
  /** An abridged copy of a whole JSON answer. */
  readonly answer?: ByteString | undefined;
  /** The format's own error event, where one can follow what has been passed on. */
  errorEvent?(message: string): ByteString | undefined;
}

const JSON_LINES = /^application\/(?:x-ndjson|jsonl|json)/i;
const PLAIN_JSON = /^application\/json/i;
const AMAZON_FRAMES = /^application\/vnd\.amazon\.eventstream/i;

/** `lead` is the first bytes of a model's answer. Gives nothing for a body of which nothing can be proved. */
export function followerOf(
  { proof, kind }: Call,
  headers: HeaderMap,
  lead: ByteString,
  secrets: readonly string[],
): RelayedBody | undefined {
  const type = headerValue(headers, 'content-type') ?? '';
  if (headers['content-encoding'] !== undefined && headers['content-encoding'] !== 'identity') return undefined;
  if (proof?.framing === 'frames' && AMAZON_FRAMES.test(type)) return new Frames(proof);
  if (proof?.framing === 'lines' && JSON_LINES.test(type)) return new JsonStream(proof, PLAIN_JSON.test(type), secrets);
  if (proof?.framing === 'array' && lead.startsWith('[')) return new JsonStream(proof, false, secrets);
  const isJson = (kind === 'generate' || kind === 'compute') && /^[[{]/.test(lead);
  return isJson ? new JsonAnswer(kind === 'generate' ? WITH_TEXT : WITHOUT_TEXT) : undefined;
}

class JsonAnswer implements RelayedBody {
  answer: ByteString | undefined;
  readonly isStream = false;
  readonly awaitsLast = false;
  private readonly abridger: Abridger;

  constructor(textBytes: number) {
    this.abridger = new Abridger(textBytes, (json) => (this.answer ??= json));
  }

  get heldBytes(): number {
    return this.abridger.heldBytes + (this.answer?.length ?? 0);
  }

  get isInside(): boolean {
    return this.answer === undefined && this.abridger.isInside;
  }

  push(bytes: ByteString): void {
    if (this.answer === undefined) this.abridger.push(bytes);
  }
}

/** In a string these quotation marks would be escaped, and a nested object would follow a colon. */
const ERROR_KEY = /[[,\n]\s{0,8}\{\s{0,8}"error"/;
const ERROR_KEY_BYTES = 32;
const MAX_HELD_ERROR = 64 * 1024;

/** JSON objects on lines of their own, or as the elements of one array. */
class JsonStream implements RelayedBody {
  private readonly proof: Proof;
  private readonly prover: Prover;
  private readonly abridger: Abridger;
  /** Under `application/json`, one object may be an answer that was not streamed. */
  private readonly mayBeAnswer: boolean;
  private readonly secrets: readonly string[];
  private events = 0;
  /** The last bytes, in which an error's key may have begun. */
  private recent: ByteString = '\n';
  /** An error is held until it is whole, since it may quote a secret. */
  private error: ByteString | undefined;
  private endsLine = true;

  constructor(proof: Proof, mayBeAnswer: boolean, secrets: readonly string[]) {
    // Its `content-length` has gone to the client, so its bytes must stay as they are.
    this.secrets = mayBeAnswer ? [] : secrets;
    this.proof = proof;
    this.mayBeAnswer = mayBeAnswer;
    this.prover = new Prover(proof);
    const read = (json: ByteString): void => {
      this.events++;
      this.prover.note(parseObject(decodeUtf8(json)) ?? {});
    };
    this.abridger = new Abridger(WITHOUT_TEXT, read, proof.framing === 'array' ? 1 : 0);
  }

  get heldBytes(): number {
    return this.abridger.heldBytes + (this.error?.length ?? 0);
  }

  get isInside(): boolean {
    return this.abridger.isInside;
  }

  get awaitsLast(): boolean {
    return this.isStream && this.prover.awaitsLast;
  }

  get isStream(): boolean {
    return this.events > 1 || !this.mayBeAnswer;
  }

  push(bytes: ByteString): ByteString {
    const start = this.error === undefined ? this.startOfError(bytes) : 0;
    let passed = bytes.slice(0, start);
    this.abridger.push(passed);
    if (start !== undefined) passed += this.holdError(bytes.slice(start));
    if (passed !== '') this.endsLine = passed.endsWith('\n');
    return passed;
  }

  errorEvent(message: string): ByteString | undefined {
    if (this.proof.cut !== 'error' || this.mayBeAnswer || !this.awaitsLast) return undefined;
    return `${this.endsLine ? '' : '\n'}${JSON.stringify({ error: message })}\n`;
  }

  /** Where in these bytes the key of an error ends. */
  private startOfError(bytes: ByteString): number | undefined {
    if (this.secrets.length === 0) return undefined;
    const { recent } = this;
    const text = recent + bytes;
    const found = ERROR_KEY.exec(text);
    this.recent = found ? '' : detach(text.slice(-ERROR_KEY_BYTES));
    return found ? found.index + found[0].length - recent.length : undefined;
  }

  private holdError(bytes: ByteString): ByteString {
    const { events } = this;
    const error = (this.error ?? '') + bytes;
    this.abridger.push(bytes);
    const waits = this.events === events && error.length <= MAX_HELD_ERROR;
    this.error = waits ? error : undefined;
    return waits ? '' : redact(error, this.secrets);
  }
}

/** A frame's length, its headers' length and their checksum come first, and the whole frame's checksum last. */
const PRELUDE_BYTES = 12;
const CHECKSUM_BYTES = 4;
/** A longer frame is content, and is not read. */
const MAX_READ_FRAME = 64 * 1024;
/** A header is its name's length, its name, 7 for a string, two bytes of length and its value. */
const EVENT_TYPE = /\x0b:event-type\x07\0([^])/;
const FAILURE = /\x0d:message-type\x07\0(?:\x09exception|\x05error)/;

/** Amazon's event stream. */
class Frames implements RelayedBody {
  readonly isStream = true;
  private readonly prover: Prover;
  private readonly frame = new Pieces();
  /** Unknown until the prelude is whole. */
  private size: number | undefined;
  private received = 0;
  private isForeign = false;

  constructor(proof: Proof) {
    this.prover = new Prover(proof);
  }

  get heldBytes(): number {
    return this.frame.length;
  }

  get isInside(): boolean {
    return !this.isForeign && this.received > 0;
  }

  get awaitsLast(): boolean {
    return !this.isForeign && this.prover.awaitsLast;
  }

  push(bytes: ByteString): void {
    for (let at = 0; at < bytes.length && !this.isForeign;) {
      const wanted = this.size ?? PRELUDE_BYTES;
      const piece = bytes.slice(at, at + wanted - this.received);
      at += piece.length;
      this.received += piece.length;
      if (wanted <= MAX_READ_FRAME) this.frame.add(piece);
      if (this.received < wanted) return;
      if (this.size === undefined) {
        this.size = lengthAt(this.frame.join(), 0);
        this.isForeign = this.size < PRELUDE_BYTES + CHECKSUM_BYTES;
      } else {
        this.read(this.frame.take());
        this.size = undefined;
        this.received = 0;
      }
    }
  }

  private read(frame: ByteString): void {
    const payloadStart = PRELUDE_BYTES + lengthAt(frame, 4);
    const headers = frame.slice(PRELUDE_BYTES, payloadStart);
    if (FAILURE.test(headers)) return this.prover.note({}, 'error');
    const found = EVENT_TYPE.exec(headers);
    if (!found) return;
    const start = found.index + found[0].length;
    const type = headers.slice(start, start + (found[1] ?? '').charCodeAt(0));
    this.prover.note(parseObject(decodeUtf8(frame.slice(payloadStart, -CHECKSUM_BYTES))) ?? {}, type);
  }
}

function lengthAt(frame: ByteString, offset: number): number {
  return Buffer.from(frame.slice(offset, offset + 4), 'latin1').readUInt32BE();
}
