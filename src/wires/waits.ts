// How long an error's body says to wait, in milliseconds.
import { parseDuration } from '../core/duration.ts';
import { asObject, firstMembers, type Json } from '../json/value.ts';

const seconds = (value: string): number => parseDuration(value, 's');

/** By a member's name, in lower case with no `_` or `-`. */
const READERS = new Map<string, (value: string) => number>([
  ['retryafter', seconds],
  ['retryafterseconds', seconds],
  ['retryafterms', Number],
  ['retrydelay', seconds],
  ['quotaresetdelay', seconds],
  ['resetsinseconds', seconds],
  ['resetinseconds', seconds],
  ['estimatedtime', seconds],
  ['resetsat', until],
  ['resetat', until],
  ['quotaresettimestamp', until],
  ['xratelimitreset', until],
]);
/** Providers keep these members close to the error. Anything else in it may be a copy of the request. */
const HOLDERS = new Set(['error', 'details', 'metadata', 'headers']);
const MAX_DEPTH = 6;

const AFTER_DURATION =
  /(?:try again|retry|wait|resets?)(?: in| after)? ((?:\d+(?:\.\d+)? ?(?:ms|seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|[smhd])(?![a-z]) ?){1,4})/i;
/** A date with no zone is left alone. */
const AT_DATE =
  /(?:resets? (?:at|on):?|regain access on) (\d{4}-\d\d-\d\d)(?:T| at | )(\d\d:\d\d(?::\d\d)?)(?:\.\d+)? ?(Z|UTC|[+-]\d\d:?\d\d)/i;
const SEARCHED_CHARS = 4096;

/** The longest wait among an error's members. */
export function waitInMembers(value: Json | undefined, depth = 0): number | undefined {
  if (depth === MAX_DEPTH) return undefined;
  if (Array.isArray(value)) return longest(value.slice(0, 16).map((item) => waitInMembers(item, depth + 1)));
  const waits = firstMembers(asObject(value) ?? {}).map(([key, member]) => {
    if (HOLDERS.has(key)) return waitInMembers(member, depth + 1);
    const isScalar = typeof member === 'string' || typeof member === 'number';
    return isScalar ? READERS.get(key.toLowerCase().replace(/[_-]/g, ''))?.(String(member).slice(0, 64)) : undefined;
  });
  return longest(waits);
}

/** The wait in words such as "try again in 1m30s". */
export function waitInWords(message: string): number | undefined {
  const words = message.slice(0, SEARCHED_CHARS);
  const [, duration = ''] = AFTER_DURATION.exec(words) ?? [];
  const [, day, time, zone] = AT_DATE.exec(words) ?? [];
  const date = zone === undefined ? NaN : until(`${day}T${time}${zone.replace(/utc/i, 'Z')}`);
  return longest([parseDuration(duration.replace(/hrs?/i, 'h')), date]);
}

/** Leaves out what is no wait, such as a time that has passed. */
export function longest(waits: readonly (number | undefined)[]): number | undefined {
  const valid = waits.filter((wait): wait is number => wait !== undefined && wait >= 0 && wait < Infinity);
  return valid.length === 0 ? undefined : Math.ceil(valid.reduce((a, b) => Math.max(a, b)));
}

/** To a date, or to a time since the epoch in seconds or milliseconds. */
function until(time: string): number {
  const epoch = Number(time);
  return (Number.isNaN(epoch) ? Date.parse(time) : epoch > 1e12 ? epoch : epoch * 1000) - Date.now();
}
