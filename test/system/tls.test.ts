// Certificates and key files, as the command reads them at start-up and on SIGHUP.
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { cp, rm, writeFile } from 'node:fs/promises';
import https from 'node:https';
import { join } from 'node:path';
import tls from 'node:tls';
import { expect, test } from 'vitest';
import { loadSettings } from '../../src/config/load.ts';
import { makeCertificate } from '../support/nginx.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { serveConfig } from '../support/served.ts';
import { startBusyUpstream, steadyLoad, WHOLE } from '../support/steady-load.ts';
import { until } from '../support/time.ts';
import { program, run, scratchFolder } from '../support/tools.ts';
import { CLOSE, startUpstream } from '../support/upstream.ts';
import { startWebSocketUpstream } from '../support/websocket-gateway.ts';
import { ANSWER, connect, create, sends } from '../support/websocket.ts';

const { chat } = SCRIPTS;
const TLS = { cert: 'live/fullchain.pem', key: 'live/privkey.pem' };
const KEY = 'sk-0123456789abcdef';

/** Two certificates, in old/ and new/. The first is also in live/. */
async function twoCertificates() {
  const folder = await scratchFolder();
  const ca = [await makeCertificate(join(folder, 'old')), await makeCertificate(join(folder, 'new'))];
  const install = (name) => cp(join(folder, name), join(folder, name.replace(/^\w+/, 'live')), { recursive: true });
  await install('old');
  const agent = new https.Agent({ ca, maxCachedSessions: 0 });
  /** Which certificate each of several new connections is shown. Workers take turns, so each gets one. */
  const shownBy = async ({ port }) => {
    const shown = new Set();
    for (let count = 0; count < 6; count++) {
      const socket = tls.connect({ host: '127.0.0.1', port, ca });
      await once(socket, 'secureConnect');
      const { fingerprint } = socket.getPeerCertificate();
      shown.add(fingerprint === new X509Certificate(ca[0]).fingerprint ? 'old' : 'new');
      socket.destroy();
    }
    return [...shown];
  };
  return { folder, ca, agent, install, shownBy };
}

test.for([1, 2])('a certificate and a key file are replaced under load, with workers: %i', async (workers, context) => {
  const { folder, ca, agent, install, shownBy } = await twoCertificates();
  const upstream = await startBusyUpstream();
  const saveKey = (key) => writeFile(join(folder, 'main.key'), `${key}\n`);
  await saveKey(`${KEY}-old`);
  const config = { tls: TLS, workers, upstreams: [{ url: upstream.url, key_file: 'main.key' }], clients: 'open' };
  const gateway = await serveConfig(config, { folder });
  const loads = [agent, new https.Agent({ ca, keepAlive: true })].map((agent) => steadyLoad(gateway.url, 6, { agent }));
  const long = await upstream.openLong(gateway.url, 4, { agent });
  const expectInUse = async (name) => {
    await Promise.all(loads.map((load) => load.goOn()));
    await expect.poll(() => shownBy(gateway)).toEqual([name]);
    const keys = () => new Set(upstream.requests.slice(-12).map(({ headers }) => headers.authorization));
    await expect.poll(keys).toEqual(new Set([`Bearer ${KEY}-${name}`]));
  };
  await expectInUse('old');

  await saveKey(`${KEY}-new`);
  await install('new/fullchain.pem');
  expect((await gateway.reload()).problems).toEqual([expect.stringContaining('tls.key: is not the key of the first')]);
  await expectInUse('old');
  await rm(join(folder, TLS.key));
  expect((await gateway.reload()).problems).toEqual([expect.stringMatching(/tls.key: cannot read.*no such file/)]);
  await expectInUse('old');

  await install('new');
  expect((await gateway.reload()).msg).toBe('configuration reloaded');
  await expectInUse('new');

  expect((await long.finish()).map(({ text }) => text)).toEqual(Array(4).fill(WHOLE));
  for (const load of loads) {
    const { whole, failures } = await load.stop();
    await context.annotate(`${whole} whole answers, ${failures.length} failed`);
    expect(failures).toEqual([]);
  }
  expect(gateway.output()).not.toContain(KEY);
  expect(await gateway.stop()).toBe(0);
});

test('a reload does not turn TLS off, even in a worker that starts later', async () => {
  const { folder, shownBy } = await twoCertificates();
  const upstreams = [{ url: (await startBusyUpstream()).url }];
  const gateway = await serveConfig({ tls: TLS, workers: 2, upstreams }, { folder });
  await gateway.reload({ tls: undefined });
  await until(() => gateway.logged('a change to tls needs a restart').length > 0);
  process.kill(gateway.logged('a worker is ready')[0].pid, 'SIGKILL');
  await until(() => gateway.logged('a worker is ready').length === 3);
  expect(await shownBy(gateway)).toEqual(['old']);
});

test('over TLS too, large headers pass, and a cut body does not look whole to HTTP/1.0', async () => {
  const { folder, agent } = await twoCertificates();
  const cut = (response) => response.write('part of a file', () => setTimeout(CLOSE, 50, response));
  const upstream = await startUpstream(cut);
  const gateway = await serveConfig({ tls: TLS, upstreams: [{ url: upstream.url }] }, { folder });
  const headers = { cookie: 'x'.repeat(40_000) };
  expect((await gateway.send({ path: '/healthz', headers, agent })).status).toBe(200);
  const url = `${gateway.url}/v1/files/1/content`;
  const curl = run(program('curl'), ['-sS', '--http1.0', '--noproxy', '*', '--cacert', join(folder, TLS.cert), url]);
  await expect(curl).rejects.toMatchObject({ code: 56 });
});

test('a WebSocket turn passes over TLS', async () => {
  const { folder, ca } = await twoCertificates();
  const { url } = await startWebSocketUpstream([sends(ANSWER)]);
  const gateway = await serveConfig({ tls: TLS, workers: 2, upstreams: [{ url }] }, { folder });
  const client = await connect(gateway.url, { ca });
  await client.send(create());
  await client.received(ANSWER.length);
  expect(client.texts).toEqual(ANSWER);
});

async function load(files, config) {
  const folder = await scratchFolder();
  const all = { ...files, 'streamward.yaml': JSON.stringify(config) };
  for (const [name, text] of Object.entries(all)) await writeFile(join(folder, name), text);
  return loadSettings({ file: join(folder, 'streamward.yaml') }, {});
}

const WITH_KEY_FILES = {
  upstreams: [{ url: 'https://api.example.com/v1', key_file: 'key' }],
  clients: [{ name: 'webapp', key_file: 'client' }],
};

test.for([KEY, `${KEY}\n`, `${KEY}\r\n`, `\ufeff${KEY}\r\n\r\n`, ` ${KEY} \n`])(
  'the key file %j works',
  async (text) => {
    const upstream = await startBusyUpstream();
    const folder = await scratchFolder();
    await writeFile(join(folder, 'key'), text);
    await writeFile(join(folder, 'client'), text.replace('sk-', 'client-'));
    const upstreams = [{ url: upstream.url, key_file: 'key' }];
    const gateway = await serveConfig({ ...WITH_KEY_FILES, upstreams }, { folder });
    const headers = { authorization: `Bearer ${KEY.replace('sk-', 'client-')}` };
    expect((await gateway.send({ ...chat.request(), headers })).text).toBe(WHOLE);
    expect(upstream.requests[0].headers.authorization).toBe(`Bearer ${KEY}`);
  },
);

test.for([
  ['the file is empty', '\n'],
  ['the file has several lines', `${KEY}\n${KEY}\n`],
  ['the file sets a variable', `MAIN_KEY=${KEY}\n`],
  ['is not UTF-8 text', Buffer.from(`\ufeff${KEY}`, 'utf16le')],
  ['', `${KEY} \u200b世界`],
])('a bad key file is one problem, at key_file and without its text: %s', async ([message, key]) => {
  const { lines } = await load({ key, client: `client-${KEY}` }, WITH_KEY_FILES).catch((error) => error);
  expect(lines).toEqual([expect.stringContaining(`upstreams[0].key_file: ${String(message)}`)]);
  expect(lines[0]).not.toContain(KEY);
});

test('key and key_file together, swapped PEM files and half of tls are refused by name', async () => {
  const { folder } = await twoCertificates();
  const [cert, key] = [TLS.cert, TLS.key].map((name) => join(folder, name));
  const url = 'https://api.example.com/v1';
  const problemsOf = (config) => load({ key: KEY }, { upstreams: [{ url }], ...config }).catch(({ lines }) => lines);
  expect(await problemsOf({ upstreams: [{ url, key: KEY, key_file: 'key' }], clients: 'open' })).toEqual([
    expect.stringContaining('key_file: takes the place of key'),
  ]);
  expect(await problemsOf({ tls: { cert: key, key: cert } })).toEqual([
    expect.stringContaining('tls.cert: the file holds no usable certificate'),
    expect.stringContaining('tls.key: the file holds no private key'),
  ]);
  expect(await problemsOf({ tls: { cert } })).toEqual([expect.stringContaining('tls.key')]);
});
