import { asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { readFinish, type Finish } from '../finishes.ts';
import { readText, weightier } from '../reader.ts';
import { geminiUsage } from '../usage.ts';
import type { AnswerSummary, Reading } from '../wire.ts';

const TEXT_KEYS = new Set(['text', 'thought', 'thoughtSignature']);

export function partsOf(candidate: JsonObject): JsonObject[] {
  return objectsOf(asObject(candidate.content)?.parts);
}

export function contentOf(candidate: JsonObject): Pick<Reading, 'output' | 'text' | 'thinks'> {
  const parts = partsOf(candidate);
  const unread = parts.length === 0 && hasContent(asObject(candidate.content)?.parts ?? asText(candidate.content));
  let output: Reading['output'] = unread ? 'other' : 'none';
  let text = '';
  let thinks = false;
  for (const part of parts) {
    const words = readText(part.text);
    thinks ||= part.thought === true;
    if (part.thought !== true) text += words.text;
    output = weightier(output, part.thought === true && words.output === 'text' ? 'reasoning' : words.output);
    for (const key in part) {
      if (TEXT_KEYS.has(key) || !hasContent(part[key])) continue;
      output = weightier(output, key === 'functionCall' ? 'tool' : 'other');
    }
  }
  return { output, text, thinks };
}

export function finishOf(candidate: JsonObject): Finish | undefined {
  return readFinish(candidate.finishReason);
}

/** A refused prompt is final, whatever the reason. */
export function blockOf(answer: JsonObject): Finish | undefined {
  const reason = asText(asObject(answer.promptFeedback)?.blockReason);
  return reason === undefined ? undefined : { reason, kind: 'other', error: undefined };
}

export function summarise(answer: JsonObject): AnswerSummary | undefined {
  const candidates = objectsOf(answer.candidates);
  const [first] = candidates;
  const finish = first ? finishOf(first) : blockOf(answer);
  if (!first && !finish) return undefined;
  const contents = candidates.map(contentOf);
  return {
    text: contents[0]?.text ?? '',
    finishReason: finish?.reason,
    error: finish?.error,
    blank: finish?.kind === 'stop' && contents.every((content) => content.output === 'none'),
    ...geminiUsage(answer.usageMetadata),
  };
}
