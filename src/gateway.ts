import type { AddressInfo } from 'node:net';
import { getHeapStatistics } from 'node:v8';
import { setupFrom, Traffic, type Services } from './admission/services.ts';
import { formatAddress } from './config/addresses.ts';
import { ConfigError } from './config/problem.ts';
import { Ledger } from './core/ledger.ts';
import type { Logger, Vitals } from './core/observer.ts';
import type { Address, Settings } from './core/settings.ts';
import { openStreams } from './resume/index.ts';
import { HealthBoard } from './routing/health.ts';
import { createAdminServer } from './server/admin.ts';
import { drain } from './server/drain.ts';
import { createProxyServer } from './server/proxy.ts';
import { openStore } from './store/index.ts';
import { createTelemetry, type TelemetryOptions } from './telemetry/index.ts';
import { HttpTransport } from './upstream/http-transport.ts';
import { outboundProxyProblems } from './upstream/outbound-proxy.ts';

export interface Gateway {
  readonly url: string;
  readonly adminUrl: string | undefined;
  readonly log: Logger;
  /** New requests follow the new settings. Live streams and upstream health are untouched. */
  reload(settings: Settings): void;
  /** Stops taking connections and gives streams `timeouts.drain` to finish. Resolves once the log is flushed. */
  drain(): Promise<void>;
  /** The same, with no time given. */
  halt(): Promise<void>;
}

/** Bursts of connections, as after a balancer's restart, wait in the kernel and are not dropped. */
const BACKLOG = 4096;

export async function startGateway(
  settings: Settings,
  options: Pick<TelemetryOptions, 'logTo'> = {},
): Promise<Gateway> {
  checkEnvironment(settings);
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
  };
  const telemetry = createTelemetry({ settings, vitals, logTo: options.logTo });
  fitLedger(ledger, settings, telemetry.log);
  const store = await openStore(settings.redis, telemetry.log);
  if (store.redis?.isCluster) {
    await Promise.all([store.close(), telemetry.close()]);
    throw new ConfigError([
      'redis: this is a Redis Cluster, which is not supported; use a single Redis or Valkey server',
    ]);
  }
  const streams = await openStreams(store, ledger, settings.resume.keep);
  const transport = new HttpTransport();
  const services: Services = {
    setup: setupFrom(settings),
    draining: false,
    observer: telemetry,
    transport,
    store,
    streams,
    health,
    ledger,
    traffic,
  };

  const proxy = createProxyServer(services);
  const admin =
    settings.admin &&
    createAdminServer({
      telemetry,
      settings: () => services.setup.settings,
      isReady: () => !services.draining,
    });

  const release = async (): Promise<void> => {
    await Promise.all([admin?.close(), transport.close(), streams.close().then(() => store.close())]);
    await telemetry.close();
  };
  let stopping: Promise<void> | undefined;
  let stopBy = Infinity;
  const stop = (grace: number): Promise<void> => {
    stopBy = Math.min(stopBy, performance.now() + grace);
    return (stopping ??= drain(proxy, services, () => performance.now() >= stopBy).then(release));
  };

  try {
    return {
      url: await listen(proxy, settings.listen),
      adminUrl: admin && settings.admin && (await listen(admin, settings.admin)),
      log: telemetry.log,
      reload(next) {
        checkEnvironment(next);
        services.setup = setupFrom(next);
        telemetry.configure(next);
        fitLedger(ledger, next, telemetry.log);
        streams.keep = next.resume.keep;
      },
      drain: () => stop(services.setup.settings.timeouts.drain),
      halt: () => stop(0),
    };
  } catch (error) {
    await proxy.close();
    await release();
    throw error;
  }
}

/** Held events are strings, which take up to twice their size in the heap, and more while one is parsed. */
function fitLedger(ledger: Ledger, { limits }: Settings, log: Logger): void {
  ledger.limit = Math.min(limits.buffered, Math.floor(getHeapStatistics().heap_size_limit / 4));
  if (ledger.limit === limits.buffered) return;
  const advice =
    'limits.buffered is lowered to a quarter of the heap; --max-old-space-size in NODE_OPTIONS raises that';
  log.info({ buffered_bytes: ledger.limit }, advice);
}

function checkEnvironment({ upstreams }: Settings): void {
  const problems = outboundProxyProblems(upstreams);
  if (problems.length > 0) throw new ConfigError(problems);
}

async function listen(app: ReturnType<typeof createProxyServer>, { host, port }: Address): Promise<string> {
  // For `localhost` Fastify would open a second server, which the drain knows nothing of.
  await app.listen({ host: host === 'localhost' ? '127.0.0.1' : host, port, backlog: BACKLOG });
  const bound = app.server.address() as AddressInfo;
  return `http://${formatAddress({ host: bound.address, port: bound.port })}`;
}
