import { expect, onTestFinished, test } from 'vitest';
import { DEMO_CONFIG, demoGuide, startDemoUpstream } from '../../src/commands/demo/index.ts';
import { SCENARIOS } from '../../src/commands/demo/scenarios.ts';
import { TEXT } from '../../src/commands/demo/text.ts';
import { WIRES } from '../../src/wires/index.ts';
import { SAMPLES } from '../../src/probe/samples.ts';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { steadyTime, until } from '../support/time.ts';

const HI = { role: 'user', text: 'Hi' };

async function startDemo(config = {}) {
  steadyTime();
  const upstream = await startDemoUpstream({ tokenMs: 1, thinkMs: 150, repeatMs: 60_000 });
  onTestFinished(() => upstream.close());
  return { upstream, gateway: await gatewayTo(upstream, { heartbeat: '40ms', retry: { attempts: 1 }, ...config }) };
}

async function ask(gateway, wire, model, { stream = true, turns = [HI], headers = {} } = {}) {
  const request = SAMPLES[wire.name].request({ model, turns, stream });
  if (model === 'stall') headers = { 'x-streamward-idle-timeout': '500ms', ...headers };
  const reply = await gateway.send({ ...request, headers: { ...request.headers, ...headers } });
  const id = reply.headers['x-streamward-request-id'];
  const record = await until(() => gateway.records.find(({ request_id }) => request_id === id));
  return { reply, record, ...wire.read(reply.text) };
}

/** Every case runs at once, so that their waits overlap. */
const onEveryWire = (models, check) =>
  Promise.all(EVERY_WIRE.flatMap((wire) => models.map((model) => check(wire, model, `${model} on ${wire.name}`))));

const OUTCOMES = {
  healthy: 'complete',
  thinking: 'complete',
  cut: 'truncated',
  flaky: 'truncated',
  'cut-in-event': 'truncated',
  reset: 'truncated',
  stall: 'timeout',
  empty: 'empty',
  error: 'upstream_error',
  'lost-done': 'complete',
};

test('each scenario streams as its name says, on every wire', async () => {
  const { gateway } = await startDemo();
  await onEveryWire([...SCENARIOS.keys()], async (wire, model, label) => {
    const { reply, record, text, finished, error } = await ask(gateway, wire, model);
    const whole = OUTCOMES[model] === 'complete';
    expect([record.outcome, finished, reply.aborted], label).toEqual([OUTCOMES[model], whole, false]);
    if (whole) expect([text, record.end_marker], label).toEqual([TEXT, model !== 'lost-done' || !wire.marker]);
    else if (model === 'empty') expect(reply.text, label).toContain('upstream_empty');
    else {
      expect(error, label).toBeDefined();
      expect(text, label).toContain('小溪');
      expect(TEXT.slice(0, text.length), label).toBe(text);
    }
    if (model === 'thinking' || model === 'stall') expect(record.heartbeats, label).toBeGreaterThan(0);
  });
});

test('each scenario answers a call that does not stream, whole or with an error status', async () => {
  const { gateway } = await startDemo({ commit_after: '10s' });
  await onEveryWire([...SCENARIOS.keys()], async (wire, model, label) => {
    const { reply } = await ask(gateway, wire, model, { stream: false });
    if (OUTCOMES[model] === 'complete') expect(WIRES[wire.name].generation.summarise(reply.json()).text).toBe(TEXT);
    else expect(reply.status, label).toBe({ stall: 504, error: 503 }[model] ?? 502);
  });
});

test.each(['prompt', 'prefill'])('one header turns each cut into the whole answer, by %s', async (form) => {
  const { gateway } = await startDemo({ upstream: { continue_with: form } });
  const models = ['cut', 'cut-in-event', 'reset', 'error', ...(form === 'prompt' ? ['stall'] : [])];
  await onEveryWire(models, async (wire, model, label) => {
    const always = await ask(gateway, wire, model, { headers: { 'x-streamward-continue': 'always' } });
    expect(always, label).toMatchObject({ text: TEXT, finished: true, error: undefined, record: { continued: true } });
  });
});

test('one header has the flaky answer held and asked again', async () => {
  const { gateway } = await startDemo({ retry: { attempts: 3 } });
  await onEveryWire(['flaky'], async (wire, model, label) => {
    const held = await ask(gateway, wire, model, { headers: { 'x-streamward-hold': 'all' } });
    expect(held, label).toMatchObject({ text: TEXT, finished: true, record: { rescued: true, discarded_attempts: 1 } });
    expect((await ask(gateway, wire, model)).record.outcome, label).toBe('truncated');
  });
});

test('from-last gets only the remainder, even after cuts have opened the breaker', async () => {
  const { gateway } = await startDemo();
  await onEveryWire(['cut', 'cut'], async (wire, model, label) => {
    const { text } = await ask(gateway, wire, model);
    const turns = [HI, { role: 'assistant', text }];
    const rest = await ask(gateway, wire, model, { turns, headers: { 'x-streamward-continue': 'from-last' } });
    expect([text + rest.text, rest.finished], label).toEqual([TEXT, true]);
  });
  const again = await ask(gateway, SCRIPTS.chat, 'cut', { headers: { 'x-streamward-continue': 'always' } });
  expect(again.text).toBe(TEXT);
});

test('a legacy completion is cut and continued too', async () => {
  const { gateway } = await startDemo();
  const reply = await gateway.send({
    path: '/v1/completions',
    body: { model: 'cut', prompt: 'Go on: ', stream: true },
    headers: { 'x-streamward-continue': 'always' },
  });
  const { events } = SCRIPTS.chat.read(reply.text);
  expect(events.map((event) => event.choices[0].text).join('')).toBe(TEXT);
});

test('the upstream splits characters across writes', async () => {
  const { upstream } = await startDemo();
  const { path, body } = SCRIPTS.chat.request();
  const response = await fetch(upstream.url + path, { method: 'POST', body: JSON.stringify(body) });
  let naive = '';
  for await (const chunk of response.body) naive += Buffer.from(chunk).toString();
  expect(naive).toContain('\uFFFD');
});

test('it lists its scenarios as models, and refuses what it can not do', async () => {
  const { gateway } = await startDemo();
  const list = await gateway.send({ path: '/v1/models' });
  expect(list.json().data.map(({ id }) => id)).toEqual(Object.keys(OUTCOMES));
  expect((await gateway.send({ path: '/v1/embeddings', body: { model: 'm' } })).status).toBe(404);
  expect((await gateway.send({ path: '/v1/chat/completions', body: '{model:cut}' })).status).toBe(400);
});

test("the guide's requests are valid under the demo's own settings", async () => {
  const { gateway } = await startDemo(DEMO_CONFIG);
  const commands = [...demoGuide(gateway.url, undefined).matchAll(/curl -N '?([^ ']+)'? -d '([^']+)'/g)];
  expect(commands).toHaveLength(7);
  for (const [, url, body] of commands) {
    const headers = { 'content-type': 'application/x-www-form-urlencoded' };
    const reply = await gateway.open({ path: url.slice(gateway.url.length), body, headers });
    expect([reply.status, reply.headers['content-type']]).toEqual([200, 'text/event-stream']);
    reply.leave();
  }
});
