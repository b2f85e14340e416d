// Faults that say nothing about the side on which they show.
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { gatewayOver } from '../support/routes.ts';
import { SCRIPTS } from '../support/scripts.ts';

const { chat } = SCRIPTS;

async function listening(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { url: `http://127.0.0.1:${server.address().port}/v1` };
}

test.each([
  ['reset', (socket) => socket.resetAndDestroy()],
  ['closed', (socket) => socket.destroy()],
])('a pooled connection that is %s just before its reuse is no failure', async (_name, drop) => {
  const { gateway, main } = await gatewayOver({ main: {} }, { retry: { attempts: 1 } });
  const agent = new http.Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  const send = () => gateway.send({ ...chat.request(), agent });
  await send();
  // The gateway finds the request and the dead connection in one turn, in that order.
  for (let round = 0; round < 8; round++) {
    const reply = send();
    process.nextTick(() => process.nextTick(() => drop(main.requests.at(-1).socket)));
    expect((await reply).text).toBe(chat.whole().join(''));
  }
  await gateway.record(8);
  expect(gateway.records.flatMap(({ attempts }) => attempts.map(({ cause }) => cause))).not.toContain('unreachable');
});

const LARGE = 'x'.repeat(16 * 2 ** 20);
const REFUSAL = '{"error":{"message":"Too large"}}';

test.each([
  ['a prompt', chat.request({ messages: [{ role: 'user', content: LARGE }] })],
  ['a file', { path: '/v1/files', body: LARGE }],
])('a 413 that comes, with a close, while %s is still going up reaches the client', async (_name, request) => {
  const head = `HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: ${REFUSAL.length}\r\n\r\n`;
  const refuse = (socket) => socket.once('data', () => socket.write(head + REFUSAL, () => socket.destroy()));
  const gateway = await gatewayTo(await listening(net.createServer(refuse)));
  for (let round = 0; round < 6; round++) {
    const { status, text } = await gateway.send(request);
    expect([status, text, (await gateway.record(round)).attempts.length]).toEqual([413, REFUSAL, 1]);
  }
  expect(await gateway.metrics()).toContain('streamward_upstream_up{upstream="main"} 1');
});

test('an upstream that stops reading an upload is the one that times out', async () => {
  const deaf = (socket) => onTestFinished(() => void socket.destroy());
  const upstream = await listening(net.createServer({ pauseOnConnect: true }, deaf));
  const gateway = await gatewayTo(upstream, { timeouts: { client: '300ms', idle: '1500ms' } });
  const reply = await gateway.send({ path: '/v1/files', body: Buffer.alloc(64 * 2 ** 20) });
  expect([reply.status, reply.json().error.code]).toEqual([504, 'upstream_timeout']);
});
