import { gatewayError, type ApiError } from '../core/errors.ts';
import { matchesAny } from '../core/glob.ts';
import type { Upstream } from '../core/settings.ts';
import type { Placement } from '../routing/affinity.ts';
import { isMirrorOf, mayGetUnlabelled, serves, speaks } from '../routing/order.ts';
import { isModelCall, isUnlabelled, modelsNamed, type Call } from '../wires/call.ts';
import { WIRES } from '../wires/index.ts';
import type { Caller } from './callers.ts';

const NEEDS_OWN_HEADER =
  "this upstream takes the caller's own key, so send the gateway's key in x-streamward-key and the provider's in the usual place";
const WHOSE_KEY =
  'the request names no model, and its key could belong to several upstreams; add opaque to the wires of the one that takes such paths';

/** The upstreams that may serve this call for this caller, in priority order, or why none may. */
export function eligibleUpstreams(ordered: readonly Upstream[], call: Call, caller: Caller): Upstream[] | ApiError {
  const refusal = checkModel(call, caller);
  if (refusal) return refusal;

  const serving = isUnlabelled(call) ? ordered : ordered.filter((upstream) => serves(upstream, call.model));
  const usable = speakingFor(reachableBy(serving, caller), call);
  if (usable.length === 0) {
    return speakingFor(serving, call).length > 0 ? gatewayError('invalid_api_key', NEEDS_OWN_HEADER) : notServed(call);
  }
  if (call.kind !== 'opaque') return usable;

  // Files, batches and administration would be open to every client alike, and a `models` list could be got round.
  const { client } = caller;
  const opened = client !== undefined && matchesAny(client.paths, call.path);
  const allowed = opened ? usable : usable.filter((upstream) => !client?.models && upstream.secrets.length === 0);
  if (allowed.length > 0) return allowed;
  return gatewayError('path_not_allowed', 'this path is closed; a client\'s "paths" setting opens it');
}

/** With no model to route by, a call stays with the best upstream and its mirrors, and never takes a key elsewhere. */
export function withinOneProvider(placement: Placement, call: Call, caller: Caller): Placement | ApiError {
  if (!isUnlabelled(call)) return placement;
  const { upstreams, bound } = placement;
  const isSafe = bound || caller.credentials.length === 0;
  const safe = isSafe ? upstreams : upstreams.filter((upstream) => mayGetUnlabelled(upstream, upstreams));
  const [best] = safe;
  if (!best) return gatewayError('path_not_allowed', WHOSE_KEY);
  return { upstreams: safe.filter((upstream) => isMirrorOf(upstream, best)), bound };
}

/** A client's key is never forwarded, so a passthrough upstream serves only callers that kept theirs apart. */
export function reachableBy(upstreams: readonly Upstream[], caller: Caller): Upstream[] {
  return upstreams.filter((upstream) => caller.mayPassThrough || upstream.key !== 'passthrough');
}

/** Other paths go to upstreams of the client's dialect, and among them to those whose `wires` name `opaque`. */
function speakingFor(upstreams: readonly Upstream[], { wire, dialect }: Call): Upstream[] {
  if (wire !== WIRES.opaque) return upstreams.filter((upstream) => speaks(upstream, wire.name));
  const fitting = upstreams.filter(
    (upstream) =>
      speaks(upstream, dialect.name) ||
      (dialect === WIRES.chat && speaks(upstream, 'responses')) ||
      String(upstream.wires) === 'opaque',
  );
  const named = (fitting.length > 0 ? fitting : upstreams).filter(({ wires }) => wires?.includes('opaque'));
  return named.length > 0 ? named : fitting;
}

function checkModel(call: Call, { client }: Caller): ApiError | undefined {
  const allowed = client?.models;
  if (!allowed || (!isModelCall(call) && call.model === undefined)) return undefined;
  if (call.model === undefined) return noModel();
  if (modelsNamed(call).every((model) => typeof model === 'string' && matchesAny(allowed, model))) return undefined;
  return gatewayError('model_not_allowed', `this key may not use the model ${JSON.stringify(call.model)}`);
}

function notServed(call: Call): ApiError {
  if (call.model === undefined && isModelCall(call) && !call.body) return noModel();
  const model = call.model === undefined ? 'a request with no model' : `the model ${JSON.stringify(call.model)}`;
  return gatewayError('model_not_found', `no upstream serves ${model} on the ${call.dialect.name} wire`);
}

function noModel(): ApiError {
  return gatewayError('bad_request', 'the body must be a JSON object with a "model"');
}
