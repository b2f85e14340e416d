import { gatewayError, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import { JsonBody, outlineBody } from '../json/body.ts';
import { MAX_DEPTH } from '../json/outline.ts';
import { WIRES } from './index.ts';
import type { Endpoint, RequestLine, Wire } from './wire.ts';

/** A client's request, as far as the gateway needs to understand it. */
export interface Call extends RequestLine {
  readonly wire: Wire;
  /** The wire whose key header and error shape apply. On an opaque path it is told by the client's headers. */
  readonly dialect: Wire;
  readonly kind: Endpoint['kind'];
  model: string | undefined;
  readonly modelInPath: boolean;
  stream: boolean;
  /** An earlier response that this call builds on or reads. */
  responseId: string | undefined;
  /** The upstream keeps working without us, and the client needs the response's id at once. */
  background: boolean;
  /** Sending it twice does no harm beyond the bill. */
  repeatable: boolean;
  choices: number;
  /** The body of a call that is read whole; let go once it can't be needed again. */
  bytes: readonly Buffer[] | undefined;
  /** The same bytes, if they are one JSON object. */
  body: JsonBody | undefined;
}

const ALL_WIRES = Object.values(WIRES);
const OPAQUE: Endpoint = { kind: 'opaque' };
const MAX_MODEL_LENGTH = 512;

/** Classifies a request by its first line and headers, before its body is read. */
export function identify(line: RequestLine, headers: HeaderMap): Call {
  let wire = WIRES.opaque;
  let endpoint = OPAQUE;
  for (const candidate of ALL_WIRES) {
    const found = candidate.match(line);
    if (!found) continue;
    wire = candidate;
    endpoint = found;
    break;
  }
  const { kind, model, responseId } = endpoint;
  return {
    method: line.method,
    path: line.path,
    query: line.query,
    wire,
    dialect: wire === WIRES.opaque ? dialectOf(line.path, headers) : wire,
    kind,
    model,
    modelInPath: model !== undefined,
    stream: endpoint.stream ?? false,
    responseId,
    background: kind === 'stored',
    repeatable: kind === 'generate' || kind === 'compute' || line.method === 'GET',
    choices: 1,
    bytes: undefined,
    body: undefined,
  };
}

function dialectOf(path: string, headers: HeaderMap): Wire {
  if (headers['anthropic-version'] !== undefined) return WIRES.messages;
  const google =
    headers['x-goog-api-key'] !== undefined || /^(?:\/upload)?\/v1(?:alpha|beta)\d*\/(?!openai)/.test(path);
  return google ? WIRES.gemini : WIRES.chat;
}

/** Whether the call's body is read whole, and its answer judged, before either is passed on. */
export function isModelCall(call: Call): boolean {
  return call.kind === 'generate' || call.kind === 'compute';
}

/** The protocol of a call's events. Only a generation's are known. */
export function wireOfEvents(call: Call): Wire {
  return call.kind === 'compute' ? WIRES.opaque : call.wire;
}

/** Whether the call has no model to be routed by: files, batches, stored responses and the like. */
export function isUnlabelled(call: Call): boolean {
  return call.model === undefined && !isModelCall(call);
}

/** Completes a model call from its body. A body that is not JSON is the upstream's to refuse. */
export function attachBody(call: Call, bytes: readonly Buffer[]): ApiError | undefined {
  const found = outlineBody(bytes);
  if (found?.tooDeep) return gatewayError('bad_request', `the body nests deeper than ${MAX_DEPTH} levels`);
  const body = found && JsonBody.scan(bytes, found);
  call.bytes = bytes;
  call.body = body;
  if (!body) return undefined;

  // Servers differ on which of two keys counts, and those written in Go ignore case.
  if (body.keys().filter((key) => key.length === 5 && key.toLowerCase() === 'model').length > 1) {
    return gatewayError('bad_request', 'the body has more than one top-level "model" key');
  }
  const model = call.model ?? body.text('model');
  if (model !== undefined && model.length > MAX_MODEL_LENGTH) {
    return gatewayError('bad_request', `the model's name is longer than ${MAX_MODEL_LENGTH} characters`);
  }
  call.model = model;
  call.wire.storage?.read(body, call);
  if (call.kind !== 'generate') return undefined;
  if (!call.wire.streamInUrl) call.stream = body.setting('stream') === true;
  if (call.stream) call.choices = call.wire.generation?.requests.choices?.(body) ?? 1;
  return undefined;
}

/** Every model that the call could be served by: OpenRouter falls back to those in a `models` list. */
export function modelsNamed({ model, body }: Call): unknown[] {
  const fallbacks = body?.has('models') ? (body.setting('models') ?? [undefined]) : [];
  return [model, ...(Array.isArray(fallbacks) ? fallbacks : [fallbacks])];
}
