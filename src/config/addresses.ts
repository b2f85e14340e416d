import { isIP, isIPv6 } from 'node:net';
import { unescape } from 'node:querystring';
import { mergeSlashes } from '../core/http.ts';
import type { Address } from '../core/settings.ts';
import { BadValue } from './problem.ts';

/** A bare port stays on loopback; `:8080` means every interface, as it does in other proxies. */
export function readAddress(text: string): Address {
  const match = /^(?:(?:http:\/\/)?(?:\[([^\]]+)\]|([\w.-]*)):)?(\d{1,5})\/?$/.exec(text);
  const [, ipv6, host = '127.0.0.1', port] = match ?? [];
  if (!match || Number(port) > 65_535 || (ipv6 !== undefined && !isIPv6(ipv6))) {
    throw new BadValue(
      'write HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8080 or "[::1]:8080", with a port up to 65535',
    );
  }
  return { host: ipv6 ?? (host || '0.0.0.0'), port: Number(port) };
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** An origin as a browser spells it. Desktop apps and extensions have schemes of their own. */
export function readOrigin(text: string): string {
  if (text === '*') return text;
  const url = /^[a-z][\w+.-]*:\/\/[^\s*@/?#]+\/?$/i.test(text) ? URL.parse(text) : null;
  if (!url)
    throw new BadValue('write an origin with no path or wildcard, such as https://app.example.com, or "*" alone');
  return `${url.protocol}//${url.host}`;
}

/** An IP address, or a range with a prefix length. */
export function readRange(text: string): string {
  const [, address = '', prefix = '0'] = /^([^/%]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  if (isIP(address) !== 0 && Number(prefix) <= (isIPv6(address) ? 128 : 32)) return text;
  throw new BadValue('write an IP address or a range, such as 127.0.0.1, 10.0.0.0/8 or "fd00::/8"');
}

export function readRedisUrl(text: string): string {
  if (/^rediss?:\/\/\S+$/.test(text) && URL.parse(text)?.hostname) return text;
  throw new BadValue('write a URL such as redis://127.0.0.1:6379, or rediss:// for TLS; percent-encode its password');
}

/** What follows the base URL in a provider's `curl` example. A bare `/models` stays: it is Azure AI's base. */
const ENDPOINT =
  /\/(?:chat\/completions|completions|responses|messages|embeddings|models\/[^/]+:\w+)$|(?<=\/v\d\w*)\/(?:models|chat)$/;

/** An upstream's URL, from whatever a user would paste into an SDK or copy from a `curl` example. */
export function readUpstreamUrl(text: string): URL {
  if (!/^https?:\/\/[^/]/i.test(text)) {
    throw new BadValue('write a URL that starts with https:// or http://, such as https://api.example.com/v1');
  }
  if (/[,;]https?:\/\//i.test(text)) throw new BadValue('holds several URLs; give each upstream by itself');
  if (/[\s\p{C}"'“”‘’<>{}\\，。]|[,;]$/u.test(text)) {
    throw new BadValue('holds a space, a quote, a placeholder or another stray character; type the URL again');
  }
  if (text.includes('#')) throw new BadValue('holds a #; remove it, or write %23 if it belongs to a password');
  const url = URL.parse(text);
  if (!url) throw new BadValue('is not a valid URL; check its host and port, and percent-encode any password');

  url.pathname = mergeSlashes(url.pathname).replace(/\/$/, '');
  // Left in place, this would turn every Gemini call into a stream.
  url.search = url.search.replace(/(?<=[?&])alt=sse(&|$)/, '').replace(/[?&]$/, '');
  return url;
}

/** The part of an upstream's path that its endpoints share. */
export function basePathOf({ pathname }: URL): { basePath: string; pastedEndpoint: boolean } {
  return { basePath: pathname.replace(ENDPOINT, '').replace(/\/$/, ''), pastedEndpoint: ENDPOINT.test(pathname) };
}

/** A user and password in a URL, as the token of HTTP Basic authentication. */
export function basicTokenOf(url: URL): string | undefined {
  if (url.username === '' && url.password === '') return undefined;
  return Buffer.from(`${unescape(url.username)}:${unescape(url.password)}`).toString('base64');
}
