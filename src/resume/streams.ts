import { Account, type Ledger } from '../core/ledger.ts';
import { Recording, type Keeper, type Label } from './recording.ts';

/** Why the store can't answer just now: it has no room, or Redis is away. */
export type Setback = 'full' | 'unavailable';

/** Resumable streams, by key. Attach a reader to a recording before awaiting anything else, or it may be let go. */
export interface Streams {
  /** `resume.keep`, which a reload may change. */
  keep: number;
  /** The recording under this label's key. If there was none, it is a new one with this very label, to be filled. */
  start(label: Label): Promise<Recording | Setback>;
  find(key: string): Promise<Recording | Setback | undefined>;
  findByTicket(ticketKey: string): Promise<Recording | Setback | undefined>;
  /** Tells the recording's source to stop, wherever it is. False if there is no such recording. */
  stop(key: string): Promise<boolean | Setback>;
  close(): Promise<void>;
}

/** Recordings that nobody may ever ask for must not crowd out requests. */
const LEDGER_SHARE = 0.5;
/** Past this share a live recording gives up its past: the chance to rejoin is not worth the stream itself. */
const GIVE_WAY_SHARE = 0.9;
/** One is started only if there is room for this much of it. */
const STARTING_BYTES = 4096;
/** A live recording this small is never what filled the ledger. */
const SMALL = 64 * 1024;

/** The streams of this process. Under pressure, ended ones go first, then newcomers, and last a live one's past. */
export class MemoryStreams implements Streams, Keeper {
  keep: number;
  private readonly ledger: Ledger;
  private readonly account: Account;
  /** How long the bytes of an ended recording stay, even if it can no longer be found. */
  private readonly linger: number;
  private readonly byKey = new Map<string, Recording>();
  private readonly byTicket = new Map<string, Recording>();
  /** Oldest first. */
  private readonly expiries = new Map<Recording, NodeJS.Timeout>();

  constructor(ledger: Ledger, keep: number, linger = 0) {
    this.ledger = ledger;
    this.account = new Account(ledger);
    this.keep = keep;
    this.linger = linger;
  }

  async start(label: Label): Promise<Recording | Setback> {
    return this.lookUp(label.key) ?? this.add(label);
  }

  async find(key: string): Promise<Recording | undefined> {
    return this.lookUp(key);
  }

  async findByTicket(ticketKey: string): Promise<Recording | undefined> {
    return unexpired(this.byTicket.get(ticketKey));
  }

  async stop(key: string): Promise<boolean> {
    const recording = this.lookUp(key);
    recording?.source?.stop();
    return recording !== undefined;
  }

  /** A recording that is counted like the others, but can't be found here. */
  unlisted(label: Label): Recording | 'full' {
    return this.makeRoom(STARTING_BYTES) ? new Recording(label, this) : 'full';
  }

  resized(recording: Recording, change: number): void {
    this.account.hold(this.account.held + change);
    if (change <= 0 || this.makeRoom(0)) return;
    if (recording.held > SMALL && this.ledger.used > this.ledger.limit * GIVE_WAY_SHARE) recording.release();
  }

  ended(recording: Recording, replayable: boolean): void {
    if (recording.isCopy) return;
    const keep = replayable ? this.keep : 0;
    recording.expiresAt = performance.now() + keep;
    const wait = Math.max(keep, this.linger);
    this.expiries.set(recording, setTimeout(() => this.evict(recording), wait).unref());
  }

  async close(): Promise<void> {
    for (const recording of this.expiries.keys()) this.evict(recording);
  }

  private lookUp(key: string): Recording | undefined {
    return unexpired(this.byKey.get(key));
  }

  private add(label: Label): Recording | 'full' {
    const recording = this.unlisted(label);
    if (recording === 'full') return recording;
    this.byKey.set(label.key, recording);
    this.byTicket.set(label.ticketKey, recording);
    return recording;
  }

  private makeRoom(bytes: number): boolean {
    if (this.hasRoom(bytes)) return true;
    for (const recording of this.expiries.keys()) {
      this.evict(recording);
      if (this.hasRoom(bytes)) return true;
    }
    return false;
  }

  private hasRoom(bytes: number): boolean {
    return this.account.held + bytes <= this.ledger.limit * LEDGER_SHARE && this.ledger.admits(bytes);
  }

  private evict(recording: Recording): void {
    const { key, ticketKey } = recording.label;
    clearTimeout(this.expiries.get(recording));
    this.expiries.delete(recording);
    if (this.byKey.get(key) === recording) this.byKey.delete(key);
    this.byTicket.delete(ticketKey);
    recording.release();
  }
}

function unexpired(recording: Recording | undefined): Recording | undefined {
  return recording && recording.expiresAt > performance.now() ? recording : undefined;
}
