import { escapeControls } from '../../core/controls.ts';
import type { TimeSummary } from '../../core/counts.ts';
import { OUTCOMES } from '../../core/record.ts';
import { counted, seconds, widthOf } from '../../core/wording.ts';
import type { Cluster } from './clusters.ts';
import type { GroupSummary } from './groups.ts';
import { localTime } from './period.ts';
import type { Report } from './tally.ts';

const ROWS_SHOWN = 20;
const HOURS_SHOWN = 48;
const NAME_WIDTH = 48;

/** The report for a terminal. */
export function reportText(report: Report): string {
  const { total, by_hour: hours } = report;
  const sections = [
    heading(report),
    table(
      ['Outcome', 'count', 'share'],
      OUTCOMES.filter((outcome) => total.outcomes[outcome] > 0).map((outcome) => [
        outcome,
        number(total.outcomes[outcome]),
        percent(total.outcomes[outcome] / total.count),
      ]),
    ),
    clusters(report.clusters),
    groups('Model', 'requests', report.by_model),
    groups('Upstream', 'attempts', report.by_upstream),
    groups('Client', 'requests', report.by_client),
    groups('Hour (UTC)', 'requests', hours, hours.slice(-HOURS_SHOWN)),
    ['Cut, empty, timeout and error rates leave out what was rejected, and what the client left.'],
    table(
      ['Streams', 'p50', 'p90', 'p95', 'p99', 'max'],
      [...timeRow('first output', total.first_output_ms), ...timeRow('longest gap', total.max_gap_ms)],
    ),
    table(
      ['Asked again by', 'requests', 'rescued'],
      Object.entries(report.rescues).map(([kind, { tried, rescued }]) => [kind, number(tried), number(rescued)]),
    ),
    table(
      ['Cause of failure', 'attempts'],
      report.causes.slice(0, ROWS_SHOWN).map(({ cause, count }) => [name(cause), number(count)]),
    ),
  ];
  return sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}

function heading({ total, from, to, lines }: Report): string[] {
  const span = from && to ? ` from ${localTime(Date.parse(from))} to ${localTime(Date.parse(to))}` : '';
  const skipped = [
    lines.before_since > 0 && `${counted(lines.before_since, 'record')} before the period`,
    lines.unmatched > 0 && counted(lines.unmatched, 'unmatched record'),
    lines.rejoins > 0 && `${counted(lines.rejoins, 'rejoin')} of resumable streams`,
    lines.damaged > 0 && counted(lines.damaged, 'damaged record'),
    lines.other > 0 && counted(lines.other, 'other line'),
  ].filter(Boolean);
  const onlyFailures = total.count > 0 && total.outcomes.complete === 0 && lines.unmatched === 0;
  const part = (count: number, kind: string) => (count > 0 ? ` (${number(count)} ${kind})` : '');
  return [
    `${counted(total.count, 'request')}${span}`,
    `Tokens: ${number(total.input_tokens)} in${part(total.cached_tokens, 'cached')}, ${number(total.output_tokens)} out${part(total.reasoning_tokens, 'reasoning')}`,
    ...(skipped.length > 0 ? [`Skipped: ${skipped.join(', ')}`] : []),
    ...(onlyFailures ? ['None is complete. With log.level: warn, only failures are logged.'] : []),
  ];
}

function clusters(found: Cluster[]): string[] {
  if (found.length === 0) return ['Cuts do not cluster at any one silence or duration.'];
  return ['Cuts that cluster', ...found.slice(0, ROWS_SHOWN).flatMap(describeCluster)];
}

function describeCluster({ upstream, measure, at_ms, count, out_of }: Cluster): string[] {
  const what = upstream === null ? 'client departures' : `cuts on ${name(upstream)}`;
  const when = measure === 'silence' ? `after ${time(at_ms)} of silence` : `${time(at_ms)} after the request`;
  const timer = measure === 'silence' ? 'an idle timeout' : "a limit on a request's time";
  const place =
    upstream === null ? 'in the client or a proxy before the gateway' : 'at that upstream or on the way to it';
  const fix = upstream === null && measure === 'silence' ? ' Raise it, or set heartbeat below it.' : '';
  return [`  ${number(count)} of ${number(out_of)} ${what} came ${when}.`, `    Look for ${timer} ${place}.${fix}`];
}

function groups(title: string, unit: string, all: GroupSummary[], shown = all.slice(0, ROWS_SHOWN)): string[] {
  const timed = shown.some((group) => group.first_output_ms !== null);
  const times = ({ first_output_ms: first, max_gap_ms: gap }: GroupSummary) => [time(first?.p95), time(gap?.p95)];
  const header = [title, unit, 'cut', 'empty', 'timeout', 'error', 'tokens in', 'tokens out'];
  const lines = table(
    timed ? [...header, 'first p95', 'gap p95'] : header,
    shown.map((group) => [
      name(group.name),
      number(group.count),
      ...[group.rates.cut, group.rates.empty, group.rates.timeout, group.rates.error].map(percent),
      number(group.input_tokens),
      number(group.output_tokens),
      ...(timed ? times(group) : []),
    ]),
  );
  const hidden = all.length - shown.length;
  return hidden > 0 ? [...lines, `… and ${number(hidden)} more, which --json lists`] : lines;
}

function timeRow(label: string, times: TimeSummary | null): string[][] {
  return times ? [[label, ...[times.p50, times.p90, times.p95, times.p99, times.max].map(time)]] : [];
}

/** The first column is text, and the others are numbers. A table with no rows is left out. */
function table(header: string[], rows: string[][]): string[] {
  if (rows.length === 0) return [];
  const all = [header, ...rows];
  const widths = header.map((_title, column) => Math.max(...all.map((row) => widthOf(row[column] ?? ''))));
  const pad = (cell: string, column: number) => {
    const space = ' '.repeat((widths[column] ?? 0) - widthOf(cell));
    return column === 0 ? cell + space : space + cell;
  };
  return all.map((row) => row.map(pad).join('  '));
}

/** Long names tend to differ at their ends, so the middle is cut out. */
function name(text: string): string {
  const characters = Array.from(escapeControls(text));
  if (characters.length > NAME_WIDTH) characters.splice(NAME_WIDTH / 2, characters.length - NAME_WIDTH + 1, '…');
  return characters.join('');
}

function number(value: number): string {
  return value.toLocaleString('en');
}

/** Never rounds to 0% or 100%. */
function percent(share: number | null): string {
  if (share === null) return '-';
  if (share === 0 || share === 1) return `${100 * share}%`;
  return share < 0.001 ? '<0.1%' : share > 0.999 ? '>99.9%' : `${(100 * share).toFixed(1)}%`;
}

function time(ms: number | undefined): string {
  return ms === undefined ? '-' : seconds(ms);
}
