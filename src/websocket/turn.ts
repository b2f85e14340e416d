import type { Attempt } from '../attempt/attempt.ts';
import type { Outgoing } from '../attempt/outgoing.ts';
import type { Whole } from '../attempt/judge.ts';
import { decodeUtf8, type ByteString } from '../core/bytes.ts';
import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import { foundFailure, type Failure } from '../core/failure.ts';
import type { Observer, Phase } from '../core/observer.ts';
import type { CutReport } from '../core/record.ts';
import { redact } from '../core/secrets.ts';
import type { ExchangePlan, ExchangeSink } from '../exchange/contract.ts';
import { asObject, parseObject, type JsonObject } from '../json/value.ts';
import type { Carrier, UpstreamCall } from '../relay/relay.ts';
import { atEndOfTick } from '../upstream/end-of-tick.ts';
import type { AttemptHandle, Incoming } from '../upstream/transport.ts';
import { endingFor, inBandError } from '../wires/clients.ts';
import { asEvent, errorMessage, isDelta, KEEPALIVE, messagesIn } from './frames.ts';
import { ignore, TEXT, type Peer } from './peer.ts';

/** The connection pauses and closes the upstream, for all of its turns at once. */
const INERT_HANDLE: AttemptHandle = { pause: ignore, resume: ignore, cancel: ignore };
/** Clients stop reading at these, and take the answer for whole. */
const FINISHES: readonly unknown[] = ['response.completed', 'response.incomplete', 'response.done'];
/** How a response ends that its client has stopped. */
const STOPS: readonly unknown[] = ['response.incomplete', 'response.cancelled'];
const REFUSAL = /"response\.(?:steer|inject|interrupt)\.failed"/;

export interface TurnParts {
  plan: ExchangePlan;
  lane: string | undefined;
  client: Peer;
  upstream: Peer;
  observer: Observer;
}

/** One response on a connection, as its exchange sees it: the way to the upstream, and the way to the client. */
export class Turn implements Carrier, ExchangeSink {
  phase: Phase = 'holding';
  readonly takesEvents = true;
  lastWriteAt = performance.now();
  /** Present once the request has gone up. */
  call: UpstreamCall | undefined;
  /** Set if the turn has failed, and the connection can't be used after it. */
  fatal: Failure | undefined;
  /** The client has asked the upstream to stop this response. */
  isInterrupted = false;
  private readonly parts: TurnParts;
  private unread: ByteString = '';
  /** Of the upstream's latest message. Some relays send their JSON as binary. */
  private opcode = TEXT;
  private stop: { sent: ByteString; judged: ByteString } | undefined;
  /** The last message that the client was sent after the upstream's error. */
  private lastOfError: JsonObject | undefined;

  constructor(parts: TurnParts) {
    this.parts = parts;
  }

  get responseId(): string | undefined {
    return this.call?.attempt.answer?.reader.responseId;
  }

  private get hasEnded(): boolean {
    return this.phase === 'ended';
  }

  // The upstream's side.

  send(_incoming: Incoming, { bytes }: Outgoing, call: UpstreamCall): AttemptHandle {
    this.call = call;
    call.connected();
    call.attempt.head(200, {}, performance.now());
    if (bytes) this.parts.upstream.send(TEXT, Buffer.concat(bytes));
    return INERT_HANDLE;
  }

  /** The deltas of one read are judged together, as they are over HTTP. */
  receive(opcode: number, message: ByteString): void {
    if (opcode !== this.opcode) this.flush();
    this.opcode = opcode;
    if (isDelta(message)) {
      if (this.unread === '') atEndOfTick(this);
      this.unread += asEvent(message);
      return;
    }
    // The reader takes the refusal of a client's message for part of the answer, which it never edits.
    const secrets = REFUSAL.test(message) && this.call?.attempt.upstream.secrets;
    if (secrets) this.unread += asEvent(redact(message, secrets));
    else this.unread += asEvent(this.isInterrupted ? this.asJudged(message) : message);
    this.flush();
  }

  /** A stop that the client asked for is no failure. The reader is given a finish that says so, and the client the real one. */
  private asJudged(message: ByteString): ByteString {
    const event = parseObject(message);
    if (!STOPS.includes(event?.type)) return message;
    const { id, usage } = asObject(event?.response) ?? {};
    const response = { id, usage, status: 'incomplete', incomplete_details: { reason: 'stopped_by_client' } };
    this.stop = { sent: message, judged: JSON.stringify({ type: 'response.incomplete', response }) };
    return this.stop.judged;
  }

  flush(): void {
    const { call, unread } = this;
    this.unread = '';
    if (!call || unread === '' || this.hasEnded) return;
    call.data(unread);
    const { answer } = call.attempt;
    if (!answer || this.hasEnded) return;
    // No body ends on a connection: a response is over at its finish or its error.
    if (answer.error || answer.reader.closing) call.bodyEnded();
    // No other attempt can replace this one, and steering needs the response's id, so the preamble does not wait.
    else if (answer.outputs === 0) this.write(answer.take(), performance.now());
  }

  // The client's side.

  /** Other clients get the connection's pings, which Codex does not count as life. */
  get heartbeatDue(): number {
    const { preferences, settings } = this.parts.plan;
    const beats = preferences.quirks.ignoresComments && !this.hasEnded;
    return beats ? this.lastWriteAt + settings.heartbeat : Infinity;
  }

  commit(): void {
    this.phase = 'waiting';
  }

  heartbeat(now: number): void {
    const { plan, observer, client } = this.parts;
    plan.record.heartbeats++;
    observer.heartbeat();
    this.lastWriteAt = now;
    client.send(TEXT, KEEPALIVE);
  }

  forward({ answer }: Attempt, now: number): void {
    this.phase = 'flowing';
    this.parts.plan.record.status = 200;
    this.write(answer?.take() ?? '', now);
  }

  complete({ answer }: Attempt, _verdict: Whole, now: number): void {
    this.write(answer?.close({ error: undefined, notice: undefined, nameErrors: false }) ?? '', now);
    this.phase = 'ended';
  }

  fail(failure: Failure, cut: CutReport | undefined, now: number): void {
    const { plan, client, lane } = this.parts;
    const { record } = plan;
    const { stated } = failure;
    const hasFlowed = this.phase === 'flowing';
    this.phase = 'ended';
    if (!hasFlowed) record.status = failure.error.status;
    if (stated && this.passError(failure.error, now)) return;

    const error = withRequestId(
      stated ? gatewayError('upstream_failed', stated.message) : failure.error,
      record.request_id,
    );
    const fields = { ...error.fields, request_id: record.request_id, ...cut };
    client.send(TEXT, errorMessage({ ...error, fields }, lane));
    // The upstream may still be at work on a request that it has been sent.
    if (this.call) this.fatal = { ...failure, error };
  }

  abort(): void {
    this.fatal = foundFailure('internal', 'the gateway failed; its log has the cause');
    this.phase = 'ended';
  }

  /** Sends the upstream's own error, and says whether that ends the response for this client. */
  private passError(error: ApiError, now: number): boolean {
    const answer = this.call?.attempt.answer;
    if (!answer) return false;
    answer.releaseError();
    this.write(answer.take(), now);
    const { type, status } = this.lastOfError ?? {};
    if (type !== 'error') return type === 'response.failed';
    const { quirks } = this.parts.plan.preferences;
    if (status === undefined && quirks.needsErrorStatus) {
      this.write(answer.close(endingFor(inBandError(error, quirks), undefined, quirks)), now);
    }
    return true;
  }

  private write(events: ByteString, now: number): void {
    if (events === '') return;
    const messages = messagesIn(events);
    if (this.stop && messages.at(-1) === this.stop.judged) messages.splice(-1, 1, this.stop.sent);
    if (this.call?.attempt.answer?.error) {
      this.lastOfError = parseObject(decodeUtf8(messages.at(-1) ?? ''));
      // A client has no later event to read, as it has on HTTP, so a finish that is no success must not reach it.
      if (FINISHES.includes(this.lastOfError?.type)) messages.pop();
    }
    this.lastWriteAt = now;
    this.parts.client.sendAll(this.opcode, messages);
  }
}
