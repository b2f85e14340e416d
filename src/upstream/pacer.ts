/** A smaller read is the last that its socket gives in this turn of the event loop, and is quickly dealt with. */
export const LARGE_READ = 8 * 1024;
/** The costliest bytes known, tiny events of broken JSON, take some 10 ms for this many. */
const SLICE_BYTES = 16 * 1024;
const MILLISECONDS_PER_TURN = 4;

export interface Paced {
  deliver(bytes: Buffer): void;
  /** Bytes have begun, or ceased, to wait for a later turn. */
  paceChanged(): void;
}

/**
 * Gives one body a share of each turn of the event loop. Node would read a fast socket 32 times in a turn, and no
 * other stream would move until all of that had been dealt with.
 */
export class Pacer {
  /** The turn's share is used up, so the socket must not be read. */
  isBehind = false;
  private readonly body: Paced;
  private readonly waiting: Buffer[] = [];
  /** Present from the first bytes of a turn until the next turn. */
  private shareEnd: number | undefined;
  private onCaughtUp: (() => void) | undefined;

  constructor(body: Paced) {
    this.body = body;
  }

  /** It has had a large read in this turn, which smaller ones must follow. */
  get isActive(): boolean {
    return this.shareEnd !== undefined;
  }

  push(bytes: Buffer): void {
    if (!this.isActive && bytes.length < LARGE_READ) return this.body.deliver(bytes);
    this.waiting.push(bytes);
    if (!this.isBehind) this.deliver();
  }

  /** Runs `then` once every byte has been delivered. */
  afterAll(then: () => void): void {
    if (this.waiting.length > 0) this.onCaughtUp ??= then;
    else then();
  }

  private deliver(): void {
    const { waiting, isBehind: wasBehind } = this;
    if (this.shareEnd === undefined) {
      this.shareEnd = performance.now() + MILLISECONDS_PER_TURN;
      setImmediate(() => this.beginTurn());
    }
    this.isBehind = false;
    for (let bytes = waiting.shift(); bytes; bytes = this.isBehind ? undefined : waiting.shift()) {
      const end = sliceEnd(bytes);
      if (end < bytes.length) waiting.unshift(bytes.subarray(end));
      this.body.deliver(end < bytes.length ? bytes.subarray(0, end) : bytes);
      this.isBehind = performance.now() > this.shareEnd;
    }
    if (waiting.length === 0) this.onCaughtUp?.();
    if (this.isBehind !== wasBehind) this.body.paceChanged();
  }

  private beginTurn(): void {
    this.shareEnd = undefined;
    if (this.waiting.length > 0) return this.deliver();
    if (!this.isBehind) return;
    this.isBehind = false;
    this.body.paceChanged();
  }
}

/** An event that is divided has to be parsed, which is ten times the cost of matching a whole one. */
function sliceEnd(bytes: Buffer): number {
  if (bytes.length <= SLICE_BYTES) return bytes.length;
  const from = SLICE_BYTES - 1024;
  const blank = bytes.subarray(from, SLICE_BYTES).indexOf('\n\n');
  return blank < 0 ? SLICE_BYTES : from + blank + 2;
}
