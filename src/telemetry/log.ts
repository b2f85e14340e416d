import { pino } from 'pino';
import { isAscii } from '../core/bytes.ts';
import { escapeControls } from '../core/controls.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { LogLevel } from '../core/settings.ts';
import { prettyLine } from './pretty.ts';

export interface LineWriter {
  write(line: string): void;
  readonly isTerminal?: boolean;
  /** How many lines it could not write. */
  readonly dropped?: number;
  close?(): Promise<void>;
}

/** The gateway's log: JSON lines, or lines for people on a terminal. */
export function createLog(level: LogLevel, output: LineWriter) {
  const write = (line: string, fields = line): void => {
    if (output.isTerminal) return output.write(prettyLine(line));
    // JSON has escaped every ASCII control character except DEL. Searching `fields` alone saves copying the line.
    output.write(`${isAscii(fields) && !fields.includes('\x7f') ? line : escapeControls(line)}\n`);
  };
  const logger = pino(
    { level, base: null, timestamp: () => timeField(Date.now()), formatters: { level: (label) => ({ level: label }) } },
    { write: (line) => write(line.trimEnd()) },
  );
  const record = (record: ExchangeRecord, now: number, json: string): void => {
    const level = record.outcome === 'complete' || record.outcome === 'client_gone' ? 'info' : 'warn';
    if (!logger.isLevelEnabled(level)) return;
    // The same line as pino's, made faster: pino visits each field in JavaScript.
    write(`{"level":"${level}"${timeField(now)},${json.slice(1, -1)},"msg":"exchange"}`, json);
  };
  return { logger, record };
}

let latest = { second: 0, text: '' };

/** Formatting a date is slow, so it is done once a second. */
function timeField(now: number): string {
  const second = now - (now % 1000);
  if (second !== latest.second) latest = { second, text: new Date(second).toISOString().slice(0, -'000Z'.length) };
  return `,"time":"${latest.text}${String(now - second).padStart(3, '0')}Z"`;
}
