import { sizeOf } from '../core/bytes.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import { mergeSlashes, type HeaderMap } from '../core/http.ts';
import { JsonBody, JsonList, outlineBody } from '../json/body.ts';
import { MAX_DEPTH } from '../json/outline.ts';
import type { Json } from '../json/value.ts';
import { WIRES } from './index.ts';
import { opaqueWith } from './opaque.ts';
import { proofFor, type Proof } from './proofs.ts';
import type { Endpoint, RequestLine, Wire } from './wire.ts';

/** A client's request, as far as the gateway needs to understand it. */
export interface Call extends RequestLine {
  wire: Wire;
  /** The wire whose key header and error shape apply. On an opaque path it is told by the client's headers. */
  dialect: Wire;
  kind: Endpoint['kind'];
  /** How a stream that is only passed through is known to be whole, where its format is known. */
  readonly proof: Proof | undefined;
  transport?: 'websocket';
  model: string | undefined;
  readonly modelInPath: boolean;
  stream: boolean;
  /** An earlier response that this call builds on or reads. */
  responseId: string | undefined;
  /** The upstream keeps working without us, and the client needs the response's id at once. */
  background: boolean;
  /** The provider is told not to keep the answer, so no later call can name it. */
  unstored: boolean;
  /** Sending it twice does no harm beyond the bill. */
  repeatable: boolean;
  choices: number;
  /** The body of a call that is read whole; let go once it can't be needed again. */
  bytes: readonly Buffer[] | undefined;
  compressed: boolean;
  /** The same bytes, decompressed, if they are one JSON object. */
  body: JsonBody | undefined;
}

const ALL_WIRES = Object.values(WIRES);
const OPAQUE: Endpoint = { kind: 'opaque' };
const MAX_MODEL_LENGTH = 512;
/** Servers written in Python take any of these for a switch that is on. */
const TRUE = /^(?:true|1|yes|on)$/i;

/** Classifies a request by its first line and headers, before its body is read. */
export function identify(line: RequestLine, headers: HeaderMap): Call {
  const merged = { ...line, path: mergeSlashes(line.path) };
  let wire = WIRES.opaque;
  let endpoint = OPAQUE;
  for (const candidate of ALL_WIRES) {
    const found = candidate.match(merged);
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
    dialect: wire === WIRES.opaque ? dialectOf(merged.path, headers) : (endpoint.dialect ?? wire),
    kind,
    proof: kind === 'compute' || kind === 'opaque' ? proofFor(merged.path) : undefined,
    model,
    modelInPath: model !== undefined,
    stream: endpoint.stream ?? false,
    responseId,
    background: kind === 'stored',
    unstored: false,
    repeatable: kind === 'generate' || kind === 'compute' || line.method === 'GET',
    choices: 1,
    bytes: undefined,
    compressed: false,
    body: undefined,
  };
}

function dialectOf(path: string, headers: HeaderMap): Wire {
  if (headers['anthropic-version'] !== undefined) return WIRES.messages;
  const google =
    headers['x-goog-api-key'] !== undefined ||
    /^(?:\/upload)?\/v1(?:alpha|beta)\d*\/(?!openai)|^\/ws\/google\./.test(path);
  return google ? WIRES.gemini : WIRES.chat;
}

/** Whether the call's body is read whole, and its answer judged, before either is passed on. */
export function isModelCall(call: Call): boolean {
  return call.kind === 'generate' || call.kind === 'compute';
}

/** The protocol of a call's events. Only a generation's are known. */
export function wireOfEvents(call: Call): Wire {
  if (call.proof?.framing === 'events') return opaqueWith(call.proof);
  return call.kind === 'compute' ? WIRES.opaque : call.wire;
}

/** Whether a JSON answer has to be turned into the events of the call's wire. */
export function needsEvents(call: Call): boolean {
  return call.stream && call.kind !== 'compute';
}

/** Whether the call has no model to be routed by: files, batches, stored responses and the like. */
export function isUnlabelled(call: Call): boolean {
  return call.model === undefined && !isModelCall(call);
}

/** Completes a model call from its body. A body that is not JSON is the upstream's to refuse. */
export function attachBody(
  call: Call,
  bytes: readonly Buffer[],
  decoded = bytes,
  { found } = { found: outlineBody(decoded) },
): ApiError | undefined {
  if (found?.tooDeep) return gatewayError('bad_request', `the body nests deeper than ${MAX_DEPTH} levels`);
  const body = found && JsonBody.scan(decoded, found);
  call.bytes = bytes;
  if (call.model === undefined && isJsonRpc(found?.isArray ? lastOfBatch(decoded) : body)) {
    Object.assign(call, { wire: WIRES.opaque, dialect: WIRES.chat, kind: 'opaque', repeatable: false });
    return undefined;
  }
  call.body = body;
  call.compressed = decoded !== bytes;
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
  if (call.proof?.streamInBody) call.stream = isOn(body.setting('stream'));
  if (call.kind !== 'generate') return undefined;
  if (!call.wire.streamInUrl) call.stream = isOn(body.setting('stream'));
  if (call.stream) call.choices = call.wire.generation?.requests.choices?.(body) ?? 1;
  return undefined;
}

function isOn(setting: Json | undefined): boolean {
  return typeof setting !== 'object' && TRUE.test(String(setting));
}

/** MCP also posts to `/messages`, and a tool that it calls must not run twice. */
function isJsonRpc(body: JsonBody | undefined): boolean {
  return body !== undefined && body.has('jsonrpc') && !body.has('model');
}

function lastOfBatch(bytes: readonly Buffer[]): JsonBody | undefined {
  return JsonBody.scan(JsonList.scan(bytes)?.last() ?? []);
}

/** The most output that a call allows, over all its choices. */
export function tokenLimitOf({ wire, body }: Call): number | undefined {
  const requests = wire.generation?.requests;
  const limit = body && requests?.tokenLimit(body);
  return body && limit ? limit * (requests?.choices?.(body) ?? 1) : undefined;
}

/** The memory that a call's body takes. A compressed one is held in both forms. */
export function bodySizeOf({ bytes = [], body, compressed }: Call): number {
  return sizeOf(bytes) + (body && compressed ? sizeOf(body.chunks) : 0);
}

/** Every model that the call could be served by: OpenRouter falls back to those in a `models` list. */
export function modelsNamed({ model, body }: Call): unknown[] {
  const fallbacks = body?.has('models') ? (body.setting('models') ?? [undefined]) : [];
  return [model, ...(Array.isArray(fallbacks) ? fallbacks : [fallbacks])];
}
