import { MAX_DEPTH, outline } from './outline.ts';

export type Json = string | number | boolean | null | Json[] | JsonObject;

/** An `undefined` value is left out when the object is serialised. */
export interface JsonObject {
  [key: string]: Json | undefined;
}

const OPENS_OBJECT = /^\s*\{/;
const MAYBE_WIDE = 2 * 1024 * 1024;

/** Gives nothing for text that is not JSON, or that is too deep to be walked or too wide to be built in one turn. */
export function parseJson(text: string): Json | undefined {
  if (text.length > 2 * MAX_DEPTH && isUnwieldy(text)) return undefined;
  try {
    return JSON.parse(text) as Json;
  } catch {
    return undefined;
  }
}

function isUnwieldy(text: string): boolean {
  // Nearly all text has too few brackets and commas to need a closer look.
  const isShallow = countOf('[', text) + countOf('{', text) < MAX_DEPTH;
  if (isShallow && (text.length < MAYBE_WIDE || countOf(',', text) < MAX_DEPTH)) return false;
  // Wrapped, any value is the one element of a list.
  const found = outline([Buffer.from(`[${text}]`)], 1);
  return !found || found.tooDeep || found.close < 0;
}

export function countOf(mark: string, text: string, atMost = MAX_DEPTH): number {
  let count = 0;
  for (let at = text.indexOf(mark); at >= 0 && count < atMost; at = text.indexOf(mark, at + 1)) count++;
  return count;
}

export function parseObject(text: string): JsonObject | undefined {
  // A failed parse costs as much as ten that succeed.
  return OPENS_OBJECT.test(text) ? asObject(parseJson(text)) : undefined;
}

export function asObject(value: Json | undefined): JsonObject | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : undefined;
}

/** The objects of an array; none for any other value. */
export function objectsOf(value: Json | undefined): JsonObject[] {
  return Array.isArray(value) ? value.filter((item): item is JsonObject => asObject(item) !== undefined) : [];
}

/** A string that says something: providers use `""`, `null` and a missing key alike. */
export function asText(value: Json | undefined): string | undefined {
  return typeof value === 'string' && value !== '' ? value : undefined;
}

export function asCount(value: Json | undefined): number | undefined {
  return typeof value === 'number' && Number.isSafeInteger(value) && value >= 0 ? value : undefined;
}

/** Whether a value holds anything but nulls, empty strings and empty containers. */
export function hasContent(value: Json | undefined, depth = 4): boolean {
  if (value === undefined || value === null || value === '') return false;
  if (typeof value !== 'object' || depth === 0) return true;
  if (Array.isArray(value)) return value.some((member) => hasContent(member, depth - 1));
  for (const key in value) if (hasContent(value[key], depth - 1)) return true;
  return false;
}

/** Errors and envelopes have a few members. Listing those of a huge object takes long, so it is done once. */
const FEW_MEMBERS = 256;
const firstKeys = new WeakMap<JsonObject, string[]>();

/** An object's members, as far as they could matter to one who searches it for an error. */
export function firstMembers(object: JsonObject): [string, Json | undefined][] {
  let keys = firstKeys.get(object) ?? Object.keys(object);
  if (keys.length > FEW_MEMBERS) firstKeys.set(object, (keys = keys.slice(0, FEW_MEMBERS)));
  return keys.map((key) => [key, object[key]]);
}
