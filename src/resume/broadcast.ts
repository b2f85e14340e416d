import { concatenate, type ByteString } from '../core/bytes.ts';
import { withRequestId, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import type { ExchangeRecord, Outcome } from '../core/record.ts';
import { quotesSecret, redact } from '../core/secrets.ts';
import type { Downstream, DownstreamWatcher } from '../relay/client-connection.ts';
import { respondWithError } from '../relay/sink.ts';
import { blocksOf } from '../sse/framer.ts';
import { shortFormOf } from '../sse/long-block.ts';
import { WIRES } from '../wires/index.ts';
import { readBlock } from '../wires/reader.ts';
import type { Follower } from './follower.ts';
import type { Recording, Source } from './recording.ts';

/** A released recording pauses its upstream when its clients are this far behind. */
const HIGH_WATER = 64 * 1024;
/** How soon to look again at a stream that is followed from another replica. */
const RECHECK_MS = 1000;

/**
 * The client's side of a resumable exchange. It writes to a recording, which every client follows, even the first:
 * a client that vanishes without closing its connection must not pause the answer that it is about to rejoin.
 */
export class Broadcast implements Downstream, Source {
  private readonly recording: Recording;
  private readonly grace: number;
  /** The client whose request this is. The exchange's heartbeats are in its form, and in its record. */
  private readonly first: Follower;
  /** Hidden wherever the upstream quotes them, since a recording goes to Redis and to the holders of its ticket. */
  private readonly credentials: readonly string[];
  private watcher: DownstreamWatcher | undefined;
  private aloneSince: number | undefined;
  private graceTimer: NodeJS.Timeout | undefined;
  private isPaused = false;
  private isAborted = false;
  private stoppedAs: 'stopped' | 'abandoned' | undefined;

  constructor(recording: Recording, first: Follower, grace: number, credentials: readonly string[]) {
    this.recording = recording;
    this.first = first;
    this.grace = grace;
    this.credentials = credentials;
    recording.source = this;
  }

  watch(watcher: DownstreamWatcher): void {
    this.watcher = watcher;
    this.first.start();
    // It was stopped during admission. The exchange starts in this tick, and can only be told after that.
    if (this.stoppedAs) queueMicrotask(() => watcher.clientGone());
  }

  respond(status: number, headers: HeaderMap, body: ByteString | Buffer): void {
    this.start(status, headers);
    this.write(body);
  }

  start(status: number, { 'content-length': _length, ...headers }: HeaderMap): void {
    const hide = (value: string): string => redact(value, this.credentials);
    for (const [name, value] of Object.entries(headers)) {
      headers[name] = Array.isArray(value) ? value.map(hide) : value && hide(value);
    }
    this.recording.begin({ status, headers });
  }

  write(bytes: ByteString | Buffer): void {
    this.recording.append(this.redacted(typeof bytes === 'string' ? bytes : bytes.toString('latin1')));
    if (!this.recording.isWhole) this.readersChanged();
  }

  writeParts(parts: ByteString[]): void {
    if (quotesSecret(parts, this.credentials)) return this.write(concatenate(parts));
    this.recording.appendParts(parts);
    if (!this.recording.isWhole) this.readersChanged();
  }

  heartbeat(bytes: ByteString): void {
    this.first.heartbeat(bytes);
  }

  /** The recording ends in `conclude`, which follows in the same tick and knows the outcome. */
  end(): void {}

  abort(): void {
    this.isAborted = true;
  }

  /** The request was refused before it had an exchange. Whoever has joined it meanwhile is told the same. */
  refuse(error: ApiError, outcome: Outcome): void {
    if (this.stoppedAs) return;
    const { wire, requestId } = this.recording.label;
    respondWithError(this, WIRES[wire], withRequestId(error, requestId));
    this.recording.end(outcome, false);
  }

  /** Takes the exchange's record, or nothing if the request ended before it had an exchange. */
  conclude(record?: ExchangeRecord): void {
    const { recording } = this;
    clearTimeout(this.graceTimer);
    // An ended recording is kept for minutes, and must not keep the exchange and its sockets with it.
    recording.source = this.watcher = undefined;
    const ending = !record || this.isAborted ? (this.stoppedAs ?? 'lost') : record.outcome;
    const gaveOutput = record !== undefined && record.first_output_ms !== null;
    // A stopped stream is kept even if empty, so that a late reconnect does not start it again.
    recording.end(ending, gaveOutput || ending === 'stopped');
  }

  stop(as: 'stopped' | 'abandoned' = 'stopped'): void {
    this.stoppedAs ??= as;
    this.watcher?.clientGone();
  }

  readersChanged(): void {
    const { recording } = this;
    const isBacklogged = !recording.isWhole && recording.held > HIGH_WATER;
    if (isBacklogged !== this.isPaused) {
      this.isPaused = isBacklogged;
      if (isBacklogged) this.watcher?.clientBlocked();
      else this.watcher?.clientDrained();
    }
    if (recording.readers.size > 0) {
      clearTimeout(this.graceTimer);
      this.aloneSince = undefined;
    } else if (this.aloneSince === undefined && this.watcher) {
      this.aloneSince = performance.now();
      this.graceTimer = setTimeout(() => this.checkGrace());
    }
  }

  /** Only errors are changed: a dummy key such as `ollama` may well be a word of the answer. */
  private redacted(piece: ByteString): ByteString {
    const { head, label } = this.recording;
    const clean = redact(piece, this.credentials);
    if (clean === piece || (head && head.status >= 300)) return clean;
    const reader = WIRES[label.wire].reader({ choices: 1, finishOptional: false });
    return blocksOf(piece)
      .map((block) => (readBlock(reader, shortFormOf(block)).reading.error ? redact(block, this.credentials) : block))
      .join('');
  }

  private checkGrace(): void {
    const { recording, aloneSince = Infinity } = this;
    const left = Math.max(aloneSince, recording.followedElsewhereUntil) + this.grace - performance.now();
    // Nobody can join a released recording, so it gets no grace.
    if (left <= 0 || !recording.isWhole) return this.stop('abandoned');
    this.graceTimer = setTimeout(() => this.checkGrace(), Math.min(left, RECHECK_MS));
  }
}
