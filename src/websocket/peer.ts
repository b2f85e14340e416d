import type { Socket } from 'node:net';
import { Receiver, Sender } from 'ws';
import type { ByteString } from '../core/bytes.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { Account, type Ledger } from '../core/ledger.ts';
import { atEndOfTick } from '../upstream/end-of-tick.ts';
import { closePayload, closingFor, DROPPED, PROTOCOL_ERROR, type Closing } from './closing.ts';

export const TEXT = 0x1;
export const BINARY = 0x2;
const CLOSE = 0x8;
export const PING = 0x9;
export const PONG = 0xa;
const FIN = 0x80;

/** How much may wait in a socket before the other side is paused. */
const HIGH_WATER = 64 * 1024;
/** How long a peer that has been sent our close frame may stay silent before its socket is destroyed. */
const CLOSE_WAIT = 5000;
/** The bounds that `ws` puts on a message in tiny pieces. Its receiver has none of its own. */
const MAX_FRAGMENTS = 16 * 1024;
const MAX_CHUNKS = 256 * 1024;
const TOO_LARGE = /LENGTH$|TOO_MANY/;
const MASKED_HEADER_BYTES = 6;

export interface PeerListener {
  /** A whole message, a ping or a pong. */
  received(from: Peer, opcode: number, data: Buffer): void;
  /** `blocked` has changed. */
  flowChanged(): void;
  /** Nothing more will come from this peer. Not called after `close`. */
  ended(from: Peer, closing: Closing): void;
  crashed(error: unknown): void;
}

export interface PeerOptions {
  isClient: boolean;
  maxMessageBytes: number;
  /** For a peer that neither reads nor finishes its message. */
  timeout: number;
  ledger: Ledger;
}

/**
 * One side of a connection. It uses the parser and the framing of `ws`, but not its `WebSocket`, which can't take an
 * upstream's socket from undici, writes each frame by itself, and closes on a large message before we can say why.
 */
export class Peer {
  /** It reads more slowly than we write. */
  blocked = false;
  private readonly socket: Socket;
  private readonly options: PeerOptions;
  private readonly listener: PeerListener;
  private readonly receiver: Receiver;
  private readonly account: Account;
  private pending: Buffer[] = [];
  /** The bytes of a message that is not yet whole, to within one read. */
  private unfinished = 0;
  private unfinishedTimer: NodeJS.Timeout | undefined;
  private paused = false;
  private isReading = true;
  private isWriting = true;

  constructor(socket: Socket, options: PeerOptions, listener: PeerListener) {
    this.socket = socket;
    this.options = options;
    this.listener = listener;
    this.account = new Account(options.ledger);
    this.receiver = new Receiver({
      isServer: options.isClient,
      maxPayload: options.maxMessageBytes,
      maxFragments: MAX_FRAGMENTS,
      maxBufferedChunks: MAX_CHUNKS,
    })
      .on('message', (data: Buffer, isBinary: boolean) => this.receive(isBinary ? BINARY : TEXT, data))
      .on('ping', (data: Buffer) => this.receive(PING, data))
      .on('pong', (data: Buffer) => this.receive(PONG, data))
      .on('conclude', (code: number, reason: Buffer) => this.end({ code, reason: reason.toString() }))
      .on('error', (error: NodeJS.ErrnoException) => this.end(this.closingForFault(error)));
    const onGone = (): void => this.gone();
    socket.on('data', (chunk: Buffer) => this.read(chunk));
    socket.on('end', onGone).on('close', onGone).on('error', ignore).on('timeout', destroy).setTimeout(0);
  }

  /** All the frames of one read leave in one write, in the same tick. */
  send(opcode: number, data: Buffer): void {
    for (const part of Sender.frame(data, { fin: true, opcode, mask: !this.options.isClient })) this.queue(part);
  }

  /** For a client, whose frames need no mask. One Buffer for them all costs far less than two for each. */
  sendAll(opcode: number, messages: readonly ByteString[]): void {
    let frames = '';
    for (const message of messages) frames += frameHeader(opcode, message.length) + message;
    if (frames !== '') this.queue(Buffer.from(frames, 'latin1'));
  }

  flush(): void {
    const { socket, pending } = this;
    if (pending.length === 0) return;
    this.pending = [];
    const bytes = (pending.length === 1 && pending[0]) || Buffer.concat(pending);
    if (!socket.writable || socket.write(bytes) || socket.writableLength <= HIGH_WATER) return;
    this.account.hold(this.unfinished + socket.writableLength);
    if (this.blocked) return;
    this.setBlocked(true);
    socket.once('drain', () => this.setBlocked(false));
  }

  setPaused(paused: boolean): void {
    if (paused === this.paused || !this.isReading) return;
    this.paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
    this.watchUnfinished();
  }

  /** Sends what is waiting and then the close frame, unless this is to be a drop. */
  close(closing: Closing): void {
    const { socket } = this;
    if (!this.isWriting) return;
    if (closing.code !== DROPPED) this.send(CLOSE, closePayload(closing));
    this.stopReading();
    this.isWriting = false;
    this.flush();
    // Input is still read and thrown away: left unread, it would make a reset that loses our last frames.
    socket.end(() => socket.setTimeout(CLOSE_WAIT)).resume();
    this.runTimeout(true);
  }

  private queue(bytes: Buffer): void {
    if (this.isWriting && this.pending.push(bytes) === 1) atEndOfTick(this);
  }

  private read(chunk: Buffer): void {
    if (!this.isReading) return;
    this.unfinished += chunk.length;
    this.receiver.write(chunk);
    if (this.unfinished > HIGH_WATER || this.unfinishedTimer) this.watchUnfinished();
  }

  private receive(opcode: number, data: Buffer): void {
    // A ping or a pong may come between the fragments of a message.
    this.unfinished = opcode < CLOSE ? 0 : Math.max(0, this.unfinished - data.length - MASKED_HEADER_BYTES);
    try {
      if (this.isReading) this.listener.received(this, opcode, data);
    } catch (error) {
      this.listener.crashed(error);
    }
  }

  /** A large message counts against `limits.buffered` while it arrives, and must keep arriving. */
  private watchUnfinished(): void {
    const { unfinished, options } = this;
    clearTimeout(this.unfinishedTimer);
    this.unfinishedTimer = undefined;
    if (!this.account.hold(unfinished + this.socket.writableLength) && unfinished > HIGH_WATER) {
      return this.end(closingFor(overloaded('limits.buffered')));
    }
    if (unfinished <= HIGH_WATER || this.paused) return;
    const stalled = gatewayError(
      options.isClient ? 'upload_timeout' : 'upstream_timeout',
      'a message stopped arriving',
    );
    this.unfinishedTimer = setTimeout(() => this.end(closingFor(stalled)), Math.min(options.timeout, 2 ** 31 - 1));
  }

  private setBlocked(blocked: boolean): void {
    if (!this.isWriting) return;
    this.blocked = blocked;
    this.account.hold(this.unfinished + this.socket.writableLength);
    this.runTimeout(blocked);
    this.listener.flowChanged();
  }

  /** A socket's own timeout sees progress inside a single large write. */
  private runTimeout(waiting: boolean): void {
    const { timeout } = this.options;
    this.socket.setTimeout(waiting && timeout < Infinity ? timeout : 0);
  }

  private closingForFault({ code = '', message }: NodeJS.ErrnoException): Closing {
    const { isClient, maxMessageBytes } = this.options;
    if (!TOO_LARGE.test(code)) {
      return isClient
        ? closingFor(gatewayError('bad_request', message), PROTOCOL_ERROR)
        : closingFor(gatewayError('upstream_failed', message));
    }
    const error: ApiError = isClient
      ? gatewayError('request_too_large', `a message exceeds limits.body, ${maxMessageBytes} bytes`)
      : gatewayError(
          'upstream_event_too_large',
          `a message exceeds ${maxMessageBytes} bytes (limits.event, or the most that a WebSocket takes)`,
        );
    return closingFor(error);
  }

  private gone(): void {
    this.end({ code: DROPPED, reason: '' });
    if (this.socket.destroyed) this.account.hold(0);
  }

  private end(closing: Closing): void {
    if (!this.isReading) return;
    this.stopReading();
    try {
      this.listener.ended(this, closing);
    } catch (error) {
      this.listener.crashed(error);
    }
    this.close(closing);
  }

  private stopReading(): void {
    this.isReading = false;
    this.unfinished = 0;
    clearTimeout(this.unfinishedTimer);
  }
}

/** RFC 6455, section 5.2. */
function frameHeader(opcode: number, length: number): ByteString {
  const first = FIN | opcode;
  if (length < 126) return String.fromCharCode(first, length);
  const low = String.fromCharCode((length >> 8) & 0xff, length & 0xff);
  if (length <= 0xffff) return String.fromCharCode(first, 126) + low;
  return String.fromCharCode(first, 127, 0, 0, 0, 0, length >>> 24, (length >> 16) & 0xff) + low;
}

/** Every error is followed by `close`. */
export function ignore(): void {}

export function destroy(this: Socket): void {
  this.destroy();
}
