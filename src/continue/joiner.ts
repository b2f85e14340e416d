import type { ByteString } from '../core/bytes.ts';
import { foundFailure, type Failure, type StatedError } from '../core/failure.ts';
import type { Upstream } from '../core/settings.ts';
import type { JsonObject } from '../json/value.ts';
import { Framer } from '../sse/framer.ts';
import { closeTail, isProgress, NOTHING, readBlock, wordsOf, type Dropped } from '../wires/reader.ts';
import { capturedText, knownShape, type Shape } from '../wires/shapes.ts';
import type { Reading, StreamReader, Wire } from '../wires/wire.ts';
import type { RestartWatch } from './repeat.ts';
import type { Seam } from './seam.ts';
import type { Rewrite } from './transcript.ts';

/** Turns a second answer's stream into the events that carry on the first. */
export class Joiner {
  /** Why the second answer is no use. Whatever `feed` gave before it is still good. */
  failure: Failure | StatedError | undefined;
  /** Goes up with output that is more than white space, shown or not: a model that is thinking has not stalled. */
  advances = 0;
  private readonly framer = new Framer();
  private readonly wire: Wire;
  private readonly reader: StreamReader;
  private readonly rewrite: Rewrite;
  /** Absent once it has joined, and when no text was delivered, so that the answer starts from the beginning. */
  private seam: Seam | undefined;
  private readonly restarts: RestartWatch | undefined;
  /** The cut may have taken only the finish, so a normal stop with nothing new ends the answer. */
  private readonly mayBeWhole: boolean;
  /** The last event that had text. It carries what is still held when an event without text comes. */
  private lastDelta: JsonObject | undefined;
  private gaveNew = false;
  /** Past the seam, the shape of the last event, if that was a plain delta of text. */
  private shape: Shape | undefined;

  constructor(wire: Wire, upstream: Upstream, rewrite: Rewrite, seam: Seam | undefined, mayBeWhole: boolean) {
    this.wire = wire;
    this.reader = wire.reader({ choices: 1, finishOptional: upstream.finishReason === 'optional' });
    this.rewrite = rewrite;
    this.seam = seam;
    this.restarts = seam?.restarts;
    this.mayBeWhole = mayBeWhole;
  }

  /** The id under which the provider keeps the second answer. The client never sees it. */
  get responseId(): string | undefined {
    return this.reader.responseId;
  }

  get heldBytes(): number {
    return this.framer.tailLength + (this.seam?.heldBytes ?? 0);
  }

  feed(bytes: ByteString): ByteString {
    let joined = '';
    this.framer.push(bytes);
    while (!this.failure) {
      // Rewriting an event is costly, so deltas that arrived together go out as one.
      const run = this.shape && this.framer.takeRun(this.shape.pattern, Infinity);
      const block = run?.last ?? this.framer.next();
      if (block === undefined) break;
      const { long } = this.framer;
      if (!run && long?.isAbridged) return joined + this.refuse('the second answer has an event too large to rewrite');
      const { data, reading } = readBlock(this.reader, (!run && long?.short) || block);
      joined += this.join(block, data, run ? { ...reading, text: capturedText(run.captured) } : reading);
      if (run) continue;
      const isPlainText = reading.plain !== undefined && reading.output === 'text';
      this.shape = data && isPlainText && !this.seam ? knownShape(this.wire, block, data) : undefined;
    }
    return joined;
  }

  /** No more bytes will come. A last event whose data is whole is made ready for `feed`. */
  closeTail(): Dropped {
    return closeTail(this.framer);
  }

  /** Under `finish_reason: optional` a clean end stands in for the finish, and releases the text that is held. */
  endCleanly(): ByteString {
    if (this.reader.finished) return '';
    this.reader.noteCleanEnd?.();
    return this.reader.finished ? this.join('', undefined, NOTHING) : '';
  }

  private join(block: ByteString, data: JsonObject | undefined, reading: Reading): ByteString {
    const { finished } = this.reader;
    if (reading.error) return this.fail(reading.error);
    if (reading.role === 'ping') return '';
    // It may have held text, and to go on without it would leave a gap.
    if (reading.role === 'unparsed' && !finished) return this.refuse('the second answer has an event that is not JSON');
    if (reading.role === 'marker' && !finished) {
      return this.fail(foundFailure('no_finish', 'the second answer ended with no finish', true));
    }
    if (reading.output !== 'none' && isProgress(wordsOf(reading))) this.advances++;
    if (reading.text !== '') this.lastDelta = data;

    // What precedes the repeat is nothing new, so an unfamiliar event there is dropped like any preamble.
    const awaitsRepeat = this.seam?.kind === 'repeat' && this.lastDelta === undefined;
    const beyondText = reading.output === 'tool' || (reading.output === 'other' && !awaitsRepeat);
    const isClosing = reading.role === 'marker' || (reading.role === 'usage' && this.lastDelta !== undefined);
    const isLast = finished || beyondText || isClosing;
    const needsNone = reading.output === 'tool' || (finished && this.reader.stoppedNormally && this.mayBeWhole);
    const fresh = this.newText(reading.text, isLast, needsNone);
    if (this.seam?.state === 'failed') return this.refuse('the second answer does not join the first');
    const text = this.restarts ? this.restarts.push(fresh, isLast || reading.text === '') : fresh;
    if (text === undefined) {
      // Words that led up to the restart may have gone out, and a third answer must not build on those.
      const failure = foundFailure('bad_seam', 'the second answer started over');
      return this.fail(this.gaveNew ? { ...failure, retry: 'never' } : failure);
    }
    this.gaveNew ||= text !== '' || beyondText;
    if (finished && !this.gaveNew && !needsNone) return this.refuse('the second answer added nothing');
    if (data && reading.text !== '') return this.rewrite(data, text, !this.seam);
    const released = text !== '' && this.lastDelta ? this.rewrite(this.lastDelta, text, true) : '';
    return released + (data ? this.rewrite(data, '', !this.seam) : isClosing ? block : '');
  }

  private newText(text: string, isLast: boolean, needsNone: boolean): string {
    const { seam } = this;
    if (!seam) return text;
    const released = seam.push(text) + (isLast ? seam.close(needsNone) : '');
    if (seam.state === 'joined') this.seam = undefined;
    return released;
  }

  private refuse(detail: string): ByteString {
    return this.fail(foundFailure('bad_seam', detail));
  }

  private fail(failure: Failure | StatedError): ByteString {
    this.failure = failure;
    return '';
  }
}
