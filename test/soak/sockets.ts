// Both ends of the storm's WebSocket cases: Responses turns, and tunnels.
import assert from 'node:assert/strict';
import { SCRIPTS } from '../support/scripts.ts';
import { closes, connect, create, DROP, messagesOf, RESET, sends } from '../support/websocket.ts';
import { PRIVATE, quoting } from './cases.ts';
import { headersFor } from './clients.ts';

const { responses } = SCRIPTS;
const HALF_A_FRAME = (link) => void link.socket.end(Buffer.from('\x81\x40{"type":', 'latin1'));
const NORMAL_CLOSES = [1000, 1001, 1005];
/** The upstream's error, or the gateway's. */
const isError = (message) => message.includes('"type":"error"');

const inOneWrite = (messages) => (link) => {
  link.socket.cork();
  const written = Promise.all(messages.map(link.send));
  link.socket.uncork();
  return written;
};

/** Has the upstream answer the next message with all of `messages` and `end`, or with some and then a fault. */
function plan(theCase, serveWith, { messages, end = [], faults }) {
  const { random } = theCase;
  const fate = ['cut', 'cut', 'left'][random(12)] ?? 'whole';
  const sent = fate === 'whole' ? messages : messages.slice(0, 1 + random(messages.length - 1));
  const [pick, pause] = [random(60), random(50) === 0 ? 120 : []];
  serveWith((link) => {
    const message = quoting(theCase, link.headers);
    const all = [DROP, RESET, HALF_A_FRAME, closes(1011, message), ...faults(message)];
    const ending = { whole: end, cut: all[pick % all.length], left: [] }[fate];
    return sends(sent[0], pause, inOneWrite(sent.slice(1)), ending)(link);
  });
  return { fate, sent };
}

async function upgrade(theCase, gateway, path, more) {
  const link = await connect(gateway.url, { path, headers: { ...headersFor(theCase), ...more } });
  assert.ok(link.status === 101 || !link.body.includes(PRIVATE.upstreamKey), "a client was sent the upstream's key");
  return link;
}

/** Reads until a message `isLast`, or the connection closes. */
async function readUntil(link, isLast) {
  while (link.messages.length === 0 || !isLast(link.messages.at(-1).bytes.toString())) {
    if (!(await link.received(link.messages.length + 1).catch(() => false))) break;
  }
  return link.messages.splice(0).map(({ bytes, isBinary }) => (isBinary ? bytes : bytes.toString()));
}

/** A few responses on one connection, up to the first that is not whole. */
async function turns(theCase, { gateway, tries, serveWith }) {
  const { number, words, prompt, rescue, random } = theCase;
  // Under `--rescue`, only a client that opts out of it gets a WebSocket.
  const optsOut = random(10) > 0;
  const more = optsOut ? { 'x-streamward-hold': 'off', 'x-streamward-continue': 'never' } : {};
  const link = await upgrade(theCase, gateway, '/v1/responses', more);
  if (rescue && !optsOut) assert.equal(link.status, 426);
  if (link.status !== 101) return [{ seen: link.status === 426 && rescue && !optsOut ? 'declined' : 'error' }];

  // An upgrade that failed over has a record of its own.
  const sightings = tries.length > 1 ? [{ seen: 'upgraded' }] : [];
  for (let turn = random(5); turn >= 0; turn--) {
    const { fate, sent } = plan(theCase, serveWith, {
      messages: messagesOf(responses.whole(words.map((word) => `${word}#${turn}`))),
      faults: (message) => [closes(1000), messagesOf([responses.overloaded.replace('Overloaded', message)])],
    });
    void link.send(create({ input: prompt }));
    const got = await readUntil(link, (message) => isError(message) || (fate !== 'cut' && message === sent.at(-1)));
    const context = `case ${number} (a turn, ${fate}): ${got.slice(-2).join('\n')}`;
    if (fate === 'cut') {
      assert.ok(got.length > 0 && isError(got.at(-1)), `a cut passed as whole: ${context}`);
      assert.ok(!got.pop().includes(PRIVATE.upstreamKey), `a client was sent the upstream's key: ${context}`);
    }
    assert.deepEqual(got, fate === 'cut' ? sent.slice(0, got.length) : sent, `an answer was spoiled: ${context}`);
    sightings.push({ seen: fate === 'cut' ? 'error' : fate, cut: fate === 'cut', verbatim: true });
    if (fate !== 'whole') break;
  }
  if (random(2)) link.ws.close(1000);
  else link.ws.terminate();
  return sightings;
}

/** Text and binary messages, which only a normal close shows to be all. */
async function tunnels(theCase, { gateway, serveWith }) {
  const { number, words, prompt } = theCase;
  const link = await upgrade(theCase, gateway, '/v1/realtime?model=m');
  if (link.status !== 101) return [{ seen: 'error' }];
  const { fate, sent } = plan(theCase, serveWith, {
    messages: ['{"type":"session.created"}', ...words.map((word, index) => (index % 3 ? word : Buffer.from(word)))],
    end: closes(1000),
    faults: () => [],
  });
  void link.send(prompt);
  if (fate === 'left') {
    await link.received(sent.length);
    link.ws.terminate();
  }
  const { code, reason } = await link.closed;
  const got = await readUntil(link, () => false);
  const context = `case ${number} (a tunnel, ${fate}): close ${code} ${reason}`;
  assert.ok(!reason.includes(PRIVATE.upstreamKey), `a client was sent the upstream's key: ${context}`);
  if (fate === 'cut') assert.ok(!NORMAL_CLOSES.includes(code), `a cut passed as whole: ${context}`);
  if (fate === 'whole') assert.equal(code, 1000, `an answer was spoiled: ${context}`);
  assert.deepEqual(got, fate === 'cut' ? sent.slice(0, got.length) : sent, `an answer was spoiled: ${context}`);
  return [{ seen: fate === 'cut' ? 'error' : fate, cut: fate === 'cut', verbatim: true }];
}

export const SOCKET_CLIENTS = { turns, tunnels };
