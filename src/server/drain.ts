import type { Server, Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Services } from '../admission/services.ts';

const POLL = 25;
/**
 * A request that is sent just as we close its connection is lost, so the other side gets this long to close first.
 * It must outlast the upstream's `keepalive_timeout` in nginx/streamward/http.conf.
 */
export const IDLE_MS = 2000;
/** How long clients get to read the shutdown error. */
const ERROR_READ_MS = 1000;

/** The open connections of a server, with those that have sent no request yet. */
export class Connections {
  readonly open = new Set<Socket>();
  lastOpenedAt = -Infinity;

  constructor(server: Server) {
    server.on('connection', (socket) => {
      this.lastOpenedAt = performance.now();
      this.open.add(socket.once('close', () => this.open.delete(socket)));
    });
  }
}

/** Lets what is in progress finish, until `isOver` says that time is up; then ends the rest with an error. */
export async function drain(connections: Connections, services: Services, isOver: () => boolean): Promise<void> {
  const { traffic } = services;
  services.draining = true;
  for (const connection of traffic.connections) connection.drain();

  const idleFor = (): number => performance.now() - Math.max(traffic.lastFreedAt, connections.lastOpenedAt);
  const isBusy = (): boolean => traffic.load > 0 || (connections.open.size > 0 && idleFor() < IDLE_MS);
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
  for (const socket of connections.open) socket.destroy();
  traffic.shutDown();
}
