// What upstreams send before any output, besides their wire's own opening.
import { THOUGHTS } from './calls.ts';
import { chunk, data, named } from './judging.ts';
import { SCRIPTS } from './scripts.ts';

const { chat, gemini, messages, responses } = SCRIPTS;

export const reasoningItem = (step, more = {}) =>
  named({
    type: `response.output_item.${step}`,
    output_index: 0,
    item: { id: 'rs_1', type: 'reasoning', summary: [], ...more },
  });
export const thinkingBlock = (content_block) => named({ type: 'content_block_start', index: 0, content_block });
export const EMPTY_THOUGHTS = [
  ['a reasoning item', responses, [reasoningItem('added', { encrypted_content: 'c2ln' })]],
  ['a closed reasoning item', responses, [reasoningItem('added'), reasoningItem('done')]],
  [
    'a summary part',
    responses,
    [named({ type: 'response.reasoning_summary_part.added', part: { type: 'summary_text', text: '' } })],
  ],
  [
    'a thinking block',
    messages,
    [thinkingBlock({ type: 'thinking', thinking: '', signature: '' }), THOUGHTS.messages('')],
  ],
  ['a thought', gemini, [THOUGHTS.gemini('')]],
  [
    'reasoning details',
    chat,
    [chunk({ reasoning_details: [{ type: 'reasoning.text', text: '', format: 'x', index: 0 }] })],
  ],
  ["LiteLLM's thinking blocks", chat, [chunk({ thinking_blocks: [{ type: 'thinking', thinking: '' }] })]],
  [
    "Mistral's thinking part",
    chat,
    [chunk({ content: [{ type: 'thinking', thinking: [{ type: 'text', text: '' }] }] })],
  ],
];
export const NOTICES = [
  named({ type: 'codex.rate_limits', rate_limits: { limit_reached: true } }),
  named({ type: 'codex.response.metadata', headers: { a: 'b' } }),
  named({ type: 'response.metadata', metadata: { a: 'b' } }),
  named({ type: 'responsesapi.websocket_timing', ms: 1 }),
  `event: quota\n${data({ left: 5 })}`,
  data({ rate_limits: { left: 5 } }),
  data({ type: 'heartbeat' }),
  'data: : OPENROUTER PROCESSING\n\n',
  'data: keep-alive\n\n',
  'event: heartbeat\ndata: 1\n\n',
];
