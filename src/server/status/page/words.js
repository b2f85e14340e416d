/** @import { AttemptRecord, Outcome } from '../../../core/record.ts' */

/**
 * In the order of the chart's stack. Failures lie on the axis, where their heights can be compared.
 * @type {Record<Outcome, string>}
 */
export const OUTCOME_MEANINGS = {
  truncated: 'The upstream broke off after output had begun',
  empty: 'The upstream answered 200 with nothing in it',
  timeout: 'One of the clocks in timeouts ran out',
  upstream_error: 'The upstream stated an error, or could not be reached',
  shutdown: 'Ended by a shutdown',
  rejected: 'Refused by the gateway',
  client_gone: 'The client left before the finish',
  complete: 'A whole answer',
};

export const OUTCOMES = /** @type {Outcome[]} */ (Object.keys(OUTCOME_MEANINGS));

/**
 * The denominator of rates. Refusals and departures say nothing about the upstreams.
 * @param {Record<Outcome, number>} counts
 */
export function judgedOf(counts) {
  return OUTCOMES.reduce((sum, outcome) => sum + counts[outcome], 0) - counts.rejected - counts.client_gone;
}

/** The reasons in the log that do not explain themselves. */
const REASONS = new Map([
  ['unreachable', 'no connection'],
  ['disconnect', 'connection broke'],
  ['stale_connection', 'pooled connection was closed'],
  ['no_finish', 'ended without a finish'],
  ['bad_body', 'unreadable answer'],
  ['blank', 'blank answer'],
  ['bad_seam', 'continuation did not fit'],
  ['error_event', 'error in the stream'],
]);

/** @param {string} reason */
export function inWords(reason) {
  return REASONS.get(reason) ?? reason.replaceAll('_', ' ');
}

/** @param {AttemptRecord} attempt */
export function failureOf({ cause, status, outcome, error }) {
  const reason = inWords(error?.reason ?? cause ?? outcome);
  return cause === 'status' ? `${reason} (HTTP ${status})` : reason;
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString('en');
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/**
 * Never rounds to 0% or 100%: one failure in a million is not 100% whole.
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  if (whole === 0) return '–';
  const share = (100 * part) / whole;
  if (share > 0 && share < 0.1) return '<0.1%';
  return share > 99.9 && share < 100 ? '>99.9%' : `${Number(share.toFixed(1))}%`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return '–';
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 120) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / (24 * 60))} days`;
}

/** @param {number} value */
export function bytes(value) {
  return value < 2 ** 20 ? `${Math.ceil(value / 2 ** 10)} KiB` : `${count(Math.round(value / 2 ** 20))} MiB`;
}

/**
 * @param {number} time
 * @param {'short' | 'medium'} timeStyle
 */
export function timeOfDay(time, timeStyle = 'medium') {
  return new Date(time).toLocaleTimeString('en-GB', { timeStyle });
}

/** @param {number} time */
export function dateAndTime(time) {
  return `${new Date(time).toLocaleDateString('en-GB', { day: 'numeric', month: 'short' })} ${timeOfDay(time)}`;
}

/**
 * With its year and time zone, since it may be passed on to someone elsewhere.
 * @param {number} time
 */
export function fullTime(time) {
  return new Date(time).toLocaleString('en-GB', { dateStyle: 'medium', timeStyle: 'long' });
}

/** @param {{ step_ms: number, steps: unknown[] }} status */
export function span({ step_ms, steps }) {
  const minutes = (step_ms * steps.length) / 60_000;
  return minutes === 60 ? 'last hour' : `last ${minutes} minutes`;
}
