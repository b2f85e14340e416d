import type { Joiner } from '../continue/joiner.ts';
import type { Transcript } from '../continue/transcript.ts';
import { asByteString, type ByteString } from '../core/bytes.ts';
import { foundFailure, type ConnectionFault, type Failure, type FoundCause } from '../core/failure.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import type { Phase } from '../core/observer.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import { needsEvents, tokenLimitOf, wireOfEvents, type Call } from '../wires/call.ts';
import type { Quirks } from '../wires/clients.ts';
import { AnswerStream, type AnswerSource, type Stop } from './answer-stream.ts';
import { kindByHead, UpstreamBody } from './body.ts';
import { Clocks } from './clocks.ts';
import { Folder } from './fold.ts';
import {
  INSIDE_CALL,
  judgeErrorEvent,
  judgeErrorResponse,
  judgeWholeBody,
  summariseRelayed,
  type Verdict,
} from './judge.ts';
import type { Outgoing } from './outgoing.ts';

export interface AttemptPlan {
  call: Call;
  settings: Settings;
  outgoing: Outgoing;
  quirks: Quirks;
  /** The client's own limit on silence. */
  idleLimit: number;
  /** What the client has been promised so far. */
  client: { readonly phase: Phase; readonly takesEvents: boolean };
  transcript: Transcript | undefined;
  /** Both are present when this attempt continues a cut answer. With `from-last` there is only a joiner. */
  answer: AnswerStream | undefined;
  joiner: Joiner | undefined;
}

/** More is kept than is logged, so that a key at the sample's end is still whole when it is redacted. */
const SAMPLE_BYTES = 4096;
const RENDERED_PER_TURN = 128 * 1024;
const REQUEST_ID_HEADERS = ['x-request-id', 'request-id', 'apim-request-id', 'x-amzn-requestid'];
const IF_NEVER = 'if it never sends one, set finish_reason: optional for it';
const NO_FINISH = `the upstream sent its end marker with no finish reason; ${IF_NEVER}`;
const NO_LAST_EVENT = 'the upstream closed the stream before its last event';
const TOO_WIDE = 'a JSON answer to a stream request has over 1 MiB beside its long strings';
const LOOPS = {
  white_space: "a tool call's arguments go on in white space",
  repeat: 'the answer repeats one passage (limits.repeat)',
};

/**
 * One call to one upstream. It is told what the network and the clock do. In return it has bytes for the client, and
 * in the end one verdict. It decides nothing about other attempts, and does no I/O.
 */
export class Attempt {
  readonly upstream: Upstream;
  readonly clocks: Clocks;
  readonly body: UpstreamBody;
  readonly joiner: Joiner | undefined;
  readonly folding: Outgoing['folding'];
  status: number | undefined;
  /** Emptied once a stream's have been sent on, since it may stay open for long. */
  headers: HeaderMap = {};
  requestId: string | undefined;
  /** The body's start, under `log.samples`. */
  sample: ByteString | undefined;
  /** Present once the body is known to be events. */
  answer: AnswerStream | undefined;
  /** The latest bytes of a body that is passed on unread. Whoever sends them clears this. */
  relayed: Buffer | undefined;
  /** White space with which the upstream keeps a queued request alive. Whoever sends it clears this. */
  padding: ByteString | undefined;
  gaveOutput = false;
  verdict: Verdict | undefined;
  /** The verdict is an error event that has not gone to the client, and the upstream may send more behind it. */
  stoppedAtError = false;
  private readonly call: Call;
  private readonly settings: Settings;
  private readonly client: AttemptPlan['client'];
  private readonly quirks: Quirks;
  private readonly source: AnswerSource;
  /** Kept only until the answer takes it, so that the answer can free its text. */
  private transcript: Transcript | undefined;
  private readonly folder: Folder | undefined;
  /** The events of a JSON answer that are still to be read. */
  private rendered: Iterator<ByteString, void> | undefined;
  private bodyOver = false;
  /** Reading stopped at a limit. */
  private stoppedEarly = false;

  constructor(plan: AttemptPlan, now: number) {
    const { upstream, hideUsage } = plan.outgoing;
    this.upstream = upstream;
    this.call = plan.call;
    this.settings = plan.settings;
    this.client = plan.client;
    this.quirks = plan.quirks;
    this.transcript = plan.answer ? undefined : plan.transcript;
    this.joiner = plan.joiner;
    this.folding = plan.outgoing.folding;
    this.clocks = new Clocks(upstream.timeouts, plan.idleLimit, now);
    this.body = new UpstreamBody(plan.call, plan.settings);
    const { secrets, rules } = upstream;
    this.source = { finishOptional: upstream.finishReason === 'optional', secrets, rules, hideUsage };
    this.folder = this.folding && new Folder(plan.call.wire, { ...this.source, ...this.folding });
    this.answer = plan.answer;
    this.answer?.restart(this.source);
    if (plan.settings.log.samples) this.sample = '';
  }

  /** The preamble is over, so what the attempt has can go to the client. */
  get isOpen(): boolean {
    return this.answer ? this.answer.opened : this.body.kind === 'relayed';
  }

  get deadline(): number {
    return this.rendered ? this.clocks.lastByteAt : Math.min(this.body.holdUntil, this.clocks.deadline);
  }

  get heldBytes(): number {
    const { body, joiner, answer, folder } = this;
    const events = (joiner?.heldBytes ?? 0) + (answer?.heldBytes ?? 0);
    return body.heldBytes + events + (folder?.heldBytes ?? 0);
  }

  head(status: number, headers: HeaderMap, now: number): void {
    const { body } = this;
    this.status = status;
    this.headers = headers;
    this.clocks.lastByteAt = now;
    for (const name of REQUEST_ID_HEADERS) this.requestId ??= headerValue(headers, name);
    body.kind = kindByHead(this.call, this.upstream, status, headers);
    if (body.kind === 'error') body.holdUntil = now + this.upstream.timeouts.finish;
    if (body.kind === 'relayed') body.beginRelaying(status, headers, this.upstream.secrets);
    if (body.kind === 'events') this.answerStream().opened = true;
    if (body.kind === 'events' || body.kind === 'relayed') this.noteOutput(now);
  }

  read(chunk: Buffer | ByteString, now: number): void {
    const { kind } = this.body;
    this.clocks.noteBytes(now);
    if (this.sample !== undefined && this.sample.length < SAMPLE_BYTES) {
      this.sample += asByteString(chunk).slice(0, SAMPLE_BYTES);
    }
    if (kind === 'events') this.readEvents(asByteString(chunk), now);
    else if (kind === 'relayed') this.relay(typeof chunk === 'string' ? Buffer.from(chunk, 'latin1') : chunk, now);
    else this.hold(asByteString(chunk), now);
  }

  /** The body has ended properly. */
  end(now: number): void {
    if (this.body.kind === 'events') this.endEvents(undefined, now);
    else if (this.body.kind !== 'relayed') this.judgeHeld(now);
    else if ((this.status ?? 200) >= 400) this.verdict = judgeErrorResponse(this, '');
    else this.endRelayed();
  }

  /** The connection failed. `detail` names the fault and holds no address or key. */
  broke(cause: ConnectionFault, detail: string, now: number): void {
    // A 304 is whole at its headers, even if they give the length of the body that it stands for.
    if (this.status === 304) return this.end(now);
    const [found, what]: [FoundCause, string] =
      cause === 'no_resources'
        ? [cause, 'the gateway has run out of sockets or memory']
        : this.status === undefined
          ? [cause, 'no answer from the upstream']
          : ['disconnect', "the upstream's connection broke before the answer was whole"];
    const failure = foundFailure(found, `${what} (${detail})`, this.isOpen);
    this.interrupt(failure, now);
  }

  tick(now: number): void {
    if (this.rendered) return this.readRendered(now);
    if (this.clocks.finishBy <= now) return this.endEvents(undefined, now);
    if (this.body.holdUntil <= now) return this.stopHolding(now);
    const timeout = this.clocks.timedOut(now);
    if (timeout) this.interrupt(timeout, now);
  }

  /** The verdict that the events so far prove, whatever becomes of the rest. */
  provenVerdict(): Verdict | undefined {
    const { answer } = this;
    if (answer?.error) return judgeErrorEvent(this.upstream, answer.error);
    if (!answer?.opened || !answer.reader.finished || answer.reader.provisional) return undefined;
    // What follows a finish may be more of the answer, unless only usage and the end marker can still come.
    const hasUnread = this.stoppedEarly || answer.isInsideEvent;
    return hasUnread && !answer.reader.closing ? undefined : this.wholeStream(answer);
  }

  /** Lets the error event go to the client, with whatever the upstream sends behind it. The verdict waits for that. */
  readPastError(now: number): void {
    this.stoppedAtError = false;
    this.verdict = undefined;
    this.answer?.releaseError();
    this.advance(now);
    if (this.bodyOver) this.verdict = this.provenVerdict();
  }

  /** The body will not reach its end. What has come may settle the matter all the same. */
  private interrupt(failure: Failure, now: number): void {
    if (this.body.kind === 'events') this.endEvents(failure, now);
    else if (this.body.kind === 'error') this.judgeHeld(now);
    else this.verdict = failure;
  }

  private fail(cause: FoundCause, detail: string): void {
    this.verdict = this.provenVerdict() ?? foundFailure(cause, detail, this.isOpen);
  }

  private noteOutput(now: number): void {
    this.gaveOutput = true;
    this.clocks.noteOutput(now);
  }

  // Event streams.

  private answerStream(): AnswerStream {
    const { call, source, transcript } = this;
    this.transcript = undefined;
    return (this.answer ??= new AnswerStream({
      wire: wireOfEvents(call),
      quirks: this.quirks,
      choices: this.folding?.choices ?? call.choices,
      finishOptional: source.finishOptional,
      tokenLimit: tokenLimitOf(call),
      secrets: source.secrets,
      rules: source.rules,
      hideUsage: source.hideUsage,
      maxEventBytes: this.settings.limits.event,
      maxRepeatBytes: this.settings.limits.repeat,
      opensAtOnce: call.background,
      transcript,
    }));
  }

  private readEvents(bytes: ByteString, now: number): void {
    const answer = this.answerStream();
    const { joiner } = this;
    if (!joiner) {
      answer.push(bytes);
      return this.advance(now);
    }
    const { advances } = joiner;
    answer.pushJoined(joiner.feed(bytes));
    if (joiner.advances > advances) this.clocks.noteOutput(now);
    this.advance(now);
    if (this.verdict) return;
    const { failure } = joiner;
    if (failure && 'cause' in failure) this.verdict = this.provenVerdict() ?? failure;
    else if (failure) this.verdict = judgeErrorEvent(this.upstream, failure);
    else if (joiner.heldBytes > this.settings.limits.event) this.stopAt('too_large', answer);
  }

  private advance(now: number): void {
    const answer = this.answerStream();
    const { outputs, advances, opened, reader } = answer;
    const stop = answer.advance();
    const hasAdvanced = this.gaveOutput ? answer.advances > advances : answer.outputs > outputs;
    if (answer.opened && (hasAdvanced || !opened)) this.noteOutput(now);
    this.clocks.isAtWork ||= answer.hasThought;
    if (stop) return this.stopAt(stop, answer);
    if (answer.opened) this.folder?.takeFrom(answer);
    this.clocks.limitsGap = this.gaveOutput && answer.isMidOutput && !reader.finished;
    const isClosing = reader.closing && reader.finished;
    this.clocks.awaitEnd(isClosing || (reader.closing && reader.stoppedInsideCall) || answer.error !== undefined, now);
    // An answer with no output waits for its verdict, and its end marker is the last thing to wait for.
    if (isClosing && !answer.opened && reader.endMarker) this.verdict = this.wholeStream(answer);
  }

  private stopAt(stop: Stop, answer: AnswerStream): void {
    this.stoppedEarly = stop === 'too_large' || stop === 'loop';
    if (stop === 'loop') return this.fail(stop, LOOPS[answer.loop ?? 'repeat']);
    if (stop === 'too_large') return this.fail(stop, 'an event, or what came before any output, exceeds limits.event');
    this.stoppedAtError = stop === 'error';
    if (answer.reader.stoppedInsideCall) return this.fail('unfinished_call', INSIDE_CALL);
    this.fail('no_finish', answer.outputs > 0 ? NO_FINISH : 'the stream ended with no output');
  }

  /** No more events will come; `failure` says why, unless the body ended properly. */
  private endEvents(failure: Failure | undefined, now: number): void {
    const answer = this.answerStream();
    this.bodyOver = true;
    if (!wireOfEvents(this.call).generation) {
      if (!failure && (!answer.passTail() || answer.reader.awaitsLast)) return this.fail('disconnect', NO_LAST_EVENT);
      this.verdict = failure ?? this.wholeStream(answer);
      return;
    }
    const dropped = (this.joiner ?? answer).closeTail();
    const isClean = !failure && !dropped;
    this.readEvents('', now);
    if (isClean && this.joiner && !this.verdict) {
      answer.pushJoined(this.joiner.endCleanly());
      this.readEvents('', now);
    }
    if (answer.error) this.verdict = this.provenVerdict();
    if (this.verdict) return;
    const { reader } = answer;
    if (isClean) reader.noteCleanEnd?.();
    const isCut = !reader.finished || (dropped === 'data' ? !reader.closing : reader.provisional && !isClean);
    this.verdict = isCut ? (failure ?? this.endedEarly(answer, isClean)) : this.wholeStream(answer);
  }

  private endedEarly({ reader, opened }: AnswerStream, isClean: boolean): Failure {
    if (reader.stoppedInsideCall) return foundFailure('unfinished_call', INSIDE_CALL, opened);
    if (!opened) return foundFailure('disconnect', 'the upstream closed the stream with no output');
    const mayLackFinish = isClean && reader.mayEndUnmarked && !reader.hasFinish && !this.source.finishOptional;
    const when = mayLackFinish ? `with no finish reason; ${IF_NEVER}` : 'before the answer was finished';
    return foundFailure('disconnect', `the upstream closed the stream ${when}`, true);
  }

  private wholeStream(answer: AnswerStream): Verdict {
    if (!this.folder) return { outcome: 'complete', blank: !answer.opened && answer.reader.stoppedNormally };
    this.headers['content-type'] = 'application/json';
    return this.folder.finish(answer);
  }

  // Other bodies.

  private hold(bytes: ByteString, now: number): void {
    const { body } = this;
    body.hold(bytes, this.client.takesEvents || this.folding !== undefined, now);
    if (body.kind === 'events') return this.readEvents(body.take(), now);
    if (body.kind === 'relayed') return this.relayHeld(now);
    if (body.kind === 'json') this.clocks.noteOutput(now);
    if (body.isTooLongToHold) this.stopHolding(now);
  }

  /** A body has been held for as long, or has grown as large, as it may. */
  private stopHolding(now: number): void {
    const { body } = this;
    // An error too long to hold is passed on as it comes, unless it could quote a secret of ours.
    const passable = this.client.phase === 'holding' && body.isTooLongToHold && this.upstream.secrets.length === 0;
    if (body.kind === 'error' && passable) this.relayHeld(now);
    else if (body.kind === 'error' || body.kind === 'page') this.judgeHeld(now);
    else if (body.isOverLimit) this.fail('too_large', 'the answer exceeds limits.event');
    else if (needsEvents(this.call)) this.fail('too_large', TOO_WIDE);
    else if (body.kind === 'json') this.relayHeld(now);
    else if (body.isBlank) this.padding = body.take();
    else this.judgeHeld(now);
  }

  private relayHeld(now: number): void {
    this.body.beginRelaying(this.status ?? 200, this.headers, this.upstream.secrets);
    this.relay(Buffer.from(this.body.take(), 'latin1'), now);
  }

  private relay(chunk: Buffer, now: number): void {
    this.noteOutput(now);
    const { relayed } = this.body;
    const bytes = relayed ? chunk.toString('latin1') : '';
    const passed = relayed?.push(bytes) ?? bytes;
    if (passed === bytes) this.relayed = chunk;
    else if (passed) this.relayed = Buffer.from(passed, 'latin1');
  }

  private endRelayed(): void {
    const { relayed } = this.body;
    if (relayed?.isInside && !relayed.isStream)
      return this.fail('disconnect', 'the upstream closed the connection inside its JSON answer');
    if (relayed?.isInside || (relayed?.awaitsLast && !this.source.finishOptional))
      return this.fail('disconnect', NO_LAST_EVENT);
    this.verdict = { outcome: 'complete', blank: false, summary: summariseRelayed(this.call, relayed?.answer) };
  }

  private judgeHeld(now: number): void {
    const { body, call } = this;
    const isLong = body.heldBytes > RENDERED_PER_TURN;
    const judged =
      body.kind === 'error' ? judgeErrorResponse(this, body.take()) : judgeWholeBody(call, this, body.take());
    if (Symbol.iterator in judged) {
      body.kind = 'events';
      this.rendered = body.partsOf(judged, RENDERED_PER_TURN);
      // To parse a long answer is enough work for one turn.
      if (!isLong) this.readRendered(now);
    } else {
      this.verdict = judged;
    }
  }

  private readRendered(now: number): void {
    this.clocks.lastByteAt = now;
    let bytes = '';
    for (let part; bytes.length < RENDERED_PER_TURN && (part = this.rendered?.next().value);) bytes += part;
    this.readEvents(bytes, now);
    if (!this.verdict && bytes.length >= RENDERED_PER_TURN) return;
    this.rendered = undefined;
    if (!this.verdict) this.endEvents(undefined, now);
    this.bodyOver = true;
  }
}
