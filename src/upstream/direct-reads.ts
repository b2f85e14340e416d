// For each read, Node allocates 64 KiB, shrinks it, queues it in a stream and tells the reader a tick later. undici
// then copies it into its parser, and calls back for each HTTP chunk. For one token that costs more than all our
// parsing. These sockets give whole chunks straight to the attempt, and offer undici all other bytes at once.
import { Socket, type OnReadOpts } from 'node:net';
import { buildConnector } from 'undici';
import type { ByteString } from '../core/bytes.ts';
import { flushAll, willFlush } from './end-of-tick.ts';
import { LARGE_READ } from './pacer.ts';

/** Two strings of this size fill one of V8's pages. Any larger, and half of each page would go to waste. */
const READ_BYTES = 120 * 1024;
/** Every socket reads into this. What came is copied out, since undici keeps views of a head that is not yet whole. */
const READ_BUFFER = Buffer.allocUnsafeSlow(READ_BYTES);
const onread: OnReadOpts = { buffer: READ_BUFFER, callback: onRead };

const CR = 0x0d;
const LF = 0x0a;
const HEX = Int8Array.from({ length: 256 }, (_, byte) =>
  '0123456789abcdef'.indexOf(String.fromCharCode(byte).toLowerCase()),
);
const MAX_SIZE_DIGITS = 7;
const PLAIN_HEAD = /^HTTP\/1\.1 200[^\r\n]*(?:\r\n[^\r\n]+)*$/;

/** The response that a connection is reading. */
export interface DirectResponse {
  /** How many more bytes undici must parse before it stands between two chunks. Unset until the first read. */
  bytesForParser: number | undefined;
  readonly isChunked: boolean;
  /** Its body is neither over nor paused. */
  readonly takesChunks: boolean;
  takeData(data: Buffer): void;
  /** The same for all of a small read, which then needs no Buffer. */
  takeRead(data: ByteString): void;
}

export interface DirectConnection {
  response: DirectResponse | undefined;
}

type DirectSocket = Socket & { direct?: DirectConnection };

let isOffering = false;
let offered: Buffer | null = null;

/** Gives each connection its own connector. They share one cache of TLS sessions. */
export function directConnectors(
  options: buildConnector.BuildOptions,
): (direct: DirectConnection) => buildConnector.connector {
  const connect = buildConnector({ ...options, onread });
  return (direct) => (target, done) =>
    connect(target, (...result) => {
      const [, socket] = result;
      if (socket) Object.assign(socket, { read, direct });
      done(...result);
    });
}

/** Returning false pauses the socket until its queue is read. */
function onRead(this: DirectSocket, length: number): boolean {
  const response = this.direct?.response;
  if (isOffering) {
    if (response) response.bytesForParser = Infinity;
    return this.push(copyOf(0, length));
  }
  willFlush();
  const owed = response ? (response.bytesForParser ?? chunkedHeadLength(length)) : Infinity;
  let at = Math.min(owed, length);
  if (response) response.bytesForParser = owed - at;
  let wantsMore = at === 0 || offer(this, copyOf(0, at));
  if (response && at < length) {
    const takes = response.takesChunks && this.readableLength === 0 && !this.destroyed;
    if (response.isChunked) at = passChunks(response, at, length, takes);
    else response.bytesForParser = Infinity;
    if (at < length) wantsMore = offer(this, copyOf(at, length));
  }
  flushAll();
  return wantsMore;
}

/** Any other head, and one that is not whole in the first read, leaves its whole response to undici. */
function chunkedHeadLength(length: number): number {
  const end = READ_BUFFER.subarray(0, length).indexOf('\r\n\r\n');
  const head = end < 0 ? '' : READ_BUFFER.toString('latin1', 0, end);
  return head.includes('chunked') && PLAIN_HEAD.test(head) ? end + 4 : Infinity;
}

/**
 * Goes through the read's whole chunks, and gives the place from which undici must parse. undici never misses those
 * that are taken, since between any two chunks its parser is in the same state. It still gets the last chunk, any that
 * is not all here, and all that is unusual.
 */
function passChunks(response: DirectResponse, start: number, length: number, takes: boolean): number {
  let at = start;
  let dataStart = -1;
  let dataEnd = -1;
  while (at < length) {
    let size = 0;
    let next = at;
    for (const last = Math.min(at + MAX_SIZE_DIGITS, length); next < last; next++) {
      const digit = HEX[READ_BUFFER[next] ?? 0] ?? -1;
      if (digit < 0) break;
      size = size * 16 + digit;
    }
    const end = next + size + 4;
    const hasSize = size > 0 && next + 2 <= length && isLineEnd(next);
    if (!hasSize || end > length || !isLineEnd(end - 2)) {
      response.bytesForParser = hasSize && end > length ? end - length : Infinity;
      break;
    }
    if (dataStart < 0) dataStart = dataEnd = next + 2;
    else if (takes) READ_BUFFER.copyWithin(dataEnd, next + 2, end - 2);
    dataEnd += size;
    at = end;
  }
  if (!takes || dataStart < 0) return start;
  const isSmallRead = at - start === length && length < LARGE_READ;
  if (isSmallRead) response.takeRead(READ_BUFFER.toString('latin1', dataStart, dataEnd));
  else response.takeData(copyOf(dataStart, dataEnd));
  return at;
}

function isLineEnd(at: number): boolean {
  return READ_BUFFER[at] === CR && READ_BUFFER[at + 1] === LF;
}

function copyOf(start: number, end: number): Buffer {
  const copy = Buffer.allocUnsafe(end - start);
  READ_BUFFER.copy(copy, 0, start, end);
  return copy;
}

/** The stream's own queue is used only while undici is paused. */
function offer(socket: Socket, bytes: Buffer): boolean {
  if (socket.readableLength > 0) return socket.push(bytes);
  isOffering = true;
  offered = bytes;
  socket.emit('readable');
  const wasTaken = offered === null;
  // A WebSocket's listeners run inside `push`, and may have undici read another socket.
  offered = null;
  const wantsMore = wasTaken || socket.push(bytes);
  isOffering = false;
  return wantsMore;
}

function read(this: Socket, size?: number): unknown {
  if (!isOffering || this.readableLength > 0) return Socket.prototype.read.call(this, size);
  const chunk = offered;
  offered = null;
  return chunk;
}
