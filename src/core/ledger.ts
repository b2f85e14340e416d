/** Newcomers stop at this share of the limit, which leaves the rest for streams that are already running. */
const NEWCOMER_SHARE = 0.8;
/** What any live stream may hold, however full the ledger: it is the large holders that must give way. */
const ALWAYS_ALLOWED = 64 * 1024;

/** Counts every byte that the process holds for its clients, against `limits.buffered`. */
export class Ledger {
  limit: number;
  used = 0;

  constructor(limit: number) {
    this.limit = limit;
  }

  /** The most new work that there could ever be room for. */
  get capacity(): number {
    return Math.floor(this.limit * NEWCOMER_SHARE);
  }

  /** Whether there is room to take on this many bytes of new work. */
  admits(bytes: number): boolean {
    return this.used + bytes <= this.capacity;
  }
}

/** One holder's share of the ledger. */
export class Account {
  held = 0;
  private readonly ledger: Ledger;

  constructor(ledger: Ledger) {
    this.ledger = ledger;
  }

  /** The ledger has no room for new work, so whatever is held by choice should be let go. */
  get isShort(): boolean {
    return !this.ledger.admits(0);
  }

  /** States what is held now. False means that the holder grew past the limit and must let go. */
  hold(bytes: number): boolean {
    const growth = bytes - this.held;
    this.held = bytes;
    this.ledger.used += growth;
    return growth <= 0 || bytes <= ALWAYS_ALLOWED || this.ledger.used <= this.ledger.limit;
  }
}
