import { PassThrough, type Readable } from 'node:stream';
import type { Outgoing } from '../attempt/outgoing.ts';
import { sizeOf } from '../core/bytes.ts';
import { headerValue, withoutParameters } from '../core/http.ts';
import { CREDENTIAL_PARAMETERS } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import { joinPath } from '../wires/paths.ts';
import { requestHeaders } from './headers.ts';
import { HttpAttempt, watchSockets } from './http-attempt.ts';
import { openPool, type Pool } from './pools.ts';
import type { AttemptHandle, AttemptListener, Incoming, Transport } from './transport.ts';

/** A body up to this size is cheaper to keep than to send through an iterator. */
const KEPT_BODY = 2048;

/** Sends attempts over HTTP/1.1. Connections outlive a reload. */
export class HttpTransport implements Transport {
  private readonly poolsByOrigin = new Map<string, Pool>();
  private readonly poolsByUpstream = new WeakMap<Upstream, Pool>();
  private readonly stopWatching = watchSockets();

  send(
    incoming: Incoming,
    { upstream, fresh, path, query, bytes }: Outgoing,
    listener: AttemptListener,
  ): AttemptHandle {
    const attempt = new HttpAttempt(listener, upstream, incoming.readsAnswer);
    const declared = incoming.upload && headerValue(incoming.headers, 'content-length');
    const length = bytes ? sizeOf(bytes) : declared === undefined ? undefined : Number(declared);
    this.poolFor(upstream).send(
      {
        origin: upstream.origin,
        path: targetFor(upstream, path, query),
        method: incoming.method,
        headers: requestHeaders(incoming, upstream, length),
        body: bytes ? bodyOf(bytes) : incoming.upload && copyOf(incoming.upload),
        // These go with the request, since undici drops an agent's options for SOCKS and for plain HTTP through a proxy.
        headersTimeout: 0,
        bodyTimeout: 0,
        reset: fresh || undefined,
      },
      attempt,
    );
    return attempt;
  }

  async close(): Promise<void> {
    await Promise.all(this.poolsByOrigin.values().map((pool) => pool.destroy()));
    this.stopWatching();
  }

  private poolFor(upstream: Upstream): Pool {
    return this.poolsByUpstream.getOrInsertComputed(upstream, ({ origin, timeouts }) =>
      this.poolsByOrigin.getOrInsertComputed(`${origin} ${timeouts.connect}`, () => openPool(upstream)),
    );
  }
}

/** The path and query to ask an upstream for. */
function targetFor(upstream: Upstream, path: string, query: string): string {
  let kept = upstream.key === 'passthrough' ? query : withoutParameters(query, CREDENTIAL_PARAMETERS);
  if (upstream.query !== '') {
    const rest = withoutParameters(kept, [...new URLSearchParams(upstream.query).keys()]);
    kept = rest === '' ? upstream.query : `${upstream.query}&${rest}`;
  }
  const joined = joinPath(upstream.basePath, path);
  return kept === '' ? joined : `${joined}?${kept}`;
}

/** undici keeps a request's body until its answer ends. An iterator lets go of it once it is sent. */
function bodyOf(bytes: readonly Buffer[]): Buffer | Readable | undefined {
  if (bytes.length <= 1 && sizeOf(bytes) <= KEPT_BODY) return bytes[0];
  // undici takes any iterable, though its types name only streams.
  return bytes.values() as unknown as Readable;
}

/**
 * undici destroys the body of a failed request, which would close the client's connection before our error is sent.
 * The copy starts only once undici has a connection, so until then the upload stays whole for another attempt.
 */
function copyOf(upload: Readable): Readable {
  const copy = new PassThrough().on('error', () => {});
  return copy.once('resume', () => upload.pipe(copy).on('close', () => upload.resume()));
}
