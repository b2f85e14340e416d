// Loaded into the gateway's process, to answer questions that can't be answered from outside.
let lastTurnAt;
let longestTurn = 0;

/** Unlike the clock, the thread's own CPU time does not count what other processes take. */
function noteTurn() {
  const { user, system } = process.threadCpuUsage();
  const now = (user + system) / 1000;
  longestTurn = Math.max(longestTurn, now - (lastTurnAt ?? now));
  lastTurnAt = now;
}

process.on('message', (question) => {
  if (question === 'turn') {
    if (lastTurnAt === undefined) setInterval(noteTurn, 1).unref();
    noteTurn();
    process.send(longestTurn);
    longestTurn = 0;
  } else {
    gc();
    gc();
    process.send(process.memoryUsage());
  }
});
