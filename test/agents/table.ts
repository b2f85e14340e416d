// What a run comes to, the table of them all, and the cells that break a promise.
import type { Cell, Run } from './cell.ts';
import { FINAL_TEXT, REQUESTS } from './task.ts';

/** A cell with a lower rank than another is worse. */
const RESULTS = {
  perfect: { rank: 3, meaning: 'the task ended right, and the agent saw no error and made no retry' },
  recovered: { rank: 3, meaning: 'the task ended right, after the agent saw an error or asked again' },
  stopped: { rank: 2, meaning: 'the agent gave up, and said so' },
  hung: { rank: 1, meaning: 'the agent was still running at the time limit' },
  wrong: { rank: 0, meaning: 'the agent reported success, but a step or some of the text is missing' },
  twice: { rank: 0, meaning: 'a tool ran more than once' },
  untested: { rank: 0, meaning: 'the agent never got as far as the fault' },
};

export type Row = Cell & { run: Run };

export function resultOf(run: Run): keyof typeof RESULTS {
  if (!run.metFault) return 'untested';
  if (run.stepRuns.some((runs) => runs > 1)) return 'twice';
  if (run.code === null) return 'hung';
  const ranAll = run.stepRuns.every((runs) => runs === 1);
  // An agent that prints text as it comes has printed the cut answer before the whole one.
  if (run.code === 0 && ranAll && run.text?.endsWith(FINAL_TEXT)) {
    const sawNothing = run.text === FINAL_TEXT && run.errors.length === 0 && run.agentRequests === REQUESTS;
    return sawNothing ? 'perfect' : 'recovered';
  }
  return run.code === 0 && run.errors.length === 0 ? 'wrong' : 'stopped';
}

export const nameOf = ({ agent, fault, mode }: Cell) => `${agent.name}.${fault.name}.${mode}`;

export const summaryOf = ({ fault, run }: Row) =>
  `${resultOf(run)} ${run.agentRequests}/${run.upstreamRequests}${fault.isLong ? ` ${run.seconds} s` : ''}`;

const find = (rows: Row[], cell: Cell) => rows.find((row) => nameOf(row) === nameOf(cell));

/** Markdown, with a line for each fault and a column for each agent in each mode. */
export function tableOf(rows: Row[]) {
  const columns = [...new Map(rows.map(({ agent, mode }) => [`${agent.name} ${mode}`, { agent, mode }]))];
  const [head, ...body] = [
    ['Fault', ...columns.map(([title]) => title)],
    ...[...new Set(rows.map(({ fault }) => fault))].map((fault) => [
      fault.name,
      ...columns.map(([, column]) => {
        const row = find(rows, { ...column, fault });
        return row ? summaryOf(row) : '-';
      }),
    ]),
  ];
  const widths = head.map((_, index) => Math.max(...[head, ...body].map((line) => line[index].length)));
  const seen = new Set<string>(rows.map(({ run }) => resultOf(run)));
  return [
    ...[head, widths.map((width) => '-'.repeat(width)), ...body].map(
      (line) => `| ${line.map((entry, index) => entry.padEnd(widths[index])).join(' | ')} |`,
    ),
    '',
    `The numbers are the requests that the agent made and that the upstream got. The task takes ${REQUESTS}.`,
    ...Object.entries(RESULTS)
      .filter(([result]) => seen.has(result))
      .map(([result, { meaning }]) => `- ${result}: ${meaning}`),
  ].join('\n');
}

/** Why this cell fails the command, if it does. */
export function problemOf(row: Row, rows: Row[]) {
  const result = resultOf(row.run);
  if (result === 'untested') return RESULTS.untested.meaning;
  const mustBePerfect = row.mode === 'rescue' || row.fault.name === 'none';
  if (mustBePerfect) return result === 'perfect' ? undefined : `${result}, not perfect`;
  const direct = find(rows, { ...row, mode: 'direct' });
  if (!direct) return undefined;
  const directResult = resultOf(direct.run);
  return RESULTS[result].rank < RESULTS[directResult].rank ? `${result}, but ${directResult} directly` : undefined;
}
