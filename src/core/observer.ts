import type { AttemptRecord, ExchangeIdentity, ExchangeRecord } from './record.ts';

export interface Logger {
  info(fields: object, message: string): void;
  warn(fields: object, message: string): void;
  error(fields: object, message: string): void;
}

/** Where the serving layers report. */
export interface Observer {
  readonly log: Logger;
  /** Called exactly once for each exchange. */
  record(record: ExchangeRecord): void;
  heartbeat(): void;
}

export type Phase = 'holding' | 'waiting' | 'flowing' | 'ended';

export interface LiveExchange extends ExchangeIdentity {
  phase: Phase;
  upstream: string | null;
  age_ms: number;
  chars: number;
  /** How long the attempt in progress has sent no byte, and no output. */
  silence_ms: number;
  pause_ms: number;
  /** Those that have ended. */
  attempts: AttemptRecord[];
}

export interface HealthState {
  /** `unknown`: it has not answered yet, or has had no traffic since it failed. */
  state: 'up' | 'down' | 'unknown';
  /** When it came up or failed, in epoch milliseconds; null before either. */
  since: number | null;
  /** The `reason` of the failure behind the state, as in the log; null if there is none. */
  reason: string | null;
}

export interface UpstreamHealth extends HealthState {
  name: string;
  /** False only while its state is `down`. */
  up: boolean;
  /** The models whose breaker is open, by name and with their state. */
  open_models: string[];
  models: (HealthState & { model: string })[];
}

/** The gateway's present state, read on demand by a scrape or the status page. */
export interface Vitals {
  /** Exchanges in progress, streaming or not. */
  activeExchanges(): number;
  activeStreams(): number;
  /** The oldest exchanges in progress. */
  liveExchanges(limit: number): LiveExchange[];
  upstreams(): UpstreamHealth[];
  bufferedBytes(): number;
  /** Null without `redis`. */
  redisUp(): boolean | null;
  /** With `workers`: the metrics of each one's process. */
  workerMetrics?(): Promise<object[][]>;
}
