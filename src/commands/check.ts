import { formatAddress } from '../config/addresses.ts';
import { loadSettings } from '../config/load.ts';
import { escapeControls } from '../core/controls.ts';
import { formatDuration } from '../core/duration.ts';
import type { Rule } from '../core/rules.ts';
import type { Client, Settings, Upstream } from '../core/settings.ts';
import { widthOf } from '../core/wording.ts';
import { tryUpstream } from '../probe/live.ts';
import { priorityGroups } from '../routing/order.ts';
import { HttpTransport } from '../upstream/http-transport.ts';
import { outboundProxyProblems } from '../upstream/outbound-proxy.ts';
import { BUILT_IN_RULES } from '../wires/built-in-rules.ts';
import { FLAGS, sourcesOf } from './arguments.ts';
import { parseFlags, UsageError } from './flags.ts';

const HELP = `Usage: streamward check [--live] [--rules] [--config] FILE

Validates a configuration and prints its routes and rules, with secrets masked.
With --rules it also prints the built-in rules.
With --live it also tries each upstream's address and key, and spends no tokens.
It takes the same flags and STREAMWARD_* variables as the gateway, and needs the variables that FILE names.
The exit code is 0 if the gateway would accept the configuration and no upstream fails, and 1 if not.`;

const MASK = '****';
const LONGEST_EVIDENCE = 300;

type Row = [label: string, value: string | false | undefined];

export async function run(args: string[]): Promise<number> {
  const options = { ...FLAGS, live: { type: 'boolean' }, rules: { type: 'boolean' } } as const;
  const { flags, positionals } = parseFlags('streamward check', options, args);
  if (flags.help) {
    console.log(HELP);
    return 0;
  }
  const [config, ...others] = flags.config === undefined ? positionals : [flags.config, ...positionals];
  if (others.length > 0 || flags.demo || flags.version) {
    throw new UsageError('check takes one config file; see streamward check --help');
  }
  const settings = await loadSettings(sourcesOf({ ...flags, config }, process.env));
  console.log(describeSettings(settings, { builtInRules: flags.rules }));
  return flags.live ? checkLive(settings.upstreams) : 0;
}

async function checkLive(upstreams: readonly Upstream[]): Promise<number> {
  const [problem] = outboundProxyProblems(upstreams);
  if (problem) throw new UsageError(problem);
  const transport = new HttpTransport();
  const results = await Promise.all(
    upstreams.map(async (upstream) => ({ ...upstream, ...(await tryUpstream(upstream, transport)) })),
  );
  await transport.close();
  const rows = results.map(({ name, status, evidence }): Row => [
    name,
    `${status}: ${evidence.slice(0, LONGEST_EVIDENCE)}`,
  ]);
  console.log(['', 'Live:', ...table('  ', rows)].map(escapeControls).join('\n'));
  return results.some(({ status }) => status === 'fail') ? 1 : 0;
}

export function describeSettings(settings: Settings, { builtInRules = false } = {}): string {
  const { admin, redis, cors, clients, timeouts, hold, hedge, overridesRescue } = settings;
  const { enabled, below, times } = settings.continue;
  const lines = [
    'The configuration is valid.',
    '',
    ...table('', [
      ['listen', formatAddress(settings.listen)],
      ['admin', admin ? formatAddress(admin) : 'off'],
      ['tls', settings.tls && 'on'],
      ['workers', settings.workers > 1 && String(settings.workers)],
      ['reuse_port', settings.reusePort && 'on'],
      ['heartbeat', formatDuration(settings.heartbeat)],
      ['idle', formatDuration(timeouts.idle)],
      ['attempts', String(settings.retry.attempts)],
      ['hold', hold !== 'off' && `${hold}, for up to ${formatDuration(settings.holdFor)}`],
      [
        'continue',
        enabled &&
          `${below < Infinity ? `below ${below}` : 'at any point'}, ${times === 1 ? 'once' : `${times} times`}`,
      ],
      ['gap', timeouts.gap < Infinity && formatDuration(timeouts.gap)],
      ['hedge', hedge < Infinity && formatDuration(hedge)],
      ['--rescue', overridesRescue && `the file wins for ${overridesRescue.join(', ')}`],
      ['cors', cors.join(', ')],
      ['redis', redis && `${new URL(redis).protocol}//${new URL(redis).host}`],
    ]),
    '',
    'Upstreams, in the order tried:',
    ...priorityGroups(settings.upstreams).flatMap((group, place) =>
      group.flatMap((upstream) => [
        `  ${place + 1}. ${upstream.name}`,
        ...table('     ', upstreamRows(upstream, group, settings)),
      ]),
    ),
    '',
    ...(typeof clients === 'object'
      ? ['Clients:', ...clients.flatMap((client) => [`  ${client.name}`, ...table('     ', clientRows(client))])]
      : ['Clients: anyone who can reach the gateway.']),
    '',
    'Rules for errors, of which the first match wins:',
    ...writtenRules(settings).map(describeRule),
    ...(builtInRules ? BUILT_IN_RULES.map(describeRule) : ['  the built-in ones, which --rules prints']),
  ];
  return lines.map(escapeControls).join('\n');
}

function upstreamRows(upstream: Upstream, group: readonly Upstream[], settings: Settings): Row[] {
  const { origin, basePath, query, timeouts, weight } = upstream;
  // `redact` skips very short secrets, which may be ordinary words. In a URL those are masked too.
  const rest = upstream.secrets.reduce(
    (text, secret) => text.replaceAll(secret, MASK),
    basePath + (query && `?${query}`),
  );
  const headers = Object.keys(upstream.headers).map((name) => `${name}: ${MASK}`);
  const weights = group.reduce((sum, member) => sum + member.weight, 0);
  const ownTimeouts = (['connect', 'idle', 'gap', 'stall', 'firstOutput', 'finish'] as const)
    .filter((clock) => timeouts[clock] !== settings.timeouts[clock])
    .map((clock) => `${clock === 'firstOutput' ? 'first_output' : clock} ${formatDuration(timeouts[clock])}`);
  return [
    ['url', origin + rest],
    ['key', describeKey(upstream, settings)],
    ['models', upstream.models?.join(', ') ?? 'all'],
    ['wires', upstream.wires?.join(', ') ?? 'all'],
    ['share', group.length > 1 && `${Math.round((100 * weight) / weights)}%`],
    ['max_streams', upstream.maxStreams?.toString()],
    ['rename', [...upstream.rename].map(([from, to]) => `${from} -> ${to}`).join(', ')],
    ['headers', headers.join(', ')],
    ['timeouts', ownTimeouts.join(', ')],
    ['finish_reason', upstream.finishReason !== 'required' && upstream.finishReason],
    ['ask_usage', upstream.askUsage && String(upstream.askUsage)],
    ['stream', upstream.stream !== 'always' && upstream.stream],
    ['continue_with', upstream.continueWith !== 'prompt' && upstream.continueWith],
  ];
}

function describeKey({ key, keyHeader }: Upstream, { clients }: Settings): string {
  if (typeof key === 'object') return keyHeader === undefined ? MASK : `${MASK} in ${keyHeader}`;
  const restricted = key === 'passthrough' && typeof clients === 'object';
  return restricted ? 'passthrough (only for callers that send x-streamward-key)' : key;
}

/** Each upstream's own, and then those that they all share. */
function writtenRules({ upstreams }: Settings): Rule[] {
  return [...new Set(upstreams.flatMap(({ rules }) => rules).reverse())].reverse();
}

/** As it would be written in the file, with the `reason` that it has in the log. */
function describeRule({ name, status, code, message, finishReason, text, only, action, restFor }: Rule): string {
  const conditions = Object.entries({
    status: status?.map((each) => Number(each) || each),
    code,
    message,
    finish_reason: finishReason,
    text,
  })
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}: ${JSON.stringify(value?.length === 1 ? value[0] : value)}`);
  const rest = restFor === undefined ? '' : `, for: ${formatDuration(restFor)}`;
  const limit = only && { 'our key': ", unless the key is the client's", page: ', if the body is not JSON' }[only];
  return `  - { ${conditions.join(', ')}, then: ${action}${rest} } # ${name}${limit ?? ''}`;
}

function clientRows(client: Client): Row[] {
  return [
    ['key', MASK],
    ['models', client.models?.join(', ') ?? 'all'],
    ['paths', client.paths.join(', ')],
    ['hold', client.hold],
    ['requests_per_minute', client.requestsPerMinute?.toString()],
    ['max_streams', client.maxStreams?.toString()],
  ];
}

/** Rows with no value are left out. */
function table(indent: string, rows: Row[]): string[] {
  const shown = rows.filter(([, value]) => value);
  const width = Math.max(...shown.map(([label]) => widthOf(label)));
  return shown.map(([label, value]) => `${indent}${label}${' '.repeat(width - widthOf(label))}  ${value}`);
}
