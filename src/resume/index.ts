import type { Ledger } from '../core/ledger.ts';
import type { Store } from '../store/index.ts';
import { RedisStreams } from './redis/streams.ts';
import { Streams } from './streams.ts';

/** Close these before the store, whose connection they use. `keep` is `resume.keep`. */
export async function openStreams({ redis }: Store, ledger: Ledger, keep: number): Promise<Streams> {
  return redis ? new RedisStreams(ledger, keep, redis) : new Streams(ledger, keep);
}
