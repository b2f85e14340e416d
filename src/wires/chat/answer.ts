import { asCount, asObject, objectsOf, type JsonObject } from '../../core/json.ts';
import type { AnswerSummary } from '../wire.ts';
import { contentOf, failedFinish, finishOf, usageOf } from './content.ts';

export function summarise(answer: JsonObject): AnswerSummary | undefined {
  const choices = objectsOf(answer.choices);
  const [first] = choices;
  if (!first) return undefined;
  const contents = choices.map((choice) => contentOf(choice, asObject(choice.message)));
  const finishReason = finishOf(first);
  const usage = usageOf(answer);
  return {
    id: undefined,
    text: contents[0]?.text ?? '',
    finishReason,
    blank: (finishReason ?? 'stop') === 'stop' && contents.every((content) => content.output === 'none'),
    error: failedFinish(finishReason),
    inputTokens: asCount(usage?.prompt_tokens),
    outputTokens: asCount(usage?.completion_tokens),
  };
}
