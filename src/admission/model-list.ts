import { decodeUtf8, encodeUtf8 } from '../core/bytes.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import { matchesAny } from '../core/glob.ts';
import type { HeaderMap } from '../core/http.ts';
import { Account, type Ledger } from '../core/ledger.ts';
import type { Client, Upstream } from '../core/settings.ts';
import { parseJson, type JsonObject } from '../json/value.ts';
import { mayGetUnlabelled, serves, speaks } from '../routing/order.ts';
import type { Transport } from '../upstream/transport.ts';
import { askWhole } from '../upstream/whole-response.ts';
import { WIRES } from '../wires/index.ts';
import { listRequest, readModelList, withoutPaging, writeModelList, type ListedModel } from '../wires/model-list.ts';
import { clientNames } from '../wires/rename.ts';
import type { Wire } from '../wires/wire.ts';
import type { ClientRequest } from './request.ts';

/** A menu that is slow to fill is worse than one that lacks a dead upstream's models. */
const LIST_DEADLINE = 5000;

interface ListRequest {
  /** Those that the caller may use, best first. */
  upstreams: readonly Upstream[];
  client: Client | undefined;
  dialect: Wire;
  headers: HeaderMap;
  query: string;
  transport: Transport;
  ledger: Ledger;
}

/** An upstream's models by name, or why it gave none. */
type Listing = Map<string, JsonObject> | 'key refused' | undefined;

/** Whether one upstream's own list is already the whole truth for this caller. */
export function isListUnchanged(upstreams: readonly Upstream[], client: Client | undefined, dialect: Wire): boolean {
  const [only, second] = upstreams;
  if (!only) return true;
  return !second && !client?.models && !only.models && only.rename.size === 0 && listDialect(only, dialect) === dialect;
}

/** Answers `GET /v1/models` with one list for all of these upstreams. */
export async function answerModelList(
  request: ClientRequest,
  client: Client | undefined,
  upstreams: readonly Upstream[],
): Promise<void> {
  const { dialect, query } = request.call;
  const { transport, ledger } = request.services;
  const models = await listModels({
    upstreams,
    client,
    dialect,
    headers: request.message.headers,
    query,
    transport,
    ledger,
  });
  if (!Array.isArray(models)) return request.refuse(models, 'upstream_error');
  const list = encodeUtf8(JSON.stringify(writeModelList(dialect, models)));
  request.answer(200, { 'content-type': 'application/json' }, list);
}

/**
 * The models that a caller may use, across upstreams: what each lists, and what its settings name.
 * Fails if no upstream could be asked and the settings name none.
 */
async function listModels(request: ListRequest): Promise<ListedModel[] | ApiError> {
  const { client, dialect } = request;
  const upstreams = request.upstreams.filter((upstream) => answersOn(upstream, dialect));
  const asked = upstreams.filter((upstream) => mayGetUnlabelled(upstream, upstreams));
  const listings = await Promise.all(
    upstreams.map(async (upstream) => (asked.includes(upstream) ? fetchList(upstream, request) : undefined)),
  );
  const lists = listings.map((listing) => (listing instanceof Map ? listing : undefined));
  // Chat apps check a key by asking for this list.
  if (listings.includes('key refused') && !lists.some(Boolean)) {
    return gatewayError('invalid_api_key', "the upstream refused the request's key");
  }

  const models = new Map<string, ListedModel>();
  upstreams.forEach((upstream, index) => {
    const listed = lists[index];
    const own = [...(listed?.keys() ?? []), ...(upstream.models ?? []).filter((glob) => !glob.includes('*'))];
    for (const id of [...own, ...clientNames(upstream, own)]) {
      if (models.has(id) || !serves(upstream, id) || (client?.models && !matchesAny(client.models, id))) continue;
      const details = listDialect(upstream, dialect) === dialect ? listed?.get(id) : undefined;
      models.set(id, { id, upstream: upstream.name, details });
    }
  });
  if (models.size > 0 || asked.length === 0 || lists.some(Boolean)) return [...models.values()];
  return gatewayError('upstream_failed', 'no upstream gave its list of models');
}

/** `/v1/models` is the menu of chat apps that speak every wire, so it leaves out only what the caller's key can't reach. */
function answersOn(upstream: Upstream, dialect: Wire): boolean {
  return listDialect(upstream, dialect) === dialect || (dialect === WIRES.chat && upstream.key !== 'passthrough');
}

function listDialect(upstream: Upstream, asked: Wire): Wire {
  if (speaks(upstream, asked.name)) return asked;
  return [WIRES.messages, WIRES.gemini].find((wire) => speaks(upstream, wire.name)) ?? WIRES.chat;
}

async function fetchList(upstream: Upstream, request: ListRequest): Promise<Listing> {
  const dialect = listDialect(upstream, request.dialect);
  const { path, query, headers } = listRequest(dialect);
  // What a client says in one dialect would be an error in another, and its cached copy is not of this list.
  const ownQuery = dialect === request.dialect ? withoutPaging(request.query) : '';
  const { 'if-none-match': _tag, 'if-modified-since': _date, ...ownHeaders } = request.headers;
  const response = await askWhole(request.transport, {
    upstream,
    dialect,
    path,
    query: [query, ownQuery].filter(Boolean).join('&'),
    headers: { ...headers, ...ownHeaders },
    deadlineMs: LIST_DEADLINE,
    account: new Account(request.ledger),
  });
  if (typeof response === 'string') return undefined;
  if (response.status === 200) return readModelList(parseJson(decodeUtf8(response.body)));
  return response.status === 401 && upstream.key === 'passthrough' ? 'key refused' : undefined;
}
