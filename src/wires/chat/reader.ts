import type { ByteString } from '../../core/bytes.ts';
import type { StatedError } from '../../core/failure.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import type { ArgumentPiece } from '../arguments.ts';
import { openAiError } from '../error-bodies.ts';
import { isNormalStop } from '../finishes.ts';
import { BaseReader, choiceIndex, Choices, DONE, MARKER, NOTHING, PING, readUnfamiliar, weightier } from '../reader.ts';
import { carriesError, errorIn, stateError } from '../stated-error.ts';
import { openAiUsage } from '../usage.ts';
import type { Reading, StreamEnd } from '../wire.ts';
import { callsOf, contentOf, finishOf, usageOf } from './answer.ts';

const DELTA_TEXT = ['choices', 0, 'delta', 'content'];
const LEGACY_TEXT = ['choices', 0, 'text'];
const REASONING = ['choices', 0, 'delta', 'reasoning'];
const REASONING_CONTENT = ['choices', 0, 'delta', 'reasoning_content'];
const ARGUMENTS = ['choices', 0, 'delta', 'tool_calls', 0, 'function', 'arguments'];
const LEGACY_ARGUMENTS = ['choices', 0, 'delta', 'function_call', 'arguments'];
const CALLS_PER_CHOICE = 2 ** 32;

export class ChatReader extends BaseReader {
  override readonly mayEndUnmarked = true;
  private readonly choices = new Choices();
  private legacy = false;
  /** Some choice after the first met a limit or a filter, which may be why a call is unfinished. */
  private otherStoppedShort = false;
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

  protected override get hasOpenCall(): boolean {
    return super.hasOpenCall && !this.otherStoppedShort;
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
    let thinks: boolean | undefined;
    let calls: ArgumentPiece[] | undefined;
    let failed: StatedError | undefined;
    for (const choice of choices) {
      const index = choiceIndex(choice, this.options);
      const content = contentOf(choice, asObject(choice.delta));
      const finish = finishOf(choice);
      const failure = finish?.error;
      failed ??= failure;
      finishes ||= finish !== undefined;
      this.legacy ||= typeof choice.text === 'string' && choice.delta === undefined;
      this.choices.note(index, finish !== undefined && !failure);
      thinks ||= content.thinks;
      if (content.output === 'tool') addPieces((calls ??= []), choice, index);
      if (index === 0) {
        this.finish = finish ?? this.finish;
        text += content.text;
      } else if (finish) this.otherStoppedShort ||= !isNormalStop(finish);
      output = weightier(output, index > 0 && content.output === 'text' ? 'other' : content.output);
    }

    const error = errorIn(chunk) ?? failed ?? (event === 'error' ? stateError(chunk) : undefined);
    if (error) return { output, text, error, missed: !carriesError(chunk) };
    // Some upstreams finish after each tool call, or after reasoning, and then go on.
    if (output !== 'none') this.finishStandsAlone = false;
    else if (hadFinish) this.closing ||= this.finishStandsAlone && usage !== undefined;
    else if (this.hasFinish) {
      this.finishStandsAlone = true;
      this.closing = this.lastOutput === 'text' || this.stoppedInsideCall;
    }

    const [choice] = choices;
    if (!choice) return readChoiceless(chunk, event, usage !== undefined);
    const delta = asObject(choice.delta);
    const piece = calls?.length
      ? calls.map((call) => call.text).join('')
      : output === 'reasoning'
        ? reasoningOf(delta)
        : undefined;
    const isPlain = output !== 'none' && !finishes && choices.length === 1 && choiceIndex(choice, this.options) === 0;
    const plain = isPlain ? plainPath(choice, text, piece, calls) : undefined;
    return { output, text, piece, calls, finishes, thinks, plain };
  }
}

function addPieces(pieces: ArgumentPiece[], choice: JsonObject, index: number): void {
  for (const call of callsOf(asObject(choice.delta ?? choice.message))) {
    const called = asObject(call.function);
    const key = index * CALLS_PER_CHOICE + (asCount(call.index) ?? 0);
    const part = asText(call.id) || asText(called?.name) ? 'named' : 'more';
    if (typeof called?.arguments === 'string' || part === 'named')
      pieces.push({ key, text: asText(called?.arguments) ?? '', part });
  }
}

function reasoningOf(delta: JsonObject | undefined): string | undefined {
  return asText(delta?.reasoning_content) ?? asText(delta?.reasoning);
}

function readChoiceless(chunk: JsonObject, event: string | undefined, hasUsage: boolean): Reading {
  if (hasUsage) return { output: 'none', text: '', role: 'usage' };
  if (event === 'ping' || chunk.type === 'ping' || !hasContent(chunk)) return PING;
  return 'choices' in chunk ? NOTHING : readUnfamiliar(chunk, event);
}

function plainPath(
  choice: JsonObject,
  text: string,
  piece: string | undefined,
  calls: Reading['calls'],
): Reading['plain'] {
  const delta = asObject(choice.delta);
  const content = delta ? delta.content : choice.text;
  // Lists of parts or log probabilities come in any length, so their events seldom share a shape.
  if (typeof (content ?? '') !== 'string' || hasContent(choice.logprobs)) return undefined;
  if (piece === undefined) return text === '' ? [] : delta ? DELTA_TEXT : LEGACY_TEXT;
  if (!calls) return asText(delta?.reasoning_content) ? REASONING_CONTENT : REASONING;
  if (piece === '' || text !== '' || calls.length > 1 || !delta) return undefined;
  return hasContent(delta.tool_calls) ? ARGUMENTS : LEGACY_ARGUMENTS;
}
