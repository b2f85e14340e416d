import type { Ending, Recording, Source } from '../recording.ts';
import { LOST_MS, OUTAGE_MS, type Archive, type Page } from './archive.ts';
import { Errand } from './errand.ts';
import type { Link } from '../../store/redis/link.ts';

/** Fills a copy of a stream that another replica generates, for as long as someone here reads it. */
export class Download extends Errand implements Source {
  readonly recording: Recording;
  private readonly link: Link;
  private readonly archive: Archive;
  /** When the generating replica last wrote, as far as is known. */
  private aliveAt = performance.now();

  constructor(recording: Recording, link: Link, archive: Archive) {
    super();
    this.recording = recording;
    this.link = link;
    this.archive = archive;
    recording.currentAsOf = -Infinity;
    recording.source = this;
  }

  stop(): void {
    this.end('stopped');
  }

  reconsider(): void {
    if (this.recording.readers.size > 0) return void this.run();
    this.finish();
    this.recording.release();
  }

  protected async round(): Promise<boolean> {
    const { recording } = this;
    if (recording.readers.size === 0) {
      this.reconsider();
      return false;
    }
    const askedAt = performance.now();
    const page = await this.link.send(() => this.archive.read(recording.label, recording.size));
    if (this.isDone) return false;
    if (page === 'replaced') return this.end('lost');
    if (typeof page === 'object' && this.take(page, askedAt)) return true;

    const now = performance.now();
    if (page === undefined) return now - this.aliveAt > OUTAGE_MS && this.end('unreachable');
    // After an outage the generating replica needs time to reconnect too.
    return now - Math.max(this.aliveAt, this.link.recoveredAt) > LOST_MS && this.end('lost');
  }

  /** True if there is more to read at once. */
  private take({ age, total, head, ending, pieces }: Page, askedAt: number): boolean {
    const { recording } = this;
    this.aliveAt = askedAt - age;
    for (const piece of pieces) recording.append(piece);
    const isBehind = recording.size < total;
    if (!recording.isWhole) return this.end('overloaded');
    if (isBehind && pieces.length > 0) return true;
    // The head comes last, so that a reader of an ended stream knows its length before it begins.
    recording.head ??= head;
    if (!isBehind) recording.currentAsOf = this.aliveAt;
    if (ending && !isBehind) return this.end(ending);
    recording.publish();
    return false;
  }

  private end(ending: Ending): false {
    this.finish();
    this.recording.end(ending);
    return false;
  }
}
