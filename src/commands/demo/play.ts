import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { encodeUtf8, type ByteString } from '../../core/bytes.ts';
import type { JsonObject } from '../../core/json.ts';
import { WIRES } from '../../wires/index.ts';
import { eventsOf, SAMPLES, type SampledWire } from '../../probe/samples.ts';
import type { Scenario } from './scenarios.ts';
import { TEXT, tokenise } from './text.ts';

export interface Pace {
  tokenMs: number;
  thinkMs: number;
}

export interface Performance {
  wire: SampledWire;
  scenario: Scenario;
  answer: JsonObject;
  pace: Pace;
}

const OVERLOADED = 'The demo upstream is overloaded, as you asked.';
/** A reset discards whatever the reader has not taken yet. */
const BEFORE_RESET_MS = 100;

/** Rejects if the reader leaves first. */
export async function play(response: ServerResponse, performance: Performance, stream: boolean): Promise<void> {
  const left = new AbortController();
  response.once('close', () => left.abort());
  const wait = (ms: number) => sleep(ms, undefined, { signal: left.signal });
  const { scenario, pace } = performance;

  if (scenario.thinks) await wait(pace.thinkMs);
  if (stream) await playEvents(response, performance, wait);
  else playJson(response, performance);

  if (scenario.breaks?.by === 'reset') {
    await wait(BEFORE_RESET_MS);
    response.socket?.resetAndDestroy();
  } else if (scenario.breaks?.by !== 'hang') response.end();
}

async function playEvents(
  response: ServerResponse,
  { wire, scenario: { breaks, losesMarker }, answer, pace }: Performance,
  wait: (ms: number) => Promise<void>,
): Promise<void> {
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  let sent = 0;
  for (const { bytes, text, afterFinish } of eventsOf(wire, answer, tokenise)) {
    if (afterFinish && losesMarker) return;
    if (breaks && sent >= breaks.at * TEXT.length) {
      if (breaks.by === 'close-in-event') response.write(bytes.slice(0, splitPoint(bytes)), 'latin1');
      if (breaks.by === 'error') response.write(SAMPLES[wire].errorEvent(OVERLOADED), 'latin1');
      return;
    }
    const middle = splitPoint(bytes);
    response.write(bytes.slice(0, middle), 'latin1');
    if (text !== '') await wait(pace.tokenMs);
    response.write(bytes.slice(middle), 'latin1');
    sent += text.length;
  }
}

/** Inside the event's first multi-byte character, if it has one. */
function splitPoint(bytes: ByteString): number {
  const inside = bytes.search(/[\x80-\xbf]/);
  return inside < 0 ? bytes.length >> 1 : inside;
}

function playJson(response: ServerResponse, { wire, scenario: { breaks }, answer }: Performance): void {
  const failed = breaks?.by === 'error';
  const body = failed ? WIRES[wire].errorBody({ status: 503, code: 'overloaded', message: OVERLOADED }) : answer;
  const bytes = encodeUtf8(JSON.stringify(body));
  response.writeHead(failed ? 503 : 200, { 'content-type': 'application/json' });
  response.write(breaks && !failed ? bytes.slice(0, breaks.at * bytes.length) : bytes, 'latin1');
}
