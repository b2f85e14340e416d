// What each of several `workers` runs: a proxy that gets its settings and its connections from the primary.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ConfigError } from './config/problem.ts';
import { startLocalProxy } from './local-proxy.ts';
import { returnFreedMemory, tuneCollector } from './server/memory.ts';
import type { Proxy } from './server/proxy.ts';
import { readWorkerMetrics } from './telemetry/process-metrics.ts';
import type { Primary } from './workers/calls.ts';
import { Channel, type Peer } from './workers/channel.ts';
import { PrimaryObserver } from './workers/observer.ts';
import { withPrimaryStore } from './workers/shared-store.ts';
import { readVitals } from './workers/vitals.ts';

// A terminal signals every process of the group, and it is for the primary to say when to stop.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
tuneCollector();
returnFreedMemory();

let proxy: Proxy;

const primary: Primary = new Channel(process as Peer, {
  async start(settings) {
    try {
      proxy = await startLocalProxy(settings, observer, (own) => withPrimaryStore(own, primary));
    } catch (error) {
      return error instanceof ConfigError ? error.lines : [String(error)];
    }
    // On this event an HTTP server begins to time out slow request heads.
    proxy.listener.emit('listening');
    return [];
  },
  serve(socket) {
    // As the HTTP server sets it on the connections that it accepts itself.
    if (socket) socket.allowHalfOpen = true;
    return socket !== undefined && proxy.listener.emit('connection', socket);
  },
  reload: (settings) => proxy.reload(settings),
  // A socket's `close` comes after the immediates of the turn that found it ended.
  catchUp: () => nextTurn().then(() => nextTurn()),
  readVitals() {
    observer.flush();
    return readVitals(proxy.vitals);
  },
  readMetrics: readWorkerMetrics,
  drain: (grace) => proxy.drain(grace).then(observer.flush),
});
const observer = new PrimaryObserver(primary);
process.on('exit', observer.flush);
primary.tell('loaded');
