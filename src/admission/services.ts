import type { BlockList } from 'node:net';
import type { Ledger } from '../core/ledger.ts';
import type { LiveExchange, Observer } from '../core/observer.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { Relay } from '../relay/relay.ts';
import type { Streams } from '../resume/streams.ts';
import type { HealthBoard } from '../routing/health.ts';
import { priorityGroups } from '../routing/order.ts';
import type { Store } from '../store/index.ts';
import type { Transport } from '../upstream/transport.ts';
import { proxyList } from './asker.ts';
import { Callers } from './callers.ts';

/** Settings, and what is worked out from them once. A request keeps the setup that it began under. */
export interface Setup {
  readonly settings: Settings;
  /** In priority order. */
  readonly upstreams: readonly Upstream[];
  readonly callers: Callers;
  readonly proxies: BlockList | undefined;
}

export function setupFrom(settings: Settings): Setup {
  return {
    settings,
    upstreams: priorityGroups(settings.upstreams).flat(),
    callers: new Callers(settings.clients),
    proxies: proxyList(settings.trustedProxies),
  };
}

/** What all requests share. A reload replaces the setup and nothing else. */
export interface Services {
  setup: Setup;
  draining: boolean;
  readonly observer: Observer;
  readonly transport: Transport;
  readonly store: Store;
  readonly streams: Streams;
  readonly health: HealthBoard;
  readonly ledger: Ledger;
  readonly traffic: Traffic;
}

/** Everything that is in progress, for limits, gauges and the drain. */
export class Traffic {
  /** Responses that have not closed. A detached stream has none, and a refusal has no relay. */
  responses = 0;
  streams = 0;
  /** When a response last closed, leaving its connection free for another request. */
  lastFreedAt = -Infinity;
  /** Oldest first. */
  readonly relays = new Set<Relay>();
  /** Requests whose body is still arriving, and resumable ones that await admission. */
  readonly arriving = new Set<{ shutDown(): void }>();
  /** Clients that have joined a resumable stream, and have no exchange of their own. */
  readonly followers = new Set<{ shutDown(): void }>();
  /** Responses WebSockets, which a drain closes between turns. */
  readonly connections = new Set<{ drain(): void }>();

  get load(): number {
    return Math.max(this.responses, this.relays.size);
  }

  oldest(limit: number): LiveExchange[] {
    const now = performance.now();
    return Array.from(this.relays.values().take(limit), (relay) => relay.exchange.describe(now));
  }

  shutDown(): void {
    for (const each of [...this.arriving, ...this.relays, ...this.followers]) each.shutDown();
  }
}
