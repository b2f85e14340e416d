import type { IncomingMessage, ServerResponse } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Continuation } from '../continue/continuation.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { headerValue } from '../core/http.ts';
import { plainRecord } from '../core/record.ts';
import { isHeld } from '../exchange/hold.ts';
import { preferencesOf } from '../exchange/preferences.ts';
import { bodyOutliner } from '../json/body.ts';
import { probeSetupFor } from '../probe/upstream.ts';
import { followOrStop, RESUME_HEADER, startOrJoin, STREAM_PATH, streamIdIn, ticketHolder } from '../resume/requests.ts';
import { Affinity, type Placement } from '../routing/affinity.ts';
import { Route } from '../routing/route.ts';
import { attachBody, identify, isModelCall } from '../wires/call.ts';
import { pathProblem, splitTarget } from '../wires/paths.ts';
import { eligibleUpstreams, reachableBy, withinOneProvider } from './access.ts';
import { applyCors, isPreflight } from './cors.ts';
import { answerModelList, isListUnchanged } from './model-list.ts';
import { ClientRequest } from './request.ts';
import type { Services } from './services.ts';

/** Takes a request from the server. A fault of ours ends this request, with an error and a record, and no other. */
export function handleRequest(message: IncomingMessage, response: ServerResponse, services: Services): void {
  const line = splitTarget(message.method ?? 'GET', message.url ?? '/');
  const badPath = pathProblem(line.path);
  const streamId = streamIdIn(line.path);
  if (streamId !== undefined) line.path = STREAM_PATH;
  const call = identify(badPath === undefined ? line : { ...line, path: '/' }, message.headers);
  const request = new ClientRequest(message, response, call, services);
  request.awaitAdmission(admit(request, badPath, streamId));
}

/**
 * Every check on a request, cheapest first, and then its relay. Gives the error to refuse it with, if there is one.
 * The client may leave during any wait, after which the request is `settled`.
 */
async function admit(request: ClientRequest, badPath?: string, streamId?: string): Promise<ApiError | void> {
  const { call, setup, services, message } = request;
  const { headers } = message;
  const { traffic, store } = services;
  const { limits } = setup.settings;

  // The head.
  const badOrigin = applyCors(setup.settings, call.method, headers, request.ownHeaders);
  if (badOrigin) return badOrigin;
  if (badPath !== undefined) return gatewayError('bad_request', badPath);
  if (isPreflight(call.method, headers)) return request.answer(204, {}, '');
  // Anthropic and Ollama refuse a web page's request. One that our own CORS has not allowed is still theirs to refuse.
  if (request.ownHeaders['access-control-allow-origin']) delete headers.origin;
  if (headers.upgrade?.toLowerCase() === 'websocket')
    return gatewayError('websocket_unsupported', 'this is not a valid WebSocket handshake; use HTTP');

  // Who is calling.
  const caller = setup.callers.identify(headers, call.query) ?? ticketHolder(call);
  if (!caller) return gatewayError('invalid_api_key', 'the request has no key that this gateway knows');
  const { client } = caller;
  request.clientName = client?.name ?? null;
  // Following or stopping a stream starts no exchange, so detached streams can't lock their own clients out.
  const mayJoin = streamId !== undefined || headers[RESUME_HEADER] !== undefined;
  const isFull = traffic.load > limits.streams || (!mayJoin && traffic.relays.size >= limits.streams);
  if (isFull) return overloaded('limits.streams');
  const preferences = preferencesOf(headers);
  if ('refusal' in preferences) return preferences.refusal;
  if (streamId !== undefined) return followOrStop(request, { caller, preferences }, streamId);

  // The body.
  if (isModelCall(call)) {
    const bytes = await request.readBody();
    if (!Array.isArray(bytes)) return bytes;
    const encoding = headers['content-encoding'];
    const decoded = encoding ? await request.decodeBody(bytes, encoding) : bytes;
    if (request.settled) return;
    if (!Array.isArray(decoded)) return decoded;
    const outliner = bodyOutliner(decoded);
    while (!outliner.advance()) {
      await nextTurn();
      if (request.settled) return;
    }
    traffic.arriving.delete(request);
    const refusal = attachBody(call, bytes, decoded, outliner);
    if (refusal) return refusal;
  }

  // What is asked, and of whom.
  const probe = probeSetupFor(call, headers, setup.settings, services.observer.log);
  if (probe && 'code' in probe) return probe;
  const listed = call.kind === 'models' && call.model === undefined && reachableBy(setup.upstreams, caller);
  const mergesList = listed && !isListUnchanged(listed, client, call.dialect);
  const eligible = mergesList ? listed : (probe?.upstreams ?? eligibleUpstreams(setup.upstreams, call, caller));
  if (!Array.isArray(eligible)) return eligible;

  const resumeId = call.stream && call.kind === 'generate' ? headerValue(headers, RESUME_HEADER) : undefined;
  if (resumeId !== undefined) {
    // A rejoin could only replay a broken connection, so a resumable stream always ends with its error.
    preferences.quirks = { ...preferences.quirks, prefersDisconnect: undefined };
    const broadcast = await startOrJoin(request, { caller, preferences }, resumeId);
    if (!broadcast || request.settled) return broadcast?.conclude();
    request.broadcast = broadcast;
  }

  // The client's own limits.
  if (client && (client.requestsPerMinute !== undefined || client.maxStreams !== undefined)) {
    const lease = await store.admit(client, call.stream);
    if ('refusal' in lease) return lease.refusal;
    if (request.settled) return lease.release();
    request.lease = lease;
  }
  if (mergesList) return answerModelList(request, client, eligible);

  // The order of the upstreams. With only one, nothing needs a pin but a joined response and the turn after it.
  const { settings } = probe ?? setup;
  const mayContinue = preferences.continue !== undefined || settings.continue.enabled;
  const needsPins = setup.upstreams.length > 1 || call.responseId !== undefined || (mayContinue && call.wire.storage);
  const affinity =
    needsPins && !probe ? new Affinity(call, eligible, store.pins, request.clientName, request.id) : undefined;
  const placement: Placement | ApiError = affinity
    ? withinOneProvider(await affinity.place(), call, caller)
    : { upstreams: eligible, bound: false };
  if ('code' in placement) return placement;
  if (request.settled) return;

  if (traffic.relays.size >= limits.streams) return overloaded('limits.streams');
  const continuation = probe ? undefined : Continuation.for(call, preferences.continue, settings.continue);
  if (continuation && 'code' in continuation) return continuation;
  if (probe) Object.assign(request.ownHeaders, probe.headers);

  // The relay, which answers for the request from here on.
  const { observer, transport, health } = probe ?? services;
  const readsAnswer = isModelCall(call);
  const uploads = !call.bytes && (headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0);
  if (uploads) request.awaitUpload();
  const { upstreams, bound, demoted } = placement;
  const endpoint = readsAnswer ? `${call.wire.name} ${call.kind}` : undefined;
  const repeatable = call.repeatable && !uploads;
  const route = new Route(
    { upstreams, bound, demoted, model: call.model, endpoint, repeatable },
    settings.retry,
    health,
  );
  const record = plainRecord(request.identity(), 499, 'client_gone', 0);
  const { account } = request;
  const holds = !probe && isHeld(call, preferences.hold ?? client?.hold ?? settings.hold);
  request.startRelay({
    plan: {
      record,
      call,
      settings,
      preferences,
      route,
      holds,
      continuation,
      clientSecrets: caller.credentials,
      account,
    },
    incoming: {
      method: call.method,
      headers,
      dialect: call.dialect,
      readsAnswer,
      upload: uploads ? message : undefined,
    },
    transport,
    affinity,
    observer,
  });
}
