import type { StatedError } from '../../core/failure.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { weightier } from '../reader.ts';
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

/** Some relays write a missing reason as the text "null". */
export function finishOf(choice: JsonObject): string | undefined {
  return choice.finish_reason === 'null' ? undefined : asText(choice.finish_reason);
}

/** Some providers report a failure as a finish reason, which SDKs take for success. */
export function failedFinish(reason: string | undefined): StatedError | undefined {
  if (reason !== 'error' && reason !== 'insufficient_system_resource') return undefined;
  const message = `the upstream ended the answer with finish_reason "${reason}"`;
  return { type: 'upstream_error', code: 'upstream_failed', message, status: 502, fields: undefined };
}

export function usageOf(chunk: JsonObject): JsonObject | undefined {
  return asObject(chunk.usage) ?? asObject(asObject(chunk.x_groq)?.usage);
}

export function summarise(answer: JsonObject): AnswerSummary | undefined {
  const choices = objectsOf(answer.choices);
  const [first] = choices;
  if (!first) return undefined;
  const contents = choices.map((choice) => contentOf(choice, asObject(choice.message)));
  const finishReason = finishOf(first);
  const usage = usageOf(answer);
  return {
    text: contents[0]?.text ?? '',
    finishReason,
    blank: (finishReason ?? 'stop') === 'stop' && contents.every((content) => content.output === 'none'),
    error: failedFinish(finishReason),
    inputTokens: asCount(usage?.prompt_tokens),
    outputTokens: asCount(usage?.completion_tokens),
  };
}
