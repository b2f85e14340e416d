import net from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { run } from '../../src/commands/doctor/index.ts';
import { readOptions } from '../../src/commands/doctor/options.ts';
import { follow } from '../../src/probe/trace.ts';
import { checkIn, doctor } from '../support/doctor.ts';
import { fails, healthy } from '../support/routes.ts';
import { startUpstream } from '../support/upstream.ts';

/** The test's own upstream, under a spelling that is not taken for loopback. */
const FAR = '[::ffff:7f00:1]';

function useEnvironment(variables) {
  for (const name of ['http_proxy', 'https_proxy', 'no_proxy']) {
    for (const spelling of [name, name.toUpperCase()]) vi.stubEnv(spelling, variables[spelling]);
  }
  onTestFinished(() => void vi.unstubAllEnvs());
}

/** A proxy that gives the socket of each CONNECT to `tunnel`. */
async function startProxy(tunnel) {
  const { server, origin } = await startUpstream(fails(405));
  const asked = [];
  server.on('connect', ({ url }, socket) => {
    asked.push(url);
    onTestFinished(() => void socket.destroy());
    tunnel(socket.on('error', () => {}));
  });
  return { origin, asked };
}

const reachable = async (url) => checkIn((await doctor(url, '--model', 'm')).runs[0], 'reachable');

test.each([
  ['goes through HTTP_PROXY', FAR, undefined, 1],
  ['passes it by for a host in NO_PROXY', FAR, `other.test, ${FAR}`, 0],
  ['passes it by for loopback', '127.0.0.1', undefined, 0],
])('the doctor %s', async (_name, host, NO_PROXY, tunnels) => {
  const upstream = await startUpstream(healthy);
  const proxy = await startProxy((socket) => {
    const onward = net.connect(upstream.server.address().port, '127.0.0.1');
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(onward.on('error', () => socket.destroy())).pipe(socket);
  });
  useEnvironment({ HTTP_PROXY: proxy.origin, NO_PROXY });
  expect((await reachable(upstream.url.replace('127.0.0.1', `me:a%40b@${host}`))).status).toBe('pass');
  expect(proxy.asked).toHaveLength(tunnels);
  expect(upstream.requests[0].headers.authorization).toBe(`Basic ${btoa('me:a@b')}`);
});

test("the doctor reports HTTPS_PROXY's refusal, without its password", async () => {
  const proxy = await startProxy((socket) => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n'));
  useEnvironment({ HTTPS_PROXY: proxy.origin.replace('//', '//me:MARK-word@') });
  const { port } = new URL((await startUpstream(healthy)).url);
  const check = await reachable(`https://${FAR}:${port}/v1`);
  expect([check.cause, check.evidence]).toEqual(['unreachable', expect.stringContaining('Proxy response (403)')]);
  expect(JSON.stringify(check)).not.toContain('MARK');
  expect(proxy.asked).toEqual([`${FAR}:${port}`]);
});

test('the doctor gives up on a proxy that never answers', async () => {
  useEnvironment({ HTTP_PROXY: (await startProxy(() => {})).origin });
  const { target } = readOptions([(await startUpstream(healthy)).url.replace('127.0.0.1', FAR)], {});
  const trace = await follow(target, 'chat', { path: '/v1/chat/completions', headers: {}, body: {} }, 50);
  expect([trace.status, trace.gaveUp]).toEqual([undefined, true]);
});

test('a proxy variable that is no URL stops the doctor, and is not quoted', async () => {
  useEnvironment({ HTTP_PROXY: 'http://me:MARK/word@127.0.0.1:1' });
  const url = (await startUpstream(healthy)).url.replace('127.0.0.1', FAR);
  await expect(run([url])).rejects.toThrow(/^HTTP_PROXY: is not a proxy's URL(?!.*MARK)/);
});
