// The checks that one stream can settle.
import { isUtf8 } from 'node:buffer';
import { decodeUtf8 } from '../../core/bytes.ts';
import { counted, seconds } from '../../core/wording.ts';
import { parseObject } from '../../json/value.ts';
import { OPENING } from '../../probe/streams.ts';
import type { Trace } from '../../probe/trace.ts';
import { errorIn } from '../../wires/stated-error.ts';
import { fail, pass, skip, type Cause, type Finding, type Findings } from './findings.ts';

export function checkReachable(trace: Trace): Finding {
  const { status, fault = '' } = trace;
  if (status === undefined) {
    if (trace.gaveUp) return fail('no_response', `no response within ${seconds(trace.duration)}`);
    return fail(/CERT|SSL|TLS|SIGNATURE|EPROTO/.test(fault) ? 'tls' : 'unreachable', fault);
  }
  if (status === 200 && trace.events > 0) return pass(`HTTP 200, ${trace.header('content-type') ?? 'no content type'}`);
  if (status >= 300 && status < 400) {
    return fail('redirect', `HTTP ${status} to ${trace.header('location')?.split('?')[0] ?? 'nowhere'}`);
  }

  const body = decodeUtf8(trace.body).trim();
  if (body.startsWith('<')) {
    const title = /<title[^<>]*>([^<]*)/i.exec(body)?.[1]?.trim();
    const page = `HTTP ${status} with an HTML page${title ? `, titled "${title}"` : ''}`;
    return fail(status > 500 ? 'bad_gateway' : status === 429 ? 'limited' : 'html', page);
  }
  const document = parseObject(body);
  const message = errorIn(document)?.message;
  if (status !== 200 || message !== undefined) {
    return fail(causeOfStatus(status, document !== undefined), `HTTP ${status}: ${message ?? (body || 'no body')}`);
  }
  if (document) return fail('not_streamed', 'HTTP 200 with one JSON object in place of events');
  const held = trace.unparsed > 0 ? `a body that is no event stream: ${body}` : `no events; ${describeEnd(trace)}`;
  return fail('empty', `HTTP 200 with ${held}`);
}

function causeOfStatus(status: number, fromApi: boolean): Cause {
  if (status === 401 || status === 403) return 'unauthorised';
  if (status === 429) return 'limited';
  return status > 500 && !fromApi ? 'bad_gateway' : 'refused';
}

export function describeEnd(trace: Trace): string {
  const after = seconds(trace.duration);
  if (trace.gaveUp) return `it was still open after ${after}`;
  if (trace.status !== undefined && trace.status !== 200) return `HTTP ${trace.status} came after ${after}`;
  return trace.fault === undefined ? `it was closed after ${after}` : `it broke after ${after} (${trace.fault})`;
}

/** `expected` is the text that was sent, where that is known. */
export function checkContent(trace: Trace, expected?: string): Findings {
  const { encoding, error } = trace;
  return {
    uncompressed: encoding ? fail('compression', `content-encoding: ${encoding}`) : pass('though gzip was offered'),
    multibyte: checkMultibyte(trace, expected),
    no_error: error ? fail('error_event', error.message) : pass(`none in ${counted(trace.events, 'event')}`),
    finish: error ? skip('the error ended the stream') : checkFinish(trace),
    usage: checkUsage(trace, expected !== undefined),
  };
}

function checkUsage({ reader }: Trace, isProbe: boolean): Finding {
  const { inputTokens = '?', outputTokens, finished } = reader;
  if (outputTokens !== undefined) {
    return pass(isProbe ? "the probe's made-up counts" : `tokens: ${inputTokens} in, ${outputTokens} out`);
  }
  return finished ? fail('no_usage', 'no event held a token count') : skip('the stream did not finish');
}

/** Three-byte UTF-8 that was read as Latin-1 or Windows-1252. */
const MOJIBAKE = /[\xe4-\xe9][\x80-\xbf\u0152-\u2122]{2}/;

function checkMultibyte({ body, text, reader }: Trace, expected: string | undefined): Finding {
  // A cut may leave half a character after the last whole line.
  const lines = Buffer.from(body.slice(0, body.lastIndexOf('\n') + 1), 'latin1');
  if (!isUtf8(lines)) return fail('garbled', 'the body is not valid UTF-8');
  const flaw = /\uFFFD|\p{Surrogate}/u.test(text)
    ? 'replacement characters'
    : MOJIBAKE.test(text) && 'UTF-8 read as Latin-1';
  if (flaw) return fail('garbled', `the text holds ${flaw}`);
  if (expected !== undefined && reader.finished && text !== expected) {
    return fail('altered', 'the text differs from what the gateway sent');
  }
  const count = text.match(/[^\p{ASCII}]/gu)?.length ?? 0;
  return count > 0 ? pass(counted(count, 'such character')) : skip('none arrived');
}

function checkFinish(trace: Trace): Finding {
  const { finished, finishReason, endMarker } = trace.reader;
  if (finished && endMarker) return pass(`finish reason ${finishReason ?? 'none'}, then the end`);
  if (finished) return fail('no_end_marker', `finish reason ${finishReason ?? 'none'}, but no end marker`);
  if (endMarker) return fail('no_finish_reason', 'the end marker came with no finish reason');
  const silence = trace.lastSilence > 1000 ? `, ${seconds(trace.lastSilence)} after its last byte` : '';
  return fail('no_finish', `no finish after ${counted(trace.events, 'event')}: ${describeEnd(trace)}${silence}`);
}

function countBursts(arrivals: readonly number[], gapMs: number): number {
  return arrivals.filter((time, at) => time - (arrivals[at - 1] ?? -Infinity) > gapMs).length;
}

/** A busy machine may merge a few tokens. Only a buffer merges most of them. */
export function checkKnownTiming(trace: Trace): Finding {
  const opening = trace.arrivals.slice(0, OPENING.tokens);
  if (opening.length < OPENING.tokens / 2) {
    if (trace.duration < OPENING.tokens * OPENING.gapMs) return skip('the stream ended too soon to tell');
    return fail('buffering', `${opening.length} of the first ${OPENING.tokens} tokens came, and ${describeEnd(trace)}`);
  }
  const bursts = countBursts(opening, OPENING.gapMs / 3);
  const sent = `${opening.length} tokens sent ${seconds(OPENING.gapMs)} apart`;
  const first = `the first after ${seconds(opening[0] ?? 0)}`;
  if (bursts * 3 > opening.length) return pass(`${sent} came in ${bursts} reads, ${first}`);
  return fail('buffering', `${sent} came ${bursts === 1 ? 'all at once' : `in ${bursts} bursts`}, ${first}`);
}

const BURST_GAP_MS = 5;
/** Fast models send bursts too. They are a fault only if they are this large, with this long a wait for each. */
const BUFFERED = { events: 8, waitMs: 200 };
const LONG_ANSWER = 80;

export function checkUnknownTiming(trace: Trace): Finding {
  const { arrivals, text } = trace;
  const last = arrivals.at(-1) ?? 0;
  const bursts = countBursts(arrivals, BURST_GAP_MS);
  const seen = `${counted(arrivals.length, 'event')} came ${bursts === 1 ? 'all at once' : `in ${bursts} reads`}`;
  const bunched = bursts === 1 ? text.length >= LONG_ANSWER : arrivals.length >= bursts * BUFFERED.events;
  if (bunched && last >= bursts * BUFFERED.waitMs) {
    if (trace.encoding) return skip(`${seen}, which the compression may explain`);
    if (arrivals.length === 1)
      return fail('not_streamed', `the whole answer came in one event, after ${seconds(last)}`);
    return fail('buffering', `${seen}, the last after ${seconds(last)}`);
  }
  if (bursts < 2) return skip('the answer was too short or too quick to tell');
  return pass(`${seen}, the first after ${seconds(arrivals[0] ?? 0)}`);
}
