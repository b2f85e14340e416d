// The primary as a worker uses it: where records go, and where limits and pins are kept.
import type { Logger, Observer } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Store } from '../store/index.ts';
import type { PrimaryCalls, WorkerCalls } from './calls.ts';
import type { Channel } from './channel.ts';

export type Primary = Channel<PrimaryCalls, WorkerCalls>;

/** A message for each record would cost more than the record. A killed worker loses those of this last moment. */
const BATCH_MS = 10;

export class PrimaryObserver implements Observer {
  readonly log: Logger;
  private readonly primary: Primary;
  private records: ExchangeRecord[] = [];
  private heartbeats = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(primary: Primary) {
    this.primary = primary;
    const at = (level: keyof Logger) => (fields: object, message: string) =>
      primary.tell('log', level, JSON.parse(JSON.stringify(fields, withErrors)) as object, message);
    this.log = { info: at('info'), warn: at('warn'), error: at('error') };
  }

  record(record: ExchangeRecord): void {
    this.records.push(record);
    this.timer ??= setTimeout(this.flush, BATCH_MS);
  }

  heartbeat(): void {
    this.heartbeats++;
    this.timer ??= setTimeout(this.flush, BATCH_MS);
  }

  readonly flush = (): void => {
    if (!this.timer) return;
    clearTimeout(this.timer);
    this.primary.tell('report', this.records, this.heartbeats);
    [this.records, this.heartbeats, this.timer] = [[], 0, undefined];
  };
}

function withErrors(_key: string, value: unknown): unknown {
  return value instanceof Error ? { message: value.message, stack: value.stack } : value;
}

/** Followers stay with the worker's own store, as the streams that they follow do. */
export function withPrimaryStore(own: Store, primary: Primary): Store {
  let lastLease = 0;
  return {
    ...own,
    async admit({ name, maxStreams, requestsPerMinute }, isStream) {
      let lease = isStream && maxStreams !== undefined ? ++lastLease : undefined;
      const refusal = await primary.ask('admit', { name, maxStreams, requestsPerMinute }, isStream, lease);
      const release = (): void => {
        if (lease !== undefined) primary.tell('release', lease);
        lease = undefined;
      };
      if (!refusal) return { release };
      release();
      return { refusal };
    },
    pins: {
      isEmpty: false,
      get: (key) => primary.ask('getPin', key),
      set: (key, pin, ttlMs) => primary.tell('setPin', key, pin, ttlMs),
    },
  };
}
