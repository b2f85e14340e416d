import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { answers, CLOSE, deadUrl, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const PROMPT = 'My "PRIVATE" diagnosis, in short:\n私の診断は秘密です, and nobody else may know';
const asking = chat.request({ messages: [{ role: 'user', content: PROMPT }] });
const errorOf = (message) => ({ error: { type: 'invalid_request_error', code: 'bad_input', message } });
const refuses = (message) => answers(400, errorOf(message));
const event = (json) => `data: ${JSON.stringify(json)}\n\n`;

async function exchange(request, scripts, config) {
  const gateway = await gatewayTo(await startUpstream(...[scripts].flat()), config);
  const reply = await gateway.send(request);
  const attempt = (await gateway.record()).attempts.at(-1);
  const status = await (await fetch(`${gateway.adminUrl}/status.json`)).text();
  return { reply, attempt, shown: gateway.lines.join('') + status + (await gateway.metrics()) };
}

describe("an upstream's words", () => {
  test.each([
    ['as it is', PROMPT],
    ['as JSON inside JSON', JSON.stringify(JSON.stringify(PROMPT))],
    ['in part', `${PROMPT.slice(4, 11)}...`],
    ['in base64', btoa('PRIVATE')],
  ])('that quote the prompt %s reach the client and not the log', async (_name, quotation) => {
    const message = `Bad input ${quotation} (at 0)`;
    const { reply, attempt, shown } = await exchange(asking, refuses(message));
    expect(attempt.status).toBe(400);
    expect(attempt.error).toEqual({ type: 'invalid_request_error', code: 'bad_input', reason: 'bad_request' });
    expect(shown).not.toContain('Bad input');
    expect(reply.json().error.message).toBe(message);
  });

  test.each([
    ...EVERY_WIRE.map((wire) => [`an error on ${wire.name}`, wire.request(), refuses(PROMPT)]),
    ['an event before output', asking, streams(event(errorOf(PROMPT)))],
    ['an event after output', asking, streams(chat.begun(), event(errorOf(PROMPT)))],
    ['plain text', asking, answers(400, `No: ${PROMPT}`)],
    ['a page under a 200', asking, answers(200, `<html>${PROMPT}`)],
    ['a type and a code', asking, answers(400, { error: { type: PROMPT, code: PROMPT } })],
    ['a finish reason', asking, streams(chat.begun(), event({ choices: [{ delta: {}, finish_reason: PROMPT }] }))],
    [
      'the answer to a gzipped request',
      { ...asking, body: gzipSync(JSON.stringify(asking.body)), headers: { 'content-encoding': 'gzip' } },
      refuses(PROMPT),
    ],
    ['the answer to an upload', { path: '/v1/threads', body: { content: PROMPT } }, refuses(PROMPT)],
    ['the answer to a continuation', asking, [streams(chat.begun([PROMPT]), CLOSE), refuses(PROMPT)]],
  ])('in %s stay out of the log, the status page and the metrics', async (_name, request, scripts) => {
    const { shown } = await exchange(request, scripts, { continue: { enabled: true } });
    expect(shown).toContain('"attempts":[{');
    expect(shown).not.toMatch(/PRIVATE|診断/);
  });

  test('are logged under log.samples', async () => {
    const { attempt } = await exchange(asking, refuses(PROMPT), { log: { samples: true } });
    expect(attempt.error.message).toBe(PROMPT);
  });

  test.each([
    ['an error', refuses(PROMPT)],
    ['an event after output', streams(chat.begun(), event(errorOf(PROMPT)))],
    ['a page', answers(400, `<html>${PROMPT}`)],
    ['a page under a 200', answers(200, `<html>${PROMPT}`)],
  ])('in %s stay off the status page, which asks for no key, even under log.samples', async (_name, script) => {
    const gateway = await gatewayTo(await startUpstream(script), { log: { samples: true } });
    await gateway.send(asking);
    expect(JSON.stringify(await gateway.record())).toContain('PRIVATE');
    for (const path of ['/status.json', '/requests.json']) {
      const shown = await (await fetch(gateway.adminUrl + path)).text();
      expect(shown).toContain('"attempts":[{');
      expect(shown).not.toContain('PRIVATE');
    }
  });
});

test("the gateway's own message for a connection fault is logged", async () => {
  const gateway = await gatewayTo({ url: await deadUrl() }, { retry: { attempts: 1 } });
  await gateway.send(asking);
  expect((await gateway.record()).attempts[0].error.message).toContain('ECONNREFUSED');
});
