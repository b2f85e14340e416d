import type { Reading } from '../wires/wire.ts';
import { isAscii } from '../core/bytes.ts';
import type { Advice, CutReport } from '../core/record.ts';
import type { Call } from '../wires/call.ts';

const BYTES_PER_TOKEN = 4;
const ASK_FROM = 0.3;
const KEEP_ABOVE = 0.8;

/** How far an answer has come. It measures the text without keeping it. */
export class Progress {
  /** Code points. */
  chars = 0;
  /** As UTF-8. */
  bytes = 0;
  lastOutput: Reading['output'] = 'none';
  /** Nothing but text and reasoning has come. */
  plainText = true;

  get tokens(): number {
    return this.bytes / BYTES_PER_TOKEN;
  }

  /** From 0 to 1. */
  shareOf(expected: Expectation): number {
    return Math.min(1, this.tokens / expected.tokens);
  }

  report(expected: Expectation): CutReport {
    const progress = this.shareOf(expected);
    const useless = expected.structured || this.lastOutput === 'tool';
    let advice: Advice = 'ask';
    if (useless || progress < ASK_FROM) advice = 'retry';
    else if (progress > KEEP_ABOVE && expected.stated) advice = 'keep';
    return { received_chars: this.chars, progress: Math.round(progress * 1000) / 1000, advice };
  }

  /** A surrogate pair counts the same whole or split across events. */
  add(text: string): void {
    let chars = text.length;
    let bytes = chars;
    const isLongAscii = chars > 64 && isAscii(text);
    for (let index = 0; !isLongAscii && index < text.length; index++) {
      const unit = text.charCodeAt(index);
      if (unit < 0x80) continue;
      const isSurrogate = unit >= 0xd800 && unit <= 0xdfff;
      bytes += unit < 0x800 || isSurrogate ? 1 : 2;
      if (isSurrogate && unit >= 0xdc00) chars--;
    }
    this.chars += chars;
    this.bytes += bytes;
  }
}

/** How long an answer should be. It is read from the request while the body is still at hand. */
export interface Expectation {
  tokens: number;
  /** The figure came from the client, by header or token limit, and is not just our default. */
  stated: boolean;
  structured: boolean;
}

export function expectationOf({ wire, body }: Call, fromHeader: number | undefined, usual: number): Expectation {
  const requests = wire.generation?.requests;
  const limit = (body && requests?.tokenLimit(body)) || Infinity;
  return {
    tokens: fromHeader ?? Math.min(limit, usual),
    stated: fromHeader !== undefined || limit <= usual,
    structured: (body && requests?.isStructured(body)) ?? false,
  };
}
