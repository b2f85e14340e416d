import { foundFailure, type Failure } from '../core/failure.ts';
import type { AttemptTimeouts } from '../core/settings.ts';

/** Each timeout that fails an attempt, and what it waits for. */
const AWAITED = { connect: 'connection', idle: 'data', gap: 'data', stall: 'output', first_output: 'output' } as const;
type Clock = keyof typeof AWAITED;
const CLOCKS = Object.keys(AWAITED) as Clock[];

const SHORTEST_PAUSE = 1000;
const PAUSES_KEPT = 5;

/** One attempt's timeouts. An event only stores the time; deadlines are worked out from these timestamps. */
export class Clocks {
  readonly startedAt: number;
  /** Until then, no byte of the request has left. */
  connected = false;
  lastByteAt: number;
  lastOutputAt: number;
  /** The longest silence since the body began. */
  maxGap: number | undefined;
  firstOutputAt: number | undefined;
  /** The longest times without output since the first, longest first. */
  pauses: { from: number; length: number }[] | undefined;
  /** The model has shown that it is at work, by output or by starting to think. */
  isAtWork = false;
  /** `first_output` runs only while another upstream is left to try. */
  limitsFirstOutput = false;
  /** `gap` runs only in the middle of output, and while another attempt is left to make. */
  limitsGap = false;
  /** When to stop waiting for the rest of a stream that has finished or failed. */
  finishBy = Infinity;
  private readonly timeouts: AttemptTimeouts;
  private readonly idleLimit: number;

  /** `idleLimit` is the client's own, which can only lower `timeouts.idle`. */
  constructor(timeouts: AttemptTimeouts, idleLimit: number, now: number) {
    this.timeouts = timeouts;
    this.idleLimit = Math.min(idleLimit, timeouts.idle);
    this.startedAt = this.lastByteAt = this.lastOutputAt = now;
  }

  noteBytes(now: number): void {
    this.maxGap = this.maxGap === undefined ? 0 : Math.max(this.maxGap, now - this.lastByteAt);
    this.lastByteAt = now;
  }

  noteOutput(now: number): void {
    this.notePause(now);
    this.firstOutputAt ??= now;
    this.lastOutputAt = now;
    this.isAtWork = true;
  }

  /** Keeps the time since the last output, if it is among the longest. */
  notePause(now: number): void {
    const length = now - this.lastOutputAt;
    if (length < SHORTEST_PAUSE || this.firstOutputAt === undefined) return;
    const pauses = [...(this.pauses ?? []), { from: this.lastOutputAt, length }];
    this.pauses = pauses.sort((a, b) => b.length - a.length).slice(0, PAUSES_KEPT);
  }

  /** Starts the `finish` clock if it is not running, or stops it. */
  awaitEnd(isClosing: boolean, now: number): void {
    this.finishBy = isClosing ? Math.min(this.finishBy, now + this.timeouts.finish) : Infinity;
  }

  /** Leaves out a time in which we did not read, which is not the upstream's silence. */
  skip(from: number, to: number): void {
    this.lastByteAt += to - Math.max(from, this.lastByteAt);
    this.lastOutputAt += to - Math.max(from, this.lastOutputAt);
    this.finishBy += to - from;
  }

  get deadline(): number {
    // A loop over the clocks would be slower, and this runs for every event.
    const { connect, idle, gap, stall, first_output } = this.deadlines;
    return Math.min(this.finishBy, connect, idle, gap, stall, first_output);
  }

  /** The failure of the first clock that has run out. */
  timedOut(now: number): Failure | undefined {
    const { deadlines } = this;
    const clock = CLOCKS.find((name) => deadlines[name] <= now);
    if (!clock) return undefined;
    const lowered = clock === 'idle' && this.idleLimit < this.timeouts.idle;
    const setting = lowered ? 'x-streamward-idle-timeout' : `timeouts.${clock}`;
    const limit = lowered ? this.idleLimit : this.timeouts[clock === 'first_output' ? 'firstOutput' : clock];
    const detail = `no ${AWAITED[clock]} from the upstream for ${limit / 1000}s (${setting})`;
    // A limit that one client chose says nothing about the upstream.
    return { ...foundFailure(`${clock}_timeout`, detail), blamed: !lowered };
  }

  private get deadlines(): Record<Clock, number> {
    const { timeouts, startedAt, lastByteAt, lastOutputAt } = this;
    return {
      connect: this.connected ? Infinity : startedAt + timeouts.connect,
      idle: lastByteAt + this.idleLimit,
      gap: this.limitsGap ? lastByteAt + timeouts.gap : Infinity,
      // Silence is for `idle` to end, however the two are set.
      stall: lastByteAt > lastOutputAt ? lastOutputAt + timeouts.stall : Infinity,
      first_output: this.limitsFirstOutput && !this.isAtWork ? startedAt + timeouts.firstOutput : Infinity,
    };
  }
}
