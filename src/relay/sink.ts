import type { AnswerStream } from '../attempt/answer-stream.ts';
import type { Attempt } from '../attempt/attempt.ts';
import type { Whole } from '../attempt/judge.ts';
import type { RelayedBody } from '../attempt/relayed.ts';
import { encodeUtf8, withoutBom, type ByteString } from '../core/bytes.ts';
import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import type { Failure } from '../core/failure.ts';
import { isLabelledSse, type HeaderMap } from '../core/http.ts';
import type { Observer, Phase } from '../core/observer.ts';
import type { CutReport } from '../core/record.ts';
import type { ExchangePlan, ExchangeSink } from '../exchange/contract.ts';
import { wireOfEvents } from '../wires/call.ts';
import { endingFor, heartbeatFor, inBandError } from '../wires/clients.ts';
import type { StreamEnd, Wire } from '../wires/wire.ts';
import type { Downstream } from './client-connection.ts';

const UPSTREAM_HEADER = 'x-streamward-upstream';

/** Everything that one client is sent, in the form that this client needs. When to send it is the exchange's choice. */
export class Sink implements ExchangeSink {
  phase: Phase = 'holding';
  /** When the client was last sent something that resets its own idle timer. */
  lastWriteAt: number;
  private readonly plan: ExchangePlan;
  private readonly client: Downstream;
  private readonly observer: Observer;
  private sendsEvents = false;
  /** The events that are flowing, and how many with data had come at the last write. */
  private answer: AnswerStream | undefined;
  private dataEvents = 0;
  /** The body that is flowing, if it is not events. */
  private relayed: RelayedBody | undefined;
  /** Heartbeats have promised events, and the upstream then gave JSON, which goes out as the data of one. */
  private isJsonEvent = false;
  private body: 'empty' | 'heartbeats' | 'begun' = 'empty';

  constructor(plan: ExchangePlan, client: Downstream, observer: Observer, now: number) {
    this.plan = plan;
    this.client = client;
    this.observer = observer;
    this.lastWriteAt = now;
  }

  get takesEvents(): boolean {
    return this.sendsEvents || this.phase === 'holding';
  }

  get heartbeatDue(): number {
    const { call, settings } = this.plan;
    const { phase } = this;
    const padded = settings.padJson && call.kind === 'generate';
    if (phase === 'holding') return call.stream || padded ? this.lastWriteAt + settings.commitAfter : Infinity;
    const beats = this.sendsEvents
      ? !this.answer?.markerSent && call.proof?.heartbeat !== false
      : padded && phase === 'waiting';
    return beats && phase !== 'ended' ? this.lastWriteAt + settings.heartbeat : Infinity;
  }

  commit(sole: Attempt | undefined, now: number): void {
    const headers = streamHeaders(sole && sole.body.kind !== 'error' ? sole.headers : {});
    this.sendsEvents = this.plan.call.stream;
    if (!this.sendsEvents) headers['content-type'] = 'application/json';
    this.start(200, headers, sole);
    this.phase = 'waiting';
    this.lastWriteAt = now;
  }

  heartbeat(now: number, padding?: ByteString): void {
    const { call, preferences, settings, record } = this.plan;
    if (padding === undefined) {
      if (settings.heartbeat === Infinity) return;
      record.heartbeats++;
      this.observer.heartbeat();
    }
    const bytes = padding ?? (this.sendsEvents ? heartbeatFor(call.wire, preferences.quirks, this.answer?.sawId) : ' ');
    this.lastWriteAt = now;
    this.client.heartbeat(this.body === 'heartbeats' ? withoutBom(bytes) : bytes);
    if (this.body === 'empty') this.body = 'heartbeats';
  }

  forward(attempt: Attempt, now: number): void {
    const { answer, relayed, headers } = attempt;
    if (this.phase !== 'flowing') {
      if (this.phase === 'holding')
        this.start(attempt.status ?? 200, answer ? streamHeaders(headers) : headers, attempt);
      this.phase = 'flowing';
      if (!answer) this.beginJsonEvent(now);
      this.relayed = attempt.body.relayed;
      this.sendsEvents = answer !== undefined;
      this.answer = answer;
      this.lastWriteAt = now;
      if (answer) attempt.headers = {};
    }
    attempt.relayed = undefined;
    if (relayed) return this.writeBytes(relayed, now);
    if (!answer) return;
    const isLife = answer.dataEvents > this.dataEvents || !this.plan.preferences.quirks.ignoresComments;
    this.dataEvents = answer.dataEvents;
    this.writeReady(answer, isLife ? now : this.lastWriteAt);
  }

  complete(attempt: Attempt, { held }: Whole, now: number): void {
    const { phase, answer } = this;
    this.phase = 'ended';
    if (held && phase === 'holding') return this.respond(attempt.status ?? 200, attempt.headers, held.bytes);
    if (held) {
      this.beginJsonEvent(now);
      this.writeBytes(Buffer.from(held.bytes, 'latin1'), now);
    } else if (answer) this.writeEvents(answer.close(this.ending(undefined)), now);
    if (this.isJsonEvent) this.writeEvents('\n\n', now);
    this.client.end();
  }

  fail(found: Failure, cut: CutReport | undefined, now: number): void {
    const failure = withQuote(found);
    const { phase, answer } = this;
    const { call, record, preferences } = this.plan;
    const wire = wireOfEvents(call);
    this.phase = 'ended';
    if (phase === 'holding') return this.respondWithFailure(failure);
    // An error that was too long to hold has been relayed whole.
    if (phase === 'flowing' && !answer && failure.response) return this.client.end();
    if (!this.sendsEvents) return this.failRelayed(withRequestId(failure.error, record.request_id), now);
    if (!wire.generation && call.proof?.cut !== 'error') return this.client.abort();

    const missed = answer && !answer.raised && failure.stated;
    let error = missed ? gatewayError('upstream_failed', missed.message) : failure.error;
    if (missed || !failure.stated) error = withRequestId(error, record.request_id);
    if (answer) error = { ...error, fields: { ...error.fields, request_id: record.request_id, ...cut } };
    const told = inBandError(error, preferences.quirks);
    if (!told) {
      this.writeEvents(answer?.take() ?? '', now);
      return this.client.abort();
    }
    const ending = this.ending(told);
    const events = answer?.close(ending) ?? wire.reader({ choices: 1, finishOptional: false }).ending(ending);
    if (preferences.quirks.readsErrorsAlone && wire.name === 'gemini' && this.client.endApart) {
      const bareError = events.lastIndexOf('\n', events.length - 2) + 1;
      this.writeEvents(events.slice(0, bareError), now);
      return this.client.endApart(events.slice(bareError));
    }
    this.writeEvents(events, now);
    // The body itself ends properly, so that the error is not lost.
    this.client.end();
  }

  abort(): void {
    this.phase = 'ended';
    this.client.abort();
  }

  private failRelayed({ message }: ApiError, now: number): void {
    const event = this.relayed?.errorEvent?.(message);
    if (event === undefined) return this.client.abort();
    this.writeEvents(encodeUtf8(event), now);
    this.client.end();
  }

  private beginJsonEvent(now: number): void {
    this.isJsonEvent = this.sendsEvents;
    if (this.isJsonEvent) this.writeEvents('data: ', now);
  }

  private ending(error: ApiError | undefined): StreamEnd {
    const { settings, preferences } = this.plan;
    return endingFor(error, settings.cutNotice, preferences.quirks);
  }

  private respondWithFailure({ response, error, outcome, stated }: Failure): void {
    if (response) return this.respond(response.status, { ...response.headers }, response.body);
    const { call, record } = this.plan;
    const { headers, body } = errorResponse(call.dialect, stated ? error : withRequestId(error, record.request_id));
    // The timed-out call may still be running, and each of an SDK's own retries would wait as long again.
    if (outcome === 'timeout') headers['x-should-retry'] = 'false';
    this.respond(error.status, headers, body);
  }

  private respond(status: number, headers: HeaderMap, body: ByteString): void {
    const { record } = this.plan;
    if (record.upstream !== null) headers[UPSTREAM_HEADER] = encodeURI(record.upstream);
    record.status = status;
    this.client.respond(status, headers, body);
  }

  private start(status: number, headers: HeaderMap, from: Attempt | undefined): void {
    if (from) headers[UPSTREAM_HEADER] = encodeURI(from.upstream.name);
    this.plan.record.status = status;
    this.client.start(status, headers);
  }

  private writeReady(answer: AnswerStream, at: number): void {
    const parts = answer.takeIfLong();
    if (!parts) return this.writeEvents(answer.take(), at);
    this.lastWriteAt = at;
    this.client.writeParts(this.body === 'heartbeats' ? parts.with(0, withoutBom(parts[0] ?? '')) : parts);
    this.body = 'begun';
  }

  private writeEvents(events: ByteString, at: number): void {
    if (events === '') return;
    this.lastWriteAt = at;
    // Anywhere but at the very start, a byte order mark makes a parser drop the event or refuse the JSON.
    this.client.write(this.body === 'heartbeats' ? withoutBom(events) : events);
    this.body = 'begun';
  }

  private writeBytes(chunk: Buffer, now: number): void {
    if (this.isJsonEvent) return this.writeEvents(withoutBom(chunk.toString('latin1')).replace(/[\r\n]+/g, ''), now);
    this.lastWriteAt = now;
    this.client.write(this.body === 'heartbeats' ? Buffer.from(withoutBom(chunk.toString('latin1')), 'latin1') : chunk);
    this.body = 'begun';
  }
}

function withQuote(failure: Failure): Failure {
  const { error, quote } = failure;
  return quote ? { ...failure, error: { ...error, message: `${error.message}. It said: ${quote}` } } : failure;
}

/** An upstream's headers, made right for a stream that no hop may buffer, cache or compress. */
export function streamHeaders(upstream: HeaderMap): HeaderMap {
  // A rest pattern would copy them on V8's slow path, once for each stream.
  const headers: HeaderMap = {};
  for (const name in upstream) if (name !== 'content-length') headers[name] = upstream[name];
  if (!isLabelledSse(headers)) headers['content-type'] = 'text/event-stream; charset=utf-8';
  headers['cache-control'] = 'no-cache, no-transform';
  headers['x-accel-buffering'] = 'no';
  return headers;
}

/** Sends an error as a whole HTTP response in the wire's shape. */
export function respondWithError(client: Downstream, wire: Wire, error: ApiError): void {
  const { headers, body } = errorResponse(wire, error);
  client.respond(error.status, headers, body);
}

function errorResponse(wire: Wire, error: ApiError): { headers: HeaderMap; body: ByteString } {
  const headers: HeaderMap = { 'content-type': 'application/json' };
  if (error.retryAfterMs !== undefined) headers['retry-after'] = String(Math.ceil(error.retryAfterMs / 1000));
  return { headers, body: encodeUtf8(JSON.stringify(wire.errorBody(error))) };
}
