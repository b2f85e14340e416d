import { randomUUID } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { ByteString } from '../core/bytes.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/headers.ts';
import { Account, type Ledger } from '../core/ledger.ts';
import { plainRecord, type ExchangeIdentity, type Outcome } from '../core/record.ts';
import type { Preferences } from '../exchange/preferences.ts';
import { respondWithError } from '../exchange/reply.ts';
import { ClientConnection, type ConnectionPolicy } from '../relay/client-connection.ts';
import type { Broadcast } from '../resume/broadcast.ts';
import type { Call } from '../wires/call.ts';
import type { Caller } from './callers.ts';
import { readBody, sizeRefusal } from './request-body.ts';
import type { Place } from './roster.ts';
import type { Rules, Services } from './services.ts';
import type { Arrival } from './traffic.ts';

/** How long the rest of a refused upload is read and thrown away, so that its sender gets to read the refusal. */
const LINGER = 5000;
const MAX_LOGGED_PATH = 256;

/** What is known of a request once its head has passed. */
export interface Accepted {
  caller: Caller;
  preferences: Preferences;
}

/** A request until it has a relay. However it ends before that, it gets one record and gives back what it holds. */
export class Inbound implements ConnectionPolicy {
  readonly id = randomUUID();
  readonly startedAt = performance.now();
  readonly request: IncomingMessage;
  readonly call: Call;
  readonly services: Services;
  readonly rules: Rules;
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
  private arrival: Place<Arrival> | undefined;

  constructor(request: IncomingMessage, response: ServerResponse, call: Call, services: Services) {
    this.request = request;
    this.call = call;
    this.services = services;
    this.rules = services.rules;
    this.account = new Account(services.ledger);

    const { traffic } = services;
    traffic.responses++;
    this.connection = new ClientConnection(response, this.ownHeaders, this, () => {
      traffic.responses--;
      traffic.lastFreedAt = performance.now();
      this.settle(499, 'client_gone');
    });
  }

  get patience(): number {
    return this.rules.settings.timeouts.client;
  }

  get closing(): boolean {
    return this.services.draining;
  }

  get ledger(): Ledger {
    return this.services.ledger;
  }

  identity(): ExchangeIdentity {
    const { method, path, wire, stream, model } = this.call;
    return {
      request_id: this.id,
      client: this.clientName,
      method,
      path: path.slice(0, MAX_LOGGED_PATH),
      wire: wire.name,
      stream,
      model: model ?? null,
    };
  }

  /** Reads the whole body, or refuses the request. */
  readBody(next: (bytes: Buffer[]) => void): void {
    const { request, account, ledger } = this;
    const limits = { maxBytes: this.rules.settings.limits.body, ledger, account };
    const refusal = sizeRefusal(Number(request.headers['content-length'] ?? 0), limits);
    if (refusal) return this.refuse(refusal);
    this.awaitUpload();
    this.arrival = this.services.traffic.arriving.join(this);
    readBody(request, limits, (body) => {
      // It was refused while it arrived, and what was read is only a part.
      if (this.settled) return;
      this.arrived();
      this.guard(() => (Array.isArray(body) ? next(body) : this.refuse(body)));
    });
  }

  awaitUpload(): void {
    this.connection.awaitUpload(() => {
      if (this.settled) return void this.request.socket.destroy();
      this.ownHeaders.connection = 'close';
      this.refuse(gatewayError('upload_timeout', 'the body stopped arriving (timeouts.client)'));
    });
  }

  answer(status: number, headers: HeaderMap, body: ByteString): void {
    if (this.settle(status, 'complete')) this.connection.respond(status, headers, body);
  }

  refuse(error: ApiError, outcome: Outcome = 'rejected'): void {
    if (!this.settled) this.broadcast?.refuse(error, outcome);
    if (!this.settle(error.status, outcome, error.code)) return;
    const { request } = this;
    respondWithError(this.connection, this.call.dialect, error);
    if (request.complete) return;
    request.removeAllListeners('data').resume();
    setTimeout(() => request.complete || request.socket.destroy(), LINGER).unref();
  }

  shutDown(): void {
    this.refuse(gatewayError('gateway_shutdown', 'the gateway is shutting down'), 'shutdown');
  }

  /** Frees what a request holds, once it is known to get no relay. False if it has been settled already. */
  letGo(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.arrived();
    this.call.bytes = this.call.body = undefined;
    this.account.hold(0);
    this.lease?.release();
    this.broadcast?.conclude();
    return true;
  }

  /** Goes on at once where a store answered from memory, so that the usual request meets no promise. */
  after<Value>(value: Value | Promise<Value>, next: (value: Value) => void): void {
    if (value instanceof Promise) value.then(next).catch((error: unknown) => this.crash(error));
    else next(value);
  }

  /** A fault of ours ends this request, with an error and a record, and no other. */
  guard(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.crash(error);
    }
  }

  private arrived(): void {
    if (this.arrival) this.services.traffic.arriving.leave(this.arrival);
    this.arrival = undefined;
  }

  private settle(status: number, outcome: Outcome, error?: string): boolean {
    if (!this.letGo()) return false;
    const record = plainRecord(this.identity(), status, outcome, performance.now() - this.startedAt);
    record.error = error ?? null;
    this.services.observer.record(record);
    return true;
  }

  private crash(error: unknown): void {
    this.services.observer.log.error({ request_id: this.id, err: error }, 'a request failed inside the gateway');
    this.refuse(gatewayError('gateway_error', 'the gateway failed; its log has the cause'));
  }
}
