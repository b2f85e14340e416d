// The checks that a request passes on its way to an exchange, cheapest first.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { encodeUtf8 } from '../core/bytes.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { headerValue } from '../core/headers.ts';
import type { Upstream } from '../core/settings.ts';
import { preferencesOf } from '../exchange/preferences.ts';
import { Affinity } from '../relay/affinity.ts';
import { isListUnchanged, listModels } from '../relay/model-catalogue.ts';
import { attachBody, identify, isModelCall } from '../wires/call.ts';
import { writeModelList } from '../wires/model-list.ts';
import { eligibleUpstreams, reachableBy, withinOneProvider } from './access.ts';
import type { Caller } from './callers.ts';
import { applyCors, isPreflight } from './cors.ts';
import { Inbound, type Accepted } from './inbound.ts';
import { launch } from './launch.ts';
import { probeSetupFor } from '../probe/upstream.ts';
import { pathProblem, splitTarget } from './request-line.ts';
import { followOrStop, RESUME_HEADER, startOrJoin, STREAM_PATH, streamIdIn, ticketHolder } from '../resume/requests.ts';
import type { Services } from './services.ts';

export function takeIn(request: IncomingMessage, response: ServerResponse, services: Services): void {
  const line = splitTarget(request.method ?? 'GET', request.url ?? '/');
  const badPath = pathProblem(line.path);
  const streamId = streamIdIn(line.path);
  if (streamId !== undefined) line.path = STREAM_PATH;
  const call = identify(badPath === undefined ? line : { ...line, path: '/' }, request.headers);
  const inbound = new Inbound(request, response, call, services);

  inbound.guard(() => {
    const accepted = checkHead(inbound, badPath, streamId !== undefined);
    if (accepted === 'preflight') return inbound.answer(204, {}, '');
    if ('code' in accepted) return inbound.refuse(accepted);
    if (streamId !== undefined) return inbound.after(followOrStop(inbound, accepted, streamId), () => {});
    if (!isModelCall(call)) return dispatch(inbound, accepted);
    inbound.readBody((bytes) => {
      const refusal = attachBody(call, bytes);
      if (refusal) inbound.refuse(refusal);
      else dispatch(inbound, accepted);
    });
  });
}

function checkHead(inbound: Inbound, badPath: string | undefined, follows: boolean): Accepted | ApiError | 'preflight' {
  const { call } = inbound;
  const { settings, callers } = inbound.rules;
  const { headers } = inbound.request;
  const badOrigin = applyCors(settings, call.method, headers, inbound.ownHeaders);
  if (badOrigin) return badOrigin;
  if (badPath !== undefined) return gatewayError('bad_request', badPath);
  if (isPreflight(call.method, headers)) return 'preflight';
  if (headers.upgrade?.toLowerCase() === 'websocket') {
    return gatewayError('websocket_unsupported', 'use HTTP streaming');
  }

  const caller = callers.identify(headers, call.query) ?? ticketHolder(call);
  if (!caller) return gatewayError('invalid_api_key', 'the request has no key that this gateway knows');
  inbound.clientName = caller.client?.name ?? null;
  const { load, exchanges } = inbound.services.traffic;
  // Following or stopping a stream starts no exchange, so detached streams can't lock their own clients out.
  const mayJoin = follows || headers[RESUME_HEADER] !== undefined;
  if (load > settings.limits.streams || (!mayJoin && exchanges >= settings.limits.streams)) {
    return overloaded('limits.streams');
  }
  const preferences = preferencesOf(headers);
  return 'refusal' in preferences ? preferences.refusal : { caller, preferences };
}

function dispatch(inbound: Inbound, accepted: Accepted): void {
  const { call, rules, request } = inbound;
  const { caller } = accepted;
  const probe = probeSetupFor(call, request.headers, rules.settings, inbound.services.observer.log);
  if (probe && 'code' in probe) return inbound.refuse(probe);
  if (call.kind === 'models' && call.model === undefined) {
    const reachable = reachableBy(rules.upstreams, caller);
    if (!isListUnchanged(reachable, caller.client, call.dialect)) {
      return admit(inbound, caller, () => answerModelList(inbound, caller, reachable));
    }
  }
  const upstreams = probe?.upstreams ?? eligibleUpstreams(rules.upstreams, call, caller);
  if (!Array.isArray(upstreams)) return inbound.refuse(upstreams);

  const go = (): void =>
    probe
      ? launch(inbound, accepted, { placement: { upstreams, bound: false }, probe })
      : place(inbound, accepted, upstreams);
  const resumeId = call.stream && call.kind === 'generate' ? headerValue(request.headers, RESUME_HEADER) : undefined;
  if (resumeId === undefined) return admit(inbound, caller, go);
  // A rejoin could only replay a broken connection, so a resumable stream always ends with its error.
  accepted.preferences.quirks = { ...accepted.preferences.quirks, prefersDisconnect: undefined };
  inbound.after(startOrJoin(inbound, accepted, resumeId), (broadcast) => {
    if (!broadcast) return;
    if (inbound.settled) return broadcast.conclude();
    inbound.broadcast = broadcast;
    admit(inbound, caller, go);
  });
}

/** Applies the client's own limits, if it has any. */
function admit(inbound: Inbound, { client }: Caller, next: () => void): void {
  if (!client || (client.requestsPerMinute === undefined && client.maxStreams === undefined)) return next();
  inbound.after(inbound.services.store.admit(client, inbound.call.stream), (admission) => {
    if ('refusal' in admission) return inbound.refuse(admission.refusal);
    if (inbound.settled) return admission.release();
    inbound.lease = admission;
    next();
  });
}

function place(inbound: Inbound, accepted: Accepted, upstreams: readonly Upstream[]): void {
  const { call, rules, services } = inbound;
  // With only one upstream, nothing needs a pin but a joined response and the turn after it.
  const mayContinue = accepted.preferences.continue !== undefined || rules.settings.continue.enabled;
  const needsPins = call.responseId !== undefined || (mayContinue && call.wire.storage !== undefined);
  if (rules.upstreams.length === 1 && !needsPins)
    return launch(inbound, accepted, { placement: { upstreams, bound: false } });
  const affinity = new Affinity(call, upstreams, services.store.pins, inbound.clientName, inbound.id);
  inbound.after(affinity.place(), (placed) => {
    const placement = withinOneProvider(placed, call, accepted.caller);
    if ('code' in placement) inbound.refuse(placement);
    else launch(inbound, accepted, { placement, affinity });
  });
}

function answerModelList(inbound: Inbound, { client }: Caller, upstreams: readonly Upstream[]): void {
  const { dialect, query } = inbound.call;
  const { headers } = inbound.request;
  const { transport, ledger } = inbound.services;
  inbound.after(listModels({ upstreams, client, dialect, headers, query, transport, ledger }), (models) => {
    if (!Array.isArray(models)) return inbound.refuse(models, 'upstream_error');
    const list = encodeUtf8(JSON.stringify(writeModelList(dialect, models)));
    inbound.answer(200, { 'content-type': 'application/json' }, list);
  });
}
