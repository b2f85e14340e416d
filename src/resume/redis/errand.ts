import { TICK_MS } from './archive.ts';

/**
 * Work against Redis that runs one round at a time: when asked, and otherwise a tick after the last. Each has its own
 * timer, so that thousands of streams do not all call at the same instant.
 */
export abstract class Errand {
  onDone: (() => void) | undefined;
  protected isDone = false;
  private running: Promise<void> | undefined;
  private isWanted = false;
  private readonly tick = setTimeout(() => void this.run(), TICK_MS).unref();

  /** Resolves when no round is left to run. */
  run(): Promise<void> {
    this.isWanted = true;
    return (this.running ??= this.rounds());
  }

  /** Never rejects. True means that there is more to do at once. */
  protected abstract round(): Promise<boolean>;

  finish(): false {
    if (this.isDone) return false;
    this.isDone = true;
    clearTimeout(this.tick);
    this.onDone?.();
    return false;
  }

  private async rounds(): Promise<void> {
    // What is written in this turn of the event loop, such as the last event and the end, goes together.
    await Promise.resolve();
    while (this.isWanted && !this.isDone) {
      this.isWanted = false;
      if (await this.round()) this.isWanted = true;
    }
    this.running = undefined;
    if (!this.isDone) this.tick.refresh();
  }
}
