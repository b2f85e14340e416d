import type { Ending } from './ending.ts';
import { Events, parse } from './events.ts';

export const RESUME_HEADER = 'x-streamward-resume';
const TICKET_HEADER = 'x-streamward-ticket';

const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 5000;
/** Until the gateway has answered once, a failure is as likely a wrong URL or a CORS refusal as a bad network. */
const UNANSWERED_RETRY_MS = 10_000;
/** A connection that lasts this long resets the backoff, even if it brought no event. */
const STEADY_MS = 5000;
/** The wait for a response allows for an upload at this speed. */
const SLOWEST_BYTES_PER_MS = 16;
const STOP_TRIES = 3;
const STOP_TIMEOUT_MS = 5000;
/** Node's error codes for a request that was never sent. */
const NEVER_SENT: readonly unknown[] = ['ECONNREFUSED', 'ENOTFOUND'];

/** An answer that began could not be got back. `code` is the gateway's, or `connection_lost`. */
export class ResumeError extends Error {
  override readonly name = 'ResumeError';
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export interface SessionOptions {
  fetch: typeof fetch;
  url: string;
  /** The caller's options, which may hold more than the standard ones. */
  init: RequestInit & { headers: Headers; body: string | ArrayBuffer };
  signal: AbortSignal | null | undefined;
  retryFor: number;
  idleTimeout: number;
  onReconnect: ((reconnect: { events: number; cause: unknown }) => void) | undefined;
}

/** One answer, over as many connections as it takes. */
export class Session {
  private readonly options: SessionOptions;
  private readonly events: Events;
  private readonly ending: Ending;
  private connection = new AbortController();
  private reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
  private connectedAt = 0;
  private ticket: string | null = null;
  /** How many events the answer has in all, once the gateway knows. */
  private total: number | undefined;
  private failures = 0;
  private failingSince = 0;
  /** Aborted when the caller aborts the request or cancels the body. */
  private readonly stopping = new AbortController();
  private readonly stopped = this.stopping.signal;

  constructor(options: SessionOptions, ending: Ending) {
    this.ending = ending;
    this.options = options;
    this.events = new Events(Number(options.init.headers.get('last-event-id')) || 0, ending);
  }

  async open(): Promise<Response> {
    const { signal } = this.options;
    signal?.throwIfAborted();
    signal?.addEventListener('abort', this.abort);
    const response = await this.connect().catch((error: unknown) => {
      this.removeAbortListener();
      throw error;
    });
    if (!isResumable(response)) {
      this.removeAbortListener();
      // The caller reads this body itself, and its signal must still be able to break that off.
      signal?.addEventListener('abort', () => this.connection.abort(signal.reason), { once: true });
      return response;
    }
    this.readFrom(response);
    const body = new ReadableStream<Uint8Array>({
      start: (controller) => this.stopped.addEventListener('abort', () => controller.error(this.stopped.reason)),
      pull: (controller) =>
        this.pull(controller).catch((error: unknown) => {
          this.removeAbortListener();
          throw error;
        }),
      cancel: (reason) => this.stop(reason),
    });
    return Object.defineProperty(new Response(body, response), 'url', { value: response.url });
  }

  private async pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    const { events, ending } = this;
    for (;;) {
      const before = events.count;
      const { chunk, cause } = await this.read();
      if (this.stopped.aborted) return;
      const bytes = chunk ? events.push(chunk) : events.end();
      if (events.count > before) this.failures = 0;
      if (bytes.length > 0) controller.enqueue(bytes);
      if (chunk && bytes.length > 0) return;
      if (chunk) continue;

      // A proxy may end a broken body cleanly, so a clean end counts only if the events show that the answer is over.
      const isClean = cause === undefined;
      if (ending.hasEndMarker || (isClean && (ending.hasFinished || ending.hasFailed || events.count === this.total))) {
        this.removeAbortListener();
        return controller.close();
      }
      // The gateway's own error event may not be in the stream that it keeps, so the count is unreliable after one.
      if (ending.hasFailed) throw connectionLost(cause);
      await this.rejoin(cause ?? new Error('the response ended before the answer did'));
    }
  }

  /** Returns neither if the body has ended. */
  private async read(): Promise<{ chunk?: Uint8Array; cause?: unknown }> {
    try {
      return { chunk: (await this.withTimeout(this.options.idleTimeout, this.reader?.read()))?.value };
    } catch (cause) {
      return { cause };
    }
  }

  private async rejoin(cause: unknown): Promise<void> {
    if (Date.now() - this.connectedAt > STEADY_MS) this.failures = 0;
    if (!(await this.backOff(cause))) throw connectionLost(cause);
    const response = await this.connect();
    if (isResumable(response)) return this.readFrom(response);
    const text = await this.withTimeout(this.options.idleTimeout, response.text());
    const message = parse<{ error?: { message?: unknown } }>(text)?.error?.message;
    const said = typeof message === 'string' ? message : `the reconnect was answered with ${response.status}`;
    // Gemini's errors have no field for the code, but every message of the gateway's begins with it.
    throw new ResumeError(/^[a-z_]+(?=: )/.exec(said)?.[0] ?? 'reconnect_refused', said);
  }

  /** Asks until there is an answer that asking again would not change. */
  private async connect(): Promise<Response> {
    for (;;) {
      let cause: unknown;
      try {
        const response = await this.send();
        if (this.failures === 0 || !isTemporaryRefusal(response)) return response;
        cause = new Error(`the reconnect was answered with ${response.status}`);
      } catch (error) {
        if (this.failures === 0 && NEVER_SENT.includes((error as { cause?: { code?: unknown } })?.cause?.code))
          throw error;
        cause = error;
      }
      if (await this.backOff(cause)) continue;
      throw this.reader ? connectionLost(cause) : cause;
    }
  }

  private send(): Promise<Response> {
    const { fetch, url, init, idleTimeout } = this.options;
    const headers = new Headers(init.headers);
    // With nothing handed on yet, a fresh answer is as good as the first.
    if (this.events.count > 0) {
      headers.set('last-event-id', String(this.events.count));
      if (this.ticket !== null) headers.set(TICKET_HEADER, this.ticket);
    }
    this.connection = new AbortController();
    const size = typeof init.body === 'string' ? init.body.length : init.body.byteLength;
    const response = fetch(url, { ...init, headers, signal: this.connection.signal });
    return this.withTimeout(idleTimeout + size / SLOWEST_BYTES_PER_MS, response);
  }

  private readFrom({ body, headers }: Response): void {
    this.reader = body?.getReader();
    this.connectedAt = Date.now();
    this.ticket = headers.get(TICKET_HEADER);
    this.total = Number(headers.get('x-streamward-events') ?? NaN);
  }

  /** A phone that changes network is told nothing about its old connection; only the missing heartbeats show it. */
  private async withTimeout<Result>(limit: number, work: Result): Promise<Awaited<Result>> {
    const { connection } = this;
    const giveUp = (): void => connection.abort(new Error(`nothing arrived for ${Math.round(limit)} ms`));
    const timer = limit < 2 ** 31 ? setTimeout(giveUp, limit) : undefined;
    try {
      return await work;
    } finally {
      clearTimeout(timer);
    }
  }

  /** Waits before the next try, though not before the first. False if it is time to give up. */
  private async backOff(cause: unknown): Promise<boolean> {
    const { retryFor, onReconnect } = this.options;
    this.stopped.throwIfAborted();
    this.connection.abort();
    if (this.failures++ === 0) {
      this.failingSince = Date.now();
    } else {
      const left = this.failingSince + (this.reader ? retryFor : Math.min(retryFor, UNANSWERED_RETRY_MS)) - Date.now();
      if (left <= 0) return false;
      const wait = Math.min(FIRST_WAIT_MS * 2 ** (this.failures - 2), LONGEST_WAIT_MS) * (0.5 + Math.random() / 2);
      await sleep(Math.min(wait, left), this.stopped);
    }
    onReconnect?.({ events: this.events.count, cause });
    this.stopped.throwIfAborted();
    return true;
  }

  private readonly abort = (): void => this.stop(this.options.signal?.reason);

  private stop(reason: unknown): void {
    if (this.stopped.aborted) return;
    this.stopping.abort(reason);
    this.removeAbortListener();
    this.connection.abort(reason);
    if (!this.ending.hasEndMarker && !this.ending.hasFailed)
      void stopGeneration(this.options, this.reader !== undefined);
  }

  private removeAbortListener(): void {
    this.options.signal?.removeEventListener('abort', this.abort);
  }
}

function isResumable({ ok, headers }: Response): boolean {
  return ok && headers.has(RESUME_HEADER);
}

/** A hop's refusal that is worth a retry. With the resume header it is the exchange's result, and a retry is billed. */
function isTemporaryRefusal({ status, headers }: Response): boolean {
  return (status >= 500 || status === 429 || status === 408) && !headers.has(RESUME_HEADER);
}

function connectionLost(cause: unknown): ResumeError {
  return new ResumeError('connection_lost', 'connection_lost: the answer was cut, and could not be rejoined', {
    cause,
  });
}

/** If this never arrives, the generation still stops when the gateway's grace runs out. */
async function stopGeneration({ fetch, url, init }: SessionOptions, wasAnswered: boolean): Promise<void> {
  const { origin, pathname, searchParams } = new URL(url);
  // The gateway serves this route under any prefix. The request's own prefix is used, since hops forward that one.
  const base = /^.*?\/v\d\w*(?=\/)/.exec(pathname)?.[0] ?? pathname.slice(0, pathname.lastIndexOf('/'));
  const id = encodeURIComponent(init.headers.get(RESUME_HEADER) ?? '');
  // The query is kept, since a key in it identifies the caller.
  const query = String(searchParams);
  const stopUrl = `${origin}${base}/streamward/streams/${id}${query && `?${query}`}`;
  const headers = new Headers(init.headers);
  for (const name of ['content-type', 'content-length', 'last-event-id', RESUME_HEADER]) headers.delete(name);

  for (let tries = 1; tries <= STOP_TRIES; tries++) {
    const signal = AbortSignal.timeout(STOP_TIMEOUT_MS);
    const request = { ...init, method: 'DELETE', body: undefined, headers, keepalive: true, signal };
    const response = await fetch(stopUrl, request).catch(() => undefined);
    void response?.body?.cancel().catch(() => {});
    // Before the gateway has answered, a 404 may only mean that this overtook the request that it is to stop.
    if (response && !isTemporaryRefusal(response) && (response.status !== 404 || wasAnswered)) return;
    if (tries < STOP_TRIES) await sleep(tries * 250);
  }
}

/** Ends early if `signal` aborts. */
function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener('abort', end);
  });
}
