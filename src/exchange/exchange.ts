import type { ByteString } from '../core/bytes.ts';
import { sizeOf } from '../core/chunks.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import { foundFailure, type Failure, type FoundCause } from '../core/failure.ts';
import type { HeaderMap } from '../core/headers.ts';
import type { Account } from '../core/ledger.ts';
import type { LiveExchange, Phase } from '../core/observer.ts';
import type { ExchangeIdentity, ExchangeRecord, Outcome } from '../core/record.ts';
import { redact } from '../core/redact.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { Route, Try } from '../routing/route.ts';
import { isModelCall, type Call } from '../wires/call.ts';
import { WIRES } from '../wires/index.ts';
import type { Wire } from '../wires/wire.ts';
import { AnswerStream, type Sign } from './answer-stream.ts';
import { Attempt } from './attempt.ts';
import { ClientResponse } from './client-response.ts';
import type { Downstream } from './downstream.ts';
import { Journal } from './journal.ts';
import {
  hideSecretsInError,
  judgeErrorEvent,
  judgeErrorResponse,
  judgeWholeBody,
  wasEmptyStream,
  type WholeAnswer,
} from './judge.ts';
import { outgoingFor, type Outgoing } from './outgoing.ts';
import type { Preferences } from './preferences.ts';
import { expectationOf, progressOf, reportCut, type Expectation } from './progress.ts';
import type { Rescue } from './rescue.ts';
import { kindByHead } from './sniff.ts';
import { UpstreamBody } from './upstream-body.ts';

/** What an exchange is to do. */
export interface ExchangePlan {
  identity: ExchangeIdentity;
  call: Call;
  settings: Settings;
  preferences: Preferences;
  route: Route;
  rescue: Rescue | undefined;
  /** The client's own credentials, to keep out of the record. */
  clientSecrets: readonly string[];
  account: Account;
}

/** What an exchange asks of the world around it. */
export interface ExchangeHost {
  readonly client: Downstream;
  /** Starts an attempt. Any earlier one has been cancelled. */
  send(outgoing: Outgoing): void;
  /** Ends the attempt in progress, if it has not ended. Nothing more is heard of it. */
  cancel(): void;
  /** Asks for a `tick` no later than this. */
  wakeAt(time: number): void;
  /** This upstream's answer is the one that the client gets. */
  served(upstream: Upstream, responseId: string | undefined): void;
  /** The answer that the client knows as `shownId` is whole only at this upstream, under `storedId`. */
  joined(upstream: Upstream, shownId: string, storedId: string): void;
  sentHeartbeat(): void;
  ended(record: ExchangeRecord): void;
}

/** A tail this small is not what filled the ledger, however large the request that its stream came from. */
const SMALL_TAIL = 64 * 1024;

const NO_FINISH =
  'the upstream sent its end marker with no finish reason; if it never sends one, set finish_reason: optional for it';

/**
 * One client request from start to end; every transition is in this file.
 *
 *     holding --> waiting --> flowing --> ended
 *
 * `holding`: nothing has been sent. `waiting`: the 200 and heartbeats have, but no output. Until `flowing`, a failed
 * attempt is replaced unseen. It does no I/O and owns no timer: each input brings the time with it.
 */
export class Exchange {
  private phase: Phase = 'holding';
  private readonly plan: ExchangePlan;
  private readonly host: ExchangeHost;
  private readonly journal: Journal;
  private readonly response: ClientResponse;
  /** The protocol of this exchange's events. Only a generation's are known. */
  private readonly wire: Wire;

  private attempt: Attempt | undefined;
  private nextTry: Try | undefined;
  private answer: AnswerStream | undefined;
  private rescue: Rescue | undefined;
  private expectation: Expectation | undefined;
  private requestBytes: number;

  private firstFailure: Failure | undefined;
  /** What cut the answer. Whatever else fails afterwards, this is what the client is told. */
  private cut: { failure: Failure; secrets: readonly string[] } | undefined;
  private retriedBlank = false;
  private sawEmptyStream = false;
  private blockedSince: number | undefined;

  constructor(plan: ExchangePlan, host: ExchangeHost, now: number) {
    this.plan = plan;
    this.host = host;
    this.journal = new Journal(plan.identity, plan.clientSecrets, now);
    this.response = new ClientResponse(plan, host.client, this.journal.record, now);
    this.wire = plan.call.kind === 'compute' ? WIRES.opaque : plan.call.wire;
    this.rescue = plan.rescue;
    this.requestBytes = sizeOf(plan.call.bytes ?? []);
  }

  // What the world tells the exchange.

  start(now: number): void {
    this.begin(this.plan.route.first(now), now);
  }

  upstreamConnected(): void {
    if (this.attempt) this.attempt.connected = true;
  }

  /** While the client's upload is still going up, the upstream's silence is no fault. */
  uploadMoved(now: number): void {
    if (this.attempt) this.attempt.lastByteAt = this.attempt.lastOutputAt = now;
  }

  upstreamHead(status: number, headers: HeaderMap, now: number): void {
    const { attempt } = this;
    if (!attempt) return;
    attempt.noteHead(status, headers, now);
    const kind = (attempt.body.kind = kindByHead(this.plan.call, attempt.upstream, status, headers));
    if (kind === 'relayed') this.relay(attempt, now);
    else if (kind === 'error') attempt.body.holdUntil = now + attempt.upstream.timeouts.finish;
    else if (kind === 'events' && !this.wire.generation) this.flow(attempt, this.answerFor(attempt), now);
    this.schedule();
  }

  upstreamData(chunk: Buffer, now: number): void {
    const { attempt } = this;
    if (!attempt) return;
    // Bytes after a long silence start the stall clock, which may be due before the next tick.
    const startsStall = attempt.lastByteAt <= attempt.lastOutputAt;
    const { kind } = attempt.body;
    attempt.noteBytes(chunk, now);
    if (kind === 'events') this.readEvents(attempt, chunk.toString('latin1'), now);
    else if (kind === 'relayed') this.relayBytes(attempt, chunk, now);
    else this.hold(attempt, chunk.toString('latin1'), now);
    if (startsStall && attempt.lastOutputAt < now) this.schedule();
    this.account(now);
  }

  upstreamEnd(now: number): void {
    const { attempt } = this;
    if (!attempt) return;
    if (attempt.body.kind === 'events') this.endEvents(attempt, undefined, now);
    else if (attempt.body.kind === 'relayed') this.endRelayed(attempt, now);
    else this.judgeHeld(attempt, now);
  }

  /** The connection failed. `detail` names the fault and holds no address or key. */
  upstreamFailed(cause: 'unreachable' | 'stale_connection', detail: string, now: number): void {
    const { attempt } = this;
    if (!attempt) return;
    // A 304 is whole at its headers, even if they give the length of the body that it stands for.
    if (attempt.status === 304) return this.upstreamEnd(now);
    const failure =
      attempt.status === undefined
        ? this.found(cause, `no answer from the upstream (${detail})`)
        : this.found('disconnect', `the upstream's connection broke before the answer was whole (${detail})`);
    this.interrupt(attempt, failure, now);
  }

  clientGone(now: number): void {
    if (this.phase === 'ended') return;
    if (this.answer?.error) return this.endWithUpstreamError(now);
    if (this.isWhole) return this.complete(now);
    if (this.attempt && this.blockedSince === undefined) this.plan.route.noteDeparture(this.attempt.lastByteAt, now);
    this.closeAttempt('client_gone', undefined, now);
    this.host.client.abort();
    this.end('client_gone', now);
  }

  clientBlocked(now: number): void {
    this.blockedSince ??= now;
  }

  clientDrained(now: number): void {
    if (this.blockedSince === undefined) return;
    this.attempt?.excuse(this.blockedSince, now);
    this.blockedSince = undefined;
    this.response.lastWriteAt = now;
    this.schedule();
  }

  tick(now: number): void {
    if (this.phase === 'ended' || this.blockedSince !== undefined) return;
    if (this.nextTry && this.nextTry.at <= now) this.begin(this.nextTry, now);
    else if (this.attempt) this.checkClocks(this.attempt, now);
    if (this.response.heartbeatDue(this.phase, this.answer) <= now) this.heartbeat(now);
    this.schedule();
  }

  /** Ends the exchange for a reason of the gateway's own. */
  stop(cause: 'shutdown' | 'internal', detail: string, now: number): void {
    if (this.phase !== 'ended') this.fail(foundFailure(cause, detail), now);
  }

  /** Gives the record and nothing else, for when even `stop` has failed. */
  abandon(now: number): void {
    this.attempt = this.answer = undefined;
    this.endFailed(foundFailure('internal', 'the exchange was abandoned'), now);
  }

  describe(now: number): LiveExchange {
    const upstream = this.attempt?.upstream.name ?? null;
    const age = Math.round(now - this.journal.startedAt);
    return { ...this.plan.identity, phase: this.phase, upstream, age_ms: age, chars: this.answer?.text.chars ?? 0 };
  }

  // Attempts.

  private begin({ upstream, at, fresh }: Try, now: number): void {
    this.nextTry = at > now ? { upstream, at, fresh } : undefined;
    if (this.nextTry) return this.schedule();

    const { call, settings, preferences, route } = this.plan;
    const joins = this.cut !== undefined || this.rescue?.fromLast;
    const rest = joins ? this.rescue?.ask(upstream, this.answer) : undefined;
    if (joins && !rest) return this.giveUp(foundFailure('bad_seam', 'this conversation cannot be continued'), now);

    const unstreamed = upstream.stream === 'never' || (upstream.stream === 'fallback' && this.sawEmptyStream);
    const body = rest?.body ?? call.body;
    const outgoing = outgoingFor(call, { upstream, fresh, body, withoutStreaming: unstreamed && !call.background });
    const upstreamBody = new UpstreamBody(call, settings);
    const attempt = new Attempt(upstream, upstreamBody, outgoing.hideUsage, preferences.idleTimeout, now);
    attempt.joiner = rest?.joiner;
    if (rest) this.answer?.restart(upstream.finishReason === 'optional', outgoing.hideUsage);
    attempt.racing = upstream.timeouts.firstOutput < Infinity && this.phase !== 'flowing' && route.hasAlternative(now);
    if (settings.log.samples) attempt.sample = '';
    this.attempt = attempt;
    this.schedule();
    this.host.send(outgoing);
  }

  /** The attempt in progress has no connection yet, so all of the request is still here. */
  private get isUnsent(): boolean {
    return this.attempt?.connected === false;
  }

  private checkClocks(attempt: Attempt, now: number): void {
    if (attempt.finishBy <= now) {
      return this.endEvents(attempt, undefined, now);
    }
    if (attempt.body.holdUntil <= now) return this.stopHolding(attempt, now);
    attempt.racing &&= this.plan.route.hasAlternative(now);
    const timeout = attempt.timedOut(now);
    if (timeout) this.interrupt(attempt, timeout, now);
  }

  /** The body will not reach its end. What has come may settle the matter all the same. */
  private interrupt(attempt: Attempt, failure: Failure, now: number): void {
    if (attempt.body.kind === 'events') this.endEvents(attempt, failure, now);
    else if (attempt.body.kind === 'error') this.judgeHeld(attempt, now);
    else this.fail(failure, now);
  }

  private noteOutput(attempt: Attempt, now: number): void {
    attempt.lastOutputAt = now;
    if (attempt.gaveOutput) return;
    attempt.gaveOutput = true;
    attempt.racing = false;
    this.journal.noteOutput(now);
    this.plan.route.noteOutput(attempt.startedAt, now);
  }

  private closeAttempt(outcome: Outcome, failure: Failure | undefined, now: number): void {
    const { attempt } = this;
    this.nextTry = undefined;
    if (!attempt) return;
    this.attempt = undefined;
    this.host.cancel();
    if (this.blockedSince !== undefined) attempt.excuse(this.blockedSince, now);
    this.journal.noteAttempt(attempt, outcome, failure, now);
    if (failure) this.plan.route.noteFailure(failure, now);
    else if (outcome === 'complete') this.plan.route.noteSuccess(now);
  }

  // Event streams.

  private answerFor({ upstream, hideUsage }: Attempt): AnswerStream {
    const { call, settings } = this.plan;
    return (this.answer ??= new AnswerStream({
      wire: this.wire,
      choices: call.choices,
      finishOptional: upstream.finishReason === 'optional',
      maxEventBytes: settings.limits.event,
      secrets: upstream.secrets,
      hideUsage,
      opensAtOnce: call.background,
      observer: this.rescue,
    }));
  }

  private readEvents(attempt: Attempt, bytes: ByteString, now: number): void {
    const answer = this.answerFor(attempt);
    const { joiner } = attempt;
    if (!joiner) {
      answer.push(bytes);
      return this.advance(attempt, answer, now);
    }
    const { outputs } = joiner;
    answer.pushJoined(joiner.feed(bytes));
    if (joiner.outputs > outputs) attempt.lastOutputAt = now;
    this.advance(attempt, answer, now);
    if (this.attempt !== attempt) return;
    if (joiner.failure) this.fail(joiner.failure, now);
    else if (joiner.heldBytes > this.plan.settings.limits.event) this.decide('too_large', attempt, answer, now);
  }

  private advance(attempt: Attempt, answer: AnswerStream, now: number): void {
    const { outputs, dataEvents } = answer;
    for (let sign = answer.advance(); sign; sign = answer.advance()) {
      if (answer.opened && answer.outputs > outputs) this.noteOutput(attempt, now);
      this.decide(sign, attempt, answer, now);
      if (this.attempt !== attempt) return;
    }
    const { finished, closing, responseId } = answer.reader;
    if (!answer.error && !(finished && closing)) attempt.finishBy = Infinity;
    else if (attempt.finishBy === Infinity) this.awaitEnd(attempt, now);
    if (finished) this.noteJoin(attempt, responseId);
    if (!answer.opened) return closing && answer.endMarker ? this.endWhole(attempt, answer, now) : undefined;
    if (answer.outputs > outputs) this.noteOutput(attempt, now);
    this.response.writeEvents(answer.take(), answer.dataEvents > dataEvents, now);
  }

  private decide(sign: Sign, attempt: Attempt, answer: AnswerStream, now: number): void {
    switch (sign) {
      case 'opened':
        return this.flow(attempt, answer, now);
      case 'error': {
        if (!answer.error) return;
        const failure = judgeErrorEvent(attempt.upstream, answer.error);
        if (!answer.opened) return this.fail(failure, now);
        if (answer.canWithholdError && this.continueAfter(failure, answer, now)) return;
        answer.releaseError(attempt.upstream.secrets);
        return this.awaitEnd(attempt, now);
      }
      case 'early_marker':
        return this.fail(
          this.found('no_finish', answer.outputs > 0 ? NO_FINISH : 'the stream ended with no output'),
          now,
        );
      case 'too_large':
        return this.fail(
          this.found('too_large', 'an event, or what came before any output, exceeds limits.event'),
          now,
        );
    }
  }

  private noteJoin({ upstream, joiner }: Attempt, shownId: string | undefined): void {
    const storedId = joiner?.responseId;
    if (shownId && storedId && storedId !== shownId) this.host.joined(upstream, shownId, storedId);
  }

  /** Usage, a marker or an error may still follow a finish or an error, but not for ever. */
  private awaitEnd(attempt: Attempt, now: number): void {
    attempt.finishBy = now + attempt.upstream.timeouts.finish;
    this.schedule();
  }

  private flow(attempt: Attempt, answer: AnswerStream, now: number): void {
    answer.opened = true;
    this.response.startEvents(attempt);
    attempt.headers = {};
    this.enterFlowing(attempt, answer.reader.responseId, now);
  }

  /** No more events will come; `failure` says why, unless the body ended properly. */
  private endEvents(attempt: Attempt, failure: Failure | undefined, now: number): void {
    const answer = this.answerFor(attempt);
    if (!this.wire.generation) {
      if (failure) return this.fail(failure, now);
      if (!answer.opened) this.flow(attempt, answer, now);
      this.response.writeEvents(answer.take() + answer.takeTail(), true, now);
      return this.complete(now);
    }
    answer.closeTail();
    this.readEvents(attempt, attempt.joiner?.closeTail() ?? '', now);
    if (this.attempt !== attempt) return;
    const { finished, provisional, closing } = answer.reader;
    const isCut = answer.droppedTail ? !closing : provisional && failure !== undefined;
    if (finished && !isCut && !answer.error) return this.endWhole(attempt, answer, now);
    answer.isCut = true;
    const what = answer.opened ? 'before the answer was finished' : 'with no output';
    this.fail(failure ?? this.found('disconnect', `the upstream closed the stream ${what}`), now);
  }

  private endWhole(attempt: Attempt, answer: AnswerStream, now: number): void {
    if (!answer.opened && answer.reader.stoppedNormally && this.retryBlank(now)) return;
    if (!answer.opened) this.flow(attempt, answer, now);
    this.complete(now);
  }

  // Other bodies.

  private hold(attempt: Attempt, bytes: ByteString, now: number): void {
    const { body } = attempt;
    body.hold(bytes, this.response.takesEvents, now);
    if (body.kind === 'events') return this.readEvents(attempt, body.take(), now);
    if (body.kind === 'relayed') return this.relay(attempt, now);
    if (body.kind === 'json') {
      attempt.lastOutputAt = now;
      attempt.racing = false;
    }
    if (body.isTooLongToHold) this.stopHolding(attempt, now);
    else this.schedule();
  }

  /** A body has been held for as long, or has grown as large, as it may. */
  private stopHolding(attempt: Attempt, now: number): void {
    const { body, upstream } = attempt;
    // An error too long to hold is passed on as it comes, unless it could quote a secret of ours.
    const passable = this.phase === 'holding' && body.isTooLongToHold && upstream.secrets.length === 0;
    if (body.kind === 'error' && passable) return this.relay(attempt, now);
    if (body.kind === 'error' || body.kind === 'page') return this.judgeHeld(attempt, now);
    if (this.plan.call.stream) return this.fail(this.found('too_large', 'the answer exceeds limits.event'), now);
    if (body.kind === 'json') return this.relay(attempt, now);
    if (!body.isBlank) return this.judgeHeld(attempt, now);
    // Some providers keep a queued request alive with white space. It commits us to no answer.
    if (this.phase === 'holding') this.commit(now);
    this.response.keepAlive(body.take(), now);
  }

  private relay(attempt: Attempt, now: number): void {
    const held = attempt.body.take();
    attempt.body.kind = 'relayed';
    this.response.startRelayed(attempt);
    this.enterFlowing(attempt, undefined, now);
    if (held !== '') this.relayBytes(attempt, Buffer.from(held, 'latin1'), now);
  }

  private relayBytes(attempt: Attempt, chunk: Buffer, now: number): void {
    attempt.lastOutputAt = now;
    attempt.body.noteRelayed(chunk);
    this.response.writeBytes(chunk, now);
  }

  private endRelayed(attempt: Attempt, now: number): void {
    if ((attempt.status ?? 200) >= 400) {
      const failure = judgeErrorResponse(attempt, '');
      this.closeAttempt(failure.outcome, failure, now);
      this.host.client.end();
      return this.endFailed(failure, now);
    }
    if (attempt.body.endsInsideJson) {
      return this.fail(this.found('disconnect', 'the upstream closed the connection inside its JSON answer'), now);
    }
    this.complete(now);
  }

  private judgeHeld(attempt: Attempt, now: number): void {
    const bytes = attempt.body.take();
    if (attempt.body.kind === 'error') return this.fail(judgeErrorResponse(attempt, bytes), now);
    if (!isModelCall(this.plan.call) && !this.plan.call.stream) {
      this.noteOutput(attempt, now);
      this.closeAttempt('complete', undefined, now);
      this.response.endWithBody(attempt, hideSecretsInError(bytes, attempt.upstream), now);
      return this.end('complete', now);
    }
    const judged = judgeWholeBody(this.plan.call, attempt, bytes);
    if ('cause' in judged) return this.fail(judged, now);
    if (this.plan.call.stream) return this.render(attempt, judged, now);
    if (judged.summary?.blank && this.retryBlank(now)) return;

    this.noteOutput(attempt, now);
    this.host.served(attempt.upstream, judged.summary?.id);
    if (judged.summary) this.journal.noteWhole(judged.summary);
    this.closeAttempt('complete', undefined, now);
    this.response.endWithBody(attempt, judged.isAnswer ? bytes : redact(bytes, attempt.upstream.secrets), now);
    this.end('complete', now);
  }

  /** A whole JSON answer to a stream request goes out as the events that it would have been. */
  private render(attempt: Attempt, { json, summary }: WholeAnswer, now: number): void {
    const events = summary && this.wire.generation?.render(json);
    if (!events) return this.fail(this.found('bad_body', 'the upstream answered 200 with JSON that is no answer'), now);
    attempt.body.kind = 'events';
    this.readEvents(attempt, events.join(''), now);
    if (this.attempt === attempt) this.endEvents(attempt, undefined, now);
  }

  // Leaving `holding` and `waiting`.

  /** Sends the 200 with no output yet. An upstream's headers go with it only if no other can replace that upstream. */
  private commit(now: number): void {
    this.response.startEmpty(this.plan.route.hasAlternative(now, this.isUnsent) ? undefined : this.attempt);
    this.response.lastWriteAt = now;
    this.phase = 'waiting';
  }

  private enterFlowing(attempt: Attempt, responseId: string | undefined, now: number): void {
    this.phase = 'flowing';
    this.response.lastWriteAt = now;
    this.noteOutput(attempt, now);
    this.host.served(attempt.upstream, responseId);
    this.expected();
    if (!this.rescue) this.dropRescue();
    this.schedule();
  }

  private heartbeat(now: number): void {
    if (this.phase === 'holding') this.commit(now);
    if (this.plan.settings.heartbeat === Infinity) return;
    this.response.heartbeat(this.answer, now);
    this.host.sentHeartbeat();
  }

  // Endings.

  private get isWhole(): boolean {
    return this.answer !== undefined && this.answer.opened && this.answer.isWhole;
  }

  private found(cause: FoundCause, detail: string): Failure {
    return foundFailure(cause, detail, this.phase === 'flowing');
  }

  /** The attempt in progress, if there is one, can give no more. */
  private fail(failure: Failure, now: number): void {
    const { answer } = this;
    if (this.phase !== 'flowing') return this.replace(failure, undefined, now);
    if (answer?.error) return this.endWithUpstreamError(now);
    if (this.isWhole && failure.cause !== 'error_event') return this.complete(now);
    if (answer && this.continueAfter(failure, answer, now)) return;
    this.closeAttempt(failure.outcome, failure, now);
    this.giveUp(failure, now);
  }

  /** Before output, a failed attempt gives way to the next, if the route has one. */
  private replace(failure: Failure, chosen: Try | undefined, now: number): void {
    const { isUnsent } = this;
    this.closeAttempt(failure.outcome, failure, now);
    this.answer = undefined;
    this.rescue?.reset();
    this.sawEmptyStream ||= wasEmptyStream(failure.cause);
    const next = chosen ?? this.plan.route.retry(failure, now, isUnsent);
    if (next) {
      if (failure.cause !== 'stale_connection' && failure.cause !== 'blank') this.firstFailure ??= failure;
      return this.begin(next, now);
    }
    // A backup's refusal is about the backup. What the client needs to hear is why its request went there.
    const { record } = this.journal;
    const first = record.attempts[0]?.upstream ?? null;
    const refused = failure.stated !== undefined && failure.retry !== 'anywhere';
    if (!refused || !this.firstFailure || first === record.upstream) return this.giveUp(failure, now);
    record.upstream = first;
    this.giveUp(this.firstFailure, now);
  }

  private retryBlank(now: number): boolean {
    if (this.retriedBlank || !this.plan.settings.retry.blank) return false;
    const failure = foundFailure('blank', 'the model stopped with no output');
    const next = this.plan.route.retry(failure, now);
    if (!next) return false;
    this.retriedBlank = true;
    this.replace(failure, next, now);
    return true;
  }

  private continueAfter(failure: Failure, answer: AnswerStream, now: number): boolean {
    if (!this.rescue?.accepts(failure, answer, progressOf(answer, this.expected()))) return false;
    this.cut ??= { failure, secrets: this.attempt?.upstream.secrets ?? [] };
    this.closeAttempt(failure.outcome, failure, now);
    this.response.writeEvents(answer.take(), true, now);
    this.begin(this.plan.route.continuation(now), now);
    return true;
  }

  private endWithUpstreamError(now: number): void {
    const { attempt, answer } = this;
    if (!attempt || !answer?.error) return;
    const failure = judgeErrorEvent(attempt.upstream, answer.error);
    this.closeAttempt(failure.outcome, failure, now);
    this.giveUp(failure, now);
  }

  /** Tells the client of a failure in the best way that is still open. */
  private giveUp(last: Failure, now: number): void {
    const { response } = this;
    const failure = last.cause === 'shutdown' ? last : (this.cut?.failure ?? last);
    if (this.phase === 'holding') {
      response.respondWithFailure(failure);
    } else if (!response.sendsEvents || !this.wire.generation) {
      this.host.client.abort();
    } else {
      if (failure === this.cut?.failure) this.answer?.releaseError(this.cut.secrets);
      const answer = this.answer ?? AnswerStream.empty(this.wire);
      response.endEvents(answer, answer.opened ? this.cutError(failure, answer) : failure.error, now);
    }
    this.endFailed(failure, now);
  }

  private cutError({ error, stated }: Failure, answer: AnswerStream): ApiError {
    const told = stated && !answer.raised ? gatewayError('upstream_failed', stated.message) : error;
    const { request_id } = this.plan.identity;
    return { ...told, fields: { ...told.fields, request_id, ...reportCut(answer, this.expected()) } };
  }

  private complete(now: number): void {
    this.closeAttempt('complete', undefined, now);
    if (this.answer) this.response.endEvents(this.answer, undefined, now);
    else this.host.client.end();
    this.end('complete', now);
  }

  private endFailed(failure: Failure, now: number): void {
    const { answer } = this;
    const cut = answer?.opened && this.wire.generation ? reportCut(answer, this.expected()) : undefined;
    this.journal.noteFailure(failure, cut);
    this.end(failure.outcome, now);
  }

  /** The one way out. */
  private end(outcome: Outcome, now: number): void {
    this.phase = 'ended';
    if (this.answer) this.journal.noteStream(this.answer);
    this.plan.account.hold(0);
    this.host.ended(this.journal.close(outcome, this.response.lastWriteAt, now));
  }

  // Housekeeping.

  private expected(): Expectation {
    const { call, preferences, settings } = this.plan;
    return (this.expectation ??= expectationOf(call, preferences.expectedTokens, settings.continue.expectedTokens));
  }

  /** Nothing will be asked again, so neither the request nor the answer's text need be kept. */
  private dropRescue(): void {
    const { call } = this.plan;
    this.answer?.dropObserver();
    this.rescue = this.plan.rescue = call.bytes = call.body = undefined;
    this.requestBytes = 0;
  }

  private account(now: number): void {
    const { attempt, answer } = this;
    if (!attempt) return;
    if (answer?.opened && this.rescue?.isSpent(answer, progressOf(answer, this.expected()))) this.dropRescue();
    const { rescue } = this;
    const incoming = attempt.body.heldBytes + (attempt.joiner?.heldBytes ?? 0) + (answer?.heldBytes ?? 0);
    if (this.plan.account.hold(this.requestBytes + incoming + (rescue?.heldBytes ?? 0))) return;
    // The chance to continue is not worth the stream itself.
    if (rescue && answer?.opened) {
      this.dropRescue();
      return this.account(now);
    }
    if (incoming + (rescue?.heldBytes ?? 0) <= SMALL_TAIL) return;
    this.fail(foundFailure('overloaded', 'the gateway holds as many bytes as limits.buffered allows'), now);
  }

  private schedule(): void {
    if (this.phase === 'ended') return;
    const heartbeatDue = this.response.heartbeatDue(this.phase, this.answer);
    this.host.wakeAt(Math.min(heartbeatDue, this.nextTry?.at ?? Infinity, this.attempt?.deadline ?? Infinity));
  }
}
