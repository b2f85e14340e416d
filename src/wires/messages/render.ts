import type { ByteString } from '../../core/bytes.ts';
import { asObject, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { deltasOf, type Split } from '../wire.ts';

type Event = JsonObject & { type: string };

export function render(answer: JsonObject, split?: Split): Iterable<ByteString> {
  const { content, stop_sequence, stop_details, container, context_management } = answer;
  // A whole answer needs no stop reason, but a stream without one is a cut.
  const last = objectsOf(content).at(-1);
  const stop_reason = answer.stop_reason || (last ? (last.type === 'tool_use' ? 'tool_use' : 'end_turn') : null);
  // The SDKs write into `usage` without looking whether it is there.
  const usage = asObject(answer.usage) ?? {};
  const message = {
    ...answer,
    content: [],
    stop_reason: null,
    stop_sequence: null,
    stop_details: undefined,
    // Some clients add this count to the final one.
    usage: usage.output_tokens === undefined ? usage : { ...usage, output_tokens: 0 },
  };
  const events: Event[] = [
    { type: 'message_start', message },
    ...objectsOf(content).flatMap((block, index) => blockEvents(block, index, split)),
    {
      type: 'message_delta',
      delta: { stop_reason, stop_sequence, stop_details, container },
      usage,
      context_management,
    },
    { type: 'message_stop' },
  ];
  return events.values().map((event) => writeEvent(event, event.type));
}

function blockEvents(block: JsonObject, index: number, split: Split | undefined): Event[] {
  const { emptied, deltas } = takeApart(block, split);
  return [
    { type: 'content_block_start', index, content_block: { ...block, ...emptied } },
    ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
    { type: 'content_block_stop', index },
  ];
}

/** The fields that start empty, and the deltas that fill them. Any other kind of block goes whole in its start. */
function takeApart(block: JsonObject, split: Split | undefined): { emptied?: JsonObject; deltas: JsonObject[] } {
  switch (block.type) {
    case 'text':
      return {
        emptied: { text: '', citations: Array.isArray(block.citations) ? [] : block.citations },
        deltas: [
          ...objectsOf(block.citations).map((citation) => ({ type: 'citations_delta', citation })),
          ...deltasOf(block.text, split).map((text) => ({ type: 'text_delta', text })),
        ],
      };
    case 'thinking':
      return {
        emptied: { thinking: '', signature: typeof block.signature === 'string' ? '' : block.signature },
        deltas: [
          ...deltasOf(block.thinking, split).map((thinking) => ({ type: 'thinking_delta', thinking })),
          ...deltasOf(block.signature, undefined).map((signature) => ({ type: 'signature_delta', signature })),
        ],
      };
    case 'tool_use':
    case 'server_tool_use':
    case 'mcp_tool_use':
      return {
        emptied: { input: {} },
        deltas: [{ type: 'input_json_delta', partial_json: JSON.stringify(block.input ?? {}) }],
      };
    default:
      return { deltas: [] };
  }
}
