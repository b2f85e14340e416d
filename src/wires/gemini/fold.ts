import { asObject, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { append, inOrder, overlay } from '../merge.ts';
import { choiceIndex } from '../reader.ts';
import type { Fold, ReaderOptions } from '../wire.ts';

export function* fold(options: ReaderOptions): Fold {
  const answer: JsonObject = {};
  const byIndex = new Map<number, { candidate: JsonObject; parts: JsonObject[] }>();
  for (let chunk = yield; chunk; chunk = yield) {
    const { candidates, ...head } = chunk;
    overlay(answer, head);
    for (const step of objectsOf(candidates)) {
      const { candidate, parts } = byIndex.getOrInsert(choiceIndex(step, options), { candidate: {}, parts: [] });
      const { content, citationMetadata, logprobsResult, ...latest } = step;
      overlay(candidate, latest);
      append(candidate, { citationMetadata, logprobsResult });
      const { parts: given, ...speaker } = asObject(content) ?? {};
      addParts(parts, objectsOf(given));
      if (content)
        candidate.content = overlay(asObject(candidate.content) ?? {}, { ...speaker, parts: given && parts });
    }
  }
  return byIndex.size === 0 ? answer : { candidates: inOrder(byIndex).map(({ candidate }) => candidate), ...answer };
}

/** A text that runs across events becomes one part, up to its signature. */
function addParts(parts: JsonObject[], given: JsonObject[]): void {
  const [first, ...rest] = given;
  const last = parts.at(-1);
  const isText = typeof last?.text === 'string' && typeof first?.text === 'string';
  if (isText && !last.thoughtSignature && !last.thought === !first.thought) append(last, first);
  else if (first && (!last || hasContent(first))) parts.push(first);
  for (const part of rest) parts.push(part);
}
