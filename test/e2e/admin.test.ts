import { describe, expect, it } from 'vitest';
import { gatewayTo, open } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { answers, CLOSE, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;

async function start(...scripts) {
  const gateway = await gatewayTo(await startUpstream(...scripts));
  const get = async (path, headers) => (await open(gateway.adminUrl, { path, headers })).finish();
  return { ...gateway, get };
}

describe('the admin listener', () => {
  it('shows a cut and a live stream, in metrics and in the status', async () => {
    const gateway = await start(streams(chat.begun(), CLOSE), streams(chat.begun(), HANG));
    await gateway.send(chat.request());
    await gateway.record();
    await (await gateway.open(chat.request())).until('words.');

    const metrics = await gateway.get('/metrics');
    expect(metrics.headers['content-type']).toContain('version=0.0.4');
    expect(metrics.text).toContain('streamward_requests_total{wire="chat",model="m",outcome="truncated"} 1\n');
    expect(metrics.text).toContain('streamward_active_streams 1\n');
    expect((await gateway.get('/status.json')).json()).toMatchObject({
      ready: true,
      live: [{ model: 'm', upstream: 'main', phase: 'flowing' }],
      upstreams: [{ name: 'main', state: 'up', count: 1, failed: 1 }],
      pairs: [{ upstream: 'main', model: 'm', count: 1, failed: 1 }],
      failures: [{ outcome: 'truncated', attempts: [{ cause: 'disconnect' }] }],
    });
  });

  it('counts as cut only what broke off after output', async () => {
    const error = { error: { type: 'server_error', message: 'Overloaded' } };
    const gateway = await start(
      answers(200, error),
      streams(chat.whole()),
      streams(chat.preamble, chat.invalid),
      streams(chat.begun(), chat.overloaded),
    );
    for (const index of [0, 1, 2]) await gateway.send(chat.request()).then(() => gateway.record(index));
    const { total } = (await gateway.get('/status.json')).json();
    expect(total).toMatchObject({ rescued: 1, cut: { lost: 1, rescued: 0, continued: 0 } });
  });

  it("holds an empty account against an upstream, but not a client's mistake", async () => {
    const refusal = (message) => answers(400, { error: { type: 'invalid_request_error', message } });
    const upstream = await startUpstream(refusal('Unknown parameter'), refusal('Your credit balance is too low'));
    const gateway = await gatewayTo(upstream, { upstream: { key: 'sk-ours-0123456789' }, clients: 'open' });
    for (const index of [0, 1]) await gateway.send(chat.request()).then(() => gateway.record(index));
    expect(await (await fetch(`${gateway.adminUrl}/status.json`)).json()).toMatchObject({
      pairs: [{ count: 1, failed: 1, last_failure: { reason: 'no_credit' } }],
    });
  });

  it('finds requests, and refuses a malformed search', async () => {
    const gateway = await start(streams(chat.whole()));
    await gateway.send(chat.request());
    const { request_id } = await gateway.record();
    expect((await gateway.get(`/requests.json?id=${request_id}`)).json().records).toMatchObject([{ request_id }]);
    for (const query of ['at=noon', 'text=a&text=b']) {
      expect((await gateway.get(`/requests.json?${query}`)).status).toBe(400);
    }
    expect((await gateway.get('/requests.json', { host: 'site.test' })).status).toBe(403);
  });

  it('stays healthy but not ready while it drains', async () => {
    const gateway = await start(streams(chat.begun(), HANG));
    const statuses = async () => [(await gateway.get('/healthz')).status, (await gateway.get('/readyz')).status];
    await gateway.open(chat.request());
    expect(await statuses()).toEqual([200, 200]);
    void gateway.drain();
    expect(await statuses()).toEqual([200, 503]);
  });

  it('serves every file that the page names, and no other', async () => {
    const { get } = await start(HANG);
    const page = await get('/');
    expect(page.headers['content-security-policy']).toContain("default-src 'none'");
    const paths = new Set(page.text.match(/(?<=(?:src|href)=")[^"]+/g));
    for (const path of paths) {
      const file = await get(`/${path}`);
      expect(file.status, path).toBe(200);
      for (const name of file.text.match(/(?<=^import .* from '\.\/)[^']+/gm) ?? []) paths.add(`status/${name}`);
    }
    expect(paths).toContain('status/words.js');
    for (const path of ['/status/tsconfig.json', '/status/../routes.ts']) expect((await get(path)).status).toBe(404);
  });

  it('shows the status only under names that no stranger controls', async () => {
    const { get } = await start(HANG);
    for (const host of ['localhost', 'LOCALHOST:19464', 'gw.localhost:1', '192.0.2.7:32768', '[::1]:9464']) {
      expect((await get('/status.json', { host })).status, host).toBe(200);
    }
    for (const host of ['site.test:9464', 'localhost.site.test', '127.0.0.1.site.test', 'notlocalhost', 'gateway']) {
      const replies = await Promise.all(
        ['/', '/status.json', '/metrics', '/healthz', '/readyz'].map((path) => get(path, { host })),
      );
      expect(
        replies.map(({ status }) => status),
        host,
      ).toEqual([403, 403, 200, 200, 200]);
      expect(replies[0].text).toContain('Host: localhost');
    }
  });

  it('refuses other origins, but follows their links', async () => {
    const { get, adminUrl } = await start(HANG);
    const statusWith = async (headers) => (await get('/status.json', headers)).status;
    expect(await statusWith({ origin: 'http://site.test' })).toBe(403);
    expect(await statusWith({ 'sec-fetch-site': 'same-site', 'sec-fetch-dest': 'script' })).toBe(403);
    expect(await statusWith({ 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document' })).toBe(200);
    expect(await statusWith({ origin: adminUrl })).toBe(200);
  });
});
