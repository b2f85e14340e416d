import { Account, type Ledger } from '../core/ledger.ts';
import { Recording, type Label, type Owner } from './recording.ts';

/** There is no room for the recording, or Redis is away. `undefined` means that there is no such stream. */
export type Refusal = 'full' | 'unavailable' | undefined;

/** Recordings may take this share of the ledger, so that they can't crowd out requests. */
const LEDGER_SHARE = 0.5;
/** Past this share, a growing recording is released: it can't be rejoined, but its clients lose nothing. */
const RELEASE_SHARE = 0.9;
/** Releasing one smaller than this would not help. */
const SMALL = 64 * 1024;
/** The room that a new recording needs. */
const STARTING_BYTES = 4096;

/**
 * The resumable streams of this process. When memory is short, ended ones are dropped, then new ones are refused, and
 * last live ones are released. Attach a reader to a recording before awaiting anything else, or it may be dropped.
 */
export class Streams implements Owner {
  /** `resume.keep`, which a reload may change. */
  keep: number;
  /** How long the bytes of an ended recording stay, even if it can no longer be found. */
  protected linger = 0;
  private readonly ledger: Ledger;
  private readonly account: Account;
  private readonly byKey = new Map<string, Recording>();
  private readonly byTicket = new Map<string, Recording>();
  /** Oldest first. */
  private readonly expiries = new Map<Recording, NodeJS.Timeout>();

  constructor(ledger: Ledger, keep: number) {
    this.ledger = ledger;
    this.account = new Account(ledger);
    this.keep = keep;
  }

  /** The recording under this label's key. If there was none, it is a new one with this very label, to be filled. */
  async start(label: Label): Promise<Recording | Refusal> {
    const existing = unexpired(this.byKey.get(label.key));
    if (existing) return existing;
    const recording = this.create(label);
    if (recording === 'full') return recording;
    this.byKey.set(label.key, recording);
    this.byTicket.set(label.ticketKey, recording);
    return recording;
  }

  async find(key: string): Promise<Recording | Refusal> {
    return unexpired(this.byKey.get(key));
  }

  async findByTicket(ticketKey: string): Promise<Recording | Refusal> {
    return unexpired(this.byTicket.get(ticketKey));
  }

  /** Tells the recording's source to stop. False if there is no such recording. */
  async stop(key: string): Promise<boolean | 'unavailable'> {
    const recording = unexpired(this.byKey.get(key));
    recording?.source?.stop();
    return recording !== undefined;
  }

  async close(): Promise<void> {
    for (const recording of this.expiries.keys()) this.evict(recording);
  }

  resized(recording: Recording, change: number): void {
    this.account.hold(this.account.held + change);
    if (change <= 0 || this.makeRoom(0)) return;
    if (recording.held > SMALL && this.ledger.used > this.ledger.limit * RELEASE_SHARE) recording.release();
  }

  ended(recording: Recording, replayable: boolean): void {
    if (recording.isCopy) return;
    const keep = replayable ? this.keep : 0;
    recording.expiresAt = performance.now() + keep;
    this.expiries.set(recording, setTimeout(() => this.evict(recording), Math.max(keep, this.linger)).unref());
  }

  protected create(label: Label): Recording | 'full' {
    return this.makeRoom(STARTING_BYTES) ? new Recording(label, this) : 'full';
  }

  private makeRoom(bytes: number): boolean {
    while (this.account.held + bytes > this.ledger.limit * LEDGER_SHARE || !this.ledger.admits(bytes)) {
      const [oldest] = this.expiries.keys();
      if (!oldest) return false;
      this.evict(oldest);
    }
    return true;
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
