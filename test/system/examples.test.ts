import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startDemoUpstream } from '../../src/commands/demo/index.ts';
import { TEXT } from '../../src/commands/demo/text.ts';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { startSite } from '../support/site.ts';
import { condaProgram, program, ROOT, run } from '../support/tools.ts';
import { CLOSE, SSE, startUpstream } from '../support/upstream.ts';

async function startDemo(config) {
  const upstream = await startDemoUpstream({ tokenMs: 5, thinkMs: 300 });
  onTestFinished(() => upstream.close());
  return gatewayTo(upstream, { heartbeat: '100ms', ...config });
}

/** What a broken hop in front of the gateway does: it splits a character, and then drops the connection. */
function startBrokenHop(beforeDrop = async () => {}) {
  const bytes = Buffer.from(SCRIPTS.chat.begun(['你好', '世界']).join(''));
  const inside = bytes.indexOf('好') + 1;
  const cors = { 'access-control-allow-origin': '*', 'access-control-allow-headers': '*' };
  return startUpstream(async (response, { method }) => {
    if (method === 'OPTIONS') return response.writeHead(204, cors).end();
    response.writeHead(200, { ...SSE, ...cors }).write(bytes.subarray(0, inside));
    await sleep(100);
    await new Promise((resolve) => response.write(bytes.subarray(inside, bytes.indexOf('界') + 1), resolve));
    await beforeDrop();
    CLOSE(response);
  });
}

function expectPartial(text) {
  expect(text).toContain('小溪');
  expect(text).toBe(TEXT.slice(0, Math.min(text.length, TEXT.length - 1)));
}

describe('examples/client.py', () => {
  function python(url, model, limit, typed = '') {
    const args = [join(ROOT, 'examples/client.py'), 'Hi', '--url', url, '--model', model, '--max-tokens', limit];
    const running = run(condaProgram('python'), args, { env: { PYTHONUTF8: '1' } });
    running.child.stdin.end(typed);
    return running.then(
      (result) => ({ ...result, code: 0 }),
      (failure) => failure,
    );
  }

  test('reads a whole answer across heartbeats', async () => {
    const { url } = await startDemo();
    expect(await python(`${url}/v1`, 'thinking', '1024')).toEqual({ code: 0, stdout: `${TEXT}\n`, stderr: '' });
  });

  test.each([
    ['retry', '1024', 2],
    ['ask', '60', 1],
    ['keep', '30', 1],
  ])('keeps the partial text and follows the advice %s', async (advice, limit, requests) => {
    const gateway = await startDemo();
    const { code, stdout, stderr } = await python(`${gateway.url}/v1`, 'cut', limit, 'n\n');
    expect([code, stderr.includes('Continue?')]).toEqual([1, advice !== 'keep']);
    expect(stderr).toContain('[interrupted] upstream_disconnect');
    expectPartial(stdout.split('\n')[0]);
    expect(gateway.records.map((record) => record.advice)).toEqual(Array(requests).fill(advice));
  });

  test('continues when it is told to', async () => {
    const { url } = await startDemo();
    const { code, stdout } = await python(`${url}/v1`, 'cut', '60', 'y\n');
    expect([code, stdout.replaceAll('\n', '')]).toEqual([0, TEXT]);
  });

  test('keeps what came before a broken connection', async () => {
    const { code, stdout, stderr } = await python((await startBrokenHop()).url, 'm', '60');
    expect([code, stdout]).toEqual([1, '你好\n']);
    expect(stderr).toMatch(/^\[interrupted]/);
  });
});

describe('examples/browser.html', () => {
  let browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: program('chromium') });
  });
  afterAll(() => browser.close());

  async function send(model, limit, url) {
    const site = await startSite();
    const gateway = await startDemo({ cors: [site.origin] });
    const page = await browser.newPage();
    onTestFinished(() => page.close());
    await page.goto(`${site.origin}/examples/browser.html`);
    await page.getByLabel('Gateway').fill(url ?? `${gateway.url}/v1`);
    await page.getByLabel('Model').fill(model);
    await page.getByLabel('Token limit').fill(limit);
    const press = async (name) => {
      await page.getByRole('button', { name }).click();
      await page.waitForSelector('form:not([inert])');
      const [text, state] = await Promise.all([page.textContent('#answer'), page.textContent('#state')]);
      return { text, state, offersMore: await page.isVisible('#more') };
    };
    return { gateway, press, shown: await press('Send') };
  }

  test('reads a whole answer across heartbeats', async () => {
    expect((await send('thinking', '1024')).shown).toEqual({ text: TEXT, state: 'complete', offersMore: false });
  });

  test.each([
    ['retry', '1024', 2],
    ['ask', '60', 1],
    ['keep', '30', 1],
  ])('keeps the partial text and follows the advice %s', async (advice, limit, requests) => {
    const { gateway, shown } = await send('cut', limit);
    expect(shown.state).toMatch(/^interrupted: upstream_disconnect/);
    expect(shown.offersMore).toBe(advice !== 'keep');
    expectPartial(shown.text);
    expect(gateway.records.flatMap((record) => record.advice ?? [])).toEqual(Array(requests).fill(advice));
  });

  test('its Continue button completes the answer', async () => {
    const { press } = await send('cut', '60');
    expect(await press('Continue')).toEqual({ text: TEXT, state: 'complete', offersMore: false });
  });

  test('keeps what came before a broken connection', async () => {
    // A browser throws away what its page has not yet read when the connection breaks.
    const hop = await startBrokenHop(() => browser.contexts()[0].pages()[0].getByText('你好').waitFor());
    const { shown } = await send('m', '60', hop.url);
    expect(shown).toEqual({ text: '你好', state: expect.stringMatching(/^interrupted/), offersMore: true });
  });
});
