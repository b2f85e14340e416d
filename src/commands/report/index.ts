import { constants, createReadStream } from 'node:fs';
import { access, stat } from 'node:fs/promises';
import { isatty } from 'node:tty';
import { getSystemErrorMap } from 'node:util';
import { escapeControls } from '../../core/controls.ts';
import { OUTCOMES } from '../../core/record.ts';
import { FAILED } from '../../core/search.ts';
import { counted } from '../../core/wording.ts';
import { parseFlags, UsageError } from '../flags.ts';
import { Filter } from './filter.ts';
import { CHUNK_BYTES, readLines } from './lines.ts';
import { localTime, readPeriod } from './period.ts';
import { requestText } from './requests.ts';
import { Tally } from './tally.ts';
import { reportText } from './text.ts';

const HELP = `Usage: streamward report [flags] FILE...

Sums up the gateway's log: cut, empty and timeout rates by model, upstream, client and hour, tokens, percentiles,
what was rescued, and cuts that cluster at one silence or duration, which point to some hop's timeout.
With a filter, it also shows the requests that match, one by one.

  FILE             A log, plain or gzipped, or - for standard input. Prefixes and other lines do no harm
  --id TEXT        The id of a request, conversation or trace, its first 8 characters, or an error message that has one
  --user, --client, --address, --model, --upstream NAME
                   The whole name, in any case
  --agent TEXT     Part of the agent's name, such as codex or claude
  --outcome NAME   ${OUTCOMES.join(', ')}, or ${FAILED} for any but the first
  --since, --until WHEN
                   15:00, 3pm, yesterday 15:00, 2025-06-01, or 2h for two hours ago. Times are local, unless they end
                   in a zone such as UTC, +08:00 or Europe/Berlin
  --around WHEN    Within 15 minutes of that time, or on that day
  --limit N        Show the latest N requests (default: 20 with a filter)
  --json           Print every row and figure as JSON, and those requests as they were logged

Examples:
  docker compose logs | streamward report --since 24h -
  streamward report --user ada --around 15:00 gateway.log

The exit code is 1 if a file could not be read to its end, or if no record was found.`;

const TEXT = { type: 'string' } as const;
const FLAGS = {
  id: TEXT,
  user: TEXT,
  client: TEXT,
  address: TEXT,
  model: TEXT,
  upstream: TEXT,
  agent: TEXT,
  outcome: TEXT,
  since: TEXT,
  until: TEXT,
  around: TEXT,
  limit: TEXT,
  json: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
} as const;
const STDIN = '-';
const USUAL_LIMIT = 20;
const MAX_LIMIT = 100_000;

export async function run(args: string[]): Promise<number> {
  const { flags, positionals } = parseFlags('streamward report', FLAGS, args);
  if (flags.help) {
    console.log(HELP);
    return 0;
  }
  const filter = new Filter({ ...flags, outcome: readOutcome(flags.outcome) }, readPeriod(flags, Date.now()));
  const tally = new Tally(filter, readLimit(flags.limit) ?? (filter.isSearch || filter.hasPeriod ? USUAL_LIMIT : 0));
  if (positionals.length === 0 && isatty(0)) throw new UsageError('report needs a log file, or - for standard input');
  const files = positionals.length > 0 ? [...new Set(positionals)] : [STDIN];

  // A mistyped name is reported before minutes are spent on the files ahead of it.
  if ((await Promise.all(files.map(isReadable))).includes(false)) return 1;
  let allRead = true;
  for (const file of files) allRead = (await read(file, tally)) && allRead;
  if (recordsSeen(tally) === 0) return 1;

  const found = tally.lines.records + tally.lines.rejoins;
  if (flags.json) {
    const report = { ...tally.report(), requests: tally.latest.list().map(({ fields }) => fields) };
    console.log(JSON.stringify(report, null, 2).replace(/[^\n]+/g, escapeControls));
  } else {
    console.log(textOf(tally, filter, found));
  }
  return allRead && (found > 0 || !filter.isSearch) ? 0 : 1;
}

function textOf(tally: Tally, { isSearch, period }: Filter, found: number): string {
  const requests = tally.latest.list().map(requestText);
  const bounds = Object.entries(period).map(([name, time]) =>
    Number.isFinite(time) ? ` ${name} ${localTime(time)}` : '',
  );
  const heading = `Found ${counted(found, 'request')}${bounds.join('')}, among ${counted(recordsSeen(tally), 'record')}.`;
  // Tables of a few requests would only bury them.
  if (isSearch && requests.length === found) return [heading, ...requests].join('\n\n');
  const more = requests.length < found ? ` The latest ${requests.length} follow; --limit shows more.` : '';
  return [reportText(tally.report()), ...(requests.length > 0 ? [heading + more, ...requests] : [])].join('\n\n');
}

function readOutcome(text: string | undefined): string | undefined {
  const outcomes: string[] = [...OUTCOMES, FAILED];
  const outcome = text?.trim().toLowerCase();
  if (outcome === undefined || outcomes.includes(outcome)) return outcome;
  throw new UsageError(`--outcome takes one of ${outcomes.join(', ')}`);
}

function readLimit(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d+$/.test(text) && Number(text) <= MAX_LIMIT) return Number(text);
  throw new UsageError(`--limit takes a whole number up to ${MAX_LIMIT}`);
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
  return lines.records + lines.rejoins + lines.before_since + lines.unmatched;
}

function reasonOf({ code, errno, message }: NodeJS.ErrnoException): string {
  if (code?.startsWith('Z_')) return `damaged gzip data (${message})`;
  return getSystemErrorMap().get(errno ?? 0)?.[1] ?? message;
}

function complain(file: string, problem: string): void {
  console.error(escapeControls(`streamward: ${file === STDIN ? 'standard input' : file}: ${problem}`));
}
