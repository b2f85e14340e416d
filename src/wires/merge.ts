// What the wires share in folding a stream into one JSON answer.
import { asObject, hasContent, type Json, type JsonObject } from '../json/value.ts';

/** Some providers say these again in every delta. Any other string is a piece of a longer one. */
const REPEATED = new Set(['role', 'id', 'type', 'name', 'format', 'channel']);

/** For each list, its latest element with each `index`. */
const INDEXES = new WeakMap<Json[], Map<Json, JsonObject>>();

/** Later values win, but an empty one never hides an earlier one. */
export function overlay(whole: JsonObject, later: JsonObject | undefined): JsonObject {
  for (const key in later) {
    const value = later[key];
    if (value === whole[key] || !isMember(key, value)) continue;
    if (hasContent(value) || !Object.hasOwn(whole, key)) whole[key] = value;
  }
  return whole;
}

/** Adds a delta to what has come: strings and lists grow, and objects are added member by member. */
export function append(whole: JsonObject, delta: JsonObject | undefined): JsonObject {
  for (const key in delta) {
    const value = delta[key];
    if (!isMember(key, value)) continue;
    const known = Object.hasOwn(whole, key) ? whole[key] : undefined;
    const object = asObject(value);
    if (Array.isArray(value)) whole[key] = appendList(Array.isArray(known) ? known : [], value);
    else if (object) whole[key] = append(asObject(known) ?? {}, object);
    else if (typeof value === 'string' && typeof known === 'string' && !REPEATED.has(key)) whole[key] = known + value;
    else if (hasContent(value) || !hasContent(known)) whole[key] = value ?? known ?? null;
  }
  return whole;
}

function appendList(list: Json[], more: Json[]): Json[] {
  const indexed = INDEXES.getOrInsertComputed(list, () => new Map());
  for (const [position, element] of more.entries()) {
    const next = asObject(element);
    const index = next?.index ?? undefined;
    const earlier = index !== undefined ? indexed.get(index) : position === 0 ? asObject(list.at(-1)) : undefined;
    if (next && earlier && continues(earlier, next)) {
      append(earlier, next);
    } else {
      const added = next && append({}, next);
      list.push(added ?? element);
      if (added && index !== undefined) indexed.set(index, added);
    }
  }
  return list;
}

/** Some servers give every tool call the index 0, or none, so another id also starts another element. */
function continues(earlier: JsonObject, next: JsonObject): boolean {
  if (['id', 'type'].some((key) => next[key] && earlier[key] && next[key] !== earlier[key])) return false;
  if (next.type === 'reasoning.encrypted') return false;
  const call = asObject(next.function);
  const isNamedAgain = Boolean(call?.name) && !next.id;
  return next.index !== undefined || (call ? !isNamedAgain : next.type === 'text' || next.type === 'thinking');
}

function isMember(key: string, value: Json | undefined): boolean {
  return value !== undefined && key !== '__proto__';
}

/** The values of a map, in the order of its keys. */
export function inOrder<Value>(byIndex: Map<number, Value>): Value[] {
  return [...byIndex].sort(([a], [b]) => a - b).map(([, value]) => value);
}
