import { decodeUtf8, detach, type ByteString } from '../core/bytes.ts';
import { foundFailure, type Failure } from '../core/failure.ts';
import { headerValue, type HeaderMap } from '../core/headers.ts';
import { asIdentifier, type AttemptRecord, type Outcome } from '../core/record.ts';
import { redact } from '../core/redact.ts';
import type { Upstream } from '../core/settings.ts';
import type { Joiner } from './joiner.ts';
import type { UpstreamBody } from './upstream-body.ts';

type Clock = 'connect' | 'idle' | 'stall' | 'first_output';
const CLOCKS: readonly Clock[] = ['connect', 'idle', 'stall', 'first_output'];

const SAMPLE_BYTES = 2048;
/** More is kept than is logged, so that a key at the sample's end is still whole when it is redacted. */
const KEPT_FOR_SAMPLE = 2 * SAMPLE_BYTES;
const MAX_LOGGED_CHARS = 500;
const REQUEST_ID_HEADERS = ['x-request-id', 'request-id', 'apim-request-id', 'x-amzn-requestid'];

/** One request to one upstream: its clocks, and what has come back. Deadlines are timestamps, never timers. */
export class Attempt {
  readonly upstream: Upstream;
  readonly startedAt: number;
  readonly hideUsage: boolean;
  /** Present when this attempt's answer is to be joined to an earlier one. */
  joiner: Joiner | undefined;
  /** Until then, no byte of the request has left. */
  connected = false;
  status: number | undefined;
  /** Emptied once a stream's have been sent on, since it may stay open for long. */
  headers: HeaderMap = {};
  readonly body: UpstreamBody;
  /** When to stop waiting for the rest of a stream that has finished or failed. */
  finishBy = Infinity;
  /** The `first_output` clock runs only while another upstream is left to try. */
  racing = false;
  gaveOutput = false;
  lastByteAt: number;
  lastOutputAt: number;
  maxGap: number | undefined;
  sample: ByteString | undefined;
  private readonly idleLimit: number;
  private requestId: string | undefined;

  constructor(upstream: Upstream, body: UpstreamBody, hideUsage: boolean, idleLimit: number, now: number) {
    this.upstream = upstream;
    this.body = body;
    this.hideUsage = hideUsage;
    this.idleLimit = Math.min(idleLimit, upstream.timeouts.idle);
    this.startedAt = this.lastByteAt = this.lastOutputAt = now;
  }

  noteHead(status: number, headers: HeaderMap, now: number): void {
    this.status = status;
    this.headers = headers;
    this.lastByteAt = now;
    for (const name of REQUEST_ID_HEADERS) this.requestId ??= headerValue(headers, name);
  }

  noteBytes(chunk: Buffer, now: number): void {
    const gap = now - this.lastByteAt;
    if (this.maxGap === undefined) this.maxGap = 0;
    else if (gap > this.maxGap) this.maxGap = gap;
    this.lastByteAt = now;
    if (this.sample !== undefined && this.sample.length < KEPT_FOR_SAMPLE) {
      this.sample += chunk.toString('latin1', 0, KEPT_FOR_SAMPLE);
    }
  }

  /** Time for which the client kept the upstream paused is not the upstream's silence. */
  excuse(from: number, to: number): void {
    this.lastByteAt += to - Math.max(from, this.lastByteAt);
    this.lastOutputAt += to - Math.max(from, this.lastOutputAt);
    this.finishBy += to - from;
  }

  get deadline(): number {
    let earliest = Math.min(this.body.holdUntil, this.finishBy);
    for (const clock of CLOCKS) earliest = Math.min(earliest, this.startOf(clock) + this.limitOf(clock));
    return earliest;
  }

  /** The failure of the first clock that has run out. */
  timedOut(now: number): Failure | undefined {
    const clock = CLOCKS.find((name) => this.startOf(name) + this.limitOf(name) <= now);
    if (!clock) return undefined;
    const awaited = clock === 'connect' ? 'connection' : clock === 'idle' ? 'data' : 'output';
    const lowered = clock === 'idle' && this.idleLimit < this.upstream.timeouts.idle;
    const setting = lowered ? 'x-streamward-idle-timeout' : `timeouts.${clock}`;
    const detail = `no ${awaited} from the upstream for ${this.limitOf(clock) / 1000}s (${setting})`;
    // One client's impatience is not the upstream's fault.
    return { ...foundFailure(`${clock}_timeout`, detail), blamed: !lowered };
  }

  record(outcome: Outcome, failure: Failure | undefined, secrets: readonly string[], now: number): AttemptRecord {
    const id = this.requestId;
    const record: AttemptRecord = {
      upstream: this.upstream.name,
      outcome,
      cause: failure?.cause ?? null,
      status: this.status ?? null,
      duration_ms: Math.round(now - this.startedAt),
      upstream_request_id: id ? redact(id, secrets).slice(0, MAX_LOGGED_CHARS) : null,
    };
    if (!failure) return record;

    const forLog = (text: string): string => detach(redact(text, secrets).slice(0, MAX_LOGGED_CHARS));
    const { type, code, message } = failure.stated ?? failure.error;
    const identifier = (name: string | undefined): string | null => asIdentifier(name && redact(name, secrets));
    record.error = { type: identifier(type), code: identifier(code), reason: failure.reason };
    // Upstreams quote prompts and answers in their errors, in more encodings than any filter knows.
    const keepsSamples = this.sample !== undefined;
    if (!failure.stated || keepsSamples) record.error.message = forLog(message);
    if (failure.bodyStart && keepsSamples) record.body_start = forLog(failure.bodyStart);
    if (this.sample && !this.gaveOutput)
      record.sample = decodeUtf8(redact(this.sample, secrets).slice(0, SAMPLE_BYTES));
    return record;
  }

  private startOf(clock: Clock): number {
    if (clock === 'idle') return this.lastByteAt;
    return clock === 'stall' ? this.lastOutputAt : this.startedAt;
  }

  private limitOf(clock: Clock): number {
    const { timeouts } = this.upstream;
    switch (clock) {
      case 'connect':
        return this.connected ? Infinity : timeouts.connect;
      case 'idle':
        return this.idleLimit;
      case 'stall':
        // Silence is the idle clock's business, however the two are set.
        return this.lastByteAt > this.lastOutputAt ? timeouts.stall : Infinity;
      case 'first_output':
        return this.racing ? timeouts.firstOutput : Infinity;
    }
  }
}
