export interface Flushable {
  /** Must not throw, and must do nothing if there is nothing to flush. */
  flush(): void;
}

const waiting: (Flushable | undefined)[] = [];
let count = 0;
let isScheduled = false;

/** Flushes before any more I/O. An item that is added during a flush is flushed in the same tick. */
export function atEndOfTick(item: Flushable): void {
  waiting[count++] = item;
  if (isScheduled) return;
  isScheduled = true;
  process.nextTick(flushAll);
}

/** The caller will call `flushAll` before it returns to the event loop, which saves Node a turn of its tick queue. */
export function willFlush(): void {
  isScheduled = true;
}

export function flushAll(): void {
  try {
    // Emptying the array would free its storage, and each event would have to allocate it again.
    for (let index = 0; index < count; index++) {
      const item = waiting[index];
      waiting[index] = undefined;
      item?.flush();
    }
  } finally {
    count = 0;
    isScheduled = false;
  }
}
