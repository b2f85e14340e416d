import { asCount, asObject, asText, objectsOf, parseJson, type JsonObject } from '../../json/value.ts';
import { append, inOrder, overlay } from '../merge.ts';
import type { Fold } from '../wire.ts';

export function* fold(): Fold {
  const answer: JsonObject = {};
  const usage: JsonObject = {};
  const blocks = new Map<number, JsonObject>();
  for (let event = yield; event; event = yield) {
    const { type, index, message, content_block, delta, ...more } = event;
    const place = asCount(index) ?? 0;
    if (type === 'message_start') {
      overlay(answer, asObject(message));
      overlay(usage, asObject(answer.usage));
    } else if (type === 'message_delta') {
      overlay(answer, { ...asObject(delta), context_management: more.context_management });
      overlay(usage, asObject(more.usage));
    } else if (type === 'content_block_start') {
      // A second start would take the place of what the first block holds.
      if (blocks.has(place)) return undefined;
      blocks.set(place, asObject(content_block) ?? {});
    } else if (type === 'content_block_delta') {
      const block = blocks.get(place);
      if (!block) return undefined;
      const { citation, ...piece } = asObject(delta) ?? {};
      append(block, { ...piece, type: undefined, citations: citation ? [citation] : undefined });
    }
  }
  const content = objectsOf(answer.content);
  for (const { partial_json, ...block } of inOrder(blocks)) {
    const written = asText(partial_json);
    const input = written === undefined ? block.input : parseJson(written);
    // The token limit can fall inside a tool's input, and `stop_reason` then tells the client so.
    if (written !== undefined && input === undefined && answer.stop_reason !== 'max_tokens') return undefined;
    content.push({ ...block, input: input ?? block.input });
  }
  return { ...answer, content, usage };
}
