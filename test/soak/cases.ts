// What the storm asks and answers. A seed and a number settle a case.
import { createHash, randomBytes } from 'node:crypto';
import { together } from '../bench/load.ts';
import { CALLS } from '../support/calls.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { answers, CLOSE, HANG, RESET, streams } from '../support/upstream.ts';

const secret = (prefix) => prefix + randomBytes(16).toString('hex');
/** None of these may reach a log. Every prompt, answer and resume id has its own in it. */
export const PRIVATE = {
  upstreamKey: secret('sk-'),
  clientKey: secret('sw-'),
  redisPassword: secret(''),
  resumeId: secret(''),
  prompt: 'my diagnosis',
  answer: 'silt',
};

const PIECES = [' river', ' 河流', '🌊', '\n', ` "${PRIVATE.answer}"`, ' \\', ' delta'];
/** Of every 40 cases. The rest are `plain`. */
const MANNERS = Object.entries({
  leaves: 1,
  quits: 2,
  slow: 1,
  continues: 2,
  rejoins: 2,
  turns: 2,
  tunnels: 2,
}).flatMap(([manner, count]) => Array(count).fill(manner));
/** The gateway keeps a pin for up to 100,000 conversations, which would pass for a leak. */
const CONVERSATIONS = 256;
/** Where a client that quits does so. One that merely leaves goes at the response's head, whatever the phase. */
export const PHASES = ['uploading', 'holding', 'waiting', 'flowing', 'finished'];
/** Each client that stops reading takes megabytes, so they are few. */
const STALLS_EVERY = 2000;

/** A seeded generator: `random(n)` is a whole number below `n`. */
function generator(...seeds) {
  let state = seeds.reduce((hash, seed) => Math.imul(hash ^ seed, 0x9e3779b1) + 0x7f4a7c15, 1);
  return (below) => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) % below;
  };
}

/** The same JSON as no serialiser would write it, so that parsing and writing it again shows in the bytes. */
const oddlySpelt = (json) => json.replaceAll('河', '\\u6CB3').replaceAll('index":0', 'index" : 0');

/** It must not repeat: a continuation that says the text's first words again is refused, as one that starts over. */
const padding = (index) => createHash('shake256', { outputLength: 10_000 }).update(String(index)).digest('hex');

export function caseOf(seed, number, rescue) {
  const random = generator(seed, number, Number(rescue));
  const manner = number % STALLS_EVERY === 0 ? 'stalls' : (MANNERS[random(40)] ?? 'plain');
  const wire = manner === 'turns' ? SCRIPTS.responses : EVERY_WIRE[random(4)];
  const stream = random(5) > 0 || ['quits', 'rejoins', 'stalls'].includes(manner);
  const tools = stream && ['plain', 'slow', 'leaves', 'rejoins'].includes(manner) && random(2) === 0;
  const isLong = manner === 'slow' && random(10) === 0;
  const words = Array.from(
    { length: 1 + random(30) },
    (_, index) => ` ${isLong ? padding(index) : ''}${number}.${index}${PIECES[random(PIECES.length)]}`,
  );
  return {
    number,
    wire,
    manner,
    stream,
    tools,
    rescue,
    held: rescue && tools,
    continues: stream && !tools && (rescue || manner === 'continues'),
    prompt: `Explain ${PRIVATE.prompt}, part ${number % CONVERSATIONS}`,
    words,
    phase: PHASES[random(PHASES.length)],
    // Only these have a short idle clock, so a busy machine can't make any other time out.
    impatient: random(25) === 0 && !['quits', 'stalls', 'turns', 'tunnels'].includes(manner),
    random,
    randomForTry: (count) => generator(seed, number, count),
  };
}

/** What a model that obeys says when it is asked to repeat its last words and go on. Nothing, for any other request. */
function continuationFor({ number, words }, request) {
  const { messages, input, contents } = JSON.parse(request);
  const [, partial, asked] = (messages ?? input ?? contents).map(({ content, parts = content }) =>
    typeof parts === 'string' ? parts : parts[0].text,
  );
  if (asked === undefined) return undefined;
  const text = words.join('');
  if (!text.startsWith(partial)) throw new Error(`case ${number} was continued from ${JSON.stringify(partial)}`);
  const anchor = asked.slice(asked.indexOf('\n\n') + 2);
  return {
    pieces: text.slice(partial.lastIndexOf(anchor)).match(text.length > 10_000 ? /.{1,5000}/gsu : /.{1,12}/gsu),
    addsNothing: text.slice(partial.length).trim() === '',
  };
}

/** One try's answer. Unless the gateway is to join them, no two tries say the same, so a mixture shows. */
function answerFor(theCase, count, request) {
  const { wire, stream, tools, continues, words } = theCase;
  const call = tools && CALLS[wire.name];
  let said = continues ? words : words.map((word) => `${word}#${count}`);
  if (call) said = ['{"text":"', ...said.map((word) => JSON.stringify(word).slice(1, -1)), '"}'];
  const text = said.join('');
  const { pieces = said, addsNothing } = (continues && count > 1 && continuationFor(theCase, request)) || {};
  const json = () => wire.answer(pieces.join(''));
  let events;
  if (!stream) events = [JSON.stringify(json())];
  else events = call ? [...call.open, ...pieces.map(call.piece), ...call.stop(text)] : wire.finished(pieces);
  const finished = oddlySpelt(events.join(''));
  const body = Buffer.from(finished + (stream ? wire.marker : ''));
  return { text, json, events, body, addsNothing, finishedAt: Buffer.byteLength(finished.trimEnd()) };
}

/** An error's words, which quote the key and the prompt that the upstream was sent. */
export const quoting = ({ prompt }, headers) =>
  `Refused ${headers.authorization ?? headers['x-api-key'] ?? headers['x-goog-api-key']} for: ${prompt}`;

/**
 * The upstream's part in one try: its `script`, and the `text` and `body` of its answer. It is `sound` if nothing is
 * wrong with it, and `finished` if it gets as far as its finish. `rewritten` means that the gateway has to write some of
 * the answer's bytes itself.
 */
export function tryOf(theCase, count, headers, request) {
  const { wire, manner, stream, impatient } = theCase;
  const random = theCase.randomForTry(count);
  const { text, json, events, body, addsNothing, finishedAt } = answerFor(theCase, count, request);
  const cut = body.subarray(0, random(body.length));
  const rest = body.subarray(cut.length);
  // An event that lacks only its blank line is closed with LF LF, where Gemini has CRLF CRLF.
  const rewritten = rest.subarray(0, 4).toString() === '\r\n\r\n';
  const broken = (...ending) => ({ script: streams(cut, ...ending), rewritten, finished: cut.length >= finishedAt });
  const begun = () => (stream ? oddlySpelt(events.slice(0, random(events.length)).join('')) : '');
  const message = quoting(theCase, headers);
  const refusal = { error: { message, code: [undefined, PRIVATE.upstreamKey, theCase.prompt][random(3)] } };
  const kinds = [
    () => ({ script: answers([429, 500, 503, 400, 401][random(5)], refusal, { 'x-request-id': PRIVATE.upstreamKey }) }),
    () => ({ script: answers(200, random(2) ? `<html>${message}</html>` : message) }),
    () => ({ script: RESET }),
    () => ({ script: streams() }),
    () => broken(),
    () => broken(CLOSE),
    () => broken(RESET),
    () => ({ script: streams(begun(), stream ? wire.marker : '') }),
    () => ({ script: streams(begun(), wire.overloaded.replace('Overloaded', message)) }),
    () => ({ script: answers(200, json()), rewritten: true, finished: true, sound: !addsNothing }),
  ];
  // After one fault another is likelier, as it is with a relay in trouble.
  const odd = impatient && random(2) === 0 ? broken(HANG) : kinds[random(kinds.length * (count > 1 ? 2 : 5))]?.();
  if (odd) return { text, body, ...odd };
  const pauses = random(manner === 'rejoins' ? 2 : 50) === 0;
  // Writes are most of what a case costs, so only some sound answers are split.
  const script = pauses
    ? streams(cut, 120, rest)
    : random(4)
      ? together([cut, rest].filter(({ length }) => length))
      : streams(cut, rest);
  // On a busy machine, an impatient client's clock can cut even this.
  return { text, body, script, finished: true, sound: !addsNothing, rewritten: impatient && rewritten };
}

/** Goes as far as a phase and stays there, so that only the client's departure can end the attempt. */
export function scriptUpTo({ wire, words, phase }) {
  const events = { waiting: wire.preamble, flowing: wire.begun(words), finished: wire.finished(words) }[phase];
  return events ? streams(events, HANG) : HANG;
}
