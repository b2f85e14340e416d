import { detach } from '../../core/bytes.ts';
import { addOutcomes, noOutcomes, Percentiles } from '../../core/counts.ts';
import type { Outcome } from '../../core/record.ts';
import type { LoggedExchange } from './records.ts';

const MAX_NAME = 200;

export type GroupSummary = ReturnType<Group['summary']>;

/** The sums of some exchanges, or of some attempts. */
export class Group {
  count = 0;
  private readonly outcomes = noOutcomes();
  private inputTokens = 0;
  private outputTokens = 0;
  private cachedTokens = 0;
  private reasoningTokens = 0;
  private readonly firstOutput = new Percentiles();
  private readonly maxGap = new Percentiles();

  addOutcome(outcome: Outcome): this {
    this.outcomes[outcome]++;
    this.count++;
    return this;
  }

  addTokens({ inputTokens, outputTokens, cachedTokens, reasoningTokens }: LoggedExchange): this {
    this.inputTokens += inputTokens;
    this.outputTokens += outputTokens;
    this.cachedTokens += cachedTokens;
    this.reasoningTokens += reasoningTokens;
    return this;
  }

  addTimes({ firstOutputMs, maxGapMs }: LoggedExchange): void {
    if (firstOutputMs !== undefined) this.firstOutput.add(firstOutputMs);
    if (maxGapMs !== undefined) this.maxGap.add(maxGapMs);
  }

  /** Adds another group's counts, though not its times. */
  merge(other: Group): void {
    addOutcomes(this.outcomes, other.outcomes);
    this.count += other.count;
    this.inputTokens += other.inputTokens;
    this.outputTokens += other.outputTokens;
    this.cachedTokens += other.cachedTokens;
    this.reasoningTokens += other.reasoningTokens;
  }

  summary(name: string) {
    const { count, outcomes } = this;
    const judged = count - outcomes.rejected - outcomes.client_gone;
    const rate = (outcome: Outcome) => (judged > 0 ? outcomes[outcome] / judged : null);
    return {
      name,
      count,
      outcomes,
      rates: { cut: rate('truncated'), empty: rate('empty'), timeout: rate('timeout'), error: rate('upstream_error') },
      input_tokens: this.inputTokens,
      output_tokens: this.outputTokens,
      cached_tokens: this.cachedTokens,
      reasoning_tokens: this.reasoningTokens,
      first_output_ms: this.firstOutput.summary(),
      max_gap_ms: this.maxGap.summary(),
    };
  }
}

/**
 * Groups by name. Clients choose some of these names, so there is a cap: when it is reached, the smaller half is
 * folded into one group. The totals stay exact, and a busy name gets a group however late it first appears.
 */
export class Groups {
  private groups = new Map<string, Group>();
  private readonly folded = new Group();
  private readonly limit: number;

  constructor(limit = 2000) {
    this.limit = limit;
  }

  of(fullName = '(none)'): Group {
    const name = fullName.length > MAX_NAME ? detach(`${fullName.slice(0, MAX_NAME)}…`) : fullName;
    if (this.groups.size >= this.limit && !this.groups.has(name)) this.fold();
    return this.groups.getOrInsertComputed(name, () => new Group());
  }

  /** The largest first, and what was folded last. */
  summaries(): GroupSummary[] {
    const named = [...this.groups].sort(([a, one], [b, other]) => other.count - one.count || (a < b ? -1 : 1));
    if (this.folded.count > 0) named.push(['(other)', this.folded]);
    return named.map(([name, group]) => group.summary(name));
  }

  private fold(): void {
    const ranked = [...this.groups].sort(([, one], [, other]) => other.count - one.count);
    for (const [, group] of ranked.splice(this.limit / 2)) this.folded.merge(group);
    this.groups = new Map(ranked);
  }
}
