// Lists of requests: those in progress, recent problems, and what a search found.
/** @import { LiveExchange } from '../../../core/observer.ts' */
/** @import { ShownRecord } from '../../../telemetry/status.ts' */
/** @import { StatusReport } from '../routes.ts' */
import { badge, element, find, link, update, updateRows } from './dom.js';
import { count, counted, dateAndTime, duration, failureOf } from './words.js';

/** Shorter pauses are part of any healthy stream. */
const SILENT_MS = 3000;

/**
 * An upstream that sends only keep-alives is not silent, but its client waits all the same.
 * @param {LiveExchange} exchange
 */
export function activityOf({ stream, phase, silence_ms, pause_ms }) {
  if (stream && silence_ms >= SILENT_MS) return badge('warn', `silent for ${duration(silence_ms)}`);
  if (stream && pause_ms >= SILENT_MS) return badge('plain', `no output for ${duration(pause_ms)}`);
  return phase === 'flowing' ? badge('good', 'flowing') : badge('plain', 'waiting');
}

/** @param {ShownRecord} record */
export function endingOf({ ending, outcome, cut }) {
  return badge(outcome, cut && ending !== 'truncated' ? `cut, ${ending}` : cut ? 'cut' : ending);
}

/** @param {LiveExchange | ShownRecord} exchange */
export function subjectOf({ model, method, path }) {
  return element('bdi', '', model ?? `${method} ${path}`);
}

/**
 * Which upstreams failed and why, and which one answered.
 * @param {ShownRecord} record
 */
export function storyOf({ attempts, ending, error, follows }) {
  const failures = attempts.flatMap((each) => (each.cause === null ? [] : `${each.upstream}: ${failureOf(each)}`));
  const answered = attempts.find(({ outcome }) => outcome === 'complete')?.upstream;
  const close = answered && `${ending === 'complete' ? 'answered' : ending} by ${answered}`;
  const story = [...new Set(failures), close].filter(Boolean).join(' → ');
  return story || (follows ? 'rejoined a stream' : (error ?? attempts.at(-1)?.upstream ?? ''));
}

/**
 * @param {LiveExchange | ShownRecord} exchange
 * @param {{ time: number, state: Node, story: string, length: number }} cells
 */
function row(exchange, { time, state, story, length }) {
  const { request_id, user, client, address } = exchange;
  return link(
    { ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), request: request_id },
    'row request',
    element('span', 'muted time', dateAndTime(time)),
    state,
    element('span', 'name', subjectOf(exchange)),
    element('span', 'muted who', element('bdi', '', user ?? client ?? address)),
    element('span', 'story', story),
    element('span', 'muted number', duration(length)),
  );
}

/** @param {ShownRecord} record */
export function recordRow(record) {
  const { time, duration_ms: length } = record;
  return row(record, { time, state: endingOf(record), story: storyOf(record), length });
}

/**
 * @param {LiveExchange} exchange
 * @param {number} now
 */
export function liveRow(exchange, now) {
  const { age_ms: length, upstream, chars } = exchange;
  const story = `${upstream ?? 'no upstream yet'} · ${counted(chars, 'char')}`;
  return row(exchange, { time: now - length, state: activityOf(exchange), story, length });
}

/** @param {StatusReport} status */
export function showLive({ live, active_requests: all, now }) {
  const shown = all > live.length ? `${live.length} of ${count(all)}` : counted(all, 'request');
  update(find('#live small'), [all > 0 && `${shown}, silent ones and oldest first`]);
  updateRows(
    find('#live .rows'),
    live.map((exchange) => liveRow(exchange, now)),
  );
}

/** @type {Set<string>} */
let listed = new Set();

/**
 * New rows would push down the ones that are being read, so they wait for a press of the button.
 * @param {StatusReport} status
 */
export function showFailures({ failures }) {
  const button = find('#failures button');
  const list = () => {
    listed = new Set(failures.map(({ request_id }) => request_id));
    update(find('#failures .rows'), failures.map(recordRow));
    button.hidden = true;
  };
  const waiting = failures.filter(({ request_id }) => !listed.has(request_id)).length;
  if (listed.size === 0) return list();
  update(button, [`Show ${waiting} new`]);
  button.hidden = waiting === 0;
  button.onclick = () => {
    list();
    find('#failures .row').focus();
  };
}
