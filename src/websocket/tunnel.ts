import { withRequestId } from '../core/errors.ts';
import type { Failure } from '../core/failure.ts';
import { JsonBody } from '../json/body.ts';
import type { UpstreamCall } from '../relay/relay.ts';
import { closingFor, describeClosing, DROPPED, failureFor, isNormal, type Closing } from './closing.ts';
import { Connection, type Opened } from './connection.ts';
import { modelRefusal, withModelsRenamed } from './models.ts';
import { PONG, type Peer } from './peer.ts';

/**
 * A connection whose protocol we do not judge. The upgrade's exchange lasts as long as it does, and gives it its
 * record, `timeouts.idle` and its end at a shutdown.
 */
export class Tunnel extends Connection {
  private readonly call: UpstreamCall;
  /** The client's `models`. */
  private readonly models: readonly string[] | undefined;

  constructor(opened: Opened, call: UpstreamCall, models: readonly string[] | undefined) {
    super(opened);
    this.call = call;
    this.models = models;
  }

  /** The exchange has failed. */
  failed({ error }: Failure): void {
    if (!this.isOver) this.finish(closingFor(withRequestId(error, this.record.request_id)));
  }

  override received(from: Peer, opcode: number, data: Buffer): void {
    super.received(from, opcode, data);
    // The answers to our own pings do not show that the tunnel is in use.
    if (opcode !== PONG || from === this.upstreamPeer) this.call.relay.exchange.uploadMoved(performance.now());
  }

  override flowChanged(): void {
    super.flowChanged();
    if (this.clientPeer.blocked) this.call.relay.clientBlocked();
    else this.call.relay.clientDrained();
  }

  protected fromClient(opcode: number, data: Buffer): void {
    const { models, upstream } = this;
    const body = models || upstream.rename.size > 0 ? JsonBody.scan([data]) : undefined;
    const refusal = models && modelRefusal(models, [data], body);
    if (refusal) return this.fail(closingFor(refusal));
    const renamed = body && withModelsRenamed(upstream, body);
    this.upstreamPeer.send(opcode, renamed?.isEdited ? Buffer.concat(renamed.chunks) : data);
  }

  protected fromUpstream(opcode: number, data: Buffer): void {
    this.passDown(opcode, data);
  }

  protected clientEnded(closing: Closing): void {
    if (closing.error) return this.fail(closing);
    this.finish(closing);
    if (closing.code === DROPPED) this.call.relay.clientGone();
    else this.call.bodyEnded();
  }

  protected upstreamEnded(closing: Closing): void {
    if (closing.error?.code === 'upstream_event_too_large') return this.fail(closing);
    this.finish(this.closingForClient(closing), closing);
    if (isNormal(closing)) this.call.bodyEnded();
    else this.call.failed('unreachable', describeClosing(closing));
  }

  protected fail(closing: Closing): void {
    this.finish(closing);
    this.call.relay.stop(failureFor(closing));
  }

  private finish(toClient: Closing, toUpstream?: Closing): void {
    this.record.close_code = toClient.code;
    this.close(toClient, toUpstream);
  }
}
