import { createParser } from 'eventsource-parser';

// Each wire as providers speak it, written apart from the product's own code so that the two check each other.

const data = (json, end = '\n\n') => `data: ${JSON.stringify(json)}${end}`;
const named = (json) => `event: ${json.type}\n${data(json)}`;
const ask = [{ role: 'user', content: 'Hello' }];

const chunk = (choice, more) => ({
  id: 'chatcmpl-1',
  object: 'chat.completion.chunk',
  created: 1,
  model: 'm',
  choices: choice ? [{ index: 0, finish_reason: null, ...choice }] : [],
  ...more,
});
const chatUsage = { prompt_tokens: 11, completion_tokens: 7, total_tokens: 18 };

const chat = {
  name: 'chat',
  finishReason: 'stop',
  request: (more = {}) => ({
    path: '/v1/chat/completions',
    body: { model: 'm', messages: ask, stream: true, ...more },
  }),
  preamble: [data(chunk({ delta: { role: 'assistant', content: '' } }))],
  delta: (content) => data(chunk({ delta: { content } })),
  finish: () => [data(chunk({ delta: {}, finish_reason: 'stop' }, { usage: chatUsage }))],
  marker: 'data: [DONE]\n\n',
  overloaded: data({ error: { message: 'Overloaded', type: 'server_error', code: 'server_is_overloaded' } }),
  invalid: data({ error: { message: 'Too long', type: 'invalid_request_error', code: 'context_length_exceeded' } }),
  answer: (content) => ({
    ...chunk(),
    object: 'chat.completion',
    choices: [{ index: 0, message: { role: 'assistant', content }, finish_reason: 'stop' }],
    usage: chatUsage,
  }),
  textOf: (event) => (event.error ? '' : (event.choices?.[0]?.delta?.content ?? '')),
  finishes: (event) => Boolean(event.choices?.[0]?.finish_reason),
};

const part = (text) => ({ type: 'output_text', text, annotations: [] });
const item = (status, content) => ({ id: 'msg_1', type: 'message', role: 'assistant', status, content });
const response = (status, output, more) => ({
  id: 'resp_1',
  object: 'response',
  created_at: 1,
  model: 'm',
  status,
  output,
  ...more,
});
const place = { item_id: 'msg_1', output_index: 0, content_index: 0 };
const responsesAnswer = (text) =>
  response('completed', [item('completed', [part(text)])], {
    usage: { input_tokens: 11, output_tokens: 7, total_tokens: 18 },
  });
const responsesError = (type, code, message) =>
  named({ type: 'error', sequence_number: 900, error: { type, code, message, param: null } });

const responses = {
  name: 'responses',
  finishReason: 'completed',
  request: (more = {}) => ({ path: '/v1/responses', body: { model: 'm', input: ask, stream: true, ...more } }),
  preamble: [
    named({ type: 'response.created', sequence_number: 0, response: response('in_progress', []) }),
    named({ type: 'response.output_item.added', sequence_number: 1, output_index: 0, item: item('in_progress', []) }),
    named({ type: 'response.content_part.added', sequence_number: 2, ...place, part: part('') }),
  ],
  delta: (delta, index = 0) =>
    named({ type: 'response.output_text.delta', sequence_number: 3 + index, ...place, delta }),
  finish: (text, count = 0) => [
    named({ type: 'response.output_text.done', sequence_number: 3 + count, ...place, text }),
    named({ type: 'response.content_part.done', sequence_number: 4 + count, ...place, part: part(text) }),
    named({
      type: 'response.output_item.done',
      sequence_number: 5 + count,
      output_index: 0,
      item: item('completed', [part(text)]),
    }),
    named({ type: 'response.completed', sequence_number: 6 + count, response: responsesAnswer(text) }),
  ],
  marker: '',
  overloaded: responsesError('server_error', 'server_is_overloaded', 'Overloaded'),
  invalid: responsesError('invalid_request_error', 'context_length_exceeded', 'Too long'),
  answer: responsesAnswer,
  textOf: (event) => (event.type === 'response.output_text.delta' ? event.delta : ''),
  finishes: (event) => event.type === 'response.completed',
};

const message = (content, stop_reason, output_tokens) => ({
  id: 'msg_1',
  type: 'message',
  role: 'assistant',
  model: 'm',
  content,
  stop_reason,
  stop_sequence: null,
  usage: { input_tokens: 11, output_tokens },
});

const messages = {
  name: 'messages',
  finishReason: 'end_turn',
  request: (more = {}) => ({
    path: '/v1/messages',
    headers: { 'anthropic-version': '2023-06-01' },
    body: { model: 'm', max_tokens: 4096, messages: ask, stream: true, ...more },
  }),
  preamble: [
    named({ type: 'message_start', message: message([], null, 1) }),
    named({ type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } }),
  ],
  delta: (text) => named({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } }),
  finish: () => [
    named({ type: 'content_block_stop', index: 0 }),
    named({
      type: 'message_delta',
      delta: { stop_reason: 'end_turn', stop_sequence: null },
      usage: { output_tokens: 7 },
    }),
  ],
  marker: named({ type: 'message_stop' }),
  overloaded: named({ type: 'error', error: { type: 'overloaded_error', message: 'Overloaded' } }),
  invalid: named({ type: 'error', error: { type: 'invalid_request_error', message: 'Too long' } }),
  answer: (text) => message([{ type: 'text', text }], 'end_turn', 7),
  textOf: (event) => event.delta?.text ?? '',
  finishes: (event) => Boolean(event.delta?.stop_reason),
};

const candidate = (text, more) => ({
  candidates: [{ content: { role: 'model', parts: [{ text }] }, index: 0, ...more }],
  modelVersion: 'm',
});
const geminiAnswer = (text) => ({
  ...candidate(text, { finishReason: 'STOP' }),
  usageMetadata: { promptTokenCount: 11, candidatesTokenCount: 7, totalTokenCount: 18 },
});

const gemini = {
  name: 'gemini',
  finishReason: 'STOP',
  request: ({ model = 'm', stream = true, ...more } = {}) => ({
    path: `/v1beta/models/${model}:${stream ? 'streamGenerateContent?alt=sse' : 'generateContent'}`,
    body: { contents: [{ role: 'user', parts: [{ text: 'Hello' }] }], ...more },
  }),
  preamble: [],
  delta: (text) => data(candidate(text), '\r\n\r\n'),
  finish: () => [data(geminiAnswer(''), '\r\n\r\n')],
  marker: '',
  overloaded: data({ error: { code: 503, message: 'Overloaded', status: 'UNAVAILABLE' } }, '\r\n\r\n'),
  invalid: data({ error: { code: 400, message: 'Too long', status: 'INVALID_ARGUMENT' } }, '\r\n\r\n'),
  answer: geminiAnswer,
  textOf: (event) => event.candidates?.[0]?.content?.parts?.map((each) => each.text ?? '').join('') ?? '',
  finishes: (event) => Boolean(event.candidates?.[0]?.finishReason),
};

export const WORDS = ['Hello', ', 世界', ' 🌊', ' and', ' "more"\n', ' words.'];
export const TEXT = WORDS.join('');

const uncounted = (text) => text.replace(/(?<=(?:tokens|TokenCount)":)\d+/g, '0');

function complete(wire) {
  const begun = (words = WORDS) => [...wire.preamble, ...words.map((word, index) => wire.delta(word, index))];
  const finished = (words = WORDS) => [...begun(words), ...wire.finish(words.join(''), words.length)];
  return {
    ...wire,
    /** The events of an answer up to its last delta, up to its finish, and with its end marker too. */
    begun,
    finished,
    whole: (words = WORDS) => [...finished(words), ...(wire.marker ? [wire.marker] : [])],
    /** An answer with no output that counts no tokens, as a relay gives when its own upstream has failed. */
    blank: () => [...finished([]), wire.marker].map(uncounted),
    blankAnswer: () => JSON.parse(uncounted(JSON.stringify(wire.answer('')))),
    /** What a client makes of a response's body. */
    read(body) {
      const events = [];
      createParser({ onEvent: (event) => event.data === '[DONE]' || events.push(JSON.parse(event.data)) }).feed(body);
      const error = events.find((event) => event.error)?.error;
      return { events, text: events.map(wire.textOf).join(''), finished: events.some(wire.finishes), error };
    },
  };
}

export const SCRIPTS = {
  chat: complete(chat),
  responses: complete(responses),
  messages: complete(messages),
  gemini: complete(gemini),
};
export const EVERY_WIRE = Object.values(SCRIPTS);
