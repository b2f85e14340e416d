import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { gatewayTo, open, startTestGateway } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { COMMAND, program, ROOT, scratchFolder, startGatewayProcess, startProgram } from '../support/tools.ts';
import { answers, CLOSE, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const DATED = /\d{1,2} [A-Z][a-z]{2,3} \d\d:\d\d:\d\d/.source;
const WHOLE = streams(chat.whole());
const CUT = streams(chat.begun(), CLOSE);
const BROKEN = answers(500, { error: { type: 'server_error', message: 'The upstream says so' } });
const asking = (headers, more) => ({ ...chat.request(more), headers });
const idOf = (reply) => reply.headers['x-streamward-request-id'];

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
  const rows = (section) => expect.poll(() => page.locator(`${section} .row`).allInnerTexts());
  const search = async (text) => {
    await page.getByRole('searchbox').fill(text);
    await page.keyboard.press('Enter');
  };
  /** The ids of the requests that a section lists. */
  const ids = (section) =>
    expect.poll(() => page.locator(`${section} .row`).evaluateAll((all) => all.map(({ href }) => href.slice(-36))));
  return { page, response, complaints, requested, shown, rows, search, ids };
}

/** A gateway whose upstreams `first` and `second` follow these scripts. */
async function withTwo(firstScripts, secondScripts, config) {
  const [first, second] = await Promise.all(
    [firstScripts, secondScripts].map((each) => startUpstream(...[each].flat())),
  );
  const upstreams = Object.entries({ first, second }).map(([name, { url }]) => ({ name, url, key: 'none' }));
  return { first, second, gateway: await startTestGateway({ upstreams, ...config }) };
}

/** Gives a function that moves this process's clocks on, and so the gateway's. No timer fires the sooner. */
function skippableTime() {
  let skipped = 0;
  for (const clock of [performance, Date]) {
    const now = clock.now.bind(clock);
    const spy = vi.spyOn(clock, 'now').mockImplementation(() => now() + skipped);
    onTestFinished(() => spy.mockRestore());
  }
  return (ms) => void (skipped += ms);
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

describe('is it broken, where, and since when', () => {
  it('tells a silent stream from a healthy one, and says for how long', async () => {
    const skip = skippableTime();
    const ticking = (bytes) => streams(chat.begun(), Array(2000).fill([50, bytes]));
    const upstream = await startUpstream(ticking(chat.delta('.')), ticking(': ping\n\n'), streams(chat.begun(), HANG));
    const gateway = await gatewayTo(upstream);
    for (const model of ['healthy', 'pinging', 'mute']) await gateway.open(chat.request({ model }));
    skip(40_000);
    const { rows, shown } = await visit(gateway.adminUrl);
    await rows('#live').toEqual([
      expect.stringMatching(/silent for [4-9]\d s\s+mute/),
      expect.stringMatching(/flowing\s+healthy/),
      expect.stringMatching(/no output for [4-9]\d s\s+pinging/),
    ]);
    await shown('#figures').toContain('1 silent over 30 s');
  });

  it('says since when an upstream is down and why, then that it is unknown, then up', async () => {
    const skip = skippableTime();
    const { first, gateway } = await withTwo(WHOLE, WHOLE);
    const { port } = first.server.address();
    await gateway.send(chat.request());
    const { page, shown, rows } = await visit(gateway.adminUrl);
    const states = (...patterns) => rows('#upstreams').toEqual(patterns.map((each) => expect.stringMatching(each)));
    await states(`first up[^]*since ${DATED}`, 'second unknown[^]*has not answered yet');

    first.close();
    await gateway.send(chat.request());
    await states(`first failing[^]*since ${DATED} · no connection`, 'second up');
    const began = /since (.*) ·/.exec(await page.innerText('#findings'))[1];
    skip(5000);
    for (let index = 0; index < 5; index++) await gateway.send(chat.request());
    await shown('#verdict').toMatch(new RegExp(`^Degraded[^]*first is down\\s+since ${began} · no connection$`));
    await states('first down', 'second up');

    await once(first.server.listen(port, '127.0.0.1'), 'listening');
    skip(400_000);
    await states(`first unknown[^]*no answer since ${DATED}`, 'second up');
    await gateway.send(chat.request());
    await states(`first up[^]*since ${DATED}$`, 'second up');
    await shown('#verdict h2').toBe('Serving');
  });

  it('makes one model that fails on one upstream stand out', async () => {
    let asked = 0;
    const flaky = (response, request) => (request.json().model === 'zed' && asked++ % 2 ? BROKEN : WHOLE)(response);
    const { gateway } = await withTwo(flaky, WHOLE);
    for (let index = 0; index < 16; index++) await gateway.send(chat.request({ model: index % 2 ? 'zed' : 'abe' }));
    const { page, shown, rows } = await visit(gateway.adminUrl);
    await rows('#pairs').toEqual([
      expect.stringMatching(new RegExp(`^zed on first\\s+\\d\\d(\\.\\d)?%[^]*failing since ${DATED} · server error`)),
      expect.stringMatching(/^abe on first\s+0% of 8/),
      expect.stringMatching(/^zed on second\s+0% of 4/),
    ]);
    const colours = await page
      .locator('#pairs .row')
      .evaluateAll((all) => all.map((row) => getComputedStyle(row).backgroundColor));
    expect(colours.map((colour) => colour === colours[0])).toEqual([true, false, false]);
    await page.getByRole('link', { name: 'zed is failing on first' }).click();
    await shown('#found small').toBe('4 requests');
  });

  it("names the upstream that failed and the one that rescued, without an upstream's words", async () => {
    const { gateway } = await withTwo(BROKEN, WHOLE);
    await gateway.send(chat.request());
    const { page, shown } = await visit(gateway.adminUrl);
    await shown('#failures .story').toBe('first: server error (HTTP 500) → rescued by second');
    await page.locator('#failures .row').click();
    await shown('#request ol').toMatch(/^first[^]*Failed: server error[^]*second[^]*Finished[^]*A whole answer/);
    expect(await page.content()).not.toContain('says so');
  });

  it('counts every cut, and says what became of each', async () => {
    const begun = 'The harbour was quiet, and the first boats were lea';
    const inTwo = [streams(chat.begun([begun]), CLOSE), streams(chat.whole([begun, 'ving.']))];
    const scripts = [CUT, streams(chat.begun(), chat.overloaded), streams(chat.begun(), HANG), CUT, WHOLE, ...inTwo];
    const gateway = await gatewayTo(await startUpstream(WHOLE, ...scripts));
    const [timed, held, continued] = [
      { 'x-streamward-idle-timeout': '1s' },
      { 'x-streamward-hold': 'all' },
      { 'x-streamward-continue': 'always' },
    ];
    for (const headers of [{}, {}, {}, timed, held, continued]) await gateway.send(asking(headers));
    const { page, shown } = await visit(gateway.adminUrl);
    await shown('#figures').toMatch(/Cut\s+5\s+1 rescued, 1 continued, 3 lost/);
    await page.getByRole('link', { name: 'Cut', exact: true }).click();
    await expect
      .poll(() => page.locator('#found .badge').allInnerTexts())
      .toEqual(['cut, continued', 'cut, rescued', 'cut, timeout', 'cut, upstream_error', 'cut']);
  });

  it('dates its times, and moves no row while it is being read', async () => {
    const ends = gate();
    const upstream = await startUpstream(CUT, streams(chat.begun(), ends), streams(chat.begun(), HANG));
    const gateway = await gatewayTo(upstream);
    const cut = idOf(await gateway.send(chat.request()));
    const [ending, staying] = [idOf(await gateway.open(chat.request())), idOf(await gateway.open(chat.request()))];
    const { page, shown, ids } = await visit(gateway.adminUrl, { viewport: { width: 1280, height: 1400 } });
    await shown('#failures .time').toMatch(new RegExp(`^${DATED}$`));
    const places = () => page.locator('.request').evaluateAll((all) => all.map((row) => [row.href, row.offsetTop]));
    await page.locator('#live .row').last().hover();
    const before = await places();

    ends.open();
    const later = idOf(await gateway.open(chat.request()));
    await shown('#failures button').toBe('Show 1 new');
    await shown('#figures').toMatch(/Live streams\s+2/);
    expect(await places()).toEqual(before);
    expect(await page.locator('#live .gone').getAttribute('href')).toContain(ending);
    await page.locator('#failures button').click();
    await ids('#failures').toEqual([ending, cut]);
    await ids('#live').toEqual([staying, later]);
  });

  it('shows the requests and streams of every worker', async () => {
    const upstream = await startUpstream((response, request) =>
      (request.json().model === 'cut' ? CUT : streams(chat.begun(), HANG))(response),
    );
    const file = join(await scratchFolder(), 'streamward.yaml');
    await writeFile(file, JSON.stringify({ workers: 2, upstreams: [{ name: 'main', url: upstream.url }] }));
    const { url, adminUrl } = await startGatewayProcess([...COMMAND, '--config', file]);
    const ask = async (model) => {
      const replies = [];
      // Each has a connection of its own, and the workers take connections in turn.
      while (replies.length < 4) replies.push(await open(url, chat.request({ model })));
      return replies.map(idOf);
    };
    const [live, cut] = [await ask('live'), await ask('cut')];
    const { shown, search, ids } = await visit(adminUrl);
    await shown('#figures').toMatch(/Cut\s+4[^]*Live streams\s+4/);
    await ids('#live').toEqual(expect.arrayContaining(live));
    for (const id of [...live, ...cut]) {
      await search(id);
      await ids('#found').toEqual([id]);
    }
  });
});

describe('finding a request', () => {
  it('takes an error message, any id, a name, an outcome or a time', async () => {
    const skip = skippableTime();
    const gateway = await gatewayTo(await startUpstream(WHOLE, CUT, WHOLE));
    const maria = { 'x-streamward-user': 'maria' };
    skip(-3 * 3_600_000);
    const old = idOf(await gateway.send(asking(maria)));
    const time = new Date((await gateway.record()).time);
    const clock = (hour12) => time.toLocaleTimeString('en', { timeZone: 'Asia/Kolkata', timeStyle: 'short', hour12 });
    skip(3 * 3_600_000);
    const reply = await gateway.send(asking({ ...maria, 'x-claude-code-session-id': 'run-0123456789' }));
    const other = idOf(await gateway.send(asking({ 'x-request-id': 'mine-42' }, { model: 'other-model' })));
    const cut = idOf(reply);

    const { search, ids, shown } = await visit(gateway.adminUrl, { timezoneId: 'Asia/Kolkata' });
    for (const [text, found] of [
      [`09:15 API Error: ${chat.read(reply.text).error.message}. Retrying`, [cut]],
      ['maria', [cut, old]],
      [`maria, about ${clock(false).replace(/^24/, '00')}`, [old]],
      ['run-0123456789', [cut]],
      [`${clock(true)} Maria`, [old]],
      ['mine-42', [other]],
      ['truncated', [cut]],
      ['other-model', [other]],
      [old.slice(0, 8), [old]],
      ['nobody', []],
    ]) {
      await search(text);
      await ids('#found').toEqual(found);
    }
    await shown('#found').toMatch(/Nothing matches[^]*streamward report/);
  });

  it('opens its timeline by keyboard, follows it to its end, and gives a link that others can open', async () => {
    const skip = skippableTime();
    const more = gate();
    const { gateway } = await withTwo(BROKEN, streams(chat.begun(), more, chat.delta(' More.'), CLOSE));
    const reply = await (await gateway.open(chat.request())).until('words.');
    const { page, shown, ids } = await visit(gateway.adminUrl, { permissions: ['clipboard-read', 'clipboard-write'] });
    await ids('#live').toEqual([idOf(reply)]);
    await page.keyboard.press('/');
    await page.keyboard.type(`${idOf(reply)}\n`);
    await page.locator('#found .row').waitFor();
    for (const key of ['Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
    await shown('#request ol').toMatch(/^first[^]*second[^]*In progress/);

    skip(20_000);
    more.open();
    const timeline =
      /second[^]*First output[^]*Paused for [2-9]\d s[^]*connection broke[^]*Ending[^]*upstream_disconnect/;
    await shown('#request ol').toMatch(timeline);
    const widths = await page
      .locator('.track :is(.output, .pause)')
      .evaluateAll((all) => all.map((bar) => bar.offsetWidth));
    expect(widths[1] / widths[0]).toBeGreaterThan(0.5);
    for (const key of ['Shift+Tab', 'Enter']) await page.keyboard.press(key);
    await shown('#copy').toBe('Copied');
    const shared = await visit(await page.evaluate(() => navigator.clipboard.readText()));
    await shared.shown('#request ol').toMatch(timeline);

    await page.keyboard.press('Escape');
    await expect.poll(() => page.url()).not.toContain('request=');
    expect(await page.evaluate(() => document.activeElement.className)).toBe('row request');
  });

  it('points to the report once a request has left memory', async () => {
    const gateway = await gatewayTo(await startUpstream(WHOLE));
    const refuse = () => gateway.send({ path: '/streamward/streams/short' });
    const id = idOf(await refuse());
    for (let round = 0; round < 32; round++) await Promise.all(Array.from({ length: 32 }, refuse));
    const { shown } = await visit(`${gateway.adminUrl}/#request=${id}`);
    await shown('#request').toMatch(new RegExp(`not in memory[^]*since ${DATED}[^]*streamward report --id ${id}`));
    const forged = await visit(`${gateway.adminUrl}/#request=x;reboot`);
    await forged.shown('#request pre').not.toContain('reboot');
  });
});

describe('the status page', () => {
  it('shows demo traffic from the built command, in light and dark, and says when the gateway has gone', async () => {
    const args = ['dist/main.js', '--demo', '--listen', '0', '--admin', '0'];
    const demo = await startProgram(process.execPath, args, (output) => output.includes('Ctrl-C'), { cwd: ROOT });
    onTestFinished(() => demo.stop());
    const [, url, adminUrl] = /running at (\S+),[^]*Watch it all at (\S+)/.exec(demo.output());
    const { page, complaints, requested, shown, search } = await visit(adminUrl, { colorScheme: 'light' });
    await shown('#failures').toContain('Nothing has failed');

    const ask = (model) => open(url, chat.request({ model }));
    await Promise.all(
      ['healthy', 'healthy', 'lost-done', 'cut', 'empty'].map(async (model) => (await ask(model)).finish()),
    );
    const stalled = await ask('stall');
    await shown('#live').toContain('stall');
    await shown('#figures').toMatch(/Whole answers\s+60%\s+3 of 5[^]*Live streams\s+1\b/);
    await shown('#outcomes .legend').toMatch(/^complete\s+3\s+truncated\s+1\s+empty\s+1$/);
    await shown('#upstreams').toMatch(/up\s+50% of (last )?6 failed/);

    stalled.leave();
    await shown('#live').toContain('Nothing is in progress');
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
    await shown('#verdict').toMatch(new RegExp(`^The gateway cannot be reached\\s+What is below is from ${DATED}`));
    await search('anything');
    await shown('#found').toContain('cannot be reached');
  });

  it("keeps others' text as text, and within a phone's screen", async () => {
    const markup = '<img src=x onerror=alert(1)></li><script>alert(2)</script>';
    const model = `${markup}\u202e${'W'.repeat(300)}`;
    const refusal = answers(400, { error: { type: markup, message: `${markup}${'W'.repeat(300)}` } });
    const gateway = await gatewayTo(await startUpstream(refusal, WHOLE, streams(chat.begun(), HANG)));
    const headers = { 'x-streamward-user': encodeURIComponent(model), 'x-session-id': markup };
    await gateway.send(asking(headers, { model }));
    await gateway.send(asking(headers, { model }));
    await gateway.open(asking(headers, { model }));

    const { page, complaints, shown, search } = await visit(gateway.adminUrl, {
      viewport: { width: 360, height: 740 },
    });
    const overflow = (selector) => page.locator(selector).evaluate((node) => node.scrollWidth - node.clientWidth);
    for (const section of ['#live', '#pairs', '#failures']) await shown(section).toContain(`${markup}\ufffdW`);
    expect(await overflow('html')).toBe(0);
    await search(`${markup} failed`);
    await page.locator('#found .row').click();
    await shown('#request dl').toContain(markup);
    expect(await page.locator(':is(main, dialog) :is(img, script)').count()).toBe(0);
    expect([await overflow('html'), await overflow('dialog')]).toEqual([0, 0]);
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
    await shown('#verdict h2').toBe('Serving');

    const rebound = await visit(`${adminUrl.replace('127.0.0.1', 'rebound.test')}/healthz`);
    expect(await rebound.page.evaluate(read, '/status.json')).toBe(403);
    expect(await rebound.page.evaluate(read, '/metrics')).toBe(200);
  });
});
