import { styleText } from 'node:util';
import { counted } from '../../core/wording.ts';
import type { Check, Diagnosis, Run } from './diagnosis.ts';
import { TITLES } from './findings.ts';

const MARKS = {
  pass: { label: 'ok  ', style: 'green' },
  fail: { label: 'FAIL', style: 'red' },
  skip: { label: 'skip', style: 'dim' },
  info: { label: 'info', style: 'cyan' },
} as const;

const INDENT = ' '.repeat(8);

export function formatChecklist({ ok, wire, runs }: Diagnosis): string {
  const directUrl = runs.find((run) => run.direct)?.url ?? '';
  const sections = runs.map((run) => {
    const how = run.via === 'probe' ? 'probes that the gateway answers itself' : 'one real call';
    const lines = run.checks.flatMap((check) => checkLines(check, run, directUrl));
    return [`${run.direct ? 'Direct: ' : ''}${run.url} (${wire}, ${how})`, ...lines].join('\n');
  });
  const failures = runs.flatMap((run) => run.checks).filter((check) => check.status === 'fail').length;
  const summary = ok ? 'No check failed.' : `${counted(failures, 'check')} failed.`;
  return [...sections, summary].join('\n\n');
}

function checkLines({ name, status, evidence, fix, hop }: Check, run: Run, directUrl: string) {
  const { label, style } = MARKS[status];
  const head = `  ${styleText(style, label)}  ${TITLES[name]}`;
  if (!fix) return [`${head}: ${evidence}`];
  const where = {
    between: `It passes at ${directUrl}, so the fault is at ${run.url} or a hop between the two.`,
    direct: `It fails at ${directUrl} too, so the fault is there or behind it.`,
  };
  const details = [
    ...labelled('Seen:', evidence),
    ...(hop ? labelled('Hop:', where[hop]) : []),
    ...labelled('Fix:', fix.advice + (fix.nginx ? " In nginx's location block:" : '')),
    ...(fix.nginx ?? []).map((line) => `${INDENT}${line}`),
  ];
  return [head, ...details.map((line) => INDENT + line)];
}

/** Wraps at spaces, to fit a terminal of 100 columns. */
function labelled(label: string, text: string): string[] {
  const lines = text.match(/\S.{0,84}(?=\s|$)|\S+/g) ?? [];
  return lines.map((line, at) => (at === 0 ? label : '').padEnd(6) + line);
}
