import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { weightier } from '../reader.ts';
import type { AnswerSummary, Reading } from '../wire.ts';

const TEXT_KEYS = new Set(['text', 'thought', 'thoughtSignature']);

export function partsOf(candidate: JsonObject): JsonObject[] {
  return objectsOf(asObject(candidate.content)?.parts);
}

export function contentOf(candidate: JsonObject): Pick<Reading, 'output' | 'text'> {
  let output: Reading['output'] = 'none';
  let text = '';
  for (const part of partsOf(candidate)) {
    const words = asText(part.text);
    if (words !== undefined) {
      if (part.thought !== true) text += words;
      output = weightier(output, part.thought === true ? 'reasoning' : 'text');
    }
    for (const key in part) {
      if (TEXT_KEYS.has(key) || !hasContent(part[key])) continue;
      output = weightier(output, key === 'functionCall' ? 'tool' : 'other');
    }
  }
  return { output, text };
}

export function finishOf(candidate: JsonObject): string | undefined {
  const reason = asText(candidate.finishReason);
  return reason === 'FINISH_REASON_UNSPECIFIED' ? undefined : reason;
}

export function blockReasonOf(answer: JsonObject): string | undefined {
  return asText(asObject(answer.promptFeedback)?.blockReason);
}

export function summarise(answer: JsonObject): AnswerSummary | undefined {
  const candidates = objectsOf(answer.candidates);
  const [first] = candidates;
  const finishReason = first ? finishOf(first) : blockReasonOf(answer);
  if (!first && finishReason === undefined) return undefined;
  const contents = candidates.map(contentOf);
  const usage = asObject(answer.usageMetadata);
  return {
    text: contents[0]?.text ?? '',
    finishReason,
    blank: finishReason === 'STOP' && contents.every((content) => content.output === 'none'),
    inputTokens: asCount(usage?.promptTokenCount),
    outputTokens: asCount(usage?.candidatesTokenCount),
  };
}
