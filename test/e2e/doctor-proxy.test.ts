import { expect, onTestFinished, test, vi } from 'vitest';
import { run } from '../../src/commands/doctor/index.ts';
import { readOptions } from '../../src/commands/doctor/options.ts';
import { follow } from '../../src/probe/trace.ts';
import { checkIn, doctor } from '../support/doctor.ts';
import { startProxy } from '../support/proxy.ts';
import { healthy } from '../support/routes.ts';
import { answers, HANG, startUpstream } from '../support/upstream.ts';

/** The test's own upstream, under a spelling that is not taken for loopback. */
const FAR = '[::ffff:7f00:1]';

function useEnvironment(variables) {
  for (const name of ['http_proxy', 'https_proxy', 'no_proxy']) {
    for (const spelling of [name, name.toUpperCase()]) vi.stubEnv(spelling, variables[spelling]);
  }
  onTestFinished(() => void vi.unstubAllEnvs());
}

const reachable = async (url) => checkIn((await doctor(url, '--model', 'm')).runs[0], 'reachable');

test.each([
  ['goes through HTTP_PROXY', FAR, undefined, 1],
  ['passes it by for a host in NO_PROXY', FAR, `other.test, ${FAR}`, 0],
  ['passes it by for loopback', '127.0.0.1', undefined, 0],
])('the doctor %s', async (_name, host, NO_PROXY, proxied) => {
  const upstream = await startUpstream(healthy);
  const proxy = await startProxy(upstream, FAR);
  useEnvironment({ HTTP_PROXY: proxy.address, NO_PROXY });
  expect((await reachable(upstream.url.replace('127.0.0.1', `me:a%40b@${host}`))).status).toBe('pass');
  expect(proxy.asked).toHaveLength(proxied);
  expect(upstream.requests[0].headers.authorization).toBe(`Basic ${btoa('me:a@b')}`);
});

test("the doctor reports HTTPS_PROXY's refusal, without its password", async () => {
  const upstream = await startUpstream(healthy);
  const proxy = await startProxy(upstream, 'other.test');
  useEnvironment({ HTTPS_PROXY: `http://me:MARK-word@${proxy.address}` });
  const { port } = new URL(upstream.url);
  const check = await reachable(`https://${FAR}:${port}/v1`);
  expect([check.cause, check.evidence]).toEqual(['unreachable', expect.stringContaining('Proxy response (403)')]);
  expect(JSON.stringify(check)).not.toContain('MARK');
  expect(proxy.asked).toMatchObject([{ method: 'CONNECT', url: `${FAR}:${port}` }]);
});

test("the doctor reports HTTP_PROXY's demand for a password", async () => {
  useEnvironment({ HTTP_PROXY: (await startUpstream(answers(407, 'Log in'))).origin });
  const check = await reachable((await startUpstream(healthy)).url.replace('127.0.0.1', FAR));
  expect([check.cause, check.evidence]).toEqual(['unreachable', expect.stringContaining('(407)')]);
});

test.each(['http', 'https'])('the doctor gives up on a proxy that never answers for %s', async (scheme) => {
  const proxy = await startUpstream(HANG);
  proxy.server.on('connect', (_request, socket) => onTestFinished(() => void socket.destroy()));
  useEnvironment({ HTTP_PROXY: proxy.origin });
  const { port } = new URL((await startUpstream(healthy)).url);
  const { target } = readOptions([`${scheme}://${FAR}:${port}/v1`], {});
  const trace = await follow(target, 'chat', { path: '/v1/chat/completions', headers: {}, body: {} }, 50);
  expect([trace.status, trace.gaveUp]).toEqual([undefined, true]);
});

test('a proxy variable that is no URL stops the doctor, and is not quoted', async () => {
  useEnvironment({ HTTP_PROXY: 'http://me:MARK/word@127.0.0.1:1' });
  const url = (await startUpstream(healthy)).url.replace('127.0.0.1', FAR);
  await expect(run([url])).rejects.toThrow(/^HTTP_PROXY: is not a proxy's URL(?!.*MARK)/);
});
