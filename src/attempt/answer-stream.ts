import { Progress } from '../continue/progress.ts';
import type { Transcript } from '../continue/transcript.ts';
import { detach, Pieces, type ByteString } from '../core/bytes.ts';
import type { StatedError } from '../core/failure.ts';
import type { Rule } from '../core/rules.ts';
import { quotesSecret, redact } from '../core/secrets.ts';
import type { JsonObject } from '../json/value.ts';
import { Framer, type Run } from '../sse/framer.ts';
import type { Quirks } from '../wires/clients.ts';
import { closeTail, isHalfEvent, isProgress, readBlock, wordsOf, type Dropped } from '../wires/reader.ts';
import { capturedText, knownShape, learnShape, type Shape } from '../wires/shapes.ts';
import { hasOutsideEffect } from '../wires/tools.ts';
import type { ReaderOptions, Reading, StreamEnd, StreamReader, Wire } from '../wires/wire.ts';
import { Repeats } from './repeats.ts';
import { errorInFinish, errorInText, mayBecomeError } from './ruling.ts';

/** Why reading stopped. An `early_marker` came with no finish before it, or after an error. */
export type Stop = 'error' | 'early_marker' | 'too_large' | 'loop';

/** What depends on the upstream, and so changes when another continues the answer. */
export interface AnswerSource {
  finishOptional: boolean;
  secrets: readonly string[];
  rules: readonly Rule[];
  /** We asked for the usage chunk, and the client did not. */
  hideUsage: boolean;
}

export interface AnswerOptions extends AnswerSource, ReaderOptions {
  wire: Wire;
  quirks: Quirks;
  maxEventBytes: number;
  maxRepeatBytes: number;
  /** Open at the first event, preamble or not. */
  opensAtOnce: boolean;
  transcript: Transcript | undefined;
}

/** A stream whose events fit no known shape stops offering new ones, which are costly to compile. */
const SHAPES_PER_STREAM = 8;
/** More than this goes to the client in parts. */
const LONG_WRITE = 1024 * 1024;
const SEQUENCE_NUMBER = /("sequence_number"\s*:\s*)(\d+)/g;

/**
 * An answer as its client sees it. Bytes go in and whole events come out, unchanged. Reading stops at any event that
 * ends the attempt, so no verdict depends on how the bytes were divided.
 */
export class AnswerStream {
  readonly reader: StreamReader;
  readonly progress = new Progress();
  transcript: Transcript | undefined;
  /** The preamble is over. */
  opened = false;
  /** Events that held output, and events that a client can see at all. */
  outputs = 0;
  dataEvents = 0;
  unparsed = 0;
  /** Goes up with output that is more than white space. */
  advances = 0;
  /** The model has begun to think, though it may have shown nothing yet. */
  hasThought = false;
  /** Which limit on loops the answer has passed. */
  loop: 'white_space' | 'repeat' | undefined;
  /** The last output was a piece of text or of tool arguments, so the next event should follow soon. */
  isMidOutput = false;
  /** The provider has run a tool that must not run twice. */
  hasOutsideEffect = false;
  sawId = false;
  markerSent = false;
  /** The upstream's first error, and whether an event has gone out that makes SDKs raise. */
  error: StatedError | undefined;
  raised = false;

  private readonly options: AnswerOptions;
  private framer = new Framer();
  private readonly ready = new Pieces();
  /**
   * Events that wait for a finish that counts: those from a stop inside a tool call on, and under
   * `Quirks.runsCallsEarly` all from the first call on.
   */
  private calls: Pieces | undefined;
  private readonly repeats: Repeats | undefined;
  /** The text so far, while a `text` rule could still match it. */
  private opening: string | undefined;
  private heldMarker: ByteString | undefined;
  private heldError: { block: ByteString; reading: Reading; overtakenBy?: ByteString } | undefined;
  private shape: Shape | undefined;
  /** What the events of that shape are. */
  private shaped: Reading | undefined;
  private shapesLeft = SHAPES_PER_STREAM;
  /** The last event that was matched by shape and so not parsed. */
  private skipped: ByteString | undefined;

  constructor(options: AnswerOptions) {
    this.options = options;
    this.transcript = options.transcript;
    this.reader = options.wire.reader(options);
    if (options.maxRepeatBytes < Infinity) this.repeats = new Repeats(options.maxRepeatBytes);
    if (mayBecomeError(options.rules, '')) this.opening = '';
  }

  /** A transcript's text takes up to two bytes a character. */
  get heldBytes(): number {
    const events = this.ready.length + (this.calls?.length ?? 0) + this.framer.tailLength;
    return events + (this.repeats?.heldBytes ?? 0) + 2 * (this.transcript?.text.length ?? 0);
  }

  /** An event has begun to arrive, and has not been read. */
  get isInsideEvent(): boolean {
    return this.framer.tailLength > 0;
  }

  push(bytes: ByteString): void {
    this.framer.push(bytes);
  }

  /** Takes a second answer's events, which go ahead of any error that was set aside. */
  pushJoined(events: ByteString): void {
    if (this.heldError && events !== '') this.heldError.overtakenBy = events;
    this.push(events);
  }

  /** Reads events until one ends the attempt, or the bytes run out. */
  advance(): Stop | undefined {
    const { framer } = this;
    const { maxEventBytes } = this.options;
    for (;;) {
      const run = this.shape && framer.takeRun(this.shape.pattern, maxEventBytes);
      if (run) this.skip(run);
      if (this.loop && !this.error) return 'loop';
      const block = framer.next();
      if (block === undefined) return framer.tailLength > maxEventBytes ? 'too_large' : undefined;
      if (block.length > maxEventBytes) return 'too_large';
      const stop = this.read(block);
      if (stop) return stop;
    }
  }

  /** The whole events that have not been taken yet. */
  take(): ByteString {
    return this.ready.take();
  }

  /** The same in parts, if there is too much to copy in one step. */
  takeIfLong(): ByteString[] | undefined {
    return this.ready.length > LONG_WRITE ? this.ready.takeParts() : undefined;
  }

  /** No more bytes will come. A last event whose data is whole is made ready for `advance`. */
  closeTail(): Dropped {
    return closeTail(this.framer);
  }

  /** For a body that ended properly in a protocol we don't know: passes the unfinished tail, unless it is cut. */
  passTail(): boolean {
    const short = this.framer.shortTail;
    if (isHalfEvent(short)) return false;
    const { reading } = readBlock(this.reader, short);
    // An error event that is to follow must not be joined to it.
    if (!this.reader.awaitsLast) this.pass(this.framer.takeTail(), reading);
    return true;
  }

  /** Whether the error event carried nothing of the answer, so that another answer could follow in its place. */
  get canWithholdError(): boolean {
    return this.heldError?.reading.output === 'none';
  }

  /** Forgets the unread bytes and sets the error aside, since another answer is about to follow. */
  restart(source: AnswerSource): void {
    Object.assign(this.options, source);
    this.reader.restart(source.finishOptional);
    this.framer = new Framer();
    this.error = undefined;
  }

  /** Lets the upstream's error event, which `advance` keeps back, go to the client. */
  releaseError(): void {
    const held = this.heldError;
    if (!held) return;
    this.heldError = this.calls = undefined;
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
  close(end: StreamEnd): ByteString {
    this.settle();
    if (!end.error) this.ready.add(this.calls?.take() ?? '');
    end.raised = this.raised;
    end.heldMarker = this.heldMarker;
    return this.take() + this.reader.ending(end);
  }

  /** Brings the reader up to date with the events that were skipped: of what they hold, only the last counts. */
  settle(): void {
    if (this.skipped === undefined) return;
    const { data } = readBlock(this.reader, this.skipped);
    this.skipped = undefined;
    this.transcript?.observe(data, '');
  }

  private skip({ bytes, last, count, captured }: Run): void {
    // As a slice it would keep the whole read alive through a pause.
    this.skipped = count > 1 ? detach(last) : last;
    (this.calls ?? this.ready).add(bytes);
    this.outputs += count;
    this.dataEvents += count;
    const { shaped } = this;
    // Most deltas show in a byte or two that they are not white space, and then reasoning need not be decoded.
    const isSettled = !this.repeats && beginsVisibly(captured);
    if (isSettled) this.advances++;
    if (isSettled && shaped?.output === 'reasoning') return;
    const text = captured && capturedText(captured);
    if (!isSettled) this.noteWords(text || undefined);
    if (shaped?.calls) {
      this.reader.toolArguments?.extend(text);
      if (this.reader.toolArguments?.loops) this.loop = 'white_space';
    }
    if (!shaped?.text) return;
    this.progress.add(text);
    this.transcript?.observe(undefined, text);
  }

  private noteWords(words: string | undefined): void {
    if (isProgress(words)) this.advances++;
    if (!this.repeats || words === undefined) return;
    this.repeats.add(words);
    if (this.repeats.found) this.loop = 'repeat';
  }

  private followCalls({ output, role, calls, finishes }: Reading): void {
    const { reader } = this;
    for (const piece of calls ?? []) reader.toolArguments?.add(piece);
    if (calls && reader.toolArguments?.loops) this.loop = 'white_space';
    if (this.error) return;
    if (this.options.quirks.runsCallsEarly && (output === 'tool' || this.calls)) this.calls ??= new Pieces();
    // Some upstreams mark every chunk as finished, so a stop inside a call is wrong only if no output follows it.
    else if (output !== 'none' && role === undefined) this.releaseCalls();
    if (finishes && reader.stoppedInsideCall) this.calls ??= new Pieces();
  }

  private read(block: ByteString): Stop | undefined {
    this.settle();
    this.shape = undefined;
    const { long } = this.framer;
    // With part of an event unread, the answer so far can't be told to another upstream.
    if (long?.isAbridged) this.transcript = undefined;
    const { fields, data, reading: asRead } = readBlock(this.reader, long?.short ?? block);
    const reading = this.options.rules.length > 0 ? this.underRules(asRead) : asRead;
    this.sawId ||= fields.hasId;

    if (reading.role === 'marker') return this.readMarker(block);
    if (reading.role === 'usage' && this.options.hideUsage) return undefined;
    if (reading.error && !this.error) {
      this.error = reading.error;
      this.heldError = { block: this.withoutSecrets(block), reading };
      return 'error';
    }
    const { output, plain } = reading;
    const { wire } = this.options;
    this.followCalls(reading);
    this.pass(block, reading);
    if (this.calls && this.reader.finished) this.releaseCalls();
    if (reading.thinks) this.hasThought = true;
    if (output !== 'none' || reading.thinks)
      this.isMidOutput =
        output === 'text' ||
        (output === 'tool' && wire.streamsArguments === true && (plain ?? reading.piece) !== undefined);
    if (data && (output === 'tool' || output === 'other')) this.hasOutsideEffect ||= hasOutsideEffect(data);
    if (data) this.transcript?.observe(data, reading.text);
    if (data && !long && reading.plain && this.opening === undefined)
      this.shape = this.shapeOf(block, data, (this.shaped = reading));

    this.opened ||=
      (this.outputs > 0 && this.opening === undefined) || (this.options.opensAtOnce && reading.role !== 'ping');
    if (this.opened || this.error) return undefined;
    return this.ready.length > this.options.maxEventBytes ? 'too_large' : undefined;
  }

  /** An event reads as an error if a rule names its finish, or the text that it begins. */
  private underRules(reading: Reading): Reading {
    const { rules } = this.options;
    const { output, text, finishes } = reading;
    let { error } = reading;
    if (this.opening !== undefined && (output !== 'none' || finishes)) {
      const start = this.opening + text;
      error ??= errorInText(rules, start);
      this.opening = !error && output === 'text' && !finishes && mayBecomeError(rules, start) ? start : undefined;
    }
    if (finishes) error ??= errorInFinish(rules, this.reader);
    return error === reading.error ? reading : { ...reading, error, missed: true };
  }

  private readMarker(block: ByteString): Stop | undefined {
    if (this.markerSent) return undefined;
    if (this.error || !this.reader.finished) {
      this.heldMarker = block;
      return 'early_marker';
    }
    this.heldMarker = undefined;
    this.markerSent = true;
    this.opened ||= this.outputs > 0;
    this.releaseCalls();
    this.ready.add(block);
    return undefined;
  }

  private releaseCalls(): void {
    if (!this.calls) return;
    this.ready.addAll(this.calls.takeParts());
    this.calls = undefined;
  }

  private pass(block: ByteString, reading: Reading): void {
    const { output, text, role, error, missed } = reading;
    // A model's output is never edited: a dummy key such as `ollama` is also a word.
    const isAnswer = error === undefined && output !== 'none' && role === undefined;
    const repeatsAnswer = error === undefined && output === 'none' && role === undefined && this.outputs > 0;
    const { replacedCode } = this.options.quirks;
    const safe = isAnswer || repeatsAnswer ? block : this.withoutSecrets(block);
    const parts = this.partsOf(safe);
    const queue = this.calls ?? this.ready;
    if (parts) queue.addAll(parts);
    else queue.add(error && replacedCode ? safe.replaceAll(...replacedCode) : safe);
    this.raised ||= error !== undefined && !missed;
    if (role !== 'ping') this.dataEvents++;
    if (role === 'unparsed') this.unparsed++;
    if (output === 'none') return;
    this.outputs++;
    this.noteWords(wordsOf(reading));
    this.progress.lastOutput = output;
    this.progress.plainText &&= output === 'text' || output === 'reasoning';
    this.progress.add(text);
  }

  private withoutSecrets(block: ByteString): ByteString {
    const parts = this.partsOf(block);
    return parts && !quotesSecret(parts, this.options.secrets) ? block : redact(block, this.options.secrets);
  }

  /** A long block is never searched or written as one string, since that would copy all of it. */
  private partsOf(block: ByteString): ByteString[] | undefined {
    const { long } = this.framer;
    return long?.bytes === block ? long.parts : undefined;
  }

  private shapeOf(block: ByteString, data: JsonObject, reading: Reading): Shape | undefined {
    if (this.shapesLeft === 0) return undefined;
    const known = knownShape(this.options.wire, block, data);
    if (known) return known;
    this.shapesLeft--;
    return learnShape(this.options.wire, block, data, reading);
  }
}

/** Whether escaped text begins, after at most one space, with printable ASCII or a CJK character. */
function beginsVisibly(escaped: ByteString): boolean {
  const byte = escaped.charCodeAt(escaped.charCodeAt(0) === 0x20 ? 1 : 0);
  return byte < 0x80 ? byte > 0x20 && byte !== 0x5c : byte >= 0xe4 && byte < 0xef;
}

/** An error event as it must read after later `events`, where events are numbered. No other byte changes. */
function numberedAfter(events: ByteString, error: ByteString): ByteString {
  const last = [...events.matchAll(SEQUENCE_NUMBER)].at(-1)?.[2];
  return last === undefined ? error : error.replace(SEQUENCE_NUMBER, (_, key: string) => key + (Number(last) + 1));
}
