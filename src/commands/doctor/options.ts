import { validateHeaderName, validateHeaderValue } from 'node:http';
import { unescape } from 'node:querystring';
import { basePathOf, basicTokenOf, readUpstreamUrl } from '../../config/addresses.ts';
import { BadValue } from '../../config/problem.ts';
import type { Environment } from '../../config/variables.ts';
import { formatDuration, parseDuration } from '../../core/duration.ts';
import { LONGEST_PROBE_MS } from '../../probe/streams.ts';
import type { Target as Address } from '../../probe/trace.ts';
import { identify } from '../../wires/call.ts';
import { isSampledWire, SAMPLES, type SampledWire } from '../../probe/samples.ts';
import { parseFlags, UsageError } from '../flags.ts';

export const HELP = `Usage: streamward doctor URL [flags]

Sends streams along the path to URL, the base URL that your app uses, and says what breaks them and how to fix it.
A Streamward answers these probes itself, so no tokens are spent unless you give --model.

Flags:
  --pause DURATION      How long a pause must survive (default 70s, at most 10m; 0 leaves that test out)
  --model NAME          Also make one real, billed call. This works on any compatible endpoint, gateway or not
  --wire NAME           chat (the default), responses, messages or gemini
  --websocket           Fail, not only inform, if a WebSocket does not get through
  --direct URL          Run the same against a later hop, and say which side is at fault
  --key KEY             The API key; or set STREAMWARD_KEY, which keeps it out of your shell's history
  --direct-key KEY      The key for --direct, if it differs; or set STREAMWARD_DIRECT_KEY
  -H, --header 'A: b'   Another header for URL, such as a login for a proxy in front. Repeat it to add more
  --json                Print the findings as JSON
  -h, --help            Print this

Like the gateway, it honours HTTPS_PROXY, HTTP_PROXY and NO_PROXY, except for loopback.
The exit code is 0 if no check fails, and 1 if one does.`;

const FLAGS = {
  pause: { type: 'string', default: '70s' },
  model: { type: 'string' },
  wire: { type: 'string' },
  websocket: { type: 'boolean' },
  direct: { type: 'string' },
  key: { type: 'string' },
  'direct-key': { type: 'string' },
  header: { type: 'string', short: 'H', multiple: true },
  json: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
} as const;

export interface Target extends Address {
  /** The URL as it may be printed: with no password or query. */
  name: string;
  key: string | undefined;
}

export interface Options {
  target: Target;
  direct: Target | undefined;
  wire: SampledWire;
  model: string | undefined;
  pauseMs: number;
  needsWebSocket: boolean;
  json: boolean;
}

/** No message quotes a value, since any of them may be a misplaced key. */
export function readOptions(args: string[], env: Environment): Options | 'help' {
  const { flags, positionals } = parseFlags('streamward doctor', FLAGS, args);
  if (flags.help) return 'help';
  const [url] = positionals;
  if (url === undefined || positionals.length > 1) {
    throw new UsageError('doctor takes one URL, such as http://127.0.0.1:8080/v1; see streamward doctor --help');
  }
  const key = readKey(flags.key ?? env.STREAMWARD_KEY);
  const directKey = readKey(flags['direct-key'] ?? env.STREAMWARD_DIRECT_KEY) ?? key;
  return {
    target: readTarget('the URL', url, key, Object.fromEntries((flags.header ?? []).map(readHeader))),
    direct: flags.direct === undefined ? undefined : readTarget('--direct', flags.direct, directKey, {}),
    wire: readWire(flags.wire, url),
    model: flags.model,
    pauseMs: readPause(flags.pause),
    needsWebSocket: flags.websocket ?? false,
    json: flags.json ?? false,
  };
}

/** Everything in a target that may be a credential. */
export function secretsOf({ base, login, key, headers }: Target): string[] {
  const headerWords = Object.values(headers).flatMap((value) => [value, ...value.split(/[\s;=]+/).slice(1)]);
  const parts = [base.username, base.password].map((part) => unescape(part));
  return [key ?? '', ...parts, login ?? '', ...base.searchParams.values(), ...headerWords];
}

function readTarget(label: string, url: string, key: string | undefined, headers: Target['headers']): Target {
  try {
    const base = readUpstreamUrl(url);
    base.pathname = basePathOf(base).basePath;
    return { base, login: basicTokenOf(base), name: base.origin + base.pathname.replace(/\/$/, ''), key, headers };
  } catch (error) {
    throw error instanceof BadValue ? new UsageError(`${label}: ${error.message}`) : error;
  }
}

function readKey(text: string | undefined): string | undefined {
  const key = text?.trim();
  if (key && /[^ -~]/.test(key)) throw new UsageError('the key holds a line break or another stray character');
  return key || undefined;
}

function readHeader(line: string): [string, string] {
  const [, name = '', value = ''] = /^([^:]*):(.*)$/s.exec(line) ?? [];
  try {
    validateHeaderName(name);
    validateHeaderValue(name, value);
  } catch {
    throw new UsageError("--header: write 'Name: value', in ASCII and on one line");
  }
  return [name.toLowerCase(), value.trim()];
}

/** A URL that was copied with its endpoint tells the wire. */
function readWire(name: string | undefined, url: string): SampledWire {
  const { wire } = identify({ method: 'POST', path: new URL(url).pathname, query: '' }, {});
  const chosen = name ?? (isSampledWire(wire.name) ? wire.name : 'chat');
  if (isSampledWire(chosen)) return chosen;
  throw new UsageError(`--wire: write one of ${Object.keys(SAMPLES).join(', ')}`);
}

function readPause(text: string): number {
  const ms = /^(off|false)$/i.test(text) ? 0 : Math.round(parseDuration(text, 's'));
  if (ms <= LONGEST_PROBE_MS) return ms;
  throw new UsageError(`--pause: write a duration such as 70s, at most ${formatDuration(LONGEST_PROBE_MS)}, or off`);
}
