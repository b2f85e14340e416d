import type { Socket } from 'node:net';
import type { Services } from '../admission/services.ts';
import { gatewayError } from '../core/errors.ts';
import type { ExchangeRecord } from '../core/record.ts';
import { redact } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import { closingFor, describeClosing, DROPPED, type Closing } from './closing.ts';
import { withoutSecrets } from './frames.ts';
import { Peer, PING, PONG, type PeerListener } from './peer.ts';

/** The payload of our pings, by which their pongs are known. */
const OUR_PING = Buffer.from('streamward');

/** An upstream's message is judged and copied in one step, and a larger one would hold up every other stream. */
const MAX_UPSTREAM_MESSAGE = 16 * 1024 * 1024;

/** An upgrade that an upstream has accepted. */
export interface Opened {
  services: Services;
  /** The upgrade's. */
  record: ExchangeRecord;
  upstream: Upstream;
  clientSocket: Socket;
  upstreamSocket: Socket;
  /** The connection's place under the client's limits. */
  lease: { release(): void } | undefined;
}

/** A client joined to one upstream: backpressure, pings, and an ending that reaches both sides. */
export abstract class Connection implements PeerListener {
  protected readonly services: Services;
  protected readonly record: ExchangeRecord;
  protected readonly upstream: Upstream;
  protected readonly clientPeer: Peer;
  protected readonly upstreamPeer: Peer;
  protected isOver = false;
  private readonly pinger: NodeJS.Timeout | undefined;

  constructor({ services, record, upstream, clientSocket, upstreamSocket, lease }: Opened) {
    const { ledger, traffic } = services;
    const { limits, timeouts, heartbeat } = services.setup.settings;
    this.services = services;
    this.record = record;
    this.upstream = upstream;
    this.clientPeer = new Peer(
      clientSocket,
      { isClient: true, maxMessageBytes: limits.body, timeout: timeouts.client, ledger },
      this,
    );
    this.upstreamPeer = new Peer(
      upstreamSocket,
      {
        isClient: false,
        maxMessageBytes: Math.min(limits.event, MAX_UPSTREAM_MESSAGE),
        timeout: upstream.timeouts.idle,
        ledger,
      },
      this,
    );
    if (heartbeat < Infinity) this.pinger = setInterval(() => this.ping(), heartbeat);

    traffic.responses++;
    clientSocket.once('close', () => {
      traffic.responses--;
      lease?.release();
    });
  }

  protected abstract fromClient(opcode: number, data: Buffer): void;
  protected abstract fromUpstream(opcode: number, data: Buffer): void;
  /** The client has closed or dropped its side, or broken a limit. */
  protected abstract clientEnded(closing: Closing): void;
  protected abstract upstreamEnded(closing: Closing): void;
  /** Ends the connection, and whatever is in progress on it, with an error of the gateway's own. */
  protected abstract fail(closing: Closing): void;

  received(from: Peer, opcode: number, data: Buffer): void {
    const isClient = from === this.clientPeer;
    if (opcode === PING || opcode === PONG) {
      // They go end to end, so that each side's own check finds out when the other has died.
      if (!data.equals(OUR_PING)) (isClient ? this.upstreamPeer : this.clientPeer).send(opcode, data);
      // These come from another gateway. One that does not read must not pile up answers.
      else if (opcode === PING && !from.blocked) from.send(PONG, data);
    } else if (isClient) {
      this.fromClient(opcode, data);
    } else {
      this.fromUpstream(opcode, data);
    }
  }

  flowChanged(): void {
    this.upstreamPeer.setPaused(this.clientPeer.blocked);
    this.clientPeer.setPaused(this.upstreamPeer.blocked || this.isBacklogged);
  }

  ended(from: Peer, closing: Closing): void {
    if (from === this.clientPeer) this.clientEnded(closing);
    else this.upstreamEnded(closing);
  }

  crashed(error: unknown): void {
    const { request_id } = this.record;
    this.services.observer.log.error({ request_id, err: error }, 'a WebSocket failed inside the gateway');
    const closing = closingFor(gatewayError('gateway_error', 'the gateway failed; its log has the cause'));
    try {
      this.fail(closing);
    } catch {
      this.close(closing);
    }
  }

  /** The gateway itself holds as many of the client's messages as it may. */
  protected get isBacklogged(): boolean {
    return false;
  }

  protected ping(): void {
    if (!this.clientPeer.blocked) this.clientPeer.send(PING, OUR_PING);
  }

  /** Passes on a message that no exchange reads. */
  protected passDown(opcode: number, data: Buffer): void {
    this.clientPeer.send(opcode, withoutSecrets(data, this.upstream.secrets));
  }

  /** What the client is told of the upstream's own ending. No code stands for a drop, so that becomes an error. */
  protected closingForClient(closing: Closing): Closing {
    if (closing.code !== DROPPED) return { ...closing, reason: redact(closing.reason, this.upstream.secrets) };
    const detail = `the upstream's connection broke (${describeClosing(closing)})`;
    return closingFor(gatewayError('upstream_disconnect', detail));
  }

  protected close(toClient: Closing, toUpstream = toClient): void {
    this.isOver = true;
    clearInterval(this.pinger);
    this.clientPeer.close(toClient);
    this.upstreamPeer.close(toUpstream);
  }
}
