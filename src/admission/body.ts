import type { IncomingMessage } from 'node:http';
import { sizeOf } from '../core/bytes.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import type { Account, Ledger } from '../core/ledger.ts';
import { DECODERS } from '../upstream/http-attempt.ts';

/** A Buffer costs far more than a few bytes, so a body that comes in tiny pieces is joined as it goes. */
const CHUNKS_PER_JOIN = 2048;
const MAX_JOINED_BYTES = 4 * 1024 * 1024;
/** Each decoded chunk is a trip to the thread pool, and at zlib's 16 KiB those cost more than the decoding. */
const DECODED_CHUNK = 64 * 1024;

export interface BodyLimits {
  maxBytes: number;
  ledger: Ledger;
  account: Account;
}

/** Why a body of this size, with its `packed` form beside it, can't be taken. What its account holds is in the ledger already. */
export function sizeRefusal(size: number, { maxBytes, ledger, account }: BodyLimits, packed = 0): ApiError | undefined {
  if (size > maxBytes) return gatewayError('request_too_large', `the body exceeds limits.body, ${maxBytes} bytes`);
  // A 503 would have the client ask again for ever.
  if (packed + size > ledger.capacity) {
    return gatewayError(
      'request_too_large',
      `the body exceeds the ${ledger.capacity} bytes that limits.buffered admits`,
    );
  }
  return ledger.admits(packed + size - account.held) ? undefined : overloaded('limits.buffered');
}

/** Reads a body as the chunks in which it came; joining them would cost more than relaying them. */
export function readBody(request: IncomingMessage, limits: BodyLimits): Promise<Buffer[] | ApiError> {
  const { promise, resolve } = Promise.withResolvers<Buffer[] | ApiError>();
  const chunks: Buffer[] = [];
  let joined = 0;
  let joinedSize = 0;
  let size = 0;
  const onData = (chunk: Buffer): void => {
    size += chunk.length;
    const refusal = sizeRefusal(size, limits);
    if (refusal) return finish(refusal);
    limits.account.hold(size);
    if (chunks.push(chunk) - joined < CHUNKS_PER_JOIN) return;
    if (size - joinedSize <= MAX_JOINED_BYTES) chunks.push(Buffer.concat(chunks.splice(joined)));
    joined = chunks.length;
    joinedSize = size;
    // Node would parse megabytes of tiny pieces in this turn of the event loop.
    request.socket.pause();
    setImmediate(() => request.socket.resume());
  };
  const onEnd = (): void => finish(chunks);
  const finish = (result: Buffer[] | ApiError): void => {
    // The listeners would keep the chunks alive for as long as the answer streams.
    request.off('data', onData).off('end', onEnd);
    resolve(result);
  };
  request.on('data', onData).on('end', onEnd);
  return promise;
}

/**
 * Decompresses a body on Node's thread pool. Gives the same bytes if they can't be decoded, since that is the
 * upstream's to refuse.
 */
export async function decodeBody(
  bytes: Buffer[],
  encoding: string,
  limits: BodyLimits,
  isWanted: () => boolean,
): Promise<Buffer[] | ApiError> {
  const decoder = DECODERS.get(encoding.toLowerCase())?.(DECODED_CHUNK);
  if (!decoder) return bytes;
  const { promise, resolve } = Promise.withResolvers<Buffer[] | ApiError>();
  const chunks: Buffer[] = [];
  const packed = sizeOf(bytes);
  let size = 0;
  const finish = (result: Buffer[] | ApiError): void => {
    decoder.destroy();
    resolve(result);
  };
  decoder.on('data', (chunk: Buffer) => {
    if (!isWanted()) return finish(bytes);
    size += chunk.length;
    const refusal = sizeRefusal(size, limits, packed);
    if (refusal) return finish(refusal);
    limits.account.hold(packed + size);
    chunks.push(chunk);
  });
  decoder.on('end', () => finish(size > 0 ? chunks : bytes)).on('error', () => finish(bytes));
  for (const chunk of bytes) decoder.write(chunk);
  decoder.end();
  return promise;
}
