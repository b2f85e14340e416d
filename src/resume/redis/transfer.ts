// Copying a stream between a recording and Redis: up from the replica that generates it, and down to the others.
import type { Ending, Recording, Source } from '../recording.ts';
import { LOST_MS, PRESENCE_MS, type Batch, type Layout } from './layout.ts';

/** How often each stream is renewed in Redis. Everything faster is an optimisation. */
const TICK_MS = 2000;
/** While another replica follows, events are gathered for this long. Otherwise they wait for the next tick. */
const GATHER_MS = 20;
const BATCH_BYTES = 256 * 1024;
/** How long both ends of a followed stream wait for Redis to come back. */
const OUTAGE_MS = 60_000;

/**
 * Makes one call to Redis at a time: when asked, and otherwise a tick after the last. Each has its own timer, so that
 * thousands of streams do not all call at once.
 */
export abstract class Transfer {
  readonly recording: Recording;
  protected readonly layout: Layout;
  protected isDone = false;
  private readonly active: Map<string, Transfer>;
  private running: Promise<void> | undefined;
  private isWanted = false;
  private readonly tick = setTimeout(() => void this.run(), TICK_MS).unref();

  /** It stays in `active`, under its generation, until it is done. */
  constructor(recording: Recording, layout: Layout, active: Map<string, Transfer>) {
    this.recording = recording;
    this.layout = layout;
    this.active = active.set(recording.label.generation, this);
  }

  /** Asks for another step, and resolves when none is left to make. */
  run(): Promise<void> {
    this.isWanted = true;
    return (this.running ??= this.steps());
  }

  finish(): void {
    if (this.isDone) return;
    this.isDone = true;
    clearTimeout(this.tick);
    this.recording.onWrite = undefined;
    this.active.delete(this.recording.label.generation);
  }

  /** Never rejects. */
  protected abstract step(): Promise<void>;

  private async steps(): Promise<void> {
    // What is written in this turn of the event loop, such as the last event and the end, goes in one call.
    await Promise.resolve();
    while (this.isWanted && !this.isDone) {
      this.isWanted = false;
      await this.step();
    }
    this.running = undefined;
    if (!this.isDone) this.tick.refresh();
  }
}

/** The recording stays the original: whatever Redis loses is sent again from it, so an outage leaves no gap. */
export class Upload extends Transfer {
  private readonly keep: number;
  /** How many bytes Redis last said that it holds. */
  private offset = 0;
  private followedAt: number | undefined;
  private gathering: NodeJS.Timeout | undefined;

  constructor(recording: Recording, layout: Layout, active: Map<string, Transfer>, keep: number) {
    super(recording, layout, active);
    this.keep = keep;
    recording.onWrite = () => {
      if (recording.ending) void this.run();
      else if (this.followedAt !== undefined) this.gathering ??= setTimeout(() => void this.run(), GATHER_MS);
    };
  }

  protected async step(): Promise<void> {
    const { recording, layout, followedAt } = this;
    clearTimeout(this.gathering);
    this.gathering = undefined;
    const receipt = await layout.redis.send(() => layout.write(recording.label, this.nextBatch()));
    const now = performance.now();
    if (receipt === undefined) {
      // Followers elsewhere wait out an outage, so the stream still counts as followed.
      if (followedAt !== undefined)
        recording.followedElsewhereUntil = Math.min(now + PRESENCE_MS, followedAt + OUTAGE_MS);
      if (recording.ending && !recording.isWhole) this.finish();
      return;
    }
    if (receipt === 'taken' || receipt.hasEnded) return this.finish();

    const { size, isFollowed, mustStop } = receipt;
    this.followedAt = isFollowed ? now : undefined;
    recording.followedElsewhereUntil = isFollowed ? now + PRESENCE_MS : Math.min(now, recording.followedElsewhereUntil);
    // Redis's word counts: it may have lost bytes, or taken some without our hearing of it.
    this.offset = size;
    if (mustStop) recording.source?.stop();
    if (receipt.isBehind) void this.run();
  }

  private nextBatch(): Batch {
    const { recording, offset } = this;
    const keep = recording.ending ? Math.max(0, recording.expiresAt - performance.now()) : this.keep;
    const head = offset === 0 ? recording.head : undefined;
    if (offset < recording.start) return { head, offset, bytes: '', total: offset, ending: 'overloaded', keep };
    let bytes = '';
    for (let piece; bytes.length < BATCH_BYTES && (piece = recording.pieceAt(offset + bytes.length));) bytes += piece;
    const ending = offset + bytes.length === recording.size ? recording.ending : undefined;
    return { head, offset, bytes, total: recording.size, ending, keep };
  }
}

/** Fills a copy of another replica's stream, for as long as someone here reads it. */
export class Download extends Transfer implements Source {
  /** When the generating replica last wrote, as far as is known. */
  private aliveAt = performance.now();

  constructor(recording: Recording, layout: Layout, active: Map<string, Transfer>) {
    super(recording, layout, active);
    recording.currentAsOf = -Infinity;
    recording.source = this;
  }

  stop(ending: Ending = 'stopped'): void {
    this.finish();
    this.recording.end(ending);
  }

  readersChanged(): void {
    if (this.recording.readers.size > 0) return void this.run();
    this.finish();
    this.recording.release();
  }

  protected async step(): Promise<void> {
    const { recording, layout } = this;
    if (recording.readers.size === 0) return this.readersChanged();
    const askedAt = performance.now();
    const page = await layout.redis.send(() => layout.read(recording.label, recording.size));
    if (this.isDone) return;
    if (page === 'replaced') return this.stop('lost');
    if (typeof page === 'object') {
      this.aliveAt = askedAt - page.age;
      for (const piece of page.pieces) recording.append(piece);
      if (!recording.isWhole) return this.stop('overloaded');
      const isBehind = recording.size < page.total;
      if (isBehind && page.pieces.length > 0) return void this.run();
      // The head comes last, so that a reader of an ended stream knows its length before it begins.
      recording.head ??= page.head;
      if (!isBehind) recording.currentAsOf = this.aliveAt;
      if (!isBehind && page.ending) return this.stop(page.ending);
      recording.publish();
    }

    const now = performance.now();
    if (page === undefined && now - this.aliveAt > OUTAGE_MS) this.stop('unreachable');
    // After an outage the generating replica needs time to reconnect too.
    if (page !== undefined && now - Math.max(this.aliveAt, layout.redis.recoveredAt) > LOST_MS) this.stop('lost');
  }
}
