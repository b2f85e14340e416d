import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { ClientRequest } from '../admission/request.ts';
import type { Outgoing } from '../attempt/outgoing.ts';
import type { Failure } from '../core/failure.ts';
import type { HeaderMap } from '../core/http.ts';
import type { CutReport, ExchangeRecord } from '../core/record.ts';
import { CREDENTIAL_HEADERS } from '../core/secrets.ts';
import type { ExchangePlan } from '../exchange/contract.ts';
import { Relay, type Carrier, type UpstreamCall } from '../relay/relay.ts';
import { Sink } from '../relay/sink.ts';
import type { AttemptHandle, Incoming } from '../upstream/transport.ts';
import { renamedFor } from '../wires/rename.ts';
import { ignore } from './peer.ts';
import { PROTOCOLS, useHttp, withModel } from './request.ts';
import { ResponsesConnection } from './responses.ts';
import { Tunnel } from './tunnel.ts';

/** How servers that have Responses only over HTTP answer its upgrade. Uvicorn's is the 403. */
const NO_WEBSOCKET = new Set([400, 403, 404, 405, 426, 501]);
const KEY_HEADERS = [...CREDENTIAL_HEADERS, 'x-streamward-key'];
const NO_WATCHER = { clientGone: ignore, clientBlocked: ignore, clientDrained: ignore };

export interface HandshakeParts {
  request: ClientRequest;
  response: ServerResponse;
  plan: ExchangePlan;
  /** The client's `models`. */
  models: readonly string[] | undefined;
  /** An upstream that takes no upgrades could serve this client over HTTP. */
  hasHttpBackup: boolean;
  /** A client that offers subprotocols needs one chosen. We choose if all were keys, which the upstream is not offered. */
  ownProtocol: string | undefined;
}

/** An upgrade is an exchange, and so fails over like any request. This is both its way up and its way to the client. */
export class Handshake extends Sink implements Carrier {
  /** Let go once the connection is open. */
  private parts: HandshakeParts | undefined;
  private tunnel: Tunnel | undefined;

  private constructor(parts: HandshakeParts) {
    const { request, plan } = parts;
    super(plan, request.connection, request.services.observer, performance.now());
    this.parts = parts;
  }

  static start(parts: HandshakeParts): void {
    const { request, plan } = parts;
    const { call, message, services } = request;
    const { observer, traffic, store } = services;
    const handshake = new Handshake(parts);
    const { headers } = message;
    const relay = new Relay({
      plan,
      incoming: { method: 'GET', headers, dialect: call.dialect, readsAnswer: false, upload: undefined },
      sink: handshake,
      transport: handshake,
      slots: store.slots,
      affinity: undefined,
      observer: {
        log: observer.log,
        heartbeat: ignore,
        record: (record) => needsOwnRecord(record) && observer.record(record),
      },
      onEnd: () => {
        traffic.relays.delete(relay);
        handshake.parts?.request.lease?.release();
      },
    });
    request.settled = true;
    request.connection.watch(relay);
    traffic.relays.add(relay);
    relay.start();
  }

  send(incoming: Incoming, outgoing: Outgoing, call: UpstreamCall): AttemptHandle {
    const { parts } = this;
    if (!parts) throw new Error('an open connection is not sent again');
    const { call: asked, services } = parts.request;
    const renamed = renamedFor(outgoing.upstream, asked.model);
    const query = renamed === undefined ? outgoing.query : withModel(outgoing.query, renamed);
    const isResponses = asked.wire.name === 'responses';
    return services.transport.send(
      incoming,
      { ...outgoing, query, fresh: true },
      {
        // `timeouts.connect` runs until the upstream answers, since no model has to think about an upgrade.
        connected: ignore,
        head(status, headers) {
          call.connected();
          const isDeclined = status < 400 || (isResponses && NO_WEBSOCKET.has(status));
          if (isDeclined) call.refused(status, noWebSocket(`the upstream answered the upgrade with ${status}`));
          else call.head(status, headers);
        },
        data: (chunk) => call.data(chunk),
        bodyEnded: () => call.bodyEnded(),
        failed: (cause, detail) => call.failed(cause, detail),
        upgraded: (headers, socket) => call.relay.guard(() => this.open(call, headers, socket)),
      },
    );
  }

  override fail(failure: Failure, cut: CutReport | undefined, now: number): void {
    this.tunnel?.failed(failure);
    const fallsBack = this.parts?.hasHttpBackup && failure.retry !== 'never';
    super.fail(fallsBack ? noWebSocket(`the upgrade failed (${failure.reason})`) : failure, cut, now);
  }

  private open(call: UpstreamCall, headers: HeaderMap, upstreamSocket: Socket): void {
    const { parts } = this;
    if (!parts) return;
    const { request, response, plan, models, ownProtocol } = parts;
    const { message, services, lease, ownHeaders } = request;
    const { upstream } = call.attempt;
    const { socket: clientSocket } = message;
    // The upstream was sent the client's own `sec-websocket-key`, so its answer is the right one for the client.
    const ours = { connection: 'Upgrade', upgrade: 'websocket', 'x-streamward-upstream': encodeURI(upstream.name) };
    if (ownProtocol) response.setHeader(PROTOCOLS, ownProtocol);
    response.writeHead(101, { ...headers, ...ownHeaders, ...ours }).flushHeaders();
    request.connection.watch(NO_WATCHER);
    response.detachSocket(clientSocket);
    response.emit('close');
    this.parts = undefined;
    call.handle = undefined;

    const opened = { services, record: plan.record, upstream, clientSocket, upstreamSocket, lease };
    call.connected();
    if (plan.call.wire.name !== 'responses') {
      this.tunnel = new Tunnel(opened, call, models);
      return call.head(101, {});
    }
    const keys = Object.fromEntries(KEY_HEADERS.map((name) => [name, message.headers[name]]));
    const { path, query } = plan.call;
    const connection = new ResponsesConnection(opened, { path, query, headers: keys }, plan.preferences);
    call.head(101, {});
    call.bodyEnded();
    if (services.draining) connection.drain();
  }
}

function noWebSocket(why: string): Failure {
  const error = useHttp(why);
  return { cause: 'status', reason: 'no_websocket', outcome: 'rejected', retry: 'elsewhere', blamed: false, error };
}

/** The turns of a Responses connection have the records, unless its upgrade has a failure to tell of. */
function needsOwnRecord({ wire, outcome, attempts }: ExchangeRecord): boolean {
  return wire !== 'responses' || outcome !== 'complete' || attempts.length > 1;
}
