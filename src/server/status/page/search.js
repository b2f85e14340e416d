/** @import { Found } from '../../../telemetry/status.ts' */
import { element, find, update } from './dom.js';
import { liveRow, recordRow } from './requests.js';
import { count, counted, dateAndTime } from './words.js';

/** Such as `about 15:00`, `3pm`, `yesterday 9:30` or `2027-01-06 15:00`. */
const TIME =
  /(?:^|[\s,]+)(?:(?:about|around|at)\s+)?(?:(?<day>today|yesterday|\d{4}-\d\d-\d\d)[\sT]+(?:(?:about|around|at)\s+)?)?(?<hour>[01]?\d|2[0-3])(?=:\d\d|\s?[ap]m\b)(?::(?<minute>[0-5]\d)(?::\d\d)?)?\s?(?<half>[ap]m)?(?=$|[\s,]+)/i;
/** A longer text is a pasted message, and a time in it may be from any time zone. */
const MOST_WORDS = 7;
/** The request must fit in the server's limit on headers. */
const MOST_CHARS = 1500;
/** Someone who says "about 15:00" at 14:55 means today. */
const SOON_MS = 15 * 60_000;

/**
 * Takes the time out of a search. It is read here, since only the browser knows the reader's time zone.
 * @param {string} typed
 * @returns {Record<string, string>}
 */
export function queryOf(typed) {
  const isMessage = typed.split(/\s+/).length > MOST_WORDS;
  const { day, hour, minute = 0, half } = (!isMessage && TIME.exec(typed.toLowerCase())?.groups) || {};
  // Our errors end with their id.
  if (hour === undefined) return { text: /\(request\s+[\da-f-]{8,36}/.exec(typed)?.[0] ?? typed.slice(-MOST_CHARS) };
  const date = day?.includes('-') ? new Date(`${day}T00:00`) : new Date();
  date.setHours(half ? (Number(hour) % 12) + (half === 'pm' ? 12 : 0) : Number(hour), Number(minute), 0, 0);
  if (day === 'yesterday' || (!day && date.getTime() > Date.now() + SOON_MS)) date.setDate(date.getDate() - 1);
  const at = date.getTime();
  return Number.isNaN(at) ? { text: typed } : { text: typed.replace(TIME, ' ').replaceAll(',', ' '), at: String(at) };
}

/**
 * @param {Record<string, string>} query
 * @param {Found | undefined} found
 */
export function showFound({ at }, found) {
  const [heading, rows, note] = [find('#found small'), find('#found .rows'), find('#found .note')];
  if (!found) {
    update(heading, []);
    update(rows, []);
    return update(note, ['The gateway cannot be reached, so nothing was searched.']);
  }
  const { live, records, count: all, now, kept_since } = found;
  const summary = [
    counted(live.length + all, 'request'),
    at && ` within 15 minutes of ${dateAndTime(Number(at))}`,
    all > records.length && `; the ${at ? 'nearest' : 'newest'} ${count(records.length)} are shown`,
  ];
  update(heading, summary);
  update(rows, [...live.map((exchange) => liveRow(exchange, now)), ...records.map(recordRow)]);
  update(note, [
    live.length + all === 0 && element('b', '', 'Nothing matches. '),
    `This gateway remembers every request since ${dateAndTime(kept_since)}. For older ones, search its log with `,
    element('code', '', 'streamward report'),
    '.',
  ]);
}
