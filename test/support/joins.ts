import { WIRES } from '../../src/wires/index.ts';
import { underNewIds } from './one-message.ts';
import { SCRIPTS } from './scripts.ts';
import { CLOSE, streams } from './upstream.ts';

// An answer that reasons, speaks and calls a tool, cut in its text and then given again with other reasoning.

export const SPOKEN = 'Rivers carry silt to the sea. 河流带走泥沙 🌊 Let me look up how much.';
const CUT_AFTER = 'the ';
const REPEAT = SPOKEN.slice('Rivers '.length);

const BUILDERS = {
  chat(answer, thought, text) {
    const call = { id: 'call_1', type: 'function', function: { name: 'look_up', arguments: '{"q":"silt"}' } };
    const message = { role: 'assistant', reasoning_content: thought, content: text, tool_calls: [call] };
    return { ...answer, choices: [{ index: 0, message, finish_reason: 'tool_calls' }] };
  },
  responses(answer, thought) {
    const reasoning = { id: 'rs_1', type: 'reasoning', summary: [{ type: 'summary_text', text: thought }] };
    const call = { id: 'fc_1', type: 'function_call', call_id: 'c1', name: 'look_up', arguments: '{"q":"silt"}' };
    return { ...answer, output: [reasoning, ...answer.output, call] };
  },
  messages(answer, thinking) {
    const call = { type: 'tool_use', id: 'toolu_1', name: 'look_up', input: { q: 'silt' } };
    const content = [{ type: 'thinking', thinking, signature: 'c2ln' }, ...answer.content, call];
    return { ...answer, content, stop_reason: 'tool_use' };
  },
  gemini(answer, thought, text) {
    const parts = [
      { text: thought, thought: true },
      { text },
      { functionCall: { name: 'look_up', args: { q: 'silt' } } },
    ];
    return {
      ...answer,
      responseId: 'r1',
      candidates: [{ ...answer.candidates[0], content: { role: 'model', parts } }],
    };
  },
};

export const richAnswer = (name, thought = 'Hm.', text = SPOKEN) =>
  BUILDERS[name](SCRIPTS[name].answer(text), thought, text);

/** As UTF-8 strings, a word to a delta. */
export function eventsOf(name, answer) {
  const events = [...WIRES[name].generation.render(answer, (text) => text.split(/(?<= )/))];
  return events.map((event) => Buffer.from(event, 'latin1').toString());
}

/** The events of the rich answer, up to the first that holds `mark`. */
export function eventsUpTo(name, mark) {
  const events = eventsOf(name, richAnswer(name));
  return events.slice(0, events.findIndex((event) => event.includes(mark)) + 1);
}

export const secondThoughts = (name, text) => underNewIds(eventsOf(name, richAnswer(name, 'Second thoughts.', text)));

/** Two scripts which, joined, give the same message as `richAnswer`. */
export const cutThenRest = (name) => [
  streams(eventsUpTo(name, `"${CUT_AFTER}"`), CLOSE),
  streams(secondThoughts(name, REPEAT)),
];
