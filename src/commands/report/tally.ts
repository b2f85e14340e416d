import { Clusters } from './clusters.ts';
import type { Filter } from './filter.ts';
import { Group, Groups } from './groups.ts';
import { looksLikeRecord, readRecord, type LoggedExchange } from './records.ts';

const HOUR_MS = 3_600_000;
const MAX_HOURS = 2 * 366 * 24;

/** What `--json` prints. */
export type Report = ReturnType<Tally['report']>;

/** Sums up log lines in bounded space. */
export class Tally {
  readonly lines = { records: 0, rejoins: 0, before_since: 0, unmatched: 0, damaged: 0, other: 0 };
  readonly latest: LatestRequests;
  private readonly filter: Filter;
  private first = Infinity;
  private last = -Infinity;
  private readonly total = new Group();
  private readonly models = new Groups();
  /** Counts attempts, so that failover can't hide a failing upstream. */
  private readonly upstreams = new Groups();
  private readonly clients = new Groups();
  private readonly causes = new Groups();
  private readonly hours = new Groups(MAX_HOURS);
  private latestHour = { start: NaN, name: '' };
  private readonly clusters = new Clusters();
  private readonly rescues = {
    failover: { tried: 0, rescued: 0 },
    retry: { tried: 0, rescued: 0 },
    continuation: { tried: 0, rescued: 0 },
  };

  constructor(filter: Filter, listed: number) {
    this.filter = filter;
    this.latest = new LatestRequests(listed);
  }

  addLine(line: string): void {
    if (line.trim() === '') return;
    const early = this.filter.missOfLine(line);
    const reading = early ? (looksLikeRecord(line) ? early : 'other') : readRecord(line);
    const result = typeof reading === 'string' ? reading : (this.filter.missOf(reading) ?? reading);
    if (typeof result === 'string') this.lines[result]++;
    else this.add(result);
  }

  report() {
    const moment = (time: number) => (Number.isFinite(time) ? new Date(time).toISOString() : null);
    return {
      from: moment(this.first),
      to: moment(this.last),
      lines: this.lines,
      total: this.total.summary('all'),
      by_model: this.models.summaries(),
      by_upstream: this.upstreams.summaries(),
      by_client: this.clients.summaries(),
      by_hour: this.hours.summaries().sort((a, b) => (a.name < b.name ? -1 : 1)),
      causes: this.causes.summaries().map(({ name, count }) => ({ cause: name, count })),
      rescues: this.rescues,
      clusters: this.clusters.find(),
    };
  }

  private add(exchange: LoggedExchange): void {
    const { time, outcome, attempts, upstream } = exchange;
    this.clusters.add(exchange);
    this.latest.add(exchange);
    this.lines[exchange.rejoin ? 'rejoins' : 'records']++;
    // A rejoin repeats the outcome of an answer that has its own record.
    if (exchange.rejoin) return;
    this.first = Math.min(this.first, time ?? Infinity);
    this.last = Math.max(this.last, time ?? -Infinity);
    this.total.addOutcome(outcome).addTokens(exchange).addTimes(exchange);
    this.models.of(exchange.model).addOutcome(outcome).addTokens(exchange).addTimes(exchange);
    this.clients.of(exchange.client).addOutcome(outcome).addTokens(exchange);
    this.hours.of(this.hourOf(time)).addOutcome(outcome).addTokens(exchange);
    for (const { upstream, outcome, cause, status } of attempts) {
      this.upstreams.of(upstream).addOutcome(outcome);
      if (cause !== undefined) this.causes.of(cause === 'status' ? `HTTP ${status}` : cause).addOutcome(outcome);
    }
    if (upstream !== undefined) this.upstreams.of(upstream).addTokens(exchange).addTimes(exchange);
    if (attempts.length > 1) this.addRescue(exchange);
  }

  private addRescue({ attempts, outcome, continued }: LoggedExchange): void {
    const moved = attempts.some((attempt) => attempt.upstream !== attempts[0]?.upstream);
    const askedForRest = continued || attempts.some((attempt) => attempt.continuation);
    const rescue = this.rescues[askedForRest ? 'continuation' : moved ? 'failover' : 'retry'];
    rescue.tried++;
    if (outcome === 'complete') rescue.rescued++;
  }

  private hourOf(time: number | undefined): string | undefined {
    if (time === undefined) return undefined;
    const start = time - (time % HOUR_MS);
    if (start !== this.latestHour.start) {
      this.latestHour = { start, name: `${new Date(start).toISOString().slice(0, 16)}Z` };
    }
    return this.latestHour.name;
  }
}

/** Keeps the latest few, in whatever order the files come. */
class LatestRequests {
  private readonly limit: number;
  private kept: LoggedExchange[] = [];

  constructor(limit: number) {
    this.limit = limit;
  }

  add(exchange: LoggedExchange): void {
    if (this.limit > 0 && this.kept.push(exchange) > 2 * this.limit) this.kept = this.list();
  }

  /** The earliest first. */
  list(): LoggedExchange[] {
    return this.kept
      .toSorted((a, b) => (a.time ?? 0) - (b.time ?? 0))
      .slice(Math.max(0, this.kept.length - this.limit));
  }
}
