import type { Logger, Observer } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Primary } from './calls.ts';

/** A message for each record would cost more than the record. A killed worker loses those of this last moment. */
const BATCH_MS = 10;

/** A worker's observer: it sends all to the primary's. */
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
