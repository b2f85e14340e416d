import { readFile } from 'node:fs/promises';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { extname } from 'node:path';
import type { FastifyInstance } from 'fastify';
import type { Telemetry } from '../../telemetry/index.ts';
import type { Query, Status } from '../../telemetry/status.ts';

export interface StatusSource {
  telemetry: Pick<Telemetry, 'status' | 'find'>;
  isReady: () => boolean;
  listenHost: () => string | undefined;
}

/** The body of `/status.json`. */
export type StatusReport = Status & { ready: boolean };

const SCRIPTS = ['main', 'charts', 'dom', 'health', 'requests', 'search', 'timeline', 'words'];
const PAGE_FILES = [...SCRIPTS.map((name) => `${name}.js`), 'style.css', 'icon.svg'];
const UPLOT_FILES = ['uPlot.iife.min.js', 'uPlot.min.css'];

const CONTENT_TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
};

const HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    // With this the browser itself refuses to turn a string into markup.
    "require-trusted-types-for 'script'",
  ].join('; '),
  'cross-origin-resource-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-store',
};

/** A plugin, so that its guard covers its own routes and no others. */
export async function statusRoutes(app: FastifyInstance, source: StatusSource): Promise<void> {
  app.addHook('onRequest', (request, reply, done) => {
    reply.headers(HEADERS);
    const refusal = refusalOf(request.headers, source.listenHost());
    if (refusal === undefined) done();
    else reply.code(403).send(`${refusal}\n`);
  });

  app.get('/status.json', (): StatusReport => ({ ready: source.isReady(), ...source.telemetry.status() }));
  app.get<{ Querystring: Partial<Record<keyof Query, string | string[]>> }>('/requests.json', ({ query }, reply) => {
    const { id, text } = query;
    const at = query.at === undefined ? undefined : Number(query.at);
    if (Array.isArray(id) || Array.isArray(text) || !Number.isInteger(at ?? 0))
      return reply.code(400).send('Give id, text and at once each, with at in milliseconds since 1970.\n');
    return source.telemetry.find({ id, text, at });
  });

  const serve = (route: string, url: string) =>
    app.get(route, async (_request, reply) =>
      reply.header('content-type', CONTENT_TYPES[extname(url)]).send(await readFile(new URL(url, import.meta.url))),
    );
  serve('/', 'page/index.html');
  for (const name of PAGE_FILES) serve(`/status/${name}`, `page/${name}`);
  for (const name of UPLOT_FILES) serve(`/status/${name}`, import.meta.resolve(`uplot/dist/${name}`));
}

/**
 * Why a request may not read the status page, if it may not.
 *
 * A site that points its own name at this address becomes "same origin" with it, and only `Host` shows that. So
 * `Host` must be a name that no one else's DNS controls. Any port is allowed, for port-forwards and containers.
 */
function refusalOf(headers: IncomingHttpHeaders, listenHost: string | undefined): string | undefined {
  if (!isOwnHost(headers.host ?? '', listenHost)) {
    return (
      'The status page answers only to localhost, an IP address or the host in the admin setting, which guards it ' +
      'against DNS rebinding. Use one of those, or have your reverse proxy send "Host: localhost".'
    );
  }
  return isFromElsewhere(headers) ? 'The status page is not for pages on other origins.' : undefined;
}

function isOwnHost(host: string, listenHost: string | undefined): boolean {
  const [, bracketed, plain] = /^(?:\[([^\]]+)\]|([^:]+))(?::\d*)?$/.exec(host.toLowerCase()) ?? [];
  const name = bracketed ?? plain ?? '';
  return isIP(name) !== 0 || /(?:^|\.)localhost$/.test(name) || name === listenHost?.toLowerCase();
}

function isFromElsewhere({ host, origin, 'sec-fetch-site': site, 'sec-fetch-dest': dest }: IncomingHttpHeaders) {
  // Browsers send `sec-fetch-*` only to loopback and over TLS.
  if (site === undefined) return origin !== undefined && origin.replace(/^https?:\/\//, '') !== host;
  // A link from a dashboard or a wiki opens a page that the linking site can't read.
  return site !== 'same-origin' && site !== 'none' && dest !== 'document';
}
