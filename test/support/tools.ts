// What the system suite needs from the machine. Anything missing is an error that says how to get it, never a skip.
import { execFile, spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { connect, createServer, type AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';

export const ROOT = resolve(import.meta.dirname, '../..');

const FOLDERS = {
  STREAMWARD_TEST_SHARED: 'the folder that holds streams/ and tiny-model.py',
  STREAMWARD_TEST_TOOLS: 'a conda prefix with the packages that .ci/run lists',
};

function fileIn(variable: keyof typeof FOLDERS, parts: string[]) {
  const folder = process.env[variable];
  if (!folder) throw new Error(`Set ${variable} to ${FOLDERS[variable]}.`);
  const path = resolve(folder, ...parts);
  if (!existsSync(path)) throw new Error(`${path} does not exist. Set ${variable} to ${FOLDERS[variable]}.`);
  return path;
}

/** A file or folder under STREAMWARD_TEST_SHARED. */
export const sharedPath = (...parts: string[]) => fileIn('STREAMWARD_TEST_SHARED', parts);

/** A program under STREAMWARD_TEST_TOOLS, such as `python`, `llama-server` or `docker-compose`. */
export const condaProgram = (name: string) => fileIn('STREAMWARD_TEST_TOOLS', ['bin', name]);

/** A program on PATH, or in /usr/sbin, where Debian keeps servers out of an ordinary user's PATH. */
export function program(name: string) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  const path = folders.map((folder) => join(folder, name)).find((candidate) => existsSync(candidate));
  if (!path) throw new Error(`${name} is not on PATH. Install it; .ci/run lists the Debian packages.`);
  return path;
}

/** Runs a program to its end. Rejects, with `stdout`, `stderr` and `code`, unless it exits with 0. */
export const run = promisify(execFile);

/**
 * A port on which nothing listens, for servers that can't listen on port 0 and report what they got. A connection that
 * outlives its listener keeps the system from giving the port to anyone who does not ask for it by number.
 */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const near = connect(port, '127.0.0.1');
  const [far] = await once(server, 'connection');
  server.close();
  for (const socket of [near, far]) socket.on('error', () => {}).unref();
  return port;
}

/** Starts a server program and waits until `ready` is truthy. If it never is, the error holds the program's output. */
export async function startProgram(
  path: string,
  args: string[],
  ready: (output: string) => unknown,
  options: SpawnOptions = {},
) {
  const child = spawn(path, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  child.on('error', (error) => (output += error.message));
  const exited = new Promise<number | null>((done) => child.on('close', done));
  /** Resolves with the exit code. */
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => {
    child.kill(signal);
    return exited;
  };

  const deadline = Date.now() + 60_000;
  const isReady = async () => ready(output);
  while (!(await isReady().catch(() => false))) {
    if (child.exitCode !== null || child.signalCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`${path} did not start:\n${output}`);
    }
    await sleep(25);
  }
  return { child, exited, stop, output: () => output };
}

/** The built command. `npm run test:system` builds it first. */
export const COMMAND = [process.execPath, join(ROOT, 'dist/main.js')];

/** Starts a command line that serves a gateway, on free ports unless given. It is killed when the test ends. */
export async function startGatewayProcess(
  [path, ...args]: string[],
  { env, cwd, port, adminPort }: { env?: NodeJS.ProcessEnv; cwd?: string; port?: number; adminPort?: number } = {},
) {
  const [free, freeAdmin] = await Promise.all([freePort(), freePort()]);
  const addresses = {
    STREAMWARD_LISTEN: `127.0.0.1:${port ?? free}`,
    STREAMWARD_ADMIN: `127.0.0.1:${adminPort ?? freeAdmin}`,
  };
  const adminUrl = `http://${addresses.STREAMWARD_ADMIN}`;
  const options = { cwd, env: { PATH: process.env.PATH, ...env, ...addresses } };
  // The admin listener opens last. On a port that is shared, another gateway may answer.
  const isReady = async (output: string) =>
    adminPort ? output.includes('"listening"') : (await fetch(`${adminUrl}/readyz`)).ok;
  const gateway = await startProgram(path, args, isReady, options);
  onTestFinished(async () => {
    await gateway.stop('SIGKILL');
  });
  return { ...gateway, url: `http://${addresses.STREAMWARD_LISTEN}`, adminUrl, port: port ?? free, env: options.env };
}

/** An empty folder outside the checkout, removed when the test ends. */
export async function scratchFolder() {
  const folder = await mkdtemp(join(tmpdir(), 'streamward-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}
