// The workloads on which Streamward is compared with its peers, and the parts that others are built from.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { SCRIPTS } from '../support/scripts.ts';
import { sharedPath } from '../support/tools.ts';
import { openStream, together } from './load.ts';

const VOCABULARY = 'The river carries silt from the hills, and leaves it where the current slows.\n'.split(/(?= )/);
export const wordsOf = (count, vocabulary = VOCABULARY) =>
  Array.from({ length: count }, (_, index) => vocabulary[index % vocabulary.length]);

const head = {
  id: 'chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT',
  object: 'chat.completion.chunk',
  created: 1798848000,
  model: 'gpt-bench',
  system_fingerprint: 'fp_44709d6fcb',
};
export const chatChunk = (delta, finish_reason = null) =>
  `data: ${JSON.stringify({ ...head, choices: [{ index: 0, delta, logprobs: null, finish_reason }] })}\n\n`;
const ROLE = chatChunk({ role: 'assistant', content: '' });
const END = [chatChunk({}, 'stop'), 'data: [DONE]\n\n'];
export const chatEvents = (deltas) => [ROLE, ...deltas.map((delta) => chatChunk(delta)), ...END];
export const textEvents = (count, vocabulary) =>
  chatEvents(wordsOf(count - 3, vocabulary).map((content) => ({ content })));

export function asking({ path, headers, body }) {
  const request = { path, headers, body: Buffer.from(JSON.stringify(body)) };
  return () => request;
}

const SMALL = asking(SCRIPTS.chat.request({ model: 'gpt-bench' }));

/** Portkey writes events out again, so its answers can be known only by their end. */
const exactly = (bytes) => (size, tail, proxy) => (proxy.name === 'portkey' ? /"stop"/.test(tail) : size === bytes);
const sizeOf = (pieces) => pieces.reduce((sum, piece) => sum + Buffer.byteLength(piece), 0);

/** Streams whose pieces all arrive together. */
export function burstOf(pieces, more = {}) {
  const base = { request: SMALL, concurrency: 16, count: 800, unit: 'event', units: pieces.length };
  return { ...base, serve: together(pieces), isWhole: exactly(sizeOf(pieces)), ...more };
}

const SOURCE = `export function settle(rows: Row[], options = { strict: true }): Report {
  // Totals are kept in cents, so that rounding happens once, at the end.
  const report = new Report("monthly");
  for (const row of rows) {
    if (options.strict && row.amount < 0) throw new RangeError(\`negative amount in \${row.id}\`);
    report.add(row.account, Math.round(row.amount * 100));
  }
  return report;
}
`;

/** A coding agent's request: prose, tool calls and source files, with `model` wherever it is asked to stand. */
export function agentRequest(bytes, modelAt = 'last') {
  const turn = (index) => [
    {
      role: 'assistant',
      content: wordsOf(60).join(''),
      tool_calls: [
        {
          id: `call_${index}`,
          type: 'function',
          function: { name: 'read', arguments: `{"path":"src/file${index}.ts"}` },
        },
      ],
    },
    { role: 'tool', tool_call_id: `call_${index}`, content: SOURCE.repeat(12) },
  ];
  const tool = (index) => ({
    type: 'function',
    function: {
      name: `tool_${index}`,
      description: wordsOf(120).join(''),
      parameters: {
        type: 'object',
        properties: { path: { type: 'string' }, model: { type: 'string' } },
        required: ['path'],
      },
    },
  });
  const tools = Array.from({ length: 20 }, (_, index) => tool(index));
  const turns = Math.round((bytes - JSON.stringify(tools).length) / JSON.stringify(turn(0)).length);
  const messages = [
    { role: 'user', content: 'Fix the report.' },
    ...Array.from({ length: turns }, (_, index) => turn(index)).flat(),
  ];
  const members = [
    ['messages', messages],
    ['tools', tools],
    ['stream', true],
  ];
  members.splice({ first: 0, middle: 1, last: 3 }[modelAt], 0, ['model', 'gpt-bench']);
  return asking({ path: '/v1/chat/completions', body: Object.fromEntries(members) });
}

export function paced(more = {}) {
  const deltas = 200;
  const stamped = () => chatChunk({ content: `@${performance.now().toFixed(3).padStart(14, '0')}` });
  const delays = [];
  return {
    request: SMALL,
    concurrency: 200,
    count: 200,
    unit: 'event',
    units: deltas + 3,
    delays,
    serve(response) {
      openStream(response).write(ROLE);
      let left = deltas;
      const send = () => {
        if (left-- === 0) return response.end(END.join(''));
        response.write(stamped());
        setTimeout(send, 25);
      };
      // Real streams are not in step with each other.
      setTimeout(send, Math.random() * 25);
    },
    onData(chunk) {
      const at = chunk.indexOf('"@');
      if (at >= 0) delays.push(performance.now() - Number(chunk.toString('latin1', at + 2, at + 16)));
    },
    isWhole: exactly(sizeOf([ROLE, ...END]) + deltas * stamped().length),
    ...more,
  };
}

export function plain(more = {}) {
  const answer = JSON.stringify(SCRIPTS.chat.answer(wordsOf(30).join('')));
  return {
    request: asking(SCRIPTS.chat.request({ model: 'gpt-bench', stream: false })),
    concurrency: 32,
    count: 10_000,
    unit: 'request',
    units: 1,
    serve: (response) =>
      response.writeHead(200, { 'content-type': 'application/json', 'content-length': answer.length }).end(answer),
    isWhole: exactly(answer.length),
    ...more,
  };
}

export const agent = (more = {}) =>
  burstOf(textEvents(20), {
    request: agentRequest(400_000),
    concurrency: 8,
    count: 1000,
    unit: 'request',
    units: 1,
    ...more,
  });

/** Every recording that ends properly, in turn, each event an HTTP chunk. Without a wire, those of all four. */
export function recordings(wire) {
  const read = (file) => readFileSync(sharedPath('streams', file), 'utf8');
  const streams = JSON.parse(read('index.json'))
    .filter((entry) => (wire ?? entry.wire) === entry.wire && entry.outcome === 'complete' && entry.finish_reason)
    .map((entry, index) => {
      const events = read(entry.file).split(/(?<=\n\r?\n)/);
      const { headers, ...request } = SCRIPTS[entry.wire].request();
      return {
        events,
        serve: together(events),
        ask: asking({ ...request, headers: { ...headers, 'x-stream': `${index}` } }),
      };
    });
  const events = streams.flatMap((stream) => stream.events).length;
  let next = 0;
  return {
    request: () => streams[next++ % streams.length].ask(),
    concurrency: 16,
    count: streams.length * Math.ceil(300_000 / events),
    unit: 'event',
    units: events / streams.length,
    serve: (response, { headers }) => streams[headers['x-stream']].serve(response),
    isWhole: (size, tail) => size > 0 && !/"upstream_[a-z_]+: /.test(tail),
  };
}

/** Streams that have begun and then pause. `whilePaused` runs once all have been heard from. */
export function idle(count, whilePaused) {
  const events = textEvents(8);
  const paused = [];
  let begun = 0;
  return {
    request: SMALL,
    concurrency: count,
    serve: (response) => {
      openStream(response).write(events.slice(0, -2).join(''));
      paused.push(response);
    },
    async onData(chunk) {
      if (!chunk.includes('"role"') || ++begun !== count) return;
      await sleep(2000);
      await whilePaused();
      for (const response of paused) response.end(END.join(''));
    },
    // Heartbeats may have been added.
    isWhole: (_size, tail) => tail.includes('"stop"'),
  };
}
