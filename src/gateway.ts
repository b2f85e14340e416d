import type { Server } from 'node:net';
import { totalmem } from 'node:os';
import { extname, join } from 'node:path';
import { Server as TlsServer } from 'node:tls';
import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { setupFrom, Traffic, type Services } from './admission/services.ts';
import { formatAddress } from './config/addresses.ts';
import { ConfigError } from './config/problem.ts';
import { Ledger } from './core/ledger.ts';
import type { Logger, Observer, Vitals } from './core/observer.ts';
import type { Address, Settings } from './core/settings.ts';
import { openStreams } from './resume/index.ts';
import { HealthBoard } from './routing/health.ts';
import { createAdminServer } from './server/admin.ts';
import { Connections, drain } from './server/drain.ts';
import { closeListener, openListener } from './server/listener.ts';
import { createProxyServer, type Proxy } from './server/proxy.ts';
import { openStore, type Store } from './store/index.ts';
import { createTelemetry, type TelemetryOptions } from './telemetry/index.ts';
import { HttpTransport } from './upstream/http-transport.ts';
import { outboundProxyProblems } from './upstream/outbound-proxy.ts';

export interface Gateway {
  readonly url: string;
  readonly adminUrl: string | undefined;
  readonly log: Logger;
  /** New requests follow the new settings. Live streams and upstream health are untouched. */
  reload(settings: Settings): Promise<void>;
  /** Logs why new settings could not be loaded. */
  reloadFailed(problems: readonly string[]): void;
  /** Stops taking connections and gives streams `timeouts.drain` to finish. Resolves once the log is flushed. */
  drain(): Promise<void>;
  /** The same, with no time given. */
  halt(): Promise<void>;
}

const WORKER_FILE = join(import.meta.dirname, `worker${extname(import.meta.filename)}`);

export async function startGateway(first: Settings, options: Pick<TelemetryOptions, 'logTo'> = {}): Promise<Gateway> {
  checkEnvironment(first);
  let settings = first;
  // The proxy needs the log first, and nothing reads these before the admin listener opens.
  const vitals = {} as Vitals;
  const telemetry = createTelemetry({ settings, vitals, logTo: options.logTo });
  await telemetry.startTracing();
  const starting: Promise<Proxy> =
    settings.workers > 1 ? startWorkers(settings, telemetry) : startProxy(settings, telemetry);
  const proxy = await starting.catch(async (error: unknown) => {
    await telemetry.close();
    throw error;
  });
  Object.assign(vitals, proxy.vitals);

  let closing: Promise<unknown> | undefined;
  const admin =
    settings.admin &&
    createAdminServer({
      telemetry,
      settings: () => settings,
      isReady: () => !closing,
      refreshVitals: async () => proxy.refreshVitals?.(),
    });

  let released: Promise<void> | undefined;
  const release = async (): Promise<void> => {
    admin?.server.close().closeAllConnections();
    await telemetry.close();
  };
  const stop = async (grace: number): Promise<void> => {
    // On a shared port, scrapes and probes must reach the gateway that takes over.
    if (!closing && admin && settings.reusePort) void closeListener(admin.server);
    // The drain makes clients open new connections, so it starts only when none can be caught by the closing.
    await (closing ??= closeListener(proxy.listener));
    await proxy.drain(grace);
    await (released ??= release());
  };
  const listen = async (scheme: string, server: Server, address: Address): Promise<string> =>
    `${scheme}://${formatAddress(await openListener(server, address, settings.reusePort))}`;

  try {
    await admin?.ready();
    return {
      url: await listen(settings.tls ? 'https' : 'http', proxy.listener, settings.listen),
      adminUrl: admin && settings.admin && (await listen('http', admin.server, settings.admin)),
      log: telemetry.log,
      reload(next) {
        checkEnvironment(next);
        // The listener's scheme is fixed, also for a worker that starts later.
        settings = { ...next, tls: settings.tls && (next.tls ?? settings.tls) };
        telemetry.configure(settings);
        return proxy.reload(settings);
      },
      reloadFailed: (problems) => telemetry.reloadFailed(problems),
      drain: () => stop(settings.timeouts.drain),
      halt: () => stop(0),
    };
  } catch (error) {
    await stop(0);
    throw error;
  }
}

async function startWorkers(settings: Settings, observer: Observer): Promise<Proxy> {
  if (settings.redis === undefined) {
    observer.log.warn({}, 'resuming across workers needs redis; without it, only its own worker knows a stream');
  }
  const { WorkerPool } = await import('./workers/pool.ts');
  return WorkerPool.start(WORKER_FILE, settings, observer);
}

/** Serves requests in this process. A worker uses `shareStore` to keep its limits, slots and pins in the primary. */
export async function startProxy(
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
  const streams = await openStreams(store, ledger, settings.resume.keep);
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

export function tuneCollector(): void {
  // After long streams V8 would put every request's objects straight into its old generation, where they keep their
  // buffers until a full collection.
  setFlagsFromString('--no-allocation-site-pretenuring');
  // Buffers count against the room that the heap has to grow. Our heap is small, so a few large requests would use
  // that up, and one full collection would follow another. A small container needs the memory more than the time.
  if (getHeapStatistics().heap_size_limit >= 2 ** 30) setFlagsFromString('--heap-growing-percent=300');
}

/** Held events are strings, which take up to twice their size in the heap, and more while one is parsed. */
function fitLedger(ledger: Ledger, { limits, workers }: Settings, log: Logger): void {
  const heap = getHeapStatistics().heap_size_limit;
  // Node sizes each worker's heap as if it had the machine to itself.
  const share = Math.min(totalmem(), process.constrainedMemory() || Infinity) / workers;
  const isShared = workers > 1 && share < heap;
  ledger.limit = Math.min(limits.buffered, Math.floor((isShared ? share : heap) / 4));
  if (ledger.limit === limits.buffered) return;
  const advice = isShared
    ? "limits.buffered is lowered to a quarter of this worker's share of the memory"
    : 'limits.buffered is lowered to a quarter of the heap; --max-old-space-size in NODE_OPTIONS raises that';
  log.info({ buffered_bytes: ledger.limit }, advice);
}

function checkEnvironment({ upstreams }: Settings): void {
  const problems = outboundProxyProblems(upstreams);
  if (problems.length > 0) throw new ConfigError(problems);
}
