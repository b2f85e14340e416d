// The matching requests, one by one.
import { escapeControls } from '../../core/controls.ts';
import { seconds } from '../../core/wording.ts';
import { asObject, asText, objectsOf, type Json, type JsonObject } from '../../json/value.ts';
import { localTime } from './period.ts';
import { asWhole, type LoggedExchange } from './records.ts';

const ASKER = ['user', 'client', 'agent', 'address'];
const IDS = ['conversation', 'client_request_id', 'trace_id', 'follows', 'connection_id'];
const MAX_CHARS = 500;

/** Any field may be missing, as in the records of an earlier release. */
export function requestText({ time, outcome, fields }: LoggedExchange): string {
  const named = (names: string[]) => names.map((name) => text(fields[name], `${name} `));
  const lines = [
    listed([time !== undefined && localTime(time), outcome, text(fields.request_id)], '  '),
    listed([
      listed([text(fields.method), text(fields.path)], ' '),
      text(fields.transport),
      text(fields.model, 'model '),
      count(fields.status, 'HTTP '),
      count(fields.close_code, 'closed with '),
      text(fields.error),
      duration(fields.duration_ms, 'took '),
      duration(fields.queued_ms, 'queued '),
      duration(fields.held_ms, 'held '),
      duration(fields.silence_ms, 'last silence '),
      ...['rescued', 'hedged', 'continued'].filter((name) => fields[name] === true),
    ]),
    listed(named(ASKER)),
    ...named(IDS),
    listed([
      count(fields.chars, 'chars '),
      text(fields.finish_reason, 'finish '),
      count(fields.input_tokens, 'tokens in '),
      count(fields.cached_tokens, 'cached '),
      count(fields.output_tokens, 'tokens out '),
      count(fields.reasoning_tokens, 'reasoning '),
    ]),
    ...objectsOf(fields.attempts).map(attemptText),
  ];
  return lines.flatMap((line) => (line ? [escapeControls(line)] : [])).join('\n  ');
}

function attemptText(attempt: JsonObject, index: number): string {
  const error = asObject(attempt.error);
  const verdict = attempt.cause === 'status' ? count(attempt.status, 'HTTP ') : text(attempt.cause);
  const head = [
    `${attempt.continuation === true ? 'continuation' : 'attempt'} ${index + 1}`,
    text(attempt.upstream, 'on '),
    duration(attempt.start_ms, 'at '),
  ];
  const facts = [
    listed([verdict ?? text(attempt.outcome), duration(attempt.duration_ms, 'after ')], ' '),
    duration(attempt.first_output_ms, 'first output at '),
    ...objectsOf(attempt.pauses).map((pause) =>
      listed([duration(pause.duration_ms, 'paused '), duration(pause.start_ms, 'at ')], ' '),
    ),
    attempt.discarded === true && 'discarded',
    text(attempt.upstream_request_id, 'its id '),
    text(error?.message ?? error?.code ?? error?.reason),
  ];
  return `${listed(head, ' ')}: ${listed(facts)}`;
}

function listed(parts: (string | false | undefined)[], between = ', '): string {
  return parts.filter(Boolean).join(between);
}

function text(value: Json | undefined, label = ''): string | undefined {
  const found = asText(value);
  return found && label + found.slice(0, MAX_CHARS);
}

function count(value: Json | undefined, label: string): string | undefined {
  const found = asWhole(value);
  return found === undefined ? undefined : label + found;
}

function duration(value: Json | undefined, label: string): string | undefined {
  const ms = asWhole(value);
  return ms === undefined ? undefined : label + seconds(ms);
}
