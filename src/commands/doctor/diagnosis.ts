import { escapeControls } from '../../core/controls.ts';
import { redact } from '../../core/secrets.ts';
import type { Examination } from './examine.ts';
import { fixFor, TITLES, type CheckName, type Finding } from './findings.ts';
import { secretsOf, type Options, type Target } from './options.ts';

/** What `--json` prints. */
export type Diagnosis = ReturnType<typeof diagnose>;

export interface Run {
  url: string;
  direct: boolean;
  via: Examination['via'];
  checks: Check[];
}

export interface Check extends Finding {
  name: CheckName;
  fix?: ReturnType<typeof fixFor>;
  /** With `--direct`: whether the fault lies between the two URLs, or at the direct one or beyond it. */
  hop?: 'between' | 'direct';
}

const LONGEST_EVIDENCE = 300;
/** If the probes pass these checks and a real call fails them, the fault is behind the gateway. */
const PATH_CAUSES = new Set<Finding['cause']>(['buffering', 'garbled']);

export function diagnose(options: Options, main: Examination[], atDirect: Examination[]) {
  const { target, direct } = options;
  const secrets = [target, direct].flatMap((each) => (each ? secretsOf(each) : []));
  secrets.sort((a, b) => b.length - a.length);

  const runsOf = (at: Target, examinations: Examination[], compared: Examination[]): Run[] =>
    examinations.map(({ via, server, findings }) => ({
      url: printable(at.name, secrets),
      direct: at === direct,
      via,
      checks: (Object.keys(TITLES) as CheckName[]).flatMap((name): Check[] => {
        const finding = findings[name];
        if (!finding) return [];
        const check = { name, ...finding, evidence: printable(finding.evidence, secrets) };
        if (!finding.cause) return [check];
        const beyond = PATH_CAUSES.has(finding.cause) && findingIn(examinations, 'probe', name)?.status === 'pass';
        const fix = fixFor(beyond ? 'upstream' : finding.cause, server);
        return [{ ...check, fix, hop: hopOf(finding, findingIn(compared, via, name)) }];
      }),
    }));

  const runs = [...runsOf(target, main, atDirect), ...(direct ? runsOf(direct, atDirect, []) : [])];
  return { ok: runs.every(({ checks }) => checks.every(({ status }) => status !== 'fail')), wire: options.wire, runs };
}

function findingIn(examinations: Examination[], via: Examination['via'], name: CheckName): Finding | undefined {
  return examinations.find((each) => each.via === via)?.findings[name];
}

function hopOf(failed: Finding, direct: Finding | undefined): Check['hop'] {
  if (direct?.status === 'pass') return 'between';
  return direct?.cause === failed.cause ? 'direct' : undefined;
}

/** Servers wrote some of this text: it may quote a key back, and must not move the cursor or forge a line. */
function printable(text: string, secrets: readonly string[]): string {
  const clean = redact(text, secrets);
  const short = clean.length > LONGEST_EVIDENCE ? `${clean.slice(0, LONGEST_EVIDENCE)}…` : clean;
  return escapeControls(short.replace(/\s+/g, ' '));
}
