import { detach, Pieces, type ByteString } from '../core/bytes.ts';
import type { ApiError } from '../core/errors.ts';
import type { StatedError } from '../core/failure.ts';
import { parseObject, type JsonObject } from '../core/json.ts';
import { redact } from '../core/redact.ts';
import { readFields } from '../sse/fields.ts';
import { closingFor, Framer, type Run } from '../sse/framer.ts';
import { DONE, readBlock } from '../wires/read-block.ts';
import { capturedText, knownShape, learnShape, type Shape } from '../wires/shapes.ts';
import { numberedAfter } from '../wires/stated-error.ts';
import type { ReaderOptions, Reading, StreamReader, Wire } from '../wires/wire.ts';
import { TextTally } from './text-tally.ts';

/**
 * A point at which the exchange must decide something. `opened` is the first output.
 * An `early_marker` came with no finish before it, or after an error.
 */
export type Sign = 'opened' | 'error' | 'early_marker' | 'too_large';

export interface AnswerOptions extends ReaderOptions {
  wire: Wire;
  maxEventBytes: number;
  secrets: readonly string[];
  /** We asked for the usage chunk, and the client did not. */
  hideUsage: boolean;
  /** Open at the first event, preamble or not. */
  opensAtOnce: boolean;
  /** Told of each event that goes to the client; see `Splicer.observe`. */
  observer: { observe(data: JsonObject | undefined, text: string): void } | undefined;
}

/** A stream whose events fit no known shape stops offering new ones, which are costly to compile. */
const SHAPES_PER_STREAM = 8;
const MAX_PREAMBLE_EVENTS = 100_000;

/** An unfinished tail as a closed event if its data is whole, and otherwise nothing. */
export function closedIfWhole(tail: ByteString): ByteString {
  const { data, error, stray } = readFields(tail);
  const payload = error ?? data ?? stray;
  const whole = payload !== undefined && (payload.trim() === DONE || parseObject(payload) !== undefined);
  // An `error:` field may be plain text, which is whole once its line has ended.
  return whole || (error !== undefined && /[\r\n]/.test(tail.slice(-1))) ? tail + closingFor(tail) : '';
}

/**
 * An answer as its client sees it. Bytes go in and whole events come out, unchanged. It stops at each sign, so what
 * the exchange decides never depends on how the bytes were divided.
 */
export class AnswerStream {
  readonly reader: StreamReader;
  readonly text = new TextTally();
  opened = false;
  /** Events that held output, and events that a client can see at all. */
  outputs = 0;
  dataEvents = 0;
  unparsed = 0;
  lastOutput: Reading['output'] = 'none';
  /** Nothing but text and reasoning has come. */
  plainText = true;
  sawId = false;
  markerSent = false;
  /** The body ended inside an event. */
  droppedTail = false;
  isCut = false;
  /** The upstream's first error, and whether an event has gone out that makes SDKs raise. */
  error: StatedError | undefined;
  raised = false;

  private readonly options: AnswerOptions;
  private framer = new Framer();
  private readonly ready = new Pieces();
  private preambleEvents = 0;
  private heldMarker: ByteString | undefined;
  private heldError: { block: ByteString; reading: Reading; overtakenBy?: ByteString } | undefined;
  private shape: Shape | undefined;
  private shapesLeft = SHAPES_PER_STREAM;
  /** The last event that was matched by shape and so not parsed. */
  private skipped: ByteString | undefined;

  constructor(options: AnswerOptions) {
    this.options = options;
    this.reader = options.wire.reader(options);
  }

  /** A stream to which no upstream has given anything, for its ending alone. */
  static empty(wire: Wire): AnswerStream {
    const nothing = { maxEventBytes: 0, secrets: [], hideUsage: false, opensAtOnce: false, observer: undefined };
    return new AnswerStream({ wire, choices: 1, finishOptional: false, ...nothing });
  }

  /** The upstream sent its end marker, whether or not the client got it. */
  get endMarker(): boolean {
    return this.reader.endMarker;
  }

  get isWhole(): boolean {
    return this.reader.finished && !this.reader.provisional && !this.isCut;
  }

  get heldBytes(): number {
    return this.ready.length + this.framer.tailLength;
  }

  push(bytes: ByteString): void {
    this.framer.push(bytes);
  }

  /** Takes a second answer's events, which go ahead of any error that was set aside. */
  pushJoined(events: ByteString): void {
    if (this.heldError && events !== '') this.heldError.overtakenBy = events;
    this.push(events);
  }

  /** Reads events up to the next sign, or until the bytes run out. */
  advance(): Sign | undefined {
    const { framer } = this;
    const { maxEventBytes } = this.options;
    for (;;) {
      const run = this.shape && framer.takeRun(this.shape.pattern, maxEventBytes);
      if (run) this.skip(run);
      const block = framer.next();
      if (block === undefined) return framer.tailLength > maxEventBytes ? 'too_large' : undefined;
      if (block.length > maxEventBytes) return 'too_large';
      const sign = this.read(block);
      if (sign) return sign;
    }
  }

  /** The whole events that have not been taken yet. */
  take(): ByteString {
    return this.ready.take();
  }

  /** No more bytes will come for the unfinished tail. If its data is whole it is closed, ready for `advance`. */
  closeTail(): void {
    const tail = this.framer.takeTail();
    const closed = closedIfWhole(tail);
    this.droppedTail = closed === '' && tail.includes('{');
    this.push(closed);
  }

  /** Takes the unfinished tail as it is, for a body that ended properly in a protocol we don't know. */
  takeTail(): ByteString {
    return this.framer.takeTail();
  }

  /** Whether the error event carried nothing of the answer, so that another answer could follow in its place. */
  get canWithholdError(): boolean {
    return this.heldError?.reading.output === 'none';
  }

  /** Forgets the unread bytes and sets the error aside, since another answer is about to follow. */
  restart(finishOptional: boolean, hideUsage: boolean): void {
    this.options.hideUsage = hideUsage;
    this.reader.restart(finishOptional);
    this.framer = new Framer();
    this.error = undefined;
    this.isCut = false;
  }

  dropObserver(): void {
    this.options.observer = undefined;
  }

  /** Lets the upstream's error event, which `advance` keeps back, go to the client. */
  releaseError(secrets: readonly string[]): void {
    const held = this.heldError;
    if (!held) return;
    this.heldError = undefined;
    this.options.secrets = secrets;
    this.error = held.reading.error;
    const block = numberedAfter(held.overtakenBy ?? '', held.block);
    if (block !== held.block) {
      // The reader numbers the stream's ending from the last event that it saw.
      this.settle();
      readBlock(this.reader, block);
    }
    this.pass(block, held.reading);
  }

  /** What is left to send, and then the bytes that close the stream. */
  close(error: ApiError | undefined, notice: string | undefined, nameErrors: boolean): ByteString {
    this.settle();
    const { raised, heldMarker } = this;
    return this.take() + this.reader.ending({ error, raised, heldMarker, notice, nameErrors });
  }

  /** Brings the reader up to date with the events that were skipped: of what they hold, only the last counts. */
  settle(): void {
    if (this.skipped === undefined) return;
    const { data } = readBlock(this.reader, this.skipped);
    this.skipped = undefined;
    this.options.observer?.observe(data, '');
  }

  private skip({ bytes, last, count, captured }: Run): void {
    // As a slice it would keep the whole read alive through a pause.
    this.skipped = count > 1 ? detach(last) : last;
    this.ready.add(bytes);
    this.outputs += count;
    this.dataEvents += count;
    if (captured === '') return;
    const text = capturedText(captured);
    this.text.add(text);
    this.options.observer?.observe(undefined, text);
  }

  private read(block: ByteString): Sign | undefined {
    this.settle();
    this.shape = undefined;
    const { fields, data, reading } = readBlock(this.reader, block);
    this.sawId ||= fields.hasId;

    if (reading.role === 'marker') return this.readMarker(block);
    if (reading.role === 'usage' && this.options.hideUsage) return undefined;
    if (reading.error && !this.error) {
      this.error = reading.error;
      this.heldError = { block, reading };
      return 'error';
    }
    this.pass(block, reading);
    if (data) this.options.observer?.observe(data, reading.text);
    if (data && reading.plain) this.shape = this.shapeOf(block, data, reading.plain);

    if (this.error) return undefined;
    if (this.opened) return undefined;
    if (this.outputs > 0 || (this.options.opensAtOnce && reading.role !== 'ping')) return 'opened';
    const endless = ++this.preambleEvents > MAX_PREAMBLE_EVENTS || this.ready.length > this.options.maxEventBytes;
    return endless ? 'too_large' : undefined;
  }

  private readMarker(block: ByteString): Sign | undefined {
    if (this.markerSent) return undefined;
    if (this.error || !this.reader.finished) {
      this.heldMarker = block;
      return 'early_marker';
    }
    this.heldMarker = undefined;
    this.markerSent = true;
    this.ready.add(block);
    return undefined;
  }

  private pass(block: ByteString, { output, text, role, error, missed }: Reading): void {
    // A model's output is never edited: a dummy key such as `ollama` is also a word.
    const isAnswer = error === undefined && output !== 'none' && role === undefined;
    const repeatsAnswer = error === undefined && output === 'none' && role === undefined && this.outputs > 0;
    this.ready.add(isAnswer || repeatsAnswer ? block : redact(block, this.options.secrets));
    this.raised ||= error !== undefined && !missed;
    if (role !== 'ping') this.dataEvents++;
    if (role === 'unparsed') this.unparsed++;
    if (output === 'none') return;
    this.outputs++;
    this.lastOutput = output;
    this.plainText &&= output === 'text' || output === 'reasoning';
    this.text.add(text);
  }

  private shapeOf(block: ByteString, data: JsonObject, textPath: NonNullable<Reading['plain']>): Shape | undefined {
    if (this.shapesLeft === 0) return undefined;
    const known = knownShape(this.options.wire, block, data);
    if (known) return known;
    this.shapesLeft--;
    return learnShape(this.options.wire, block, data, textPath);
  }
}
