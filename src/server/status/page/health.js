// Is it broken, where, and since when.
/** @import { TrendSummary } from '../../../telemetry/trends.ts' */
/** @import { StatusReport } from '../routes.ts' */
import { badge, element, find, link, update, updateRows } from './dom.js';
import { bytes, count, counted, dateAndTime, duration, inWords, judgedOf, percent } from './words.js';

const FINDINGS_SHOWN = 3;

/**
 * @typedef {object} Condition
 * @property {'up' | 'down' | 'failing' | 'unknown'} state
 * @property {number | null} since
 * @property {string | null | undefined} reason
 */

const TONES = { up: 'good', down: 'bad', failing: 'bad', unknown: 'plain' };

/**
 * A breaker opens only after several failures, and until then a dead upstream must not pass for up. Its outage
 * began with the first of them.
 * @param {StatusReport['upstreams'][number]} upstream
 * @returns {Condition}
 */
function conditionOf({ state, since, reason, all_failed_since: began, last_failure: last }) {
  if (began === null || last === null) return { state, since, reason };
  if (state !== 'up' && since !== null) return { state, since: Math.min(since, began), reason };
  const isDead = ['unreachable', 'connect_timeout'].includes(last.reason) && last.time >= (since ?? 0);
  return isDead ? { state: 'failing', since: began, reason: last.reason } : { state, since, reason };
}

/**
 * Those that fail come first, then those that have failed. An upstream that is down is one finding, and not one for each of its models.
 * @param {StatusReport} status
 */
function pairsOf({ pairs, upstreams }) {
  return pairs
    .map((pair) => {
      const upstream = upstreams.find(({ name }) => name === pair.upstream);
      const breaker = upstream?.models.find(({ model, state }) => model === pair.model && state === 'down');
      const since = pair.failing?.since ?? breaker?.since ?? null;
      return { ...pair, since, isOwnFault: !upstream || TONES[conditionOf(upstream).state] !== 'bad' };
    })
    .sort(
      (a, b) =>
        Number(b.since !== null) - Number(a.since !== null) ||
        Number(b.failed > 0) - Number(a.failed > 0) ||
        a.model.localeCompare(b.model) ||
        a.upstream.localeCompare(b.upstream),
    );
}

/** @param {{ since: number | null, reason?: string | null }} condition */
function sinceAndWhy({ since, reason }) {
  return [since !== null && `since ${dateAndTime(since)}`, reason && inWords(reason)].filter(Boolean).join(' · ');
}

/**
 * @param {string} search
 * @param {string} what
 * @param {string} detail
 */
function finding(search, what, detail) {
  return link({ q: search }, '', element('b', '', what), element('span', 'muted', detail));
}

/** @param {StatusReport} status */
export function showVerdict(status) {
  const { answers, upstreams, ready, dropped_log_lines: dropped } = status;
  const broken = upstreams
    .map((upstream) => ({ name: upstream.name, ...conditionOf(upstream) }))
    .filter(({ state }) => TONES[state] === 'bad');
  const findings = [
    ...broken.map((each) => finding(`${each.name} problems`, `${each.name} is ${each.state}`, sinceAndWhy(each))),
    ...pairsOf(status)
      .filter(({ since, isOwnFault }) => since !== null && isOwnFault)
      .map(({ model, upstream, since, last_failure: last }) =>
        finding(`${model} ${upstream} problems`, `${model} is failing on ${upstream}`, sinceAndWhy({ ...last, since })),
      ),
  ];
  const more = findings.length > FINDINGS_SHOWN && `${findings.length - FINDINGS_SHOWN} more problems are below.`;
  const notes = [more, dropped > 0 && `${counted(dropped, 'log line')} dropped.`];
  const say = (/** @type {[tone: string, headline: string, detail: string]} */ ...[tone, headline, detail]) =>
    setVerdict(tone, headline, [detail, ...notes].filter(Boolean).join(' '), findings.slice(0, FINDINGS_SHOWN));

  if (!ready) return say('warn', 'Draining', 'The gateway is stopping, and lets its streams finish.');
  if (answers.failing) {
    const { failed, count: all, since } = answers.failing;
    return say(
      'bad',
      'Answers are failing',
      `${count(failed)} of ${count(all)} since ${dateAndTime(since)}. The latest: ${inWords(answers.last_failure?.reason ?? '')}.`,
    );
  }
  const { last_failure: last, count: all, failed } = answers;
  const calm = all > 0 ? 'No answer has failed.' : 'No answers in the last hour.';
  const detail = last ? `An answer last failed on ${dateAndTime(last.time)}.` : calm;
  if (broken.length === upstreams.length) return say('bad', 'No upstream is up', detail);
  if (all > 0 && failed === all) return say('warn', 'No whole answer yet', detail);
  if (findings.length > 0) return say('warn', 'Degraded', detail);
  say('good', 'Serving', detail);
}

/** @param {StatusReport | undefined} last */
export function showUnreachable(last) {
  const detail = last ? `What is below is from ${dateAndTime(last.now)}. ` : '';
  setVerdict('bad', 'The gateway cannot be reached', `${detail}This page keeps trying.`, []);
}

/**
 * @param {string} tone
 * @param {string} headline
 * @param {string} detail
 * @param {HTMLElement[]} findings
 */
function setVerdict(tone, headline, detail, findings) {
  find('#verdict').className = `tone-${tone}`;
  document.title = `${headline} · Streamward`;
  update(find('#verdict h2'), [headline]);
  update(find('#verdict p'), [detail]);
  update(find('#findings'), findings);
}

/** @param {StatusReport} status */
export function showFigures({ total, active_streams, silent_streams: silent, buffered_bytes }) {
  const { outcomes, cut, first_output_ms: times } = total;
  const judged = judgedOf(outcomes);
  const fates = `${count(cut.rescued)} rescued, ${count(cut.continued)} continued, ${count(cut.lost)} lost`;
  const held = `${bytes(buffered_bytes)} held`;
  update(find('#figures'), [
    figure('Whole answers', percent(outcomes.complete, judged), `${count(outcomes.complete)} of ${count(judged)}`),
    figure(link({ q: 'cut' }, '', 'Cut'), count(cut.lost + cut.rescued + cut.continued), fates),
    figure(link({ q: 'rescued' }, '', 'Rescued'), count(total.rescued), 'whole after a failed attempt'),
    figure('First output', duration(times?.p50), `median; 95% within ${duration(times?.p95)}`),
    figure(
      'Live streams',
      count(active_streams),
      silent > 0 ? badge('warn', `${count(silent)} silent over 30 s`) : held,
    ),
  ]);
}

/**
 * @param {Node | string} label
 * @param {string} value
 * @param {Node | string} note
 */
function figure(label, value, note) {
  return element('div', '', element('dt', '', label), element('dd', 'value', value), element('dd', 'muted', note));
}

/** @param {StatusReport} status */
export function showUpstreams({ upstreams }) {
  const rows = upstreams.map((upstream) => {
    const condition = conditionOf(upstream);
    const { state, since } = condition;
    const history = state === 'unknown' && since !== null ? 'no answer ' : '';
    return link(
      { q: upstream.name },
      TONES[state] === 'bad' ? 'row failing' : 'row',
      element('span', 'name', element('b', '', upstream.name), ' ', badge(TONES[state], state)),
      tally(upstream),
      element('span', 'muted why', since === null ? 'has not answered yet' : history + sinceAndWhy(condition)),
      strip(upstream),
    );
  });
  update(find('#upstreams .rows'), rows);
}

/** @param {StatusReport} status */
export function showPairs(status) {
  const rows = pairsOf(status).map((pair) => {
    const { model, upstream, since, last_failure: last } = pair;
    const calm = last ? `last failed ${dateAndTime(last.time)}` : 'no failure';
    return link(
      { q: `${model} ${upstream}` },
      since === null ? 'row' : 'row failing',
      element('span', 'name', element('b', '', element('bdi', '', model)), element('span', 'muted', ` on ${upstream}`)),
      tally(pair),
      element('span', 'muted why', since === null ? calm : `failing ${sinceAndWhy({ ...last, since })}`),
      strip(pair),
    );
  });
  update(find('#pairs small'), [
    rows.length > 0 && `${counted(rows.length, 'pair')} with an upstream, failing ones first`,
  ]);
  updateRows(find('#pairs .rows'), rows);
}

/**
 * An hour's calm must not water down a failure that has just begun.
 * @param {TrendSummary} trend
 */
function tally(trend) {
  const { count: all, failed } = trend.failing ?? trend;
  if (all === 0) return element('span', 'muted number', 'no attempts');
  const share = element('b', '', percent(failed, all));
  return element(
    'span',
    'number tally',
    share,
    element('span', 'muted', ` of ${trend.failing ? 'last ' : ''}${count(all)} failed`),
  );
}

/**
 * A cell for each minute of the last hour.
 * @param {TrendSummary} trend
 */
function strip({ minutes }) {
  const toneOf = (/** @type {number} */ share) => (share >= 0.1 ? 'bad' : share > 0.02 ? 'warn' : 'good');
  return element(
    'span',
    'strip',
    ...minutes.map((share) => element('i', share === null ? '' : `tone-${toneOf(share)}`)),
  );
}
