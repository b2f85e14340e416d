import { Server } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance } from 'fastify';
import type { Services } from '../admission/services.ts';

const POLL = 25;
/** A balancer may be about to use a connection that it has just used, so closing waits for a quiet moment. */
const QUIET_MS = 250;
/** How long clients get to read the shutdown error. */
const ERROR_READ_MS = 1000;
/** How long a steady flow of new connections may keep the listener open. */
const LONGEST_ACCEPT_MS = 1000;

/** Lets what is in progress finish, until `isOver` says that time is up; then ends the rest with an error. */
export async function drain(app: FastifyInstance, services: Services, isOver: () => boolean): Promise<void> {
  const { traffic } = services;
  services.draining = true;
  await acceptWaiting(app.server);
  // The HTTP server's own `close` would also cut idle connections, on which a request may be on its way.
  Server.prototype.close.call(app.server);

  const isBusy = (): boolean => traffic.load > 0 || performance.now() - traffic.lastFreedAt < QUIET_MS;
  while (isBusy() && !isOver()) {
    await sleep(POLL);
    // Timers run before sockets are read. After a stall, requests may be waiting in them.
    await nextTurn();
  }

  const deadline = performance.now() + ERROR_READ_MS;
  while (traffic.load > 0 && performance.now() < deadline) {
    traffic.shutDown();
    await sleep(POLL);
  }
  app.server.closeAllConnections();
  traffic.shutDown();
  await app.close();
}

/** Closing a listener resets the connections that wait in the kernel, and Node accepts only one in each turn. */
async function acceptWaiting(server: Server): Promise<void> {
  const deadline = performance.now() + LONGEST_ACCEPT_MS;
  let quietTurns = 0;
  server.on('connection', () => (quietTurns = 0));
  while (quietTurns++ < 2 && performance.now() < deadline) await nextTurn();
}
