import type { Failure } from '../core/failure.ts';
import { headerValue } from '../core/http.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import { circuitOf, type Circuit, type Health, type HealthBoard } from './health.ts';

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
}

export interface RouteRequest {
  /** Best first, and never empty. */
  upstreams: readonly Upstream[];
  /** The first upstream holds state that the call needs, so it is tried whatever its health. */
  bound: boolean;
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
  private answeredBlank: Candidate | undefined;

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
  }

  first(now: number): NextAttempt {
    const available = this.bound ? this.best : this.untried(now);
    // With every breaker open, the best upstream still gets one attempt.
    if (!available) this.attemptsLeft = 1;
    return this.take(available ?? this.best, now);
  }

  /** What follows a failure before output, if anything does. Any request may follow an attempt that was `unsent`. */
  retry(upstream: Upstream, failure: Failure, now: number, unsent = false): NextAttempt | undefined {
    if (!this.repeatable && !unsent) return undefined;
    const failed = this.candidate(upstream);
    if (failure.retry === 'never') {
      // A backup's refusal must not take the place of the answer, however blank, that the first upstream had.
      const back = failure.stated && this.attemptsLeft > 0 ? this.answeredBlank : undefined;
      return back?.tries === 1 ? this.take(back, now) : undefined;
    }
    if (failure.cause === 'blank') this.answeredBlank = failed;
    if (failure.cause === 'stale_connection') {
      this.attemptsLeft++;
      return this.take(failed, now);
    }
    failed.againAt = failed.tries === 1 ? now + this.waitAfter(failure) : Infinity;
    if (this.attemptsLeft <= 0) return undefined;
    const untried = this.untried(now);
    if (untried) return this.take(untried, now);

    const again = this.candidates
      .filter(({ tries, againAt, health }) => tries === 1 && againAt < Infinity && !health.isOpen(this.circuit))
      .sort((a, b) => a.againAt - b.againAt)
      .find(({ health }) => health.takeSecondTry(now));
    return again && this.take(again, Math.max(now, again.againAt));
  }

  /** Where to ask for the rest of a cut answer: a healthy upstream that has failed this exchange the least. */
  continuation(cutBy: Upstream, now: number): NextAttempt {
    const healthy = this.candidates.filter(({ health }) => health.isAvailable(this.circuit, now));
    const best = healthy.reduce((a, b) => (b.tries < a.tries ? b : a), healthy[0] ?? this.candidate(cutBy));
    return { ...this.take(best, now), fresh: true };
  }

  hasAlternative(now: number, unsent = false): boolean {
    return (this.repeatable || unsent) && this.attemptsLeft > 0 && this.untried(now) !== undefined;
  }

  noteOutput(upstream: Upstream, startedAt: number, now: number): void {
    this.candidate(upstream).health.noteOutput(this.circuit, startedAt, now);
  }

  noteSuccess(upstream: Upstream, now: number): void {
    this.candidate(upstream).health.noteSuccess(this.circuit, now);
  }

  noteFailure(upstream: Upstream, { blamed, cause, error }: Failure, now: number): void {
    const { health, firstTriedAt } = this.candidate(upstream);
    const wait = error.retryAfterMs ?? 0;
    // All other paths share one breaker, and any client can pick one that fails.
    const counts = blamed && (this.isModelCall || cause === 'unreachable' || cause === 'connect_timeout');
    if (counts) health.noteFailure(this.circuit, now, wait > this.policy.maxWait ? wait : undefined);
    else if (cause !== 'stale_connection') health.noteNoVerdict(this.circuit, firstTriedAt);
  }

  /** A client's leaving says nothing of the upstream, unless that has long been silent to everyone. */
  noteDeparture(upstream: Upstream, silentSince: number, now: number): void {
    const { health } = this.candidate(upstream);
    const hung = now - silentSince >= HUNG_AFTER && health.answeredAt <= silentSince;
    if (hung && this.isModelCall) health.noteFailure(this.circuit, now);
  }

  private candidate(upstream: Upstream): Candidate {
    return this.candidates.find((candidate) => candidate.upstream === upstream) ?? this.best;
  }

  private untried(now: number): Candidate | undefined {
    return this.candidates.find(({ tries, health }) => tries === 0 && health.isAvailable(this.circuit, now));
  }

  private waitAfter({ retry, cause, error, response }: Failure): number {
    if (retry !== 'anywhere' || (error.retryAfterMs ?? 0) > this.policy.maxWait) return Infinity;
    if (response && headerValue(response.headers, 'x-should-retry') === 'false') return Infinity;
    if (cause === 'blank') return 0;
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
