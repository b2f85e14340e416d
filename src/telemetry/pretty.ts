import { styleText } from 'node:util';
import { escapeControls } from '../core/controls.ts';
import type { AttemptRecord, ExchangeRecord } from '../core/record.ts';
import { seconds } from '../core/wording.ts';
import type { Json, JsonObject } from '../json/value.ts';

const LEVEL_STYLES: Record<string, 'yellow' | 'red'> = { warn: 'yellow', error: 'red' };
const INDENT = ' '.repeat(9);

/** A JSON log line as a person would rather read it. */
export function prettyLine(json: string): string {
  const { level, time, msg, ...fields } = JSON.parse(json) as { level: string; time: string; msg?: string };
  const text =
    msg === 'exchange'
      ? describeExchange(fields as ExchangeRecord)
      : `${styleText(LEVEL_STYLES[level] ?? 'dim', level)} ${escapeControls(msg ?? '')}${styleText('dim', describeFields(fields))}`;
  return `${styleText('dim', new Date(time).toTimeString().slice(0, 8))} ${text}\n`;
}

function describeExchange(record: ExchangeRecord): string {
  const { outcome, attempts } = record;
  const style = outcome === 'complete' ? 'green' : outcome === 'client_gone' ? 'yellow' : 'red';
  const subject = record.model ?? `${record.method} ${record.path}`;
  const facts = [
    record.error && escapeControls(record.error),
    seconds(record.duration_ms),
    record.stream && record.first_output_ms !== null && `first output ${seconds(record.first_output_ms)}`,
    record.chars > 0 && `${record.chars} chars`,
    record.output_tokens !== null && `tokens ${record.input_tokens ?? '?'} in ${record.output_tokens} out`,
    record.heartbeats > 0 && `heartbeats ${record.heartbeats}`,
    record.continued && 'continued',
    record.follows && `rejoined ${escapeControls(record.follows)}`,
    record.client && `client ${escapeControls(record.client)}`,
  ].filter(Boolean);
  const summary = [
    styleText(style, outcome.padEnd('upstream_error'.length)),
    record.status,
    record.wire,
    escapeControls(record.upstream === null ? subject : `${subject} → ${record.upstream}`),
    ` ${facts.join(', ')} `,
    styleText('dim', escapeControls(record.request_id)),
  ].join(' ');
  const details = attempts.some((attempt) => attempt.cause !== null) ? attempts.map(describeAttempt) : [];
  return [summary, ...details.map((detail) => styleText('dim', detail))].join(`\n${INDENT}`);
}

function describeAttempt(attempt: AttemptRecord, index: number): string {
  const verdict = attempt.cause === 'status' ? `HTTP ${attempt.status}` : (attempt.cause ?? attempt.outcome);
  const evidence = [
    attempt.error?.message ?? attempt.error?.code ?? attempt.error?.reason,
    attempt.sample ?? attempt.body_start,
  ].filter(Boolean);
  const kind = attempt.continuation ? 'continuation' : 'attempt';
  const summary = `${kind} ${index + 1} on ${attempt.upstream}: ${verdict} after ${seconds(attempt.duration_ms)}`;
  return escapeControls([summary, ...evidence].join(': '));
}

function describeFields(fields: JsonObject): string {
  const show = (value: Json | undefined) =>
    typeof value === 'string' && !value.includes(' ') ? value : JSON.stringify(value);
  return Object.entries(fields)
    .map(([name, value]) => escapeControls(` ${name}=${show(value)}`))
    .join('');
}
