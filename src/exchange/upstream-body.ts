import { Pieces, type ByteString } from '../core/bytes.ts';
import type { Settings } from '../core/settings.ts';
import { isModelCall, type Call } from '../wires/call.ts';
import { isJsonLead, kindByLead, leadOf, type BodyKind } from './sniff.ts';

/** The most of a non-stream answer, or of an error, that is held to see how it ends. */
const HOLD_BYTES = 1024 * 1024;
/** Enough of an unexpected page to say what it was. */
const PAGE_BYTES = 4096;
/** JSON on other paths may be a stream, and is held only for as long as an error takes to arrive. */
const OTHER_JSON_HOLD = 500;
const SPACE = 0x20;

/** One attempt's response body: what kind it is, and how much of it may be held for how long. */
export class UpstreamBody {
  kind: BodyKind = 'unknown';
  /** When what is held must start to move. */
  holdUntil = Infinity;
  private readonly call: Call;
  private readonly settings: Settings;
  private readonly held = new Pieces();
  /** The first bytes after any white space. */
  private lead: ByteString = '';
  /** The last relayed byte that was not white space. */
  private lastMark = 0;

  constructor(call: Call, settings: Settings) {
    this.call = call;
    this.settings = settings;
  }

  get heldBytes(): number {
    return this.held.length;
  }

  /** Nothing but white space has come. */
  get isBlank(): boolean {
    return this.kind === 'unknown' && this.lead === '';
  }

  get isTooLongToHold(): boolean {
    const { kind } = this;
    // JSON can't be relayed to a client that asked for events, so it is held for as long as one event would be.
    const answerCap = this.call.stream ? this.settings.limits.event : HOLD_BYTES;
    return this.held.length > (kind === 'page' ? PAGE_BYTES : kind === 'error' ? HOLD_BYTES : answerCap);
  }

  /** A body that is ended by closing the connection looks whole wherever it is cut, but JSON has to close. */
  get endsInsideJson(): boolean {
    return isJsonLead(this.lead) && String.fromCharCode(this.lastMark) !== (this.lead.startsWith('[') ? ']' : '}');
  }

  /** Keeps the bytes, and learns the body's kind from them if it can. */
  hold(bytes: ByteString, takesEvents: boolean, now: number): void {
    this.held.add(bytes);
    if (this.kind === 'unknown') {
      this.lead = leadOf(this.lead + bytes);
      const kind = kindByLead(this.call, this.lead);
      this.kind = kind === 'events' && !takesEvents ? 'page' : kind;
    }
    const waitsAnyLength = this.kind === 'error' || (this.call.stream && this.kind !== 'page');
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

  noteRelayed(chunk: Buffer): void {
    this.lastMark = chunk.findLast((byte) => byte > SPACE) ?? this.lastMark;
  }
}
