// Counts of outcomes and times in bounded space, for the status page and the report.
import { OUTCOMES, type Outcome } from './record.ts';

export type OutcomeCounts = Record<Outcome, number>;

export function noOutcomes(): OutcomeCounts {
  return Object.fromEntries(OUTCOMES.map((outcome) => [outcome, 0])) as OutcomeCounts;
}

export function addOutcomes(sum: OutcomeCounts, counts: OutcomeCounts): void {
  for (const outcome of OUTCOMES) sum[outcome] += counts[outcome];
}

export type TimeSummary = Record<'count' | 'p50' | 'p90' | 'p95' | 'p99' | 'max', number>;

/** Percentiles of whole milliseconds. Each is rounded to seven significant bits, which is within 1%. */
export class Percentiles {
  private readonly counts = new Map<number, number>();
  private max = 0;

  add(ms: number, count = 1): void {
    const step = 1 << Math.max(0, 25 - Math.clz32(ms));
    const rounded = Math.round(ms / step) * step;
    this.counts.set(rounded, (this.counts.get(rounded) ?? 0) + count);
    this.max = Math.max(this.max, ms);
  }

  merge(other: Percentiles): void {
    for (const [ms, count] of other.counts) this.add(Math.min(ms, other.max), count);
  }

  summary(): TimeSummary | null {
    const sorted = [...this.counts].sort(([a], [b]) => a - b);
    const count = sorted.reduce((sum, [, times]) => sum + times, 0);
    const at = (percent: number) => {
      let seen = 0;
      const [ms = 0] = sorted.find(([, times]) => (seen += times) * 100 >= percent * count) ?? [];
      return Math.min(ms, this.max);
    };
    return count === 0 ? null : { count, p50: at(50), p90: at(90), p95: at(95), p99: at(99), max: this.max };
  }
}
