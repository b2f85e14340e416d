import { chunk, data, named } from './judging.ts';
import { SCRIPTS } from './scripts.ts';

// One tool call on each wire that streams arguments as text: `open`, a `piece` at a time, then `stop`.
// `stop` takes all the arguments, which Responses repeats, and whether the stop is for length.

export const callChunk = (call, finish = null) => chunk({ tool_calls: [call] }, finish);
const item = (args, status) => ({
  id: 'fc_1',
  type: 'function_call',
  call_id: 'c1',
  name: 'f',
  arguments: args,
  status,
});
const place = { item_id: 'fc_1', output_index: 0 };

export const CALLS = {
  chat: {
    open: [
      ...SCRIPTS.chat.preamble,
      callChunk({ index: 0, id: 'c1', type: 'function', function: { name: 'f', arguments: '' } }),
    ],
    piece: (text) => callChunk({ index: 0, function: { arguments: text } }),
    stop: (_all, forLength = false) => [chunk({}, forLength ? 'length' : 'tool_calls')],
  },
  responses: {
    open: [
      SCRIPTS.responses.preamble[0],
      named({ type: 'response.output_item.added', output_index: 0, item: item('', 'in_progress') }),
    ],
    piece: (delta) => named({ type: 'response.function_call_arguments.delta', ...place, delta }),
    stop(all, forLength = false) {
      const status = forLength ? 'incomplete' : 'completed';
      const incomplete_details = forLength ? { reason: 'max_output_tokens' } : null;
      const response = { ...SCRIPTS.responses.answer(''), status, incomplete_details, output: [item(all, status)] };
      return [
        named({ type: 'response.function_call_arguments.done', ...place, arguments: all }),
        named({ type: 'response.output_item.done', output_index: 0, item: item(all, status) }),
        named({ type: `response.${status}`, response }),
      ];
    },
  },
  messages: {
    open: [
      SCRIPTS.messages.preamble[0],
      named({
        type: 'content_block_start',
        index: 0,
        content_block: { type: 'tool_use', id: 't1', name: 'f', input: {} },
      }),
    ],
    piece: (partial_json) =>
      named({ type: 'content_block_delta', index: 0, delta: { type: 'input_json_delta', partial_json } }),
    stop: (_all, forLength = false) => [
      named({ type: 'content_block_stop', index: 0 }),
      named({
        type: 'message_delta',
        delta: { stop_reason: forLength ? 'max_tokens' : 'tool_use' },
        usage: { output_tokens: 7 },
      }),
    ],
  },
};

export const frame = (parts, finishReason) =>
  data({ candidates: [{ content: { role: 'model', parts }, finishReason }] });

/** A delta of reasoning. */
export const THOUGHTS = {
  chat: (reasoning_content) => chunk({ reasoning_content }),
  responses: (delta) =>
    named({ type: 'response.reasoning_summary_text.delta', output_index: 0, summary_index: 0, delta }),
  messages: (thinking) => named({ type: 'content_block_delta', index: 0, delta: { type: 'thinking_delta', thinking } }),
  gemini: (text) => frame([{ text, thought: true }]),
};
