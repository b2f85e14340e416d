/** @import { AttemptRecord, ExchangeIdentity } from '../../../core/record.ts' */
/** @import { RecentFailure } from '../../../telemetry/status.ts' */
/** @import { StatusReport } from '../routes.ts' */
import { element, find, update } from './dom.js';
import { bytes, count, counted, duration, failedOf, judgedOf, OUTCOMES, percent, span, timeOfDay } from './words.js';

/** @param {StatusReport} status */
export function showFigures({ total, active_streams, buffered_bytes }) {
  const { outcomes, first_output_ms: times } = total;
  const judged = judgedOf(outcomes);
  update(find('#figures'), [
    figure('Live streams', count(active_streams), `${bytes(buffered_bytes)} held`),
    figure('Whole answers', percent(outcomes.complete, judged), `${count(outcomes.complete)} of ${count(judged)}`),
    figure('Cut', count(outcomes.truncated), `${percent(outcomes.truncated, judged)} of answers`),
    figure('Rescued', count(total.rescued), 'by asking again'),
    figure('First output', duration(times?.p50), `median; 95% within ${duration(times?.p95)}`),
  ]);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 */
function figure(label, value, note) {
  return element('div', '', element('dt', '', label), element('dd', 'value', value), element('dd', 'muted', note));
}

/** @param {StatusReport} status */
export function showUpstreams(status) {
  find('#upstreams small').textContent = `attempts, ${span(status)}`;
  update(find('#upstreams ul'), status.upstreams.map(upstreamRow));
}

/** @param {StatusReport['upstreams'][number]} upstream */
function upstreamRow({ name, up, open_models, attempts }) {
  const [tone, state] = !up ? ['bad', 'down'] : open_models.length > 0 ? ['warn', 'degraded'] : ['good', 'up'];
  const seen = OUTCOMES.filter((outcome) => attempts[outcome] > 0).reverse();
  const all = seen.reduce((sum, outcome) => sum + attempts[outcome], 0);
  const shares = seen.map((outcome) => {
    const share = element('i', `tone-${outcome}`);
    share.style.flexGrow = String(attempts[outcome]);
    share.title = `${outcome}: ${count(attempts[outcome])}`;
    return share;
  });
  const failed = percent(failedOf(attempts), judgedOf(attempts));
  return element(
    'li',
    '',
    element('b', 'name', name),
    badge(tone, state),
    element('span', 'muted tally', all === 0 ? 'no attempts' : `${counted(all, 'attempt')}, ${failed} failed`),
    element('span', 'shares', ...shares),
    open_models.length > 0 && element('span', 'muted note', `Breaker open for ${open_models.join(', ')}`),
  );
}

/** @param {StatusReport} status */
export function showLive({ live, active_requests }) {
  const shown = active_requests > live.length ? `the oldest ${live.length} shown` : 'oldest first';
  find('#live small').textContent = live.length > 0 ? `${counted(active_requests, 'request')}, ${shown}` : '';
  const rows = live.map((exchange) =>
    element(
      'li',
      '',
      badge(exchange.phase === 'flowing' ? 'good' : exchange.phase === 'waiting' ? 'warn' : 'plain', exchange.phase),
      route(exchange, exchange.upstream),
      element('span', 'muted number', counted(exchange.chars, 'char')),
      element('span', 'number', duration(exchange.age_ms)),
    ),
  );
  update(find('#live ul'), rows);
}

/** @type {Map<string, HTMLElement>} */
const failureRows = new Map();

/**
 * A failure never changes, so its row is made once. One that is open stays, however many newer ones arrive.
 * @param {StatusReport} status
 */
export function showFailures({ failures }) {
  const list = find('#failures ul');
  const current = new Set(failures.map((failure) => failure.request_id));
  for (const [id, row] of failureRows) {
    if (current.has(id) || row.querySelector('details[open]')) continue;
    row.remove();
    failureRows.delete(id);
  }
  for (const failure of failures.toReversed()) {
    if (failureRows.has(failure.request_id)) continue;
    const row = failureRow(failure);
    failureRows.set(failure.request_id, row);
    list.prepend(row);
  }
}

/** @param {RecentFailure} failure */
function failureRow(failure) {
  const { outcome, attempts } = failure;
  const lastFailed = attempts.findLast((attempt) => attempt.cause !== null);
  const reason =
    lastFailed?.error?.message ?? lastFailed?.error?.reason ?? failure.error ?? (lastFailed && verdictOf(lastFailed));
  const summary = element(
    'summary',
    '',
    element('span', 'muted time', timeOfDay(failure.time)),
    badge(outcome, outcome === 'complete' ? 'rescued' : outcome),
    route(failure, failure.upstream),
    element('span', 'muted reason', reason),
    element('span', 'number', duration(failure.duration_ms)),
  );
  const steps = attempts.length > 0 && element('ol', '', ...attempts.map(attemptRow));
  return element('li', '', element('details', '', summary, steps, facts(failure)));
}

/** @param {AttemptRecord} attempt */
function attemptRow(attempt) {
  const { error, upstream_request_id: id } = attempt;
  const kind = attempt.continuation ? 'continuation, ' : '';
  // The gateway's own messages begin with their code; an upstream's type and code add to its message.
  const stated = attempt.cause === 'status' || attempt.cause === 'error_event';
  const names = stated ? [...new Set([error?.type, error?.code])].filter(Boolean) : [];
  return element(
    'li',
    `tone-${attempt.outcome}`,
    element('b', '', attempt.upstream),
    `: ${kind}${verdictOf(attempt)} after ${duration(attempt.duration_ms)} `,
    id && element('span', 'muted', `(request ${id})`),
    error && element('code', '', [...names, error.message ?? error.reason].join(': ')),
    attempt.body_start && element('code', '', attempt.body_start),
  );
}

/** @param {AttemptRecord} attempt */
function verdictOf({ cause, status, outcome }) {
  return cause === 'status' ? `HTTP ${status}` : (cause ?? outcome);
}

/** @param {RecentFailure} failure */
function facts(failure) {
  const pairs = [
    ['Request', failure.request_id],
    ['Call', `${failure.method} ${failure.path}`],
    ['Model', failure.model],
    ['Client', failure.client],
    ['Status', String(failure.status)],
    ['Error', failure.error],
    ['Delivered', counted(failure.chars, 'char')],
    ['Last silence', failure.silence_ms !== undefined && duration(failure.silence_ms)],
    ['Advice', failure.advice],
  ];
  const known = pairs.filter(([, value]) => value);
  return element(
    'dl',
    '',
    ...known.map(([label, value]) => element('div', '', element('dt', 'muted', label), element('dd', '', value))),
  );
}

/**
 * @param {ExchangeIdentity} exchange
 * @param {string | null} upstream
 */
function route({ model, method, path }, upstream) {
  const subject = element('bdi', '', model ?? `${method} ${path}`);
  return element('span', 'name', subject, upstream && element('span', 'muted', ` → ${upstream}`));
}

/**
 * @param {string} tone
 * @param {string} text
 */
function badge(tone, text) {
  return element('span', `badge tone-${tone}`, text);
}
