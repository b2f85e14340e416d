// Both ends of a benchmark: the upstream, and the clients. They share a process, and so a clock.
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { Pool } from 'undici';

/** An upstream that answers with whatever `serve` is at the time. */
export async function startBenchUpstream(tls) {
  const server = tls ? https.createServer(tls) : http.createServer();
  server.keepAliveTimeout = 600_000;
  const upstream = {
    serve: undefined,
    caFile: tls?.caFile,
    origin: '',
    close: () => server.close().closeAllConnections(),
  };
  server.on('request', (request, response) => request.resume().on('end', () => upstream.serve(response, request)));
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');
  upstream.origin = `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`;
  return upstream;
}

const chunked = (piece) => [
  Buffer.from(`${Buffer.byteLength(piece).toString(16)}\r\n`),
  Buffer.from(piece),
  Buffer.from('\r\n'),
];

export const openStream = (response) => response.writeHead(200, { 'content-type': 'text/event-stream' });

/** Serves pieces that arrive together, each as an HTTP chunk of its own. */
export function together(pieces) {
  const framed = Buffer.concat(pieces.flatMap(chunked));
  return (response) => {
    const { socket } = response;
    socket.cork();
    openStream(response).flushHeaders();
    socket.write(framed);
    response.end();
    socket.uncork();
  };
}

/**
 * Sends `count` requests, `concurrency` at a time, and throws unless every answer passes `isWhole(size, tail)`.
 * `request` gives each one's path, headers and body, and `onData` sees every chunk, with a token for its answer.
 */
export async function drive(proxy, { request, isWhole, onData, concurrency }, count) {
  const pool = new Pool(proxy.url, { bodyTimeout: 120_000, headersTimeout: 120_000, connect: { ca: proxy.ca } });
  const ask = () =>
    new Promise((resolve, reject) => {
      const { path, headers, body } = request(proxy);
      const common = { 'content-type': 'application/json', authorization: 'Bearer bench-key-0001' };
      let [status, size, before, last] = [0, 0, Buffer.alloc(0), Buffer.alloc(0)];
      pool.dispatch(
        { method: 'POST', path, body, headers: { ...common, ...headers, ...proxy.headers } },
        {
          onRequestStart() {},
          onResponseStart: (_controller, code) => void (status = code),
          onResponseData(controller, chunk) {
            [size, before, last] = [size + chunk.length, last, chunk];
            onData?.(chunk, controller);
          },
          onResponseEnd() {
            const tail = Buffer.concat([before.subarray(-2000), last.subarray(-2000)]).toString();
            if (status === 200 && isWhole(size, tail, proxy)) resolve();
            else
              reject(
                new Error(
                  `${proxy.name} gave a broken answer: status ${status}, ${size} bytes, ending ${tail.slice(-400)}`,
                ),
              );
          },
          onResponseError: (_controller, error) => reject(error),
        },
      );
    });
  let left = count;
  const client = async () => {
    while (left-- > 0) await ask();
  };
  try {
    await Promise.all(Array.from({ length: Math.min(concurrency, count) }, client));
  } finally {
    await pool.destroy();
  }
}
