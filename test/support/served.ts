import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { open } from './gateway.ts';
import { until } from './time.ts';
import { COMMAND, scratchFolder, startGatewayProcess } from './tools.ts';

/** The built command on a config file, which `reload` rewrites. The file is in `folder`, or in a new one. */
export async function serveConfig(config, { folder, ...options } = {}) {
  const file = join(folder ?? (await scratchFolder()), 'streamward.yaml');
  await writeFile(file, JSON.stringify(config));
  const gateway = await startGatewayProcess([...COMMAND, '--config', file], options);
  const url = config.tls ? gateway.url.replace('http:', 'https:') : gateway.url;
  /** The log's lines whose message matches. */
  const logged = (message) =>
    (gateway.output().match(/^\{.*\n/gm) ?? []).map((line) => JSON.parse(line)).filter(({ msg }) => msg.match(message));
  return {
    ...gateway,
    url,
    logged,
    open: (request) => open(url, request),
    send: async (request) => (await open(url, request)).finish(),
    metrics: async () => (await fetch(`${gateway.adminUrl}/metrics`)).text(),
    /** Sends SIGHUP, with `changes` laid over the config, and gives the line that says how it went. */
    async reload(changes = {}) {
      await writeFile(file, JSON.stringify({ ...config, ...changes }));
      const results = () => logged(/^configuration reloaded|^reload failed/);
      const before = results().length;
      gateway.child.kill('SIGHUP');
      return until(() => results()[before]);
    },
  };
}
