// All that the primary and a worker can ask of each other.
import type { Socket } from 'node:net';
import type { ApiError } from '../core/errors.ts';
import type { Logger } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import type { SlotChoice } from '../core/slots.ts';
import type { LimitedClient } from '../store/limits.ts';
import type { Channel } from './channel.ts';
import type { Reading } from './vitals.ts';

/** The primary as a worker sees it. */
export type Primary = Channel<PrimaryCalls, WorkerCalls>;

export interface PrimaryCalls extends StoreCalls {
  /** The worker can now hear calls. */
  loaded(): void;
  report(records: ExchangeRecord[], heartbeats: number): void;
  log(level: keyof Logger, fields: object, message: string): void;
}

/** What a worker takes under a `lease` number lasts until `release`, or the worker's death. */
export interface StoreCalls {
  /** Gives the refusal, if there is one. */
  admit(client: LimitedClient, isStream: boolean, lease?: number): Promise<ApiError | undefined>;
  /** Gives the name of the upstream, or nothing if the lease is released while it waits. */
  takeSlot(choices: readonly SlotChoice[], queue: 'fresh' | 'again', lease: number): Promise<string | undefined>;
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
  /** Resolves once it has acted on what its sockets have received. */
  catchUp(): Promise<void>;
  readVitals(): Reading;
  readMetrics(number: number): Promise<object[]>;
  /** Resolves after the last report. */
  drain(grace: number): Promise<void>;
}
