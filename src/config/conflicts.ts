import type { Address, Settings } from '../core/settings.ts';
import { basicTokenOf } from './addresses.ts';
import type { Problem } from './problem.ts';
import type { Config, UpstreamConfig } from './schema.ts';

/** Mistakes in a combination of values, each of which is valid alone. */
export function* conflictsIn(config: Config, settings: Settings): Generator<Problem> {
  if (config.admin && overlap(config.admin, config.listen)) {
    yield { path: ['admin'], message: 'has the same address as listen; give one of them another port' };
  }
  for (const [index, upstream] of config.upstreams.entries()) {
    for (const [key, message] of upstreamConflicts(upstream, config))
      yield { path: ['upstreams', index, key], message };
  }
  yield* repeats('upstreams', config.upstreams, 'name');
  if (Array.isArray(config.clients)) {
    yield* repeats('clients', config.clients, 'name');
    yield* repeats('clients', config.clients, 'key');
  }

  const withSecret = settings.upstreams.findIndex(({ secrets }) => secrets.length > 0);
  if (withSecret < 0) return;
  if (config.clients === undefined) {
    const where = typeof config.upstreams[withSecret]?.key === 'object' ? 'its key' : 'in its URL or headers';
    yield {
      path: ['upstreams', withSecret],
      message: `has a secret (${where}), so the config file must say who may spend it: add a "clients:" list, or "clients: open" for anyone who can reach the gateway`,
    };
  } else if (config.clients === 'open' && config.cors.includes('*')) {
    yield {
      path: ['cors'],
      message: '"*" with "clients: open" would let any web page spend your secrets; list the origins, or the clients',
    };
  }
}

function* upstreamConflicts(upstream: UpstreamConfig, config: Config): Generator<[key: string, message: string]> {
  const { url, key, key_header, headers } = upstream;
  if (key === undefined && config.upstreams.length > 1) {
    yield [
      'key',
      "is needed with several upstreams, so that no client's key goes to the wrong one; write a secret such as ${API_KEY}, passthrough or none",
    ];
  }
  if (key_header !== undefined && typeof key !== 'object') {
    yield ['key_header', 'applies only to a secret; set key to one, or remove key_header'];
  }
  if (typeof key === 'object' && Object.hasOwn(headers, key_header ?? 'authorization')) {
    yield ['headers', 'sets the header that carries key; remove it, or name another in key_header'];
  }
  const keyInAuthorization = typeof key === 'object' && (key_header ?? 'authorization') === 'authorization';
  if (basicTokenOf(url) !== undefined && (keyInAuthorization || Object.hasOwn(headers, 'authorization'))) {
    yield [
      'url',
      'its user and password need the authorization header, which key or headers uses too; remove one, or set key_header',
    ];
  }
  // Local model servers often use port 8080 too.
  const target = { host: url.hostname.replace(/[[\]]/g, ''), port: Number(url.port || 80) };
  if (url.protocol === 'http:' && LOOPBACK.has(target.host) && overlap(target, config.listen)) {
    yield ['url', "is the gateway's own address; move the gateway with listen (--listen), such as 127.0.0.1:8081"];
  }
}

const LOOPBACK = new Set(['localhost', '127.0.0.1', '::1', '0.0.0.0']);

function overlap(a: Address, b: Address): boolean {
  const hosts = [a.host, b.host].map((host) => (host === 'localhost' ? '127.0.0.1' : host));
  const sameHost = hosts[0] === hosts[1] || hosts.includes('0.0.0.0') || hosts.includes('::');
  return sameHost && a.port === b.port && a.port !== 0;
}

function* repeats<Key extends string>(list: string, items: readonly Partial<Record<Key, string>>[], key: Key) {
  const firsts = new Map<string, number>();
  for (const [index, { [key]: value }] of items.entries()) {
    const first = value === undefined ? index : firsts.getOrInsert(value, index);
    if (first === index) continue;
    yield { path: [list, index, key], message: `is the same as that of ${list}[${first}]; give each its own` };
  }
}
