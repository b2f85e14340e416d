import { execFileSync } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { open } from '../support/gateway.ts';
import { spansIn, startReceiver } from '../support/otlp.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { COMMAND, condaProgram, scratchFolder, startGatewayProcess } from '../support/tools.ts';

const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';
const [NODE, MAIN] = COMMAND;
const PRINT_IMPORTS = `data:text/javascript,import { registerHooks } from 'node:module';
  registerHooks({ load: (url, context, next) => (console.error(url), next(url, context)) });`;

const decode = (input) =>
  JSON.parse(execFileSync(condaProgram('python'), [join(import.meta.dirname, 'decode-otlp.py')], { input }));

test.for(['1', '2'])(
  'with %s workers, spans arrive as protobuf by the time that SIGTERM has ended it',
  async (workers) => {
    const receiver = await startReceiver();
    const env = { OTEL_EXPORTER_OTLP_ENDPOINT: receiver.url };
    const file = join(await scratchFolder(), 'streamward.yaml');
    await writeFile(file, `workers: ${workers}`);
    const gateway = await startGatewayProcess([...COMMAND, '--demo', '--config', file], { env });
    const headers = { traceparent: `00-${TRACE}-00f067aa0ba902b7-01`, 'x-streamward-continue': 'always' };
    await (await open(gateway.url, { ...SCRIPTS.messages.request({ model: 'cut' }), headers })).finish();
    expect(await gateway.stop()).toBe(0);

    expect(receiver.exports[0].headers['content-type']).toBe('application/x-protobuf');
    const spans = receiver.exports.flatMap(({ body }) => spansIn(decode(body)));
    const traceId = Buffer.from(TRACE, 'hex').toString('base64');
    const attempt = { name: 'chat cut', traceId, parentSpanId: spans.at(-1).spanId };
    expect(spans).toMatchObject([
      { ...attempt, attributes: { 'streamward.outcome': 'truncated', 'gen_ai.provider.name': 'anthropic' } },
      { ...attempt, attributes: { 'streamward.outcome': 'complete', 'streamward.continuation': true } },
      { name: 'POST messages', traceId, resource: { 'service.name': 'streamward' } },
    ]);
  },
);

test('the SDK is loaded only when a variable asks for traces', async () => {
  const loaded = async (env) =>
    (await startGatewayProcess([NODE, '--import', PRINT_IMPORTS, MAIN, '--demo'], { env })).output();
  expect(await loaded({ OTEL_SERVICE_NAME: 'edge' })).not.toContain('@opentelemetry/sdk-trace');
  expect(await loaded({ OTEL_EXPORTER_OTLP_ENDPOINT: (await startReceiver()).url })).toContain(
    '@opentelemetry/sdk-trace',
  );
});
