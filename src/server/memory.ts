// How much memory a process that serves requests may hold, and when it gives it back.
import { totalmem } from 'node:os';
import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import type { Ledger } from '../core/ledger.ts';
import type { Logger } from '../core/observer.ts';
import type { Settings } from '../core/settings.ts';

const CHECK_EVERY = 10_000;
const WORTH_RETURNING = 64 * 1024 * 1024;

/** Resident memory that neither V8's heap nor any Buffer accounts for. */
function unaccounted(): number {
  const { rss, heapTotal, external } = process.memoryUsage();
  return rss - heapTotal - external;
}

/**
 * Gives memory back after a peak. glibc keeps what Buffers have freed for as long as anything lies above it in its
 * heap, and Node never asks it to let go.
 */
export function returnFreedMemory(): void {
  let settled = unaccounted();
  const check = (): void => {
    if (unaccounted() < settled + WORTH_RETURNING) return;
    try {
      using libc = loadFfi().dlopen(null, { malloc_trim: { arguments: ['u64'], return: 'i32' } });
      libc.functions.malloc_trim(0n);
    } catch {
      // Other C libraries have no such call, and need none.
      clearInterval(timer);
    }
    settled = unaccounted();
  };
  const timer = setInterval(check, CHECK_EVERY).unref();
}

/** Node warns that the module is experimental, which no operator can act on, in a line that is not JSON. */
function loadFfi(): typeof import('node:ffi') {
  const emitWarning = process.emitWarning.bind(process);
  process.emitWarning = () => {};
  try {
    return process.getBuiltinModule('node:ffi');
  } finally {
    process.emitWarning = emitWarning;
  }
}

export function tuneCollector(): void {
  // After long streams V8 would put every request's objects straight into its old generation, where they keep their
  // buffers until a full collection.
  setFlagsFromString('--no-allocation-site-pretenuring');
  // In a lull V8 shrinks its heap and drops compiled code, so the next few thousand requests cost double. By default a
  // lull of 8 s is enough.
  setFlagsFromString('--memory-reducer-delay-ms=60000');
  // Buffers count against the room that the heap has to grow. Our heap is small, so a few large requests would use
  // that up, and one full collection would follow another. A small container needs the memory more than the time.
  if (getHeapStatistics().heap_size_limit >= 2 ** 30) setFlagsFromString('--heap-growing-percent=300');
}

/** Held events are strings, which take up to twice their size in the heap, and more while one is parsed. */
export function fitLedger(ledger: Ledger, { limits, workers }: Settings, log: Logger): void {
  const heap = getHeapStatistics().heap_size_limit;
  // Node sizes each worker's heap as if it had the machine to itself.
  const share = Math.min(totalmem(), process.constrainedMemory() || Infinity) / workers;
  const isShared = workers > 1 && share < heap;
  ledger.limit = Math.min(limits.buffered, Math.floor((isShared ? share : heap) / 4));
  if (ledger.limit === limits.buffered) return;
  const advice = isShared
    ? "limits.buffered is lowered to a quarter of this worker's share of the memory"
    : 'limits.buffered is lowered to a quarter of the heap; --max-old-space-size in NODE_OPTIONS raises that';
  log.info({ buffered_bytes: ledger.limit }, advice);
}
