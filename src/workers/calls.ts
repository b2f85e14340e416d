// All that the primary and a worker can ask of each other.
import type { Socket } from 'node:net';
import type { ApiError } from '../core/errors.ts';
import type { Logger } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import type { LimitedClient } from '../store/limits.ts';
import type { Reading } from './vitals.ts';

export interface PrimaryCalls {
  /** The worker can now hear calls. */
  loaded(): void;
  report(records: ExchangeRecord[], heartbeats: number): void;
  log(level: keyof Logger, fields: object, message: string): void;
  /** Gives the refusal, if there is one. A lease that has a number lasts until `release`, or the worker's death. */
  admit(client: LimitedClient, isStream: boolean, lease?: number): Promise<ApiError | undefined>;
  release(lease: number): void;
  getPin(key: string): Promise<string | undefined>;
  setPin(key: string, pin: string, ttlMs: number): void;
}

export interface WorkerCalls {
  /** Gives what is wrong with the settings, which is nothing once the worker is ready. */
  start(settings: Settings): Promise<readonly string[]>;
  /** False if the socket did not arrive, as when the worker has no descriptor left. */
  serve(socket?: Socket): boolean;
  reload(settings: Settings): Promise<void>;
  readVitals(): Reading;
  /** Resolves after the last report. */
  drain(grace: number): Promise<void>;
}
