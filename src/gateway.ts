import type { Server } from 'node:net';
import { extname, join } from 'node:path';
import { formatAddress } from './config/addresses.ts';
import { ConfigError } from './config/problem.ts';
import type { Logger, Observer, Vitals } from './core/observer.ts';
import type { Address, Settings } from './core/settings.ts';
import { startLocalProxy } from './local-proxy.ts';
import { createAdminServer } from './server/admin.ts';
import { closeListener, openListener } from './server/listener.ts';
import type { Proxy } from './server/proxy.ts';
import { createTelemetry, type TelemetryOptions } from './telemetry/index.ts';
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
    settings.workers > 1 ? startWorkers(settings, telemetry) : startLocalProxy(settings, telemetry);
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
      listenHost: () => settings.admin?.host,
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

function checkEnvironment({ upstreams }: Settings): void {
  const problems = outboundProxyProblems(upstreams);
  if (problems.length > 0) throw new ConfigError(problems);
}
