import type { ByteString } from '../core/bytes.ts';
import { asCount, parseObject, type Json, type JsonObject } from '../core/json.ts';
import type { SseFields } from '../sse/fields.ts';
import { DONE } from './read-block.ts';
import { errorIn, stateError } from './stated-error.ts';
import type { ReaderOptions, Reading, StreamEnd, StreamReader } from './wire.ts';

export const NOTHING: Reading = { output: 'none', text: '' };
export const PING: Reading = { output: 'none', text: '', role: 'ping' };
export const MARKER: Reading = { output: 'none', text: '', role: 'marker' };
/** Only what is known to be preamble may be held, so the rest counts as output. */
export const UNFAMILIAR: Reading = { output: 'other', text: '', role: 'unknown' };
export const OTHER: Reading = { output: 'other', text: '' };
export const FINISH: Reading = { output: 'none', text: '', finishes: true };
const UNPARSED: Reading = { output: 'other', text: '', role: 'unparsed' };

/** What the four wires share: blocks that are not JSON, and the tallies of a stream. */
export abstract class BaseReader implements StreamReader {
  /** Every choice has had a finish, whatever came after it. */
  protected abstract readonly hasFinish: boolean;
  abstract readonly stoppedNormally: boolean;
  finishReason: string | undefined;
  endMarker = false;
  closing = false;
  responseId: string | undefined;
  inputTokens: number | undefined;
  outputTokens: number | undefined;
  protected lastOutput: Reading['output'] = 'none';
  protected sawDone = false;
  private wentOn = false;
  private finishIsLast = false;
  protected options: ReaderOptions;

  constructor(options: ReaderOptions) {
    this.options = options;
  }

  read(fields: SseFields, data: JsonObject | undefined): Reading {
    if (fields.error !== undefined) return missedError(fields.error);
    const { hasFinish } = this;
    const reading = data ? this.readData(data, fields) : this.readOther(fields);
    if (reading.output !== 'none') this.lastOutput = reading.output;
    // An unknown event, such as a relay's bill, often follows a real finish.
    if (hasFinish && reading.output !== 'none' && reading.role === undefined) {
      this.wentOn = true;
      this.closing = this.finishIsLast = false;
    }
    if (reading.finishes) this.finishIsLast = true;
    if (reading.role === 'marker') this.closing = true;
    return reading;
  }

  get finished(): boolean {
    if (this.hasFinish) return this.finishIsLast || this.hasMarker;
    // Under `finish_reason: optional` the marker stands in for the finish, but never for the answer itself.
    return this.hasMarker && this.options.finishOptional && this.sawOutput;
  }

  get provisional(): boolean {
    return this.wentOn && !this.hasMarker;
  }

  restart(finishOptional: boolean): void {
    this.options = { ...this.options, finishOptional };
    this.endMarker = this.sawDone = this.closing = false;
  }

  abstract ending(end: StreamEnd): ByteString;

  protected abstract readData(data: JsonObject, fields: SseFields): Reading;

  /** Relays put `[DONE]` on every wire, and clients stop reading at it. Before the finish it marks a cut. */
  protected readDone(): Reading {
    return this.finished ? NOTHING : MARKER;
  }

  protected get hasMarker(): boolean {
    return this.endMarker || this.sawDone;
  }

  protected get sawOutput(): boolean {
    return this.lastOutput !== 'none';
  }

  /** Totals are running ones: the last value counts. */
  protected noteUsage(input: Json | undefined, output: Json | undefined): void {
    if (typeof input === 'number') this.inputTokens = asCount(input);
    if (typeof output === 'number') this.outputTokens = asCount(output);
  }

  private readOther({ event, data, stray }: SseFields): Reading {
    if (data === undefined) {
      if (stray === undefined) return PING;
      return errorIn(parseObject(stray)) ? missedError(stray) : UNPARSED;
    }
    const text = data.trim();
    if (text === DONE) {
      this.sawDone = true;
      return this.readDone();
    }
    if (event === 'error') return missedError(text);
    return text === '' || event === 'ping' ? PING : UNPARSED;
  }
}

function missedError(text: string): Reading {
  const document = parseObject(text);
  return { output: 'none', text: '', error: errorIn(document) ?? stateError(document ?? text), missed: true };
}

const WEIGHT = { none: 0, reasoning: 1, text: 2, other: 3, tool: 4 };

export function weightier(a: Reading['output'], b: Reading['output']): Reading['output'] {
  return WEIGHT[b] > WEIGHT[a] ? b : a;
}
