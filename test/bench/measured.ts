// A gateway from dist/ in a process of its own, which reports its use of CPU and memory.
import { fork } from 'node:child_process';
import { once } from 'node:events';

export async function startMeasuredGateway(config) {
  const written = JSON.stringify({ listen: '127.0.0.1:0', admin: '127.0.0.1:0', ...config });
  const child = fork(import.meta.filename, [written], { execArgv: ['--expose-gc'] });
  const reply = async () => (await once(child, 'message'))[0];
  return {
    ...(await reply()),
    /** `cpu` is in microseconds, `heap` is with buffers and after garbage collection, and `peak` is resident. */
    ask: (what) => child.send(what) && reply(),
    stop: () => child.disconnect(),
  };
}

if (import.meta.main) {
  const { settingsFrom } = await import('../../dist/config/load.js');
  const { startGateway } = await import('../../dist/gateway.js');
  const { url, adminUrl } = await startGateway(settingsFrom(JSON.parse(process.argv[2]), {}), {
    logTo: { write() {} },
  });
  process.on('disconnect', () => process.exit());
  process.on('message', (asked) => {
    if (asked === 'heap') for (let pass = 0; pass < 3; pass++) globalThis.gc();
    const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
    const { heapUsed, external } = process.memoryUsage();
    process.send({ cpu: userCPUTime + systemCPUTime, heap: heapUsed + external, peak: maxRSS * 1024 }[asked]);
  });
  process.send({ url, adminUrl });
}
