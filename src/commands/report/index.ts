import { constants, createReadStream } from 'node:fs';
import { access, stat } from 'node:fs/promises';
import { isatty } from 'node:tty';
import { getSystemErrorMap } from 'node:util';
import { escapeControls } from '../../core/controls.ts';
import { parseDuration } from '../../core/duration.ts';
import { parseFlags, UsageError } from '../flags.ts';
import { CHUNK_BYTES, readLines } from './lines.ts';
import { Tally } from './tally.ts';
import { reportText } from './text.ts';

const HELP = `Usage: streamward report [--since WHEN] [--json] FILE...

Sums up the gateway's log: cut, empty and timeout rates by model, upstream, client and hour, tokens, percentiles,
what was rescued, and cuts that cluster at one silence or duration, which point to some hop's timeout.

  FILE          A log, plain or gzipped, or - for standard input. Prefixes and other lines do no harm
  --since WHEN  Only records from the last 30m, 12h or 7d, or from a time such as 2025-06-01T14:00 (UTC)
  --json        Print every row and figure as JSON

Example: docker compose logs | streamward report --since 24h -

The exit code is 1 if a file could not be read to its end, or if no record was found.`;

const FLAGS = { since: { type: 'string' }, json: { type: 'boolean' }, help: { type: 'boolean', short: 'h' } } as const;
const STDIN = '-';
const MOMENT = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|UTC|[+-]\d\d:?\d\d)?)?$/i;

export async function run(args: string[]): Promise<number> {
  const { flags, positionals } = parseFlags('streamward report', FLAGS, args);
  if (flags.help) {
    console.log(HELP);
    return 0;
  }
  const tally = new Tally(flags.since === undefined ? undefined : readSince(flags.since, Date.now()));
  if (positionals.length === 0 && isatty(0)) throw new UsageError('report needs a log file, or - for standard input');
  const files = positionals.length > 0 ? [...new Set(positionals)] : [STDIN];

  // A mistyped name is reported before minutes are spent on the files ahead of it.
  if ((await Promise.all(files.map(isReadable))).includes(false)) return 1;
  let allRead = true;
  for (const file of files) allRead = (await read(file, tally)) && allRead;
  if (recordsSeen(tally) === 0) return 1;

  const report = tally.report();
  console.log(flags.json ? JSON.stringify(report, null, 2).replace(/[^\n]+/g, escapeControls) : reportText(report));
  return allRead ? 0 : 1;
}

/** The moment that `--since` names: a span before `now`, or an ISO date, in UTC like the log unless it says otherwise. */
export function readSince(text: string, now: number): number {
  const span = parseDuration(text);
  // `1M` and `1ms` are more likely a month and a typo than what they would mean here.
  if (span >= 0 && !/M|ms/.test(text)) return now - span;
  const [, day = '', clock = '00:00', zone = 'Z'] = MOMENT.exec(text) ?? [];
  const time = Date.parse(`${day}T${clock}${zone.replace(/utc|z/i, 'Z')}`);
  // Date.parse takes 30 February for a day in March.
  if (Number.isFinite(time) && new Date(day).toISOString().startsWith(day)) return time;
  throw new UsageError(
    '--since takes a span such as 30m, 12h or 7d, or a time such as 2025-06-01 or 2025-06-01T14:00+08:00',
  );
}

async function isReadable(file: string): Promise<boolean> {
  if (file === STDIN) return true;
  try {
    await access(file, constants.R_OK);
    if (!(await stat(file)).isDirectory()) return true;
    complain(file, 'this is a directory; name the log files in it');
  } catch (error) {
    complain(file, reasonOf(error as NodeJS.ErrnoException));
  }
  return false;
}

/** Whether the file was read to its end. What came before a fault still counts. */
async function read(file: string, tally: Tally): Promise<boolean> {
  const recordsBefore = recordsSeen(tally);
  let lineNumber = 0;
  let firstDamaged: number | undefined;
  const damagedBefore = tally.lines.damaged;
  try {
    await readLines(file === STDIN ? process.stdin : createReadStream(file, { highWaterMark: CHUNK_BYTES }), (line) => {
      lineNumber++;
      tally.addLine(line);
      if (tally.lines.damaged > damagedBefore) firstDamaged ??= lineNumber;
    });
  } catch (error) {
    complain(file, `${reasonOf(error as NodeJS.ErrnoException)}; only its first ${lineNumber} lines are counted`);
    return false;
  }

  if (recordsSeen(tally) === recordsBefore) {
    const expected = 'no records found. A log is UTF-8 (not UTF-16), plain or gzipped, with one JSON record a line';
    complain(file, lineNumber === 0 ? 'empty' : `${expected}, as the gateway writes when stdout is not a terminal`);
  } else if (firstDamaged !== undefined) {
    complain(
      file,
      `skipped damaged records (${tally.lines.damaged - damagedBefore}), the first on line ${firstDamaged}`,
    );
  }
  return true;
}

function recordsSeen({ lines }: Tally): number {
  return lines.records + lines.rejoins + lines.before_since;
}

function reasonOf({ code, errno, message }: NodeJS.ErrnoException): string {
  if (code?.startsWith('Z_')) return `damaged gzip data (${message})`;
  return getSystemErrorMap().get(errno ?? 0)?.[1] ?? message;
}

function complain(file: string, problem: string): void {
  console.error(escapeControls(`streamward: ${file === STDIN ? 'standard input' : file}: ${problem}`));
}
