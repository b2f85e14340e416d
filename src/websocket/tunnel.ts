import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import { foundFailure, type Failure } from '../core/failure.ts';
import { matchesAny } from '../core/glob.ts';
import { JsonBody } from '../json/body.ts';
import type { UpstreamCall } from '../relay/relay.ts';
import { renamedFor } from '../wires/rename.ts';
import { closingFor, describeClosing, DROPPED, isNormal, type Closing } from './closing.ts';
import { Connection, type Opened } from './connection.ts';
import { PONG, type Peer } from './peer.ts';

/** Messages that choose the model, by the member that holds its name: Gemini Live's first, and OpenAI's sessions. */
const MODEL_HOLDERS = ['setup', 'session'];
const MODEL_PREFIX = /^(?:.*\/)?models\//;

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
    const sent = this.models || this.upstream.rename.size > 0 ? this.withModelChecked(data) : data;
    if (Buffer.isBuffer(sent)) this.upstreamPeer.send(opcode, sent);
    else this.fail(closingFor(sent));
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
    this.finish(this.toldOf(closing), closing);
    if (isNormal(closing)) this.call.bodyEnded();
    else if (closing.error?.code !== 'upstream_event_too_large')
      this.call.failed('unreachable', describeClosing(closing));
    else this.call.relay.stop(foundFailure('too_large', 'a message exceeds limits.event'));
  }

  protected fail(closing: Closing): void {
    this.finish(closing);
    const failure = foundFailure('internal', closing.reason);
    this.call.relay.stop({ ...failure, error: closing.error ?? failure.error });
  }

  private finish(toClient: Closing, toUpstream?: Closing): void {
    this.record.close_code = toClient.code;
    this.close(toClient, toUpstream);
  }

  /** The message with the upstream's name for any model that it chooses, or why the client may not choose that one. */
  private withModelChecked(data: Buffer): Buffer | ApiError {
    let body = JsonBody.scan([data]);
    for (const key of MODEL_HOLDERS) {
      const holder = body?.child(key);
      if (!body || !holder?.has('model')) continue;
      const named = holder.text('model') ?? '';
      const model = named.replace(MODEL_PREFIX, '');
      if (this.models && !matchesAny(this.models, model)) {
        return gatewayError('model_not_allowed', `this key may not use the model ${JSON.stringify(model)}`);
      }
      const renamed = renamedFor(this.upstream, model);
      if (renamed) body = body.set(key, holder.set('model', named.slice(0, -model.length) + renamed));
    }
    return body?.isEdited ? Buffer.concat(body.chunks) : data;
  }
}
