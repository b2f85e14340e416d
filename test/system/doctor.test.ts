import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { causesIn, checkIn } from '../support/doctor.ts';
import { gatewayTo } from '../support/gateway.ts';
import { startNginx } from '../support/nginx.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { ROOT, run } from '../support/tools.ts';
import { startUpstream, streams } from '../support/upstream.ts';

const BUFFERS = [
  ['proxy_http_version 1.1', 'proxy_http_version 1.0'],
  ['proxy_buffering off', 'proxy_buffering on'],
  ['proxy_ignore_headers', 'proxy_ignore_headers X-Accel-Buffering'],
];
const GZIPS = [['gzip off', 'gzip on; gzip_types text/event-stream; gzip_proxied any']];
const IMPATIENT = [['proxy_read_timeout 630s', 'proxy_read_timeout 2s']];

async function startPath(edits, config = { heartbeat: '500ms' }) {
  const upstream = await startUpstream(streams(SCRIPTS.chat.whole().flatMap((event) => [event, 60])));
  const gateway = await gatewayTo(upstream, config);
  return { upstream, gateway, url: await behindNginx(gateway.url, edits) };
}

async function behindNginx(url, edits) {
  const nginx = await startNginx({ gateways: [url], edits });
  onTestFinished(() => nginx.stop());
  return nginx.url;
}

/** nginx has no limit on a response's duration, so this plays the load balancer that has. */
async function behindLimit(url, limitMs) {
  const server = createServer((client) => {
    const onward = connect(Number(new URL(url).port), '127.0.0.1');
    const cut = () => [client, onward].forEach((socket) => socket.destroy());
    const timer = setTimeout(cut, limitMs);
    client.on('error', cut).on('close', () => (clearTimeout(timer), cut()));
    client.pipe(onward.on('error', cut)).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

function command(url, args, env = {}) {
  const line = [join(ROOT, 'dist/main.js'), 'doctor', `${url}/v1`, '--pause', '4s', ...args];
  return run(process.execPath, line, { env: { ...process.env, ...env } }).then(
    (result) => ({ ...result, code: 0 }),
    (failure) => failure,
  );
}

async function doctor(url, ...args) {
  const { code, stdout } = await command(url, ['--json', ...args]);
  const { ok, runs } = JSON.parse(stdout);
  expect(code).toBe(ok ? 0 : 1);
  return runs;
}

test('the shipped configuration passes, over TLS too, and no upstream is called', async () => {
  const { upstream, gateway } = await startPath([]);
  const nginx = await startNginx({ gateways: [gateway.url], tls: true });
  onTestFinished(() => nginx.stop());
  const [[plain], trusted, [untrusted]] = await Promise.all([
    doctor(nginx.url),
    command(nginx.tlsUrl, [], { NODE_EXTRA_CA_CERTS: join(nginx.folder, 'certs/fullchain.pem') }),
    doctor(nginx.tlsUrl),
  ]);
  expect(plain.checks.map(({ status }) => status)).toEqual([...Array(10).fill('pass'), 'info']);
  expect(trusted).toMatchObject({ code: 0, stdout: expect.stringContaining('No check failed.') });
  expect(trusted.stderr).toBe('Holding streams open for 4s...\n');
  expect(causesIn(untrusted)).toEqual({ reachable: 'tls' });
  expect(upstream.requests).toEqual([]);
});

test('an nginx that buffers is named, with its fix and its hop', async () => {
  const { url, gateway, upstream } = await startPath(BUFFERS);
  const runs = await doctor(url, '--direct', gateway.url);
  expect(runs.map(causesIn)).toEqual([{ unbuffered: 'buffering' }, {}]);
  expect(checkIn(runs[0], 'unbuffered').hop).toBe('between');
  expect(upstream.requests).toEqual([]);

  const { stdout } = await command(url, ['--pause', '0', '--model', 'm']);
  expect(stdout).toMatch(
    /FAIL {2}Tokens arrive as they are sent\n.*all at once[^]*proxy_buffering off;[^]*one real call/,
  );
  expect(upstream.requests).toHaveLength(1);
});

test('an nginx that gzips is named', async () => {
  const [found] = await doctor((await startPath(GZIPS)).url);
  expect(causesIn(found)).toEqual({ uncompressed: 'compression' });
  expect(checkIn(found, 'uncompressed').fix.nginx).toEqual(['gzip off;']);
});

test.each([
  [{ heartbeat: '3s' }, 'in mid-answer'],
  [{ heartbeat: 'off' }, "the gateway's are off"],
  [{ heartbeat: '500ms', commit_after: '3s' }, 'before the first token, HTTP 504'],
])('a read timeout of 2 s is named under %j', async (config, evidence) => {
  const [found] = await doctor((await startPath(IMPATIENT, config)).url);
  expect(causesIn(found)).toEqual({ pause: 'read_timeout' });
  expect(checkIn(found, 'pause').evidence).toContain(evidence);
  expect(checkIn(found, 'pause').fix.nginx).toEqual(['proxy_read_timeout 630s;']);
});

test('a read timeout that heartbeats outrun is only information', async () => {
  const [found] = await doctor((await startPath(IMPATIENT)).url);
  expect(causesIn(found)).toEqual({});
  // The doctor times the silence itself, so a stall at either end of it shifts the figure.
  const [, seconds] = /cuts a stream after ([\d.]+)s of silence/.exec(checkIn(found, 'silence').evidence);
  expect(Math.abs(seconds - 2)).toBeLessThan(0.75);
});

test.each(['500ms', '15s'])(
  'a cut at a fixed duration is not taken for a read timeout (heartbeat %s)',
  async (heartbeat) => {
    const { url } = await startPath([], { heartbeat });
    const [found] = await doctor(await behindLimit(url, 2500));
    expect(causesIn(found)).toEqual({ duration: 'duration_limit' });
    expect(checkIn(found, 'silence').status).toBe('skip');
  },
);

test('several faults at once are each named', async () => {
  const { url } = await startPath([...GZIPS, ...IMPATIENT], { heartbeat: '15s' });
  const [found] = await doctor(await behindLimit(url, 3500));
  expect(causesIn(found)).toEqual({ uncompressed: 'compression', pause: 'read_timeout', duration: 'duration_limit' });
});

test('a buffering hop that starves an impatient one is not taken for a limit on duration', async () => {
  const { url } = await startPath(BUFFERS);
  const [found] = await doctor(await behindNginx(url, IMPATIENT));
  expect(causesIn(found)).toEqual({ unbuffered: 'buffering' });
});
