import type { Failure } from '../core/failure.ts';
import {
  asIdentifier,
  plainRecord,
  type CutReport,
  type ExchangeIdentity,
  type ExchangeRecord,
  type Outcome,
} from '../core/record.ts';
import type { AnswerSummary, Usage } from '../wires/wire.ts';
import type { AnswerStream } from './answer-stream.ts';
import type { Attempt } from './attempt.ts';
import { TextTally } from './text-tally.ts';

/** Gathers an exchange's record as it goes. */
export class Journal {
  readonly record: ExchangeRecord;
  readonly startedAt: number;
  /** The client's own credentials, which an upstream may quote in an error. */
  private readonly clientSecrets: readonly string[];

  constructor(identity: ExchangeIdentity, clientSecrets: readonly string[], now: number) {
    this.record = plainRecord(identity, 499, 'client_gone', 0);
    this.clientSecrets = clientSecrets;
    this.startedAt = now;
  }

  noteOutput(now: number): void {
    this.record.first_output_ms ??= Math.round(now - this.startedAt);
  }

  noteAttempt(attempt: Attempt, outcome: Outcome, failure: Failure | undefined, now: number): void {
    const { record } = this;
    const secrets = failure ? [...attempt.upstream.secrets, ...this.clientSecrets] : [];
    const entry = attempt.record(outcome, failure, secrets, now);
    if (attempt.joiner) {
      entry.continuation = true;
      record.continued ||= attempt.gaveOutput;
    }
    record.attempts.push(entry);
    record.upstream = attempt.upstream.name;

    const silence = now - attempt.lastByteAt;
    if (attempt.maxGap !== undefined) {
      record.max_gap_ms = Math.round(Math.max(record.max_gap_ms ?? 0, attempt.maxGap, silence));
    }
    if (failure) record.silence_ms = Math.round(silence);
  }

  noteStream(answer: AnswerStream): void {
    answer.settle();
    this.noteAnswer(answer.reader, answer.text.chars, answer.endMarker);
    this.record.unparsed_events = answer.unparsed;
  }

  noteWhole(summary: AnswerSummary): void {
    const text = new TextTally();
    text.add(summary.text);
    this.noteAnswer(summary, text.chars, false);
  }

  noteFailure({ error, stated }: Failure, cut: CutReport | undefined): void {
    // An upstream's own code is its text, and is kept with the attempt, where secrets are taken out of it.
    this.record.error = stated ? 'upstream_failed' : error.code;
    Object.assign(this.record, cut);
  }

  close(outcome: Outcome, lastWriteAt: number, now: number): ExchangeRecord {
    const { record } = this;
    record.outcome = outcome;
    record.duration_ms = Math.round(now - this.startedAt);
    if (outcome === 'client_gone') record.silence_ms = Math.round(now - lastWriteAt);
    else if (outcome === 'complete') record.silence_ms = undefined;
    return record;
  }

  private noteAnswer(answer: Usage & { finishReason: string | undefined }, chars: number, endMarker: boolean): void {
    const { record } = this;
    record.end_marker = endMarker;
    record.finish_reason = answer.finishReason === undefined ? null : (asIdentifier(answer.finishReason) ?? 'other');
    record.chars = chars;
    record.input_tokens = answer.inputTokens ?? null;
    record.output_tokens = answer.outputTokens ?? null;
  }
}
