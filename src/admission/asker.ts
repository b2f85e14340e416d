import { BlockList, isIP } from 'node:net';
import { unescape } from 'node:querystring';
import { decodeUtf8, detach } from '../core/bytes.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import type { Asker } from '../core/record.ts';

const MAX_CHARS = 128;
/** Enough for that many characters of any script, percent-encoded. */
const MAX_BYTES = 12 * MAX_CHARS;
/** More than any real chain of proxies. */
const MAX_HOPS = 16;

const REQUEST_ID_HEADERS = [
  'x-client-request-id',
  'x-ms-client-request-id',
  'x-request-id',
  'request-id',
  'x-correlation-id',
];
/** Where each agent sends the id that it shows its user. Gemini CLI sends none. */
const CONVERSATION_HEADERS = [
  'thread-id', // Codex
  'x-claude-code-session-id', // Claude Code
  'x-opencode-session-id', // OpenCode
  'x-session-id',
  'x-session-affinity', // Earlier OpenCode
  'thread_id', // Earlier Codex
  'session-id',
  'session_id',
];
/** A user agent's first product and version. OpenAI's and Anthropic's SDKs write `OpenAI/Python 2.1.0`. */
const PRODUCT = /^[\w@][\w@.+ -]{0,63}(?:\/[\w.+-]{1,32}(?: \d[\w.+-]{0,28})?)?/;
const TRACEPARENT = /^(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:$|-)/;

/** Who is asking, in the client's own words. It is for finding a record, and decides nothing. */
export function askerOf(headers: HeaderMap, peer: string | undefined, proxies: BlockList | undefined): Asker {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(headerValue(headers, 'traceparent') ?? '') ?? [];
  const user = headerValue(headers, 'x-streamward-user');
  const product = PRODUCT.exec(headerValue(headers, 'user-agent') ?? '')?.[0];
  return {
    client_request_id: firstOf(headers, REQUEST_ID_HEADERS),
    trace_id: traceId ? detach(traceId) : null,
    parent_span: spanId ? { id: detach(spanId), sampled: Number(`0x${flags}`) % 2 === 1 } : undefined,
    address: peer === undefined ? null : addressOf(unmapped(peer), headers, proxies),
    agent: product === undefined ? null : detach(product.trimEnd()),
    conversation: firstOf(headers, CONVERSATION_HEADERS),
    user: user ? unescape(decodeUtf8(user.slice(0, MAX_BYTES))).slice(0, MAX_CHARS) : null,
  };
}

/** `ranges` are checked addresses, each with or without a prefix length. */
export function proxyList(ranges: readonly string[]): BlockList | undefined {
  if (ranges.length === 0) return undefined;
  const list = new BlockList();
  for (const range of ranges) {
    const [address = '', prefix] = range.split('/');
    if (prefix === undefined) list.addAddress(address, familyOf(address));
    else list.addSubnet(address, Number(prefix), familyOf(address));
  }
  return list;
}

function firstOf(headers: HeaderMap, names: readonly string[]): string | null {
  for (const name of names) {
    const value = headerValue(headers, name);
    if (value) return decodeUtf8(value.slice(0, MAX_BYTES)).slice(0, MAX_CHARS);
  }
  return null;
}

/** Each trusted proxy vouches for the last address that it added. What stands before that, the client may have made up. */
function addressOf(peer: string, headers: HeaderMap, proxies: BlockList | undefined): string {
  const forwarded = proxies && headerValue(headers, 'x-forwarded-for');
  if (!forwarded) return peer;
  let address = peer;
  for (const hop of forwarded.split(',').slice(-MAX_HOPS).reverse()) {
    if (!proxies.check(address, familyOf(address))) break;
    // Some balancers add the port, and an IPv6 zone can be any text.
    const named = unmapped(hop.trim().replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2'));
    if (named.includes('%') || isIP(named) === 0) break;
    address = named;
  }
  return address;
}

/** A listener on `::` sees an IPv4 client as `::ffff:192.0.2.7`. */
function unmapped(address: string): string {
  return address.startsWith('::ffff:') && address.includes('.') ? address.slice('::ffff:'.length) : address;
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return address.includes(':') ? 'ipv6' : 'ipv4';
}
