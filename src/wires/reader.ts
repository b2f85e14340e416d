// What the wires' readers share.
import type { ByteString } from '../core/bytes.ts';
import {
  asCount,
  asText,
  hasContent,
  objectsOf,
  parseJson,
  parseObject,
  type Json,
  type JsonObject,
} from '../json/value.ts';
import { readFields, type SseFields } from '../sse/fields.ts';
import { closingFor, type Framer } from '../sse/framer.ts';
import { ToolArguments } from './arguments.ts';
import { isNormalStop, type Finish } from './finishes.ts';
import { errorIn, stateError } from './stated-error.ts';
import { reachedLimit, type Usage } from './usage.ts';
import type { ReaderOptions, Reading, StreamEnd, StreamReader } from './wire.ts';

export const NOTHING: Reading = { output: 'none', text: '' };
export const PING: Reading = { output: 'none', text: '', role: 'ping' };
export const MARKER: Reading = { output: 'none', text: '', role: 'marker' };
/** Only what is known to be preamble may be held, so the rest counts as output. */
export const UNFAMILIAR: Reading = { output: 'other', text: '', role: 'unknown' };
export const OTHER: Reading = { output: 'other', text: '' };
export const FINISH: Reading = { output: 'none', text: '', finishes: true };
export const THINKING: Reading = { output: 'none', text: '', thinks: true };
const UNPARSED: Reading = { output: 'other', text: '', role: 'unparsed' };
const NOTICE: Reading = { output: 'none', text: '', role: 'unknown' };

/** Relays wrap their upstream's comments in a `data:` line, or put a bare word there. */
const PING_DATA = /^(?::.*|ping|keep-?alive|heartbeat|null)?$/i;
const PING_NAME = /(?:^|\.)(?:ping|keep[-_]?alive|heartbeat)$/i;
/** Events about the account or the request, such as `codex.rate_limits` and `responsesapi.websocket_timing`. */
const NOTICE_NAME = /(?:^|[._-])(?:rate[-_]?limits?|quotas?|credits|billing|cost|usage|metadata|timings?)(?:$|[._-])/i;

/** Reads an event that the wire does not have. One with no name goes by its only key. */
export function readUnfamiliar(data: JsonObject, event: string | undefined): Reading {
  const keys = Object.keys(data);
  const name = asText(data.type) ?? asText(event) ?? asText(data.object) ?? (keys.length === 1 ? keys.join() : '');
  if (PING_NAME.test(name) || event === 'ping') return PING;
  return NOTICE_NAME.test(name) ? NOTICE : UNFAMILIAR;
}

/** Cloudflare sends a token such as `6` or `true` without its quotation marks. */
export function tokenText(value: Json | undefined): string {
  return typeof value === 'object' || value === undefined ? '' : String(value);
}

/** Reads a field that should hold answer text. Whatever else it holds is output too. */
export function readText(value: Json | undefined, plain?: Reading['plain']): Reading {
  const text = tokenText(value);
  if (text === '') return hasContent(value) ? OTHER : NOTHING;
  return { output: 'text', text, plain: typeof value === 'string' ? plain : undefined };
}

const THOUGHT_KEYS = ['thinking', 'text', 'summary', 'content', 'signature', 'data', 'encrypted_content'];

/** Whether a block of thinking or reasoning holds more than its labels. */
export function hasThought(block: JsonObject): boolean {
  return THOUGHT_KEYS.some((key) => {
    const value = block[key];
    const parts = objectsOf(value);
    return parts.length > 0 ? parts.some(hasThought) : hasContent(value);
  });
}

/** What the four wires share: blocks that are not JSON, and the tallies of a stream. */
export abstract class BaseReader implements StreamReader {
  abstract readonly hasFinish: boolean;
  readonly mayEndUnmarked: boolean = false;
  endMarker = false;
  closing = false;
  responseId: string | undefined;
  inputTokens: number | undefined;
  outputTokens: number | undefined;
  cachedTokens: number | undefined;
  reasoningTokens: number | undefined;
  /** The first choice's latest. */
  protected finish: Finish | undefined;
  protected lastOutput: Reading['output'] = 'none';
  protected sawDone = false;
  private calls: ToolArguments | undefined;
  private endedCleanly = false;
  private wentOn = false;
  private finishIsLast = false;
  protected options: ReaderOptions;

  constructor(options: ReaderOptions) {
    this.options = options;
  }

  read(fields: SseFields, data: JsonObject | undefined): Reading {
    if (fields.error !== undefined) return missedError(fields.error);
    const { hasFinish } = this;
    const reading = data ? this.readData(data, fields) : this.readOther(fields);
    if (reading.output !== 'none') this.lastOutput = reading.output;
    // An unknown event, such as a relay's bill, often follows a real finish.
    if (hasFinish && reading.output !== 'none' && reading.role === undefined) {
      this.wentOn = true;
      this.closing = this.finishIsLast = false;
    }
    if (reading.finishes) this.finishIsLast = true;
    if (reading.role === 'marker') this.closing = true;
    return reading;
  }

  get finished(): boolean {
    if (this.hasFinish && (this.finishIsLast || this.hasMarker)) return !this.stoppedInsideCall;
    // Under `finish_reason: optional` the end stands in for the finish, but never for the answer itself.
    return this.options.finishOptional && (this.hasMarker || this.endedCleanly) && this.sawOutput && !this.hasOpenCall;
  }

  get stoppedInsideCall(): boolean {
    return (
      this.hasOpenCall && this.hasFinish && isNormalStop(this.finish) && !reachedLimit(this, this.options.tokenLimit)
    );
  }

  get toolArguments(): ToolArguments {
    return (this.calls ??= new ToolArguments());
  }

  get nativeFinishReason(): string | undefined {
    return this.finish?.native;
  }

  get finishReason(): string | undefined {
    return this.finish?.reason;
  }

  get stoppedNormally(): boolean {
    return this.finish?.kind === 'stop';
  }

  get provisional(): boolean {
    return this.wentOn && !this.hasMarker;
  }

  noteCleanEnd(): void {
    this.endedCleanly = this.mayEndUnmarked;
  }

  restart(finishOptional: boolean): void {
    this.options = { ...this.options, finishOptional };
    this.endMarker = this.sawDone = this.closing = this.endedCleanly = false;
  }

  abstract ending(end: StreamEnd): ByteString;

  protected abstract readData(data: JsonObject, fields: SseFields): Reading;

  /** Relays put `[DONE]` on every wire, and clients stop reading at it. Before the finish it marks a cut. */
  protected readDone(): Reading {
    return this.finished ? NOTHING : MARKER;
  }

  protected get hasMarker(): boolean {
    return this.endMarker || this.sawDone;
  }

  protected get hasOpenCall(): boolean {
    return this.calls?.isOpen === true;
  }

  protected get sawOutput(): boolean {
    return this.lastOutput !== 'none';
  }

  /** Totals are running ones: the last value counts. */
  protected noteUsage(usage: Usage): void {
    this.inputTokens = usage.inputTokens ?? this.inputTokens;
    this.outputTokens = usage.outputTokens ?? this.outputTokens;
    this.cachedTokens = usage.cachedTokens ?? this.cachedTokens;
    this.reasoningTokens = usage.reasoningTokens ?? this.reasoningTokens;
  }

  private readOther({ event, data, stray }: SseFields): Reading {
    if (data === undefined) {
      if (stray === undefined) return PING;
      return errorIn(parseObject(stray)) ? missedError(stray) : UNPARSED;
    }
    const text = data.trim();
    if (text === DONE) {
      this.sawDone = true;
      return this.readDone();
    }
    if (event === 'error') return missedError(text);
    return PING_DATA.test(text) || PING_NAME.test(event ?? '') ? PING : UNPARSED;
  }
}

function missedError(text: string): Reading {
  const document = parseObject(text);
  return { output: 'none', text: '', error: errorIn(document) ?? stateError(document ?? text), missed: true };
}

const WEIGHT = { none: 0, reasoning: 1, text: 2, other: 3, tool: 4 };

export function weightier(a: Reading['output'], b: Reading['output']): Reading['output'] {
  return WEIGHT[b] > WEIGHT[a] ? b : a;
}

/** Tracks which of an answer's choices have finished. */
export class Choices {
  private readonly finished = new Map<number, boolean>();
  private open = 0;

  get count(): number {
    return this.finished.size;
  }

  get allFinished(): boolean {
    return this.count > 0 && this.open === 0;
  }

  /** A finish is kept once seen, since later chunks may carry a null reason. */
  note(index: number, finishes: boolean): void {
    const known = this.finished.get(index);
    if (known === true || (known === false && !finishes)) return;
    this.finished.set(index, finishes);
    if (!finishes) this.open++;
    else if (known === false) this.open--;
  }
}

/** No API allows more choices; folding the rest together bounds what a stream can make us remember. */
const LAST_CHOICE = 1024;

/** Some upstreams number the chunks of their only choice, or give its reasoning an index of its own. */
export function choiceIndex(choice: JsonObject, { choices }: ReaderOptions): number {
  return choices === 1 ? 0 : Math.min(asCount(choice.index) ?? 0, LAST_CHOICE);
}

export const DONE = '[DONE]';

export interface ReadBlock {
  fields: SseFields;
  data: JsonObject | undefined;
  reading: Reading;
}

/** The plain way to read one block, which every shortcut must agree with. */
export function readBlock(reader: StreamReader, block: ByteString): ReadBlock {
  const fields = readFields(block);
  // A failed parse is costly, and every chat stream ends with one that is sure to fail.
  const data = fields.data === undefined || fields.data === DONE ? undefined : parseObject(fields.data);
  return { fields, data, reading: reader.read(fields, data) };
}

const MAY_BE_PING = /ping|keepalive/;
const PINGS: readonly unknown[] = ['ping', 'keepalive'];

/** Whether a block names itself a ping, on any wire. */
export function isPingEvent(block: ByteString): boolean {
  if (!MAY_BE_PING.test(block)) return false;
  const { event, data = '' } = readFields(block);
  return PINGS.includes(event) || PINGS.includes(parseObject(data)?.type);
}

/** What was lost of an unfinished block: some of its data, or only its start. A comment is no loss. */
export type Dropped = 'data' | 'start' | undefined;

/** No more bytes will come for a framer's unfinished block. It is closed if its data is whole, and else dropped. */
export function closeTail(framer: Framer): Dropped {
  const tail = framer.shortTail;
  const { data, error, stray } = readFields(tail);
  const payload = error ?? data ?? stray;
  const whole = payload !== undefined && (payload.trim() === DONE || parseObject(payload) !== undefined);
  // An `error:` field may be plain text, which is whole once its line has ended.
  if (whole || (error !== undefined && /[\r\n]$/.test(framer.tailEnd))) {
    framer.push(closingFor(framer.tailEnd));
    return undefined;
  }
  framer.takeTail();
  return tail.includes('{') ? 'data' : /^[^:\s]/m.test(tail) ? 'start' : undefined;
}

/** Relays also keep a stream alive with spaces of no width. */
const VISIBLE = /[^\s\u200b]/;

/** Whether output is more than white space. `words` is absent for output that has none, such as an image. */
export function isProgress(words: string | undefined): boolean {
  return words === undefined || VISIBLE.test(words);
}

export function wordsOf({ text, piece }: Reading): string | undefined {
  return text === '' ? piece : text + (piece ?? '');
}

/** Whether the unfinished last block of an unknown protocol is surely cut. Plain text may be whole at any length. */
export function isHalfEvent(tail: ByteString): boolean {
  const { data, stray } = readFields(tail);
  const payload = (data ?? stray)?.trim();
  if (payload === undefined || payload === DONE) return false;
  if (/^[[{]/.test(payload)) return parseJson(payload) === undefined;
  return /(?:^|[\r\n])(?:d|da|dat|data:? ?)$/.test(tail);
}
