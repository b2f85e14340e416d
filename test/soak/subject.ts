// The built command as a process of its own, with what a soak needs to see inside it.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { mkdtemp, readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { ROOT } from '../support/tools.ts';

const PROBE = join(import.meta.dirname, 'probe.ts');
export const MIB = 1024 * 1024;

/** The soak fails at once if anything that the command prints matches `neverPrints`. */
export async function startSubject(config, nodeFlags = [], { flags = [], neverPrints } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'streamward-soak-'));
  const file = join(folder, 'streamward.yaml');
  let saves = 0;
  // A gateway that is late with one reload must not read the next file half written.
  const save = async (next) => {
    const draft = `${file}.${saves++}`;
    await writeFile(draft, JSON.stringify({ listen: '127.0.0.1:0', admin: '127.0.0.1:0', ...next }));
    await rename(draft, file);
  };
  await save(config);
  const args = ['--expose-gc', '--import', PROBE, ...nodeFlags, join(ROOT, 'dist/main.js'), '--config', file];
  const env = { ...process.env, SOAK_FOLDER: folder };
  const child = spawn(process.execPath, [...args, ...flags], { env, stdio: ['ignore', 'pipe', 'pipe', 'ipc'] });
  const exited = once(child, 'exit');
  process.setMaxListeners(0).once('exit', () => {
    child.kill('SIGKILL');
    rmSync(folder, { recursive: true });
  });

  const lines = createInterface({ input: child.stdout });
  const errorLines = createInterface({ input: child.stderr });
  const faults = [];
  errorLines.on('line', (line) => {
    console.error(line);
    faults.push(line);
  });
  for (const each of neverPrints ? [lines, errorLines] : [])
    each.on('line', (line) => assert.doesNotMatch(line, neverPrints, `a secret or a prompt was logged: ${line}`));
  const listening = await Promise.race([
    new Promise((resolve) => lines.on('line', (line) => line.includes('"listening"') && resolve(line))),
    exited.then(() => Promise.reject(new Error('the gateway did not start'))),
  ]);
  const { url, admin } = JSON.parse(listening);
  const children = await readFile(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8');
  const pids = [child.pid, ...children.split(' ').filter(Boolean)];
  const inEach = (read) => Promise.all(pids.map(read));
  const memory = async (name) => {
    const statuses = await inEach((pid) => readFile(`/proc/${pid}/status`, 'utf8'));
    return statuses.reduce((sum, status) => sum + 1024 * Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)[1]), 0);
  };
  const subject = {
    url,
    stdout: child.stdout,
    onRecord: () => {},
    /** Whatever it logged as an error or wrote to stderr, and each death of a worker. */
    faults,
    reloads: 0,
    async reload(next) {
      await save(next);
      child.kill('SIGHUP');
    },
    /** Takes at least one turn of the gateway's event loop. */
    ping: async () => (await fetch(`${admin}/healthz`, { headers: { connection: 'close' } })).text(),
    async metric(name) {
      const text = await (await fetch(`${admin}/metrics`, { headers: { connection: 'close' } })).text();
      const [, value] = new RegExp(`^${name} (.*)$`, 'm').exec(text);
      return Number(value);
    },
    /** For each process, the primary first: `heap`, its bytes after a full collection, and any `ledger` that it has used. */
    inspect: () => inEach((pid) => json(connect(join(folder, String(pid))))),
    /** The most CPU time that one turn of the event loop has taken since the last call, in milliseconds. */
    async longestTurn() {
      child.send('turn');
      const [milliseconds] = await once(child, 'message');
      return milliseconds;
    },
    /** For each process. */
    descriptors: () => inEach(async (pid) => (await readdir(`/proc/${pid}/fd`)).length),
    /** The kernel's high-water mark of resident memory, so no spike can fall between two readings. */
    peakMemory: () => memory('VmHWM'),
    memory: () => memory('VmRSS'),
    /** Resolves with the exit code. */
    async stop() {
      child.kill('SIGTERM');
      const [code] = await exited;
      return code;
    },
  };
  lines.on('line', (line) => {
    const entry = JSON.parse(line);
    if (entry.outcome) subject.onRecord(entry);
    else if (entry.msg === 'configuration reloaded') subject.reloads++;
    else if (entry.err || entry.problems || entry.wait_ms) faults.push(entry);
  });
  return subject;
}

/** Far longer than anything should take on a busy machine: it turns a hang into a failure, and measures nothing. */
const PATIENCE = 120_000;

/** Polls until `read` gives `expected`. */
export async function settlesAt(expected, read, what, patience = PATIENCE) {
  const deadline = Date.now() + patience;
  let value = await read();
  while (value !== expected && Date.now() < deadline) value = await sleep(100).then(read);
  assert.equal(value, expected, `${what}: ${value}, not ${expected}`);
}

/** Fails, and says what hung, if `work` outlasts all patience. */
export function unlessHung(work, what) {
  let timer;
  const hung = new Promise((_, reject) => (timer = setTimeout(() => reject(new Error(`${what} hung`)), PATIENCE)));
  return Promise.race([work, hung]).finally(() => clearTimeout(timer));
}
