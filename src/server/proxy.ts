import { METHODS, type IncomingMessage } from 'node:http';
import type { Server } from 'node:net';
import { fastify, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import { handleRequest } from '../admission/admit.ts';
import type { Services } from '../admission/services.ts';
import { MAX_HEADER_BYTES } from '../core/http.ts';
import type { Vitals } from '../core/observer.ts';
import type { Settings } from '../core/settings.ts';
import { isHandshake } from '../websocket/request.ts';
import { handleUpgrade } from '../websocket/upgrade.ts';
import { registerHealthRoutes, schemaController } from './admin.ts';

/** What serves the main listener: this process, or its workers. */
export interface Proxy {
  /** Not yet listening. */
  readonly listener: Server;
  readonly vitals: Vitals;
  /** Brings `vitals` up to date, where they are a copy. */
  refreshVitals?(): Promise<void>;
  reload(settings: Settings): Promise<void>;
  /** Gives streams `grace` milliseconds to finish, and then lets go of everything. A later call may shorten that. */
  drain(grace: number): Promise<void>;
}

/** Longer than any load balancer's idle time (Google's is 600 s), so that it is never we who close first. */
const KEEP_ALIVE = 620_000;

/** The main listener, not yet listening. */
export function createProxyServer(services: Services): FastifyInstance {
  // Hijacked before Fastify looks at the body: no parser, size limit or content-type check of its own applies.
  const take = (request: FastifyRequest, reply: FastifyReply): void => {
    reply.hijack();
    handleRequest(request.raw, reply.raw, services);
  };
  const { tls } = services.setup.settings;
  const http = { maxHeaderSize: MAX_HEADER_BYTES, shouldUpgradeCallback: isHandshake };
  const app = fastify({
    ...(tls ? { https: { ...http, ...tls, ALPNProtocols: ['http/1.1', 'http/1.0'] } } : { http }),
    keepAliveTimeout: KEEP_ALIVE,
    return503OnClosing: false,
    schemaController,
    frameworkErrors: (_error, request, reply) => take(request, reply),
  });
  // Without this listener Node invites every body, even one that we are about to refuse.
  app.server.on('checkContinue', (request, response) => app.routing(request, response));
  app.server.on('upgrade', (request: IncomingMessage, _socket, head) => handleUpgrade(request, head, services));

  for (const method of METHODS) {
    if (method !== 'CONNECT' && !app.supportedMethods.includes(method)) app.addHttpMethod(method, { hasBody: true });
  }
  registerHealthRoutes(app, () => !services.draining);
  app.all('*', { onRequest: take }, take);
  return app;
}
