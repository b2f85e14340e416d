// Whole answers on each wire, in every odd form that upstreams are known to give them.
import { THOUGHTS } from '../support/calls.ts';
import { data, named } from '../support/judging.ts';
import { EMPTY_THOUGHTS } from '../support/preambles.ts';
import { SCRIPTS } from '../support/scripts.ts';

/** One event. `inCall` says that a tool call's arguments are unfinished once it has come. */
const event = (bytes, { output = false, finishes = false, inCall = false } = {}) => ({
  bytes,
  output,
  finishes,
  inCall,
});
const output = (bytes, more = {}) => event(bytes, { output: true, ...more });
const quiet = (...list) => list.flat().map((bytes) => event(bytes));
const emptyThoughts = (name) =>
  EMPTY_THOUGHTS.filter(([, wire]) => wire.name === name).flatMap(([, , events]) => events);

/** What providers put beside an answer when all is well. */
const besides = (odd) => ({
  ...(odd.has('code 0') && { code: 0, message: 'Success', sid: 's1' }),
  ...(odd.has('base_resp') && { base_resp: { status_code: 0, status_msg: '' }, input_sensitive: false }),
  ...(odd.has('null error') && { error: null }),
});

/** How a call's arguments are sent. Only the plain form shows that a call is unfinished. */
function piecesOf(pieces, odd) {
  const all = pieces.join('');
  const whole = (...texts) => texts.map((text) => ({ text, inCall: false }));
  if (odd.has('no arguments')) return whole('');
  if (odd.has('free text')) return whole('ls ', ...pieces);
  if (odd.has('repeated arguments')) return whole(all, all);
  if (odd.has('growing arguments')) return whole(...pieces.map((_, at) => pieces.slice(0, at + 1).join('')));
  const plain = pieces.map((text, at) => ({ text, inCall: at < pieces.length - 1 }));
  return odd.has('placeholder') ? [...whole('{}'), ...plain] : plain;
}

const ARGUMENT_FORMS = ['no arguments', 'free text', 'repeated arguments', 'growing arguments', 'placeholder'];
const BESIDES = ['code 0', 'base_resp', 'null error'];

const chat = {
  oddities: [
    ...ARGUMENT_FORMS,
    ...BESIDES,
    'no role',
    'filter results',
    'empty thoughts',
    'empty stop first',
    'stop on each chunk',
    'stop after reasoning',
    'stop after each call',
    'finish "null"',
    'index for each chunk',
    'text under index 1',
    'calls under one index',
    'calls with no index',
    'object arguments',
    'unquoted numbers',
    'labels',
    'usage apart',
    'no marker',
    'two markers',
    'chunk after the marker',
    'no finish',
  ],
  reasons: ['stop', 'STOP', 'eos', 'tool_calls', 'length', 'sensitive', 'repetition', 'model_context_window_exceeded'],
  events({ thoughts, words, calls, reason }, odd) {
    let count = 0;
    const envelope = (more) => data({ id: 'c', object: 'chat.completion.chunk', model: 'm', ...more, ...besides(odd) });
    const chunk = (delta, finish_reason, index = 0) => {
      const labels = odd.has('labels') && { role: 'assistant', name: 'MiniMax AI', token_id: 7 };
      const choice = { index: odd.has('index for each chunk') ? count++ : index, delta: { ...labels, ...delta } };
      return envelope({
        choices: [{ ...choice, finish_reason: finish_reason ?? (odd.has('finish "null"') ? 'null' : null) }],
      });
    };
    const marked = odd.has('stop on each chunk');
    const says = (delta, { index = 0, inCall = false } = {}) =>
      output(chunk(delta, marked ? 'stop' : null, index), { finishes: marked, inCall });
    const stop = (why, when = true) => (when ? [event(chunk({}, why), { finishes: true })] : []);
    const usage = { prompt_tokens: 11, completion_tokens: 7 };

    const callEvents = calls.flatMap((pieces, at) => {
      const index = odd.has('calls with no index') ? undefined : odd.has('calls under one index') ? 0 : at;
      const opening = (args) =>
        says({ tool_calls: [{ index, id: `c${at}`, type: 'function', function: { name: 'f', arguments: args } }] });
      if (odd.has('object arguments')) return [opening(JSON.parse(pieces.join('')))];
      const rest = piecesOf(pieces, odd).map(({ text, inCall }) =>
        says({ tool_calls: [{ index, function: { arguments: text } }] }, { inCall }),
      );
      return [opening(''), ...rest, ...stop('tool_calls', odd.has('stop after each call') && at < calls.length - 1)];
    });
    const isBlank = words.length + calls.length === 0;
    const content = (word) => (odd.has('unquoted numbers') && /^[1-9]$/.test(word) ? Number(word) : word);
    return [
      ...quiet(
        odd.has('filter results') ? data({ id: '', choices: [], prompt_filter_results: [{ prompt_index: 0 }] }) : [],
      ),
      ...quiet(odd.has('no role') ? [] : chunk({ role: 'assistant', content: '' })),
      ...quiet(odd.has('empty thoughts') ? emptyThoughts('chat').slice(0, 2) : []),
      ...stop('stop', odd.has('empty stop first') && !isBlank),
      ...thoughts.map((reasoning_content) => says({ reasoning_content })),
      ...stop('stop', odd.has('stop after reasoning') && thoughts.length > 0 && !isBlank),
      ...words.map((word) => says({ content: content(word) }, { index: odd.has('text under index 1') ? 1 : 0 })),
      ...callEvents,
      ...stop(reason, !odd.has('no finish')),
      ...quiet(isBlank || odd.has('usage apart') ? envelope({ choices: [], usage }) : []),
      ...quiet(odd.has('no marker') ? [] : SCRIPTS.chat.marker),
      ...quiet(odd.has('two markers') ? SCRIPTS.chat.marker : []),
      ...quiet(odd.has('chunk after the marker') ? data({ choices: [], cost: '0' }) : []),
    ];
  },
  stop: () => data({ id: 'c', choices: [{ index: 0, delta: {}, finish_reason: 'tool_calls' }] }) + SCRIPTS.chat.marker,
  failedFinish: (finish_reason) => data({ id: 'c', choices: [{ index: 0, delta: {}, finish_reason }] }),
};

const responses = {
  oddities: [
    ...ARGUMENT_FORMS,
    'empty thoughts',
    'open reasoning item',
    'response.done',
    'no event names',
    'no output listed',
    'added marker',
  ],
  reasons: ['completed', 'completed', 'max_output_tokens', 'content_filter'],
  events({ thoughts, words, calls, reason }, odd) {
    const items = [];
    const events = [];
    const write = (type, fields) => {
      const json = { type: `response.${type}`, sequence_number: events.length, ...fields };
      return odd.has('no event names') ? data(json) : named(json);
    };
    const send = (type, fields, marks = {}) => events.push(event(write(type, fields), marks));
    const item = (done, blank, inside, closes = true) => {
      const place = { item_id: done.id, output_index: items.push(done) - 1 };
      send('output_item.added', { ...place, item: { ...done, ...blank } });
      inside(place);
      if (closes) send('output_item.done', { ...place, item: done });
    };
    const { usage, ...response } = SCRIPTS.responses.answer('');
    send('created', { response: { ...response, status: 'in_progress', output: [] } });
    if (odd.has('empty thoughts')) item({ id: 'rs_0', type: 'reasoning', summary: [] }, {}, () => {});
    if (thoughts.length > 0) {
      const part = { type: 'summary_text', text: thoughts.join('') };
      const inside = (place) => {
        const at = { ...place, summary_index: 0 };
        send('reasoning_summary_part.added', { ...at, part: { ...part, text: '' } });
        for (const delta of thoughts) send('reasoning_summary_text.delta', { ...at, delta }, { output: true });
      };
      item(
        { id: 'rs_1', type: 'reasoning', summary: [part] },
        { summary: [] },
        inside,
        !odd.has('open reasoning item'),
      );
    }
    if (words.length > 0) {
      const part = { type: 'output_text', text: words.join(''), annotations: [] };
      item({ id: 'msg_1', type: 'message', role: 'assistant', content: [part] }, { content: [] }, (place) => {
        const at = { ...place, content_index: 0 };
        send('content_part.added', { ...at, part: { ...part, text: '' } });
        for (const delta of words) send('output_text.delta', { ...at, delta }, { output: true });
        send('output_text.done', { ...at, text: part.text });
      });
    }
    for (const [at, pieces] of calls.entries()) {
      const call = { id: `fc_${at}`, type: 'function_call', call_id: `c${at}`, name: 'f', arguments: pieces.join('') };
      item(call, { arguments: '' }, (place) => {
        for (const { text, inCall } of piecesOf(pieces, odd))
          send('function_call_arguments.delta', { ...place, delta: text }, { output: true, inCall });
        send('function_call_arguments.done', { ...place, arguments: call.arguments });
      });
    }
    const status = reason === 'completed' ? reason : 'incomplete';
    const incomplete_details = reason === 'completed' ? null : { reason };
    const last = { ...response, usage, status, incomplete_details, output: odd.has('no output listed') ? [] : items };
    send(odd.has('response.done') ? 'done' : status, { response: last }, { finishes: true });
    return [...events, ...quiet(odd.has('added marker') ? SCRIPTS.chat.marker : [])];
  },
  stop: () => named({ type: 'response.completed', response: { ...SCRIPTS.responses.answer(''), output: [] } }),
  failedFinish: (reason) =>
    named({
      type: 'response.incomplete',
      response: { ...SCRIPTS.responses.answer(''), status: 'incomplete', incomplete_details: { reason } },
    }),
};

const messageDelta = (stop_reason) =>
  named({ type: 'message_delta', delta: { stop_reason }, usage: { output_tokens: 7 } });

const messages = {
  oddities: [...ARGUMENT_FORMS, 'empty thoughts', 'no block stops', 'no marker', 'added marker', 'only cached input'],
  reasons: ['end_turn', 'tool_use', 'max_tokens', 'refusal', 'pause_turn', 'model_context_window_exceeded'],
  events({ thoughts, words, calls, reason }, odd) {
    let index = -1;
    const delta = (fields, inCall = false) =>
      output(named({ type: 'content_block_delta', index, delta: fields }), { inCall });
    const block = (content_block, inside) => [
      ...quiet(named({ type: 'content_block_start', index: ++index, content_block })),
      ...inside(),
      ...quiet(odd.has('no block stops') ? [] : named({ type: 'content_block_stop', index })),
    ];
    const thinking = { type: 'thinking', thinking: '', signature: '' };
    const [start] = SCRIPTS.messages.preamble;
    return [
      ...quiet(
        odd.has('only cached input')
          ? start.replace('"input_tokens":11', '"input_tokens":0,"cache_read_input_tokens":11')
          : start,
      ),
      ...(odd.has('empty thoughts') ? block(thinking, () => []) : []),
      ...(thoughts.length > 0
        ? block(thinking, () => thoughts.map((text) => delta({ type: 'thinking_delta', thinking: text })))
        : []),
      ...(words.length > 0
        ? block({ type: 'text', text: '' }, () => words.map((text) => delta({ type: 'text_delta', text })))
        : []),
      ...calls.flatMap((pieces, at) =>
        block({ type: 'tool_use', id: `t${at}`, name: 'f', input: {} }, () =>
          piecesOf(pieces, odd).map(({ text, inCall }) =>
            delta({ type: 'input_json_delta', partial_json: text }, inCall),
          ),
        ),
      ),
      event(messageDelta(reason), { finishes: true }),
      ...quiet(odd.has('no marker') ? [] : SCRIPTS.messages.marker),
      ...quiet(odd.has('added marker') ? SCRIPTS.chat.marker : []),
    ];
  },
  stop: () => messageDelta('tool_use') + SCRIPTS.messages.marker,
  failedFinish: messageDelta,
};

const candidate = (parts, finishReason, index = 0) => ({
  candidates: [{ content: { role: 'model', parts }, finishReason, index }],
});

const gemini = {
  oddities: [
    'null error',
    'empty thoughts',
    'empty stop first',
    'stop on each chunk',
    'stop after code',
    'index for each chunk',
    'calls in parts',
    'usage apart',
    'no finish',
  ],
  reasons: ['STOP', 'STOP', 'MAX_TOKENS', 'SAFETY', 'RECITATION', 'OTHER'],
  events({ thoughts, words, calls, reason }, odd) {
    let count = 0;
    const usageMetadata = { promptTokenCount: 11, candidatesTokenCount: 7 };
    const frame = (part, finish) =>
      data({
        ...candidate([part], finish, odd.has('index for each chunk') ? count++ : 0),
        usageMetadata,
        ...besides(odd),
      });
    const says = (part, { finishes = odd.has('stop on each chunk'), inCall = false } = {}) =>
      output(frame(part, finishes ? 'STOP' : undefined), { finishes, inCall });
    const stop = (why, when) => (when ? [event(frame({ text: '' }, why), { finishes: true })] : []);
    const callEvents = (pieces) =>
      odd.has('calls in parts')
        ? [
            says({ functionCall: { name: 'f', willContinue: true } }, { inCall: true }),
            ...pieces.map((stringValue) =>
              says(
                { functionCall: { partialArgs: [{ jsonPath: '$.a', stringValue }], willContinue: true } },
                { inCall: true },
              ),
            ),
            says({ functionCall: {} }),
          ]
        : [says({ functionCall: { name: 'f', args: JSON.parse(pieces.join('')) } })];
    return [
      ...stop('STOP', odd.has('empty stop first')),
      ...quiet(odd.has('empty thoughts') ? THOUGHTS.gemini('') : []),
      ...thoughts.map((text) => says({ text, thought: true })),
      ...(odd.has('stop after code') ? [says({ codeExecutionResult: { output: '4' } }, { finishes: true })] : []),
      ...words.map((text) => says({ text })),
      ...calls.flatMap(callEvents),
      ...stop(reason, !odd.has('no finish')),
      ...quiet(odd.has('usage apart') ? data({ usageMetadata }) : []),
    ];
  },
  stop: () => data(candidate([{ text: '' }], 'STOP')),
  failedFinish: (reason) => data(candidate([], reason.toUpperCase())),
};

export const FORMS = { chat, responses, messages, gemini };

/** The same answer as one JSON body, less its reasoning and calls. */
export function jsonAnswer(wire, { words }, odd) {
  const json = JSON.stringify({ ...SCRIPTS[wire].answer(words.join('')), ...besides(odd) });
  const unfinished =
    odd.has('finish "null"') && words.length > 0
      ? json.replace('"finish_reason":"stop"', '"finish_reason":null')
      : json;
  return (odd.has('pings') ? '\n \n' : '') + unfinished;
}
