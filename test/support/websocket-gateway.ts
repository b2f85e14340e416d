import { once } from 'node:events';
import net from 'node:net';
import { onTestFinished } from 'vitest';
import { gatewayTo } from './gateway.ts';
import { connect, serveWebSocket } from './websocket.ts';

/** `serveWebSocket`, closed when the test ends. */
export async function startWebSocketUpstream(scripts = [], options = {}) {
  const upstream = await serveWebSocket(scripts, options);
  onTestFinished(upstream.close);
  return upstream;
}

/** A scripted upstream, a gateway to it with `config` laid over its own, and a way to connect to that. */
export async function startPair(scripts, config = {}) {
  const upstream = await startWebSocketUpstream(scripts);
  const gateway = await gatewayTo(upstream, config);
  return { upstream, gateway, open: (options) => connect(gateway.url, options) };
}

/** A TCP hop in front of `url` that cuts a connection on which nothing has come back for `idle` milliseconds. */
export async function startImpatientHop(url, idle) {
  const server = net.createServer((near) => {
    const far = net.connect(Number(new URL(url).port), '127.0.0.1');
    const cut = () => [near, far].forEach((socket) => socket.destroy());
    let timer = setTimeout(cut, idle);
    far.on('data', () => {
      clearTimeout(timer);
      timer = setTimeout(cut, idle);
    });
    near.on('error', cut).pipe(far.on('error', cut)).pipe(near);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { url: `http://127.0.0.1:${server.address().port}` };
}

export const SECRET = 'sk-upstream-secret-0001';
export const KEY = 'sw-client-key-00000001';
export const WITH_KEY = { headers: { authorization: `Bearer ${KEY}` } };

/** A config in which the upstream has our secret, and one client has `KEY` and these settings. */
export const keyed = (client = {}, upstream = {}) => ({
  upstream: { key: SECRET, ...upstream },
  clients: [{ name: 'app', key: KEY, ...client }],
});
