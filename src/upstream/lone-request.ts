import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { Agent, EnvHttpProxyAgent, type Dispatcher } from 'undici';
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
  const target = { origin: url.origin, path: url.pathname + url.search, method: 'POST' };
  return agentFor(url, signal).request({
    ...target,
    headers,
    body,
    signal,
    reset: true,
    headersTimeout: 0,
    bodyTimeout: 0,
  });
}

/** The same for a WebSocket's upgrade. Only a 101 gives the socket. */
export function upgradeAlone(
  url: URL,
  headers: HeaderMap,
  signal: AbortSignal,
): Promise<{ status: number; socket?: Socket }> {
  const target = { origin: url.origin, path: url.pathname + url.search, method: 'GET' };
  return new Promise((resolve, reject) => {
    agentFor(url, signal, true).dispatch(
      { ...target, headers, upgrade: 'websocket', reset: true },
      {
        onRequestStart: (controller) => signal.addEventListener('abort', () => controller.abort(signal.reason)),
        onRequestUpgrade: (_controller, status, _headers, socket: Socket) => resolve({ status, socket }),
        onResponseStart(controller, status) {
          resolve({ status });
          controller.abort(new Error('no upgrade'));
        },
        onResponseError: (_controller, error) => reject(error),
      },
    );
  });
}

function agentFor(url: URL, signal: AbortSignal, proxyTunnel?: true): Dispatcher {
  // A request heeds its signal only once it has a connection, so the sockets are given it too.
  const connect = { signal, timeout: 0 };
  const options = { connect, allowH2: false };
  const proxies = outboundProxies(url);
  return proxies
    ? new EnvHttpProxyAgent({ ...options, ...proxies, proxyTls: connect, proxyTunnel })
    : new Agent(options);
}
