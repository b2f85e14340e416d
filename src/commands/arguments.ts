import type { Override, Sources } from '../config/load.ts';
import { nearestWord } from '../config/problem.ts';
import type { Environment } from '../config/variables.ts';
import { parseFlags, UsageError } from './flags.ts';

export const HELP = `Streamward: a streaming reverse proxy for LLM APIs.

Usage:
  streamward --upstream URL   Proxy to URL, passing each client's own key through
  streamward --config FILE    Take routes, keys and limits from a YAML file
  streamward --demo           Try it on a built-in upstream, with no key or network

Commands (each has its own --help):
  check    Validate a configuration and print its routes
  doctor   Find out where an API's streams break
  report   Sum up a log

Flags:
  --upstream URL      The base URL that you would give an SDK. Repeat it to add mirrors
  --listen HOST:PORT  Where apps connect (default 127.0.0.1:8080)
  --admin HOST:PORT   Where /metrics and the status page are, or off (default 127.0.0.1:9464)
  --cors ORIGIN       Let pages from this origin call the gateway. Repeat it to add more
  --rescue            Repair cut answers: hold those that may call tools and ask again, and continue plain text
  -c, --config FILE   The YAML file to read
  --demo              Use the built-in upstream
  -h, --help          Print this
  -v, --version       Print the version

Variables (a flag beats its variable, and either beats the file):
  STREAMWARD_UPSTREAM, STREAMWARD_LISTEN, STREAMWARD_ADMIN, STREAMWARD_CORS, STREAMWARD_RESCUE, STREAMWARD_CONFIG

Signals:
  SIGHUP              Reload the file; live streams go on
  SIGTERM, SIGINT     Let live streams finish, then exit; a second signal ends them at once`;

export const FLAGS = {
  upstream: { type: 'string', multiple: true },
  listen: { type: 'string' },
  admin: { type: 'string' },
  cors: { type: 'string', multiple: true },
  config: { type: 'string', short: 'c' },
  rescue: { type: 'boolean' },
  demo: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
  version: { type: 'boolean', short: 'v' },
} as const;

type Flags = ReturnType<typeof parseArguments>['flags'];

/** The flags that say what to serve. Serving and `check` share them. */
export function parseArguments(args: string[]) {
  return parseFlags('streamward', FLAGS, args);
}

/** Explains a word that is neither a command nor a flag's value. It is not quoted, since it may hold a key. */
export function strayArgument(word: string, commands: readonly string[]): UsageError {
  if (/^https?:/i.test(word)) return new UsageError('put --upstream before each URL');
  if (/\.(ya?ml|json)$/i.test(word)) return new UsageError('put --config before the name of the file');
  if (commands.includes(word)) return new UsageError(`the command comes first: streamward ${word} ...`);
  const nearest = nearestWord(word, commands);
  const hint = nearest ? `did you mean ${nearest}?` : `the commands are ${commands.join(', ')}; see streamward --help`;
  return new UsageError(`unexpected argument; ${hint}`);
}

/** A flag beats its variable, and either beats the file. */
export function sourcesOf(flags: Flags, env: Environment): Sources {
  const overrides: Override[] = [];
  const take = (name: 'upstream' | 'listen' | 'admin' | 'cors' | 'config') => {
    const variable = `STREAMWARD_${name.toUpperCase()}`;
    if (flags[name] !== undefined) return { text: [flags[name]].flat().join(' '), source: `--${name}` };
    const text = env[variable]?.trim();
    return text ? { text, source: variable } : undefined;
  };

  for (const key of ['listen', 'admin'] as const) {
    const given = take(key);
    if (given) overrides.push({ key, value: given.text, source: given.source });
  }
  const cors = take('cors');
  if (cors) overrides.push({ key: 'cors', value: itemsOf(cors.text), source: cors.source });
  const upstream = take('upstream');
  if (upstream) overrides.push(upstreamsAt(itemsOf(upstream.text), upstream.source));

  const file = take('config')?.text;
  if (file === undefined && !upstream && !flags.demo) {
    throw new UsageError('no upstream given; try --upstream https://api.openai.com/v1, --config FILE or --demo');
  }
  const rescue = env.STREAMWARD_RESCUE?.trim() || 'off';
  if (!/^(1|true|yes|on|0|false|no|off)$/i.test(rescue)) throw new UsageError('STREAMWARD_RESCUE: write 1 or 0');
  return { file, overrides, rescue: flags.rescue ?? /^(1|true|yes|on)$/i.test(rescue) };
}

/** Upstreams named on the command line are mirrors of one another, so each gets the client's own key. */
export function upstreamsAt(urls: readonly string[], source: string): Override {
  return { key: 'upstreams', value: urls.map((url) => ({ url, key: 'passthrough' })), source };
}

/** A comma inside a URL's path or query separates nothing. */
function itemsOf(text: string): string[] {
  return text.split(/\s+|,(?=\s|$|\*|[a-z][\w+.-]*:\/\/)/i).filter((item) => item !== '');
}
