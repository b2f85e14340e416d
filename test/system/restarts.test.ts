// Gateways are replaced under load, and nothing holds that load back. STREAMWARD_TEST_RESTARTS sets how many times.
import { readFile } from 'node:fs/promises';
import http from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { startNginx } from '../support/nginx.ts';
import { serveConfig } from '../support/served.ts';
import { startBusyUpstream, steadyLoad, WHOLE } from '../support/steady-load.ts';
import { until } from '../support/time.ts';

const ROUNDS = Number(process.env.STREAMWARD_TEST_RESTARTS ?? 4);
const LIMIT = { timeout: 60_000 + ROUNDS * 30_000 };
const CLIENTS = 24;
const LONG = 8;

async function nginxTo(gateways) {
  const nginx = await startNginx({ gateways: gateways.map(({ url }) => url) });
  onTestFinished(() => nginx.stop());
  return nginx;
}

/** Stops a gateway, and lets the long streams end only once it is draining and the load has gone on without it. */
async function stopUnder(load, long, gateway) {
  const stopped = gateway.stop();
  await until(() => gateway.output().includes('draining'));
  await load.goOn();
  const replies = await long.finish();
  expect(replies.filter(({ text, aborted }) => aborted || text !== WHOLE)).toEqual([]);
  expect(await stopped).toBe(0);
  return gateway.logged('exchange').filter(({ model }) => model === 'long').length;
}

test('restarts behind nginx fail no request and cut no stream', LIMIT, async ({ annotate }) => {
  const upstream = await startBusyUpstream();
  const config = { upstreams: [{ url: upstream.url }] };
  const gateways = [await serveConfig(config), await serveConfig(config)];
  const { url } = await nginxTo(gateways);
  const load = steadyLoad(url, CLIENTS);
  for (let round = 0; round < ROUNDS; round++) {
    await load.goOn();
    const old = gateways.shift();
    expect(await stopUnder(load, await upstream.openLong(url, LONG), old)).toBeGreaterThan(0);
    gateways.push(await serveConfig(config, { port: old.port }));
  }
  const { whole, failures } = await load.stop();
  await annotate(`${ROUNDS} restarts: ${whole} whole answers, ${failures.length} failed`);
  expect(failures).toEqual([]);
  expect(upstream.requests).toHaveLength(whole + ROUNDS * LONG);
});

test.for([1, 2])('reuse_port handovers with workers: %i lose nothing', LIMIT, async (workers, { annotate }) => {
  const upstream = await startBusyUpstream();
  const config = { upstreams: [{ url: upstream.url }], reuse_port: true, workers };
  let gateway = await serveConfig(config);
  const { url, port, adminUrl } = gateway;
  const agent = new http.Agent({ keepAlive: true });
  const loads = {
    'through nginx': steadyLoad((await nginxTo([gateway])).url, CLIENTS / 3),
    'on kept connections': steadyLoad(url, CLIENTS / 3, { agent }),
    'on new connections': steadyLoad(url, CLIENTS / 3),
  };
  for (let round = 0; round < ROUNDS; round++) {
    const [old, long] = [gateway, await upstream.openLong(url, LONG)];
    gateway = await serveConfig(config, { port, adminPort: new URL(adminUrl).port });
    expect(await stopUnder(loads['through nginx'], long, old)).toBe(LONG);
    expect((await fetch(`${adminUrl}/readyz`)).status).toBe(200);
  }

  const failed = [];
  for (const [name, load] of Object.entries(loads)) {
    const { whole, failures } = await load.stop();
    await annotate(`${ROUNDS} handovers, ${name}: ${whole} whole answers, ${failures.length} failed`);
    failed.push(...failures);
  }
  // Unless it moves them, the kernel resets a connection that comes between the last accept and the closing.
  const moves = (await readFile('/proc/sys/net/ipv4/tcp_migrate_req', 'utf8')).trim() === '1';
  expect(failed.filter((failure) => !/^(ECONNRESET|502 )/.test(failure))).toEqual([]);
  expect(failed.length).toBeLessThanOrEqual(moves ? 0 : Math.ceil(ROUNDS / 25));
});

test('a gateway that did not ask to share its port keeps it, and the newcomer says why', async () => {
  const config = { upstreams: [{ url: (await startBusyUpstream()).url }] };
  const { port } = await serveConfig(config);
  await expect(serveConfig({ ...config, reuse_port: true }, { port })).rejects.toThrow('started without reuse_port');
});
