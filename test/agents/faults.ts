// What the upstream does wrong. Each fault happens once in a run, and every other request is answered whole.
import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { PLACES, type Piece, type Place, type Wire } from './wires.ts';

export interface Fault {
  name: string;
  /** It hits the final answer. Others hit the first, which has the parallel calls. */
  hitsFinalAnswer?: boolean;
  /** It takes minutes, in which the agent only waits. */
  isLong?: true;
  appliesTo?: (wire: Wire) => boolean;
  play: (response: ServerResponse, pieces: Piece[], wire: Wire) => unknown;
}

const EVENT_GAP_MS = 5;
/** Time for the agent to read what came before the cut, and after a whole call to run its tool, on a busy machine. */
const BEFORE_CUT_MS = { thinking: 500, text: 500, arguments: 500, calls: 2000, finish: 2000 };
/** Longer than `hold_for`, so that the agent sits through all four minutes and the release. */
const SLOW_ANSWER_MS = 250_000;

export async function send(response: ServerResponse, pieces: Piece[], gapMs = EVENT_GAP_MS) {
  response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
  for (const piece of pieces) {
    if (typeof piece !== 'string' || response.destroyed) continue;
    response.write(piece);
    await sleep(gapMs);
  }
}

export async function sendWhole(response: ServerResponse, pieces: Piece[], gapMs?: number) {
  await send(response, pieces, gapMs);
  response.end();
}

export async function sendUpTo(response: ServerResponse, pieces: Piece[], place: Place) {
  const mark = pieces.findIndex((piece) => typeof piece !== 'string' && piece.place === place);
  await send(response, pieces.slice(0, mark));
  await sleep(BEFORE_CUT_MS[place]);
}

const ENDINGS = {
  reset: (response: ServerResponse) => response.socket?.resetAndDestroy(),
  end: (response: ServerResponse) => response.end(),
  marker: (response: ServerResponse, wire: Wire) => response.end(wire.endMarker),
  error: (response: ServerResponse, wire: Wire) => response.end(wire.errorEvent),
};

const cuts = PLACES.flatMap((place) =>
  Object.entries(ENDINGS).map(([ending, end]): Fault => ({
    name: `${place}-${ending}`,
    hitsFinalAnswer: place === 'text',
    appliesTo(wire) {
      if (ending === 'marker') return wire.endMarker !== undefined;
      // An event cannot follow half of another.
      return !(ending === 'error' && place === 'arguments' && wire.hasWholeCalls);
    },
    async play(response, pieces, wire) {
      await sendUpTo(response, pieces, place);
      end(response, wire);
    },
  })),
);

export const FAULTS: Fault[] = [
  { name: 'none', play: (response, pieces) => sendWhole(response, pieces) },
  ...cuts,
  { name: 'empty', play: (response) => sendWhole(response, []) },
  {
    name: '503',
    play: (response, _pieces, wire) =>
      response.writeHead(503, { 'content-type': 'application/json' }).end(JSON.stringify(wire.errorBody)),
  },
  {
    name: 'silent',
    hitsFinalAnswer: true,
    isLong: true,
    play: (response, pieces) => sendUpTo(response, pieces, 'text'),
  },
  {
    // Nothing is wrong with this answer, but while it is held the agent gets only heartbeats.
    name: 'slow',
    isLong: true,
    play: (response, pieces) =>
      sendWhole(response, pieces, SLOW_ANSWER_MS / pieces.filter((piece) => typeof piece === 'string').length),
  },
];
