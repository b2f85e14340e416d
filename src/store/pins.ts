import { LRUCache } from 'lru-cache';
import { PREFIX, type RedisConnection } from './redis.ts';

const MOST_PINS = 100_000;

export type PinStore = Pick<Pins, 'isEmpty' | 'get' | 'set'>;

/** Which upstream holds the provider's state for a response or a conversation. Keys arrive hashed. */
export class Pins {
  private readonly redis: RedisConnection | undefined;
  /** Made on first use, since it allocates for its full size. */
  private cache: LRUCache<string, string> | undefined;
  private lastExpiry = -Infinity;

  constructor(redis?: RedisConnection) {
    this.redis = redis;
  }

  /** True only when a look-up is sure to find nothing. */
  get isEmpty(): boolean {
    return !this.redis?.isAnswering && performance.now() > this.lastExpiry;
  }

  /** Redis comes first, since another replica may have moved the pin. */
  get(key: string): string | undefined | Promise<string | undefined> {
    if (!this.redis) return this.cache?.get(key);
    return this.redis.ask((client) => client.get(`${PREFIX}pin:${key}`)).then((pin) => pin ?? this.cache?.get(key));
  }

  set(key: string, pin: string, ttlMs: number): void {
    this.cache ??= new LRUCache({ max: MOST_PINS });
    this.cache.set(key, pin, { ttl: ttlMs });
    this.lastExpiry = Math.max(this.lastExpiry, performance.now() + ttlMs);
    void this.redis?.send((client) => client.set(`${PREFIX}pin:${key}`, pin, 'PX', Math.ceil(ttlMs)));
  }
}
