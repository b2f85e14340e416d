import { headerValue, withoutParameters, type HeaderMap } from '../core/http.ts';
import { CREDENTIAL_HEADERS, CREDENTIAL_PARAMETERS, credentialIn, redact } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import type { Incoming } from './transport.ts';

const HOP_BY_HOP = ['connection', 'keep-alive', 'te', 'trailer', 'transfer-encoding', 'upgrade', 'http2-settings'];

const NOT_SENT_UP = new Set([
  ...HOP_BY_HOP,
  'host',
  'expect',
  'content-length',
  'accept-encoding',
  'cookie',
  'cdn-loop',
  'forwarded',
  'x-real-ip',
  'x-client-ip',
  'true-client-ip',
  'fastly-client-ip',
  'x-envoy-external-address',
]);
const PREFIXES_NOT_SENT_UP = /^(?:cf-|proxy-|x-(?:original-)?forwarded-|x-streamward-)/;

/**
 * Under our key these would let a client choose the account that pays, or another method. Each provider has its own
 * name, such as `anthropic-workspace-id`, `x-goog-user-project` or `x-hf-bill-to`, so they are known by their words.
 */
const CHOOSES_ACCOUNT =
  /(?:^|[-_])(?:organi[sz]ation|org|workspace|project|account|tenant|team|subscription|bill(?:ing)?|quota|user-profile|method-override)(?:s?$|[-_]|id(?:entifier)?$)/;

/** The last two would tell browsers things about our host that hold only for the upstream's. */
const NOT_SENT_DOWN = new Set([...HOP_BY_HOP, 'set-cookie', 'alt-svc', 'strict-transport-security']);
const PREFIXES_NOT_SENT_DOWN = /^(?:cf-|proxy-|access-control-|x-streamward-)/;

export function requestHeaders(
  { headers, dialect }: Incoming,
  upstream: Upstream,
  length: number | undefined,
): HeaderMap {
  const { key } = upstream;
  const wePay = paysWithOurSecret(upstream);
  const hopByHop = namedInConnection(headers);
  const sent: HeaderMap = {};
  for (const name in headers) {
    if (NOT_SENT_UP.has(name) || hopByHop?.includes(name)) continue;
    if (PREFIXES_NOT_SENT_UP.test(name) && !isForAiGateway(name, upstream)) continue;
    if (key !== 'passthrough' && CREDENTIAL_HEADERS.includes(name)) continue;
    if (!wePay || !CHOOSES_ACCOUNT.test(name)) sent[name] = headers[name];
  }
  sent['accept-encoding'] = 'identity';
  if (length !== undefined) sent['content-length'] = String(length);
  if (typeof key === 'object') {
    const name = upstream.keyHeader ?? dialect.keyHeader;
    sent[name] = credentialIn(name, key.secret);
  }
  return Object.assign(sent, upstream.headers);
}

/** Even with `key: passthrough`, a key in the upstream's `headers` or URL is the one that pays. A proxy's login is not. */
export function paysWithOurSecret({ key, secrets, headers, query }: Upstream): boolean {
  if (secrets.length === 0) return false;
  return (
    key !== 'passthrough' ||
    CREDENTIAL_HEADERS.some((name) => headers[name]?.startsWith('Basic ') === false) ||
    withoutParameters(query, CREDENTIAL_PARAMETERS) !== query
  );
}

export function responseHeaders(headers: HeaderMap, upstream: Upstream): HeaderMap {
  const { secrets } = upstream;
  const hopByHop = namedInConnection(headers);
  const sent: HeaderMap = {};
  for (const name in headers) {
    const value = headers[name];
    if (value === undefined || NOT_SENT_DOWN.has(name) || hopByHop?.includes(name)) continue;
    if (PREFIXES_NOT_SENT_DOWN.test(name) && !isForAiGateway(name, upstream)) continue;
    // A redirect's location may repeat a key from the query.
    sent[name] = Array.isArray(value) ? value.map((each) => redact(each, secrets)) : redact(value, secrets);
  }
  return sent;
}

/** Cloudflare's AI Gateway takes its key and settings in these, so they pass only where the account is the caller's. */
function isForAiGateway(name: string, { key }: Upstream): boolean {
  return key === 'passthrough' && name.startsWith('cf-aig-');
}

function namedInConnection(headers: HeaderMap): string[] | undefined {
  const value = headerValue(headers, 'connection');
  return value === undefined || value === 'keep-alive' ? undefined : value.toLowerCase().split(/\s*,\s*/);
}
