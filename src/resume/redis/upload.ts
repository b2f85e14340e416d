import type { Recording } from '../recording.ts';
import { OUTAGE_MS, PRESENCE_MS, type Archive, type Batch } from './archive.ts';
import { Errand } from './errand.ts';
import type { Link } from '../../store/redis/link.ts';

/** While another replica follows, events are gathered for this long. Otherwise they wait for the next tick. */
const GATHER_MS = 20;
const BATCH_BYTES = 256 * 1024;

/**
 * Keeps Redis up to date with a stream that this replica generates. The recording stays the original: whatever Redis
 * loses is sent again from it, so no outage leaves a gap.
 */
export class Upload extends Errand {
  private readonly recording: Recording;
  private readonly link: Link;
  private readonly archive: Archive;
  private readonly keep: number;
  /** What Redis holds, in pieces and in bytes. */
  private pieces = 0;
  private offset = 0;
  private hasSentHead = false;
  private followedAt: number | undefined;
  private gathering: NodeJS.Timeout | undefined;

  constructor(recording: Recording, link: Link, archive: Archive, keep: number) {
    super();
    this.recording = recording;
    this.link = link;
    this.archive = archive;
    this.keep = keep;
    recording.onWrite = () => {
      if (recording.ending) void this.run();
      else if (this.followedAt !== undefined) this.gathering ??= setTimeout(() => void this.run(), GATHER_MS);
    };
  }

  protected async round(): Promise<boolean> {
    const { recording } = this;
    clearTimeout(this.gathering);
    this.gathering = undefined;
    const { batch, pieces } = this.nextBatch();
    const receipt = await this.link.send(() => this.archive.write(recording.label, batch));
    if (receipt === undefined) return this.missed();
    if (receipt === 'taken') return this.finish();

    this.noteFollowing(receipt.isFollowed);
    if (receipt.mustStop) recording.source?.stop();
    if (receipt.size !== batch.offset + batch.bytes.length) return this.rewind(receipt.size);
    if (batch.ending) return this.finish();
    this.pieces = pieces;
    this.offset = receipt.size;
    // Redis may have started afresh unnoticed while it held no bytes, so the head goes with each batch until then.
    this.hasSentHead = receipt.size > 0;
    return receipt.size < batch.total;
  }

  private nextBatch(): { batch: Batch; pieces: number } {
    const { recording, offset } = this;
    let { pieces } = this;
    let bytes = '';
    while (this.link.isUp && bytes.length < BATCH_BYTES) {
      const piece = recording.piece(pieces);
      if (piece === undefined) break;
      bytes += piece;
      pieces++;
    }
    const hasGap = !recording.isWhole && bytes === '' && pieces < recording.length;
    const ending = hasGap ? 'overloaded' : pieces === recording.length ? recording.ending : undefined;
    const keep = recording.ending ? Math.max(0, recording.expiresAt - performance.now()) : this.keep;
    const head = this.hasSentHead ? undefined : recording.head;
    return { batch: { head, offset, bytes, total: hasGap ? offset : recording.size, ending, keep }, pieces };
  }

  /** Redis holds another amount than we thought: it lost bytes, or took some without our hearing of it. */
  private rewind(size: number): boolean {
    this.hasSentHead = false;
    this.pieces = this.offset = 0;
    while (this.offset < size) {
      const piece = this.recording.piece(this.pieces++);
      if (piece === undefined) return this.finish();
      this.offset += piece.length;
    }
    return true;
  }

  private noteFollowing(isFollowed: boolean): void {
    const { recording } = this;
    const now = performance.now();
    this.followedAt = isFollowed ? now : undefined;
    recording.followedElsewhereUntil = isFollowed ? now + PRESENCE_MS : Math.min(now, recording.followedElsewhereUntil);
  }

  /** Followers elsewhere wait out an outage, so the generation must too. */
  private missed(): false {
    const { recording, followedAt } = this;
    if (followedAt !== undefined) {
      recording.followedElsewhereUntil = Math.min(performance.now() + PRESENCE_MS, followedAt + OUTAGE_MS);
    }
    return recording.ending && !recording.isWhole ? this.finish() : false;
  }

  override finish(): false {
    this.recording.onWrite = undefined;
    return super.finish();
  }
}
