// One request: its attempts, pauses and ending.
/** @import { LiveExchange } from '../../../core/observer.ts' */
/** @import { AttemptRecord } from '../../../core/record.ts' */
/** @import { Found, ShownRecord } from '../../../telemetry/status.ts' */
/** @import { Child } from './dom.js' */
import { element, find, link, update } from './dom.js';
import { activityOf, endingOf, storyOf, subjectOf } from './requests.js';
import { count, counted, dateAndTime, duration, failureOf, fullTime, OUTCOME_MEANINGS } from './words.js';

/** @typedef {[kind: string, from: number, to: number]} Stretch */

/**
 * @param {string} id
 * @param {Found | undefined} found
 */
export function showRequest(id, found) {
  const show = (/** @type {Child[]} */ title, /** @type {Child[]} */ ...body) => {
    update(find('#request h2'), title);
    update(find('#request article'), body);
  };
  if (!found) return show(['The gateway cannot be reached'], element('p', 'muted', 'This page keeps trying.'));
  const [record] = found.records;
  const [live] = found.live;
  if (record) {
    const { attempts, duration_ms: length, time } = record;
    const steps = element('ol', '', ...attempts.map((each) => attemptStep(each, length)), endingStep(record));
    const title = [subjectOf(record), ' ', endingOf(record)];
    return show(title, element('p', '', storyOf(record)), key(), steps, facts(record, time - length));
  }
  if (live) {
    const { attempts, age_ms: length } = live;
    const steps = element('ol', '', ...attempts.map((each) => attemptStep(each, length)), liveStep(live));
    return show([subjectOf(live), ' ', activityOf(live)], key(), steps, facts(live, found.now - length));
  }
  const kept = `This gateway remembers every request since ${dateAndTime(found.kept_since)}.`;
  show(
    ['This request is not in memory'],
    element('p', '', `${kept} This one is older, or went to another replica. The log still has it:`),
    // Anyone can write a link, and this line is meant to be pasted into a shell.
    element('pre', '', `streamward report --id ${/^[\w-]+$/.test(id) ? id : 'ID'} LOG`),
  );
}

function key() {
  const items = ['waiting', 'output', 'pause'].map((kind) => element('li', '', element('i', `dot ${kind}`), kind));
  return element('ul', 'legend muted', ...items);
}

/**
 * @param {string} tone
 * @param {Child[]} title
 * @param {Stretch[]} stretches
 * @param {number} length Of the whole request.
 * @param {Child[]} details
 */
function step(tone, title, stretches, length, ...details) {
  const bars = stretches.map(([kind, from, to]) => {
    const bar = element('i', kind);
    bar.style.left = `${(100 * from) / (length || 1)}%`;
    bar.style.width = `${(100 * (to - from)) / (length || 1)}%`;
    return bar;
  });
  const track = bars.length > 0 && element('div', 'track', ...bars);
  return element('li', `tone-${tone}`, element('h3', '', ...title), track, ...details);
}

/**
 * @param {number} at
 * @param {string} text
 */
function moment(at, text) {
  return element('p', 'moment', element('span', 'muted number', duration(at)), element('span', '', text));
}

/**
 * @param {AttemptRecord} attempt
 * @param {number} length
 */
function attemptStep(attempt, length) {
  const { start_ms: start, first_output_ms: first, pauses = [], cause, outcome, error } = attempt;
  const end = start + attempt.duration_ms;
  /** @type {Stretch[]} */
  const stretches = [['waiting', start, first ?? end]];
  if (first !== null) stretches.push(['output', first, end]);
  for (const { start_ms, duration_ms } of pauses) stretches.push(['pause', start_ms, start_ms + duration_ms]);
  if (cause !== null) stretches.push(['failure', end, end]);
  const notes = [attempt.continuation && 'asked for the rest', attempt.discarded && 'not shown to the client'];
  const result = cause !== null ? `Failed: ${failureOf(attempt)}` : outcome === 'complete' ? 'Finished' : 'Dropped';
  // Only the gateway's own failures have a message here.
  const evidence = error?.message ?? [...new Set([error?.type, error?.code])].filter(Boolean).join(': ');
  return step(
    cause === null ? outcome : 'bad',
    [attempt.upstream, ' ', element('small', '', [...notes, attempt.upstream_request_id].filter(Boolean).join(' · '))],
    stretches,
    length,
    moment(start, 'Asked'),
    first !== null && moment(first, 'First output'),
    ...pauses.map((pause) => moment(pause.start_ms, `Paused for ${duration(pause.duration_ms)}`)),
    moment(end, result),
    ...(evidence ? [element('pre', '', evidence)] : []),
  );
}

/** @param {LiveExchange} exchange */
function liveStep({ attempts, upstream, age_ms: age, pause_ms: pause, phase, chars }) {
  const start = Math.max(0, ...attempts.map(({ start_ms, duration_ms }) => start_ms + duration_ms));
  /** @type {Stretch[]} */
  const stretches = [['waiting', start, age]];
  if (phase === 'flowing') stretches.push(['output', start, age], ['pause', age - pause, age]);
  const now = moment(age, `In progress, with ${counted(chars, 'char')} sent and no output for ${duration(pause)}`);
  return step('plain', [upstream ?? 'Waiting for an upstream'], stretches, age, now);
}

/** @param {ShownRecord} record */
function endingStep({ outcome, duration_ms, status, chars, error, finish_reason, advice }) {
  const said = [`HTTP ${status}`, counted(chars, 'char'), error ?? finish_reason, advice && `advice: ${advice}`];
  const text = `${OUTCOME_MEANINGS[outcome]} (${said.filter(Boolean).join(', ')})`;
  return step(outcome, ['Ending'], [], 0, moment(duration_ms, text));
}

/**
 * @param {Partial<ShownRecord>} exchange
 * @param {number} began
 */
function facts(exchange, began) {
  const search = (/** @type {string | null | undefined} */ q) => q && link({ q }, '', q);
  const time = (/** @type {number | undefined} */ ms) => ms !== undefined && duration(ms);
  const { input_tokens: input, output_tokens: output, cached_tokens: cached, reasoning_tokens: reasoning } = exchange;
  const tokens = Object.entries({ in: input, cached, out: output, reasoning });
  const all = {
    Began: fullTime(began),
    Request: exchange.request_id,
    Call: `${exchange.method} ${exchange.path}`,
    User: search(exchange.user),
    Client: search(exchange.client),
    Address: search(exchange.address),
    Agent: search(exchange.agent),
    Conversation: search(exchange.conversation),
    "Client's id": exchange.client_request_id,
    Trace: search(exchange.trace_id),
    WebSocket: search(exchange.connection_id),
    Rejoins: exchange.follows && link({ request: exchange.follows }, '', exchange.follows),
    Queued: time(exchange.queued_ms),
    Held: time(exchange.held_ms),
    'Last silence': time(exchange.silence_ms),
    Tokens: tokens.flatMap(([name, value]) => (value ? `${count(value)} ${name}` : [])).join(', '),
  };
  const known = Object.entries(all).filter(([, value]) => value);
  return element(
    'dl',
    '',
    ...known.map(([label, value]) => element('div', '', element('dt', 'muted', label), element('dd', '', value))),
  );
}
