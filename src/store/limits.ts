import { randomUUID } from 'node:crypto';
import type { RateLimiterMemory, RateLimiterRedis, RateLimiterRes } from 'rate-limiter-flexible';
import { gatewayError, type ApiError } from '../core/errors.ts';
import type { Client } from '../core/settings.ts';
import { LUA_NOW, PREFIX, type RedisConnection } from './redis.ts';

/** `release` may be called more than once. */
type Admission = { release(): void } | { refusal: ApiError };

export type LimitedClient = Pick<Client, 'name' | 'maxStreams' | 'requestsPerMinute'>;

/** Of one stream, on one replica. */
export const MOST_FOLLOWERS = 100;
/** Room for a rejoin, the dead connection that it replaces, and other tabs. */
const FOLLOWERS_PER_STREAM = 4;
/** The leases of a replica that dies count against `max_streams` for this long. */
const LEASE_MS = 15_000;
const RENEW_MS = 5000;
const NOTHING_HELD = { release() {} };

/** Adds or renews leases, unless the client already has ARGV[1] of them. */
const LEASE = `${LUA_NOW}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], now + ${LEASE_MS}, ARGV[i]) end
redis.call('PEXPIRE', KEYS[1], ${LEASE_MS})
return 1`;

/** Each client's limits. The local counts are kept even with Redis, so that they are ready when it fails. */
export class Limits {
  private readonly redis: RedisConnection | undefined;
  /** A random id for each stream and each follower in this process, by client. */
  private readonly leases = new Map<string, Set<string>>();
  private readonly followers = new Map<string, Set<string>>();
  private requests: Promise<[local: RateLimiterMemory, shared: RateLimiterRedis | undefined]> | undefined;

  constructor(redis?: RedisConnection) {
    this.redis = redis;
    if (!redis) return;
    const renewal = setInterval(() => this.renewLeases(), RENEW_MS).unref();
    redis.on('up', () => this.renewLeases());
    redis.client.once('end', () => clearInterval(renewal));
  }

  /**
   * Applies `max_streams` and `requests_per_minute`. Never rejects. Where releases come from other processes,
   * `catchUp` waits for those that are on their way, before a stream is refused.
   */
  async admit(client: LimitedClient, isStream: boolean, catchUp?: () => Promise<unknown>): Promise<Admission> {
    const { name, maxStreams, requestsPerMinute } = client;
    const take = () => (isStream && maxStreams !== undefined ? this.takeLease(name, maxStreams) : NOTHING_HELD);
    let admission = await take();
    if ('refusal' in admission && catchUp) admission = await catchUp().then(take);
    if ('refusal' in admission || requestsPerMinute === undefined) return admission;
    const { consumedPoints, msBeforeNext } = await this.countRequest(name);
    if (consumedPoints <= requestsPerMinute) return admission;
    admission.release();
    return refuse(`this client may make ${requestsPerMinute} requests a minute (requests_per_minute).`, msBeforeNext);
  }

  /** A follower costs no generation, but it is a connection: with no bound, one client could fill `limits.streams`. */
  admitFollower(client: Client | undefined): Admission {
    if (client?.maxStreams === undefined) return NOTHING_HELD;
    const most = Math.max(MOST_FOLLOWERS, FOLLOWERS_PER_STREAM * client.maxStreams);
    const held = this.followers.getOrInsert(client.name, new Set());
    if (held.size >= most) return refuse(`this client's streams may have ${most} followers in all (from max_streams).`);
    const id = randomUUID();
    held.add(id);
    return { release: () => held.delete(id) };
  }

  private async takeLease(name: string, most: number): Promise<Admission> {
    const key = `${PREFIX}leases:${name}`;
    const held = this.leases.getOrInsert(key, new Set());
    if (held.size < most) {
      const id = randomUUID();
      held.add(id);
      const release = (): void => {
        if (held.delete(id)) void this.redis?.send((client) => client.zrem(key, id));
      };
      if ((await this.redis?.ask((client) => client.eval(LEASE, 1, key, most, id))) !== 0) return { release };
      release();
    }
    return refuse(`this client may have ${most} streams open at once (max_streams).`);
  }

  /** This also tells Redis of the streams that began while it was away. */
  private renewLeases(): void {
    for (const [key, held] of this.leases) {
      const args = [key, String(Number.MAX_SAFE_INTEGER), ...held];
      if (held.size > 0) void this.redis?.send((client) => client.call('EVAL', [LEASE, 1, ...args]));
    }
  }

  /** `penalty` counts with no limit of its own, so one limiter serves every client and a reload keeps its counts. */
  private async countRequest(name: string): Promise<RateLimiterRes> {
    const { redis } = this;
    this.requests ??= import('rate-limiter-flexible').then(({ RateLimiterMemory, RateLimiterRedis }) => {
      const options = { keyPrefix: `${PREFIX}requests`, points: 0, duration: 60 };
      return [new RateLimiterMemory(options), redis && new RateLimiterRedis({ ...options, storeClient: redis.client })];
    });
    const [local, shared] = await this.requests;
    const count = await local.penalty(name);
    return (shared && (await redis?.ask(() => shared.penalty(name)))) ?? count;
  }
}

/** The default wait is a guess, since nobody knows when a stream will end. */
function refuse(detail: string, retryAfterMs = 1000): Admission {
  return { refusal: gatewayError('rate_limited', detail, Math.max(1, retryAfterMs)) };
}
