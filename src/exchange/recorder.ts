import type { AnswerStream } from '../attempt/answer-stream.ts';
import type { Attempt } from '../attempt/attempt.ts';
import { Progress } from '../continue/progress.ts';
import { decodeUtf8, detach } from '../core/bytes.ts';
import type { Failure } from '../core/failure.ts';
import type { LiveExchange } from '../core/observer.ts';
import { asIdentifier, type AttemptRecord, type CutReport, type ExchangeRecord, type Outcome } from '../core/record.ts';
import { redact } from '../core/secrets.ts';
import type { Usage } from '../wires/usage.ts';
import type { AnswerSummary } from '../wires/wire.ts';

const SAMPLE_BYTES = 2048;
const MAX_LOGGED_CHARS = 500;

/** Fills in an exchange's record as it goes. */
export class Recorder {
  readonly record: ExchangeRecord;
  readonly startedAt: number;
  /** The client's own credentials, which an upstream may quote in an error. */
  private readonly clientSecrets: readonly string[];
  /** Discarded attempts that gave no count of input tokens. They read the same prompt as the last. */
  private unknownInputs = 0;

  constructor(record: ExchangeRecord, clientSecrets: readonly string[], now: number) {
    this.record = record;
    this.clientSecrets = clientSecrets;
    this.startedAt = now;
  }

  noteQueued(duration: number): void {
    this.record.queued_ms = (this.record.queued_ms ?? 0) + Math.round(duration);
  }

  noteOutput(now: number): void {
    this.record.first_output_ms ??= this.offset(now);
  }

  noteAttempt(attempt: Attempt, outcome: Outcome, failure: Failure | undefined, now: number): void {
    const { record } = this;
    const { upstream, clocks, requestId, sample } = attempt;
    const secrets = failure ? [...upstream.secrets, ...this.clientSecrets] : [];
    const forLog = (text: string): string => detach(redact(text, secrets).slice(0, MAX_LOGGED_CHARS));
    const entry: AttemptRecord = {
      upstream: upstream.name,
      outcome,
      cause: failure?.cause ?? null,
      status: attempt.status ?? null,
      start_ms: this.offset(clocks.startedAt),
      duration_ms: Math.round(now - clocks.startedAt),
      first_output_ms: clocks.firstOutputAt === undefined ? null : this.offset(clocks.firstOutputAt),
      upstream_request_id: requestId ? redact(requestId, secrets).slice(0, MAX_LOGGED_CHARS) : null,
    };
    clocks.notePause(now);
    if (clocks.pauses) {
      entry.pauses = clocks.pauses
        .toSorted((a, b) => a.from - b.from)
        .map(({ from, length }) => ({ start_ms: this.offset(from), duration_ms: Math.round(length) }));
    }
    record.attempts.push(entry);
    record.upstream = upstream.name;
    if (attempt.joiner) {
      entry.continuation = true;
      // A second answer may supply nothing but the finish.
      record.continued ||= attempt.gaveOutput || outcome === 'complete';
    }
    const silence = now - clocks.lastByteAt;
    if (clocks.maxGap !== undefined) {
      record.max_gap_ms = Math.round(Math.max(record.max_gap_ms ?? 0, clocks.maxGap, silence));
    }
    if (!failure) return;

    record.silence_ms = Math.round(silence);
    const { type, code, message } = failure.stated ?? failure.error;
    const identifier = (name: string | undefined): string | null => asIdentifier(name && redact(name, secrets));
    entry.error = { type: identifier(type), code: identifier(code), reason: failure.reason };
    // Upstreams quote prompts and answers in their errors, in more encodings than any filter knows.
    if (!failure.stated || sample !== undefined) entry.error.message = forLog(message);
    if (failure.bodyStart && sample !== undefined) entry.body_start = forLog(failure.bodyStart);
    if (sample && !attempt.gaveOutput) entry.sample = decodeUtf8(redact(sample, secrets).slice(0, SAMPLE_BYTES));
  }

  /** The attempt that was last noted is paid for, and the client sees none of it. */
  noteDiscarded({ answer }: Attempt): void {
    const { record } = this;
    const entry = record.attempts.at(-1);
    if (entry) entry.discarded = true;
    answer?.settle();
    // A cut stream seldom has its usage. Each delta holds at least one token.
    const output = Math.max(
      answer?.reader.outputTokens ?? 0,
      answer?.outputs ?? 0,
      Math.ceil(answer?.progress.tokens ?? 0),
    );
    const input = answer?.reader.inputTokens;
    if (input === undefined) this.unknownInputs++;
    record.discarded_attempts = (record.discarded_attempts ?? 0) + 1;
    record.discarded_input_tokens = (record.discarded_input_tokens ?? 0) + (input ?? 0);
    record.discarded_output_tokens = (record.discarded_output_tokens ?? 0) + output;
  }

  noteStream(answer: AnswerStream): void {
    answer.settle();
    this.noteAnswer(answer.reader, answer.progress);
    this.record.end_marker = answer.reader.endMarker;
    this.record.unparsed_events = answer.unparsed;
  }

  noteSummary(summary: AnswerSummary): void {
    const progress = new Progress();
    progress.add(summary.text);
    this.noteAnswer(summary, progress);
  }

  noteFailure({ error, stated }: Failure, cut: CutReport | undefined): void {
    // An upstream's own code is its text, and is kept with the attempt, where secrets are taken out of it.
    this.record.error = stated ? 'upstream_failed' : error.code;
    Object.assign(this.record, cut);
  }

  close(outcome: Outcome, lastWriteAt: number, now: number): void {
    const { record } = this;
    record.outcome = outcome;
    if (record.discarded_input_tokens !== undefined) {
      record.discarded_input_tokens += this.unknownInputs * (record.input_tokens ?? 0);
    }
    record.duration_ms = this.offset(now);
    if (outcome === 'client_gone') record.silence_ms = Math.round(now - lastWriteAt);
    else if (outcome === 'complete') record.silence_ms = undefined;
  }

  /** `readUntil` is now, or when a client that does not read made us stop reading. */
  describe(attempt: Attempt | undefined, readUntil: number, now: number): Omit<LiveExchange, 'phase' | 'chars'> {
    const { request_id, client, method, path, wire, stream, model, attempts } = this.record;
    const { client_request_id, trace_id, address, agent, conversation, user } = this.record;
    const since = (time = now): number => Math.max(0, Math.round(readUntil - time));
    return {
      request_id,
      client,
      client_request_id,
      trace_id,
      address,
      agent,
      conversation,
      user,
      method,
      path,
      wire,
      stream,
      model,
      upstream: attempt?.upstream.name ?? null,
      age_ms: this.offset(now),
      silence_ms: since(attempt?.clocks.lastByteAt),
      pause_ms: since(attempt?.clocks.lastOutputAt),
      attempts,
    };
  }

  private offset(time: number): number {
    return Math.round(time - this.startedAt);
  }

  private noteAnswer(answer: Usage & { finishReason: string | undefined }, { chars }: Progress): void {
    const { record } = this;
    record.finish_reason = answer.finishReason === undefined ? null : (asIdentifier(answer.finishReason) ?? 'other');
    record.chars = chars;
    record.input_tokens = answer.inputTokens ?? null;
    record.output_tokens = answer.outputTokens ?? null;
    record.cached_tokens = partOf(answer.cachedTokens, answer.inputTokens);
    record.reasoning_tokens = partOf(answer.reasoningTokens, answer.outputTokens);
  }
}

/** Azure's Grok and OpenRouter can state a part that is larger than its whole. */
function partOf(part: number | undefined, whole: number | undefined): number | null {
  return part === undefined ? null : Math.min(part, whole ?? part);
}
