import type { Outgoing } from '../attempt/outgoing.ts';
import type { Upstream } from '../core/settings.ts';
import { watchSockets } from './http-attempt.ts';
import { HttpRequest } from './http-request.ts';
import { openPool, type Pool } from './pools.ts';
import type { AttemptHandle, AttemptListener, Incoming, Transport } from './transport.ts';

/** Sends attempts over HTTP/1.1. Connections outlive a reload. */
export class HttpTransport implements Transport {
  private readonly poolsByOrigin = new Map<string, Pool>();
  private readonly poolsByUpstream = new WeakMap<Upstream, Pool>();
  private readonly stopWatching = watchSockets();

  send(incoming: Incoming, outgoing: Outgoing, listener: AttemptListener): AttemptHandle {
    return new HttpRequest(this.poolFor(outgoing.upstream), incoming, outgoing, listener);
  }

  async close(): Promise<void> {
    await Promise.all(this.poolsByOrigin.values().map((pool) => pool.destroy()));
    this.stopWatching();
  }

  private poolFor(upstream: Upstream): Pool {
    return this.poolsByUpstream.getOrInsertComputed(upstream, ({ origin, timeouts }) =>
      this.poolsByOrigin.getOrInsertComputed(`${origin} ${timeouts.connect}`, () => openPool(upstream)),
    );
  }
}
