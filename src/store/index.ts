import type { Logger } from '../core/observer.ts';
import { Slots } from '../core/slots.ts';
import { Limits } from './limits.ts';
import { Pins, type PinStore } from './pins.ts';
import { RedisConnection } from './redis.ts';

/** Clients' limits and pins. They are kept in this process, and with `redis` shared with other replicas too. */
export interface Store extends Pick<Limits, 'admit' | 'admitFollower'> {
  readonly pins: PinStore;
  /** Never shared through Redis. */
  readonly slots: Pick<Slots, 'take'>;
  readonly redis: RedisConnection | undefined;
  close(): Promise<void>;
}

export async function openStore(redisUrl: string | undefined, log: Logger): Promise<Store> {
  const redis = redisUrl === undefined ? undefined : await RedisConnection.open(redisUrl, log);
  const limits = new Limits(redis);
  return {
    pins: new Pins(redis),
    slots: new Slots(),
    redis,
    admit: (client, isStream, catchUp) => limits.admit(client, isStream, catchUp),
    admitFollower: (client) => limits.admitFollower(client),
    close: async () => redis?.close(),
  };
}
