// Runs proxies in interleaved rounds. Only ratios within one round are compared, since a machine's speed drifts.
import { drive } from './load.ts';
import { startProxy } from './proxies.ts';
import { burstOf, idle, textEvents } from './workloads.ts';

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export const medianRatio = (ours, theirs) => median(ours.map((value, round) => value / theirs[round]));

const rotated = (items, by) => items.map((_, index) => items[(index + by) % items.length]);

/** A slow proxy does this share of the work in each round. */
const SHARE = { portkey: 0.1 };

/** A proxy that has served enough short streams for V8 to have compiled its path, as it has in any busy process. */
export async function startWarm(name, upstream, config) {
  const process = await startProxy(name, upstream, config);
  const workload = burstOf(textEvents(20));
  upstream.serve = workload.serve;
  await drive(process, workload, name.startsWith('nginx') ? 500 : 10_000);
  return process;
}

/** V8 compiles much of the path again for each new kind of request, which a long-lived process has behind it. */
const SETTLING = { ms: 3000, requests: 15_000 };

/** For each process, CPU microseconds per unit in each round. The rounds in which it settles are not counted. */
export async function measureCpu(upstream, processes, workload, rounds) {
  const results = processes.map(() => ({ cpu: [], delay: [] }));
  upstream.serve = workload.serve;
  for (const process of processes) {
    // On a slow machine V8 has not finished by then, so a workload of short requests also runs to a count.
    const isShort = workload.count > 2000 && !process.name.startsWith('nginx');
    const end = performance.now() + SETTLING.ms;
    for (let sent = 0; performance.now() < end || (isShort && sent < SETTLING.requests);) {
      sent += (await takeTurn(process, workload)).count;
    }
  }
  for (let round = 0; round < rounds; round++) {
    for (const process of rotated(processes, round)) {
      const { cpu, delay } = results[processes.indexOf(process)];
      const { perUnit, delays } = await takeTurn(process, workload);
      cpu.push(perUnit);
      if (delays) delay.push(median(delays));
    }
  }
  return results;
}

async function takeTurn(process, workload) {
  const count = Math.max(workload.concurrency, Math.ceil(workload.count * (SHARE[process.name] ?? 1)));
  const before = await process.cpu();
  const stop = workload.meanwhile?.(process);
  await drive(process, workload, count).finally(stop);
  return {
    count,
    perUnit: ((await process.cpu()) - before) / (count * workload.units),
    delays: workload.delays?.splice(0),
  };
}

/**
 * Resident KiB per paused stream in each round, in a new process. The first reading is taken with as many streams paused
 * already, since those fill whatever room the warm-up has left in the heap.
 */
export async function measureMemory(upstream, proxies, streams, rounds) {
  const results = proxies.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const name of rotated(proxies, round)) {
      const process = await startWarm(name, upstream);
      const whilePaused = (then) => {
        const workload = idle(streams, then);
        upstream.serve = workload.serve;
        return drive(process, workload, streams);
      };
      try {
        await whilePaused(async () => {
          const before = await process.memory();
          await whilePaused(async () => {
            results[proxies.indexOf(name)].push(((await process.memory()) - before) / streams / 1024);
          });
        });
      } finally {
        await process.stop();
      }
    }
  }
  return results;
}

export const figure = (value) =>
  value >= 100 ? value.toFixed(0) : value >= 1 ? value.toPrecision(3) : value.toPrecision(2);

export function printRow(...cells) {
  console.log(`| ${cells.join(' | ')} |`);
}

export function printHead(...cells) {
  printRow(...cells);
  printRow(...cells.map(() => '---'));
}
