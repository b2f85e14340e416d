import type { ByteString } from '../core/bytes.ts';
import type { HeaderMap } from '../core/headers.ts';
import type { Outcome, WireName } from '../core/record.ts';

/** What is known of a stream from its start. It holds no credential, id or ticket, only digests of them. */
export interface Label {
  key: string;
  /** A second name, under which a caller with no credential finds it. */
  ticketKey: string;
  /** Random. It tells this answer from any other that had the same key. */
  generation: string;
  /** Of the request. */
  fingerprint: string;
  requestId: string;
  client: string | null;
  wire: WireName;
  model: string | null;
}

export interface Head {
  status: number;
  headers: HeaderMap;
}

/** Why a recording stops short, with nothing in its bytes to say so. */
export type Interruption = 'stopped' | 'abandoned' | 'lost' | 'overloaded' | 'unreachable';
/** An outcome is the exchange's own, and then the bytes close the response. */
export type Ending = Outcome | Interruption;

export interface Reader {
  /** The first piece that it still needs. */
  readonly next: number;
  /** Something has changed. */
  wake(): void;
}

/** Whoever fills a recording. */
export interface Source {
  stop(): void;
  /** A reader has come or gone, or what is held for readers has shrunk. */
  reconsider(): void;
}

/** Whoever pays for a recording's memory. */
export interface Keeper {
  resized(recording: Recording, change: number): void;
  ended(recording: Recording, replayable: boolean): void;
}

/** Roughly what V8 spends on a string and its slot, apart from the characters. */
const PIECE_COST = 64;
/** The label, the headers and the map entries. */
const FIXED_COST = 2048;

/** One response as it was written, for any number of readers, each at its own pace. */
export class Recording {
  readonly label: Label;
  readonly readers = new Set<Reader>();
  head: Head | undefined;
  ending: Ending | undefined;
  source: Source | undefined;
  /** Told of each write, where the recording is passed on to other replicas. */
  onWrite: (() => void) | undefined;
  /** Bytes written so far. */
  size = 0;
  /** Bytes of memory in use. */
  held = 0;
  /** Once false, pieces are dropped as soon as the present readers have had them, and no other can begin. */
  isWhole = true;
  /** The times below are `performance.now()`'s. */
  expiresAt = Infinity;
  followedElsewhereUntil = -Infinity;
  /** Everything written before this time is here. Only a copy of another replica's recording can lag. */
  currentAsOf = Infinity;
  private readonly keeper: Keeper;
  private readonly pieces: ByteString[] = [];
  private dropped = 0;

  constructor(label: Label, keeper: Keeper) {
    this.label = label;
    this.keeper = keeper;
    this.resize(FIXED_COST);
  }

  get isCopy(): boolean {
    return this.currentAsOf < Infinity;
  }

  /** How many pieces have been written. */
  get length(): number {
    return this.dropped + this.pieces.length;
  }

  /** A piece of an event stream is whole events. Gives nothing if it is still to come, or has been dropped. */
  piece(index: number): ByteString | undefined {
    return index < this.dropped ? undefined : this.pieces[index - this.dropped];
  }

  begin(head: Head): void {
    this.head = head;
    this.publish();
  }

  append(bytes: ByteString): void {
    if (bytes === '' || this.ending) return;
    this.pieces.push(bytes);
    this.size += bytes.length;
    this.resize(bytes.length + PIECE_COST);
    this.publish();
  }

  /** One that is not `replayable` is for its present readers only, and its key is free again. */
  end(ending: Ending, replayable = true): void {
    if (this.ending) return;
    this.ending = ending;
    this.keeper.ended(this, replayable);
    this.publish();
  }

  attach(reader: Reader): void {
    this.readers.add(reader);
    this.source?.reconsider();
  }

  detach(reader: Reader): void {
    if (!this.readers.delete(reader)) return;
    this.trim();
    this.source?.reconsider();
  }

  /** Gives up the memory, as fast as the present readers allow. */
  release(): void {
    if (!this.isWhole) return;
    this.isWhole = false;
    this.resize(-FIXED_COST);
    this.trim();
  }

  /** Readers call this when they have moved on. */
  trim(): void {
    if (this.isWhole) return;
    let needed = this.length;
    for (const reader of this.readers) needed = Math.min(needed, reader.next);
    if (needed <= this.dropped) return;
    const gone = this.pieces.splice(0, needed - this.dropped);
    this.dropped = needed;
    this.resize(-gone.reduce((sum, piece) => sum + piece.length + PIECE_COST, 0));
    this.source?.reconsider();
  }

  publish(): void {
    for (const reader of this.readers) reader.wake();
    this.trim();
    this.onWrite?.();
  }

  private resize(change: number): void {
    this.held += change;
    this.keeper.resized(this, change);
  }
}
