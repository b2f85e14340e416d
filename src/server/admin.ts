import { fastify, type FastifyInstance, type FastifyReply } from 'fastify';
import type { Telemetry } from '../telemetry/index.ts';
import { statusRoutes, type StatusSource } from './status/routes.ts';

interface AdminOptions extends StatusSource {
  telemetry: Telemetry;
  refreshVitals: () => Promise<void>;
}

const REQUEST_TIMEOUT_MS = 60_000;
const SHOW_VITALS = new Set<string | undefined>(['/metrics', '/status.json', '/requests.json']);

function refuseSchema(): never {
  throw new Error('no route may have a schema');
}

/** No route has a schema, and Fastify's own compilers are a fifth of the files that would be loaded at start-up. */
export const schemaController = { compilersFactory: { buildValidator: refuseSchema, buildSerializer: refuseSchema } };

/** The admin listener, not yet listening. */
export function createAdminServer({ telemetry, listenHost, isReady, refreshVitals }: AdminOptions): FastifyInstance {
  // Nothing here is worth waiting for, so an open browser tab or scraper never holds up an exit.
  const app = fastify({ forceCloseConnections: true, requestTimeout: REQUEST_TIMEOUT_MS, schemaController });
  app.addHook('preHandler', async ({ routeOptions }, reply) => {
    if (SHOW_VITALS.has(routeOptions.url)) await refreshVitals();
    if (!isReady()) reply.header('connection', 'close');
  });
  registerHealthRoutes(app, isReady);
  app.get('/metrics', async (_request, reply) =>
    reply.type(telemetry.metricsContentType).send(await telemetry.metrics()),
  );
  app.register(statusRoutes, { telemetry, isReady, listenHost });
  return app;
}

/** Neither looks at upstreams: restarting or bypassing the gateway would not bring one back. */
export function registerHealthRoutes(app: FastifyInstance, isReady: () => boolean): void {
  const headed = (reply: FastifyReply): FastifyReply =>
    reply.headers({ 'cache-control': 'no-store', ...(!isReady() && { connection: 'close' }) });
  app.get('/healthz', (_request, reply) => headed(reply).send('ok\n'));
  app.get('/readyz', (_request, reply) =>
    isReady() ? headed(reply).send('ready\n') : headed(reply).code(503).send('not ready\n'),
  );
}
