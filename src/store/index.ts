import type { Logger } from '../core/observer.ts';
import type { Client } from '../core/settings.ts';
import { Limits, type Admission } from './limits.ts';
import { MemoryPins, type Pins } from './pins.ts';
import type { Link } from './redis/link.ts';

/** Clients' limits and pins. They are kept in this process, and with `redis` shared with other replicas too. */
export interface Store {
  readonly pins: Pins;
  readonly redis: Link | undefined;
  /** Applies a client's `requests_per_minute` and `max_streams`. Never rejects. */
  admit(client: Client, isStream: boolean): Promise<Admission>;
  /** Takes a place for one more follower of this client's streams, on this replica. */
  admitFollower(client: Client | undefined): Admission;
  close(): Promise<void>;
}

export async function openStore(redisUrl: string | undefined, log: Logger): Promise<Store> {
  const redis = redisUrl === undefined ? undefined : (await import('./redis/index.ts')).openRedis(redisUrl, log);
  const limits = new Limits(redis?.limits);
  return {
    pins: redis?.pins ?? new MemoryPins(),
    redis: redis?.link,
    admit: (client, isStream) => limits.admit(client, isStream),
    admitFollower: (client) => limits.admitFollower(client),
    close: async () => redis?.close(),
  };
}
