import { encodeUtf8, type ByteString } from '../../core/bytes.ts';
import type { StatedError } from '../../core/failure.ts';
import { asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { geminiErrorBody } from '../error-bodies.ts';
import { BaseReader, choiceIndex, Choices, FINISH, NOTHING, readUnfamiliar, weightier } from '../reader.ts';
import { errorIn } from '../stated-error.ts';
import { geminiUsage } from '../usage.ts';
import type { Reading, StreamEnd } from '../wire.ts';
import { blockOf, contentOf, finishOf, partsOf } from './answer.ts';

const TEXT = ['candidates', 0, 'content', 'parts', 0, 'text'];

export class GeminiReader extends BaseReader {
  override readonly mayEndUnmarked = true;
  private readonly candidates = new Choices();
  private blocked = false;
  /** Vertex can send a call's arguments in parts, and marks all but the last. */
  private callWillContinue = false;

  get hasFinish(): boolean {
    const allCame = this.candidates.count >= this.options.choices;
    return this.blocked || (allCame && this.candidates.allFinished);
  }

  /** Newer SDKs raise on the framed error; older ones only on a bare copy with exactly one newline after it. */
  ending({ error, raised }: StreamEnd): ByteString {
    if (!error) return '';
    // 502 is not among Google's statuses; callers know 503 as the one to retry.
    const body = geminiErrorBody(error.status === 502 ? { ...error, status: 503 } : error);
    return `${raised ? '' : writeEvent(body, undefined, '\r\n')}${encodeUtf8(JSON.stringify(body))}\n`;
  }

  /** `endMarker` only repeats the finish on this wire, and more may follow that. */
  protected override get hasMarker(): boolean {
    return this.sawDone;
  }

  protected override get hasOpenCall(): boolean {
    return this.callWillContinue;
  }

  protected readData(chunk: JsonObject, { event }: SseFields): Reading {
    const error = errorIn(chunk);
    if (error) return { output: 'none', text: '', error, missed: typeof asObject(chunk.error)?.code !== 'number' };
    const usage = asObject(chunk.usageMetadata);
    if (usage) this.noteUsage(geminiUsage(usage));

    const candidates = objectsOf(chunk.candidates);
    let output: Reading['output'] = 'none';
    let text = '';
    let finishes = false;
    let thinks: boolean | undefined;
    let failed: StatedError | undefined;
    for (const candidate of candidates) {
      const index = choiceIndex(candidate, this.options);
      const content = contentOf(candidate);
      const finish = finishOf(candidate);
      failed ??= finish?.error;
      finishes ||= finish !== undefined && !finish.error;
      this.candidates.note(index, finish !== undefined && !finish.error);
      thinks ||= content.thinks;
      if (index === 0) {
        if (content.output === 'tool' || this.callWillContinue) this.followCall(candidate);
        this.finish = finish ?? this.finish;
        text += content.text;
      }
      output = weightier(output, index > 0 && content.output === 'text' ? 'other' : content.output);
    }
    const block = blockOf(chunk);
    if (block) {
      this.blocked = finishes = true;
      this.finish = block;
    }
    this.endMarker = this.hasFinish && (finishes || (this.endMarker && output === 'none'));
    if (failed) return { output, text, error: failed, missed: true };

    const [first] = candidates;
    if (!first && finishes) return FINISH;
    if (!first)
      return usage || chunk.promptFeedback || chunk.candidates || !hasContent(chunk)
        ? NOTHING
        : readUnfamiliar(chunk, event);
    const [part, another] = partsOf(first);
    const words = another ? undefined : asText(part?.text);
    const piece = output === 'reasoning' ? words : undefined;
    const isPlain =
      output !== 'none' && !finishes && !another && candidates.length === 1 && choiceIndex(first, this.options) === 0;
    const path = text === '' && piece === undefined ? [] : words === undefined ? undefined : TEXT;
    return { output, text, piece, finishes, thinks, plain: isPlain ? path : undefined };
  }

  private followCall(candidate: JsonObject): void {
    const call = asObject(partsOf(candidate).findLast((part) => part.functionCall)?.functionCall);
    if (call) this.callWillContinue = call.willContinue === true;
  }
}
