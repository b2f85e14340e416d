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
  const check = async (): Promise<void> => {
    if (unaccounted() < settled + WORTH_RETURNING) return;
    const { dlopen } = await import('node:ffi');
    using libc = dlopen(null, { malloc_trim: { arguments: ['u64'], return: 'i32' } });
    libc.functions.malloc_trim(0n);
    settled = unaccounted();
  };
  // Other C libraries have no such call, and need none.
  const timer = setInterval(() => void check().catch(() => clearInterval(timer)), CHECK_EVERY).unref();
}
