import { asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { readFinish, type Finish } from '../finishes.ts';
import { weightier } from '../reader.ts';
import { openAiUsage } from '../usage.ts';
import type { AnswerSummary, Reading } from '../wire.ts';

const OUTPUT_BY_KEY = new Map<string, Reading['output']>([
  ['tool_calls', 'tool'],
  ['function_call', 'tool'],
  ['reasoning', 'reasoning'],
  ['reasoning_content', 'reasoning'],
  ['reasoning_details', 'reasoning'],
  ['refusal', 'other'],
  ['audio', 'other'],
  ['images', 'other'],
]);

/** What a choice holds. `part` is its `delta` in a stream and its `message` in a whole answer. */
export function contentOf(choice: JsonObject, part: JsonObject | undefined): Pick<Reading, 'output' | 'text'> {
  let output: Reading['output'] = 'none';
  // Some relays stream a whole answer as one event, with a `message` in place of the `delta`.
  let unfamiliar = !part && hasContent({ ...asObject(choice.message), role: null });
  let text = asText(part ? part.content : choice.text) ?? '';
  for (const key in part) {
    if (key === 'role' || key === 'content' || !hasContent(part[key])) continue;
    const known = OUTPUT_BY_KEY.get(key);
    if (known) output = weightier(output, known);
    else unfamiliar = true;
  }
  // Mistral switches between a string and an array of parts within one stream.
  for (const piece of objectsOf(part?.content)) {
    if (piece.type === 'text') text += asText(piece.text) ?? '';
    else output = weightier(output, piece.type === 'thinking' ? 'reasoning' : 'other');
  }
  if (text !== '') output = weightier(output, 'text');
  return { output: output === 'none' && unfamiliar ? 'other' : output, text };
}

/** OpenRouter and LiteLLM rewrite a reason that they do not know to `stop`, and keep the original beside it. */
export function finishOf(choice: JsonObject): Finish | undefined {
  if (!choice.finish_reason) return undefined;
  const native = choice.native_finish_reason ?? asObject(choice.provider_specific_fields)?.native_finish_reason;
  return readFinish(choice.finish_reason, native);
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
    blank: (finish?.kind ?? 'stop') === 'stop' && contents.every((content) => content.output === 'none'),
    error: finish?.error,
    ...openAiUsage(usageOf(answer)),
  };
}
