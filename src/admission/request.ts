import type { IncomingMessage, ServerResponse } from 'node:http';
import type { ByteString } from '../core/bytes.ts';
import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import { Account, type Ledger } from '../core/ledger.ts';
import { plainRecord, type Asker, type ExchangeIdentity, type Outcome } from '../core/record.ts';
import type { Preferences } from '../exchange/preferences.ts';
import { ClientConnection, type ConnectionPolicy } from '../relay/client-connection.ts';
import { Relay, type RelayParts } from '../relay/relay.ts';
import { respondWithError, Sink } from '../relay/sink.ts';
import type { Broadcast } from '../resume/broadcast.ts';
import type { Call } from '../wires/call.ts';
import { newRequestId, quirksOf, refusalFor } from '../wires/clients.ts';
import { askerOf } from './asker.ts';
import { decodeBody, readBody, sizeRefusal, type BodyLimits } from './body.ts';
import type { Caller } from './callers.ts';
import type { Services, Setup } from './services.ts';

/** How long the rest of a refused upload is read and thrown away, so that its sender gets to read the refusal. */
const LINGER = 5000;
const MAX_LOGGED_PATH = 256;

/** What is known of a request once its head has passed. */
export interface Accepted {
  caller: Caller;
  preferences: Preferences;
}

/** A request until it has a relay. However it ends before that, it gets one record and gives back what it holds. */
export class ClientRequest implements ConnectionPolicy {
  readonly id = newRequestId();
  readonly startedAt = performance.now();
  readonly message: IncomingMessage;
  readonly call: Call;
  readonly services: Services;
  readonly setup: Setup;
  /** Headers of ours for the response. */
  readonly ownHeaders: HeaderMap = { 'x-streamward-request-id': this.id };
  readonly connection: ClientConnection;
  readonly account: Account;
  clientName: string | null = null;
  /** The client's place under `max_streams`. */
  lease: { release(): void } | undefined;
  /** Where a resumable exchange writes, in place of the connection. */
  broadcast: Broadcast | undefined;
  /** The request has its record, or a relay or follower that will make one. */
  settled = false;
  private outlivesClient = false;
  /** Read at once, since a socket that has closed no longer tells its address. */
  private readonly asker: Asker;

  constructor(message: IncomingMessage, response: ServerResponse, call: Call, services: Services) {
    this.message = message;
    this.call = call;
    this.services = services;
    this.setup = services.setup;
    this.account = new Account(services.ledger);
    this.asker = askerOf(message.headers, message.socket.remoteAddress, this.setup.proxies);

    const { traffic } = services;
    traffic.responses++;
    this.connection = new ClientConnection(response, this.ownHeaders, this, () => {
      traffic.responses--;
      traffic.lastFreedAt = performance.now();
      if (!this.outlivesClient) this.settle(499, 'client_gone');
    });
  }

  get clientTimeout(): number {
    return this.setup.settings.timeouts.client;
  }

  get closing(): boolean {
    return this.services.draining;
  }

  get ledger(): Ledger {
    return this.services.ledger;
  }

  private get bodyLimits(): BodyLimits {
    return { maxBytes: this.setup.settings.limits.body, ledger: this.ledger, account: this.account };
  }

  identity(): ExchangeIdentity {
    const { method, path, wire, transport, stream, model } = this.call;
    return {
      request_id: this.id,
      client: this.clientName,
      method,
      path: path.slice(0, MAX_LOGGED_PATH),
      wire: wire.name,
      transport,
      stream,
      model: model ?? null,
      ...this.asker,
    };
  }

  /** Refuses the request if its checks give an error, or fail. */
  awaitAdmission(checks: Promise<ApiError | void>): void {
    checks.then(
      (refusal) => refusal && this.refuse(refusal),
      (error: unknown) => {
        this.services.observer.log.error({ request_id: this.id, err: error }, 'a request failed inside the gateway');
        this.refuse(gatewayError('gateway_error', 'the gateway failed; its log has the cause'));
      },
    );
  }

  /** Reads the whole body. It never resolves if the client leaves first. */
  readBody(): Promise<Buffer[] | ApiError> | ApiError {
    const { message, bodyLimits: limits } = this;
    const refusal = sizeRefusal(Number(message.headers['content-length'] ?? 0), limits);
    if (refusal) return refusal;
    this.awaitUpload();
    this.services.traffic.arriving.add(this);
    return readBody(message, limits);
  }

  decodeBody(bytes: Buffer[], encoding: string): Promise<Buffer[] | ApiError> {
    return decodeBody(bytes, encoding, this.bodyLimits, () => !this.settled);
  }

  awaitUpload(): void {
    this.connection.awaitUpload(() => {
      if (this.settled) return void this.message.socket.destroy();
      this.ownHeaders.connection = 'close';
      this.refuse(gatewayError('upload_timeout', 'the body stopped arriving (timeouts.client)'));
    });
  }

  /** Others may join a resumable stream while it awaits admission, so from here on only a shutdown ends that wait. */
  outliveClient(): void {
    if (this.settled) return;
    this.outlivesClient = true;
    this.services.traffic.arriving.add(this);
  }

  /** Hands the request to a relay, which makes its record and gives back what it holds. */
  startRelay({ plan, incoming, transport, affinity, observer }: Omit<RelayParts, 'slots' | 'sink' | 'onEnd'>): void {
    const { broadcast, lease } = this;
    const { traffic, store } = this.services;
    const streams = Number(this.call.stream);
    const onEnd = (): void => {
      broadcast?.conclude(plan.record);
      lease?.release();
      traffic.relays.delete(relay);
      traffic.streams -= streams;
    };
    const client = broadcast ?? this.connection;
    const sink = new Sink(plan, client, observer, performance.now());
    const relay = new Relay({ plan, incoming, transport, slots: store.slots, affinity, observer, sink, onEnd });
    this.settled = true;
    traffic.arriving.delete(this);
    traffic.relays.add(relay);
    traffic.streams += streams;
    client.watch(relay);
    relay.start();
  }

  answer(status: number, headers: HeaderMap, body: ByteString): void {
    if (this.settle(status, 'complete')) this.connection.respond(status, headers, body);
  }

  refuse(error: ApiError, outcome: Outcome = 'rejected'): void {
    if (!this.settled) this.broadcast?.refuse(error, outcome);
    if (!this.settle(error.status, outcome, error.code)) return;
    const { message } = this;
    const refusal = refusalFor(error, quirksOf(this.message.headers));
    respondWithError(this.connection, this.call.dialect, withRequestId(refusal, this.id));
    if (message.complete) return;
    message.removeAllListeners('data').resume();
    setTimeout(() => message.complete || message.socket.destroy(), LINGER).unref();
  }

  shutDown(): void {
    this.refuse(gatewayError('gateway_shutdown', 'the gateway is shutting down'), 'shutdown');
  }

  /** Frees what a request holds, once it is known to get no relay. False if it has been settled already. */
  letGo(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.services.traffic.arriving.delete(this);
    this.call.bytes = this.call.body = undefined;
    this.account.hold(0);
    this.lease?.release();
    this.broadcast?.conclude();
    return true;
  }

  private settle(status: number, outcome: Outcome, error?: string): boolean {
    if (!this.letGo()) return false;
    const record = plainRecord(this.identity(), status, outcome, performance.now() - this.startedAt);
    record.error = error ?? null;
    this.services.observer.record(record);
    return true;
  }
}
