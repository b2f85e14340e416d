/** @import { Period } from '../../../telemetry/history.ts' */
/** @import { StatusReport } from '../routes.ts' */
import { element, find, update } from './dom.js';
import { count, dateAndTime, duration, OUTCOME_MEANINGS, OUTCOMES, span, timeOfDay } from './words.js';

/**
 * @typedef {object} ChartKind
 * @property {uPlot.Series[]} series
 * @property {(period: Period) => (number | null)[]} values One for each series.
 * @property {(period: Period) => HTMLElement[]} legend
 * @property {(value: number) => string} tick
 * @property {number} leastTop The lowest that the top of the axis may be.
 */

const WHOLE_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7].flatMap((power) => [power, 2 * power, 5 * power]);
const TIME_STEPS = [1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60_000);
const FONT = '11px system-ui, sans-serif';

/**
 * Looked up at each drawing, so the canvas follows a change between light and dark.
 * @param {string} name
 */
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * @param {string} tone
 * @param {string} label
 * @param {string} value
 */
function legendItem(tone, label, value) {
  return element('li', `tone-${tone}`, element('i', 'dot'), label, element('b', '', value));
}

/** @type {ChartKind} */
export const OUTCOME_CHART = {
  // Each bar is a running sum, so the tallest is drawn first and the others are drawn over it.
  series: OUTCOMES.toReversed().map((outcome) => ({
    fill: colour(outcome),
    width: 0,
    paths: uPlot.paths.bars?.({ size: [0.78, 24] }),
    points: { show: false },
  })),
  values({ outcomes }) {
    let sum = 0;
    return OUTCOMES.map((outcome) => (outcomes[outcome] > 0 ? (sum += outcomes[outcome]) : null)).reverse();
  },
  legend: ({ outcomes }) =>
    OUTCOMES.filter((outcome) => outcome === 'complete' || outcomes[outcome] > 0)
      .sort((a, b) => Number(b === 'complete') - Number(a === 'complete'))
      .map((outcome) =>
        Object.assign(legendItem(outcome, outcome, count(outcomes[outcome])), { title: OUTCOME_MEANINGS[outcome] }),
      ),
  tick: (value) => value.toLocaleString('en', { notation: 'compact' }),
  leastTop: 4,
};

/**
 * A value with no value on either side gets no line, so it is drawn as a point.
 * @param {uPlot} plot
 * @param {number} series
 */
function lonePoints(plot, series) {
  const known = Array.from(plot.data[series] ?? [], (value) => typeof value === 'number');
  return [...known.keys()].filter((index) => known[index] && !known[index - 1] && !known[index + 1]);
}

/** @type {ChartKind} */
export const FIRST_OUTPUT_CHART = {
  series: ['p95', 'p50'].map((name) => ({
    stroke: colour(name),
    fill: () => `${colour(name)()}1c`,
    width: 1.75,
    points: { show: false, filter: lonePoints, size: 6, width: 0, fill: colour(name) },
  })),
  values: ({ first_output_ms: times }) => [times?.p95 ?? null, times?.p50 ?? null],
  legend: ({ first_output_ms: times }) => [
    legendItem('p50', 'median', duration(times?.p50)),
    legendItem('p95', '95th percentile', duration(times?.p95)),
  ],
  tick: (value) => (value === 0 ? '0' : value < 1000 ? `${value} ms` : `${value / 1000} s`),
  leastTop: 100,
};

/** A chart over time. Its legend gives the totals, or the step under the pointer. */
export class Chart {
  /** @type {StatusReport | undefined} */
  #status;
  #section;
  #kind;
  #plot;

  /**
   * @param {string} section
   * @param {ChartKind} kind
   */
  constructor(section, kind) {
    this.#section = section;
    this.#kind = kind;
    const frame = find(`${section} .plot`);
    const size = () => ({ width: frame.clientWidth, height: frame.clientHeight });
    const axis = { stroke: colour('muted'), font: FONT, ticks: { show: false } };
    /** @type {uPlot.Options} */
    const options = {
      ...size(),
      ms: 1,
      padding: [8, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      series: [{}, ...kind.series],
      scales: {
        x: { range: (_plot, first, last) => [first - this.#halfStep, last + this.#halfStep] },
        y: { range: (_plot, _least, most) => [0, Math.max(most * 1.08, kind.leastTop)] },
      },
      axes: [
        {
          ...axis,
          size: 26,
          incrs: TIME_STEPS,
          grid: { show: false },
          values: (_plot, times) => times.map((time) => timeOfDay(time, 'short')),
        },
        {
          ...axis,
          size: 52,
          incrs: WHOLE_STEPS,
          grid: { stroke: colour('line'), width: 1 },
          values: (_plot, ticks) => ticks.map(kind.tick),
        },
      ],
      hooks: { setCursor: [(plot) => this.#describe(plot.cursor.idx)] },
    };
    this.#plot = new uPlot(options, undefined, frame);
    new ResizeObserver(() => this.#plot.setSize(size())).observe(frame);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.#plot.redraw());
  }

  /** @param {StatusReport} status */
  show(status) {
    this.#status = status;
    const rows = status.steps.map(this.#kind.values);
    const columns = this.#kind.series.map((_series, index) => rows.map((row) => row[index]));
    this.#plot.setData([status.steps.map(({ time }) => time + this.#halfStep), ...columns]);
    this.#describe(this.#plot.cursor.idx);
  }

  get #halfStep() {
    return (this.#status?.step_ms ?? 0) / 2;
  }

  /** @param {number | null | undefined} index */
  #describe(index) {
    const status = this.#status;
    if (!status) return;
    const step = status.steps[index ?? -1];
    find(`${this.#section} small`).textContent = step
      ? `${dateAndTime(step.time)} to ${timeOfDay(step.time + status.step_ms)}`
      : span(status);
    update(find(`${this.#section} .legend`), this.#kind.legend(step ?? status.total));
  }
}
