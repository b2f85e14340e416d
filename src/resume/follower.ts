import { slicesOf, withoutBom, type ByteString } from '../core/bytes.ts';
import { gatewayError, withRequestId, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import type { Outcome } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import type { Downstream, DownstreamWatcher } from '../relay/client-connection.ts';
import { respondWithError, streamHeaders } from '../relay/sink.ts';
import { blocksOf, hasDataLine, hasIdLine, withoutIdLines } from '../sse/framer.ts';
import { endingFor, heartbeatFor, inBandError, type Quirks } from '../wires/clients.ts';
import { WIRES } from '../wires/index.ts';
import { blocksAt, EventScan, isCounted, type Block } from './events.ts';
import type { Ending, Head, Reader, Recording } from './recording.ts';

/** The id of the events that close a cut stream. They are not in the recording, and nothing comes after them. */
export const LAST_ID = 'end';
/** A longer event is written in parts, or every slow follower's socket would hold a copy of all of it. */
const WRITE_BYTES = 64 * 1024;
/** How long another replica's write may have been on its way when the client asked. */
const TRANSIT_MS = 1500;

type Interruption = Exclude<Ending, Outcome>;
type Cut = [outcome: Outcome, error: ApiError];

const SHUTDOWN: Cut = ['shutdown', gatewayError('gateway_shutdown', 'the gateway is shutting down')];
const CUTS: Record<Interruption, Cut> = {
  stopped: ['client_gone', gatewayError('stream_stopped', 'the stream was stopped on request')],
  abandoned: [
    'client_gone',
    gatewayError('stream_abandoned', 'nobody followed the stream for resume.grace, so it was stopped'),
  ],
  lost: ['truncated', gatewayError('stream_lost', 'the gateway that was generating the stream is gone')],
  overloaded: ['truncated', gatewayError('stream_lost', 'the stream could not be kept within limits.buffered')],
  unreachable: ['truncated', gatewayError('stream_lost', 'Redis has been out of reach for too long')],
};

function isInterruption(ending: Ending | undefined): ending is Interruption {
  return ending !== undefined && ending in CUTS;
}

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
  onHeartbeat?(): void;
  /** Called once. */
  onEnd?(result: { status: number; outcome: Outcome; error: string | null; heartbeats: number }): void;
}

/** Serves one client from a recording, at that client's pace. A slow one holds up neither the upstream nor the others. */
export class Follower implements Reader, DownstreamWatcher {
  offset = 0;
  private readonly parts: FollowerParts;
  private readonly joinedAt = performance.now();
  /** The events before `offset`. They are counted only up to the client's position, unless it wants ids. */
  private events = 0;
  /** What is left to write of the piece at `offset`. */
  private unsent: Iterator<ByteString, void> | undefined;
  private hasSentId = false;
  /** Set once the response has begun. */
  private status: number | undefined;
  private isBlocked = false;
  private isOver = false;
  private heartbeats = 0;
  private heartbeatTimer: NodeJS.Timeout | undefined;
  private lastWriteAt = 0;

  constructor(parts: FollowerParts) {
    this.parts = parts;
  }

  start(): void {
    this.parts.recording.attach(this);
    this.parts.client.watch(this);
    this.wake();
  }

  wake(): void {
    const { recording, client } = this.parts;
    if (this.isOver || this.isBlocked || (this.status === undefined && !this.begin())) return;
    for (let piece; (piece = recording.pieceAt(this.offset)); this.offset += piece.length) {
      if (!this.sendPiece()) return;
    }
    if (!recording.ending) return;
    if (isInterruption(recording.ending)) return this.cutShort(CUTS[recording.ending]);
    client.end();
    this.end(recording.ending);
  }

  /** Sends a heartbeat, unless the client has a backlog or is in the middle of an event. */
  heartbeat(bytes: ByteString): boolean {
    if (this.isOver || this.isBlocked || this.unsent) return false;
    this.parts.client.heartbeat(bytes);
    return true;
  }

  shutDown(): void {
    const { recording, client } = this.parts;
    if (this.isOver) return;
    if (this.status === undefined || (!recording.isCopy && this.offset === recording.size)) this.cutShort(SHUTDOWN);
    if (this.isOver) return;
    // There is more of the stream. An error would end it for this client, but a broken connection makes it rejoin.
    client.abort();
    this.end(...SHUTDOWN);
  }

  clientGone(): void {
    this.end('client_gone');
  }

  clientBlocked(): void {
    this.isBlocked = true;
  }

  clientDrained(): void {
    this.isBlocked = false;
    this.wake();
    this.parts.recording.trim();
  }

  /** Starts the response if the recording has come far enough, and refuses if it never will. */
  private begin(): boolean {
    const { recording, position, wantsIds, client } = this.parts;
    const { head, ending } = recording;
    const cut = isInterruption(ending) && CUTS[ending];
    const isReplay = ending && !cut && recording.isWhole && head && head.status < 300;
    const scan = position > 0 || isReplay ? EventScan.of(recording) : undefined;
    if (scan && !scan.readTo(isReplay ? Infinity : position)) return false;
    const events = scan?.events ?? 0;
    if (cut && !head) {
      this.cutShort(cut);
    } else if (!cut && events < position) {
      if (!ending && recording.currentAsOf < this.joinedAt + TRANSIT_MS) return false;
      const detail = `Last-Event-ID is ${position}, but the stream has had ${events} events`;
      this.cutShort(['rejected', gatewayError('stream_position_unknown', detail)]);
    } else if (isReplay && wantsIds && position === events) {
      // Any other answer would have `EventSource` come back for ever.
      client.respond((this.status = 204), {}, '');
      this.end('complete');
    } else if (head) {
      if (scan) ({ offset: this.offset, events: this.events } = scan.markBefore(position));
      this.startResponse(head, isReplay ? { 'x-streamward-events': String(events) } : {});
      return true;
    }
    return false;
  }

  private startResponse({ status, headers }: Head, length: HeaderMap): void {
    // The holder of a ticket gets the answer, but not what the upstream's headers say of the account.
    const recorded = this.parts.wantsIds ? { ...streamHeaders({}), 'content-type': headers['content-type'] } : headers;
    this.status = status;
    this.parts.client.start(status, { ...recorded, ...this.parts.headers, ...length });
    this.lastWriteAt = performance.now();
    if (status < 300) this.checkHeartbeat();
  }

  /** Sends the piece at `offset`. False if some of it must wait for the next turn. */
  private sendPiece(): boolean {
    const { recording, client, quirks } = this.parts;
    while (recording.mayWork) {
      const bytes = (this.unsent ??= this.writes()).next().value;
      if (bytes === undefined) {
        this.unsent = undefined;
        return true;
      }
      if (bytes === '') continue;
      recording.countWork(bytes);
      client.write(bytes);
      if (!this.heartbeatTimer) continue;
      this.hasSentId ||= hasIdLine(bytes);
      if (!quirks.ignoresComments || hasDataLine(bytes)) this.lastWriteAt = performance.now();
    }
    return false;
  }

  /** What this client gets of a piece: nothing up to its position, and our ids in place of the upstream's. */
  private *writes(): Generator<ByteString, void> {
    const { recording, position, wantsIds } = this.parts;
    if (!wantsIds && this.events >= position) return yield* slicesOf(recording.partsAt(this.offset), WRITE_BYTES);
    for (const block of blocksAt(recording, this.offset)) {
      const isNew = this.events >= position;
      const id = block && isCounted(block.bytes, block.short) ? `id: ${++this.events}\n` : '';
      if (!block || !isNew) yield '';
      else yield* slicesOf(wantsIds ? [id, ...withoutOwnId(block)] : block.parts, WRITE_BYTES);
    }
  }

  private checkHeartbeat(): void {
    const { recording, quirks, settings, wantsIds } = this.parts;
    const now = performance.now();
    if (now - this.lastWriteAt >= settings.heartbeat) {
      this.lastWriteAt = now;
      if (this.heartbeat(heartbeatFor(WIRES[recording.label.wire], quirks, wantsIds || this.hasSentId))) {
        this.heartbeats++;
        this.parts.onHeartbeat?.();
      }
    }
    const wait = this.lastWriteAt + settings.heartbeat - now;
    if (wait < 2 ** 31) this.heartbeatTimer = setTimeout(() => this.checkHeartbeat(), Math.max(1, wait));
  }

  /** Does nothing if the events can't all be read in this turn. */
  private cutShort([outcome, error]: Cut): void {
    const { recording, client, wantsIds, quirks, settings } = this.parts;
    const { wire, requestId } = recording.label;
    const named = withRequestId(error, requestId);
    if (this.status === undefined) {
      this.status = error.status;
      respondWithError(client, WIRES[wire], named);
    } else if (this.status >= 300) {
      client.abort();
    } else {
      const scan = EventScan.of(recording);
      if (!scan.readTo(Infinity)) return;
      // If its finish has come, the answer is whole, and only lacks its end marker.
      const { finished } = scan.reader;
      const inBand = { ...named, fields: { request_id: requestId } };
      // A broken connection would only bring the client back, so even one that prefers it gets the error.
      const told = finished ? undefined : (inBandError(inBand, quirks) ?? inBand);
      const bytes = scan.reader.ending(endingFor(told, settings.cutNotice, quirks));
      for (const block of blocksOf(bytes))
        client.write(wantsIds && isCounted(block) ? `id: ${LAST_ID}\n${block}` : block);
      client.end();
      if (finished) return this.end('complete');
    }
    this.end(outcome, error);
  }

  private end(outcome: Outcome, error?: ApiError): void {
    if (this.isOver) return;
    this.isOver = true;
    clearTimeout(this.heartbeatTimer);
    this.parts.recording.detach(this);
    const { status = 499, heartbeats } = this;
    this.parts.onEnd?.({ status, outcome, error: error?.code ?? null, heartbeats });
  }
}

/** A long block is searched only if its short form has an id. */
function withoutOwnId({ bytes, parts, short }: Block): ByteString[] {
  if (hasIdLine(`${withoutBom(short)}\n`)) return [withoutIdLines(withoutBom(bytes))];
  return parts.with(0, withoutBom(parts[0] ?? ''));
}
