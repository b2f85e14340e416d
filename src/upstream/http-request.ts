import { PassThrough, type Readable } from 'node:stream';
import type { Outgoing } from '../attempt/outgoing.ts';
import { sizeOf } from '../core/bytes.ts';
import { headerValue, withoutParameters, type HeaderMap } from '../core/http.ts';
import { CREDENTIAL_PARAMETERS } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import { joinPath } from '../wires/paths.ts';
import { paysWithOurSecret, requestHeaders } from './headers.ts';
import { HttpAttempt } from './http-attempt.ts';
import type { Pool } from './pools.ts';
import type { AttemptHandle, AttemptListener, Incoming } from './transport.ts';

/** A body up to this size is cheaper to keep than to send through an iterator. */
const KEPT_BODY = 2048;
/** An upload up to this size is kept until its answer begins, in case that is a redirect. */
const KEPT_UPLOAD = 64 * 1024;
const MAX_REDIRECTS = 5;
/** Google takes the project that pays, another method, or any header, from the query too. */
const ACCOUNT_PARAMETERS = ['$userProject', '$httpMethod', '$httpHeaders'];

/** What one attempt sends. It is sent again wherever a 307 or 308 points within the upstream's own origin. */
export class HttpRequest implements AttemptHandle {
  private readonly pool: Pool;
  private readonly incoming: Incoming;
  private readonly listener: AttemptListener;
  /** Let go once the answer begins. */
  private outgoing: Outgoing | undefined;
  private uploaded: Buffer[] | undefined;
  private target: string;
  /** The latest is first. The others may still be reading the bodies of their redirects. */
  private readonly sent: HttpAttempt[] = [];

  constructor(pool: Pool, incoming: Incoming, outgoing: Outgoing, listener: AttemptListener) {
    const { upstream, path, query } = outgoing;
    this.pool = pool;
    this.incoming = incoming;
    this.listener = listener;
    this.outgoing = outgoing;
    let kept = upstream.key === 'passthrough' ? query : withoutParameters(query, CREDENTIAL_PARAMETERS);
    if (paysWithOurSecret(upstream)) kept = withoutParameters(kept, ACCOUNT_PARAMETERS);
    this.target = withOwnQuery(upstream, joinPath(upstream.basePath, path, upstream.pastedEndpoint), kept);
    if (incoming.upload) this.keep(incoming.upload);
    this.send(outgoing, outgoing.bytes);
  }

  pause(): void {
    this.sent[0]?.pause();
  }

  resume(): void {
    this.sent[0]?.resume();
  }

  cancel(): void {
    this.outgoing = this.uploaded = undefined;
    for (const attempt of this.sent) attempt.cancel();
  }

  /** Sees each response's head first, and says whether it was a redirect that has been followed. */
  follows(status: number, headers: HeaderMap): boolean {
    const { outgoing, uploaded } = this;
    const { upload } = this.incoming;
    this.outgoing = this.uploaded = undefined;
    const location = status === 307 || status === 308 ? headerValue(headers, 'location') : undefined;
    if (!outgoing || location === undefined || this.sent.length > MAX_REDIRECTS) return false;
    const { upstream } = outgoing;
    const url = URL.parse(location, upstream.origin + this.target);
    if (url?.origin !== upstream.origin) return false;
    if (upload && !(uploaded && upload.readableEnded)) {
      headers.location = throughGateway(upstream, url) ?? location;
      return false;
    }
    this.outgoing = outgoing;
    this.uploaded = uploaded;
    this.target = withOwnQuery(upstream, url.pathname, url.search.slice(1));
    this.send(outgoing, outgoing.bytes ?? uploaded);
    return true;
  }

  private send({ upstream, fresh, decoded }: Outgoing, bytes: readonly Buffer[] | undefined): void {
    const { incoming } = this;
    const attempt = new HttpAttempt(this.listener, upstream, incoming.readsAnswer);
    attempt.redirects = this;
    this.sent.unshift(attempt);
    const declared = incoming.upload && headerValue(incoming.headers, 'content-length');
    const length = bytes ? sizeOf(bytes) : declared === undefined ? undefined : Number(declared);
    const headers = requestHeaders(incoming, upstream, length);
    if (decoded) delete headers['content-encoding'];
    this.pool.send(
      {
        origin: upstream.origin,
        path: this.target,
        method: incoming.method,
        headers,
        body: bytes ? bodyOf(bytes) : incoming.upload && copyOf(incoming.upload),
        // These go with the request, since undici drops an agent's options for SOCKS and for plain HTTP through a proxy.
        headersTimeout: 0,
        bodyTimeout: 0,
        reset: fresh || undefined,
        upgrade: this.listener.upgraded ? 'websocket' : undefined,
      },
      attempt,
    );
  }

  private keep(upload: Readable): void {
    let size = 0;
    this.uploaded = [];
    const onData = (chunk: Buffer): void => {
      if ((size += chunk.length) > KEPT_UPLOAD) this.uploaded = undefined;
      if (this.uploaded) this.uploaded.push(chunk);
      else upload.off('data', onData);
    };
    upload.on('data', onData);
  }
}

/** A path and query, with the parameters of the upstream's URL in place of any of the same names. */
function withOwnQuery(upstream: Upstream, path: string, query: string): string {
  const whole = [upstream.query, withoutOwnQuery(upstream, query)].filter(Boolean).join('&');
  return whole === '' ? path : `${path}?${whole}`;
}

function withoutOwnQuery(upstream: Upstream, query: string): string {
  return upstream.query === '' ? query : withoutParameters(query, [...new URLSearchParams(upstream.query).keys()]);
}

/** Where a client can send its upload again, so that it reaches this URL with the upstream's key. */
function throughGateway(upstream: Upstream, { pathname, search }: URL): string | undefined {
  const { basePath, pastedEndpoint } = upstream;
  const rest = pathname.slice(basePath.length);
  const path = [`/v1${rest}`, rest].find((asked) => joinPath(basePath, asked, pastedEndpoint) === pathname);
  const query = withoutOwnQuery(upstream, search.slice(1));
  // A client would read two leading slashes as another host.
  return path && /^\/(?!\/)/.test(path) ? path + (query && `?${query}`) : undefined;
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
