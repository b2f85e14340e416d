import { encodeUtf8 } from '../core/bytes.ts';
import { foundFailure } from '../core/failure.ts';
import { parseObject, type Json, type JsonObject } from '../json/value.ts';
import { readFields } from '../sse/fields.ts';
import { blocksOf } from '../sse/framer.ts';
import type { Fold, ReaderOptions, Wire } from '../wires/wire.ts';
import type { AnswerStream } from './answer-stream.ts';
import type { Verdict } from './judge.ts';

/** Each event is parsed in one step, and the answer is written in one. */
const MAX_BYTES = 2 * 1024 * 1024;

/** For `stream: force`: takes a stream's events as they come, and gives the JSON answer that the client asked for. */
export class Folder {
  /** All that has been folded, which is more than the answer can take. */
  heldBytes = 0;
  private readonly wire: Wire;
  private readonly fold: Fold | undefined;
  private step: IteratorResult<void, JsonObject | undefined> | undefined;
  private verdict: Verdict | undefined;

  constructor(wire: Wire, options: ReaderOptions) {
    this.wire = wire;
    this.fold = wire.generation?.fold(options);
    this.step = this.fold?.next();
  }

  takeFrom(answer: AnswerStream): void {
    const bytes = answer.take();
    this.heldBytes += bytes.length;
    if (bytes.length > MAX_BYTES) this.verdict = tooLarge();
    // An event that is not JSON may have held some of the answer.
    if (answer.unparsed > 0 || this.verdict) return void (this.step = undefined);
    for (const block of blocksOf(bytes)) {
      const { event, data = '' } = readFields(block);
      const parsed = parseObject(data);
      // Some relays give an event's type only as its name.
      if (parsed) this.send(event ? { type: event, ...parsed } : parsed);
    }
  }

  /** The stream is whole. */
  finish(answer: AnswerStream): Verdict {
    if (this.verdict) return this.verdict;
    this.takeFrom(answer);
    this.send(undefined);
    const json = this.step?.done ? this.step.value : undefined;
    if (lengthOfStrings(json) > MAX_BYTES) this.verdict = tooLarge();
    if (this.verdict) return this.verdict;
    const summary = json && this.wire.generation?.summarise(json);
    this.verdict =
      summary && summary.text.length >= answer.progress.chars
        ? { outcome: 'complete', blank: summary.blank, held: { bytes: encodeUtf8(JSON.stringify(json)), summary } }
        : foundFailure('bad_body', "the upstream's events do not add up to one answer (stream: force)");
    return this.verdict;
  }

  private send(event: JsonObject | undefined): void {
    if (this.step?.done === false) this.step = this.fold?.next(event);
  }
}

function tooLarge(): Verdict {
  return foundFailure('too_large', 'the answer is over 2 MiB, the most that is folded (stream: force)');
}

function lengthOfStrings(value: Json | undefined): number {
  if (typeof value === 'string') return value.length;
  if (typeof value !== 'object' || value === null) return 0;
  return Object.values(value).reduce((length: number, member) => length + lengthOfStrings(member), 0);
}
