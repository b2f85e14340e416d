import { unescape } from 'node:querystring';
import { detach } from '../core/bytes.ts';
import type { AttemptTimeouts, Client, Settings, Upstream } from '../core/settings.ts';
import { basePathOf, basicTokenOf } from './addresses.ts';
import type { KeyPath } from './problem.ts';
import { resolveRules } from './rules.ts';
import type { Config, UpstreamConfig } from './schema.ts';
import type { Variable } from './variables.ts';

type VariablesAt = (path: KeyPath) => readonly Variable[];

/** Fills in the defaults that depend on other keys. */
export function resolveSettings(config: Config, variablesAt: VariablesAt): Settings {
  const { first_output, queue, client, drain, ...clocks } = config.timeouts;
  const timeouts = { ...clocks, firstOutput: first_output };
  const nameOf = namer(config.upstreams);
  const rules = resolveRules(config.rules, 'rules');
  const { expected_tokens, ...continuing } = config.continue;
  return {
    listen: config.listen,
    admin: config.admin,
    tls: config.tls,
    workers: config.workers,
    reusePort: config.reuse_port,
    heartbeat: config.heartbeat,
    commitAfter: config.commit_after ?? config.heartbeat,
    cutNotice: config.cut_notice,
    padJson: config.pad_json,
    hold: config.hold,
    holdFor: config.hold_for,
    hedge: config.hedge,
    cors: config.cors,
    trustedProxies: config.trusted_proxies,
    log: config.log,
    timeouts: { ...timeouts, queue, client, drain },
    retry: { attempts: config.retry.attempts, maxWait: config.retry.max_wait, blank: config.retry.blank },
    continue: { ...continuing, expectedTokens: expected_tokens },
    resume: config.resume,
    limits: config.limits,
    redis: config.redis,
    upstreams: config.upstreams.map((upstream, index) => ({
      ...resolveUpstream(upstream, nameOf(upstream), config.upstreams.length === 1, timeouts, (path) =>
        variablesAt(['upstreams', index, ...path]),
      ),
      rules: [...resolveRules(upstream.rules, `upstreams[${index}].rules`), ...rules],
    })),
    clients: Array.isArray(config.clients) ? config.clients.map(resolveClient) : config.clients,
  };
}

/** Names an upstream after its host, with a number when that name is taken. */
function namer(upstreams: readonly UpstreamConfig[]): (upstream: UpstreamConfig) => string {
  const taken = new Set(upstreams.map(({ name }) => name));
  const counts = new Map<string, number>();
  return ({ name, url }) => {
    if (name !== undefined) return name;
    const host = url.host.replace(/[^\w.:-]/g, '');
    let count = counts.get(host) ?? 1;
    let free = host;
    while (taken.has(free)) free = `${host}-${++count}`;
    taken.add(free);
    counts.set(host, count);
    return free;
  };
}

function resolveUpstream(
  config: UpstreamConfig,
  name: string,
  isAlone: boolean,
  shared: AttemptTimeouts,
  variablesAt: VariablesAt,
): Omit<Upstream, 'rules'> {
  const { url, key = 'passthrough', timeouts } = config;
  const basicToken = basicTokenOf(url);
  const headers = Object.entries(config.headers);
  if (basicToken !== undefined) headers.push(['authorization', `Basic ${basicToken}`]);

  const secrets = [
    typeof key === 'object' ? key.secret : '',
    ...secretsInUrl(url, variablesAt(['url'])),
    ...headers.flatMap(([header, value]) => secretsInHeader(header, value, variablesAt(['headers', header]))),
  ];
  return {
    name: detach(name),
    origin: url.origin,
    ...basePathOf(url),
    query: url.search.slice(1),
    key,
    keyHeader: config.key_header,
    headers: Object.fromEntries(headers),
    // Longest first, so that hiding one secret cannot leave the rest of another that holds it.
    secrets: [...new Set(secrets)].filter((secret) => secret !== '').sort((a, b) => b.length - a.length),
    models: config.models,
    wires: config.wires,
    priority: config.priority,
    weight: config.weight,
    maxStreams: config.max_streams,
    rename: new Map(Object.entries(config.rename)),
    finishReason: config.finish_reason,
    askUsage: config.ask_usage,
    stream: config.stream,
    continueWith: config.continue_with,
    websocket: config.websocket ?? isAlone,
    timeouts: {
      connect: timeouts.connect ?? shared.connect,
      idle: timeouts.idle ?? shared.idle,
      stall: timeouts.stall ?? shared.stall,
      firstOutput: timeouts.first_output ?? shared.firstOutput,
      gap: timeouts.gap ?? shared.gap,
      finish: timeouts.finish ?? shared.finish,
    },
  };
}

function resolveClient(config: Extract<Config['clients'], unknown[]>[number]): Client {
  return {
    name: detach(config.name),
    key: config.key,
    models: config.models,
    paths: config.paths,
    requestsPerMinute: config.requests_per_minute,
    maxStreams: config.max_streams,
    hold: config.hold,
  };
}

const CREDENTIAL_NAME =
  /(key|token|secret|passw(or)?d|credentials?|signature|cookie|jwt)$|(^|[-_])(auth|authorization|authentication|secret|sig)([-_]|$)/i;

/** The credentials in a URL: its password, anything with a name such as `key`, and query values from variables. */
function secretsInUrl(url: URL, variables: readonly Variable[]): string[] {
  const secrets = variables.filter(({ name }) => CREDENTIAL_NAME.test(name)).map(({ value }) => value);
  secrets.push(unescape(url.password || url.username));
  for (const pair of url.search.slice(1).split('&')) {
    const [name = '', ...rest] = pair.split('=');
    const value = unescape(rest.join('='));
    const fromVariable = name !== 'api-version' && variables.some((variable) => unescape(variable.value) === value);
    // Azure Functions call their key `code`.
    if (fromVariable || CREDENTIAL_NAME.test(name) || name === 'code') secrets.push(rest.join('='), value);
  }
  return secrets;
}

/** The credentials in one header: what came from the environment, and the value under a name such as `api-key`. */
function secretsInHeader(name: string, value: string, variables: readonly Variable[]): string[] {
  if (variables.length === 0 && !CREDENTIAL_NAME.test(name)) return [];
  // An upstream quotes a token back without its scheme.
  return [value, value.replace(/^[a-z-]+ +/i, ''), ...variables.map((variable) => variable.value)];
}
