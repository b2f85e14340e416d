// Single inputs that are within the limits, in the shapes that cost most for their size.
import { gzipSync, zstdCompressSync } from 'node:zlib';
import { SCRIPTS } from '../support/scripts.ts';
import { SSE } from '../support/upstream.ts';
import { MIB } from './subject.ts';

const { chat, messages, responses } = SCRIPTS;
const JSON_TYPE = { 'content-type': 'application/json' };
const BEGUN = chat.begun().join('');
const ENDING = chat.finish().join('') + chat.marker;
const FOLDED = { request: chat.request({ stream: false, model: 'folded' }), changed: true };
const CHOICE = '{"choices":[{"index":0,"delta":';

/** `head`, then `piece` over and over for about `size` bytes, then `tail`. */
function filled(size, head, piece, tail = '') {
  const middle = Buffer.alloc(size - (size % Buffer.byteLength(piece)), piece);
  return Buffer.concat([Buffer.from(head), middle, Buffer.from(tail)]);
}

const keys = (size) => Array.from({ length: size / 13 }, (_, index) => `"k${index}":0,`).join('');
const inOneByteChunks = (bytes) => `${bytes.toString('latin1').replace(/[^]/g, '1\r\n$&\r\n')}0\r\n\r\n`;

const events = (body, more) => ({ body, headers: SSE, ...more });
const inAnswer = (size, head, piece, tail, more) => events(filled(size, BEGUN + head, piece, tail + ENDING), more);
const answer = (body, more) => ({ body, headers: JSON_TYPE, request: chat.request({ stream: false }), ...more });
const completion = (size, piece, member = '"content":"', close = '"') =>
  filled(size, `{"choices":[{"message":{${member}`, piece, `${close}},"finish_reason":"stop"}],"usage":{}}`);
const asking = (body, headers, more) =>
  events(BEGUN + ENDING, { request: { ...chat.request(), body, headers }, ...more });
const prompt = (size, piece, open = '"messages":[', close = '0]') =>
  filled(size, `{"stream":true,${open}`, piece, `${close},"model":"m"}`);
const toolCall = (size, piece, open, close) =>
  inAnswer(
    size,
    `data: ${CHOICE}{"tool_calls":[{"index":0,"function":{"name":"f","arguments":"${open}`,
    piece,
    `${close}"}}]}}]}\n\n`,
  );

/**
 * Each takes a size just under `limits.event` and gives what the upstream sends. `outcome` is that of the record, if
 * not `complete`, and `changed` says that the client's bytes are not the upstream's. `up` and `down` are messages
 * of one turn on a WebSocket.
 */
export const SHAPES = {
  'one event of short comment lines': (size) => inAnswer(size, '', ':\n', '\n'),
  'one event of short data lines': (size) => inAnswer(size, '', 'data:\r', 'data:1\r\r'),
  'one event of short stray lines': (size) => inAnswer(size, '', 'x\n', '\n'),
  'short lines that never end': (size) => events(filled(size, BEGUN, 'x\n'), { outcome: 'truncated' }),
  'one event of text': (size) => inAnswer(size, `data: ${CHOICE}{"content":"`, 'a', '"}}]}\n\n'),
  'one event of escapes and emoji': (size) => inAnswer(size, `data: ${CHOICE}{"content":"`, '😀\\"\\\\', '"}}]}\n\n'),
  'one wide event': (size) => inAnswer(size, 'data: {"choices":[', '{},', '{}]}\n\n'),
  'one event of many keys': (size) => events(`${BEGUN}data: {${keys(size)}"a":0}\n\n${ENDING}`),
  'one deep event': (size) => inAnswer(size, 'data: {"choices":', '[', '\n\n'),
  'one long error event': (size) =>
    events(filled(size, `${BEGUN}data: {"error":{"message":"`, 'a ', '"}}\n\n'), { outcome: 'upstream_error' }),
  'tool arguments of text': (size) => toolCall(size, 'line\\\\n', '{\\"a\\":\\"', '\\"}'),
  'tool arguments of numbers': (size) => toolCall(size, '1,', '{\\"a\\":[', '1]}'),
  'tiny events that are not JSON': () => inAnswer(4 * MIB, '', 'data:x\n\n', ''),
  'tiny events of broken JSON': () => inAnswer(2 * MIB, '', 'data:{\n\n', ''),
  'tiny events of unknown JSON': () => inAnswer(2 * MIB, '', 'data:{"a":1}\n\n', ''),
  'two million blank lines of preamble': () => events(filled(2e6, '', '\n', BEGUN + ENDING)),
  'an answer in one-byte chunks': () => {
    const body = inAnswer(MIB, '', chat.delta('a'), '').body;
    return events(body, { raw: inOneByteChunks(body) });
  },
  'a compressed event': (size) => {
    const { body } = SHAPES['one event of short stray lines'](size);
    return { body: gzipSync(body), length: body.length, headers: { ...SSE, 'content-encoding': 'gzip' } };
  },
  'a held answer': (size) =>
    inAnswer(4 * size, '', chat.delta('a word'), '', {
      request: { ...chat.request(), headers: { 'x-streamward-hold': 'all' } },
    }),
  'one event of a resumable answer': (size) => ({
    ...SHAPES['one event of short stray lines'](size),
    request: { ...chat.request(), headers: { 'x-streamward-resume': crypto.randomUUID() } },
    changed: true,
  }),
  'one event of a resumable answer, followed again': (size) => ({
    ...SHAPES['one event of a resumable answer'](size),
    isFollowed: true,
  }),
  'a JSON answer of text': (size) => answer(completion(size, 'a')),
  'a wide JSON answer': (size) => answer(completion(size, '[],', '"content":"a","x":[', '0]')),
  'a deep JSON answer': (size) => answer(filled(size / 2, '{"a":', '[', `${']'.repeat(size / 2)}}`)),
  'a JSON answer of many keys, held whole': () => answer(`{${keys(MIB)}"a":0}`),
  'a JSON answer to a stream request': (size) =>
    answer(completion(size, 'a'), { request: chat.request(), changed: true }),
  'a JSON response to a stream request': (size) =>
    answer(
      filled(
        size / 2,
        '{"object":"response","output":[{"type":"message","content":[{"type":"output_text","text":"',
        'a',
        '"}]}]}',
      ),
      { request: responses.request(), changed: true },
    ),
  'a wide JSON answer to a stream request': () =>
    answer(filled(MIB, '{"type":"message","stop_reason":"end_turn","content":[', '{},', '{}]}'), {
      request: messages.request(),
      outcome: 'upstream_error',
    }),
  'a JSON answer of escapes to a stream request': (size) =>
    answer(completion(size, '😀\\"\\\\'), { request: chat.request(), changed: true }),
  'a JSON response of many keys to a stream request': () =>
    answer(
      `{"object":"response","metadata":{${keys(MIB)}"a":0},"output":[{"type":"message","content":[{"type":"output_text","text":"a"}]}]}`,
      {
        request: responses.request(),
        changed: true,
      },
    ),
  'a JSON answer to a stream request whose every event repeats a long id': (size) =>
    answer(filled(size / 512, '{"id":"', 'a', `","choices":[{"message":{"tool_calls":[${'{},'.repeat(2000)}{}]}}]}`), {
      request: chat.request(),
      changed: true,
    }),
  'one event folded into JSON': () => ({ ...SHAPES['one event of text'](2 * MIB - 65_536), ...FOLDED }),
  'one event too long to fold': (size) => ({
    ...SHAPES['one event of text'](size),
    ...FOLDED,
    outcome: 'upstream_error',
  }),
  'events too long to fold together': (size) =>
    inAnswer(size, '', chat.delta('a'.repeat(MIB / 8)), '', { ...FOLDED, outcome: 'upstream_error' }),
  'a WebSocket message to the client': (size) => ({
    down: filled(Math.min(size, 15 * MIB), '{"type":"response.output_text.delta","delta":"', 'a', '"}'),
  }),
  'a WebSocket message from the client': (size) => ({
    up: filled(size, '{"type":"response.create","model":"m","input":"', 'a', '"}'),
  }),
  'a stream folded into JSON': (size) => inAnswer(size, '', chat.delta('a word'), '', FOLDED),
  "Ollama's lines": () => ({
    body: filled(4 * MIB, '', '{"done":false}\n', '{"done":true}\n'),
    headers: { 'content-type': 'application/x-ndjson' },
    request: { path: '/api/chat', body: {} },
  }),
  'a long error body': (size) =>
    answer(filled(size, '{"error":{"message":"a","x":[', '{},', '0]}}'), { status: 400, outcome: 'upstream_error' }),
  'an error body of many keys': () =>
    answer(`{"error":{${keys(MIB)}"message":"a"}}`, { status: 400, outcome: 'upstream_error' }),
  'a wide request': (size) => asking(prompt(size, '[],')),
  'a request with one wide turn': (size) =>
    asking(prompt(size, '0,', '"messages":[{"role":"user","content":[', '0]}]')),
  'a request of escapes': (size) => asking(prompt(size, '\\"', '"messages":["', '"]')),
  'a request with one long key': (size) => asking(prompt(size, 'k', '"', '":0'), {}, { outcome: 'rejected' }),
  'a deep request': (size) => asking(prompt(size / 2, '[', '"a":', ']'.repeat(size / 2)), {}, { outcome: 'rejected' }),
  'a compressed request': (size) => asking(zstdCompressSync(prompt(size, '{},')), { 'content-encoding': 'zstd' }),
  'a request in one-byte chunks': () => asking('', {}, { rawRequest: inOneByteChunks(prompt(MIB, '0,')) }),
};
