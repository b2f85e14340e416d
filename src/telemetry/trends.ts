// Which upstreams and models are failing, and since when.
import { detach } from '../core/bytes.ts';
import type { AttemptRecord, ExchangeRecord } from '../core/record.ts';

const MINUTE_MS = 60_000;
const MINUTES_KEPT = 60;
/** Something is failing if this share of its last few minutes failed, and at least this many times. */
const FAILING = { minutes: 5, share: 0.1, times: 3 };
/** It has recovered once its run of whole answers would be this unlikely, had it gone on failing as it did. */
const RECOVERY_ODDS = 0.01;
export const MAX_PAIRS = 200;
const BAD_REQUESTS = new Set(['bad_request', 'context_overflow', 'moderation', 'no_such_model', 'not_implemented']);

interface Minute {
  count: number;
  failed: number;
  firstFailedAt: number;
}

export type TrendSummary = ReturnType<Trend['summary']>;

/** The last hour of successes and failures, by the minute. */
class Trend {
  /** By the number of each minute, oldest first. */
  private readonly minutes = new Map<number, Minute>();
  private wholeRun = 0;
  /** The first of the failures that no whole answer has followed. */
  private failedSince: number | null = null;
  private lastFailure: { time: number; reason: string } | null = null;
  count = 0;

  add(failure: string | undefined, now: number): void {
    const number = Math.floor(now / MINUTE_MS);
    if (!this.minutes.has(number)) this.forget(now);
    const minute = this.minutes.getOrInsert(number, { count: 0, failed: 0, firstFailedAt: now });
    minute.count++;
    this.count++;
    this.wholeRun = failure === undefined ? this.wholeRun + 1 : 0;
    this.failedSince = failure === undefined ? null : (this.failedSince ?? now);
    if (failure === undefined) return;
    if (minute.failed++ === 0) minute.firstFailedAt = now;
    this.lastFailure = { time: now, reason: failure };
  }

  forget(now: number): void {
    for (const [number, { count }] of this.minutes) {
      if (Math.abs(Math.floor(now / MINUTE_MS) - number) < MINUTES_KEPT) continue;
      this.minutes.delete(number);
      this.count -= count;
    }
  }

  summary(now: number) {
    const first = Math.floor(now / MINUTE_MS) - MINUTES_KEPT + 1;
    const hour = Array.from({ length: MINUTES_KEPT }, (_, index) => this.minutes.get(first + index));
    const recent = sumOf(hour.slice(-FAILING.minutes));
    const share = recent.failed / recent.count;
    const hasRecovered = (1 - share) ** this.wholeRun < RECOVERY_ODDS;
    const isFailing = recent.failed >= FAILING.times && share >= FAILING.share && !hasRecovered;
    return {
      ...sumOf(hour),
      /** Present while it is failing, with the counts since then. */
      failing: isFailing ? worstStretch(hour) : null,
      last_failure: this.lastFailure,
      all_failed_since: this.failedSince,
      /** The share that failed in each minute, oldest first. */
      minutes: hour.map((minute) => (minute ? Number((minute.failed / minute.count).toPrecision(2)) : null)),
    };
  }
}

function sumOf(minutes: (Minute | undefined)[]): { count: number; failed: number } {
  const sum = (field: keyof Minute) => minutes.reduce((total, minute) => total + (minute?.[field] ?? 0), 0);
  return { count: sum('count'), failed: sum('failed') };
}

/** The stretch up to now that has the most failures beyond the failing share. A stray earlier one does not move it. */
function worstStretch(hour: (Minute | undefined)[]) {
  const excess = ({ count, failed }: ReturnType<typeof sumOf>) => failed - FAILING.share * count;
  return hour
    .flatMap((minute, index) => (minute?.failed ? { since: minute.firstFailedAt, ...sumOf(hour.slice(index)) } : []))
    .reduce((worst, each) => (excess(each) > excess(worst) ? each : worst));
}

/** A trend for what clients got, one for each upstream, and one for each model on each upstream. */
export class Trends {
  private readonly answers = new Trend();
  private readonly upstreams = new Map<string, Trend>();
  private readonly pairs = new Map<string, { upstream: string; model: string; trend: Trend }>();

  add({ attempts, model, outcome, status, error }: ExchangeRecord, now: number): void {
    const last = attempts.at(-1);
    const judged = last && isBadRequest(last) ? attempts.filter((attempt) => !isBadRequest(attempt)) : attempts;
    const isOurFault = outcome === 'rejected' && status >= 500;
    if (isOurFault || (isJudged(outcome) && judged.length > 0)) {
      this.answers.add(outcome === 'complete' ? undefined : (last?.error?.reason ?? error ?? outcome), now);
    }
    for (const { upstream, outcome, cause, error } of judged) {
      if (!isJudged(outcome) || cause === 'stale_connection') continue;
      const failure = outcome === 'complete' ? undefined : (error?.reason ?? outcome);
      this.upstreams.getOrInsertComputed(upstream, () => new Trend()).add(failure, now);
      if (model !== null) this.pair(upstream, model, now).add(failure, now);
    }
  }

  ofAnswers(now: number): TrendSummary {
    return this.answers.summary(now);
  }

  ofUpstream(name: string, now: number): TrendSummary {
    return (this.upstreams.get(name) ?? new Trend()).summary(now);
  }

  ofPairs(now: number) {
    return Array.from(this.pairs.values(), ({ trend, ...names }) => ({ ...names, ...trend.summary(now) })).filter(
      ({ count }) => count > 0,
    );
  }

  /** Made-up model names must not push out a real one, so the least used gives way. */
  private pair(upstream: string, model: string, now: number): Trend {
    const key = `${upstream}\n${model}`;
    const known = this.pairs.get(key);
    if (known) return known.trend;
    if (this.pairs.size >= MAX_PAIRS) {
      for (const { trend } of this.pairs.values()) trend.forget(now);
      const [least] = this.pairs.entries().reduce((a, b) => (b[1].trend.count < a[1].trend.count ? b : a));
      this.pairs.delete(least);
    }
    // A record's string may be a slice that keeps a whole request body alive.
    return this.pairs.getOrInsert(detach(key), { upstream, model: detach(model), trend: new Trend() }).trend;
  }
}

/** Refusals, departures and shutdowns say nothing about an upstream. */
function isJudged(outcome: ExchangeRecord['outcome']): boolean {
  return outcome !== 'rejected' && outcome !== 'client_gone' && outcome !== 'shutdown';
}

/** One client's mistakes must not make an upstream look broken. */
function isBadRequest({ error }: AttemptRecord): boolean {
  return BAD_REQUESTS.has(error?.reason ?? '');
}
