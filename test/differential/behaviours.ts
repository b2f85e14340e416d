// Draws what an upstream does: an answer, how its bytes are spelt, divided and delayed, and where and how it is cut.
import zlib from 'node:zlib';
import * as fc from 'fast-check';
import { FINISH_REASONS } from '../../src/wires/finish-reasons.ts';
import { awkwardText, divide } from '../support/fuzz.ts';
import { data } from '../support/judging.ts';
import { NOTICES } from '../support/preambles.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { answers, CLOSE, HANG, RESET, SSE } from '../support/upstream.ts';
import { FORMS, jsonAnswer } from './answers.ts';

/** Longer than the gateway's `heartbeat` and `timeouts.finish`. */
export const PAUSE = 8;
const DONE = SCRIPTS.chat.marker;
const ON_ANY_WIRE = [
  'pings',
  'notices',
  'wrapped comments',
  'CRLF',
  'no space',
  'ids',
  'last line open',
  'gzip',
  'plain label',
  'redirect',
  'gzip request',
  'doubled slash',
];
const ERRORS = [
  'error: {"message":"no memory"}\n\n',
  data({ choices: null, base_resp: { status_code: 1008, status_msg: 'insufficient balance' } }),
  data({ error_code: 17, error_msg: 'Open api daily request limit reached' }),
  data({ error: 'the model crashed', status_code: 429 }),
  data({ object: 'error', message: 'aborted', code: 500 }),
  data({ error: { code: 'data_inspection_failed', message: 'Output data may contain inappropriate content.' } }),
];
const FAILED = [...FINISH_REASONS.broken, ...FINISH_REASONS.unusable];
const BROKEN_CONNECTION = { close: CLOSE, reset: RESET, silence: HANG };
/** These come from a relay that has lost its own upstream, and so follow a whole event. */
const BETWEEN_EVENTS = ['marker', 'error', 'failed finish', 'made-up stop'];
const CUTS = ['end', ...Object.keys(BROKEN_CONNECTION), ...BETWEEN_EVENTS, 'status'];

const word = fc.oneof(
  awkwardText.filter((text) => text !== ''),
  fc.constantFrom(
    ' ',
    '\n',
    '7',
    'null',
    '[Error: 429]',
    '{"error":{"message":"quoted"}}',
    'Your credit balance is too low',
  ),
);
const call = fc
  .tuple(
    fc.dictionary(fc.constantFrom('path', 'a', '世'), fc.oneof(word, fc.jsonValue({ maxDepth: 1 }))),
    fc.nat(1),
    fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1, maxLength: 4 }),
  )
  .map(([value, indent, sizes]) =>
    divide(Array.from(JSON.stringify(value, null, indent)), sizes).map((piece) => piece.join('')),
  );

export function behaviours(wire) {
  const { oddities, reasons } = FORMS[wire];
  return fc
    .record({
      answer: fc.record({
        thoughts: fc.array(word, { maxLength: 2 }),
        words: fc.array(word, { maxLength: 6 }),
        calls: fc.array(call, { maxLength: 2 }),
        reason: fc.constantFrom(...reasons),
      }),
      oddities: fc.subarray([...oddities, ...ON_ANY_WIRE], { maxLength: 5 }),
      reader: fc.constantFrom('iterator', 'iterator', 'helper', 'helper', 'json'),
      hold: fc.constantFrom('off', 'off', 'all'),
      cut: fc.option(fc.record({ kind: fc.constantFrom(...CUTS), place: fc.nat(), variant: fc.nat() }), { freq: 2 }),
      sizes: fc.array(fc.oneof(fc.integer({ min: 1, max: 30 }), fc.integer({ min: 1, max: 2000 })), {
        minLength: 2,
        maxLength: 6,
      }),
      pauses: fc.array(fc.nat(), { maxLength: 3 }),
    })
    .map((drawn) => ({ wire, ...drawn }));
}

/**
 * What the upstream sends, and what that makes of the answer: `whole`, `cut`, or `unprovable` where no reader could
 * tell, as when an upstream that marks every chunk as the last is cut cleanly between two.
 */
export function plan(behaviour) {
  const { wire, answer, reader, cut } = behaviour;
  const odd = new Set(behaviour.oddities);
  // With no finish and no output, nothing is an answer.
  if (answer.words.length === 0) odd.delete('no finish');
  if (cut?.kind === 'status') return { truth: 'cut', odd, status: [400, 401, 429, 500, 524][cut.variant % 5] };
  if (reader === 'json') {
    const bytes = Buffer.from(jsonAnswer(wire, answer, odd));
    if (!cut) return { truth: 'whole', odd, bytes };
    return {
      truth: 'cut',
      odd,
      bytes: bytes.subarray(0, cut.place % bytes.length),
      ending: BROKEN_CONNECTION[cut.kind],
    };
  }
  const events = spelt(FORMS[wire].events(answer, odd), odd);
  if (cut) return { odd, ...cutShort(wire, events, cut, odd) };
  const all = events.map(({ bytes }) => bytes).join('');
  return { truth: 'whole', odd, bytes: Buffer.from(odd.has('last line open') ? all.replace(/\r?\n$/, '') : all) };
}

function spelt(events, odd) {
  const isJson = (bytes) => bytes.includes('{');
  const opening = NOTICES.filter((bytes) => odd.has(isJson(bytes) ? 'notices' : 'wrapped comments'));
  return [...opening.map((bytes) => ({ bytes })), ...events]
    .flatMap((event, at) => (odd.has('pings') && at % 3 === 0 ? [{ bytes: ': PROCESSING\n\n' }, event] : [event]))
    .map((event, at) => {
      let { bytes } = event;
      if (odd.has('ids') && isJson(bytes)) bytes = `id: ${at}\n${bytes}`;
      if (odd.has('no space')) bytes = bytes.replace(/(?<=^|\n)data: /, 'data:');
      return { ...event, bytes: odd.has('CRLF') ? bytes.replaceAll('\n', '\r\n') : bytes };
    });
}

function cutShort(wire, events, { kind, place, variant }, odd) {
  // The answer is whole from this event on.
  const last = events.findLastIndex(({ finishes, output }) => finishes || output);
  const insideCall = events.flatMap(({ inCall }, at) => (inCall ? [at + 1] : []));
  if (kind === 'made-up stop' && insideCall.length === 0) kind = 'close';
  const count = kind === 'made-up stop' ? insideCall[place % insideCall.length] : place % (last + 1);
  const sent = events.slice(0, count);
  const next = Buffer.from(events[count].bytes.trimEnd());
  const torn =
    BETWEEN_EVENTS.includes(kind) || variant % 3 === 0 ? Buffer.alloc(0) : next.subarray(0, variant % next.length);
  const errors = [SCRIPTS[wire].overloaded, ...ERRORS];
  const added = {
    marker: SCRIPTS[wire].marker || DONE,
    error: errors[variant % errors.length] + (variant % 2 ? SCRIPTS[wire].marker : ''),
    'failed finish': FORMS[wire].failedFinish(FAILED[variant % FAILED.length]) + SCRIPTS[wire].marker,
    'made-up stop': FORMS[wire].stop(),
  };
  const bytes = Buffer.concat([
    Buffer.from(sent.map((event) => event.bytes).join('')),
    torn,
    Buffer.from(added[kind] ?? ''),
  ]);

  const firstFinish = sent.findIndex(({ finishes }) => finishes);
  const wentOn = sent.slice(firstFinish + 1).some(({ output }) => output);
  const endsInOutput = sent.findLast(({ finishes, output }) => finishes || output)?.finishes === false;
  const isOptional = odd.has('no finish');
  let shows = true;
  if (kind === 'marker') shows = firstFinish < 0 && !isOptional;
  else if (kind === 'end') shows = torn.includes('{') || (!isOptional && (firstFinish < 0 || endsInOutput));
  else if (kind in BROKEN_CONNECTION) shows = torn.includes('{') || firstFinish < 0 || wentOn;
  return { truth: shows ? 'cut' : 'unprovable', bytes, ending: BROKEN_CONNECTION[kind] };
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Plays a plan as the answer to one request. */
export async function play(response, request, { reader, sizes, pauses }, { odd, status, bytes, ending }) {
  if (odd.has('redirect') && !request.url.includes('moved=1')) {
    const location = `http://${request.headers.host}${request.url}${request.url.includes('?') ? '&' : '?'}moved=1`;
    return answers(307, '', { location })(response);
  }
  if (status) return answers(status, { error: { code: status, message: 'No' } })(response);
  const headers =
    reader === 'json'
      ? { 'content-type': 'application/json' }
      : odd.has('plain label')
        ? { 'content-type': 'text/plain' }
        : SSE;
  const finishFlush = ending ? zlib.constants.Z_SYNC_FLUSH : zlib.constants.Z_FINISH;
  const pieces = divide(odd.has('gzip') ? zlib.gzipSync(bytes, { finishFlush }) : bytes, sizes);
  const pausesAt = new Set(pauses.map((place) => place % (pieces.length + 1)));
  response.writeHead(200, { ...headers, ...(odd.has('gzip') && { 'content-encoding': 'gzip' }) }).flushHeaders();
  for (const [at, piece] of pieces.entries()) {
    if (pausesAt.has(at)) await sleep(PAUSE);
    if (response.destroyed) return;
    await new Promise((resolve) => response.write(piece, resolve));
  }
  // A reset discards what has not been read, which would move the cut.
  if (ending || pausesAt.has(pieces.length)) await sleep(PAUSE);
  if (response.destroyed) return;
  return ending ? ending(response) : response.end();
}
