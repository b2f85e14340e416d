// Loaded into each of the gateway's processes, to answer questions that can't be answered from outside.
import cluster from 'node:cluster';
import { createServer } from 'node:net';
import { join } from 'node:path';

const built = (file) => import(join(import.meta.dirname, '../../dist', file));
const { Account } = await built('core/ledger.js');
const { History } = await built('telemetry/history.js');
const { PAGE_BYTES, RecentRecords } = await built('telemetry/recent.js');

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

// The status page's records fill slowly, and would pass for a leak. They are left out, up to their documented limit.
const MOST_RECENT_BYTES = 16 * 1024 * 1024;
const recent = new Set();
const { add } = Object.getOwnPropertyDescriptors(RecentRecords.prototype);
RecentRecords.prototype.add = function (...args) {
  recent.add(this);
  return add.value.apply(this, args);
};

// So would its charts, which gain a slot every 5 s for an hour. They are emptied before each reading.
let slots;
const { add: addToHistory } = Object.getOwnPropertyDescriptors(History.prototype);
History.prototype.add = function (...args) {
  ({ slots } = this);
  return addToHistory.value.apply(this, args);
};

createServer((socket) => {
  slots?.clear();
  gc();
  gc();
  const { heapUsed, external } = process.memoryUsage();
  const recentBytes = [...recent].flatMap(({ pages }) => pages).length * PAGE_BYTES;
  socket.end(
    JSON.stringify({ heap: heapUsed + external - Math.min(recentBytes, MOST_RECENT_BYTES), ledger: ledger?.used }),
  );
})
  .listen({ path: join(process.env.SOAK_FOLDER, String(process.pid)), exclusive: true })
  .unref();
