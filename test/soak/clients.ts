// The storm's clients. Each gives a sighting for every request that it sent: its id, if it got one, and what it saw.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { openStream } from '../bench/load.ts';
import { open } from '../support/gateway.ts';
import { gate } from '../support/upstream.ts';
import { PRIVATE, scriptUpTo } from './cases.ts';
import { MIB } from './subject.ts';

/** These match only between events, so a heartbeat inside one stays and spoils the comparison. */
const COMMENTS = /(?<=^|\n\n): keep-alive\n\n/g;
const HEARTBEATS = {
  chat: COMMENTS,
  responses: COMMENTS,
  messages: /(?<=^|\n\n)event: ping\ndata: \{"type":"ping"\}\n\n/g,
  gemini: /(?<=^|\r\n\r\n)\n+/g,
};
/** More than the kernel's buffers on both connections could hold. */
const UNBUFFERABLE = 128 * MIB;
const FILLER = MIB / 2;
/** A gateway that answers this many requests in a row, and takes no byte from an upstream, has paused it. */
const TURNS_WHEN_PAUSED = 20;
/** Both `resume.grace` and `resume.keep`, in milliseconds. */
export const RESUMABLE_FOR = 5000;

const idOf = (reply) => reply.headers['x-streamward-request-id'];
const lessHeartbeats = (wire, bytes) => bytes.toString('latin1').replace(HEARTBEATS[wire.name], '');

/** The whole events that came before any error, as Latin-1. */
function eventsIn(wire, bytes) {
  const events = lessHeartbeats(wire, bytes).split(/(?<=\n\r?\n)/);
  const end = events.findIndex((event) => event.includes('"error"') || !/\n\r?\n$/.test(event));
  return end < 0 ? events : events.slice(0, end);
}

const TOOL = { name: 'f', parameters: { type: 'object' } };
const TOOLS = {
  chat: [{ type: 'function', function: TOOL }],
  responses: [{ type: 'function', ...TOOL }],
  messages: [{ name: 'f', input_schema: TOOL.parameters }],
  gemini: [{ functionDeclarations: [TOOL] }],
};
const argumentsIn = (event) =>
  event.choices?.[0]?.delta?.tool_calls?.[0].function.arguments ??
  (event.type === 'response.function_call_arguments.delta' ? event.delta : (event.delta?.partial_json ?? ''));

/** The case's number reaches the upstream in one header, and the record in another. */
export const headersFor = ({ number }) => ({
  authorization: `Bearer ${PRIVATE.clientKey}`,
  'x-case': String(number),
  'x-client-request-id': String(number),
});

function requestFor(theCase, more) {
  const { wire, stream, manner, impatient, tools, prompt } = theCase;
  const request = wire.request({ stream, ...(tools && { tools: TOOLS[wire.name] }) });
  const headers = { 'content-type': 'application/json', ...request.headers, ...headersFor(theCase), ...more };
  if (manner === 'continues') headers['x-streamward-continue'] = 'always';
  if (impatient) headers['x-streamward-idle-timeout'] = '300ms';
  return { path: request.path, headers, body: JSON.stringify(request.body).replace('Hello', prompt) };
}

/**
 * `verbatim` says whether the bytes, less heartbeats, are those of one try: all of them, or a cut answer's start.
 * `tries` are the upstreams' so far.
 */
function judge({ number, wire, stream, manner, held }, tries, reply, bytes = reply.bytes) {
  const id = idOf(reply);
  const check = (holds, fault) =>
    holds || assert.fail(`${fault}: case ${number} (${wire.name}, ${manner}): ${reply.status} ${bytes.subarray(-900)}`);
  check(!bytes.includes(PRIVATE.upstreamKey), "a client was sent the upstream's key");
  if (reply.status !== 200) {
    check(reply.json().error.message, 'an error has no message');
    return { id, seen: 'error' };
  }
  if (!stream && reply.aborted) return { id, seen: 'error' };
  check(!reply.aborted, 'a stream was aborted');
  const finished = tries.filter((each) => each.finished);
  const received = stream ? Buffer.from(lessHeartbeats(wire, bytes), 'latin1') : bytes;
  if (finished.some(({ body }) => body.equals(received))) return { id, seen: 'whole', verbatim: true };
  if (!stream) {
    check(
      finished.some(({ text }) => isDeepStrictEqual(reply.json(), wire.answer(text))),
      'a cut passed as whole',
    );
    return { id, seen: 'whole', verbatim: false };
  }

  const got = wire.read(bytes.toString());
  const text = got.events.map((event) => wire.textOf(event) + argumentsIn(event)).join('');
  if (!got.error) {
    check(got.finished && finished.some((each) => each.text === text), 'a cut passed as whole');
    return { id, seen: 'whole', verbatim: false };
  }
  check(text === '' || tries.some((each) => each.text.startsWith(text)), "the text is no answer's start");
  check(!held || text === '', 'part of a held answer was sent');
  const start = eventsIn(wire, bytes).join('');
  return {
    id,
    seen: 'error',
    verbatim: start === '' || tries.some(({ body }) => body.toString('latin1').startsWith(start)),
  };
}

function leave(reply) {
  reply.leave();
  return { id: idOf(reply), seen: 'left' };
}

async function reads(theCase, { gateway, agent, tries }) {
  const reply = await open(gateway.url, { ...requestFor(theCase), agent });
  if (theCase.manner === 'leaves') return [leave(reply)];
  if (theCase.manner === 'slow') await sleep(theCase.random(150));
  return [judge(theCase, tries, await reply.finish())];
}

/** Drops a resumable stream after some of its events, and mostly comes back for the rest. */
async function rejoins(theCase, { gateway, agent, tries, serveWith }) {
  const { number, wire, random } = theCase;
  // Only `resume.grace` can end such a stream.
  const abandons = random(10) === 0 && !theCase.held;
  if (abandons) serveWith(scriptUpTo({ ...theCase, phase: 'flowing' }));
  const resume = { 'x-streamward-resume': `${PRIVATE.resumeId}-${number}` };
  const startedAt = performance.now();
  const first = await open(gateway.url, { ...requestFor(theCase, resume), agent });
  if (first.status !== 200) return [judge(theCase, tries, await first.finish())];
  if (random(4) > 0) await first.until('data:');
  const dropped = leave(first);
  if (abandons || random(10) === 0) return [dropped];

  const events = eventsIn(wire, first.bytes).filter(Boolean);
  const kept = events.slice(0, random(events.length + 1));
  const position = { 'last-event-id': kept.length, 'x-streamward-ticket': first.headers['x-streamward-ticket'] };
  const second = await open(gateway.url, { ...requestFor(theCase, { ...resume, ...position }), agent });
  // A machine this slow may rightly have lost the stream.
  if (performance.now() - startedAt >= RESUMABLE_FOR) return [dropped, leave(second)];
  await second.finish();
  const joined = Buffer.concat([Buffer.from(kept.join(''), 'latin1'), second.bytes]);
  return [
    dropped,
    { ...judge(theCase, tries, second, joined), follows: second.status === 200 ? dropped.id : undefined },
  ];
}

/** Leaves in the case's phase. */
async function quits(theCase, { gateway, agent, serveWith }) {
  const { wire, words, phase, random } = theCase;
  const asked = gate();
  serveWith((response) => {
    asked.open();
    return scriptUpTo(theCase)(response);
  });
  if (phase !== 'uploading' && phase !== 'holding') {
    const reply = await open(gateway.url, { ...requestFor(theCase), agent });
    await asked;
    if (phase === 'flowing') await reply.until('data:');
    if (phase === 'finished') await reply.until(wire.finished(words).at(-1));
    return [leave(reply)];
  }

  const { path, headers, body } = requestFor(theCase, { expect: '100-continue' });
  const request = http.request(gateway.url, { method: 'POST', path, headers, agent }).on('error', () => {});
  // The invitation shows that the gateway has the request, and so owes it a record.
  await once(request, 'continue');
  if (phase === 'uploading') {
    await new Promise((sent) => request.write(body.slice(0, 1 + random(body.length)), sent));
  } else {
    request.end(body);
    await asked;
  }
  request.destroy();
  return [{ seen: 'left' }];
}

async function staysBlocked(gateway, response) {
  for (let turn = 0; turn < TURNS_WHEN_PAUSED && response.writableNeedDrain; turn++) await gateway.ping();
  return response.writableNeedDrain;
}

/** Reads nothing until the upstream has been paused, however much that takes. Then it reads on, or leaves. */
async function stalls(theCase, { gateway, serveWith }) {
  const { number, wire, random } = theCase;
  const answering = gate();
  const sent = [wire.begun().join('')];
  serveWith((response) => {
    openStream(response).write(sent[0]);
    answering.open(response);
  });
  const reply = await open(gateway.url, requestFor(theCase));
  const response = await answering;
  const filler = 'x'.repeat(FILLER);
  while (!(await staysBlocked(gateway, response))) {
    assert.ok(
      sent.length * FILLER < UNBUFFERABLE,
      `case ${number}: a client that read nothing never paused its upstream`,
    );
    sent.push(wire.delta(`${sent.length}${filler}`));
    response.write(sent.at(-1));
  }
  if (random(3) === 0) return [{ ...leave(reply), paused: true }];

  sent.push(wire.finish('').join('') + wire.marker);
  response.end(sent.at(-1));
  await reply.finish();
  assert.ok(!reply.aborted, `case ${number}: the connection broke after a pause`);
  const verbatim = lessHeartbeats(wire, reply.bytes) === Buffer.from(sent.join('')).toString('latin1');
  return [{ id: idOf(reply), seen: 'whole', verbatim, paused: true }];
}

export const CLIENTS = { plain: reads, slow: reads, leaves: reads, continues: reads, rejoins, quits, stalls };
