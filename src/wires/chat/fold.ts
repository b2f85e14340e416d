import { asObject, asText, objectsOf, type JsonObject } from '../../json/value.ts';
import { append, inOrder, overlay } from '../merge.ts';
import { choiceIndex } from '../reader.ts';
import type { Fold, ReaderOptions } from '../wire.ts';
import { usageOf } from './answer.ts';

export function* fold(options: ReaderOptions): Fold {
  const answer: JsonObject = {};
  const byIndex = new Map<number, JsonObject>();
  for (let chunk = yield; chunk; chunk = yield) {
    const usage = usageOf(chunk);
    // A relay's own events, such as its bill, are no part of the answer.
    if (!chunk.choices && !usage) continue;
    const steps = objectsOf(chunk.choices);
    // `obfuscation` only pads a chunk.
    chunk.choices = chunk.type = chunk.obfuscation = undefined;
    chunk.usage = usage;
    overlay(answer, chunk);
    for (const step of steps) {
      const index = choiceIndex(step, options);
      const choice = byIndex.getOrInsert(index, {});
      const { delta, message, text, logprobs } = step;
      step.index = index;
      step.delta = step.message = step.text = step.logprobs = undefined;
      overlay(choice, step);
      // Some relays send the whole answer as one `message`. Perplexity sends both.
      const said = asObject(delta) ?? asObject(message);
      if (said) asParts(asObject(choice.message), said);
      append(choice, { message: said, text: said ? undefined : text, logprobs });
    }
  }
  const choices = inOrder(byIndex);
  for (const choice of choices) {
    const message = asObject(choice.message);
    for (const call of objectsOf(message?.tool_calls)) delete call.index;
    if (message) choice.message = { role: 'assistant', content: null, ...message };
  }
  return { ...answer, object: choices.some(({ message }) => message) ? 'chat.completion' : 'text_completion', choices };
}

/** Mistral switches between a string and a list of parts within one stream. Once it has, all content is parts. */
function asParts(message: JsonObject | undefined, delta: JsonObject): void {
  if (!message || !(Array.isArray(message.content) || Array.isArray(delta.content))) return;
  for (const holder of [message, delta]) {
    const text = asText(holder.content);
    if (text !== undefined) holder.content = [{ type: 'text', text }];
  }
}
