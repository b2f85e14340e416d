// Whole HTTP chunks bypass undici's parser. Whatever the bytes and however they arrive, the result must be undici's own.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import * as fc from 'fast-check';
import { Client } from 'undici';
import { expect, onTestFinished, test } from 'vitest';
import { HttpTransport } from '../../src/upstream/http-transport.ts';
import { WIRES } from '../../src/wires/index.ts';
import { forAll } from '../support/fuzz.ts';
import { settingsWith } from '../support/pure-exchange.ts';

const CHUNKED = 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n';
const mostly = (usual, ...odd) => fc.oneof({ weight: 3, arbitrary: fc.constant(usual) }, fc.constantFrom(...odd));

const head = mostly(
  CHUNKED,
  `HTTP/1.1 103 Early Hints\r\nLink: <chunked>\r\n\r\n${CHUNKED}`,
  'HTTP/1.1 200 OK\r\nX-Note: chunked\r\nConnection: close\r\n\r\n',
  'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: identity\r\n\r\n',
  'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n',
  'HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n',
  'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\n',
  'HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n',
);

const data = fc
  .array(fc.constantFrom('a', '\r\n', '0\r\n\r\n', '3\r\nabc\r\n', '\xff', 'x'.repeat(300), 'y'.repeat(70_000)), {
    minLength: 1,
    maxLength: 4,
  })
  .map((parts) => parts.join(''));

const size = mostly(
  (hex) => hex,
  (hex) => hex.toUpperCase(),
  (hex) => hex.padStart(9, '0'),
  (hex) => `${hex};name=value`,
  (hex) => `${hex}g`,
);

const chunk = fc
  .tuple(data, size, fc.oneof({ weight: 30, arbitrary: fc.constant('\r\n') }, fc.constantFrom('\n', 'ab', '')))
  .map(([bytes, write, end]) => `${write(bytes.length.toString(16))}\r\n${bytes}${end}`);

const response = fc.record({
  parts: fc.tuple(
    head,
    fc.array(chunk, { maxLength: 8 }),
    mostly('0\r\n\r\n', '0\r\nTrailer: a\r\n\r\n', '', '5\r\nab'),
  ),
  /** For each part, where it is split in two writes, counted from either end, and whether a write ends with it. */
  splits: fc.array(fc.tuple(fc.option(fc.integer({ min: -6, max: 6 }), { freq: 2 }), fc.boolean()), {
    minLength: 10,
    maxLength: 10,
  }),
  pausesAt: fc.option(fc.nat(4), { freq: 2 }),
});

function writesOf({ parts, splits }) {
  const writes = [''];
  parts.flat().forEach((part, index) => {
    const [at, endsWrite] = splits[index];
    writes[writes.length - 1] += at === null ? part : part.slice(0, at);
    if (at !== null) writes.push(part.slice(at));
    if (endsWrite) writes.push('');
  });
  return writes;
}

test('a response reads the same as through undici alone', async () => {
  let writes;
  const play = async (socket, mine) => {
    await new Promise((resolve) => socket.once('data', resolve));
    for (const bytes of mine) {
      await new Promise((resolve) => socket.write(bytes, 'latin1', resolve));
      await nextTurn();
      await nextTurn();
    }
    socket.end();
  };
  const server = createServer(
    { noDelay: true },
    (socket) =>
      void play(
        socket.on('error', () => {}),
        writes,
      ),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const origin = `http://127.0.0.1:${server.address().port}`;
  const [upstream] = settingsWith({ upstreams: [{ url: origin }] }).upstreams;
  const transport = new HttpTransport();
  onTestFinished(() => transport.close().finally(() => server.close()));

  const throughUndici = () =>
    new Promise((resolve) => {
      const seen = { body: '' };
      new Client(origin).dispatch(
        { method: 'GET', path: '/', reset: true },
        {
          onRequestStart() {},
          onResponseStart(_controller, status) {
            if (status >= 200) seen.status = status;
          },
          onResponseData: (_controller, bytes) => (seen.body += bytes.toString('latin1')),
          onResponseEnd: () => resolve({ ...seen, whole: true }),
          onResponseError: () => resolve({ ...seen, whole: false }),
        },
      );
    });

  const throughUs = (pausesAt) =>
    new Promise((resolve) => {
      const seen = { body: '' };
      let calls = 0;
      const mayPause = () => {
        if (calls++ !== pausesAt) return;
        handle.pause();
        setTimeout(() => handle.resume(), 1);
      };
      const handle = transport.send(
        { method: 'GET', headers: {}, dialect: WIRES.chat, readsAnswer: true },
        { upstream, fresh: true, path: '/', query: '' },
        {
          connected() {},
          head: (status) => mayPause((seen.status = status)),
          data: (bytes) => mayPause((seen.body += bytes.toString('latin1'))),
          bodyEnded: () => resolve({ ...seen, whole: true }),
          failed: () => resolve({ ...seen, whole: false }),
        },
      );
    });

  const endings = new Set();
  await forAll(
    response,
    async (drawn) => {
      writes = writesOf(drawn);
      const expected = await throughUndici();
      const actual = await throughUs(drawn.pausesAt);
      endings.add(expected.whole);
      expect(actual).toEqual(expected);
    },
    1000,
  );
  expect(endings.size).toBe(2);
});

test("a response that is resumed while a WebSocket's read is handled gets none of that read", async () => {
  const server = createServer((socket) => socket.on('error', () => {}));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const [upstream] = settingsWith({ upstreams: [{ url: `http://127.0.0.1:${server.address().port}` }] }).upstreams;
  const transport = new HttpTransport();
  onTestFinished(() => transport.close().finally(() => server.close()));
  const ask = async (head, listener) => {
    const handle = transport.send(
      { method: 'GET', headers: {}, dialect: WIRES.chat, readsAnswer: true },
      { upstream, fresh: true, path: '/', query: '' },
      { connected() {}, ...listener },
    );
    const [socket] = await once(server, 'connection');
    await once(socket, 'data');
    socket.write(head);
    return { handle, socket };
  };

  const [begun, upgraded, ended] = Array.from({ length: 3 }, () => Promise.withResolvers());
  let body = '';
  const paused = await ask('HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n', {
    head: () => begun.resolve(paused.handle.pause()),
    data: (bytes) => (body += bytes),
    bodyEnded: ended.resolve,
    failed: ended.reject,
  });
  await begun.promise;
  const tunnel = await ask('HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n', {
    upgraded: (_headers, socket) => upgraded.resolve(socket.on('data', () => paused.handle.resume())),
  });
  const ours = await upgraded.promise;
  tunnel.socket.write('frame');
  await once(ours, 'data');
  ours.destroy();
  paused.socket.end('whole');
  await ended.promise;
  expect(body).toBe('whole');
});
