import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { onTestFinished } from 'vitest';
import { freePort } from './tools.ts';

export const SSE = { 'content-type': 'text/event-stream' };

/**
 * A scripted upstream on loopback, closed when the test ends. Each script is `(response, request, index) => …`;
 * requests take them in turn, and the last one serves all the rest.
 */
export function startUpstream(...scripts) {
  return serve(http.createServer(), 'http', scripts);
}

export function startTlsUpstream(tls, ...scripts) {
  return serve(https.createServer(tls), 'https', scripts);
}

async function serve(server, scheme, scripts) {
  const requests = [];
  // Under Node's 5 s, whether a connection is still pooled would depend on the test's pace.
  server.keepAliveTimeout = 60_000;
  server.on('request', (incoming, response) => {
    const chunks = [];
    const closed = new Promise((resolve) => response.on('close', resolve));
    incoming.on('data', (chunk) => chunks.push(chunk));
    incoming.on('end', () => {
      const bytes = Buffer.concat(chunks);
      const { method, url, headers, socket } = incoming;
      const request = { method, url, headers, socket, bytes, closed, json: () => JSON.parse(bytes.toString()) };
      const index = requests.push(request) - 1;
      void scripts[Math.min(index, scripts.length - 1)](response, request, index);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  onTestFinished(close);
  const origin = `${scheme}://127.0.0.1:${server.address().port}`;
  return { origin, url: `${origin}/v1`, requests, server, close };
}

/** The URL of a port on which nothing listens. */
export async function deadUrl() {
  return `http://127.0.0.1:${await freePort()}/v1`;
}

/** In a stream's steps: close the connection with the body unfinished, reset it, or never send more. */
export const CLOSE = (response) => void response.socket.end();
export const RESET = (response) => void response.socket.resetAndDestroy();
export const HANG = () => new Promise(() => {});

/**
 * A script that answers 200 and takes each step in turn: bytes are written, a number is a pause in milliseconds,
 * a promise is awaited and a function is called with the response. Arrays are flattened. Then the body ends.
 */
export function streams(...steps) {
  return async (response) => {
    response.writeHead(200, SSE).flushHeaders();
    for (const step of steps.flat(Infinity)) {
      if (response.destroyed) return;
      if (typeof step === 'number') await new Promise((resolve) => setTimeout(resolve, step));
      else if (typeof step === 'function') await step(response);
      else if (step instanceof Promise) await step;
      else await new Promise((resolve) => response.write(step, resolve));
      if (step === CLOSE || step === RESET) return;
    }
    response.end();
  };
}

/** A script that answers at once. An object is sent as JSON. */
export function answers(status, body, headers = {}) {
  const isJson = typeof body === 'object' && !Buffer.isBuffer(body);
  return (response) => {
    response.writeHead(status, { ...(isJson && { 'content-type': 'application/json' }), ...headers });
    response.end(isJson ? JSON.stringify(body) : body);
  };
}

/** A promise that the test resolves, to move a script on in step with the client. */
export function gate() {
  const { promise, resolve } = Promise.withResolvers();
  return Object.assign(promise, { open: resolve });
}
