// npm run bench: throughput and latency through the gateway and direct, counting only whole answers.
import { mkdtempDisposable, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { parseArgs } from 'node:util';
import { join } from 'node:path';
import autocannon from 'autocannon';
import { SCRIPTS } from '../support/scripts.ts';
import { freePort, ROOT, startProgram } from '../support/tools.ts';
import { printHead, printRow } from './compare.ts';
import { startBenchUpstream } from './load.ts';
import { burstOf, plain, textEvents } from './workloads.ts';

const HELP = `Usage: npm run bench [-- OPTIONS]

With no --url, starts a gateway and an upstream on loopback and loads both.

  --url URL          the base URL of your own gateway, such as http://127.0.0.1:8080/v1
  --direct URL       its upstream's base URL, to compare with
  --model NAME       required with --url; every request is a real call, and may be billed
  --key KEY          or STREAMWARD_KEY
  --direct-key KEY   the upstream's key; without it none is sent there
  --workers N        of the gateway that it starts (default 1)
  --requests N       for each row (default 10000, or 50 with --url)
  --connections N    (default 32, or 5 with --url)`;

const text = { type: 'string' };
const options = {
  url: text,
  direct: text,
  model: text,
  key: text,
  'direct-key': text,
  workers: text,
  requests: text,
  connections: text,
  help: { type: 'boolean' },
};
const { values } = parseArgs({ options });
const amount = Number(values.requests ?? (values.url ? 50 : 10_000));
const connections = Math.min(amount, Number(values.connections ?? (values.url ? 5 : 32)));
if (values.help || (values.url && !values.model) || !(connections >= 1)) {
  console.error(HELP);
  process.exit(values.help ? 0 : 2);
}

function isWhole(body, stream) {
  try {
    if (!stream) return Boolean(JSON.parse(body).choices[0].finish_reason);
    const { finished, error } = SCRIPTS.chat.read(body);
    return finished && !error;
  } catch {
    return false;
  }
}

async function load(name, url, key, stream) {
  let whole = 0;
  const startedAt = performance.now();
  let endedAt = startedAt;
  const { latency } = await autocannon({
    url: `${url.replace(/\/$/, '')}/chat/completions`,
    method: 'POST',
    headers: { 'content-type': 'application/json', ...(key && { authorization: `Bearer ${key}` }) },
    body: JSON.stringify(SCRIPTS.chat.request({ model: values.model ?? 'm', stream }).body),
    amount,
    connections,
    timeout: 600,
    bailout: amount,
    verifyBody(body) {
      endedAt = performance.now();
      if (isWhole(body, stream)) whole++;
      return true;
    },
  });
  const perSecond = whole === 0 ? 0 : (whole * 1000) / (endedAt - startedAt);
  printRow(stream ? 'stream' : 'JSON', name, `${whole} of ${amount}`, perSecond.toFixed(1), latency.p50, latency.p99);
  if (whole < amount) process.exitCode = 1;
}

async function startOwn() {
  const upstream = await startBenchUpstream();
  const listen = `127.0.0.1:${await freePort()}`;
  const args = [join(ROOT, 'dist/main.js'), '--upstream', upstream.origin, '--listen', listen, '--admin', 'off'];
  await using folder = await mkdtempDisposable(join(tmpdir(), 'streamward-'));
  const file = join(folder.path, 'streamward.yaml');
  await writeFile(file, `workers: ${String(values.workers ?? 1)}`);
  const gateway = await startProgram(process.execPath, [...args, '--config', file], () =>
    fetch(`http://${listen}/healthz`),
  );
  gateway.child.stdout.removeAllListeners('data').resume();
  return { upstream, gateway, url: `http://${listen}/v1`, direct: `${upstream.origin}/v1` };
}

const own = values.url ? undefined : await startOwn();
const { url, direct } = own ?? values;
printHead('Answer', 'Path', 'Whole', 'Whole per second', 'p50 ms', 'p99 ms');
for (const stream of [true, false]) {
  if (own) own.upstream.serve = (stream ? burstOf(textEvents(50)) : plain()).serve;
  if (direct) await load('direct', direct, values['direct-key'], stream);
  await load('gateway', url, values.key ?? process.env.STREAMWARD_KEY, stream);
}
await own?.gateway.stop();
own?.upstream.close();
