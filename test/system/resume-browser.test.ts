import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { randomDrops, startHop } from '../support/hop.ts';
import { numberedAnswers, numberIn, numbers, textOf, wireOf } from '../support/numbered-answers.ts';
import { EVERY_WIRE, SCRIPTS, TEXT, WORDS } from '../support/scripts.ts';
import { startSite } from '../support/site.ts';
import { eventually } from '../support/time.ts';
import { program, ROOT } from '../support/tools.ts';
import { CLOSE, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const KEY = 'sk-webapp-0123456789';
const headers = { authorization: `Bearer ${KEY}`, 'content-type': 'application/json' };

let browser;
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: program('chromium') });
});
afterAll(() => browser.close());

const IMPORTS = { openai: '/node_modules/openai/index.mjs', 'streamward/client': '/dist/client/index.js' };

/** A page on an origin of its own, with the built client as `streamward`, and a gateway behind a hop. */
async function setUp(script, plan, { pageScript = () => '', ...more } = {}) {
  const site = await startSite(
    () => `<script type="importmap">${JSON.stringify({ imports: IMPORTS })}</script>
      <script type="module">${pageScript(hop)}; window.streamward = await import('streamward/client')</script>`,
  );
  const upstream = await startUpstream(...[script].flat());
  const config = { cors: [site.origin], clients: [{ name: 'webapp', key: KEY }], upstream: { key: 'none' } };
  const gateway = await gatewayTo(upstream, { ...config, ...more });
  const hop = await startHop(gateway.url, plan);
  const page = await browser.newPage();
  onTestFinished(() => page.close());
  await page.goto(site.origin);
  await page.waitForFunction('window.streamward');
  return { upstream, gateway, page, hop, site };
}

const requestFor = (number) => wireOf(number).request({ user: `answer-${number}` });

test('EventSource follows each wire by ticket across drops, has each event once, and stops at the end', async () => {
  const { upstream, gateway, page, hop } = await setUp(numberedAnswers(150), (index) => ({
    after: index < 8 ? 1200 : Infinity,
    how: 'close',
  }));
  const follow = async (wire, number) => {
    const id = `an-id-for-the-${wire.name}-wire`;
    const started = await gateway.open({ ...requestFor(number), headers: { ...headers, 'x-streamward-resume': id } });
    const url = `${hop.url}/streamward/streams/${id}?ticket=${started.headers['x-streamward-ticket']}`;
    const names = [
      'message',
      ...new Set(
        wire
          .whole()
          .join('')
          .match(/(?<=^event: ).+/gm),
      ),
    ];
    const events = await page.evaluate(
      ([url, names]) =>
        new Promise((resolve) => {
          const seen = [];
          const source = new EventSource(url);
          for (const name of names)
            source.addEventListener(name, ({ lastEventId, data }) => seen.push([lastEventId, data]));
          source.addEventListener('error', () => source.readyState === EventSource.CLOSED && resolve(seen));
        }),
      [url, names],
    );
    const sent = (await started.finish()).text.match(/(?<=^data: )[^\r\n]+/gm);
    expect(events).toEqual(sent.map((data, index) => [String(index + 1), data]));
  };
  await Promise.all(EVERY_WIRE.map(follow));
  expect(hop.drops).toBeGreaterThanOrEqual(4);
  expect(upstream.requests).toHaveLength(4);
});

test('streamward/client gives exact answers across drops, with one call each', async () => {
  const { upstream, gateway, page } = await setUp(numberedAnswers(10), () => {});
  // A busy browser loses what came just before a drop, so endless drops could use up the client's patience.
  const drop = randomDrops(6000);
  const hops = await Promise.all(numbers(24).map(() => startHop(gateway.url, (index) => (index < 4 ? drop() : {}))));
  const bodies = await page.evaluate(
    ([headers, requests]) =>
      Promise.all(
        requests.map(async ({ url, path, body }) => {
          const response = await streamward.fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body) });
          return response.text();
        }),
      ),
    [headers, hops.map(({ url }, number) => ({ url, ...requestFor(number) }))],
  );
  expect(bodies.map((body, number) => wireOf(number).read(body).text)).toEqual(numbers(24).map(textOf));
  expect(upstream.requests.map(numberIn).sort((a, b) => a - b)).toEqual(numbers(24));
  expect(hops.reduce((sum, { drops }) => sum + drops, 0)).toBeGreaterThan(10);
});

test('an abort in the page stops the generation', async () => {
  const { upstream, gateway, page, hop } = await setUp(streams(SCRIPTS.chat.begun(), HANG), () => {});
  await page.evaluate(
    async ([url, headers, { path, body }]) => {
      const controller = new AbortController();
      await streamward.fetch(url + path, {
        method: 'POST',
        headers,
        body: JSON.stringify(body),
        signal: controller.signal,
      });
      controller.abort();
    },
    [hop.url, headers, SCRIPTS.chat.request()],
  );
  await upstream.requests[0].closed;
  await eventually(() => expect(gateway.records.find(({ method }) => method === 'DELETE').status).toBe(204));
});

const { chat } = SCRIPTS;
const REST = chat.whole([...WORDS, ' And more.']).slice(chat.begun().length);

describe('the snippet in docs/resume.md', async () => {
  const doc = await readFile(join(ROOT, 'docs/resume.md'), 'utf8');
  const snippet = doc.match(/(?<=```js\n)[^]*?(?=```)/g).find((code) => code.includes('sessionStorage'));
  const pageScript = (hop) => `
    import OpenAI from 'openai';
    import { fetch } from 'streamward/client';
    const openai = new OpenAI({ baseURL: '${hop.url}/v1', apiKey: '${KEY}', fetch, dangerouslyAllowBrowser: true });
    const show = (chunk) => document.body.append(chunk.choices[0].delta.content ?? '');
    ${snippet}
    window.ask = ask`;
  const ask = (page, content) =>
    page.evaluate(
      (request) => window.ask(request).then(() => 'whole', String),
      chat.request({ messages: [{ role: 'user', content }] }).body,
    );

  test('asks afresh after a cut, whether the question is the same or another', async () => {
    const cut = streams(chat.begun(), CLOSE);
    const { upstream, page } = await setUp([cut, cut, streams(chat.whole())], () => {}, { pageScript });
    expect(await ask(page, 'One')).toContain('upstream_disconnect');
    expect(await ask(page, 'One')).toContain('upstream_disconnect');
    expect(await ask(page, 'Two')).toBe('whole');
    expect(upstream.requests).toHaveLength(3);
  });

  test('shows the whole answer after a reload, with one upstream call', async () => {
    const more = gate();
    const { upstream, page } = await setUp(streams(chat.begun(), more, REST), () => {}, { pageScript });
    ask(page, 'One').catch(() => {});
    await page.getByText(TEXT).waitFor();
    await page.reload();
    await page.getByText(TEXT).waitFor();
    more.open();
    await page.waitForFunction('window.streamward');
    expect(await page.textContent('body')).toBe(`${TEXT} And more.`);
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
    expect(upstream.requests).toHaveLength(1);
  });
});

test('examples/browser.html rejoins after a drop and after a reload, with one upstream call', async () => {
  const more = gate();
  const dropping = (index) => (index < 3 ? { after: 1300, how: 'close' } : {});
  const { upstream, page, hop, site } = await setUp(streams(chat.begun(), more, REST), dropping, { clients: 'open' });
  await page.goto(`${site.origin}/examples/browser.html`);
  await page.getByLabel('Gateway').fill(`${hop.url}/v1`);
  await page.getByRole('button', { name: 'Send' }).click();
  await expect.poll(() => page.textContent('#answer')).toBe(TEXT);
  expect(hop.drops).toBeGreaterThan(0);
  await page.reload();
  await expect.poll(() => page.textContent('#answer')).toBe(TEXT);
  more.open();
  await expect.poll(() => page.textContent('#state')).toBe('complete');
  expect(await page.textContent('#answer')).toBe(`${TEXT} And more.`);
  expect(upstream.requests).toHaveLength(1);
});
