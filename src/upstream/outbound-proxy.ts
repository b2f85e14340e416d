import type { Upstream } from '../core/settings.ts';

type Destination = Pick<Upstream, 'origin'>;

/** A proxy cannot reach our loopback, so it is never used for that, even if NO_PROXY does not list it. */
const LOOPBACK = /^https?:\/\/(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1?\])(?::|$)/;
const VARIABLES = ['http_proxy', 'HTTP_PROXY', 'https_proxy', 'HTTPS_PROXY'];
const PROXY_URL = /^(?:https?|socks5?):\/\/[^/?#]+\/?$/i;

/** The proxies that the environment names, unless this upstream can't be behind one. undici applies NO_PROXY. */
export function outboundProxies({ origin }: Destination): { httpProxy: string; httpsProxy: string } | undefined {
  if (LOOPBACK.test(origin)) return undefined;
  const httpProxy = proxyIn('http_proxy') || proxyIn('HTTP_PROXY');
  const httpsProxy = proxyIn('https_proxy') || proxyIn('HTTPS_PROXY');
  return httpProxy || httpsProxy ? { httpProxy, httpsProxy } : undefined;
}

/** A line for each variable that these upstreams need and that can't be used. The value may hold a password. */
export function outboundProxyProblems(upstreams: readonly Destination[]): string[] {
  if (!upstreams.some(outboundProxies)) return [];
  return VARIABLES.filter((name) => {
    const url = proxyIn(name);
    return url !== '' && !(PROXY_URL.test(url) && URL.canParse(url) && !/%(?![\da-f]{2})/i.test(url));
  }).map((name) => `${name}: is not a proxy's URL; write http://HOST:PORT, and percent-encode any password`);
}

/** As for curl, a bare `host:port` is an HTTP proxy. */
function proxyIn(name: string): string {
  // undici always has a SOCKS proxy resolve the host, which is what curl calls `socks5h`.
  const value = process.env[name]?.trim().replace(/^socks5h:/i, 'socks5:') ?? '';
  return value === '' || value.includes('://') ? value : `http://${value}`;
}
