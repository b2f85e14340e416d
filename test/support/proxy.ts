import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { onTestFinished } from 'vitest';

/**
 * An outbound proxy that knows the test's `upstream` as `name`, and refuses every other host. It takes both CONNECT
 * and absolute-form requests, and lists them in `asked`.
 */
export async function startProxy(upstream, name) {
  const { protocol, port } = new URL(upstream.url);
  const host = `${name}:${port}`;
  const asked = [];
  const sockets = [];
  const note = ({ method, url, headers }) => asked.push({ method, url, authorization: headers['proxy-authorization'] });

  const server = http.createServer((request, response) => {
    note(request);
    const { method, headers } = request;
    const url = URL.parse(request.url);
    if (url?.host !== host) return void response.writeHead(403).end();
    const onward = http.request({ host: '127.0.0.1', port, method, path: url.pathname + url.search, headers });
    onward.on('response', (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
    request.pipe(onward.on('error', () => response.destroy()));
  });
  server.on('connect', (request, socket) => {
    note(request);
    if (request.url !== host) return void socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
    const onward = net.connect(Number(port), '127.0.0.1', () => socket.write('HTTP/1.1 200 OK\r\n\r\n'));
    socket.pipe(onward.on('error', () => socket.destroy())).pipe(socket);
  });
  server.on('connection', (socket) => sockets.push(socket.on('error', () => {})));

  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { asked, address: `127.0.0.1:${server.address().port}`, upstreamUrl: `${protocol}//${host}/v1` };
}
