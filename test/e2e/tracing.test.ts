import { expect, it, onTestFinished, vi } from 'vitest';
import { startTestGateway } from '../support/gateway.ts';
import { startReceiver } from '../support/otlp.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { eventually } from '../support/time.ts';
import { answers, CLOSE, deadUrl, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';
const CALLER = '00f067aa0ba902b7';
const KEY = 'sk-the-upstreams-own-secret-key';
const [SERVER, CLIENT, ERROR] = [2, 3, 2];
const traced = (flags) => ({ ...chat.request(), headers: { traceparent: `00-${TRACE}-${CALLER}-${flags}` } });

async function start(url, scripts, env = {}, config = {}) {
  const all = { EXPORTER_OTLP_ENDPOINT: url, EXPORTER_OTLP_PROTOCOL: 'http/json', ...env };
  for (const [name, value] of Object.entries(all)) vi.stubEnv(`OTEL_${name}`, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const upstream = await startUpstream(...scripts);
  return startTestGateway({ upstreams: [{ name: 'main', url: upstream.url, key: KEY }], clients: 'open', ...config });
}

const dropped = async (gateway) => Number(/^streamward_spans_dropped_total (\d+)/m.exec(await gateway.metrics())[1]);

it("makes a server span under the caller's, and a client span for each attempt, and sends them at shutdown", async () => {
  const receiver = await startReceiver();
  const usage = { cached_tokens: 4, reasoning_tokens: 2 };
  const gateway = await start(
    receiver.url,
    [
      answers(500, { error: { message: `a private prompt and ${KEY}`, code: 'their_word' } }),
      streams(chat.begun(), `data: ${JSON.stringify({ choices: [], usage })}\n\n`, chat.finish()),
    ],
    {
      SERVICE_NAME: 'edge',
      RESOURCE_ATTRIBUTES: 'region=eu',
      EXPORTER_OTLP_HEADERS: 'x-team=ours',
      BSP_SCHEDULE_DELAY: '600000',
    },
    { log: { samples: true } },
  );
  const request = traced('01');
  await gateway.send({
    ...request,
    path: `${request.path}?key=queried`,
    headers: { ...request.headers, 'thread-id': 'run-7', 'x-streamward-user': 'ada' },
  });
  const record = await gateway.record();
  expect(receiver.exports).toEqual([]);
  await gateway.halt();

  expect(receiver.exports).toMatchObject([{ path: '/v1/traces', headers: { 'x-team': 'ours' } }]);
  const [failed, answered, server] = receiver.spans();
  expect(server).toMatchObject({
    name: 'POST chat',
    kind: SERVER,
    traceId: TRACE,
    parentSpanId: CALLER,
    start: Date.parse(record.time) - record.duration_ms,
    end: Date.parse(record.time),
    resource: { 'service.name': 'edge', region: 'eu' },
    attributes: { 'streamward.request_id': record.request_id, 'user.id': 'ada', 'gen_ai.conversation.id': 'run-7' },
  });
  expect(server.status.code).toBeUndefined();
  const attempt = { name: `chat ${record.model}`, kind: CLIENT, traceId: TRACE, parentSpanId: server.spanId };
  expect(failed).toMatchObject({ ...attempt, status: { code: ERROR }, attributes: { 'error.type': '500' } });
  expect(failed.attributes).not.toHaveProperty(['gen_ai.usage.input_tokens']);
  expect(answered).toMatchObject({
    ...attempt,
    start: server.start + record.attempts[1].start_ms,
    attributes: {
      'gen_ai.operation.name': 'chat',
      'gen_ai.provider.name': 'openai',
      'gen_ai.response.finish_reasons': ['stop'],
      'gen_ai.usage.input_tokens': 11,
      'gen_ai.usage.output_tokens': 7,
      'gen_ai.usage.cache_read.input_tokens': 4,
      'gen_ai.usage.reasoning.output_tokens': 2,
      'server.address': '127.0.0.1',
    },
  });
  expect(JSON.stringify(record)).toContain('a private prompt');
  expect(String(receiver.exports[0].body)).not.toMatch(/private|queried|their_word|secret-key|Hello/);
});

it.for([
  ['responses', 'chat', 'openai'],
  ['messages', 'chat', 'anthropic'],
  ['gemini', 'generate_content', 'gcp.gen_ai'],
])('marks a cut on %s as an error, in a trace that has the id of the request', async ([wire, operation, provider]) => {
  const receiver = await startReceiver();
  const gateway = await start(receiver.url, [streams(SCRIPTS[wire].begun(), CLOSE)]);
  await gateway.send(SCRIPTS[wire].request());
  const traceId = (await gateway.record()).request_id.replaceAll('-', '');
  await gateway.halt();
  const attributes = {
    'error.type': 'disconnect',
    'gen_ai.operation.name': operation,
    'gen_ai.provider.name': provider,
  };
  expect(receiver.spans()).toMatchObject([
    { traceId, status: { code: ERROR }, attributes },
    {
      traceId,
      status: { code: ERROR },
      attributes: { 'streamward.outcome': 'truncated', 'http.response.status_code': 200 },
    },
  ]);
});

it.for([
  [{}, '00', 0],
  [{ TRACES_SAMPLER: 'always_on' }, '00', 2],
  [{ TRACES_SAMPLER: 'traceidratio', TRACES_SAMPLER_ARG: '0' }, '01', 0],
  [{ TRACES_SAMPLER: 'parentbased_traceidratio', TRACES_SAMPLER_ARG: '0' }, '01', 2],
  [{ SDK_DISABLED: 'TRUE' }, '01', 0],
  [{ TRACES_EXPORTER: 'none' }, '01', 0],
])('with %j and the flags %s, sends %i spans', async ([env, flags, count]) => {
  const receiver = await startReceiver();
  const gateway = await start(receiver.url, [streams(chat.whole())], env);
  await gateway.send(traced(flags));
  await gateway.record();
  await gateway.halt();
  expect(receiver.spans()).toHaveLength(count);
});

it.for([
  ['EXPORTER_OTLP_PROTOCOL', 'grpc'],
  ['EXPORTER_OTLP_TRACES_ENDPOINT', '127.0.0.1'],
  ['TRACES_SAMPLER', 'xray'],
  ['BSP_MAX_QUEUE_SIZE', 'lots'],
])('says that it can not follow OTEL_%s=%s, and starts all the same', async ([name, value]) => {
  const gateway = await start((await startReceiver()).url, [streams(chat.whole())], { [name]: value });
  expect(gateway.lines.join('')).toMatch(new RegExp(`tracing is off: OTEL_${name}.* must be `));
});

it('serves on while the receiver hangs, keeps a bounded queue, and does not wait for it at shutdown', async () => {
  const receiver = await startReceiver(() => {});
  const never = '600000';
  const env = {
    BSP_MAX_QUEUE_SIZE: '10',
    BSP_MAX_EXPORT_BATCH_SIZE: '2',
    EXPORTER_OTLP_TIMEOUT: never,
    BSP_EXPORT_TIMEOUT: never,
  };
  const gateway = await start(receiver.url, [streams(chat.whole())], env);
  for (let count = 0; count < 50; count++)
    expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
  await gateway.record(49);
  expect(await dropped(gateway)).toBe(90);
  expect(gateway.lines.filter((line) => line.includes('OTLP receiver'))).toHaveLength(1);
  await gateway.halt();
});

it('counts and reports what a dead receiver loses', async () => {
  const env = { BSP_SCHEDULE_DELAY: '0', EXPORTER_OTLP_TIMEOUT: '500' };
  const gateway = await start(await deadUrl(), [streams(chat.whole())], env);
  expect((await gateway.send(chat.request())).text).toBe(chat.whole().join(''));
  await eventually(async () => expect(await dropped(gateway)).toBe(2));
  expect(gateway.lines.join('')).toContain('the OTLP receiver is not taking spans');
});

it('sends again once a receiver that refused is back', async () => {
  let status = 400;
  const receiver = await startReceiver((response) => response.writeHead(status).end('their words'));
  const gateway = await start(receiver.url, [streams(chat.whole())], { BSP_MAX_QUEUE_SIZE: '2' });
  await gateway.send(chat.request());
  await eventually(async () => expect(await dropped(gateway)).toBe(2));
  status = 200;
  await gateway.send(chat.request());
  await eventually(() => expect(receiver.spans()).toHaveLength(4));
  expect(await dropped(gateway)).toBe(2);
  expect(gateway.lines.join('')).not.toContain('their words');
});
