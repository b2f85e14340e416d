import type { Failure } from '../core/failure.ts';
import { headerValue } from '../core/http.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import { ACCOUNT, circuitOf, CONNECTION, type Circuit, type Health, type HealthBoard } from './health.ts';

const BACKOFF_MIN = 250;
const BACKOFF_SPREAD = 500;
/** People give up on a hung host long before the idle clock does. */
const HUNG_AFTER = 60_000;

/** The next attempt to make. */
export interface NextAttempt {
  upstream: Upstream;
  at: number;
  /** Not on a pooled connection: if that one had been closed, the request could not be sent again. */
  fresh: boolean;
}

interface Candidate {
  readonly upstream: Upstream;
  readonly health: Health;
  tries: number;
  firstTriedAt: number;
  /** When a second try may go; never, unless its first failure allows one. */
  againAt: number;
  /** It was tried through an open breaker, because nothing else was left. */
  isLastResort?: boolean;
}

export interface RouteRequest {
  /** Best first, and never empty. */
  upstreams: readonly Upstream[];
  /** The first upstream holds state that the call needs, so it is tried whatever its health. */
  bound: boolean;
  /** An upstream that goes last only because it cut this conversation a moment ago. */
  demoted?: Upstream;
  model: string | undefined;
  /** The kind of model call, such as `chat generate`. Absent on every other path. */
  endpoint: string | undefined;
  repeatable: boolean;
}

/** Chooses the attempts of one exchange, and tells the breakers how they went. */
export class Route {
  private readonly candidates: Candidate[];
  private readonly circuit: Circuit;
  private readonly isModelCall: boolean;
  private readonly policy: Settings['retry'];
  private readonly repeatable: boolean;
  private readonly bound: boolean;
  private readonly best: Candidate;
  private attemptsLeft: number;
  /** Where to go back to if another upstream refuses the request, and how many tries it has had by then. */
  private fallback: { candidate: Candidate; tries: number } | undefined;
  /** A held answer was cut. From then on any upstream may be asked any number of times, within `retry.attempts`. */
  private repeats = false;
  /** Every breaker was open at the start, so none is a reason to prefer another upstream. */
  private allAreOpen = false;
  private readonly board: HealthBoard;

  constructor(request: RouteRequest, policy: Settings['retry'], board: HealthBoard) {
    this.candidates = request.upstreams.map((upstream) => {
      return { upstream, health: board.of(upstream.name), tries: 0, firstTriedAt: 0, againAt: Infinity };
    });
    const [best] = this.candidates;
    if (!best) throw new RangeError('a route needs an upstream');
    this.best = best;
    this.circuit = circuitOf(request.model, request.endpoint ?? '');
    this.isModelCall = request.endpoint !== undefined;
    this.policy = policy;
    this.repeatable = request.repeatable;
    this.bound = request.bound;
    this.attemptsLeft = policy.attempts;
    this.board = board;
    if (request.demoted) this.fallback = { candidate: this.candidate(request.demoted), tries: 0 };
  }

  first(now: number): NextAttempt {
    this.board.noteHedgeable();
    const available = this.bound ? this.best : this.untried(now);
    this.allAreOpen = !available;
    return this.take(available ?? this.best, now);
  }

  /** What follows a failure before output, if anything does. Any request may follow an attempt that was `unsent`. */
  retry(upstream: Upstream, failure: Failure, now: number, unsent = false): NextAttempt | undefined {
    if (!this.repeatable && !unsent) return undefined;
    const failed = this.candidate(upstream);
    if (failure.retry === 'never') {
      // A backup's refusal must not take the place of the answer, however blank, that the usual upstream can give.
      const back = failure.stated && this.attemptsLeft > 0 ? this.fallback : undefined;
      return back && back.candidate.tries === back.tries ? this.take(back.candidate, now) : undefined;
    }
    if (failure.cause === 'blank') this.fallback = { candidate: failed, tries: 1 };
    if (failure.cause === 'stale_connection') {
      this.attemptsLeft++;
      return this.take(failed, now);
    }
    failed.againAt = failed.tries === 1 || this.repeats ? now + this.waitAfter(failure) : Infinity;
    if (this.attemptsLeft <= 0) return undefined;
    const untried = this.untried(now);
    if (untried) return this.take(untried, now);

    return this.again(now) ?? (failure.cause === 'blank' ? undefined : this.lastResort(now));
  }

  /** What follows a held answer that failed after its output began. */
  repeat(upstream: Upstream, failure: Failure, now: number): NextAttempt | undefined {
    this.attemptsLeft = this.repeatsLeft;
    this.repeats = true;
    this.fallback ??= { candidate: this.candidate(upstream), tries: this.candidate(upstream).tries };
    // An upstream that went silent in mid-answer is not still at work on it.
    const again = failure.outcome === 'timeout' ? { ...failure, retry: 'anywhere' as const } : failure;
    if (failure.retry === 'never') return undefined;
    return this.retry(upstream, again, now);
  }

  get repeatsLeft(): number {
    return this.policy.attempts - this.candidates.reduce((sum, { tries }) => sum + tries, 0);
  }

  /** Another upstream to ask while the first is still silent, if there is one and the allowance of hedges has room. */
  hedge(now: number): NextAttempt | undefined {
    const other =
      this.isModelCall && !this.bound && !this.allAreOpen && this.hasAlternative(now) ? this.untried(now) : undefined;
    // A scarce slot is not spent on a second copy.
    return other && other.upstream.maxStreams === undefined && this.board.takeHedge()
      ? this.take(other, now)
      : undefined;
  }

  /** For an attempt that needs a slot under `max_streams`: the upstreams at which it may take one, best first. */
  slotChoices({ upstream }: NextAttempt, now: number): Upstream[] | undefined {
    if (upstream.maxStreams === undefined || !this.isModelCall) return undefined;
    const others = this.candidates.filter(({ tries, health }) => tries === 0 && health.isAvailable(this.circuit, now));
    return [upstream, ...(this.bound ? [] : others.map((other) => other.upstream))];
  }

  /** The attempt has got a slot at this upstream. If that is not the one chosen for it, the choice is taken back. */
  withSlotAt(next: NextAttempt, upstream: Upstream, now: number): NextAttempt {
    if (upstream === next.upstream) return next;
    this.noteDropped(next.upstream);
    this.candidate(next.upstream).tries--;
    this.attemptsLeft++;
    const moved = this.take(this.candidate(upstream), now);
    return { ...moved, fresh: moved.fresh || next.fresh };
  }

  /** An attempt was dropped for a reason that says nothing of its upstream. */
  noteDropped(upstream: Upstream): void {
    const { health, firstTriedAt } = this.candidate(upstream);
    health.noteNoVerdict(this.circuit, firstTriedAt);
  }

  /** Where to ask for the rest of a cut answer: a healthy upstream that has failed this exchange the least. */
  continuation(cutBy: Upstream, now: number): NextAttempt {
    const healthy = this.candidates.filter(({ health }) => health.isAvailable(this.circuit, now));
    const best = healthy.reduce((a, b) => (b.tries < a.tries ? b : a), healthy[0] ?? this.candidate(cutBy));
    return { ...this.take(best, now), fresh: true };
  }

  /** Whether another upstream is worth leaving a slow one for. */
  hasAlternative(now: number): boolean {
    return this.hasUntried(false) && this.untried(now) !== undefined;
  }

  /** Whether another upstream, in whatever health, could still take this one's place. */
  hasUntried(unsent: boolean): boolean {
    return (this.repeatable || unsent) && this.attemptsLeft > 0 && this.candidates.some(({ tries }) => tries === 0);
  }

  wasLastResort(upstream: Upstream): boolean {
    return this.candidate(upstream).isLastResort === true;
  }

  noteOutput(upstream: Upstream, startedAt: number, now: number): void {
    this.candidate(upstream).health.noteOutput(this.circuit, startedAt, now);
  }

  noteSuccess(upstream: Upstream, now: number): void {
    this.candidate(upstream).health.noteSuccess(this.circuit, now);
  }

  noteFailure(upstream: Upstream, failure: Failure, now: number): void {
    const { blamed, cause, reason, restFor, error, stated } = failure;
    const { health, firstTriedAt } = this.candidate(upstream);
    if (stated) health.noteResponse(firstTriedAt);
    if (cause === 'unreachable' || cause === 'connect_timeout') {
      health.noteFailure(CONNECTION, { reason }, now);
    } else if (blamed && this.isModelCall) {
      // On other paths, any client could pick one that fails.
      const isLimit = error.status === 429;
      const wait = error.retryAfterMs ?? 0;
      const openFor = restFor ?? (wait > this.policy.maxWait ? wait : undefined);
      const isRest = openFor !== undefined && (isLimit || restFor !== undefined);
      health.noteFailure(isRest && !isLimit ? ACCOUNT : this.circuit, { reason, openFor, isRest }, now);
    } else if (cause !== 'stale_connection') {
      health.noteNoVerdict(this.circuit, firstTriedAt);
    }
  }

  /** A client's leaving says nothing of the upstream, unless that has long been silent to everyone. */
  noteDeparture(upstream: Upstream, silentSince: number, now: number): void {
    const { health } = this.candidate(upstream);
    const hung = now - silentSince >= HUNG_AFTER && health.answeredAt <= silentSince;
    if (hung && this.isModelCall) health.noteFailure(this.circuit, { reason: 'no_answer' }, now);
  }

  private candidate(upstream: Upstream): Candidate {
    return this.candidates.find((candidate) => candidate.upstream === upstream) ?? this.best;
  }

  private untried(now: number): Candidate | undefined {
    return this.candidates.find(
      ({ tries, health }) => tries === 0 && (this.allAreOpen || health.isAvailable(this.circuit, now)),
    );
  }

  /** An upstream that has failed this exchange, and may be asked again. */
  private again(now: number): NextAttempt | undefined {
    const willing = this.candidates.filter(({ againAt }) => againAt < Infinity);
    const next = this.repeats
      ? willing.sort((a, b) => a.tries - b.tries)[0]
      : willing
          .filter(({ tries, health }) => tries === 1 && !health.isOpen(this.circuit))
          .sort((a, b) => a.againAt - b.againAt)
          .find(({ health }) => health.takeSecondTry(now));
    return next && this.take(next, Math.max(now, next.againAt));
  }

  private lastResort(now: number): NextAttempt | undefined {
    const next = this.candidates.find(({ tries }) => tries === 0);
    if (!next) return undefined;
    next.isLastResort = true;
    return this.take(next, now);
  }

  private waitAfter({ retry, cause, error, response, stated }: Failure): number {
    if (retry !== 'anywhere' || (error.retryAfterMs ?? 0) > this.policy.maxWait) return Infinity;
    if (response && headerValue(response.headers, 'x-should-retry') === 'false') return Infinity;
    if (cause === 'blank' || (this.repeats && !stated)) return 0;
    return error.retryAfterMs ?? Math.min(this.policy.maxWait, BACKOFF_MIN + Math.random() * BACKOFF_SPREAD);
  }

  private take(candidate: Candidate, at: number): NextAttempt {
    if (candidate.tries++ === 0) {
      candidate.firstTriedAt = at;
      candidate.health.noteTry(this.circuit, at);
    }
    this.attemptsLeft--;
    return { upstream: candidate.upstream, at, fresh: candidate.tries > 1 || !this.repeatable };
  }
}
