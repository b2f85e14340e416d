// Limits, slots and pins are kept in the primary's store, so that they hold in total. These are the link's two ends.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Store } from '../store/index.ts';
import type { Primary, StoreCalls } from './calls.ts';

/** The primary's store as one worker uses it. */
export class SharedStore {
  readonly calls: StoreCalls;
  private readonly releases = new Map<number, () => void>();

  /** A client may see its stream end, and ask another worker, before we hear of it: `catchUp` waits for all. */
  constructor(store: Store, catchUp: () => Promise<unknown>) {
    this.calls = {
      admit: async (client, isStream, lease) => {
        const admitting = store.admit(client, isStream, catchUp);
        if (lease !== undefined) {
          this.releases.set(lease, () => void admitting.then((held) => 'release' in held && held.release()));
        }
        const admission = await admitting;
        return 'refusal' in admission ? admission.refusal : undefined;
      },
      takeSlot: (choices, queue, lease) => {
        const slot = store.slots.take(choices, queue);
        const released = Promise.withResolvers<undefined>();
        this.releases.set(lease, () => {
          slot.release();
          released.resolve(undefined);
        });
        return Promise.race([slot.granted, released.promise]);
      },
      release: (lease) => {
        this.releases.get(lease)?.();
        this.releases.delete(lease);
      },
      // A pin from another worker may still be unread in this turn.
      getPin: (key) => nextTurn().then(() => store.pins.get(key)),
      setPin: (key, pin, ttlMs) => store.pins.set(key, pin, ttlMs),
    };
  }

  releaseAll(): void {
    for (const lease of this.releases.keys()) this.calls.release(lease);
  }
}

/** A worker's store. Followers stay with its own, as the streams that they follow do. */
export function withPrimaryStore(own: Store, primary: Primary): Store {
  let lastLease = 0;
  const newLease = () => {
    const lease = {
      number: ++lastLease,
      isHeld: true,
      release: (): void => {
        if (lease.isHeld) primary.tell('release', lease.number);
        lease.isHeld = false;
      },
    };
    return lease;
  };
  return {
    ...own,
    async admit({ name, maxStreams, requestsPerMinute }, isStream) {
      const lease = isStream && maxStreams !== undefined ? newLease() : undefined;
      const refusal = await primary.ask('admit', { name, maxStreams, requestsPerMinute }, isStream, lease?.number);
      if (!refusal) return { release: () => lease?.release() };
      lease?.release();
      return { refusal };
    },
    slots: {
      take(choices, queue) {
        const lease = newLease();
        const { promise: granted, resolve } = Promise.withResolvers<string>();
        void primary.ask('takeSlot', choices, queue, lease.number).then((name) => {
          if (name !== undefined && lease.isHeld) resolve(name);
        });
        return { granted, release: lease.release };
      },
    },
    pins: {
      isEmpty: false,
      get: (key) => primary.ask('getPin', key),
      set: (key, pin, ttlMs) => primary.tell('setPin', key, pin, ttlMs),
    },
  };
}
