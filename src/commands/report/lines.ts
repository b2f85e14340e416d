import { Writable, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';

/** Far more than any record. */
const MAX_LINE_BYTES = 1024 * 1024;
export const CHUNK_BYTES = 256 * 1024;
/** No text begins with this control character. */
const GZIP_FIRST_BYTE = 0x1f;
const LF = 0x0a;

/**
 * Calls `onLine` for each line of a plain or gzipped stream. A line past the cap is cut short there, where
 * `readline` would hold all of it.
 */
export async function readLines(input: Readable, onLine: (line: string) => void): Promise<void> {
  const chunks = input[Symbol.asyncIterator]() as AsyncIterableIterator<Buffer>;
  const first = await chunks.next();
  if (first.done) return;
  const whole = async function* () {
    yield first.value;
    yield* chunks;
  };

  const open = Buffer.allocUnsafe(MAX_LINE_BYTES);
  let openBytes = 0;
  const splitter = new Writable({
    write(chunk: Buffer, _encoding, done) {
      let start = 0;
      // Decoded line by line, since one character beyond ASCII slows the decoding and parsing of all that is with it.
      for (let end; (end = chunk.indexOf(LF, start)) >= 0; start = end + 1) {
        if (openBytes === 0) onLine(chunk.toString('utf8', start, end));
        else onLine(open.toString('utf8', 0, openBytes + chunk.copy(open, openBytes, start, end)));
        openBytes = 0;
      }
      openBytes += chunk.copy(open, openBytes, start);
      done();
    },
    // With no backpressure nothing waits in gunzip, which discards what it holds when a file is cut short.
    highWaterMark: 4 * CHUNK_BYTES,
  });

  try {
    if (first.value[0] === GZIP_FIRST_BYTE) await pipeline(whole, createGunzip({ chunkSize: CHUNK_BYTES }), splitter);
    else await pipeline(whole, splitter);
  } finally {
    if (openBytes > 0) onLine(open.toString('utf8', 0, openBytes));
  }
}
