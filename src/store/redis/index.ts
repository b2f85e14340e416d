import type { Logger } from '../../core/observer.ts';
import { RedisLimits } from './limits.ts';
import { Link } from './link.ts';
import { RedisPins } from './pins.ts';

/** Returns at once; the connection is made, and made again, in the background. */
export function openRedis(url: string, log: Logger) {
  const link = new Link(url, log);
  const limits = new RedisLimits(link);
  return {
    link,
    pins: new RedisPins(link),
    limits,
    close(): Promise<void> {
      limits.close();
      return link.close();
    },
  };
}
