#!/usr/bin/env node
import { isatty } from 'node:tty';
import { isDeepStrictEqual } from 'node:util';
import { HELP, parseArguments, sourcesOf, strayArgument, upstreamsAt } from './commands/arguments.ts';
import { explainListenFailure } from './commands/listen-failure.ts';
import { UsageError } from './commands/flags.ts';
import type { Sources } from './config/load.ts';
import { ConfigError } from './config/problem.ts';
import type { Settings } from './core/settings.ts';
import type { Gateway } from './gateway.ts';
import { version } from './version.ts';

/** Everything heavy is imported on demand, so that no command pays for another. */
const COMMANDS = new Map<string, () => Promise<{ run(args: string[]): Promise<number> }>>([
  ['check', () => import('./commands/check.ts')],
  ['doctor', () => import('./commands/doctor/index.ts')],
  ['report', () => import('./commands/report/index.ts')],
]);

/** These are bound to sockets and processes that a reload leaves alone. Each has its name in the file. */
const FIXED_AT_START = {
  listen: 'listen',
  admin: 'admin',
  redis: 'redis',
  workers: 'workers',
  reusePort: 'reuse_port',
};

/** Under npm or npx one Ctrl-C arrives twice: from the terminal, and again from the parent. */
const REPEATED_INTERRUPT_MS = 200;

async function main(args: string[]): Promise<number> {
  const command = COMMANDS.get(args[0] ?? '');
  if (command) return (await command()).run(args.slice(1));

  const { flags, positionals } = parseArguments(args);
  const [stray] = positionals;
  if (flags.help || flags.version || stray === 'help') {
    console.log(flags.version ? version() : HELP);
    return 0;
  }
  if (stray !== undefined) throw strayArgument(stray, [...COMMANDS.keys()]);
  if (flags.demo && flags.upstream) throw new UsageError('--demo brings its own upstream; leave out --upstream');

  const sources = sourcesOf(flags, process.env);
  const code = await (flags.demo ? serveDemo(sources) : serve(sources));
  // The log is flushed by now, and no socket that lingers may hold up a restart.
  process.exit(code);
}

async function serveDemo({ file, rescue, overrides = [] }: Sources): Promise<number> {
  const { DEMO_CONFIG, demoGuide, startDemoUpstream } = await import('./commands/demo/index.ts');
  const upstream = await startDemoUpstream();
  const own = [...overrides.filter(({ key }) => key !== 'upstreams'), upstreamsAt([upstream.url], '--demo')];
  try {
    return await serve({ defaults: DEMO_CONFIG, rescue, file, overrides: own }, (gateway) => {
      console.error(demoGuide(gateway.url, gateway.adminUrl));
    });
  } finally {
    await upstream.close();
  }
}

async function serve(sources: Sources, onListening?: (gateway: Gateway) => void): Promise<number> {
  const { loadSettings } = await import('./config/load.ts');
  const settings = await loadSettings(sources);
  const { startGateway } = await import('./gateway.ts');
  const { returnFreedMemory, tuneCollector } = await import('./server/memory.ts');
  tuneCollector();
  returnFreedMemory();

  // Handlers are in place before the port opens, and a signal that comes early waits for it.
  const starting = startGateway(settings);
  const stopped = handleSignals(starting, async (gateway) => {
    if (sources.file === undefined) gateway.log.warn({}, 'nothing to reload: there is no config file');
    else await reload(gateway, settings, () => loadSettings(sources));
  });
  const gateway = await starting.catch((error: unknown) => {
    const line = explainListenFailure(error, settings);
    throw line === undefined ? error : new ConfigError([line]);
  });
  const { url, adminUrl: admin } = gateway;
  gateway.log.info({ url, admin, pid: process.pid, upstreams: namesOf(settings) }, 'listening');
  const keys = settings.overridesRescue;
  if (keys) gateway.log.warn({ keys }, `the config file wins over --rescue for ${keys.join(', ')}`);
  onListening?.(gateway);
  await stopped;
  return 0;
}

function namesOf({ upstreams }: Settings): string[] {
  return upstreams.map(({ name }) => name);
}

/** Resolves once the gateway has stopped. */
function handleSignals(starting: Promise<Gateway>, onReload: (gateway: Gateway) => Promise<void>): Promise<void> {
  const startedOnTerminal = isatty(1);
  let firstStopAt: number | undefined;

  return new Promise((resolve, reject) => {
    const stop = (signal: NodeJS.Signals) => {
      const now = performance.now();
      const again = firstStopAt !== undefined;
      firstStopAt ??= now;
      if (again && signal === 'SIGINT' && now - firstStopAt < REPEATED_INTERRUPT_MS) return;
      starting
        .then((gateway) => {
          gateway.log.info({ signal }, again ? 'ending live streams' : 'draining; a second signal ends live streams');
          return again ? gateway.halt() : gateway.drain();
        })
        .then(resolve, reject);
    };
    process.on('SIGTERM', stop).on('SIGINT', stop);
    process.on('SIGHUP', (signal) => {
      if (firstStopAt !== undefined) return;
      // A terminal that closes sends this too, and must not leave a gateway behind that holds the port.
      if (startedOnTerminal && !isatty(1)) stop(signal);
      else starting.then(onReload).catch(reject);
    });
  });
}

async function reload(gateway: Gateway, first: Settings, load: () => Promise<Settings>): Promise<void> {
  try {
    const next = await load();
    const fixed = Object.entries(FIXED_AT_START) as [keyof Settings, string][];
    // A certificate can be replaced, but TLS can't be turned on or off.
    const switchesTls = !next.tls !== !first.tls;
    const changed = fixed.filter(([field]) => !isDeepStrictEqual(next[field], first[field]));
    const kept = Object.fromEntries(changed.map(([field]) => [field, first[field]]));
    await gateway.reload({ ...next, ...kept });
    gateway.log.info({ upstreams: namesOf(next) }, 'configuration reloaded');
    const keys = [...changed.map(([, key]) => key), ...(switchesTls ? ['tls'] : [])];
    if (keys.length > 0) gateway.log.warn({ keys }, `a change to ${keys.join(', ')} needs a restart`);
  } catch (error) {
    gateway.reloadFailed(error instanceof ConfigError ? error.lines : [String(error)]);
  }
}

try {
  process.exitCode = await main(process.argv.slice(2));
} catch (error) {
  if (!(error instanceof UsageError || error instanceof ConfigError)) throw error;
  console.error(error.message.replace(/^/gm, 'streamward: '));
  process.exit(error instanceof UsageError ? 2 : 1);
}
