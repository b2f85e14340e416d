import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import { foundFailure, type Failure } from '../core/failure.ts';
import { Account } from '../core/ledger.ts';
import { plainRecord, type ExchangeRecord, type Outcome } from '../core/record.ts';
import type { Preferences } from '../exchange/preferences.ts';
import { JsonBody } from '../json/body.ts';
import { Relay } from '../relay/relay.ts';
import { Affinity } from '../routing/affinity.ts';
import { Route } from '../routing/route.ts';
import type { Call } from '../wires/call.ts';
import { newRequestId } from '../wires/clients.ts';
import { openAiError } from '../wires/error-bodies.ts';
import {
  admitMessage,
  readMessage,
  turnCall,
  type ClientMessage,
  type TurnAdmission,
  type Upgrade,
} from './admit-turn.ts';
import { closingFor, describeClosing, failureFor, TOO_BIG, type Closing } from './closing.ts';
import { Connection, type Opened } from './connection.ts';
import { errorMessage, isTrailer } from './frames.ts';
import { TEXT } from './peer.ts';
import { Turn } from './turn.ts';

/** With this many messages waiting for their lanes, or with `limits.body` of them, the client is paused. */
const MAX_WAITING = 64;

type Lane = string | undefined;
interface Running {
  turn: Turn;
  relay: Relay;
}

/** A connection to the Responses API. Each response on it is an exchange, with its own checks, verdict and record. */
export class ResponsesConnection extends Connection {
  private readonly upgrade: Upgrade;
  private readonly preferences: Preferences;
  private readonly running = new Map<Lane, Running>();
  private readonly waiting: ClientMessage[] = [];
  private waitingBytes = 0;
  private isAdmitting = false;
  /** Until the client names a lane, no message of the upstream's is searched for one. */
  private lanes: 'unused' | 'named' | 'echoed' = 'unused';
  /** A response that the upstream starts by itself, after steering, has the model of the one before. */
  private lastModel: string | undefined;
  /** The response that has just ended, until the upstream sends something that is not part of it. */
  private justEnded: { responseId: string | undefined } | undefined;

  constructor(opened: Opened, upgrade: Upgrade, preferences: Preferences) {
    super(opened);
    this.upgrade = upgrade;
    this.preferences = preferences;
    this.services.traffic.connections.add(this);
  }

  /** Closes the connection as soon as no response is in progress. */
  drain(): void {
    if (this.running.size === 0) this.fail(closingFor(shuttingDown()));
  }

  override flowChanged(): void {
    super.flowChanged();
    for (const { relay } of this.running.values()) {
      if (this.clientPeer.blocked) relay.clientBlocked();
      else relay.clientDrained();
    }
    this.admitWaiting();
  }

  protected override get isBacklogged(): boolean {
    return this.waiting.length >= MAX_WAITING || this.waitingBytes > this.services.setup.settings.limits.body;
  }

  // From the client.

  protected fromClient(opcode: number, data: Buffer): void {
    this.waiting.push(readMessage(opcode, data, this.upgrade.path, this.services));
    this.waitingBytes += data.length;
    super.flowChanged();
    this.admitWaiting();
  }

  /** Takes messages in order, except that a turn waits for its lane. Nothing is taken from a client that is not reading. */
  private admitWaiting(): void {
    if (this.isAdmitting || this.isOver || this.clientPeer.blocked) return;
    const message = this.waiting.find(({ kind, lane }) => kind !== 'turn' || !this.running.has(lane));
    if (!message) return;
    this.isAdmitting = true;
    this.admit(message)
      .then(() => {
        this.isAdmitting = false;
        this.admitWaiting();
      })
      .catch((error: unknown) => this.crashed(error));
  }

  private async admit(message: ClientMessage): Promise<void> {
    const { services } = this;
    message.admission ??= await admitMessage(message, this.upgrade, this.upstream, services);
    const { kind, lane, call, account, admission } = message;
    if (this.isOver) return 'code' in admission ? undefined : admission.lease?.release();
    if (kind === 'turn' && this.running.has(lane)) return;
    this.waiting.splice(this.waiting.indexOf(message), 1);
    this.waitingBytes -= message.size;
    super.flowChanged();

    if ('code' in admission) {
      this.refuse(message, admission, 'rejected');
      if (admission.code === 'invalid_api_key') this.fail(closingFor(admission));
    } else if (kind !== 'turn') {
      account.hold(0);
      this.noteInterruption(message);
      this.upstreamPeer.send(TEXT, Buffer.concat(call.bytes ?? []));
    } else if (services.draining) {
      this.refuse(message, shuttingDown(), 'shutdown');
    } else {
      if (lane !== undefined && this.lanes === 'unused') this.lanes = 'named';
      this.lastModel = call.model;
      this.begin(call, lane, account, admission);
    }
  }

  private noteInterruption({ type, lane, call }: ClientMessage): void {
    if (type !== 'response.interrupt' && type !== 'response.cancel') return;
    const id = call.body?.text('response_id');
    for (const [itsLane, { turn }] of this.running) {
      if (id === undefined ? itsLane === lane : turn.responseId === id) turn.isInterrupted = true;
    }
  }

  private refuse(message: ClientMessage, error: ApiError, outcome: Outcome): void {
    const { type, lane, call, account, admission, arrivedAt } = message;
    const record = this.recordFor(call, error.status, outcome, performance.now() - arrivedAt);
    record.error = error.code;
    account.hold(0);
    if (admission && 'lease' in admission) admission.lease?.release();
    this.services.observer.record(record);
    const told = withRequestId(error, record.request_id);
    if (type !== 'response.steer') return this.clientPeer.send(TEXT, errorMessage(told, lane));
    // An error message would end the response that was to be steered.
    const steer = { previous_response_id: call.responseId, input: call.body?.get('input') };
    const failed = { type: 'response.steer.failed', sequence_number: 0, steer, error: openAiError(told) };
    this.clientPeer.send(TEXT, Buffer.from(JSON.stringify(failed)));
  }

  /** With no `admission`, it is the upstream that has begun the response. */
  private begin(call: Call, lane: Lane, account: Account, admission?: TurnAdmission): Turn {
    const { setup, store, traffic, observer, health } = this.services;
    const { settings } = setup;
    const upstreams = [admission ? this.upstream : { ...this.upstream, maxStreams: undefined }];
    const record = this.recordFor(call, 499, 'client_gone', 0);
    const request = { upstreams, bound: true, model: call.model, endpoint: 'responses generate', repeatable: false };
    const plan = {
      record,
      call,
      settings,
      preferences: this.preferences,
      route: new Route(request, settings.retry, health),
      holds: false,
      continuation: undefined,
      clientSecrets: admission?.caller.credentials ?? [],
      account,
    };
    const turn = new Turn({ plan, lane, client: this.clientPeer, upstream: this.upstreamPeer, observer });
    const relay = new Relay({
      plan,
      incoming: { method: call.method, headers: {}, dialect: call.dialect, readsAnswer: true, upload: undefined },
      sink: turn,
      transport: turn,
      slots: store.slots,
      // A later request over HTTP may name this response.
      affinity:
        setup.upstreams.length > 1
          ? new Affinity(call, upstreams, store.pins, record.client, record.request_id)
          : undefined,
      observer,
      onEnd: () => {
        admission?.lease?.release();
        traffic.relays.delete(relay);
        traffic.streams--;
        this.running.delete(lane);
        this.afterTurn(turn);
      },
    });
    this.running.set(lane, { turn, relay });
    traffic.relays.add(relay);
    traffic.streams++;
    relay.start();
    if (this.clientPeer.blocked) relay.clientBlocked();
    return turn;
  }

  private afterTurn({ fatal, responseId }: Turn): void {
    if (this.isOver) return;
    this.justEnded = { responseId };
    if (fatal) this.stopAll({ ...fatal, stated: undefined }, closingFor(fatal.error));
    else if (this.services.draining) this.drain();
    this.admitWaiting();
  }

  private recordFor({ model }: Call, status: number, outcome: Outcome, durationMs: number): ExchangeRecord {
    const identity = { ...this.record, request_id: newRequestId(), stream: true, model: model ?? null };
    return { ...plainRecord(identity, status, outcome, durationMs), connection_id: this.record.request_id };
  }

  // From the upstream.

  protected fromUpstream(opcode: number, data: Buffer): void {
    if (this.justEnded && isTrailer(data, this.justEnded.responseId)) return this.passDown(opcode, data);
    this.justEnded = undefined;
    const lane = this.laneOf(data);
    const turn = this.running.get(lane)?.turn ?? this.successorFor(data, lane);
    if (turn?.call) turn.receive(opcode, data.toString('latin1'));
    else this.passDown(opcode, data);
  }

  private laneOf(data: Buffer): Lane {
    if (this.lanes === 'unused') return undefined;
    const lane = JsonBody.scan([data])?.text('stream_id');
    if (lane !== undefined) this.lanes = 'echoed';
    if (this.lanes === 'echoed' || this.running.has(undefined)) return lane;
    // A relay that knows nothing of lanes answers in order.
    return this.running.keys().next().value;
  }

  private successorFor(data: Buffer, lane: Lane): Turn | undefined {
    if (JsonBody.scan([data])?.text('type') !== 'response.created') return undefined;
    const call = Object.assign(turnCall(this.upgrade.path), { model: this.lastModel });
    return this.begin(call, lane, new Account(this.services.ledger));
  }

  // Endings.

  protected clientEnded(closing: Closing): void {
    const { error } = closing;
    if (!error) return this.end(closing, closing, ({ relay }) => relay.clientGone());
    // With no response to carry the error, the message that broke a limit is refused as an empty one.
    if (this.running.size === 0) {
      this.refuse(readMessage(TEXT, Buffer.alloc(0), this.upgrade.path, this.services), error, 'rejected');
    }
    this.fail(closing);
  }

  protected upstreamEnded(closing: Closing): void {
    for (const { turn } of this.running.values()) turn.flush();
    if (closing.error?.code === 'upstream_event_too_large') return this.fail(closing);
    if (closing.code === TOO_BIG) {
      // On this close Codex sends the request over HTTP. An error message before it would only make it try again.
      this.clientPeer.close(this.closingForClient(closing));
      return this.fail(closingFor(gatewayError('request_too_large', 'the upstream takes no message of this size')));
    }
    const lost = foundFailure('unreachable', `the upstream ended the connection (${describeClosing(closing)})`);
    // However the upstream closed, a response that it cut is an error.
    const isCut = this.running.size > 0 || this.waiting.length > 0;
    const told = isCut
      ? closingFor(gatewayError('upstream_disconnect', describeClosing(closing)))
      : this.closingForClient(closing);
    this.end(told, closing, ({ turn, relay }) =>
      turn.call ? turn.call.failed('unreachable', describeClosing(closing)) : relay.stop(lost),
    );
  }

  protected fail(closing: Closing): void {
    this.stopAll(failureFor(closing), closing);
  }

  private stopAll(failure: Failure, closing: Closing): void {
    this.end(closing, closing, ({ relay }) => relay.stop({ ...failure, blamed: false }));
  }

  /** Each response that is in progress or waiting gets its error and its record before the close. */
  private end(toClient: Closing, toUpstream: Closing, endTurn: (running: Running) => void): void {
    if (this.isOver) return;
    this.isOver = true;
    this.services.traffic.connections.delete(this);
    for (const each of this.running.values()) endTurn(each);
    const { error } = toClient;
    for (const message of this.waiting.splice(0)) {
      if (message.kind !== 'turn') message.account.hold(0);
      else if (error) this.refuse(message, error, error.code === 'gateway_shutdown' ? 'shutdown' : 'rejected');
      else this.refuse(message, { status: 499, code: 'client_gone', message: 'the client has left' }, 'client_gone');
    }
    this.close(toClient, toUpstream);
  }
}

function shuttingDown(): ApiError {
  return gatewayError('gateway_shutdown', 'the gateway is shutting down');
}
