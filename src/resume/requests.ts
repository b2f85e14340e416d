import { randomUUID } from 'node:crypto';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import { headerValue, type HeaderMap } from '../core/headers.ts';
import { plainRecord } from '../core/record.ts';
import { Broadcast } from './broadcast.ts';
import { LAST_ID } from './event-ids.ts';
import { Follower, type FollowerParts } from './follower.ts';
import { MOST_FOLLOWERS } from '../store/limits.ts';
import type { Label, Recording } from './recording.ts';
import type { Refusal } from './streams.ts';
import type { Call } from '../wires/call.ts';
import type { Caller } from '../server/callers.ts';
import type { Accepted, Inbound } from '../server/inbound.ts';
import { StreamNames, ticketKey } from './names.ts';

export const RESUME_HEADER = 'x-streamward-resume';
const TICKET_HEADER = 'x-streamward-ticket';
const ROUTE = '/streamward/streams/';
/** What stands for the route's path everywhere else, since the id is a secret. */
export const STREAM_PATH = `${ROUTE}:id`;

const ID = /^[\w.~:+=-]{16,256}$/;
const POSITION = /^\d{1,15}$/;

const BAD_ID = gatewayError(
  'bad_request',
  'a resume id is a secret of 16 to 256 letters, digits or marks from "_.~:+=-", such as a random UUID',
);
const BAD_POSITION = gatewayError('bad_request', 'Last-Event-ID must be the number of events received');
const BAD_METHOD = gatewayError('bad_request', 'a stream is followed with GET and stopped with DELETE');
const NOT_FOUND = gatewayError(
  'stream_not_found',
  'this caller has no such stream: it has expired (resume.keep), failed before any output, or never began',
);
const NOT_KEPT = gatewayError('stream_not_found', 'the stream could not be kept within limits.buffered');
const CONFLICT = gatewayError('stream_conflict', 'this resume id belongs to another request; use a new id for each');
const CROWDED = gatewayError('rate_limited', `a stream may have ${MOST_FOLLOWERS} followers`, 1000);
const REFUSALS: Readonly<Record<Refusal & string, ApiError>> = {
  full: overloaded('limits.buffered'),
  unavailable: gatewayError('store_unavailable', 'Redis is out of reach, or only just back; try again shortly', 1000),
};

/** The id in a path of the streams route. Any prefix will do, so that a client can build it on its base URL. */
export function streamIdIn(path: string): string | undefined {
  const at = path.indexOf(ROUTE);
  return at < 0 ? undefined : path.slice(at + ROUTE.length);
}

/** A ticket stands in for a credential, but only to follow. Whether it is good shows when its stream is sought. */
export function ticketHolder(call: Call): Caller | undefined {
  return ticketOf(call) === undefined ? undefined : { client: undefined, credentials: [], mayPassThrough: false };
}

function ticketOf({ method, path, query }: Call): string | undefined {
  return (method === 'GET' && path === STREAM_PATH && new URLSearchParams(query).get('ticket')) || undefined;
}

/** A stream request with a resume id. Gives what its exchange must write to, or nothing if it needs no exchange. */
export async function startOrJoin(inbound: Inbound, accepted: Accepted, id: string): Promise<Broadcast | void> {
  const { call, request, services } = inbound;
  const { headers } = request;
  const identity = inbound.identity();
  const position = positionOf(headers);
  if (!ID.test(id)) return inbound.refuse(BAD_ID);
  if (position === undefined) return inbound.refuse(BAD_POSITION);

  const names = new StreamNames(id, accepted.caller.credentials);
  const generation = randomUUID();
  const label: Label = {
    key: names.key,
    ticketKey: ticketKey(id, names.ticket(generation)),
    generation,
    fingerprint: names.fingerprint(call),
    requestId: identity.request_id,
    client: identity.client,
    wire: identity.wire,
    model: identity.model,
  };
  const mayStart = position === 0 && headers[TICKET_HEADER] === undefined;
  const found = await (mayStart ? services.streams.start(label) : services.streams.find(label.key));
  if (typeof found !== 'object') return inbound.refuse(found ? REFUSALS[found] : NOT_FOUND);

  const own = names.ticket(found.label.generation);
  if (found.label === label) return broadcast(inbound, accepted, found, own);
  if (found.label.fingerprint !== label.fingerprint) return inbound.refuse(CONFLICT);
  if (namesAnother(headers, own)) return inbound.refuse(NOT_FOUND);
  join(inbound, accepted, found, { position, wantsIds: false, headers: resumeHeaders('joined', own) });
}

/** `GET` and `DELETE` on the streams route. */
export async function followOrStop(inbound: Inbound, accepted: Accepted, escapedId: string): Promise<void> {
  const { call, request, services } = inbound;
  const { headers } = request;
  const { streams } = services;
  const id = decodeURIComponent(escapedId);
  if (!ID.test(id)) return inbound.refuse(BAD_ID);
  const names = new StreamNames(id, accepted.caller.credentials);
  if (call.method === 'DELETE') {
    const stopped = await streams.stop(names.key);
    return stopped === true ? inbound.answer(204, {}, '') : inbound.refuse(stopped ? REFUSALS[stopped] : NOT_FOUND);
  }
  if (call.method !== 'GET') return inbound.refuse(BAD_METHOD);
  if (headers['last-event-id'] === LAST_ID) return inbound.answer(204, {}, '');
  const position = positionOf(headers);
  if (position === undefined) return inbound.refuse(BAD_POSITION);

  const ticket = ticketOf(call);
  const found = await (ticket === undefined ? streams.find(names.key) : streams.findByTicket(ticketKey(id, ticket)));
  if (typeof found !== 'object') return inbound.refuse(found ? REFUSALS[found] : NOT_FOUND);
  const own = ticket ?? names.ticket(found.label.generation);
  if (namesAnother(headers, own)) return inbound.refuse(NOT_FOUND);
  join(inbound, accepted, found, { position, wantsIds: true, headers: resumeHeaders('joined', own) });
}

/** A client that has part of an answer must never be given the rest of another. */
function namesAnother(headers: HeaderMap, ticket: string): boolean {
  return (headerValue(headers, TICKET_HEADER) ?? ticket) !== ticket;
}

function positionOf(headers: HeaderMap): number | undefined {
  const position = headerValue(headers, 'last-event-id') || '0';
  return POSITION.test(position) ? Number(position) : undefined;
}

function resumeHeaders(how: 'started' | 'joined', ticket: string): HeaderMap {
  return { [RESUME_HEADER]: how, [TICKET_HEADER]: ticket };
}

function broadcast(
  inbound: Inbound,
  { caller, preferences }: Accepted,
  recording: Recording,
  ticket: string,
): Broadcast {
  const { settings } = inbound.rules;
  const first = new Follower({
    recording,
    client: inbound.connection,
    position: 0,
    wantsIds: false,
    headers: resumeHeaders('started', ticket),
    quirks: preferences.quirks,
    // The exchange sends this client's heartbeats, and makes its record.
    settings: { heartbeat: Infinity, cutNotice: settings.cutNotice },
    onHeartbeat() {},
    onEnd() {},
  });
  return new Broadcast(recording, first, settings.resume.grace, caller.credentials);
}

function join(
  inbound: Inbound,
  { preferences }: Accepted,
  recording: Recording,
  from: Pick<FollowerParts, 'position' | 'wantsIds' | 'headers'>,
): void {
  if (!recording.isWhole) return inbound.refuse(NOT_KEPT);
  if (recording.readers.size >= MOST_FOLLOWERS) return inbound.refuse(CROWDED);
  const { observer, traffic, store } = inbound.services;
  const { settings } = inbound.rules;
  const { client, wire, model, requestId } = recording.label;
  // The holder of a ticket is no client, so a follower counts against the one whose stream this is.
  const { clients } = settings;
  const place = store.admitFollower(
    typeof clients === 'object' ? clients.find(({ name }) => name === client) : undefined,
  );
  if ('refusal' in place) return inbound.refuse(place.refusal);
  if (!inbound.letGo()) return place.release();
  const identity = { ...inbound.identity(), client, wire, model, stream: true };
  const { startedAt } = inbound;
  const follower: Follower = new Follower({
    ...from,
    recording,
    client: inbound.connection,
    quirks: preferences.quirks,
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
