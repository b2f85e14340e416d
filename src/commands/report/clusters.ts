// Finds times at which many cuts fall together. Faults come at any time, but a hop's timeout always at the same one.
import type { Outcome } from '../../core/record.ts';
import type { LoggedExchange } from './records.ts';

/** A bin is 0.5% of the time plus this, since timers are imprecise: 30 ms wide at 1 s, and 0.3 s wide at 60 s. */
const SLACK_MS = 5000;
const BIN_GROWTH = Math.log(1.005);
/**
 * Widths are in bins. Ordinary cuts are dense near zero, where nobody sets a timeout. The wide window is for long
 * timers that start a second or two apart from ours.
 */
const WINDOWS = [
  { width: 4, fromMs: 500, fewest: 3 },
  { width: 12, fromMs: 10_000, fewest: 7 },
];
/** A cluster holds its window's `fewest` cuts, plus this many times what is usual there. */
const TIMES_USUAL = 5;
/** What is usual is the mean of this many windows, on the side that has more cuts. */
const SIDE = 5;
const MAX_UPSTREAMS = 100;
/** What a proxy answers when its own timer runs out; 524 is Cloudflare's. */
const HOP_STATUSES = [408, 502, 504, 524];

/** A histogram of the times at which cuts came. */
export class CutTimes {
  private readonly bins = new Map<number, { count: number; sum: number }>();
  private total = 0;

  add(ms: number | undefined): void {
    if (ms === undefined) return;
    const bin = this.bins.getOrInsert(Math.floor(Math.log1p(ms / SLACK_MS) / BIN_GROWTH), { count: 0, sum: 0 });
    bin.count++;
    bin.sum += ms;
    this.total++;
  }

  peaks(): { at_ms: number; count: number; out_of: number }[] {
    const windows = WINDOWS.flatMap(({ width, fromMs, fewest }) =>
      [...this.bins.keys()].flatMap((start) => {
        const { count, sum } = this.within(start, width);
        const sides = [start - SIDE * width, start + width].map((from) => this.within(from, SIDE * width).count);
        const excess = count - (TIMES_USUAL * Math.max(...sides)) / SIDE;
        return excess >= fewest && sum / count >= fromMs ? [{ start, width, count, sum, excess }] : [];
      }),
    );
    // Many windows cover each peak, and the one that stands out most is kept.
    const chosen: typeof windows = [];
    for (const window of windows.sort((a, b) => b.excess - a.excess)) {
      const near = chosen.some(({ start, width }) => Math.abs(start - window.start) < width + window.width);
      if (!near) chosen.push(window);
    }
    return chosen.map(({ count, sum }) => ({ at_ms: Math.round(sum / count), count, out_of: this.total }));
  }

  private within(start: number, width: number): { count: number; sum: number } {
    const found = { count: 0, sum: 0 };
    for (let index = start; index < start + width; index++) {
      const bin = this.bins.get(index);
      found.count += bin?.count ?? 0;
      found.sum += bin?.sum ?? 0;
    }
    return found;
  }
}

export type Cluster = ReturnType<CutTimes['peaks']>[number] & {
  /** Whether the hop lies between the clients and the gateway, or between the gateway and `upstream`. */
  side: 'client' | 'upstream';
  upstream: string | null;
  measure: 'silence' | 'duration';
};

/** The times of cuts on each upstream, and of clients' departures. */
export class Clusters {
  /** By upstream; null is the clients' side. */
  private readonly times = new Map<string | null, Record<Cluster['measure'], CutTimes>>();

  add({ outcome, upstream, attempts, silenceMs, durationMs, rejoin }: LoggedExchange): void {
    if (outcome === 'client_gone') {
      this.timesOf(null)?.silence.add(silenceMs);
      this.timesOf(null)?.duration.add(durationMs);
    }
    // A rejoin repeats the cut of an answer that has its own record.
    if (rejoin) return;
    if (isCut(outcome)) this.timesOf(upstream ?? attempts.at(-1)?.upstream)?.silence.add(silenceMs);
    // A hop's timer starts with each attempt, and failover may have hidden the cut from the client.
    for (const { upstream, outcome, cause, status = 0, durationMs } of attempts) {
      const byHop = isCut(outcome) || cause === 'unreachable' || (cause === 'status' && HOP_STATUSES.includes(status));
      if (byHop && cause !== 'blank') this.timesOf(upstream)?.duration.add(durationMs);
    }
  }

  find(): Cluster[] {
    const found = [...this.times].flatMap(([upstream, times]) =>
      (['silence', 'duration'] as const).flatMap((measure) =>
        times[measure]
          .peaks()
          .map((peak): Cluster => ({ side: upstream === null ? 'client' : 'upstream', upstream, measure, ...peak })),
      ),
    );
    return found
      .filter((cluster) => !found.some((other) => isSameTimer(cluster, other)))
      .sort((a, b) => b.count - a.count);
  }

  private timesOf(upstream: string | null | undefined) {
    if (upstream === undefined) return undefined;
    if (upstream !== null && this.times.size >= MAX_UPSTREAMS) return this.times.get(upstream);
    return this.times.getOrInsertComputed(upstream, () => ({ silence: new CutTimes(), duration: new CutTimes() }));
  }
}

/** One timer can show as a cluster of silences and as one of durations. Only the larger is reported. */
function isSameTimer(cluster: Cluster, of: Cluster): boolean {
  if (cluster.upstream !== of.upstream || cluster.measure === of.measure || cluster.count >= of.count) return false;
  const [silence, duration] = cluster.measure === 'silence' ? [cluster, of] : [of, cluster];
  return silence.at_ms <= duration.at_ms * 1.01 && duration.at_ms <= silence.at_ms * 1.25;
}

/** A `timeout` is left out: it comes from the gateway's own timeouts, and its cause names which. */
function isCut(outcome: Outcome): boolean {
  return outcome === 'truncated' || outcome === 'empty';
}
