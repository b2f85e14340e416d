import { BOM, Pieces, slicesOf, withoutBom, type ByteString } from '../core/bytes.ts';
import { headerValue, isLabelledSse, type HeaderMap } from '../core/http.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import { LongStrings } from '../json/long-strings.ts';
import { isModelCall, needsEvents, type Call } from '../wires/call.ts';
import { followerOf, type RelayedBody } from './relayed.ts';

/**
 * What is being done with a response's body. `unknown` waits for bytes that tell; `json`, `page` (anything
 * unexpected under a 200) and `error` are held until whole; `relayed` passes on unread.
 */
export type BodyKind = 'unknown' | 'events' | 'json' | 'page' | 'error' | 'relayed';

const SSE_STARTS = [':', 'data:', 'event:', 'id:', 'retry:', 'error:'];
const WHITE_SPACE = /^[ \t\r\n]+/;
const MEDIA = /^(?:audio|image|video)\/|^application\/octet-stream/i;
const JSON_TYPE = /^application\/(?:[\w.-]+\+)?json/i;
/** Gemini wraps an error in an array. Any other array may be a stream, and is not held. */
const ERROR_IN_ARRAY = '[{"err';
const LONGEST_START = 6;

/** What the status and headers alone can tell. A model's answer is known only by its bytes. */
export function kindByHead(call: Call, upstream: Upstream, status: number, headers: HeaderMap): BodyKind {
  const isAnswer = isModelCall(call) || call.stream;
  if (status >= (isAnswer ? 300 : 400)) return 'error';
  const type = headerValue(headers, 'content-type') ?? '';
  if (!isAnswer) {
    if (status >= 300 || call.method === 'HEAD') return 'relayed';
    if (status === 200 && isLabelledSse(headers)) return 'events';
    // An error under a 2xx may quote our secret.
    return upstream.secrets.length > 0 && (call.kind !== 'opaque' || JSON_TYPE.test(type)) ? 'json' : 'relayed';
  }
  return call.kind === 'compute' && MEDIA.test(type) ? 'relayed' : 'unknown';
}

/** As many of a body's first bytes as can matter, less any byte order mark and white space. */
function leadOf(bytes: ByteString): ByteString {
  const bare = withoutPadding(bytes);
  return (bare.startsWith('[') ? bare.replace(/^\[\s*(\{?)\s*/, '[$1') : bare).slice(0, LONGEST_START);
}

function kindByLead(call: Call, lead: ByteString): BodyKind {
  if (SSE_STARTS.some((start) => lead.startsWith(start))) return 'events';
  if (BOM.startsWith(lead) || SSE_STARTS.some((start) => start.startsWith(lead))) return 'unknown';
  if (lead.startsWith('[') && call.kind === 'compute' && lead !== ERROR_IN_ARRAY) {
    return ERROR_IN_ARRAY.startsWith(lead) ? 'unknown' : 'relayed';
  }
  return isJsonLead(lead) ? 'json' : 'page';
}

export function isJsonLead(lead: ByteString): boolean {
  return lead.startsWith('{') || lead.startsWith('[');
}

export function withoutPadding(bytes: ByteString): ByteString {
  return withoutBom(bytes).replace(WHITE_SPACE, '');
}

/** Some relays end a whole JSON answer as if it were a stream. */
export function withoutEndMarker(bytes: ByteString): ByteString {
  const bare = bytes.trimEnd();
  if (!bare.endsWith('[DONE]')) return bare;
  const rest = bare.slice(0, -'[DONE]'.length).trimEnd();
  return rest.endsWith('data:') ? rest.slice(0, -'data:'.length).trimEnd() : rest;
}

/** The most of an answer or an error that is held and then parsed in one step. */
const HOLD_BYTES = 1024 * 1024;
/** Enough of an unexpected page to say what it was. */
const PAGE_BYTES = 4096;
/** White space before a body tells nothing of it, and would all have to be read in one step if events followed. */
const PADDING_BYTES = 32 * 1024;
/** JSON on other paths may be a stream, and is held only for as long as an error takes to arrive. */
const OTHER_JSON_HOLD = 500;

/** One attempt's response body: what kind it is, and how much of it may be held for how long. */
export class UpstreamBody {
  kind: BodyKind = 'unknown';
  /** When what is held must start to move. */
  holdUntil = Infinity;
  /** Follows a relayed body, if anything can be proved of it. */
  relayed: RelayedBody | undefined;
  /** Taken out of a long JSON answer that is to become events. */
  longStrings: LongStrings | undefined;
  private readonly call: Call;
  private readonly settings: Settings;
  private readonly held = new Pieces();
  /** The first bytes after any white space. */
  private lead: ByteString = '';

  constructor(call: Call, settings: Settings) {
    this.call = call;
    this.settings = settings;
  }

  get heldBytes(): number {
    return this.held.length + (this.relayed?.heldBytes ?? 0) + (this.longStrings?.heldBytes ?? 0);
  }

  /** Nothing but white space has come. */
  get isBlank(): boolean {
    return this.kind === 'unknown' && this.lead === '';
  }

  get isTooLongToHold(): boolean {
    const most = this.isBlank ? PADDING_BYTES : this.kind === 'page' ? PAGE_BYTES : HOLD_BYTES;
    return this.held.length > most || this.isOverLimit;
  }

  /** JSON can't be relayed to a client that asked for events, so it may be as long as one event. */
  get isOverLimit(): boolean {
    return this.kind === 'json' && needsEvents(this.call) && this.heldBytes > this.settings.limits.event;
  }

  /** Keeps the bytes, and learns the body's kind from them if it can. */
  hold(bytes: ByteString, takesEvents: boolean, now: number): void {
    this.held.add(this.longStrings?.takeFrom(bytes) ?? bytes);
    if (this.kind === 'unknown') {
      this.lead = leadOf(this.lead + bytes);
      let kind = kindByLead(this.call, this.lead);
      if (kind === 'unknown' && this.call.stream && this.held.length > PADDING_BYTES) kind = 'events';
      this.kind = kind === 'events' && !takesEvents ? 'page' : kind;
    }
    if (this.held.length > HOLD_BYTES && !this.longStrings && this.kind === 'json' && needsEvents(this.call)) {
      this.longStrings = new LongStrings();
      this.held.add(this.longStrings.takeFrom(this.held.take()));
    }
    const waitsAnyLength = this.kind === 'error' || (needsEvents(this.call) && this.kind !== 'page');
    if (!waitsAnyLength)
      this.holdUntil = Math.min(
        this.holdUntil,
        now + (isModelCall(this.call) ? this.settings.commitAfter : OTHER_JSON_HOLD),
      );
  }

  /** Gives what is held, which stops the wait. */
  take(): ByteString {
    this.holdUntil = Infinity;
    return this.held.take();
  }

  /** The events made from what was held, in parts of at most `size` bytes and with their long strings. */
  *partsOf(events: Iterable<ByteString>, size: number): Generator<ByteString, void> {
    for (const event of events) yield* slicesOf(this.longStrings?.putBack(event) ?? [event], size);
    this.longStrings = undefined;
  }

  /** From here on the body is passed on as it comes. `headers` are those that the client is about to get. */
  beginRelaying(status: number, headers: HeaderMap, secrets: readonly string[]): void {
    this.kind = 'relayed';
    this.relayed = status === 200 ? followerOf(this.call, headers, this.lead, secrets) : undefined;
    // A relay that buffers gives a cut stream its true length, and the client would then miss our ending.
    if (this.relayed?.isStream) delete headers['content-length'];
  }
}
