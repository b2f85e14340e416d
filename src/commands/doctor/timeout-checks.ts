// Streams of the same length, run side by side, tell a limit on silence from a limit on duration.
import type { HeartbeatSettings } from '../../probe/streams.ts';
import { counted, seconds } from '../../core/wording.ts';
import { fail, info, pass, skip, type Finding, type Findings } from './findings.ts';
import { checkKnownTiming, checkReachable, describeEnd } from './stream-checks.ts';
import type { Trace } from '../../probe/trace.ts';

export type LongTraces = Record<'steady' | 'pause' | 'think' | 'silent', Trace>;

/** Allows for latency, and for timers that fire late. */
const SLACK_MS = 400;
/** What proxies answer when their wait for a response runs out. */
const TIMEOUT_STATUSES = new Set([408, 502, 504, 522, 524]);

export function checkTimeouts(traces: LongTraces, pauseMs: number, settings: HeartbeatSettings | undefined): Findings {
  const { steady, pause, think, silent } = traces;
  const duration = checkDuration(steady, [pause, think, silent]);
  const limit = duration.cause === 'duration_limit' || duration.status === 'skip' ? steady.duration : Infinity;
  const hitLimit = (trace: Trace) => isCut(trace) && !isBefore(trace.duration, limit);
  const hidden = duration.status === 'skip' ? duration : skip('the limit on duration came first');

  const judge = (trace: Trace, where: string, interval: number | undefined) =>
    hitLimit(trace) ? hidden : (otherFault(trace) ?? pauseFault(trace, silent, where, interval));
  const faults = [
    judge(pause, 'in mid-answer', settings?.heartbeat),
    judge(think, 'before the first token', settings && firstHeartbeat(settings, think)),
  ];
  const survived = pass(
    `${seconds(pauseMs)} before the first token, and in mid-answer with ${counted(pause.heartbeats, 'heartbeat')}`,
  );
  return {
    pause: faults.find((fault) => fault?.status === 'fail') ?? faults.find(Boolean) ?? survived,
    duration,
    silence: hitLimit(silent) ? hidden : describeSilence(silent, pauseMs),
  };
}

/** Before the first token, nothing at all is sent until `commit_after`. */
function firstHeartbeat({ heartbeat, commitAfter }: HeartbeatSettings, trace: Trace): number {
  return trace.status === 200 ? heartbeat : commitAfter;
}

function isCut({ status, error, reader }: Trace): boolean {
  return !reader.finished && !error && (status === undefined || status === 200 || TIMEOUT_STATUSES.has(status));
}

function isBefore(earlier: number, later: number): boolean {
  return earlier < later * 0.95 - SLACK_MS;
}

/** A stream that was refused, or that ended in an error, says nothing about timeouts. */
function otherFault(trace: Trace): Finding | undefined {
  if (trace.reader.finished || isCut(trace)) return undefined;
  return trace.status === 200 && trace.error ? fail('error_event', trace.error.message) : checkReachable(trace);
}

export function checkDuration(steady: Trace, others: readonly Trace[]): Finding {
  if (steady.reader.finished) return pass(`tokens flowed for ${seconds(steady.duration)}`);
  // Behind a buffer even this stream is silent, and may have met a read timeout.
  const endedInSilence = steady.status !== 200 || steady.lastSilence >= steady.longestSilence;
  if (isCut(steady) && endedInSilence && checkKnownTiming(steady).cause) {
    return skip(`${describeEnd(steady)}, which the buffering may explain`);
  }
  const outlived = others.some((other) => !other.gaveUp && isBefore(steady.duration, other.duration));
  const evidence = `tokens were being sent all the while, yet ${describeEnd(steady)}`;
  return otherFault(steady) ?? fail(outlived ? 'dropped' : 'duration_limit', evidence);
}

function pauseFault(trace: Trace, silent: Trace, where: string, interval: number | undefined): Finding | undefined {
  if (trace.reader.finished) return undefined;
  const { heartbeats, duration, lastSilence } = trace;
  const setting = interval === Infinity ? 'are off' : `start after ${seconds(interval ?? 0)} of silence`;
  const seen = `paused ${where}, ${describeEnd(trace)}; ${counted(heartbeats, 'heartbeat')} had arrived`;
  if (interval === undefined) return fail(heartbeats > 0 ? 'heartbeats_ignored' : 'read_timeout', seen);

  // With a read timeout about as long as the interval, a few heartbeats may arrive in time before one is late. A longer
  // limit that ignores heartbeats can look the same, so the silent stream's timeout is used to tell them apart.
  const nearInterval = lastSilence > interval * 0.9 && isCut(silent) && silent.longestSilence < interval * 1.5;
  const tooLate = heartbeats > 0 ? nearInterval : duration < interval + SLACK_MS + (trace.arrivals[0] ?? 0);
  const cause = tooLate ? 'read_timeout' : heartbeats > 0 ? 'heartbeats_ignored' : 'heartbeats_lost';
  return fail(cause, `${seen}, and the gateway's ${setting}`);
}

function describeSilence(trace: Trace, pauseMs: number): Finding {
  if (trace.reader.finished) return info(`a stream survives ${seconds(pauseMs)} of silence too`);
  if (!isCut(trace)) return skip(otherFault(trace)?.evidence ?? '');
  if (trace.gaveUp) return info(`a stream never resumes after ${seconds(pauseMs)} of silence: a hop forgets it`);
  return info(`the path cuts a stream after ${seconds(trace.longestSilence)} of silence`);
}
