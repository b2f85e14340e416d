import { asObject, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { isCutShort } from '../arguments.ts';
import { isNormalStop, readFinish, type Finish } from '../finishes.ts';
import { hasThought, tokenText, weightier } from '../reader.ts';
import { errorIn } from '../stated-error.ts';
import { openAiUsage } from '../usage.ts';
import type { AnswerSummary, Reading } from '../wire.ts';

const OUTPUT_BY_KEY = new Map<string, Reading['output']>([
  ['tool_calls', 'tool'],
  ['function_call', 'tool'],
  ['reasoning', 'reasoning'],
  ['reasoning_content', 'reasoning'],
  ['reasoning_details', 'reasoning'],
  ['thinking_blocks', 'reasoning'],
  ['refusal', 'other'],
  ['audio', 'other'],
  ['images', 'other'],
]);

/** Keys that say whose words follow, and hold none themselves. */
const LABELS = new Set(['name', 'index', 'channel', 'token_id']);

type Content = Pick<Reading, 'output' | 'text' | 'thinks'>;

/** What a choice holds. `part` is its `delta` in a stream and its `message` in a whole answer. */
export function contentOf(choice: JsonObject, part: JsonObject | undefined): Content {
  let output: Reading['output'] = 'none';
  let thinks = false;
  const content = part ? part.content : choice.text;
  const pieces = objectsOf(content);
  let text = tokenText(content);
  // Some relays stream a whole answer as one event, with a `message` in place of the `delta`.
  let unfamiliar = !part && hasContent([choice.delta ?? null, { ...asObject(choice.message), role: null }], 5);
  unfamiliar ||= text === '' && pieces.length === 0 && hasContent(content);
  for (const key in part) {
    if (key === 'role' || key === 'content' || !hasContent(part[key])) continue;
    const known = OUTPUT_BY_KEY.get(key);
    if (known === 'reasoning' && Array.isArray(part[key]) && !hasThought({ content: part[key] })) thinks = true;
    else if (known) output = weightier(output, known);
    else unfamiliar ||= !LABELS.has(key);
  }
  // Mistral switches between a string and an array of parts within one stream.
  for (const piece of pieces) {
    if (piece.type === 'text') text += tokenText(piece.text);
    else if (piece.type === 'thinking' && !hasThought(piece)) thinks = true;
    else output = weightier(output, piece.type === 'thinking' ? 'reasoning' : 'other');
  }
  if (text !== '') output = weightier(output, 'text');
  return { output: output === 'none' && unfamiliar ? 'other' : output, text, thinks };
}

/** The function calls in a `delta` or `message`, in either form. */
export function callsOf(part: JsonObject | undefined): JsonObject[] {
  const legacy = asObject(part?.function_call);
  const calls = objectsOf(part?.tool_calls);
  return legacy && calls.length === 0 ? [{ function: legacy }] : calls;
}

function stoppedInsideCall(choice: JsonObject): boolean {
  const calls = isNormalStop(finishOf(choice)) ? callsOf(asObject(choice.message)) : [];
  return calls.some((call) => isCutShort(asObject(call.function)?.arguments));
}

/** OpenRouter and LiteLLM rewrite a reason that they do not know to `stop`, and keep the original beside it. */
export function finishOf(choice: JsonObject): Finish | undefined {
  if (!choice.finish_reason) return undefined;
  const native = choice.native_finish_reason ?? asObject(choice.provider_specific_fields)?.native_finish_reason;
  const finish = readFinish(choice.finish_reason, native);
  // A choice may have an error of its own, whatever its reason says.
  const stated = finish?.error || choice.error ? errorIn(choice) : undefined;
  return finish && stated ? { ...finish, error: stated } : finish;
}

export function usageOf(chunk: JsonObject): JsonObject | undefined {
  return asObject(chunk.usage) ?? asObject(asObject(chunk.x_groq)?.usage);
}

export function summarise(answer: JsonObject): AnswerSummary | undefined {
  const choices = objectsOf(answer.choices);
  const [first] = choices;
  if (!first) return undefined;
  const contents = choices.map((choice) => contentOf(choice, asObject(choice.message)));
  const finish = finishOf(first);
  return {
    text: contents[0]?.text ?? '',
    finishReason: finish?.reason,
    nativeFinishReason: finish?.native,
    blank: (finish?.kind ?? 'stop') === 'stop' && contents.every((content) => content.output === 'none'),
    stoppedInsideCall: choices.some(stoppedInsideCall),
    error: finish?.error,
    ...openAiUsage(usageOf(answer)),
  };
}
