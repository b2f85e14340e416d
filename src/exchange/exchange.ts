import type { AnswerStream } from '../attempt/answer-stream.ts';
import type { Attempt } from '../attempt/attempt.ts';
import type { Whole } from '../attempt/judge.ts';
import type { ByteString } from '../core/bytes.ts';
import { foundFailure, type Cause, type Failure } from '../core/failure.ts';
import type { LiveExchange } from '../core/observer.ts';
import type { Outcome } from '../core/record.ts';
import type { Upstream } from '../core/settings.ts';
import type { NextAttempt } from '../routing/route.ts';
import { wireOfEvents } from '../wires/call.ts';
import { offersOutsideEffect } from '../wires/tools.ts';
import type { ExchangeHost, ExchangePlan, ExchangeSink } from './contract.ts';
import { Hold } from './hold.ts';
import { Recorder } from './recorder.ts';
import { KeptRequest } from './request.ts';
import { blankFailure, Retries } from './retries.ts';

/** An attempt that holds this little is not what filled the ledger, however large its request. */
const SMALL_HOLDING = 64 * 1024;
/** After these, `stream: fallback` asks again without streaming. */
const EMPTY_STREAM: readonly Cause[] = ['disconnect', 'no_finish', 'bad_body', 'blank'];

/**
 * The policy for one client request: whether to forward what an attempt has, hold it, ask again, or end.
 *
 *     holding --> waiting --> flowing --> ended
 *
 * `holding`: nothing has been sent. `waiting`: the 200 and heartbeats have, but no output. Until `flowing`, a failed
 * attempt is replaced unseen. It does no I/O and owns no timer: each input brings the time with it.
 */
export class Exchange {
  private readonly plan: ExchangePlan;
  private readonly host: ExchangeHost;
  private readonly sink: ExchangeSink;
  private readonly recorder: Recorder;
  private readonly request: KeptRequest;
  private readonly retries: Retries;

  private attempt: Attempt | undefined;
  /** A second attempt that runs beside the first until either gives output. */
  private hedge: Attempt | undefined;
  private hedgeAt: number;
  /** Present until the answer is released. */
  private hold: Hold | undefined;
  /** An attempt that waits for its time, or since `queuedAt` for a slot, and when that wait is over. */
  private pending: { next: NextAttempt; until: number; queuedAt: number | undefined } | undefined;
  /** The latest attempt to have given output. */
  private answering: Attempt | undefined;
  /** The events that flow to the client. A continuation adds to the same ones. */
  private answer: AnswerStream | undefined;

  /** What cut the answer. Whatever else fails afterwards, this is what the client is told. */
  private cut: Failure | undefined;
  private wasCut = false;
  private gapFired = false;
  private blockedSince: number | undefined;

  constructor(plan: ExchangePlan, host: ExchangeHost, sink: ExchangeSink, now: number) {
    this.plan = plan;
    this.host = host;
    this.sink = sink;
    this.recorder = new Recorder(plan.record, plan.clientSecrets, now);
    this.request = new KeptRequest(plan, sink);
    this.retries = new Retries(plan);
    this.hedgeAt = now + plan.settings.hedge;
    if (plan.holds) this.hold = new Hold(plan.settings.holdFor, now);
  }

  // What the relay tells the exchange.

  start(now: number): void {
    this.begin(this.plan.route.first(now), now);
  }

  /** Something has happened to an attempt: bytes, an ending or a deadline. */
  update(attempt: Attempt, now: number): void {
    if (this.hedge && !this.settleHedge(attempt, now)) return this.schedule();
    if (attempt !== this.attempt) return;
    if (attempt.gaveOutput) this.noteOutput(attempt, now);
    if (attempt.isOpen && !this.keepsBack(attempt, now)) this.forward(attempt, now);
    else if (attempt.padding !== undefined) this.heartbeat(now, attempt.padding);
    attempt.padding = undefined;

    const { verdict } = attempt;
    if (!verdict) this.account(attempt, now);
    else if ('cause' in verdict) this.fail(verdict, now);
    else if (!verdict.blank || !this.retryBlank(attempt, verdict, now)) this.complete(attempt, verdict, now);
    this.schedule();
  }

  tick(now: number): void {
    const { attempt, hedge, pending } = this;
    if (this.sink.phase === 'ended' || this.blockedSince !== undefined) return;
    if (pending && pending.until <= now) {
      const detail = 'no upstream had a free slot (max_streams) within timeouts.queue';
      if (pending.queuedAt !== undefined) return this.fail(foundFailure('overloaded', detail), now);
      this.begin(pending.next, now);
    }
    for (const each of [hedge, attempt]) {
      if (!each || (each !== this.attempt && each !== this.hedge)) continue;
      each.clocks.limitsFirstOutput &&= this.plan.route.hasAlternative(now);
      each.clocks.limitsGap &&= this.canAskAfterGap(each);
      each.tick(now);
      this.update(each, now);
    }
    if (this.hedgeAt <= now) this.beginHedge(now);
    if (this.sink.heartbeatDue <= now) this.heartbeat(now);
    this.schedule();
  }

  slotGranted(upstream: Upstream, now: number): void {
    const next = this.stopWaiting(now);
    if (next) this.send(this.plan.route.withSlotAt(next, upstream, now), 'attempt', now);
  }

  /** While the client's upload is still going up, the upstream's silence is no fault. */
  uploadMoved(now: number): void {
    const clocks = this.attempt?.clocks;
    if (clocks) clocks.lastByteAt = clocks.lastOutputAt = now;
  }

  clientBlocked(now: number): void {
    this.blockedSince ??= now;
  }

  clientDrained(now: number): void {
    if (this.blockedSince === undefined) return;
    this.attempt?.clocks.skip(this.blockedSince, now);
    this.blockedSince = undefined;
    this.sink.lastWriteAt = now;
    this.schedule();
  }

  clientGone(now: number): void {
    const { phase } = this.sink;
    if (phase === 'ended' || (phase === 'flowing' && this.endIfProven(now))) return;
    const { attempt } = this;
    if (attempt && this.blockedSince === undefined) {
      this.plan.route.noteDeparture(attempt.upstream, attempt.clocks.lastByteAt, now);
    }
    this.closeAttempt('client_gone', undefined, now);
    this.sink.abort();
    this.end('client_gone', now);
  }

  /** Ends the exchange for a reason of the gateway's own. */
  stop(failure: Failure, now: number): void {
    if (this.sink.phase !== 'ended' && !this.endIfProven(now)) this.fail(failure, now);
  }

  describe(now: number): LiveExchange {
    const known = this.recorder.describe(this.attempt, this.blockedSince ?? now, now);
    return { ...known, phase: this.sink.phase, chars: this.answer?.progress.chars ?? 0 };
  }

  // Asking.

  private begin(next: NextAttempt, now: number): void {
    const { route, settings, record } = this.plan;
    this.pending = next.at > now ? { next, until: next.at, queuedAt: undefined } : undefined;
    if (this.pending) return this.schedule();
    const choices = route.slotChoices(next, now);
    if (!choices) return this.send(next, 'attempt', now);
    this.pending = { next, until: now + settings.timeouts.queue, queuedAt: now };
    this.schedule();
    this.host.awaitSlot(choices, record.attempts.length > 0 ? 'again' : 'fresh');
  }

  private stopWaiting(now: number): NextAttempt | undefined {
    const { next, queuedAt } = this.pending ?? {};
    this.pending = undefined;
    if (queuedAt !== undefined) this.recorder.noteQueued(now - queuedAt);
    return next;
  }

  private send(next: NextAttempt, role: 'attempt' | 'hedge', now: number): void {
    const made = this.request.attempt(next, this.answer, now);
    if (!made) return this.giveUp(foundFailure('bad_seam', 'this conversation cannot be continued'), now);
    this[role] = made.attempt;
    this.schedule();
    this.host.send(made.attempt, made.outgoing);
  }

  private closeAttempt(outcome: Outcome, failure: Failure | undefined, now: number): void {
    const { attempt, hedge } = this;
    this.attempt = this.hedge = undefined;
    if (hedge) this.discardLoser(hedge, now);
    if (attempt) this.close(attempt, outcome, failure, now);
  }

  private close(attempt: Attempt, outcome: Outcome, failure: Failure | undefined, now: number): void {
    this.host.cancel(attempt);
    if (this.blockedSince !== undefined) attempt.clocks.skip(this.blockedSince, now);
    this.recorder.noteAttempt(attempt, outcome, failure, now);
    if (failure) this.plan.route.noteFailure(attempt.upstream, failure, now);
    else if (outcome === 'complete') this.plan.route.noteSuccess(attempt.upstream, now);
    if (!failure || !attempt.gaveOutput || failure.retry === 'never') return;
    this.wasCut = true;
    this.gapFired ||= failure.cause === 'gap_timeout';
    this.host.cutBy(attempt.upstream);
  }

  // Hedging.

  private beginHedge(now: number): void {
    const isSilent = this.attempt?.clocks.isAtWork === false && !this.answering;
    const { body } = this.plan.call;
    const next = isSilent && !(body && offersOutsideEffect(body)) ? this.plan.route.hedge(now) : undefined;
    this.hedgeAt = Infinity;
    if (!next) return;
    this.plan.record.hedged = true;
    this.send(next, 'hedge', now);
  }

  /** Two attempts are running. Once this one has won or failed, only one is left. Says whether this one has won. */
  private settleHedge(attempt: Attempt, now: number): boolean {
    const { verdict } = attempt;
    const other = attempt === this.hedge ? this.attempt : this.hedge;
    if (!other || (!attempt.gaveOutput && !verdict)) {
      this.account(attempt, now);
      return false;
    }
    let failure = verdict && 'cause' in verdict && !attempt.gaveOutput ? verdict : undefined;
    // A broken relay is quick to say nothing, and must not end an attempt that is only slow.
    if (verdict && 'blank' in verdict && verdict.blank && attempt === this.hedge) failure = blankFailure();
    if (failure && attempt === this.attempt) this.retries.noteReplaced(failure);
    this.hedge = undefined;
    this.attempt = failure ? other : attempt;
    if (failure) this.close(attempt, failure.outcome, failure, now);
    else this.discardLoser(other, now);
    return !failure;
  }

  private discardLoser(loser: Attempt, now: number): void {
    this.close(loser, 'client_gone', undefined, now);
    this.recorder.noteDiscarded(loser);
    this.plan.route.noteDropped(loser.upstream);
  }

  // Forwarding.

  private keepsBack(attempt: Attempt, now: number): boolean {
    const { hold } = this;
    if (attempt.folding && attempt.answer) return true;
    if (!hold || !attempt.answer) return false;
    hold.since ??= now;
    if (attempt.answer.hasOutsideEffect) return false;
    // An attempt that has just failed can still be replaced, however late it is.
    return attempt.verdict !== undefined || (hold.releaseAt(attempt) > now && !this.plan.account.isShort);
  }

  private endHold(now: number): void {
    const since = this.hold?.since;
    if (since !== undefined) this.plan.record.held_ms = Math.round(now - since);
    this.hold = undefined;
  }

  private noteOutput(attempt: Attempt, now: number): void {
    if (attempt === this.answering) return;
    this.answering = attempt;
    this.recorder.noteOutput(now);
    this.plan.route.noteOutput(attempt.upstream, attempt.clocks.startedAt, now);
  }

  private forward(attempt: Attempt, now: number): void {
    const { answer, upstream, joiner } = attempt;
    const shownId = answer?.reader.responseId;
    if (this.sink.phase !== 'flowing') {
      this.endHold(now);
      this.answer = answer;
      this.host.served(upstream, shownId);
      this.request.expected();
      if (!this.plan.continuation) this.request.drop(answer);
    }
    const storedId = answer?.reader.finished ? joiner?.responseId : undefined;
    if (shownId && storedId && storedId !== shownId) this.host.joined(upstream, shownId, storedId);
    this.sink.forward(attempt, now);
  }

  private heartbeat(now: number, padding?: ByteString): void {
    if (this.sink.phase === 'holding') {
      // An upstream's headers go with the 200 only if no other can replace that upstream.
      const isUnsent = this.attempt?.clocks.connected === false;
      const isSole = !this.hedge && !this.plan.route.hasUntried(isUnsent);
      this.sink.commit(isSole ? this.attempt : undefined, now);
    }
    this.sink.heartbeat(now, padding);
  }

  // Asking again.

  /** The attempt in progress, if there is one, has failed. */
  private fail(failure: Failure, now: number): void {
    const { attempt } = this;
    if (this.sink.phase !== 'flowing') return this.replace(failure, now);
    const mayRetry = failure.retry !== 'never' && failure.cause !== 'too_large' && failure.cause !== 'loop';
    if (attempt && mayRetry && this.request.canContinue(this.answer, attempt)) {
      this.plan.continuation?.spend();
      this.cut ??= failure;
      this.closeAttempt(failure.outcome, failure, now);
      return this.begin(this.plan.route.continuation(attempt.upstream, now), now);
    }
    if (attempt?.stoppedAtError) {
      attempt.readPastError(now);
      return this.update(attempt, now);
    }
    this.closeAttempt(failure.outcome, failure, now);
    this.giveUp(failure, now);
  }

  /** While the client has had no output, a failed attempt gives way to the next, if the route has one. */
  private replace(failure: Failure, now: number): void {
    const { attempt, retries } = this;
    this.closeUnseen(failure, now);
    const next = attempt && retries.afterFailure(attempt, failure, now);
    if (next) this.begin(next, now);
    else this.giveUp(retries.failureToTell(attempt, failure), now);
  }

  private retryBlank(attempt: Attempt, verdict: Whole, now: number): boolean {
    const next = this.retries.afterBlank(attempt, verdict, now);
    if (!next) return false;
    this.closeUnseen(blankFailure(), now);
    this.begin(next, now);
    return true;
  }

  private closeUnseen(failure: Failure, now: number): void {
    const { attempt } = this;
    this.closeAttempt(failure.outcome, failure, now);
    if (attempt?.isOpen) this.recorder.noteDiscarded(attempt);
    this.request.sawEmptyStream ||= EMPTY_STREAM.includes(failure.cause);
  }

  /** `timeouts.gap` ends an answer that may only be slow, so it needs another to put in its place. */
  private canAskAfterGap(attempt: Attempt): boolean {
    const isUnseen = this.hold ?? (attempt.folding && !attempt.answer?.hasOutsideEffect);
    return (
      !this.gapFired && (isUnseen ? this.plan.route.repeatsLeft > 0 : this.request.canContinue(this.answer, attempt))
    );
  }

  // Endings.

  /** Ends the exchange if the client already has a whole answer, or the upstream's error. */
  private endIfProven(now: number): boolean {
    const { attempt } = this;
    const verdict = attempt?.provenVerdict();
    if (!attempt || !verdict) return false;
    if ('cause' in verdict) this.fail(verdict, now);
    else this.complete(attempt, verdict, now);
    return true;
  }

  private complete(attempt: Attempt, verdict: Whole, now: number): void {
    const summary = verdict.held?.summary ?? verdict.summary;
    this.noteOutput(attempt, now);
    if (!verdict.held) this.forward(attempt, now);
    if (verdict.held || summary?.id) this.host.served(attempt.upstream, summary?.id);
    if (summary) this.recorder.noteSummary(summary);
    this.closeAttempt('complete', undefined, now);
    if (this.wasCut) this.plan.record.rescued = true;
    this.sink.complete(attempt, verdict, now);
    this.end('complete', now);
  }

  private giveUp(last: Failure, now: number): void {
    const { answer } = this;
    const failure = last.cause === 'shutdown' ? last : (this.cut ?? last);
    if (failure === this.cut) answer?.releaseError();
    const cut = wireOfEvents(this.plan.call).generation && answer?.progress.report(this.request.expected());
    this.sink.fail(failure, cut, now);
    this.recorder.noteFailure(failure, cut);
    this.end(failure.outcome, now);
  }

  /** The one way out. */
  private end(outcome: Outcome, now: number): void {
    this.stopWaiting(now);
    this.endHold(now);
    this.hedgeAt = Infinity;
    if (this.answer) this.recorder.noteStream(this.answer);
    this.recorder.close(outcome, this.sink.lastWriteAt, now);
    this.plan.account.hold(0);
    this.host.ended();
  }

  // Memory and time.

  private account(attempt: Attempt, now: number): void {
    const { plan, answer, request } = this;
    if (answer && plan.continuation?.isOpen(answer.progress, request.expected()) === false) request.drop(answer);
    const running = (this.attempt?.heldBytes ?? 0) + (this.hedge?.heldBytes ?? 0);
    const held = running + 2 * (plan.continuation?.prior.length ?? 0);
    if (plan.account.hold(request.heldBytes + held)) return;
    if (this.hold && attempt.isOpen) {
      this.forward(attempt, now);
      this.account(attempt, now);
    } else if (answer && plan.continuation) {
      // The chance to continue is not worth the stream itself.
      request.drop(answer);
      this.account(attempt, now);
    } else if (held > SMALL_HOLDING) {
      this.stop(foundFailure('overloaded', 'the gateway holds as many bytes as limits.buffered allows'), now);
    }
  }

  private schedule(): void {
    if (this.sink.phase === 'ended') return;
    const { attempt, hedge, hold, pending } = this;
    let due = Math.min(this.sink.heartbeatDue, this.hedgeAt, pending?.until ?? Infinity, hedge?.deadline ?? Infinity);
    if (attempt) due = Math.min(due, attempt.deadline, hold?.releaseAt(attempt) ?? Infinity);
    this.host.wakeAt(due);
  }
}
