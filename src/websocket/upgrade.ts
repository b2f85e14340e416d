import { ServerResponse, type IncomingMessage } from 'node:http';
import { eligibleUpstreams, reachableBy, withinOneProvider } from '../admission/access.ts';
import type { Caller } from '../admission/callers.ts';
import { applyCors } from '../admission/cors.ts';
import { ClientRequest } from '../admission/request.ts';
import type { Services, Setup } from '../admission/services.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { plainRecord } from '../core/record.ts';
import type { Upstream } from '../core/settings.ts';
import { preferencesOf, type Preferences } from '../exchange/preferences.ts';
import { PROBE_HEADER } from '../probe/streams.ts';
import { mayGetUnlabelled, speaks, spread } from '../routing/order.ts';
import { Route } from '../routing/route.ts';
import type { Call } from '../wires/call.ts';
import { pathProblem, splitTarget } from '../wires/paths.ts';
import { Handshake } from './handshake.ts';
import { destroy, ignore } from './peer.ts';
import { answerProbe } from './probe.ts';
import { identifyUpgrade, keepProtocols, liftProtocols, modelProblem, protocolsIn, useHttp } from './request.ts';

/** Takes an upgrade from the server. Until an upstream accepts it, it is a request like any other. */
export function handleUpgrade(message: IncomingMessage, head: Buffer, services: Services): void {
  const { socket } = message;
  const response = new ServerResponse(message);
  socket.on('error', ignore).on('end', destroy).on('timeout', destroy);
  try {
    response.assignSocket(socket);
  } catch {
    // It was sent behind a request that has not been answered yet.
    return void socket.destroy();
  }
  if (head.length > 0) socket.unshift(head);
  response.shouldKeepAlive = false;
  response.on('finish', () => socket.destroySoon());
  response.on('close', () => socket.off('end', destroy).off('timeout', destroy).off('error', ignore));

  const line = splitTarget('GET', message.url ?? '/');
  const badPath = pathProblem(line.path);
  const call = identifyUpgrade(badPath === undefined ? line : { ...line, path: '/' }, message.headers);
  const request = new ClientRequest(message, response, call, services);
  request.awaitAdmission(admitUpgrade(request, response, badPath));
}

async function admitUpgrade(
  request: ClientRequest,
  response: ServerResponse,
  badPath?: string,
): Promise<ApiError | void> {
  const { call, setup, services, message } = request;
  const { headers } = message;
  const { traffic, store, health } = services;
  const { settings } = setup;
  const isResponses = call.wire.name === 'responses';

  const badHead = checkOrigin(request) ?? (badPath ? gatewayError('bad_request', badPath) : modelProblem(call));
  if (badHead) return badHead;
  const offered = protocolsIn(headers);
  liftProtocols(headers);
  delete headers['sec-websocket-extensions'];
  const caller = setup.callers.identify(headers, call.query);
  if (!caller) return gatewayError('invalid_api_key', 'the request has no key that this gateway knows');
  const { client } = caller;
  request.clientName = client?.name ?? null;
  if (client) keepProtocols(headers, (protocol) => !protocol.includes(client.key));
  if (traffic.load > settings.limits.streams) return overloaded('limits.streams');
  const preferences = preferencesOf(headers);
  if ('refusal' in preferences) return preferences.refusal;
  const upstreams = upstreamsFor(request, caller, preferences);
  const isProbe = headers[PROBE_HEADER] !== undefined;
  if ('code' in upstreams && !isProbe) return upstreams;

  if (client) {
    // An idle Responses connection is no stream, but with no bound one client could fill `limits.streams`.
    const counted = await store.admit(client, !isResponses);
    if ('refusal' in counted) return counted.refusal;
    const lease = isResponses ? store.admitFollower(client) : counted;
    if ('refusal' in lease)
      return gatewayError('rate_limited', 'this client has too many connections (max_streams)', 1000);
    if (request.settled) return lease.release();
    request.lease = lease;
  }

  if (isProbe || 'code' in upstreams)
    return answerProbe(request, response, 'code' in upstreams ? upstreams : undefined);

  const route = new Route(
    { upstreams, bound: false, model: undefined, endpoint: undefined, repeatable: true },
    settings.retry,
    health,
  );
  const plan = {
    record: plainRecord(request.identity(), 499, 'client_gone', 0),
    call,
    settings,
    preferences,
    route,
    holds: false,
    continuation: undefined,
    clientSecrets: caller.credentials,
    account: request.account,
  };
  const overHttp = isResponses ? reachableBy(setup.upstreams, caller) : [];
  const hasHttpBackup = overHttp.some((upstream) => speaks(upstream, 'responses') && !upstreams.includes(upstream));
  const ownProtocol = protocolsIn(headers).length === 0 ? offered[0] : undefined;
  Handshake.start({ request, response, plan, models: client?.models, hasHttpBackup, ownProtocol });
}

/** A browser lets any page open a WebSocket and read from it, so an origin that is not listed is always refused. */
function checkOrigin({ setup, message: { headers }, ownHeaders }: ClientRequest): ApiError | undefined {
  const { origin, host } = headers;
  const refusal = applyCors(setup.settings, 'GET', headers, ownHeaders);
  if (refusal || origin === undefined) return refusal;
  const isListed = ownHeaders['access-control-allow-origin'] !== undefined;
  if (isListed) delete headers.origin;
  // Python's websocket-client names the server itself.
  if (isListed || URL.parse(origin)?.host === host) return undefined;
  return gatewayError('origin_not_allowed', 'this origin is not listed in the cors setting (--cors)');
}

function upstreamsFor(
  { call, setup, id }: ClientRequest,
  caller: Caller,
  preferences: Preferences,
): readonly Upstream[] | ApiError {
  const isResponses = call.wire.name === 'responses';
  if (isResponses && needsHttp(setup, caller, preferences)) {
    return useHttp('hold and continue may ask again, which only HTTP allows');
  }
  // A Responses connection needs no entry in `paths`: its turns are checked one by one.
  const eligible = eligibleUpstreams(setup.upstreams, isResponses ? { ...call, kind: 'stored' } : call, caller);
  if (!Array.isArray(eligible)) return eligible;
  const taking = upstreamsWithWebSocket(eligible, call, caller, id);
  return taking.length > 0 ? taking : useHttp('no upstream for this request has the websocket setting');
}

function needsHttp({ settings }: Setup, { client }: Caller, preferences: Preferences): boolean {
  const continues = preferences.continue === undefined ? settings.continue.enabled : preferences.continue !== 'never';
  return continues || (preferences.hold ?? client?.hold ?? settings.hold) !== 'off';
}

/** With no model to route by, the caller's own key goes only to an upstream to which it must belong. */
function upstreamsWithWebSocket(
  eligible: readonly Upstream[],
  call: Call,
  caller: Caller,
  id: string,
): readonly Upstream[] {
  const isLabelled = call.model !== undefined || caller.credentials.length === 0;
  const taking = eligible.filter(
    (upstream) =>
      upstream.websocket &&
      (upstream.stream !== 'never' || call.wire.name !== 'responses') &&
      (isLabelled || mayGetUnlabelled(upstream, eligible)),
  );
  const placement = withinOneProvider({ upstreams: spread(taking, id), bound: false }, call, caller);
  return 'code' in placement ? [] : placement.upstreams;
}
