// Loaded into each of the gateway's processes, to answer questions that can't be answered from outside.
import cluster from 'node:cluster';
import { createServer } from 'node:net';
import { join } from 'node:path';

const { Account } = await import(join(import.meta.dirname, '../../dist/core/ledger.js'));

let lastTurnAt;
let longestTurn = 0;

/** Unlike the clock, the thread's own CPU time does not count what other processes take. */
function noteTurn() {
  const { user, system } = process.threadCpuUsage();
  const now = (user + system) / 1000;
  longestTurn = Math.max(longestTurn, now - (lastTurnAt ?? now));
  lastTurnAt = now;
}

// A worker's messages are its primary's.
if (cluster.isPrimary) {
  process.on('message', () => {
    if (lastTurnAt === undefined) setInterval(noteTurn, 1).unref();
    noteTurn();
    process.send(longestTurn);
    longestTurn = 0;
  });
}

// The metric is a sum over workers. The first account to be used shows this process's own ledger.
let ledger;
const { hold } = Object.getOwnPropertyDescriptors(Account.prototype);
Account.prototype.hold = function (bytes) {
  ({ ledger } = this);
  Object.defineProperty(Account.prototype, 'hold', hold);
  return this.hold(bytes);
};

createServer((socket) => {
  gc();
  gc();
  const { heapUsed, external } = process.memoryUsage();
  socket.end(JSON.stringify({ heap: heapUsed + external, ledger: ledger?.used }));
})
  .listen({ path: join(process.env.SOAK_FOLDER, String(process.pid)), exclusive: true })
  .unref();
