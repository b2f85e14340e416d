// Times the built `streamward report` on a million records: npm run build && node test/bench/report.ts
import { spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { createWriteStream, mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { attemptOf, recordOf } from '../support/records.ts';

const RECORDS = 1_000_000;
const WANTED = randomUUID();
const MODELS = ['gpt-5', 'claude-sonnet-4-5', '通义千问-max'];
const PRINT_USAGE =
  'data:text/javascript,process.on("exit",()=>console.error(JSON.stringify(process.resourceUsage())))';

function line(index, model = MODELS[index % 3]) {
  const outcome = index % 97 === 0 ? 'truncated' : 'complete';
  const duration_ms = (index * 7919) % 30_000;
  const record = recordOf({
    request_id: index === RECORDS / 2 ? WANTED : randomUUID(),
    client: `client-${index % 7}`,
    model,
    address: `10.0.${index % 251}.${index % 241}`,
    agent: 'codex_exec/0.177.4',
    conversation: randomUUID(),
    client_request_id: randomUUID(),
    user: `user-${index % 5003}`,
    outcome,
    duration_ms,
    first_output_ms: index % 3001,
    input_tokens: index % 5003,
    output_tokens: index % 907,
    attempts: [attemptOf({ outcome, duration_ms, upstream_request_id: `req_${randomUUID()}` })],
  });
  const time = new Date(Date.UTC(2025, 5, 1) + 86 * index);
  return `${JSON.stringify({ level: 'info', time, ...record, msg: 'exchange' })}\n`;
}

const LOGS = {
  plain: {
    make: line,
    searches: [
      ['--id', `connection lost (request ${WANTED})`],
      ['--user', 'user-7'],
      ['--around', '2025-06-01T15:00Z'],
    ],
  },
  gzip: { make: line, zipped: true },
  "Docker's json-file": { make: (index) => `${JSON.stringify({ log: line(index), stream: 'stdout' })}\n` },
  'a million model names and a 300 MB line': { make: (index) => line(index, `model-${index}`), hugeMegabytes: 300 },
};

function* contents({ make, hugeMegabytes = 0 }) {
  for (let count = 0; count < hugeMegabytes; count++) yield 'x'.repeat(1_000_000);
  yield '\n';
  for (let start = 0; start < RECORDS; start += 1000) {
    yield Array.from({ length: 1000 }, (_, index) => make(start + index)).join('');
  }
}

function time(name, args, expected) {
  const started = performance.now();
  const command = ['--import', PRINT_USAGE, 'dist/main.js', 'report', ...args];
  const { stdout, stderr } = spawnSync(process.execPath, command, { encoding: 'utf8' });
  const seconds = (performance.now() - started) / 1000;
  if (!expected.test(stdout)) throw new Error(`${name}: ${stdout}${stderr}`);
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(stderr);
  const cpu = (userCPUTime + systemCPUTime) / 1e6;
  console.log(`${name}: ${seconds.toFixed(1)} s, ${cpu.toFixed(1)} s of CPU, ${Math.round(maxRSS / 1024)} MiB`);
}

const folder = mkdtempSync(join(tmpdir(), 'streamward-bench-'));
try {
  for (const [name, log] of Object.entries(LOGS)) {
    const file = join(folder, 'log');
    await pipeline([contents(log), ...(log.zipped ? [createGzip({ level: 1 })] : []), createWriteStream(file)]);
    time(`${name}, ${(statSync(file).size / 1e9).toFixed(2)} GB`, [file], /^1,000,000 requests/);
    for (const flags of log.searches ?? []) time(`${name}, ${flags[0]}`, [...flags, file], /^Found [1-9]/m);
  }
} finally {
  rmSync(folder, { recursive: true });
}
