import type { ByteString } from '../core/bytes.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/headers.ts';
import type { Outcome } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import type { Downstream, DownstreamWatcher } from '../exchange/downstream.ts';
import { respondWithError, streamHeaders } from '../exchange/reply.ts';
import { hasDataLine, hasIdLine } from '../sse/blocks.ts';
import type { Head, Reader, Recording } from './recording.ts';
import { WIRES } from '../wires/index.ts';
import { heartbeatFor, type Quirks } from '../wires/quirks.ts';
import { LAST_ID, withIds } from './event-ids.ts';
import { closeEarly, CUTS, isInterruption, type Cut } from './interruptions.ts';
import { eventCount, placeAfter } from './positions.ts';

/** A backlog goes out in turns of this size, so that the socket can push back and other streams get their turn. */
const TURN_BYTES = 64 * 1024;
/** How long another replica's write may have been on its way when the client asked. */
const TRANSIT_MS = 1500;
const SHUTDOWN: Cut = { outcome: 'shutdown', error: gatewayError('gateway_shutdown', 'the gateway is shutting down') };

export interface FollowerParts {
  recording: Recording;
  client: Downstream;
  /** How many events the client has had. */
  position: number;
  /** The client is an `EventSource`, which needs `id:` lines. */
  wantsIds: boolean;
  /** Added to the recorded ones. */
  headers: HeaderMap;
  quirks: Quirks;
  settings: Pick<Settings, 'heartbeat' | 'cutNotice'>;
  onHeartbeat(): void;
  /** Called once. */
  onEnd(result: FollowResult): void;
}

export interface FollowResult {
  status: number;
  outcome: Outcome;
  error: string | null;
  heartbeats: number;
}

/** Serves one client from a recording, at that client's pace. A slow one holds up neither the upstream nor the others. */
export class Follower implements Reader, DownstreamWatcher {
  offset = 0;
  private readonly parts: FollowerParts;
  private readonly joinedAt = performance.now();
  private skip = 0;
  private lastId: number;
  private hasSentId: boolean;
  /** Set once the response has begun. */
  private status: number | undefined;
  private isBlocked = false;
  private isOver = false;
  private nextTurn: NodeJS.Immediate | undefined;
  private heartbeats = 0;
  private heartbeatTimer: NodeJS.Timeout | undefined;
  private lastWriteAt = 0;

  constructor(parts: FollowerParts) {
    this.parts = parts;
    this.lastId = parts.position;
    this.hasSentId = parts.wantsIds;
  }

  start(): void {
    this.parts.client.watch(this);
    this.parts.recording.attach(this);
    this.wake();
  }

  wake(): void {
    const { recording } = this.parts;
    if (this.isOver || this.isBlocked || this.nextTurn) return;
    if (this.status === undefined && !this.begin()) return;
    for (
      let budget = TURN_BYTES, piece;
      (piece = recording.pieceAt(this.offset)) !== undefined;
      this.offset += piece.length
    ) {
      if (budget <= 0) return void (this.nextTurn = setImmediate(() => this.takeTurn()));
      budget -= piece.length;
      this.send(piece.slice(this.skip));
      this.skip = 0;
    }
    const { ending } = recording;
    if (ending === undefined) return;
    if (isInterruption(ending)) return this.cutShort(CUTS[ending]);
    this.parts.client.end();
    this.end(ending);
  }

  /** Sends a heartbeat, unless the client still has a backlog to take. */
  heartbeat(bytes: ByteString): boolean {
    if (this.isOver || this.isBlocked) return false;
    this.parts.client.heartbeat(bytes);
    return true;
  }

  shutDown(): void {
    if (this.isOver) return;
    const { recording, client } = this.parts;
    if (!recording.isCopy || this.status === undefined) return this.cutShort(SHUTDOWN);
    // The stream goes on elsewhere. An error would end it for this client; a broken connection makes it rejoin.
    client.abort();
    this.end(SHUTDOWN.outcome, SHUTDOWN.error);
  }

  clientGone(): void {
    this.end('client_gone');
  }

  clientBlocked(): void {
    this.isBlocked = true;
  }

  clientDrained(): void {
    this.isBlocked = false;
    if (!this.nextTurn) this.takeTurn();
  }

  private takeTurn(): void {
    this.nextTurn = undefined;
    this.wake();
    this.parts.recording.trim();
  }

  /** Starts the response if the recording has come far enough, and refuses if it never will. */
  private begin(): boolean {
    const { recording, position, wantsIds, client } = this.parts;
    const { head, ending } = recording;
    const cut = ending !== undefined && isInterruption(ending) ? CUTS[ending] : undefined;
    if (!head) {
      if (cut) this.cutShort(cut);
      else if (position > 0) this.awaitPosition();
      return false;
    }
    const place = placeAfter(recording, position) ?? (cut && { piece: recording.size, offset: 0 });
    if (!place) {
      this.awaitPosition();
      return false;
    }
    const total = ending && !cut && recording.isWhole && head.status < 300 ? eventCount(recording) : undefined;
    if (wantsIds && position === total) {
      // Any other answer would have `EventSource` come back for ever.
      client.respond((this.status = 204), {}, '');
      this.end('complete');
      return false;
    }
    this.offset = place.piece;
    this.skip = place.offset;
    this.startResponse(head, total);
    return true;
  }

  private awaitPosition(): void {
    const { recording, position } = this.parts;
    if (!recording.ending && recording.currentAsOf < this.joinedAt + TRANSIT_MS) return;
    const detail = `Last-Event-ID is ${position}, but the stream has had ${eventCount(recording)} events`;
    this.cutShort({ outcome: 'rejected', error: gatewayError('stream_position_unknown', detail) });
  }

  private startResponse({ status, headers }: Head, total: number | undefined): void {
    const length = total === undefined ? {} : { 'x-streamward-events': String(total) };
    // Whoever holds a ticket is given the answer, not what the upstream's headers say of the account.
    const recorded = this.parts.wantsIds ? { ...streamHeaders({}), 'content-type': headers['content-type'] } : headers;
    this.status = status;
    this.parts.client.start(status, { ...recorded, ...this.parts.headers, ...length });
    this.lastWriteAt = performance.now();
    if (status < 300) this.scheduleHeartbeat();
  }

  private send(piece: ByteString): void {
    if (piece === '') return;
    this.parts.client.write(this.parts.wantsIds ? withIds(piece, () => ++this.lastId) : piece);
    if (!this.heartbeatTimer) return;
    this.hasSentId ||= hasIdLine(piece);
    if (!this.parts.quirks.ignoresComments || hasDataLine(piece)) this.lastWriteAt = performance.now();
  }

  private scheduleHeartbeat(): void {
    const wait = this.lastWriteAt + this.parts.settings.heartbeat - performance.now();
    if (wait < 2 ** 31) this.heartbeatTimer = setTimeout(() => this.checkHeartbeat(), Math.max(1, wait));
  }

  private checkHeartbeat(): void {
    const { recording, quirks, settings } = this.parts;
    const now = performance.now();
    if (now - this.lastWriteAt >= settings.heartbeat) {
      this.lastWriteAt = now;
      if (this.heartbeat(heartbeatFor(WIRES[recording.label.wire], quirks, this.hasSentId))) {
        this.heartbeats++;
        this.parts.onHeartbeat();
      }
    }
    this.scheduleHeartbeat();
  }

  private cutShort({ outcome, error }: Cut): void {
    const { recording, client, wantsIds, quirks, settings } = this.parts;
    if (this.status === undefined) {
      this.status = error.status;
      respondWithError(client, WIRES[recording.label.wire], error);
    } else if (this.status >= 300) {
      client.abort();
    } else {
      const how = { error, notice: settings.cutNotice, nameErrors: quirks.needsNamedErrors === true };
      const { bytes, isWhole } = closeEarly(recording, this.offset, how);
      client.write(wantsIds ? withIds(bytes, () => LAST_ID) : bytes);
      client.end();
      if (isWhole) return this.end('complete');
    }
    this.end(outcome, error);
  }

  private end(outcome: Outcome, error?: ApiError): void {
    if (this.isOver) return;
    this.isOver = true;
    clearTimeout(this.heartbeatTimer);
    clearImmediate(this.nextTurn);
    this.parts.recording.detach(this);
    this.parts.onEnd({ status: this.status ?? 499, outcome, error: error?.code ?? null, heartbeats: this.heartbeats });
  }
}
