import { noOutcomes } from '../core/counts.ts';
import type { Vitals } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import { History } from './history.ts';

const LIVE_SHOWN = 50;
/** Each kind has its own limit. Refusals and rescues can be many, and must not push real failures off the page. */
const RECENT_SHOWN = { failed: 25, rescued: 10, refused: 5 };
const MAX_TEXT = 500;

export type RecentFailure = ExchangeRecord & { time: number };

/** Everything on the status page. Times are milliseconds since 1970. */
export type Status = ReturnType<StatusBoard['read']>;

/** As text, since a record's strings may be slices that would keep a whole request body alive. */
interface StoredRecord {
  time: number;
  json: string;
}

/** Remembers what the status page shows. */
export class StatusBoard {
  private readonly startedAt: number;
  private readonly history = new History();
  private readonly recent: Record<keyof typeof RECENT_SHOWN, StoredRecord[]> = { failed: [], rescued: [], refused: [] };

  constructor(now: number) {
    this.startedAt = now;
  }

  add(record: ExchangeRecord, now: number): void {
    // A rejoin repeats the outcome of an answer that has its own record.
    if (record.follows !== undefined) return;
    this.history.add(record, now);
    const { outcome, attempts } = record;
    if ((outcome === 'complete' || outcome === 'client_gone') && attempts.length <= 1) return;
    const kind = outcome === 'rejected' ? 'refused' : outcome === 'complete' ? 'rescued' : 'failed';
    const kept = this.recent[kind];
    if (kept.unshift({ time: now, json: JSON.stringify(record) }) > RECENT_SHOWN[kind]) kept.pop();
  }

  read(vitals: Vitals, droppedLines: number, now: number) {
    const { attempts, ...history } = this.history.view(now, now - this.startedAt);
    return {
      now,
      started_at: this.startedAt,
      active_streams: vitals.activeStreams(),
      active_requests: vitals.activeExchanges(),
      buffered_bytes: vitals.bufferedBytes(),
      dropped_log_lines: droppedLines,
      ...history,
      live: excerpt(vitals.liveExchanges(LIVE_SHOWN)),
      upstreams: vitals
        .upstreams()
        .map((health) => ({ ...excerpt(health), attempts: attempts.get(health.name) ?? noOutcomes() })),
      /** Exchanges that failed or had a failed attempt, newest first. */
      failures: Object.values(this.recent)
        .flat()
        .sort((a, b) => b.time - a.time)
        .map(({ time, json }) => ({ time, ...excerpt(JSON.parse(json) as ExchangeRecord) })),
    };
  }
}

/** A copy with long text cut short. Samples may quote a prompt, so they stay in the log. */
function excerpt<Data>(data: Data): Data {
  const shorten = (key: string, value: unknown) => {
    if (key === 'sample') return undefined;
    return typeof value === 'string' && value.length > MAX_TEXT ? `${value.slice(0, MAX_TEXT)}…` : value;
  };
  return JSON.parse(JSON.stringify(data, shorten)) as Data;
}
