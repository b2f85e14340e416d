import { concatenate, type ByteString } from '../core/bytes.ts';
import type { HeaderMap } from '../core/http.ts';
import type { Outcome, WireName } from '../core/record.ts';

/** What is known of a stream from its start. It holds no credential, id or ticket, only digests of them. */
export interface Label {
  key: string;
  /** The key under which the holder of a ticket finds it. */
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

/** With an exchange's outcome, the bytes are the whole response. With the others, each follower adds an error. */
export type Ending = Outcome | 'stopped' | 'abandoned' | 'lost' | 'overloaded' | 'unreachable';

export interface Reader {
  /** Where the first piece that it still needs begins. */
  readonly offset: number;
  /** The recording has changed. */
  wake(): void;
}

/** What fills a recording. */
export interface Source {
  stop(): void;
  /** A reader has come, gone or caught up. */
  readersChanged(): void;
}

/** What counts a recording's memory, and decides how long it is kept. */
export interface Owner {
  resized(recording: Recording, change: number): void;
  ended(recording: Recording, replayable: boolean): void;
}

/** Roughly what V8 spends on a string and its map entry, apart from the characters. */
const PIECE_COST = 64;
/** The label, the headers and the owner's map entries. */
const FIXED_COST = 2048;
/** How much all the readers of a recording may handle before other streams get a turn of the event loop. */
const TURN_BYTES = 256 * 1024;
/** Readers work a piece at a time, so a longer write is divided, at the ends of events. */
const PIECE_BYTES = 32 * 1024;
/** To find the end of a longer event would take too long, so it shares a piece with the rest of its write. */
const LONGEST_SEARCH = 256 * 1024;
const EVENT_END = /\n\r?\n|\r\r(?!\n)/;

/** One response as it was written, for any number of readers, each at its own pace. Times are `performance.now()`'s. */
export class Recording {
  readonly label: Label;
  readonly readers = new Set<Reader>();
  head: Head | undefined;
  ending: Ending | undefined;
  source: Source | undefined;
  /** Set while the recording is copied to Redis. */
  onWrite: (() => void) | undefined;
  /** The offsets between which bytes are held. */
  start = 0;
  size = 0;
  /** Bytes of memory in use. */
  held = 0;
  /** Once false, pieces are dropped as soon as the present readers have had them, and no new reader can begin. */
  isWhole = true;
  expiresAt = Infinity;
  followedElsewhereUntil = -Infinity;
  /** Everything written before this time is here. Only a copy of another replica's recording can lag. */
  currentAsOf = Infinity;
  private readonly owner: Owner;
  /** By the offset at which each begins. A piece of an event stream is whole events. */
  private readonly pieces = new Map<number, ByteString>();
  /** The parts of a piece that came in parts. To read the piece itself would copy all of it in one step. */
  private readonly parts = new Map<number, ByteString[]>();
  private work = 0;

  constructor(label: Label, owner: Owner) {
    this.label = label;
    this.owner = owner;
    this.resize(FIXED_COST);
  }

  get isCopy(): boolean {
    return this.currentAsOf < Infinity;
  }

  /** While this is false, readers must wait. They are woken in the next turn of the event loop. */
  get mayWork(): boolean {
    return this.work < TURN_BYTES;
  }

  countWork(bytes: ByteString): void {
    if (!this.mayWork) return;
    this.work += bytes.length + PIECE_COST;
    if (!this.mayWork) setImmediate(() => this.nextTurn());
  }

  /** Gives nothing if the piece is still to come, or has been dropped. */
  pieceAt(offset: number): ByteString | undefined {
    return this.pieces.get(offset);
  }

  partsAt(offset: number): ByteString[] {
    return this.parts.get(offset) ?? [this.pieceAt(offset) ?? ''];
  }

  begin(head: Head): void {
    this.head = head;
    this.publish();
  }

  append(bytes: ByteString): void {
    if (bytes === '' || this.ending) return;
    for (let at = 0; at < bytes.length;) {
      const piece = bytes.slice(at, endOfPiece(bytes, at));
      at += piece.length;
      this.add(piece);
    }
    this.publish();
  }

  appendParts(parts: ByteString[]): void {
    if (this.ending) return;
    this.parts.set(this.size, parts);
    this.add(concatenate(parts));
    this.publish();
  }

  /** One that is not `replayable` is for its present readers only, and its key is free again. */
  end(ending: Ending, replayable = true): void {
    if (this.ending) return;
    this.ending = ending;
    this.owner.ended(this, replayable);
    this.publish();
  }

  attach(reader: Reader): void {
    this.readers.add(reader);
    this.source?.readersChanged();
  }

  detach(reader: Reader): void {
    if (!this.readers.delete(reader)) return;
    this.trim();
    this.source?.readersChanged();
  }

  /** Gives up the memory, as fast as the present readers allow. */
  release(): void {
    if (!this.isWhole) return;
    this.isWhole = false;
    this.resize(-FIXED_COST);
    this.trim();
  }

  publish(): void {
    for (const reader of this.readers) reader.wake();
    this.trim();
    this.onWrite?.();
  }

  /** Drops the pieces of a released recording that every reader has had. */
  trim(): void {
    if (this.isWhole) return;
    let needed = this.size;
    for (const reader of this.readers) needed = Math.min(needed, reader.offset);
    if (needed <= this.start) return;
    for (let piece; this.start < needed && (piece = this.pieceAt(this.start)); this.start += piece.length) {
      this.pieces.delete(this.start);
      this.parts.delete(this.start);
      this.resize(-piece.length - PIECE_COST);
    }
    this.source?.readersChanged();
  }

  private add(piece: ByteString): void {
    this.pieces.set(this.size, piece);
    this.size += piece.length;
    this.resize(piece.length + PIECE_COST);
  }

  private nextTurn(): void {
    // The first reader goes last, so that one with a long backlog does not take every turn.
    const [first] = this.readers;
    if (first && this.readers.delete(first)) this.readers.add(first);
    this.work = 0;
    this.publish();
  }

  private resize(change: number): void {
    this.held += change;
    this.owner.resized(this, change);
  }
}

function endOfPiece(bytes: ByteString, start: number): number {
  const from = start + PIECE_BYTES;
  const found = from < bytes.length && EVENT_END.exec(bytes.slice(from, from + LONGEST_SEARCH));
  return found ? from + found.index + found[0].length : bytes.length;
}
