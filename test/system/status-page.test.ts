import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { gatewayTo, open } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { program, ROOT, startProgram } from '../support/tools.ts';
import { answers, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;

let browser;
beforeAll(async () => {
  // The rule plays a site whose DNS has been pointed at this machine.
  const args = ['--host-resolver-rules=MAP rebound.test 127.0.0.1'];
  browser = await chromium.launch({ executablePath: program('chromium'), args });
});
afterAll(() => browser?.close());

async function visit(url, options) {
  const page = await browser.newPage(options);
  onTestFinished(() => page.close());
  const complaints = [];
  const requested = [];
  page.on('pageerror', (error) => complaints.push(error.message));
  page.on('console', (message) => complaints.push(message.text()));
  page.on('request', (request) => requested.push(request.url()));
  const response = await page.goto(url);
  const shown = (selector) => expect.poll(() => page.locator(selector).innerText());
  return { page, response, complaints, requested, shown };
}

/** How many of a chart's pixels have the colour of a CSS variable. */
function pixelsOf(page, section, variable) {
  return page.locator(`${section} canvas`).evaluate((canvas, name) => {
    const hex = getComputedStyle(canvas).getPropertyValue(name);
    const { data } = canvas
      .getContext('2d', { willReadFrequently: true })
      .getImageData(0, 0, canvas.width, canvas.height);
    const wanted = parseInt(`${hex.slice(1)}ff`, 16);
    const view = new DataView(data.buffer);
    return new Uint32Array(data.buffer).filter((_, index) => view.getUint32(4 * index) === wanted).length;
  }, variable);
}

describe('the status page', () => {
  it('shows demo traffic from the built command, in light and dark, and says when the gateway has gone', async () => {
    const args = ['dist/main.js', '--demo', '--listen', '0', '--admin', '0'];
    const demo = await startProgram(process.execPath, args, (output) => output.includes('Ctrl-C'), { cwd: ROOT });
    onTestFinished(() => demo.stop());
    const [, url, adminUrl] = /running at (\S+),[^]*Watch it all at (\S+)/.exec(demo.output());
    const { page, complaints, requested, shown } = await visit(adminUrl, { colorScheme: 'light' });
    await shown('#failures').toContain('Nothing has failed');

    const ask = (model) => open(url, chat.request({ model }));
    await Promise.all(
      ['healthy', 'healthy', 'lost-done', 'cut', 'empty'].map(async (model) => (await ask(model)).finish()),
    );
    const stalled = await ask('stall');
    await shown('#live').toMatch(/flowing\s+stall/);
    await shown('#figures').toMatch(/Live streams\s+1\b[^]*Whole answers\s+60%\s+3 of 5/);
    await shown('#outcomes .legend').toMatch(/^complete\s+3\s+truncated\s+1\s+empty\s+1$/);
    await shown('#upstreams').toMatch(/up\s+6 attempts, 50% failed/);

    await page.locator('summary', { hasText: 'upstream_empty' }).click();
    stalled.leave();
    await shown('#live').toContain('Nothing is in progress');
    expect(await page.locator('details[open] ol li').allInnerTexts()).toEqual([
      expect.stringContaining('upstream_empty'),
      expect.stringContaining('upstream_empty'),
    ]);
    expect(complaints).toEqual([]);
    expect(requested.filter((address) => !address.startsWith(adminUrl))).toEqual([]);

    const backgrounds = new Set();
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme });
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      await expect.poll(() => pixelsOf(page, '#outcomes', '--truncated')).toBeGreaterThan(20);
      await expect.poll(() => pixelsOf(page, '#first-output', '--p50')).toBeGreaterThan(0);
    }
    expect(backgrounds.size).toBe(2);

    await demo.stop();
    await shown('#verdict').toBe('No answer from the gateway');
  });

  it("keeps others' text as text, and within a phone's screen", async () => {
    const markup = '<img src=x onerror=alert(1)></li><script>alert(2)</script>';
    const model = `${markup}\u202e${'W'.repeat(300)}`;
    const refusal = answers(400, { error: { type: markup, message: `${markup}${'W'.repeat(300)}` } });
    const gateway = await gatewayTo(await startUpstream(refusal, streams(chat.begun(), HANG)), {
      log: { samples: true },
    });
    await gateway.send(chat.request({ model }));
    await gateway.open(chat.request({ model }));

    const { page, complaints, shown } = await visit(gateway.adminUrl, { viewport: { width: 360, height: 740 } });
    await page.locator('summary').click();
    await shown('#live').toContain(`${markup}\ufffdW`);
    await shown('#failures code').toContain(markup);
    expect(await page.locator('main img, main script').count()).toBe(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    expect(complaints).toEqual([]);
  });

  it('can not be read by another origin or a rebound name, though a link to it works', async () => {
    const site = await startUpstream(answers(200, '<p>Another site</p>', { 'content-type': 'text/html' }));
    const { adminUrl } = await gatewayTo(site, { cors: ['*'] });
    const { page, shown } = await visit(site.url);
    const read = (url) =>
      fetch(url).then(
        ({ status }) => status,
        () => 'blocked',
      );
    expect(await page.evaluate(read, `${adminUrl}/status.json`)).toBe('blocked');
    await page.evaluate((url) => location.assign(url), adminUrl.replace('127.0.0.1', 'localhost'));
    await page.waitForURL(/localhost/);
    await shown('#verdict').toBe('Serving');

    const rebound = await visit(`${adminUrl.replace('127.0.0.1', 'rebound.test')}/healthz`);
    expect(await rebound.page.evaluate(read, '/status.json')).toBe(403);
    expect(await rebound.page.evaluate(read, '/metrics')).toBe(200);
  });
});
