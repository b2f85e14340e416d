// For each read, Node allocates 64 KiB, shrinks it, queues it in a stream and tells the reader a tick later. For one
// token that costs as much as all our parsing. These sockets offer a read to undici at once, and use the stream's queue
// only while undici is paused.
import { Socket, type OnReadOpts } from 'node:net';
import { buildConnector } from 'undici';
import { flushAll, willFlush } from './end-of-tick.ts';

/** Two strings of this size fill one of V8's pages. Any larger, and half of each page would go to waste. */
const READ_BYTES = 120 * 1024;
/** Every socket reads into this. What came is copied out, since undici keeps views of a head that is not yet whole. */
const READ_BUFFER = Buffer.allocUnsafeSlow(READ_BYTES);
const onread: OnReadOpts = { buffer: READ_BUFFER, callback: offer };

let isOffering = false;
let offered: Buffer | null = null;

export function directConnector(options: buildConnector.BuildOptions): buildConnector.connector {
  const connect = buildConnector({ ...options, onread });
  return (target, done) =>
    connect(target, (...result) => {
      const [, socket] = result;
      if (socket) socket.read = read;
      done(...result);
    });
}

/** Returning false pauses the socket until its queue is read. */
function offer(this: Socket, length: number): boolean {
  const chunk = Buffer.allocUnsafe(length);
  READ_BUFFER.copy(chunk, 0, 0, length);
  if (isOffering || this.readableLength > 0) return this.push(chunk);
  isOffering = true;
  offered = chunk;
  willFlush();
  this.emit('readable');
  const wantsMore = offered === null || this.push(chunk);
  isOffering = false;
  offered = null;
  flushAll();
  return wantsMore;
}

function read(this: Socket, size?: number): unknown {
  if (!isOffering || this.readableLength > 0) return Socket.prototype.read.call(this, size);
  const chunk = offered;
  offered = null;
  return chunk;
}
