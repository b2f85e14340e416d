import type { HealthState, UpstreamHealth } from '../core/observer.ts';

const FAILURES_TO_OPEN = 5;
const PROBE_INTERVAL = 15_000;
const LONGEST_REST = 300_000;
/** A failure this long after the one before it starts the count again. */
const FAILURES_EXPIRE = 300_000;
/** An upstream that could have been asked for this long, and was not, may have recovered unseen. */
const UNKNOWN_AFTER = 60_000;
const MAX_BREAKERS = 256;

/** Each first try earns this share of a second one. The floor earns one every ten seconds, whatever the traffic. */
const SECOND_TRY_SHARE = 0.2;
const SECOND_TRY_FLOOR_PER_MS = 0.0001;
const SECOND_TRY_RESERVE = 10;

const REQUESTS_PER_HEDGE = 10;
const HEDGE_RESERVE = 10;

/**
 * What one breaker guards: a model at one kind of endpoint. Relays answer 500 to token counts or wires that they
 * lack, and the client that asks for those must not close the model to everyone else.
 */
export interface Circuit {
  model: string;
  key: string;
  /** It is a call to a model. An account that is out may still serve its files and its list of models. */
  needsAccount?: boolean;
}

export function circuitOf(model: string | undefined, endpoint: string): Circuit {
  return { model: model ?? '', key: `${endpoint} ${model ?? ''}`, needsAccount: endpoint !== '' };
}

/** Two circuits guard a whole upstream: one counts connection faults, and one rests an account that is out. */
export const CONNECTION: Circuit = { model: '', key: 'connection' };
export const ACCOUNT: Circuit = { model: '', key: 'account' };

/** A failure, as a breaker sees it. */
export interface Fault {
  reason: string;
  /** Opens the breaker at once, for this long. */
  openFor?: number;
  /** The key or its quota is the cause, so a reload may have cured it. */
  isRest?: boolean;
}

/** Exists only while a circuit has failures that no whole answer has followed. */
interface Breaker {
  readonly circuit: Circuit;
  failures: number;
  failedAt: number;
  fault: Fault;
  /** Absent while it is closed. */
  openedAt: number | undefined;
  probeAt: number;
}

const NONE: readonly Breaker[] = [];

/** What is known of one upstream: its breakers, and its allowance of second tries. */
export class Health {
  /** When it last gave anyone output. */
  answeredAt = -Infinity;
  /** Its first answer since a breaker last opened. */
  private upSince: number | undefined;
  private readonly breakers = new Map<string, Breaker>();
  private secondTries = SECOND_TRY_RESERVE;
  private refilledAt = 0;

  isOpen(circuit: Circuit): boolean {
    return this.opened(circuit).length > 0;
  }

  /** Whether a request may be sent: every breaker in its way is closed, or due for a probe. */
  isAvailable(circuit: Circuit, now: number): boolean {
    return this.opened(circuit).every(({ probeAt }) => probeAt <= now);
  }

  /** A first try is going out. Through an open breaker it is the probe. */
  noteTry(circuit: Circuit, now: number): void {
    this.secondTries = Math.min(SECOND_TRY_RESERVE, this.secondTries + SECOND_TRY_SHARE);
    for (const breaker of this.opened(circuit)) if (breaker.probeAt <= now) breaker.probeAt = now + PROBE_INTERVAL;
  }

  /** The try told nothing of the upstream. If it was the probe, the next request takes its place. */
  noteNoVerdict(circuit: Circuit, triedAt: number): void {
    for (const breaker of this.opened(circuit)) {
      if (breaker.probeAt === triedAt + PROBE_INTERVAL) breaker.probeAt = triedAt;
    }
  }

  takeSecondTry(now: number): boolean {
    const earned = (now - this.refilledAt) * SECOND_TRY_FLOOR_PER_MS;
    this.secondTries = Math.min(SECOND_TRY_RESERVE, this.secondTries + earned);
    this.refilledAt = now;
    if (this.secondTries < 1) return false;
    this.secondTries--;
    return true;
  }

  /** Any response, even an error, shows that connections work, unless its attempt is older than their breaker. */
  noteResponse(startedAt: number): void {
    if (startedAt >= (this.breakers.get(CONNECTION.key)?.openedAt ?? 0)) this.breakers.delete(CONNECTION.key);
  }

  /** First output closes the breakers, unless the attempt is older than they are. Counts stand until a whole answer. */
  noteOutput(circuit: Circuit, startedAt: number, now: number): void {
    this.noteAnswer(now);
    this.noteResponse(startedAt);
    for (const breaker of this.opened(circuit)) if (startedAt >= (breaker.openedAt ?? 0)) breaker.openedAt = undefined;
  }

  noteSuccess(circuit: Circuit, now: number): void {
    this.noteAnswer(now);
    if (this.breakers.size === 0 || this.isOpen(circuit)) return;
    this.breakers.delete(circuit.key);
    if (circuit.needsAccount) this.breakers.delete(ACCOUNT.key);
  }

  noteFailure(circuit: Circuit, fault: Fault, now: number): void {
    const breaker = this.breakers.get(circuit.key) ?? this.addBreaker(circuit, fault);
    const wasOpen = breaker.openedAt !== undefined;
    breaker.failures = wasOpen || now - breaker.failedAt < FAILURES_EXPIRE ? breaker.failures + 1 : 1;
    breaker.failedAt = now;
    if (wasOpen && fault.openFor === undefined) return;
    breaker.fault = fault;
    if (fault.openFor === undefined && breaker.failures < FAILURES_TO_OPEN) return;
    breaker.probeAt = now + Math.min(fault.openFor ?? PROBE_INTERVAL, LONGEST_REST);
    breaker.openedAt ??= now;
    if (!wasOpen) this.upSince = undefined;
  }

  endRests(): void {
    for (const [key, { fault }] of this.breakers) if (fault.isRest) this.breakers.delete(key);
  }

  summary(name: string, now: number): UpstreamHealth {
    const latestLast = [...this.breakers.values()].sort((a, b) => a.failedAt - b.failedAt);
    const open = latestLast.filter(({ openedAt }) => openedAt !== undefined);
    const byModel = new Map(open.filter(guardsModel).map((breaker) => [breaker.circuit.model, stateOf(breaker, now)]));
    // One model's breaker speaks for the upstream only while that has answered no one else.
    const failing =
      open.findLast((breaker) => !guardsModel(breaker) || this.answeredAt <= (breaker.openedAt ?? 0)) ??
      latestLast.findLast(({ failedAt }) => this.answeredAt < failedAt && now - failedAt >= UNKNOWN_AFTER);
    const state = failing ? stateOf(failing, now) : this.stateWithoutFailure(now);
    const models = [...byModel].map(([model, ofModel]) => ({ model, ...ofModel }));
    return { name, ...state, up: state.state !== 'down', open_models: [...byModel.keys()], models };
  }

  private stateWithoutFailure(now: number): HealthState {
    if (this.upSince === undefined) return { state: 'unknown', since: null, reason: null };
    return { state: 'up', since: epochOf(this.upSince, now), reason: null };
  }

  private noteAnswer(now: number): void {
    this.answeredAt = now;
    this.upSince ??= now;
  }

  /** The open breakers that a request on this circuit has to pass. */
  private opened(circuit: Circuit): readonly Breaker[] {
    if (this.breakers.size === 0) return NONE;
    return (circuit.needsAccount ? [CONNECTION, ACCOUNT, circuit] : [CONNECTION, circuit])
      .map(({ key }) => this.breakers.get(key))
      .filter((breaker): breaker is Breaker => breaker?.openedAt !== undefined);
  }

  /** Made-up model names must not push out the breaker of a real one, so the least failed gives way. */
  private addBreaker(circuit: Circuit, fault: Fault): Breaker {
    if (this.breakers.size >= MAX_BREAKERS) {
      const ofModels = this.breakers.values().filter(guardsModel);
      this.breakers.delete(ofModels.reduce((a, b) => (b.failures < a.failures ? b : a)).circuit.key);
    }
    const breaker = { circuit, failures: 0, failedAt: 0, fault, openedAt: undefined, probeAt: 0 };
    this.breakers.set(circuit.key, breaker);
    return breaker;
  }
}

function guardsModel({ circuit }: Breaker): boolean {
  return circuit !== CONNECTION && circuit !== ACCOUNT;
}

function stateOf({ openedAt, failedAt, probeAt, fault }: Breaker, now: number): HealthState {
  const isDown = openedAt !== undefined && now < Math.max(probeAt, failedAt) + UNKNOWN_AFTER;
  return { state: isDown ? 'down' : 'unknown', since: epochOf(openedAt ?? failedAt, now), reason: fault.reason };
}

function epochOf(time: number, now: number): number {
  return Math.round(Date.now() - (now - time));
}

/** Health by upstream name. It lives outside the settings, so a reload keeps it. */
export class HealthBoard {
  private readonly byName = new Map<string, Health>();
  /** Requests that have not been spent on a hedge. The very first may be hedged. */
  private unhedged = REQUESTS_PER_HEDGE - 1;

  noteHedgeable(): void {
    this.unhedged = Math.min(this.unhedged + 1, HEDGE_RESERVE * REQUESTS_PER_HEDGE);
  }

  takeHedge(): boolean {
    if (this.unhedged < REQUESTS_PER_HEDGE) return false;
    this.unhedged -= REQUESTS_PER_HEDGE;
    return true;
  }

  of(name: string): Health {
    let health = this.byName.get(name);
    if (!health) this.byName.set(name, (health = new Health()));
    return health;
  }

  endRests(): void {
    for (const health of this.byName.values()) health.endRests();
  }
}
