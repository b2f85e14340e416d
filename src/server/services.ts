import type { Ledger } from '../core/ledger.ts';
import type { Observer } from '../core/observer.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { Streams } from '../resume/streams.ts';
import type { HealthBoard } from '../routing/health.ts';
import { priorityGroups } from '../routing/order.ts';
import type { Store } from '../store/index.ts';
import type { Transport } from '../upstream/transport.ts';
import { Callers } from './callers.ts';
import type { Traffic } from './traffic.ts';

/** Settings, and what is worked out from them once. A request keeps the rules that it began under. */
export interface Rules {
  readonly settings: Settings;
  /** In priority order. */
  readonly upstreams: readonly Upstream[];
  readonly callers: Callers;
}

export function rulesFrom(settings: Settings): Rules {
  return { settings, upstreams: priorityGroups(settings.upstreams).flat(), callers: new Callers(settings.clients) };
}

/** What all requests share. A reload replaces the rules and nothing else. */
export interface Services {
  rules: Rules;
  draining: boolean;
  readonly observer: Observer;
  readonly transport: Transport;
  readonly store: Store;
  readonly streams: Streams;
  readonly health: HealthBoard;
  readonly ledger: Ledger;
  readonly traffic: Traffic;
}
