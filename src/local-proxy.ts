// The parts that serve requests, put together in one process: a lone gateway, or a worker.
import { Server as TlsServer } from 'node:tls';
import { setupFrom, Traffic, type Services } from './admission/services.ts';
import { ConfigError } from './config/problem.ts';
import { Ledger } from './core/ledger.ts';
import type { Observer, Vitals } from './core/observer.ts';
import type { Settings } from './core/settings.ts';
import { openStreams } from './resume/redis/streams.ts';
import { HealthBoard } from './routing/health.ts';
import { Connections, drain } from './server/drain.ts';
import { fitLedger } from './server/memory.ts';
import { createProxyServer, type Proxy } from './server/proxy.ts';
import { openStore, type Store } from './store/index.ts';
import { HttpTransport } from './upstream/http-transport.ts';

/** A worker uses `shareStore` to keep its limits, slots and pins in the primary. */
export async function startLocalProxy(
  settings: Settings,
  observer: Observer,
  shareStore = (own: Store): Store => own,
): Promise<Proxy> {
  const ledger = new Ledger(settings.limits.buffered);
  const health = new HealthBoard();
  const traffic = new Traffic();
  const vitals: Vitals = {
    activeExchanges: () => traffic.relays.size,
    activeStreams: () => traffic.streams,
    liveExchanges: (limit) => traffic.oldest(limit),
    upstreams: () =>
      services.setup.settings.upstreams.map(({ name }) => health.of(name).summary(name, performance.now())),
    bufferedBytes: () => ledger.used,
    redisUp: () => store.redis?.isAnswering ?? null,
  };
  fitLedger(ledger, settings, observer.log);
  const store = shareStore(await openStore(settings.redis, observer.log));
  if (store.redis?.isCluster) {
    await store.close();
    throw new ConfigError([
      'redis: this is a Redis Cluster, which is not supported; use a single Redis or Valkey server',
    ]);
  }
  const streams = openStreams(store, ledger, settings.resume.keep);
  const transport = new HttpTransport();
  const services: Services = {
    setup: setupFrom(settings),
    draining: false,
    observer,
    transport,
    store,
    streams,
    health,
    ledger,
    traffic,
  };

  const app = createProxyServer(services);
  const connections = new Connections(app.server);
  await app.ready();

  const release = async (): Promise<void> => {
    app.server.close();
    await Promise.all([transport.close(), streams.close().then(() => store.close())]);
  };
  let stopping: Promise<void> | undefined;
  let stopBy = Infinity;
  return {
    listener: app.server,
    vitals,
    async reload(next) {
      if (next.tls && app.server instanceof TlsServer) app.server.setSecureContext(next.tls);
      services.setup = setupFrom(next);
      services.health.endRests();
      fitLedger(ledger, next, observer.log);
      streams.keep = next.resume.keep;
    },
    drain(grace) {
      stopBy = Math.min(stopBy, performance.now() + grace);
      return (stopping ??= drain(connections, services, () => performance.now() >= stopBy).then(release));
    },
  };
}
