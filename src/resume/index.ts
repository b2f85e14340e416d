import type { Ledger } from '../core/ledger.ts';
import type { Store } from '../store/index.ts';
import { MemoryStreams, type Streams } from './streams.ts';

/** Close these before the store, whose connection they use. `keep` is `resume.keep`. */
export async function openStreams({ redis }: Store, ledger: Ledger, keep: number): Promise<Streams> {
  if (!redis) return new MemoryStreams(ledger, keep);
  const { RedisStreams } = await import('./redis/streams.ts');
  return new RedisStreams(ledger, keep, redis);
}
