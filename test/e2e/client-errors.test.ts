import { once } from 'node:events';
import http from 'node:http';
import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { withHeaders } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { CLOSE, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, gemini, responses } = SCRIPTS;
const data = (json) => `data: ${JSON.stringify(json)}\n\n`;

async function send(request, agent, steps, config) {
  const gateway = await gatewayTo(await startUpstream(streams(steps)), { retry: { attempts: 1 }, ...config });
  return gateway.send(withHeaders(request, { 'user-agent': agent }));
}

describe.each(EVERY_WIRE)('on $name a message of ours', (wire) => {
  test.each([
    ['a cut', [wire.begun(), CLOSE], 'upstream_disconnect: connection lost'],
    ['an empty stream', [CLOSE], 'upstream_empty: connection lost'],
    ['a silence', [HANG], 'upstream_timeout: stream timeout'],
  ])('for %s has the words that agents retry on, and the request id', async (_name, steps, opening) => {
    const timeouts = { idle: steps[0] === HANG ? '20ms' : '60s' };
    const reply = await send(wire.request(), 'app', steps, { timeouts });
    const { message } = reply.status === 200 ? wire.read(reply.text).error : reply.json().error;
    expect(message).toMatch(new RegExp(`^${opening}: .* \\(request ${reply.headers['x-streamward-request-id']}\\)$`));
  });

  test('for a refusal has the request id', async () => {
    const reply = await send(wire.request(), 'app', [], { clients: [{ name: 'app', key: 'app-key' }] });
    expect(reply.json().error.message).toContain(reply.headers['x-streamward-request-id']);
  });
});

describe.each([
  [
    'GeminiCLI-tui/0.72.0',
    gemini,
    data({ candidates: [{ content: { parts: [{ functionCall: { name: 'run_me' } }] } }] }),
  ],
  [
    'opencode/1.19.6',
    chat,
    data({ choices: [{ delta: { tool_calls: [{ index: 0, function: { name: 'run_me', arguments: '{}' } }] } }] }),
  ],
])('%s', (agent, wire, call) => {
  test('gets a call with its finish, unchanged', async () => {
    const events = [...wire.begun(), call, ...wire.finish(), wire.marker];
    expect((await send(wire.request(), agent, events)).text).toBe(events.join(''));
  });

  test.each([
    ['is cut', CLOSE],
    ['fails', wire.overloaded],
  ])('gets the text and the error, but no call, from a stream that %s', async (_name, ending) => {
    const { text } = await send(wire.request(), agent, [wire.begun(), call, ending]);
    expect(wire.read(text)).toMatchObject({ text: TEXT, error: { message: expect.any(String) } });
    expect(text).not.toContain('run_me');
    expect((await send(wire.request(), 'app', [wire.begun(), call, ending])).text).toContain('run_me');
  });
});

test.each([
  ['ai-sdk-openai/4.0.145 ai-sdk-provider-utils/5.0.99 node.js/26', false],
  ['ai/5.0.0 ai-sdk/provider-utils/3.0.0', false],
  ['NextChat', true],
])('%s gets cut_notice: %s', async (agent, gets) => {
  const { text } = await send(chat.request(), agent, [chat.begun(), CLOSE]);
  expect([text.includes('upstream_disconnect'), text.includes('generation interrupted')]).toEqual([true, gets]);
});

test('after output, Codex gets an overload under a code that it retries', async () => {
  const steps = [responses.begun(), responses.overloaded];
  const { text } = await send(responses.request(), 'codex_exec/0.177.4', steps);
  expect(responses.read(text).events.at(-1).response.error.code).toBe('server_error');
  expect(text).not.toContain('server_is_overloaded');
  expect((await send(responses.request(), 'app', steps)).text).toContain(responses.overloaded);
});

test('OpenCode finds no status to retry in a refusal, though the model and the request id have digits', async () => {
  const gateway = await gatewayTo(await startUpstream(), { upstream: { models: ['other'] } });
  const request = chat.request({ model: 'm-0500-429b-5024' });
  for (let count = 0; count < 200; count++) {
    const reply = await gateway.send(withHeaders(request, { 'user-agent': 'opencode/1.19.6' }));
    expect(reply.text).not.toMatch(/429|500|502|503|504|524/);
    expect(reply.text).toContain(reply.headers['x-streamward-request-id']);
    expect(reply.text.replaceAll('\u2060', '')).toContain(request.body.model);
  }
  expect((await gateway.send(request)).text).toContain(request.body.model);
});

test.each([
  ['our error', CLOSE, 'connection lost'],
  ["the upstream's error", gemini.overloaded, 'Overloaded'],
])('Gemini CLI gets %s as a write of its own', async (_name, ending, words) => {
  const gateway = await gatewayTo(await startUpstream(streams(gemini.begun(), ending)));
  const { path, body } = gemini.request();
  const request = http.request(gateway.url + path, { method: 'POST', headers: { 'user-agent': 'GeminiCLI/0.72.0' } });
  const [response] = await once(request.end(JSON.stringify(body)), 'response');
  const writes = [];
  // Node gives each HTTP chunk its own event, however the network joins them.
  await once(
    response.on('data', (chunk) => writes.push(String(chunk))),
    'end',
  );
  expect(JSON.parse(writes.at(-1)).error).toMatchObject({ code: 503, message: expect.stringContaining(words) });
  expect(gemini.read(writes.join('')).text).toBe(TEXT);
});
