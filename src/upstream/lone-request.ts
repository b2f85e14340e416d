import type { Readable } from 'node:stream';
import { Agent, EnvHttpProxyAgent } from 'undici';
import type { HeaderMap } from '../core/http.ts';
import { outboundProxies } from './outbound-proxy.ts';

export interface LoneResponse {
  statusCode: number;
  headers: HeaderMap;
  /** As it came, compressed or not. */
  body: Readable;
}

/**
 * A POST on a connection of its own, so that a limit on a connection's age shows as one on the request's. It goes
 * through the same outbound proxy as an attempt would, and only `signal` limits its time.
 */
export function postAlone(url: URL, headers: HeaderMap, body: string, signal: AbortSignal): Promise<LoneResponse> {
  // A request heeds its signal only once it has a connection, so the sockets are given it too.
  const connect = { signal, timeout: 0 };
  const options = { connect, allowH2: false };
  const proxies = outboundProxies(url);
  const agent = proxies ? new EnvHttpProxyAgent({ ...options, ...proxies, proxyTls: connect }) : new Agent(options);
  const target = { origin: url.origin, path: url.pathname + url.search, method: 'POST' };
  return agent.request({ ...target, headers, body, signal, reset: true, headersTimeout: 0, bodyTimeout: 0 });
}
