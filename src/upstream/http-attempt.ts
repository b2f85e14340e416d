import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import type { Transform } from 'node:stream';
import zlib from 'node:zlib';
import type { Dispatcher } from 'undici';
import type { ByteString } from '../core/bytes.ts';
import type { ConnectionFault } from '../core/failure.ts';
import { headerValue, isLabelledSse, type HeaderMap } from '../core/http.ts';
import type { Upstream } from '../core/settings.ts';
import type { DirectResponse } from './direct-reads.ts';
import { atEndOfTick } from './end-of-tick.ts';
import { responseHeaders } from './headers.ts';
import { LARGE_READ, Pacer, type Paced } from './pacer.ts';
import { isOurShortage } from './shortage.ts';
import type { AttemptHandle, AttemptListener } from './transport.ts';

/** One error serves every cancellation, since making a stack trace is costly and nobody reads it. */
const CANCELLED = new Error('cancelled');
/** A pooled connection that had been closed fails within a round trip. A later break may have been billed. */
const STALE_WITHIN = 2000;
/** Replaces ECONNRESET, which undici would take for the proper end of a body that has no length. */
const RESET = 'STREAMWARD_RESET';
const CLOSED = new Set(['UND_ERR_SOCKET', RESET, 'EPIPE']);
const DESCRIPTIONS: Readonly<Record<string, string>> = {
  UND_ERR_SOCKET: 'connection closed',
  [RESET]: 'ECONNRESET',
  // Our own aborts are never reported.
  UND_ERR_ABORTED: 'the outbound proxy refused the tunnel',
  UND_ERR_PRX_CONN: 'the outbound proxy closed the connection',
};

/** With `finishFlush`, a cut body still yields all that arrived. The wire's reader decides whether it is whole. */
const unzip = (chunkSize?: number) => zlib.createUnzip({ chunkSize, finishFlush: zlib.constants.Z_SYNC_FLUSH });
export const DECODERS = new Map<string, (chunkSize?: number) => Transform>([
  ['gzip', unzip],
  ['x-gzip', unzip],
  ['deflate', unzip],
  ['br', (chunkSize) => zlib.createBrotliDecompress({ chunkSize, finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH })],
  ['zstd', (chunkSize) => zlib.createZstdDecompress({ chunkSize, finishFlush: zlib.constants.ZSTD_e_flush })],
]);

/** undici does not say which connection a request used, but it fails the request with that socket's error. */
const connectionNumbers = new WeakMap<Error, number>();
let connectionsOpened = 0;

/** Numbers undici's sockets and sees their errors before it does, until the returned function is called. */
export function watchSockets(): () => void {
  const onConnected = (message: unknown) => {
    const number = ++connectionsOpened;
    const { socket } = message as { socket: Socket };
    socket.prependListener('error', (error: NodeJS.ErrnoException) => {
      connectionNumbers.set(error, number);
      if (error.code === 'ECONNRESET') error.code = RESET;
    });
    readBeforeFailing(socket);
  };
  subscribe('undici:client:connected', onConnected);
  return () => unsubscribe('undici:client:connected', onConnected);
}

/**
 * An upstream may refuse a request and close while the body is still going up. Node destroys a socket whose write
 * fails, with that refusal unread, so the failure is kept back until the event loop has polled the socket again.
 */
function readBeforeFailing(socket: Socket): void {
  const [write, writev] = [socket._write.bind(socket), socket._writev?.bind(socket)];
  const later =
    (done: (error?: Error | null) => void) =>
    (error?: Error | null): void =>
      error ? void setImmediate(() => setImmediate(done, error)) : done();
  socket._write = (chunk, encoding, done) => write(chunk, encoding, later(done));
  if (writev) socket._writev = (chunks, done) => writev(chunks, later(done));
}

/** One request over undici. Its callbacks are synchronous, so an event costs no promise and no stream. */
export class HttpAttempt implements Dispatcher.DispatchHandler, AttemptHandle, DirectResponse, Paced {
  bytesForParser: number | undefined;
  isChunked = false;
  /** Gives the connection back, saying whether the response came to its end. */
  release: ((isWhole: boolean) => void) | undefined;
  redirects: { follows(status: number, headers: HeaderMap): boolean } | undefined;
  /** Unset once the attempt has ended, for whatever reason. */
  private listener: AttemptListener | undefined;
  private readonly upstream: Upstream;
  private readonly readsAnswer: boolean;
  private controller: Dispatcher.DispatchController | undefined;
  private decoder: Transform | undefined;
  private readonly olderConnections = connectionsOpened;
  private arrived: Buffer[] | undefined;
  /** Present from the first large read on. */
  private pacer: Pacer | undefined;
  private isPausedForClient = false;
  /** Until the request is written, when it was made: undici may find the connection dead before that. */
  private sentAt = performance.now();
  private answered = false;
  private bodyOver = false;
  /** NaN unless the body has a length. */
  private bytesLeft = NaN;
  private dropsBody = false;
  /** A fault that is reported once the decoder has given what came before it. */
  private fault: string | undefined;

  constructor(listener: AttemptListener, upstream: Upstream, readsAnswer: boolean) {
    this.listener = listener;
    this.upstream = upstream;
    this.readsAnswer = readsAnswer;
  }

  get takesChunks(): boolean {
    return !this.bodyOver && this.controller?.paused === false;
  }

  pause(): void {
    this.isPausedForClient = true;
    this.paceChanged();
  }

  resume(): void {
    this.isPausedForClient = false;
    this.paceChanged();
  }

  paceChanged(): void {
    // A finished request's connection may be serving another by now.
    const source = this.decoder ?? (this.bodyOver ? undefined : this.controller);
    if (this.isPausedForClient || this.pacer?.isBehind) source?.pause();
    else source?.resume();
  }

  deliver(bytes: Buffer): void {
    this.listener?.data(bytes);
  }

  cancel(): void {
    this.listener = undefined;
    this.decoder?.destroy();
    if (!this.bodyOver) this.controller?.abort(CANCELLED);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    this.sentAt = performance.now();
    if (this.listener) this.listener.connected();
    else controller.abort(CANCELLED);
  }

  onRequestUpgrade(
    _controller: Dispatcher.DispatchController,
    _status: number,
    received: HeaderMap,
    socket: Socket,
  ): void {
    const { listener } = this;
    this.listener = undefined;
    this.bodyOver = true;
    this.release?.(false);
    if (listener?.upgraded) listener.upgraded(responseHeaders(received, this.upstream), socket);
    else socket.destroy();
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number, received: HeaderMap): void {
    if (status < 200) return;
    this.answered = true;
    if (this.redirects?.follows(status, received)) {
      this.listener = undefined;
      this.dropsBody = true;
      return;
    }
    this.isChunked = received['transfer-encoding'] === 'chunked';
    this.bytesLeft = Number(headerValue(received, 'content-length'));
    // They are views of the socket's read, which they would keep alive for as long as the stream.
    controller.rawHeaders = null;
    const { upstream, readsAnswer } = this;
    const headers = responseHeaders(received, upstream);
    // A redirect's body repeats its location, key and all, and would be relayed unread.
    if (!readsAnswer && status < 400 && status >= 300 && upstream.secrets.length > 0) {
      this.dropsBody = true;
      delete headers['content-length'];
      delete headers['content-encoding'];
    }
    const encoding = headerValue(headers, 'content-encoding');
    if (encoding !== undefined && (readsAnswer || status >= 400 || isLabelledSse(headers))) {
      this.decode(encoding, headers, controller);
    }
    this.listener?.head(status, headers);
  }

  onResponseData(_controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.takeData(chunk);
  }

  takeRead(bytes: ByteString): void {
    if (this.dropsBody || this.decoder || this.arrived || this.pacer?.isActive)
      this.takeData(Buffer.from(bytes, 'latin1'));
    else this.listener?.data(bytes);
  }

  takeData(chunk: Buffer): void {
    this.bytesLeft -= chunk.length;
    if (this.dropsBody) return;
    if (this.decoder) {
      if (!this.decoder.write(chunk)) this.controller?.pause();
    } else if (this.arrived) {
      this.arrived.push(chunk);
    } else {
      this.arrived = [chunk];
      atEndOfTick(this);
    }
  }

  /** undici gives each HTTP chunk by itself. Those of one read are joined, so that they are parsed and written once. */
  flush(): void {
    const { arrived } = this;
    if (!arrived) return;
    this.arrived = undefined;
    this.pace((arrived.length === 1 && arrived[0]) || Buffer.concat(arrived));
  }

  private pace(bytes: Buffer): void {
    if (bytes.length >= LARGE_READ) this.pacer ??= new Pacer(this);
    if (this.pacer) this.pacer.push(bytes);
    else this.listener?.data(bytes);
  }

  onResponseEnd(): void {
    this.bodyOver = true;
    if (this.decoder) this.decoder.end();
    else this.finish();
    this.release?.(true);
  }

  onResponseError(_controller: Dispatcher.DispatchController | undefined, error: Error): void {
    this.bodyOver = true;
    // After it reports a proxy's 407, undici still delivers that answer's body.
    this.dropsBody = true;
    this.release?.(false);
    if (!this.listener) return;
    const { code = error.name } = error as NodeJS.ErrnoException;
    // Paused on a body's last byte, undici has not yet seen that it is whole, and takes a close for a cut.
    if (this.bytesLeft !== 0) this.fault = describe(error, code);
    if (this.decoder) return void this.decoder.end();
    const failedAtOnce = !this.answered && performance.now() - this.sentAt < STALE_WITHIN;
    const wasPooled = (connectionNumbers.get(error) ?? Infinity) <= this.olderConnections;
    const stale = failedAtOnce && wasPooled && CLOSED.has(code);
    const cause = stale ? 'stale_connection' : isOurShortage(error) ? 'no_resources' : 'unreachable';
    // undici reports some faults from inside `dispatch`, and others before it has cleaned up the connection.
    queueMicrotask(() => this.finish(cause));
  }

  private decode(encoding: string, headers: HeaderMap, controller: Dispatcher.DispatchController): void {
    const decoder = DECODERS.get(encoding.toLowerCase())?.();
    if (!decoder) return;
    delete headers['content-encoding'];
    delete headers['content-length'];
    this.decoder = decoder
      .on('data', (chunk: Buffer) => this.pace(chunk))
      .on('drain', () => this.bodyOver || controller.resume())
      .on('end', () => this.finish())
      .on('error', () => {
        this.fault = `broken ${encoding} data`;
        this.finish();
      });
  }

  private finish(cause: ConnectionFault = 'unreachable'): void {
    this.flush();
    if (this.pacer) this.pacer.afterAll(() => this.report(cause));
    else this.report(cause);
  }

  private report(cause: ConnectionFault): void {
    const { listener, fault } = this;
    this.listener = undefined;
    if (fault === undefined) listener?.bodyEnded();
    else listener?.failed(cause, fault);
  }
}

/** The error's message is never passed on: it may hold an address, or a proxy's password. */
function describe(error: Error, code: string): string {
  return error.message.includes('(407)') ? 'the outbound proxy wants a valid password' : (DESCRIPTIONS[code] ?? code);
}
