import { addOutcomes, noOutcomes, Percentiles } from '../core/counts.ts';
import type { ExchangeRecord } from '../core/record.ts';
import { endingOf, wasCut } from './endings.ts';

const HOUR_MS = 3_600_000;
const SLOT_MS = 5000;
const STEPS = 60;
/** A gateway that has just started shows its first minutes in detail. */
const STEP_SIZES_MS = [5000, 10_000, 30_000];

export type Period = ReturnType<Slot['period']>;

class Slot {
  private readonly outcomes = noOutcomes();
  private readonly firstOutput = new Percentiles();
  /** Whole answers that followed a failed attempt. */
  private rescued = 0;
  /** Answers that were cut, by what became of them. */
  private readonly cut = { lost: 0, rescued: 0, continued: 0 };

  add(record: ExchangeRecord): void {
    const { outcome, stream, first_output_ms } = record;
    const ending = endingOf(record);
    const repair = ending === 'rescued' || ending === 'continued' ? ending : undefined;
    this.outcomes[outcome]++;
    if (repair) this.rescued++;
    if (wasCut(record)) this.cut[repair ?? 'lost']++;
    if (stream && first_output_ms !== null) this.firstOutput.add(first_output_ms);
  }

  merge(other: Slot): void {
    addOutcomes(this.outcomes, other.outcomes);
    this.rescued += other.rescued;
    for (const fate of ['lost', 'rescued', 'continued'] as const) this.cut[fate] += other.cut[fate];
    this.firstOutput.merge(other.firstOutput);
  }

  period() {
    const times = this.firstOutput.summary();
    const first_output_ms = times && { p50: times.p50, p95: times.p95 };
    return { outcomes: this.outcomes, rescued: this.rescued, cut: this.cut, first_output_ms };
  }
}

/** The last hour of exchanges, in constant space. */
export class History {
  /** By the time at which each begins. */
  private readonly slots = new Map<number, Slot>();

  add(record: ExchangeRecord, now: number): void {
    const start = now - (now % SLOT_MS);
    if (!this.slots.has(start)) {
      for (const time of this.slots.keys()) if (Math.abs(start - time) > HOUR_MS) this.slots.delete(time);
    }
    this.slots.getOrInsertComputed(start, () => new Slot()).add(record);
  }

  /** Equal steps, oldest first, each with the time of its start. `age` is how long the gateway has run. */
  view(now: number, age: number) {
    const step_ms = STEP_SIZES_MS.find((size) => age < size * (STEPS - 1)) ?? HOUR_MS / STEPS;
    const first = now - (now % step_ms) - (STEPS - 1) * step_ms;
    const steps = Array.from({ length: STEPS }, () => new Slot());
    for (const [time, slot] of this.slots) steps[Math.floor((time - first) / step_ms)]?.merge(slot);
    const total = new Slot();
    for (const step of steps) total.merge(step);
    return {
      step_ms,
      steps: steps.map((step, index) => ({ time: first + index * step_ms, ...step.period() })),
      total: total.period(),
    };
  }
}
