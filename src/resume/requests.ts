// Requests that start, rejoin, follow or stop a resumable stream.
import { createHmac, hash, randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Caller } from '../admission/callers.ts';
import type { Accepted, ClientRequest } from '../admission/request.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { headerValue, withoutParameters, type HeaderMap } from '../core/http.ts';
import { plainRecord } from '../core/record.ts';
import { CREDENTIAL_PARAMETERS } from '../core/secrets.ts';
import { MOST_FOLLOWERS } from '../store/limits.ts';
import type { Call } from '../wires/call.ts';
import { Broadcast } from './broadcast.ts';
import { Follower, LAST_ID, type FollowerParts } from './follower.ts';
import type { Label } from './recording.ts';
import type { Refusal } from './streams.ts';

export const RESUME_HEADER = 'x-streamward-resume';
const TICKET_HEADER = 'x-streamward-ticket';
const ROUTE = '/streamward/streams/';
/** The path as it is logged, since the id is a secret. */
export const STREAM_PATH = `${ROUTE}:id`;

const ID = /^[\w.~:+=-]{16,256}$/;
const POSITION = /^\d{1,15}$/;
/** How much of a request is hashed in one turn of the event loop. */
const HASH_BYTES = 4 * 1024 * 1024;

const BAD_ID = gatewayError(
  'bad_request',
  'a resume id is a secret of 16 to 256 letters, digits or marks from "_.~:+=-", such as a random UUID',
);
const BAD_POSITION = gatewayError('bad_request', 'Last-Event-ID must be the number of events received');
const BAD_METHOD = gatewayError('bad_request', 'a stream is followed with GET and stopped with DELETE');
const NOT_FOUND = gatewayError(
  'stream_not_found',
  'this caller has no such stream: it has expired (resume.keep), failed before any output, never began, ' +
    'or is with another worker or replica and redis is not set',
);
const NOT_KEPT = gatewayError('stream_not_found', 'the stream could not be kept within limits.buffered');
const CONFLICT = gatewayError('stream_conflict', 'this resume id belongs to another request; use a new id for each');
const CROWDED = gatewayError('rate_limited', `a stream may have ${MOST_FOLLOWERS} followers`, 1000);
const NO_REDIS = gatewayError('store_unavailable', 'Redis is out of reach, or only just back; try again shortly', 1000);

/** The id in a path of the streams route. Any prefix will do, so that a client can build it on its base URL. */
export function streamIdIn(path: string): string | undefined {
  const at = path.indexOf(ROUTE);
  return at < 0 ? undefined : path.slice(at + ROUTE.length);
}

/** A ticket replaces a credential, but only to follow. A wrong one is found out when its stream is looked up. */
export function ticketHolder(call: Call): Caller | undefined {
  return ticketOf(call) === undefined ? undefined : { client: undefined, credentials: [], mayPassThrough: false };
}

function ticketOf({ method, path, query }: Call): string | undefined {
  return (method === 'GET' && path === STREAM_PATH && new URLSearchParams(query).get('ticket')) || undefined;
}

/** A stream request with a resume id. Gives what its exchange must write to, or nothing if it needs no exchange. */
export async function startOrJoin(request: ClientRequest, accepted: Accepted, id: string): Promise<Broadcast | void> {
  const { call, message, services, setup } = request;
  const { request_id: requestId, client, wire, model } = request.identity();
  const { credentials } = accepted.caller;
  const position = positionOf(message.headers);
  if (!ID.test(id)) return request.refuse(BAD_ID);
  if (position === undefined) return request.refuse(BAD_POSITION);

  const names = namesOf(id, credentials);
  const generation = randomUUID();
  const keys = { key: names.key, ticketKey: ticketKey(id, names.ticket(generation)) };
  const label: Label = {
    ...keys,
    generation,
    fingerprint: await names.fingerprint(call),
    requestId,
    client,
    wire,
    model,
  };
  const mayStart = position === 0 && message.headers[TICKET_HEADER] === undefined;
  if (mayStart) request.outliveClient();
  const recording = await (mayStart ? services.streams.start(label) : services.streams.find(label.key));
  if (typeof recording !== 'object') return request.refuse(errorFor(recording));
  if (recording.label.fingerprint !== label.fingerprint) return request.refuse(CONFLICT);

  const ticket = names.ticket(recording.label.generation);
  const from = { recording, position, wantsIds: false, quirks: accepted.preferences.quirks };
  if (recording.label !== label) return join(request, ticket, from);
  const headers = { [RESUME_HEADER]: 'started', [TICKET_HEADER]: ticket };
  // The exchange sends the first client's heartbeats, and makes its record.
  const settings = { heartbeat: Infinity, cutNotice: setup.settings.cutNotice };
  const first = new Follower({ ...from, client: request.connection, headers, settings });
  return new Broadcast(recording, first, setup.settings.resume.grace, credentials);
}

/** `GET` and `DELETE` on the streams route. */
export async function followOrStop(request: ClientRequest, accepted: Accepted, escapedId: string): Promise<void> {
  const { call, message } = request;
  const { streams } = request.services;
  const id = decodeURIComponent(escapedId);
  if (!ID.test(id)) return request.refuse(BAD_ID);
  const names = namesOf(id, accepted.caller.credentials);
  if (call.method === 'DELETE') {
    const stopped = await streams.stop(names.key);
    return stopped === true ? request.answer(204, {}, '') : request.refuse(stopped ? NO_REDIS : NOT_FOUND);
  }
  if (call.method !== 'GET') return request.refuse(BAD_METHOD);
  if (message.headers['last-event-id'] === LAST_ID) return request.answer(204, {}, '');
  const position = positionOf(message.headers);
  if (position === undefined) return request.refuse(BAD_POSITION);

  const ticket = ticketOf(call);
  const recording = await (ticket ? streams.findByTicket(ticketKey(id, ticket)) : streams.find(names.key));
  if (typeof recording !== 'object') return request.refuse(errorFor(recording));
  const from = { recording, position, wantsIds: true, quirks: accepted.preferences.quirks };
  join(request, ticket ?? names.ticket(recording.label.generation), from);
}

function join(
  request: ClientRequest,
  ticket: string,
  from: Pick<FollowerParts, 'recording' | 'position' | 'wantsIds' | 'quirks'>,
): void {
  const { recording } = from;
  // A client that has part of one answer must never be given the rest of another.
  if ((headerValue(request.message.headers, TICKET_HEADER) ?? ticket) !== ticket) return request.refuse(NOT_FOUND);
  if (!recording.isWhole) return request.refuse(NOT_KEPT);
  if (recording.readers.size >= MOST_FOLLOWERS) return request.refuse(CROWDED);
  const { observer, traffic, store } = request.services;
  const { settings } = request.setup;
  const { client, wire, model, requestId } = recording.label;
  // The holder of a ticket is no client, so a follower counts against the one whose stream this is.
  const clients = typeof settings.clients === 'object' ? settings.clients : [];
  const place = store.admitFollower(clients.find(({ name }) => name === client));
  if ('refusal' in place) return request.refuse(place.refusal);
  if (!request.letGo()) return place.release();
  const identity = { ...request.identity(), client, wire, model, stream: true };
  const { startedAt } = request;
  const follower: Follower = new Follower({
    ...from,
    client: request.connection,
    headers: { [RESUME_HEADER]: 'joined', [TICKET_HEADER]: ticket },
    settings,
    onHeartbeat: () => observer.heartbeat(),
    onEnd({ status, outcome, error, heartbeats }) {
      traffic.followers.delete(follower);
      place.release();
      const record = plainRecord(identity, status, outcome, performance.now() - startedAt);
      observer.record({ ...record, error, heartbeats, follows: requestId });
    },
  });
  traffic.followers.add(follower);
  follower.start();
}

function errorFor(refusal: Refusal): ApiError {
  return refusal === 'full' ? overloaded('limits.buffered') : refusal ? NO_REDIS : NOT_FOUND;
}

function positionOf(headers: HeaderMap): number | undefined {
  const position = headerValue(headers, 'last-event-id') || '0';
  return POSITION.test(position) ? Number(position) : undefined;
}

/** One-way digests of an id and the caller's credentials, whichever headers those came in. */
function namesOf(id: string, credentials: readonly string[]) {
  const secret = hash('sha256', JSON.stringify([id, ...new Set(credentials.toSorted())]), 'buffer');
  const hmacOf = (text: string) => createHmac('sha256', secret).update(text);
  return {
    key: hmacOf('key').digest('base64url'),
    /** The generation is random and never sent to a client, so a ticket can't be used to guess a weak key. */
    ticket: (generation: string) => hmacOf(`ticket:${generation}`).digest('base64url').slice(0, 22),
    async fingerprint({ path, query, body, bytes = [] }: Call): Promise<string> {
      const hmac = hmacOf(`request:${path}?${withoutParameters(query, CREDENTIAL_PARAMETERS)}\n`);
      let hashed = 0;
      // gzip stamps its bytes with the time, so one request compressed twice may differ.
      for (const chunk of body?.chunks ?? bytes) {
        hmac.update(chunk);
        if ((hashed += chunk.length) >= HASH_BYTES) hashed = await nextTurn(0);
      }
      return hmac.digest('base64url');
    },
  };
}

function ticketKey(id: string, ticket: string): string {
  return createHmac('sha256', id).update(ticket).digest('base64url');
}
