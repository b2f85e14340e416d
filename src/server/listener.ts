import { once } from 'node:events';
import { Server, type AddressInfo } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Address } from '../core/settings.ts';

/** Bursts of connections, as after a balancer's restart, wait in the kernel and are not dropped. */
const BACKLOG = 4096;
/** A turn of the event loop this short has done no work, and left a new connection almost no time to arrive. */
const EMPTY_TURN_MS = 0.05;
/** How long steady work or a steady flow of new connections may keep the listener open. */
const LONGEST_ACCEPT_MS = 2000;

/** Gives the address that was bound. */
export async function openListener(server: Server, { host, port }: Address, reusePort: boolean): Promise<Address> {
  server.listen({ host: host === 'localhost' ? '127.0.0.1' : host, port, backlog: BACKLOG, reusePort });
  await once(server, 'listening');
  const bound = server.address() as AddressInfo;
  return { host: bound.address, port: bound.port };
}

/**
 * Stops accepting, and leaves open connections alone. Closing resets the connections that wait in the kernel, and Node
 * accepts only one in each turn, so it closes straight after a turn that found none.
 */
export async function closeListener(server: Server): Promise<void> {
  const deadline = performance.now() + LONGEST_ACCEPT_MS;
  let accepted = 0;
  server.on('connection', () => accepted++);
  // The rest of the present turn may not look for connections.
  await nextTurn();
  for (let isEmpty = false; !isEmpty && performance.now() < deadline;) {
    const [before, startedAt] = [accepted, performance.now()];
    await nextTurn();
    isEmpty = accepted === before && performance.now() - startedAt < EMPTY_TURN_MS;
  }
  // An HTTP server's own `close` would also cut idle connections, on which a request may be on its way.
  Server.prototype.close.call(server);
}
