import { Ending, type WireName } from './ending.ts';
import { parse } from './events.ts';
import { RESUME_HEADER, Session, type SessionOptions } from './session.ts';

export { ResumeError } from './session.ts';

export interface ResumeOptions {
  /** What makes each connection. The default is the global `fetch` as it is now, so the result may replace it. */
  fetch?: typeof globalThis.fetch;
  /** For how many milliseconds to keep trying after a drop. The default is the gateway's default grace, 60 s. */
  retryFor?: number;
  /** After how many silent milliseconds a connection is taken for dead. The default is three heartbeats, 45 s. */
  idleTimeout?: number;
  /** Called before each new try, with the number of events handed on so far. */
  onReconnect?: SessionOptions['onReconnect'];
}

/**
 * Makes a `fetch` whose streamed answers survive a broken connection to a Streamward gateway. Each event is handed on
 * exactly once, and aborting or cancelling stops the generation. Any other request passes through untouched.
 *
 * @example
 * const openai = new OpenAI({ baseURL: 'https://gateway.example.com/v1', fetch: createFetch() });
 */
export function createFetch(options: ResumeOptions = {}): typeof globalThis.fetch {
  const { fetch = globalThis.fetch, retryFor = 60_000, idleTimeout = 45_000, onReconnect } = options;
  return async (input, init = {}) => {
    const request = typeof input === 'object' && 'url' in input ? input : undefined;
    const headers = new Headers(init.headers ?? request?.headers);
    const method = init.method ?? request?.method ?? 'GET';
    const body = method.toUpperCase() === 'POST' ? await repeatableBody(init.body, request, headers) : undefined;
    // A page may give a relative URL.
    const url = body === undefined ? '' : new Request(request?.url ?? input).url;
    const ending = body === undefined ? undefined : endingFor(url, body);
    if (body === undefined || !ending) return fetch(input, init);

    if (!headers.has(RESUME_HEADER)) headers.set(RESUME_HEADER, randomId());
    const inherited = request && { credentials: request.credentials, mode: request.mode, redirect: request.redirect };
    const session: SessionOptions = {
      fetch,
      url,
      init: { ...inherited, ...init, method, headers, body },
      signal: init.signal ?? request?.signal,
      retryFor,
      idleTimeout,
      onReconnect,
    };
    return new Session(session, ending).open();
  };
}

/** `createFetch()` with its defaults. */
export const fetch = createFetch();

/** A body that can be sent again. Forms and streams are uploads, and never ask for an answer in events. */
async function repeatableBody(
  body: RequestInit['body'],
  request: Request | undefined,
  headers: Headers,
): Promise<string | ArrayBuffer | undefined> {
  if (typeof body === 'string') return body;
  if (!/json|^text\//i.test(headers.get('content-type') ?? '')) return undefined;
  if (body === undefined || body === null) return request?.clone().arrayBuffer();
  const isBytes = body instanceof ArrayBuffer || body instanceof Blob || ArrayBuffer.isView(body);
  return isBytes ? new Response(body).arrayBuffer() : undefined;
}

const STREAM_PATHS: readonly (readonly [RegExp, WireName])[] = [
  [/(?::|%3A)streamGenerateContent$/i, 'gemini'],
  [/\/completions\/?$/, 'chat'],
  [/\/responses\/?$/, 'responses'],
  [/(?:^|\/v\d\w*)\/messages\/?$/, 'messages'],
];

interface RequestBody {
  stream?: unknown;
  generationConfig?: Record<string, unknown>;
  generation_config?: Record<string, unknown>;
}

/** Undefined unless the gateway can resume this request. Sending any other twice could be billed twice. */
function endingFor(url: string, body: string | ArrayBuffer): Ending | undefined {
  const { pathname, searchParams } = new URL(url);
  const wire = STREAM_PATHS.find(([pattern]) => pattern.test(pathname))?.[1];
  if (!wire) return undefined;
  const asked = parse<RequestBody>(typeof body === 'string' ? body : new TextDecoder().decode(body));
  if (wire !== 'gemini') return asked?.stream === true ? new Ending(wire) : undefined;
  const config = asked?.generationConfig ?? asked?.generation_config;
  const choices = Math.max(1, Number(config?.candidateCount ?? config?.candidate_count) || 1);
  return searchParams.get('alt') === 'sse' ? new Ending(wire, choices) : undefined;
}

/** `randomUUID` is missing from pages that are served over plain HTTP. */
function randomId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, '0')).join('');
}
