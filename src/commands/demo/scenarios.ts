// The ways in which the demo's upstream can behave, and how each is sent.
import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { encodeUtf8, type ByteString } from '../../core/bytes.ts';
import type { JsonObject } from '../../json/value.ts';
import { eventsOf, SAMPLES, type SampledWire } from '../../probe/samples.ts';
import { WIRES } from '../../wires/index.ts';
import { TEXT, tokenise } from './text.ts';

interface Scenario {
  /** For the guide. */
  shows: string;
  thinks?: true;
  /** It stops after this share of the text. */
  breaks?: { at: number; by: 'close' | 'close-in-event' | 'reset' | 'hang' | 'error' };
  losesMarker?: true;
  /** The same request is answered whole if it comes again at once. */
  recovers?: true;
}

export const HEALTHY: Scenario = { shows: 'a whole answer' };

/** By the name of the model that plays each. */
export const SCENARIOS = new Map<string, Scenario>([
  ['healthy', HEALTHY],
  ['thinking', { shows: 'a long pause, bridged by heartbeats', thinks: true }],
  ['cut', { shows: 'the upstream closes in mid-answer', breaks: { at: 0.45, by: 'close' } }],
  [
    'flaky',
    { shows: 'the same, but not when it is asked again at once', breaks: { at: 0.45, by: 'close' }, recovers: true },
  ],
  ['cut-in-event', { shows: 'it closes halfway through an event', breaks: { at: 0.45, by: 'close-in-event' } }],
  ['reset', { shows: 'its connection is reset', breaks: { at: 0.45, by: 'reset' } }],
  ['stall', { shows: 'it goes silent: heartbeats, then a timeout', breaks: { at: 0.45, by: 'hang' } }],
  ['empty', { shows: 'an empty 200, which becomes a real HTTP error', breaks: { at: 0, by: 'close' } }],
  ['error', { shows: 'its own error event in mid-answer', breaks: { at: 0.45, by: 'error' } }],
  ['lost-done', { shows: 'it leaves out [DONE] or message_stop, which is supplied', losesMarker: true }],
]);

export interface Pace {
  tokenMs: number;
  thinkMs: number;
  /** How soon a request must come again to count as a repeat. */
  repeatMs: number;
}

interface Reply {
  wire: SampledWire;
  scenario: Scenario;
  answer: JsonObject;
  pace: Pace;
}

const OVERLOADED = 'The demo upstream is overloaded, as you asked.';
/** A reset discards whatever the reader has not taken yet. */
const BEFORE_RESET_MS = 100;

/** Rejects if the reader leaves first. */
export async function play(response: ServerResponse, reply: Reply, stream: boolean): Promise<void> {
  const left = new AbortController();
  response.once('close', () => left.abort());
  const wait = (ms: number) => sleep(ms, undefined, { signal: left.signal });
  const { scenario, pace } = reply;

  if (scenario.thinks) await wait(pace.thinkMs);
  if (stream) await playEvents(response, reply, wait);
  else playJson(response, reply);

  if (scenario.breaks?.by === 'reset') {
    await wait(BEFORE_RESET_MS);
    response.socket?.resetAndDestroy();
  } else if (scenario.breaks?.by !== 'hang') response.end();
}

async function playEvents(
  response: ServerResponse,
  { wire, scenario: { breaks, losesMarker }, answer, pace }: Reply,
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

function playJson(response: ServerResponse, { wire, scenario: { breaks }, answer }: Reply): void {
  const failed = breaks?.by === 'error';
  const body = failed ? WIRES[wire].errorBody({ status: 503, code: 'overloaded', message: OVERLOADED }) : answer;
  const bytes = encodeUtf8(JSON.stringify(body));
  response.writeHead(failed ? 503 : 200, { 'content-type': 'application/json' });
  response.write(breaks && !failed ? bytes.slice(0, breaks.at * bytes.length) : bytes, 'latin1');
}
