import { setImmediate as nextTurn } from 'node:timers/promises';
import type { LiveExchange, Vitals } from '../core/observer.ts';
import type { AttemptRecord, ExchangeRecord } from '../core/record.ts';
import { matcher } from '../core/search.ts';
import { endingOf, problemOf, wasCut, type Ending } from './endings.ts';
import { History } from './history.ts';
import { RecentRecords, type TimedRecord } from './recent.ts';
import { Trends } from './trends.ts';

const LIVE_READ = 1000;
const LIVE_SHOWN = 50;
const FOUND_SHOWN = 50;
/** A stream that has sent nothing for this long goes to the top of the list. */
const LONG_SILENCE_MS = 30_000;
/** How far from the time that is searched for a request may have run. */
const ABOUT_MS = 15 * 60_000;
const MAX_TEXT = 500;

/** Each kind has its own room. Whole answers, refusals and rescues can be many, and must not push out real failures. */
const KINDS = {
  plain: { pages: 64, listed: 0 },
  failed: { pages: 32, listed: 25 },
  rescued: { pages: 24, listed: 10 },
  refused: { pages: 8, listed: 5 },
};
type Kind = keyof typeof KINDS;

/** Words of a search that stand for no single field. */
const KEYWORDS = new Map<string, (record: ExchangeRecord) => boolean>([
  ['cut', wasCut],
  ['rescued', (record) => problemOf(record) === 'rescued' && record.outcome === 'complete'],
  ['continued', (record) => endingOf(record) === 'continued'],
  ['problems', (record) => problemOf(record) !== undefined],
]);
/** More words than this are a pasted message, in which none is a keyword. */
const MOST_WORDS = 5;

export type ShownRecord = TimedRecord & { ending: Ending; cut: boolean };

/** Everything on the status page. Times are milliseconds since 1970. */
export type Status = ReturnType<StatusBoard['read']>;

/** One request by its exact `id`, or all that match `text` and ran about the time `at`. */
export interface Query {
  id?: string;
  text?: string;
  at?: number;
}

export interface Found {
  now: number;
  live: LiveExchange[];
  /** The newest, or the nearest to `at`, of `count` in all. */
  records: ShownRecord[];
  count: number;
  /** Every record since this time is still in memory. */
  kept_since: number;
}

/** Remembers what the status page shows. */
export class StatusBoard {
  private readonly startedAt: number;
  private readonly history = new History();
  private readonly trends = new Trends();
  private readonly recent = new Map<Kind, RecentRecords>();

  constructor(now: number) {
    this.startedAt = now;
  }

  add(record: ExchangeRecord, now: number, json = JSON.stringify(record)): void {
    // A rejoin repeats the outcome of an answer that has its own record.
    const isRejoin = record.follows !== undefined;
    const kind = (!isRejoin && problemOf(record)) || 'plain';
    const hasSample = record.attempts.some(({ sample }) => sample !== undefined);
    this.recordsOf(kind).add(hasSample ? JSON.stringify(excerpt(record)) : json, now);
    if (isRejoin) return;
    this.history.add(record, now);
    this.trends.add(record, now);
  }

  read(vitals: Vitals, droppedLines: number, now: number) {
    const { trends } = this;
    const live = vitals.liveExchanges(LIVE_READ);
    const isSilent = ({ stream, silence_ms }: LiveExchange) => stream && silence_ms >= LONG_SILENCE_MS;
    const silent = live.filter(isSilent);
    return {
      now,
      started_at: this.startedAt,
      active_streams: vitals.activeStreams(),
      active_requests: vitals.activeExchanges(),
      silent_streams: silent.length,
      buffered_bytes: vitals.bufferedBytes(),
      dropped_log_lines: droppedLines,
      ...this.history.view(now, now - this.startedAt),
      live: excerpt([...silent, ...live.filter((each) => !isSilent(each))].slice(0, LIVE_SHOWN)),
      answers: trends.ofAnswers(now),
      upstreams: vitals.upstreams().map((health) => ({ ...excerpt(health), ...trends.ofUpstream(health.name, now) })),
      pairs: trends.ofPairs(now),
      /** Exchanges that failed or had a failed attempt, newest first. */
      failures: [...this.recent]
        .flatMap(([kind, records]) => records.newest(KINDS[kind].listed))
        .sort((a, b) => b.time - a.time)
        .map(shown),
    };
  }

  async find({ id, text = '', at }: Query, vitals: Vitals, now: number): Promise<Found> {
    const words = text.trim().split(/\s+/);
    const keywordOf = (word: string) => (words.length <= MOST_WORDS ? KEYWORDS.get(word.toLowerCase()) : undefined);
    const keywords = words.flatMap((word) => keywordOf(word) ?? []);
    const hasText = matcher({ text: words.filter((word) => !keywordOf(word)).join(' ') });
    const matches = (exchange: LiveExchange | ExchangeRecord) =>
      id === undefined ? hasText(exchange) : exchange.request_id === id;
    const distance = (end: number, duration: number) =>
      at === undefined ? 0 : Math.max(0, at - end, end - duration - at);
    const distanceOf = ({ time, duration_ms }: TimedRecord) => distance(time, duration_ms);

    const live = vitals
      .liveExchanges(keywords.length > 0 ? 0 : LIVE_READ)
      .filter((exchange) => matches(exchange) && distance(now, exchange.age_ms) <= ABOUT_MS);
    const found = { now, live: excerpt(live.slice(0, LIVE_SHOWN)), count: 0, kept_since: this.keptSince() };
    let best: TimedRecord[] = [];
    for (const page of [...this.recent.values()].flatMap(({ pages }) => pages)) {
      if (id !== undefined && !page.includes(id)) continue;
      const more = page
        .records()
        .filter((record) => distanceOf(record) <= ABOUT_MS && keywords.every((has) => has(record)) && matches(record));
      found.count += more.length;
      best = [...best, ...more].sort((a, b) => distanceOf(a) - distanceOf(b) || b.time - a.time).slice(0, FOUND_SHOWN);
      // Streams share this thread.
      await nextTurn();
    }
    return { ...found, records: best.sort((a, b) => b.time - a.time).map(shown) };
  }

  private recordsOf(kind: Kind): RecentRecords {
    return this.recent.getOrInsertComputed(kind, () => new RecentRecords(KINDS[kind].pages));
  }

  private keptSince(): number {
    const full = [...this.recent].filter(([kind, { pages }]) => pages.length === KINDS[kind].pages);
    return Math.max(this.startedAt, ...full.map(([, { pages }]) => pages.at(-1)?.records().at(-1)?.time ?? 0));
  }
}

function shown(record: TimedRecord): ShownRecord {
  return { ...excerpt(record), ending: endingOf(record), cut: wasCut(record) };
}

/** A copy with long text cut short. What `log.samples` adds may quote a prompt, so it stays in the log. */
function excerpt<Data>(data: Data): Data {
  const shorten = (key: string, value: unknown) => {
    if (key === 'attempts') return (value as AttemptRecord[]).map(withoutUpstreamWords);
    return typeof value === 'string' && value.length > MAX_TEXT ? `${value.slice(0, MAX_TEXT)}…` : value;
  };
  return JSON.parse(JSON.stringify(data, shorten)) as Data;
}

function withoutUpstreamWords(attempt: AttemptRecord): AttemptRecord {
  const { cause, error } = attempt;
  const isStated = error && (cause === 'status' || cause === 'error_event');
  return {
    ...attempt,
    error: isStated ? { ...error, message: undefined } : error,
    body_start: undefined,
    sample: undefined,
  };
}
