import type { ByteString } from '../../core/bytes.ts';
import type { StatedError } from '../../core/failure.ts';
import { asObject, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { openAiError } from '../error-bodies.ts';
import { BaseReader, choiceIndex, Choices, DONE, MARKER, NOTHING, PING, UNFAMILIAR, weightier } from '../reader.ts';
import { carriesError, errorIn, stateError } from '../stated-error.ts';
import { openAiUsage } from '../usage.ts';
import type { Reading, StreamEnd } from '../wire.ts';
import { contentOf, finishOf, usageOf } from './answer.ts';

const DELTA_TEXT = ['choices', 0, 'delta', 'content'];
const LEGACY_TEXT = ['choices', 0, 'text'];

export class ChatReader extends BaseReader {
  private readonly choices = new Choices();
  private legacy = false;
  /** The last event with a choice was the first finish, and held no output. */
  private finishStandsAlone = false;

  get hasFinish(): boolean {
    // Some providers ignore `n`, so their `[DONE]` settles how many choices there are.
    const allCame = this.endMarker || this.choices.count >= this.options.choices;
    return allCame && this.choices.allFinished;
  }

  ending({ error, raised, heldMarker, notice, nameErrors }: StreamEnd): ByteString {
    if (this.endMarker && heldMarker === undefined) return '';
    let bytes = '';
    if (error) {
      // `error` comes first in the object: go-openai knows an error by the start of the line.
      const chunk = { error: openAiError(error) };
      if (!raised) bytes += writeEvent(chunk);
      if (nameErrors) bytes += writeEvent(chunk, 'error');
      if (notice !== undefined) {
        const content = this.legacy ? { text: notice } : { delta: { content: notice } };
        bytes += writeEvent({ ...chunk, choices: [{ index: 0, ...content, finish_reason: null }] });
      }
    }
    return bytes + (heldMarker ?? `data: ${DONE}\n\n`);
  }

  protected override readDone(): Reading {
    this.endMarker = true;
    return MARKER;
  }

  protected readData(chunk: JsonObject, { event }: SseFields): Reading {
    const usage = usageOf(chunk);
    if (usage) this.noteUsage(openAiUsage(usage));

    const hadFinish = this.hasFinish;
    const choices = objectsOf(chunk.choices);
    let output: Reading['output'] = 'none';
    let text = '';
    let finishes = false;
    let failed: StatedError | undefined;
    for (const choice of choices) {
      const index = choiceIndex(choice, this.options);
      const content = contentOf(choice, asObject(choice.delta));
      const finish = finishOf(choice);
      const failure = finish?.error;
      failed ??= failure && (errorIn(choice) ?? failure);
      finishes ||= finish !== undefined;
      this.legacy ||= typeof choice.text === 'string' && choice.delta === undefined;
      this.choices.note(index, finish !== undefined && !failure);
      if (index === 0) {
        this.finish = finish ?? this.finish;
        text += content.text;
      }
      output = weightier(output, index > 0 && content.output === 'text' ? 'other' : content.output);
    }

    const error = errorIn(chunk) ?? failed ?? (event === 'error' ? stateError(chunk) : undefined);
    if (error) return { output, text, error, missed: !carriesError(chunk) };
    // Some upstreams finish after each tool call, or after reasoning, and then go on.
    if (output !== 'none') this.finishStandsAlone = false;
    else if (hadFinish) this.closing ||= this.finishStandsAlone && usage !== undefined;
    else if (this.hasFinish) {
      this.finishStandsAlone = true;
      this.closing = this.lastOutput === 'text';
    }

    const [choice] = choices;
    if (!choice) return readChoiceless(chunk, event, usage !== undefined);
    if (output === 'none' || finishes || choices.length > 1 || choiceIndex(choice, this.options) > 0)
      return { output, text, finishes };
    return { output, text, plain: plainPath(choice, text) };
  }
}

function readChoiceless(chunk: JsonObject, event: string | undefined, hasUsage: boolean): Reading {
  if (hasUsage) return { output: 'none', text: '', role: 'usage' };
  if (event === 'ping' || chunk.type === 'ping' || !hasContent(chunk)) return PING;
  return 'choices' in chunk ? NOTHING : UNFAMILIAR;
}

function plainPath(choice: JsonObject, text: string): Reading['plain'] {
  const delta = asObject(choice.delta);
  // Both come in lists of any length, so their events seldom share a shape.
  if (Array.isArray(delta?.content) || hasContent(choice.logprobs)) return undefined;
  if (text === '') return [];
  return delta ? DELTA_TEXT : LEGACY_TEXT;
}
