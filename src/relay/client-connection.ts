import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { sizeOf, type ByteString } from '../core/bytes.ts';
import type { HeaderMap } from '../core/http.ts';
import { Account, type Ledger } from '../core/ledger.ts';
import { atEndOfTick } from '../upstream/end-of-tick.ts';

/** The client's side of an exchange. Every response ends with exactly one of `respond`, `end` and `abort`. */
export interface Downstream {
  /** Sets who is told when the client leaves, falls behind or catches up. */
  watch(watcher: DownstreamWatcher): void;
  /** Sends a whole response. */
  respond(status: number, headers: HeaderMap, body: ByteString | Buffer): void;
  start(status: number, headers: HeaderMap): void;
  /** A string is whole events, and a Buffer is part of any other body. */
  write(bytes: ByteString | Buffer): void;
  /** Whole events that are too long to be copied in one step. */
  writeParts(parts: ByteString[]): void;
  /** Bytes that only keep the connection alive. */
  heartbeat(bytes: ByteString): void;
  end(): void;
  /** Ends with bytes that must reach the client as a read of their own, where the connection can see to that. */
  endApart?(last: ByteString): void;
  /** Breaks the connection, so that what was sent can't pass for a whole body. */
  abort(): void;
}

export interface DownstreamWatcher {
  clientGone(): void;
  /** The client reads more slowly than we write. */
  clientBlocked(): void;
  clientDrained(): void;
}

/** How much may wait in a client's socket before its upstream is paused. */
const HIGH_WATER = 64 * 1024;
/** Time for a client to take what came before. */
const APART_MS = 100;
const NO_BODY = new Set([204, 304]);

/** What a connection needs from its server. */
export interface ConnectionPolicy {
  readonly clientTimeout: number;
  /** The gateway is draining, so the client should take its next request elsewhere. */
  readonly closing: boolean;
  readonly ledger: Ledger;
}

/** A client's HTTP response. All the events of one upstream read leave in one socket write, in the same tick. */
export class ClientConnection implements Downstream {
  /** The response is over, or its client has left. */
  private closed = false;
  private readonly response: ServerResponse;
  private readonly policy: ConnectionPolicy;
  /** Ours, on every response however it is sent. */
  private readonly ownHeaders: HeaderMap;
  private watcher: DownstreamWatcher | undefined;
  private pending: ByteString = '';
  /** Present while a long write goes out, a part in each turn of the event loop. All else waits behind it. */
  private parts: ByteString[] | undefined;
  private afterParts: 'end' | 'abort' | undefined;
  private flushQueued = false;
  private headersOut = false;
  private blocked = false;
  private over = false;
  /** What waits in the socket for a slow client. */
  private backlog: Account | undefined;

  constructor(response: ServerResponse, ownHeaders: HeaderMap, policy: ConnectionPolicy, onClose: () => void) {
    this.response = response;
    this.ownHeaders = ownHeaders;
    this.policy = policy;
    const close = (): void => {
      if (this.closed) return;
      this.closed = true;
      this.backlog?.hold(0);
      if (!this.over) this.watcher?.clientGone();
      onClose();
    };
    response.on('close', close);
    // A pipelined response that still waits for its turn is not told when the connection goes.
    if (!response.socket) {
      const { socket } = response.req;
      socket.setMaxListeners(0).once('close', close);
      response.once('socket', () => {
        socket.off('close', close);
        // Whatever timeout the socket has was set for the response before this one.
        this.runClientTimeout();
      });
    }
  }

  watch(watcher: DownstreamWatcher): void {
    this.watcher = watcher;
    if (this.closed) watcher.clientGone();
  }

  /** Invites the request's body, and gives up on a client that stops sending it. */
  awaitUpload(onStall: () => void): void {
    const { req: request } = this.response;
    if (request.headers.expect !== undefined) this.response.writeContinue();
    const onTimeout = (): void => {
      const { bytesRead } = request.socket;
      // We may be the one that has not read: our process was paused, or the upstream is taking no more.
      const wasPaused = request.isPaused();
      setImmediate(() => {
        if (wasPaused || request.complete || request.socket.bytesRead > bytesRead) this.runClientTimeout();
        else onStall();
      });
    };
    const onEnd = (): void => {
      request.off('timeout', onTimeout).off('end', onEnd);
      if (!this.over) this.runClientTimeout();
    };
    request.on('timeout', onTimeout).on('end', onEnd);
    this.runClientTimeout();
  }

  respond(status: number, headers: HeaderMap, body: ByteString | Buffer): void {
    if (this.over || this.closed) return;
    if (!NO_BODY.has(status) && this.response.req.method !== 'HEAD') headers['content-length'] = String(body.length);
    this.writeHead(status, headers);
    const { req: request, shouldKeepAlive } = this.response;
    if (request.complete || (shouldKeepAlive && !this.policy.closing)) return this.finish(body);
    // Ending would close the connection under the upload, and its sender would see a reset in place of this answer.
    this.over = true;
    this.response.write(body, 'latin1');
    request.once('end', () => this.finish('')).resume();
    this.runClientTimeout();
  }

  start(status: number, headers: HeaderMap): void {
    if (this.closed) return;
    this.writeHead(status, headers);
    this.queueFlush();
  }

  write(bytes: ByteString | Buffer): void {
    if (this.over || this.closed) return;
    if (typeof bytes === 'string') {
      this.pending += bytes;
      return this.queueFlush();
    }
    if (this.pending !== '') this.flush();
    this.headersOut = true;
    if (!this.response.write(bytes)) this.checkBacklog(this.response);
  }

  writeParts(parts: ByteString[]): void {
    if (this.over || this.closed) return;
    const isSending = this.parts !== undefined;
    this.parts = [...(this.parts ?? []), this.pending, ...parts];
    this.pending = '';
    this.awaitReader(sizeOf(this.parts));
    if (isSending) return;
    this.watcher?.clientBlocked();
    this.writeNextPart();
  }

  heartbeat(bytes: ByteString): void {
    this.write(bytes);
  }

  end(): void {
    if (this.parts) this.afterParts ??= 'end';
    else if (!this.over && !this.closed) this.finish(this.pending);
  }

  endApart(last: ByteString): void {
    setTimeout(() => {
      this.write(last);
      this.end();
    }, APART_MS);
  }

  abort(): void {
    if (this.over || this.closed) return;
    if (this.parts) return void (this.afterParts ??= 'abort');
    const { response } = this;
    const { socket } = response;
    if (response.headersSent) this.flush();
    this.over = true;
    if (!socket || !response.headersSent) return void response.destroy();
    // Where closing is how a body ends, as in HTTP/1.0, only a reset shows that it was cut.
    const framed = response.chunkedEncoding || response.req.httpVersion !== '1.0';
    socket.write('', () => (framed || socket.destroyed ? socket.destroy() : tcpUnder(socket).resetAndDestroy()));
    this.runClientTimeout();
  }

  flush(): void {
    const { response, pending } = this;
    this.flushQueued = false;
    if (this.over || this.closed || this.parts) return;
    this.pending = '';
    const { socket } = response;
    // `flushHeaders` would encode the headers' bytes a second time, as UTF-8. Node corks the socket, so
    // they still leave with the events.
    if (!this.headersOut) response.write('', 'latin1');
    this.headersOut = true;
    if (pending === '') return;
    if (socket && response.chunkedEncoding) {
      // Node's own framing makes four queued writes of each chunk. This is the same bytes in one.
      if (!socket.write(`${pending.length.toString(16)}\r\n${pending}\r\n`, 'latin1')) this.checkBacklog(socket);
    } else if (!response.write(pending, 'latin1')) {
      this.checkBacklog(response);
    }
  }

  private writeNextPart(): void {
    if (this.closed) return;
    const part = this.parts?.shift();
    if (part !== undefined) {
      this.headersOut = true;
      this.backlog?.hold(Math.max(part.length, this.backlog.held - part.length));
      return void this.response.write(part, 'latin1', () => setImmediate(() => this.writeNextPart()));
    }
    this.parts = undefined;
    this.caughtUp();
    if (this.afterParts) this[this.afterParts]();
    else this.flush();
  }

  private caughtUp(): void {
    if (this.over || this.parts) return;
    this.backlog?.hold(0);
    this.runClientTimeout();
    this.watcher?.clientDrained();
  }

  private writeHead(status: number, headers: HeaderMap): void {
    const { vary } = headers;
    Object.assign(headers, this.ownHeaders);
    if (vary !== undefined && this.ownHeaders.vary) headers.vary = [vary, this.ownHeaders.vary].flat().join(', ');
    // In answer to a request with credentials, a browser takes `*` for a header's name.
    if (this.ownHeaders['access-control-allow-credentials'] && headers['access-control-expose-headers'])
      headers['access-control-expose-headers'] = Object.keys(headers).join(', ');
    if (this.policy.closing) headers.connection = 'close';
    // Node garbles or refuses a file name beyond ASCII if it meets the length first.
    const disposition = headers['content-disposition'];
    this.response.writeHead(status, disposition ? { 'content-disposition': disposition, ...headers } : headers);
  }

  private finish(last: ByteString | Buffer): void {
    this.over = true;
    this.pending = '';
    this.response.end(last, 'latin1');
    if (this.response.writableLength > 0) this.awaitReader(this.response.writableLength);
  }

  private queueFlush(): void {
    if (this.flushQueued) return;
    this.flushQueued = true;
    atEndOfTick(this);
  }

  private checkBacklog(written: ServerResponse | NonNullable<ServerResponse['socket']>): void {
    if (written.writableLength <= HIGH_WATER) return;
    const wasBlocked = this.blocked;
    this.blocked = true;
    this.awaitReader(written.writableLength);
    if (wasBlocked) return;
    written.once('drain', () => {
      this.blocked = false;
      this.caughtUp();
    });
    this.watcher?.clientBlocked();
  }

  /** Bytes that have been written can't be refused, but they leave less room for others. */
  private awaitReader(bytes: number): void {
    (this.backlog ??= new Account(this.policy.ledger)).hold(bytes);
    this.runClientTimeout();
  }

  /**
   * Runs `timeouts.client` while it is the client that we wait for. A socket's own timeout sees progress inside a
   * single large write, and the server closes the socket on expiry.
   */
  private runClientTimeout(): void {
    const { socket, req: request } = this.response;
    const { clientTimeout } = this.policy;
    const waiting = this.blocked || this.parts !== undefined || this.over || !request.complete;
    socket?.setTimeout(waiting && clientTimeout < Infinity ? clientTimeout : 0);
  }
}

/** A TLS socket can't be reset, and Node has no public way to the one beneath it. */
function tcpUnder(socket: Socket & { _parent?: Socket | null }): Socket {
  return socket._parent ?? socket;
}
