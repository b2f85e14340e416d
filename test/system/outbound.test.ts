import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { open } from '../support/gateway.ts';
import { startProxy } from '../support/proxy.ts';
import { fails, healthy } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { until } from '../support/time.ts';
import { COMMAND, program, run, scratchFolder, startGatewayProcess } from '../support/tools.ts';
import { answers, gate, startTlsUpstream, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const WHOLE = chat.whole().join('');
/** Only the test's proxy knows this name. The gateway hands it over without looking it up. */
const NAME = 'upstream.test';

/** A private CA, and a certificate from it for these names. */
async function certify(names = `IP:127.0.0.1,DNS:${NAME}`) {
  const cwd = await scratchFolder();
  const request = 'req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1';
  const openssl = (rest) => run(program('openssl'), `${request} ${rest}`.split(' '), { cwd });
  await openssl('-subj /CN=ca -keyout ca.key -out ca.pem');
  await openssl(`-subj /CN=upstream -CA ca.pem -CAkey ca.key -keyout key -out cert -addext subjectAltName=${names}`);
  const tls = { key: await readFile(join(cwd, 'key')), cert: await readFile(join(cwd, 'cert')) };
  return { tls, trusted: { NODE_EXTRA_CA_CERTS: join(cwd, 'ca.pem') } };
}

async function serve(urls, env, more = {}) {
  const file = join(await scratchFolder(), 'config.yaml');
  const upstreams = urls.map((url, index) => ({ name: `u${index}`, url, key: 'passthrough' }));
  await writeFile(file, JSON.stringify({ upstreams, ...more }));
  const gateway = await startGatewayProcess([...COMMAND, '--config', file], { env });
  const records = () => (gateway.output().match(/^.*"outcome".*\n/gm) ?? []).map((line) => JSON.parse(line));
  return {
    ...gateway,
    send: async (request = chat.request()) => (await open(gateway.url, request)).finish(),
    causes: async (index) => (await until(() => records()[index])).attempts.map(({ cause }) => cause),
  };
}

test('a private CA is trusted through NODE_EXTRA_CA_CERTS, and failover works over TLS on every wire', async () => {
  const { tls, trusted } = await certify();
  const [down, backup] = await Promise.all([startTlsUpstream(tls, fails(503)), startTlsUpstream(tls, healthy)]);
  const gateway = await serve([down.url, backup.url], trusted);
  for (const wire of EVERY_WIRE) expect((await gateway.send(wire.request())).text).toBe(wire.whole().join(''));
  expect([down.requests.length, backup.requests.length]).toEqual([4, 4]);
});

test('over TLS, clients that stop reading for a while get every byte of their own answers', async () => {
  const { tls, trusted } = await certify();
  const answerOf = (index) => chat.whole(Array(20_000).fill(String(index).repeat(1000))).join('');
  const upstream = await startTlsUpstream(tls, (response, _request, index) => streams(answerOf(index))(response));
  const gateway = await serve([upstream.url], trusted);
  const replies = [await open(gateway.url, chat.request()), await open(gateway.url, chat.request())];
  // Bytes are held for a client only once its upstream has been paused.
  await until(async () =>
    /^streamward_buffered_bytes \d{6}/m.test(await (await fetch(`${gateway.adminUrl}/metrics`)).text()),
  );
  await Promise.all(replies.map((reply) => reply.finish()));
  expect(replies.map(({ text }, index) => text === answerOf(index))).toEqual([true, true]);
});

test('over TLS, a 413 that comes before the upload ends reaches the client', async () => {
  const { tls, trusted } = await certify();
  const upstream = await startTlsUpstream(tls, healthy);
  upstream.server.removeAllListeners('request').on('request', ({ socket }) => {
    socket.write('HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\n{}', () => socket.destroy());
  });
  const gateway = await serve([upstream.url], trusted, { retry: { attempts: 1 } });
  const content = 'x'.repeat(16 * 2 ** 20);
  for (const request of [
    chat.request({ messages: [{ role: 'user', content }] }),
    { path: '/v1/files', body: content },
  ]) {
    for (let round = 0; round < 6; round++) expect((await gateway.send(request)).status).toBe(413);
  }
});

test('an unknown CA or another name is refused before any request is sent', async () => {
  const [stranger, misnamed] = await Promise.all([certify(), certify('DNS:other.test')]);
  const upstreams = await Promise.all([stranger, misnamed].map(({ tls }) => startTlsUpstream(tls, healthy)));
  const gateway = await serve(
    upstreams.map(({ url }) => url),
    misnamed.trusted,
    { retry: { attempts: 2 } },
  );
  const reply = await gateway.send();
  expect([reply.status, reply.text]).toEqual([502, expect.stringContaining('ERR_TLS_CERT_ALTNAME_INVALID')]);
  expect(await gateway.causes(0)).toEqual(['unreachable', 'unreachable']);
  expect(gateway.output()).toContain('UNABLE_TO_VERIFY_LEAF_SIGNATURE');
  expect(upstreams.flatMap(({ requests }) => requests)).toEqual([]);
});

test.each([
  ['closed', ({ tls }) => tls.end()],
  ['dropped with no close_notify', ({ tcp }) => tcp.destroy()],
  ['reset', ({ tcp }) => tcp.resetAndDestroy()],
])('a pooled TLS connection that was %s costs nothing, and a new one is a real failure', async (_name, drop) => {
  const { tls, trusted } = await certify();
  const byPort = new Map();
  const dropIt = (_response, { socket }) => drop({ tls: socket, tcp: byPort.get(socket.remotePort) });
  const upstream = await startTlsUpstream(tls, dropIt, healthy, dropIt, healthy);
  upstream.server.on('connection', (tcp) => byPort.set(tcp.remotePort, tcp));
  const gateway = await serve([upstream.url], trusted, { retry: { attempts: 1 } });
  expect([(await gateway.send()).status, await gateway.causes(0)]).toEqual([502, ['unreachable']]);
  await gateway.send();
  expect([(await gateway.send()).text, await gateway.causes(2)]).toEqual([WHOLE, ['stale_connection', null]]);
});

test('HTTPS_PROXY carries TLS in one tunnel, and its password goes nowhere else', async () => {
  const { tls, trusted } = await certify();
  const upstream = await startTlsUpstream(tls, healthy);
  const proxy = await startProxy(upstream, NAME);
  const env = { ...trusted, HTTPS_PROXY: `http://me:MARK%40word@${proxy.address}` };
  const gateway = await serve([`https://refused.test/v1`, proxy.upstreamUrl], env);
  for (const wire of EVERY_WIRE) expect((await gateway.send(wire.request())).text).toBe(wire.whole().join(''));
  await gateway.causes(3);
  expect(proxy.asked.filter(({ url }) => url.startsWith(NAME))).toEqual([
    { method: 'CONNECT', url: new URL(proxy.upstreamUrl).host, authorization: `Basic ${btoa('me:MARK@word')}` },
  ]);
  expect(upstream.requests[0].headers['proxy-authorization']).toBeUndefined();
  expect(gateway.output()).toContain('the outbound proxy refused the tunnel');
  expect(gateway.output()).not.toContain('MARK');
});

test('http_proxy may be a bare host and port, and loopback never goes through it', async () => {
  const [local, far] = await Promise.all([startUpstream(fails(503)), startUpstream(healthy)]);
  const proxy = await startProxy(far, NAME);
  const gateway = await serve([local.url, proxy.upstreamUrl], { http_proxy: proxy.address });
  expect((await gateway.send()).text).toBe(WHOLE);
  expect(local.requests).toHaveLength(1);
  expect(proxy.asked).toEqual([{ method: 'POST', url: `${proxy.upstreamUrl}/chat/completions` }]);
});

test("a proxy's demand for a password fails the attempt, and its page reaches nobody", async () => {
  const [proxy, backup] = await Promise.all([startUpstream(answers(407, 'MARK page')), startUpstream(healthy)]);
  const gateway = await serve([`http://${NAME}/v1`, backup.url], { HTTP_PROXY: proxy.origin });
  expect([(await gateway.send()).text, await gateway.causes(0)]).toEqual([WHOLE, ['unreachable', null]]);
  expect(gateway.output()).toContain('the outbound proxy wants a valid password');
  expect(gateway.output()).not.toContain('MARK');
});

test('a pooled connection to HTTP_PROXY that was closed costs nothing, and the retry gets a new one', async () => {
  const both = gate();
  const drop = (response) => response.socket.resetAndDestroy();
  const proxy = await startUpstream(streams(both, chat.whole()), streams(both.open, chat.whole()), drop, healthy);
  const gateway = await serve([`http://${NAME}/v1`], { HTTP_PROXY: proxy.origin }, { retry: { attempts: 1 } });
  await Promise.all([gateway.send(), gateway.send()]);
  expect([(await gateway.send()).text, await gateway.causes(2)]).toEqual([WHOLE, ['stale_connection', null]]);
  expect(new Set(proxy.requests.map(({ socket }) => socket)).size).toBe(3);
  expect(proxy.requests[3].headers.connection).toBe('close');
});

test.each([
  ['other.test', 403],
  ['other.test, [::ffff:7f00:1]', 200],
])('with NO_PROXY=%s the answer is %i', async (NO_PROXY, status) => {
  const upstream = await startUpstream(healthy);
  const proxy = await startProxy(upstream, NAME);
  // The test's own upstream, under a spelling that is not taken for loopback.
  const url = upstream.url.replace('127.0.0.1', '[::ffff:7f00:1]');
  const gateway = await serve([url], { HTTP_PROXY: proxy.address, NO_PROXY }, { retry: { attempts: 1 } });
  expect([(await gateway.send()).status, proxy.asked.length]).toEqual([status, status === 200 ? 0 : 1]);
});

test('a proxy variable that is no URL stops start-up, and is not quoted', async () => {
  const failure = await serve([`https://${NAME}`], { HTTPS_PROXY: 'http://me:MARK/word@127.0.0.1:1' }).catch(String);
  expect(failure).toContain("streamward: HTTPS_PROXY: is not a proxy's URL");
  expect(failure).not.toContain('MARK');
});
