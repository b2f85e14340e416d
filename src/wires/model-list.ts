import { withoutParameters } from '../core/http.ts';
import { asObject, asText, objectsOf, type Json, type JsonObject } from '../json/value.ts';
import { WIRES } from './index.ts';
import type { Wire } from './wire.ts';

export interface ListedModel {
  id: string;
  upstream: string;
  /** The upstream's own entry, where it has the client's format. */
  details?: JsonObject;
}

/** How to ask a server of this dialect for all its models at once. */
export function listRequest(dialect: Wire): { path: string; query: string; headers: Record<string, string> } {
  if (dialect === WIRES.gemini) return { path: '/v1beta/models', query: 'pageSize=1000', headers: {} };
  if (dialect !== WIRES.messages) return { path: '/v1/models', query: '', headers: {} };
  return { path: '/v1/models', query: 'limit=1000', headers: { 'anthropic-version': '2023-06-01' } };
}

/** A client's query, less what asks for one page: it gets the whole list. */
export function withoutPaging(query: string): string {
  return withoutParameters(query, [
    'limit',
    'after_id',
    'before_id',
    'pageSize',
    'page_size',
    'pageToken',
    'page_token',
  ]);
}

/** The entries of any dialect's list, by model name. */
export function readModelList(list: Json | undefined): Map<string, JsonObject> | undefined {
  const entries = Array.isArray(list) ? list : (asObject(list)?.data ?? asObject(list)?.models);
  if (!Array.isArray(entries)) return undefined;
  const models = new Map<string, JsonObject>();
  for (const entry of objectsOf(entries)) {
    const id = asText(entry.id) ?? asText(entry.name);
    if (id !== undefined) models.set(id.replace(/^models\//, ''), entry);
  }
  return models;
}

export function writeModelList(dialect: Wire, models: readonly ListedModel[]): JsonObject {
  if (dialect === WIRES.gemini) {
    const usual = { supportedGenerationMethods: ['generateContent'] };
    return {
      models: models.map(({ id, details }) => ({ displayName: id, ...usual, ...details, name: `models/${id}` })),
    };
  }
  if (dialect === WIRES.messages) {
    const usual = { type: 'model', created_at: '1970-01-01T00:00:00Z' };
    const data = models.map(({ id, details }) => ({ ...usual, display_name: id, ...details, id }));
    return { data, has_more: false, first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null };
  }
  const data = models.map(({ id, upstream, details }) => ({
    object: 'model',
    created: 0,
    owned_by: upstream,
    ...details,
    id,
  }));
  return { object: 'list', data };
}
