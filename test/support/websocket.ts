// A scripted WebSocket upstream, and a client that keeps what it is sent. Neither needs a test runner.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { WebSocket, WebSocketServer } from 'ws';
import { SCRIPTS } from './scripts.ts';

/** The data of SSE events, which is what Responses sends as messages. */
export const messagesOf = (events) => events.map((event) => /^data: (.*)$/m.exec(event)[1]);
export const ANSWER = messagesOf(SCRIPTS.responses.whole());
export const create = (more = {}) => ({ type: 'response.create', model: 'm', input: 'Hello', ...more });

/** Steps that end a connection: with no close frame, with a reset, and with a close frame. */
export const DROP = (link) => void link.socket.end();
export const RESET = (link) => void link.socket.resetAndDestroy();
export const closes = (code, reason) => (link) => link.ws.close(code, reason);

/**
 * A script that takes each step in turn: a string or Buffer is sent, an object is sent as JSON, a number is a pause in
 * milliseconds, a promise is awaited and a function is called with the link. Arrays are flattened.
 */
export function sends(...steps) {
  return async (link) => {
    for (const step of steps.flat(Infinity)) {
      if (typeof step === 'number') await new Promise((resolve) => setTimeout(resolve, step));
      else if (typeof step === 'function') await step(link);
      else if (step instanceof Promise) await step;
      else await link.send(step);
    }
  };
}

export const echoes = (link, { bytes, isBinary }) => link.ws.send(bytes, { binary: isBinary });

/** One end of a connection, with every message that it has received. */
function linkOf(ws) {
  const link = {
    ws,
    messages: [],
    pings: 0,
    get texts() {
      return link.messages.map(({ bytes }) => bytes.toString());
    },
    get events() {
      return link.texts.map((message) => JSON.parse(message));
    },
    closed: new Promise((resolve) => ws.on('close', (code, reason) => resolve({ code, reason: reason.toString() }))),
    /** Resolves once it has been written. */
    send: (message) =>
      new Promise((resolve) => {
        ws.send(typeof message === 'string' || Buffer.isBuffer(message) ? message : JSON.stringify(message), resolve);
      }),
    /** Waits until this many messages have come in all, and fails if the connection closes first. */
    async received(count) {
      while (link.messages.length < count) {
        if (ws.readyState === ws.CLOSED)
          throw new Error(`closed ${JSON.stringify(await link.closed)}: ${link.texts.join()}`);
        await new Promise((resolve) => (wake = resolve));
      }
      return link;
    },
  };
  let wake = () => {};
  ws.on('message', (bytes, isBinary) => link.messages.push({ bytes, isBinary }));
  ws.on('ping', () => link.pings++).on('error', () => {});
  for (const name of ['message', 'close']) ws.on(name, () => wake());
  return link;
}

/**
 * An upstream on loopback. Each script is `(link, message, index) => …`; messages take them in turn, on whatever
 * connection they come, and the last serves all the rest. `headers` are added to the 101.
 */
export async function serveWebSocket(scripts, { tls, headers = [] } = {}) {
  const server = tls ? https.createServer(tls) : http.createServer();
  const sockets = new WebSocketServer({ server, perMessageDeflate: true, maxPayload: 0 });
  const links = [];
  let count = 0;
  sockets.on('headers', (lines) => lines.push(...headers));
  sockets.on('connection', (ws, { url, headers, socket }) => {
    const link = Object.assign(linkOf(ws), { url, headers, socket });
    links.push(link);
    ws.on('message', (bytes, isBinary) => {
      const message = { bytes, isBinary, json: () => JSON.parse(bytes.toString()) };
      const index = count++;
      void scripts[Math.min(index, scripts.length - 1)]?.(link, message, index);
    });
  });
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
  const origin = `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`;
  const close = () => {
    for (const ws of sockets.clients) ws.terminate();
    server.close().closeAllConnections();
  };
  return { origin, url: `${origin}/v1`, links, server, close };
}

/** Resolves with a link whose `status` is 101, or with the `status`, `headers` and `error` of a refusal. */
export function connect(url, { path = '/v1/responses', protocols = [], ...options } = {}) {
  const ws = new WebSocket(url.replace(/^http/, 'ws') + path, protocols, { maxPayload: 0, ...options });
  const link = linkOf(ws);
  return new Promise((resolve, reject) => {
    ws.once('error', reject);
    ws.once('upgrade', ({ headers, socket }) => Object.assign(link, { status: 101, headers, socket }));
    ws.once('open', () => resolve(link));
    ws.once('unexpected-response', (_request, response) => {
      const { statusCode: status, headers } = response;
      text(response).then((body) => resolve({ status, headers, body, error: errorIn(body) }), reject);
    });
  });
}

const errorIn = (body) => (body.startsWith('{') ? JSON.parse(body).error : undefined);
