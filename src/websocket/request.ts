// What the head of an upgrade says.
import type { IncomingMessage } from 'node:http';
import { gatewayError, type ApiError } from '../core/errors.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { identify, type Call } from '../wires/call.ts';
import { WIRES } from '../wires/index.ts';
import type { RequestLine } from '../wires/wire.ts';

export const PROTOCOLS = 'sec-websocket-protocol';
/** A page can't set headers, so OpenAI takes these as subprotocols. */
const HEADERS_IN_PROTOCOLS = [
  { prefix: 'openai-insecure-api-key.', header: 'authorization', scheme: 'Bearer ' },
  { prefix: 'openai-organization.', header: 'openai-organization', scheme: '' },
  { prefix: 'openai-project.', header: 'openai-project', scheme: '' },
];
/** Azure's is the second. */
const MODEL_PARAMETERS = ['model', 'deployment'];
const MAX_MODEL_LENGTH = 512;

/** Any other request that offers an upgrade, as Java's client does `h2c`, is an ordinary one. */
export function isHandshake({ method, headers }: IncomingMessage): boolean {
  const hasBody = headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0;
  return (
    method === 'GET' &&
    !hasBody &&
    headers.upgrade?.toLowerCase() === 'websocket' &&
    headers['sec-websocket-version'] === '13' &&
    headers['sec-websocket-key'] !== undefined
  );
}

/** A Responses connection is on that wire, and any other is opaque. Neither has an answer to read. */
export function identifyUpgrade(line: RequestLine, headers: HeaderMap): Call {
  const call = identify({ ...line, method: 'POST' }, headers);
  const isResponses = call.wire === WIRES.responses && call.kind === 'generate';
  const wire = isResponses ? call.wire : WIRES.opaque;
  const model = call.model ?? modelsIn(line.query)[0]?.slice(0, MAX_MODEL_LENGTH);
  const plain = { kind: 'opaque', stream: false, background: false, responseId: undefined, repeatable: true } as const;
  return { ...call, ...plain, method: line.method, wire, proof: undefined, model, transport: 'websocket' };
}

/** An upstream must not be able to read another model from the URL than the one that we authorised. */
export function modelProblem({ query, model }: Call): ApiError | undefined {
  if (modelsIn(query).every((named) => named === model)) return undefined;
  return gatewayError('bad_request', `the URL must name one model, of at most ${MAX_MODEL_LENGTH} characters`);
}

/** A 426, which clients answer by going over to HTTP. */
export function useHttp(why: string): ApiError {
  return gatewayError('websocket_unsupported', `${why}; use HTTP`);
}

export function withModel(query: string, model: string): string {
  const renamed = (pair: string): string =>
    modelsIn(pair).length > 0 ? `${pair.split('=', 1).join()}=${encodeURIComponent(model)}` : pair;
  return query.split('&').map(renamed).join('&');
}

function modelsIn(query: string): string[] {
  const parameters = [...new URLSearchParams(query)];
  return parameters.flatMap(([name, value]) => (MODEL_PARAMETERS.includes(name.toLowerCase()) ? value : []));
}

/** Turns those subprotocols into the headers that they stand for, so that every rule about keys and accounts applies. */
export function liftProtocols(headers: HeaderMap): void {
  keepProtocols(headers, (protocol) => {
    const found = HEADERS_IN_PROTOCOLS.find(({ prefix }) => protocol.startsWith(prefix));
    if (found) headers[found.header] ??= found.scheme + protocol.slice(found.prefix.length);
    return !found;
  });
}

export function protocolsIn(headers: HeaderMap): string[] {
  return (headerValue(headers, PROTOCOLS)?.split(',') ?? []).map((protocol) => protocol.trim());
}

export function keepProtocols(headers: HeaderMap, isKept: (protocol: string) => boolean): void {
  const kept = protocolsIn(headers).filter(isKept);
  if (kept.length > 0) headers[PROTOCOLS] = kept.join(', ');
  else delete headers[PROTOCOLS];
}
