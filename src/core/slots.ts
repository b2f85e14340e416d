/** An upstream that an attempt could go to, and its `max_streams`, if it has one. */
export interface SlotChoice {
  name: string;
  maxStreams?: number;
}

export interface SlotRequest {
  /** The name of the upstream that has a slot for it. Never settles if it is released first. */
  granted: Promise<string>;
  /** Gives up the slot, or the place in the queue. May be called more than once. */
  release(): void;
}

type Waiter = (slots: UpstreamSlots) => void;

interface UpstreamSlots {
  name: string;
  most: number;
  taken: number;
  /** Each oldest first. A request that is being asked again has had its wait, so it goes before new ones. */
  again: Set<Waiter>;
  fresh: Set<Waiter>;
}

/** Each upstream's `max_streams`, and the requests that wait for one of its slots. */
export class Slots {
  private readonly byName = new Map<string, UpstreamSlots>();

  /** Takes a slot at the first of these that has one free, or else at whichever next frees one. */
  take(choices: readonly SlotChoice[], queue: 'fresh' | 'again'): SlotRequest {
    const { promise: granted, resolve } = Promise.withResolvers<string>();
    const wanted = choices.map((choice) => this.slotsOf(choice));
    let held: UpstreamSlots | undefined;
    const leaveQueues = (): void => wanted.forEach((slots) => slots[queue].delete(waiter));
    const waiter: Waiter = (slots) => {
      leaveQueues();
      slots.taken++;
      held = slots;
      resolve(slots.name);
    };
    for (const slots of wanted) slots[queue].add(waiter);
    wanted.forEach(grantFree);

    const release = (): void => {
      const freed = held;
      held = undefined;
      leaveQueues();
      if (!freed) return;
      freed.taken--;
      grantFree(freed);
    };
    return { granted, release };
  }

  /** The latest request's limit applies, so that a reload changes it. */
  private slotsOf({ name, maxStreams: most = Infinity }: SlotChoice): UpstreamSlots {
    const slots = this.byName.getOrInsert(name, { name, most, taken: 0, again: new Set(), fresh: new Set() });
    slots.most = most;
    return slots;
  }
}

function grantFree(slots: UpstreamSlots): void {
  while (slots.taken < slots.most) {
    const [next] = slots.again.size > 0 ? slots.again : slots.fresh;
    if (!next) return;
    next(slots);
  }
}
