import type { AnswerStream } from '../attempt/answer-stream.ts';
import { Attempt } from '../attempt/attempt.ts';
import type { Whole } from '../attempt/judge.ts';
import { outgoingFor, type Outgoing } from '../attempt/outgoing.ts';
import type { Continuation } from '../continue/continuation.ts';
import { expectationOf, type Expectation } from '../continue/progress.ts';
import type { ByteString } from '../core/bytes.ts';
import { foundFailure, type Cause, type Failure } from '../core/failure.ts';
import type { Account } from '../core/ledger.ts';
import type { LiveExchange, Phase } from '../core/observer.ts';
import type { CutReport, ExchangeRecord, Outcome } from '../core/record.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { NextAttempt, Route } from '../routing/route.ts';
import { bodySizeOf, wireOfEvents, type Call } from '../wires/call.ts';
import { isModelsOwn } from './blank.ts';
import { Hold } from './hold.ts';
import type { Preferences } from './preferences.ts';
import { Recorder } from './recorder.ts';

/** What an exchange is to do. */
export interface ExchangePlan {
  /** With only the request's own fields filled in. */
  record: ExchangeRecord;
  call: Call;
  settings: Settings;
  preferences: Preferences;
  route: Route;
  holds: boolean;
  continuation: Continuation | undefined;
  /** The client's own credentials, to keep out of the record. */
  clientSecrets: readonly string[];
  account: Account;
}

/** The client's side of an exchange. `relay/sink.ts` turns these into bytes. */
export interface ExchangeSink {
  readonly phase: Phase;
  /** False once the client has been promised JSON. */
  readonly takesEvents: boolean;
  /** When the client next needs a sign of life. While holding, that is also when the 200 goes out. */
  readonly heartbeatDue: number;
  lastWriteAt: number;
  /** Sends a 200 with no output yet, and with the headers of the `sole` attempt if it has good ones. */
  commit(sole: Attempt | undefined, now: number): void;
  /** Sends the wire's heartbeat, or the upstream's own white space. */
  heartbeat(now: number, padding?: ByteString): void;
  /** Sends all that the attempt has ready, after the response's head if that has not gone. */
  forward(attempt: Attempt, now: number): void;
  complete(attempt: Attempt, verdict: Whole, now: number): void;
  /** Tells the client of a failure in the best way that is still open. */
  fail(failure: Failure, cut: CutReport | undefined, now: number): void;
  abort(): void;
}

/** What an exchange asks of the relay that carries it out. */
export interface ExchangeHost {
  send(attempt: Attempt, outgoing: Outgoing): void;
  /** Nothing more is heard of this attempt. */
  cancel(attempt: Attempt): void;
  /** Asks for `slotGranted` once one of these has a free slot. The next attempt holds it until it is cancelled. */
  awaitSlot(choices: readonly Upstream[], queue: 'fresh' | 'again'): void;
  /** Asks for a `tick` no later than this. */
  wakeAt(time: number): void;
  /** This upstream's answer is the one that the client gets. */
  served(upstream: Upstream, responseId: string | undefined): void;
  /** This upstream failed in mid-answer. */
  cutBy(upstream: Upstream): void;
  /** The answer that the client knows as `shownId` is whole only at this upstream, under `storedId`. */
  joined(upstream: Upstream, shownId: string, storedId: string): void;
  ended(): void;
}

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

  private attempt: Attempt | undefined;
  /** A second attempt that runs beside the first until either gives output. */
  private hedge: Attempt | undefined;
  private hedgeAt: number;
  /** Present until the answer is released. */
  private hold: Hold | undefined;
  /** An attempt that waits for its time. */
  private next: NextAttempt | undefined;
  /** An attempt that waits for a slot. */
  private queued: { next: NextAttempt; since: number } | undefined;
  /** The latest attempt to have given output. */
  private answering: Attempt | undefined;
  /** The events that flow to the client. A continuation adds to the same ones. */
  private answer: AnswerStream | undefined;
  private expectation: Expectation | undefined;
  private requestBytes: number;

  private firstFailure: Failure | undefined;
  /** What cut the answer. Whatever else fails afterwards, this is what the client is told. */
  private cut: Failure | undefined;
  private wasCut = false;
  private gapFired = false;
  private retriedBlank = false;
  private sawEmptyStream = false;
  private blockedSince: number | undefined;

  constructor(plan: ExchangePlan, host: ExchangeHost, sink: ExchangeSink, now: number) {
    this.plan = plan;
    this.host = host;
    this.sink = sink;
    this.recorder = new Recorder(plan.record, plan.clientSecrets, now);
    this.hedgeAt = now + plan.settings.hedge;
    if (plan.holds) this.hold = new Hold(plan.settings.holdFor, now);
    this.requestBytes = bodySizeOf(plan.call);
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
    const { attempt, hedge, next } = this;
    if (this.sink.phase === 'ended' || this.blockedSince !== undefined) return;
    if (this.queueDeadline <= now) {
      const detail = 'no upstream had a free slot (max_streams) within timeouts.queue';
      return this.fail(foundFailure('overloaded', detail), now);
    }
    if (next && next.at <= now) this.begin(next, now);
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
    const next = this.leaveQueue(now);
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
    this.next = next.at > now ? next : undefined;
    if (this.next) return this.schedule();
    const choices = this.plan.route.slotChoices(next, now);
    if (!choices) return this.send(next, 'attempt', now);
    this.queued = { next, since: now };
    this.schedule();
    this.host.awaitSlot(choices, this.plan.record.attempts.length > 0 ? 'again' : 'fresh');
  }

  private get queueDeadline(): number {
    return this.queued ? this.queued.since + this.plan.settings.timeouts.queue : Infinity;
  }

  private leaveQueue(now: number): NextAttempt | undefined {
    const { queued } = this;
    const { record } = this.plan;
    this.queued = undefined;
    if (queued) record.queued_ms = (record.queued_ms ?? 0) + Math.round(now - queued.since);
    return queued?.next;
  }

  private beginHedge(now: number): void {
    const isSilent = this.attempt?.clocks.isAtWork === false && !this.answering;
    const next = isSilent ? this.plan.route.hedge(now) : undefined;
    this.hedgeAt = Infinity;
    if (!next) return;
    this.plan.record.hedged = true;
    this.send(next, 'hedge', now);
  }

  private send({ upstream, fresh }: NextAttempt, role: 'attempt' | 'hedge', now: number): void {
    const { call, settings, preferences, route, continuation } = this.plan;
    const { answer, sink } = this;
    const transcript = answer ? answer.transcript : continuation?.newTranscript();
    const joins = answer !== undefined || Boolean(continuation?.prior);
    const spent = Math.ceil(answer?.progress.tokens ?? 0);
    const rest = joins && transcript ? continuation?.ask(upstream, transcript, spent) : undefined;
    if (joins && !rest) return this.giveUp(foundFailure('bad_seam', 'this conversation cannot be continued'), now);

    const unstreamed = upstream.stream === 'never' || (upstream.stream === 'fallback' && this.sawEmptyStream);
    const body = rest?.body ?? call.body;
    const outgoing = outgoingFor(call, { upstream, fresh, body, withoutStreaming: unstreamed && !call.background });
    const { idleTimeout: idleLimit, quirks } = preferences;
    const plan = {
      call,
      settings,
      outgoing,
      quirks,
      idleLimit,
      client: sink,
      transcript,
      answer,
      joiner: rest?.joiner,
    };
    const attempt = (this[role] = new Attempt(plan, now));
    attempt.clocks.limitsFirstOutput = upstream.timeouts.firstOutput < Infinity && !answer && route.hasAlternative(now);
    this.schedule();
    this.host.send(attempt, outgoing);
  }

  private closeAttempt(outcome: Outcome, failure: Failure | undefined, now: number): void {
    const { attempt, hedge } = this;
    this.attempt = this.hedge = this.next = undefined;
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

  /** Two attempts are running. Once this one has won or failed, only one is left. Says whether this one has won. */
  private settleHedge(attempt: Attempt, now: number): boolean {
    const { verdict } = attempt;
    const other = attempt === this.hedge ? this.attempt : this.hedge;
    if (!other || (!attempt.gaveOutput && !verdict)) {
      this.account(attempt, now);
      return false;
    }
    const failure = verdict && 'cause' in verdict && !attempt.gaveOutput ? verdict : undefined;
    if (failure && attempt === this.attempt) this.firstFailure ??= failure;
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
      this.expected();
      if (!this.plan.continuation) this.dropRequest();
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
    if (this.sink.phase !== 'flowing') return this.replace(failure, undefined, now);
    const mayRetry = failure.retry !== 'never' && failure.cause !== 'too_large' && failure.cause !== 'loop';
    if (attempt && mayRetry && this.canContinue(attempt)) {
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
  private replace(failure: Failure, chosen: NextAttempt | undefined, now: number): void {
    const { attempt } = this;
    this.closeAttempt(failure.outcome, failure, now);
    this.sawEmptyStream ||= EMPTY_STREAM.includes(failure.cause);
    const { route } = this.plan;
    let next = chosen;
    if (attempt?.isOpen) {
      this.recorder.noteDiscarded(attempt);
      next = attempt.answer?.hasOutsideEffect ? undefined : route.repeat(attempt.upstream, failure, now);
    } else if (attempt) {
      next ??= route.retry(attempt.upstream, failure, now, !attempt.clocks.connected);
    }
    if (next) {
      if (failure.cause !== 'stale_connection' && failure.cause !== 'blank') this.firstFailure ??= failure;
      return this.begin(next, now);
    }
    // A backup's refusal is about the backup. What the client needs to hear is why its request went there.
    const { record } = this.plan;
    const first = record.attempts[0]?.upstream ?? null;
    const refused =
      (failure.stated && failure.retry !== 'anywhere') || (attempt && route.wasLastResort(attempt.upstream));
    if (!refused || !this.firstFailure || first === record.upstream) return this.giveUp(failure, now);
    record.upstream = first;
    this.giveUp(this.firstFailure, now);
  }

  private retryBlank({ upstream, answer }: Attempt, { held }: Whole, now: number): boolean {
    const { call, settings } = this.plan;
    if (this.retriedBlank || !settings.retry.blank) return false;
    if (settings.retry.blank !== 'always' && isModelsOwn(call, held?.summary ?? answer?.reader)) return false;
    const failure = foundFailure('blank', 'the model stopped with no output');
    const next = this.plan.route.retry(upstream, failure, now);
    if (!next) return false;
    this.retriedBlank = true;
    this.replace(failure, next, now);
    return true;
  }

  /** `timeouts.gap` ends an answer that may only be slow, so it needs another to put in its place. */
  private canAskAfterGap(attempt: Attempt): boolean {
    const isUnseen = this.hold ?? (attempt.folding && !attempt.answer?.hasOutsideEffect);
    return !this.gapFired && (isUnseen ? this.plan.route.repeatsLeft > 0 : this.canContinue(attempt));
  }

  private canContinue(attempt: Attempt): boolean {
    const { answer } = this;
    if (!answer || !this.plan.continuation?.isOpen(answer.progress, this.expected())) return false;
    if (answer.error && !(attempt.stoppedAtError && answer.canWithholdError)) return false;
    answer.settle();
    return !answer.reader.hasFinish && answer.transcript?.canContinue === true;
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
    const cut = wireOfEvents(this.plan.call).generation && answer?.progress.report(this.expected());
    this.sink.fail(failure, cut, now);
    this.recorder.noteFailure(failure, cut);
    this.end(failure.outcome, now);
  }

  /** The one way out. */
  private end(outcome: Outcome, now: number): void {
    this.leaveQueue(now);
    this.endHold(now);
    this.hedgeAt = Infinity;
    if (this.answer) this.recorder.noteStream(this.answer);
    this.recorder.close(outcome, this.sink.lastWriteAt, now);
    this.plan.account.hold(0);
    this.host.ended();
  }

  // Memory and time.

  /** The first call must come while the request's body is still at hand. */
  private expected(): Expectation {
    const { call, preferences, settings } = this.plan;
    return (this.expectation ??= expectationOf(call, preferences.expectedTokens, settings.continue.expectedTokens));
  }

  /** Nothing will be asked again, so neither the request nor the answer's text need be kept. */
  private dropRequest(): void {
    const { plan, answer } = this;
    if (answer) answer.transcript = undefined;
    plan.continuation = plan.call.bytes = plan.call.body = undefined;
    this.requestBytes = 0;
  }

  private account(attempt: Attempt, now: number): void {
    const { plan, answer } = this;
    if (answer && plan.continuation?.isOpen(answer.progress, this.expected()) === false) this.dropRequest();
    const running = (this.attempt?.heldBytes ?? 0) + (this.hedge?.heldBytes ?? 0);
    const held = running + 2 * (plan.continuation?.prior.length ?? 0);
    if (plan.account.hold(this.requestBytes + held)) return;
    if (this.hold && attempt.isOpen) {
      this.forward(attempt, now);
      this.account(attempt, now);
    } else if (answer && plan.continuation) {
      // The chance to continue is not worth the stream itself.
      this.dropRequest();
      this.account(attempt, now);
    } else if (held > SMALL_HOLDING) {
      this.stop(foundFailure('overloaded', 'the gateway holds as many bytes as limits.buffered allows'), now);
    }
  }

  private schedule(): void {
    if (this.sink.phase === 'ended') return;
    const { attempt, hedge, hold, next } = this;
    let due = Math.min(
      this.sink.heartbeatDue,
      this.hedgeAt,
      next?.at ?? this.queueDeadline,
      hedge?.deadline ?? Infinity,
    );
    if (attempt) due = Math.min(due, attempt.deadline, hold?.releaseAt(attempt) ?? Infinity);
    this.host.wakeAt(due);
  }
}
