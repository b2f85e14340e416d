// One cell of the table: an agent does the task, with its own home, upstream and gateway.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { delimiter, dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { COMMAND, freePort, startProgram } from '../support/tools.ts';
import { programOf, type Agent } from './agents.ts';
import { sendWhole, type Fault } from './faults.ts';
import { answerTo, prepareTask, stepRuns } from './task.ts';

/** The gateway's flags in each mode. */
export const MODES = { direct: undefined, default: [], rescue: ['--rescue'] };
export type Mode = keyof typeof MODES;

export interface Cell {
  agent: Agent;
  fault: Fault;
  mode: Mode;
}

export type Run = Awaited<ReturnType<typeof runCell>>;

const LIMIT_MS = 180_000;
/** Longer than the gateway or any agent waits on a silent stream. */
const LONG_LIMIT_MS = 720_000;
const PATH = [dirname(process.execPath), '/usr/bin', '/bin'].join(delimiter);

/** How to kill each program that is running, so that an interrupted run leaves none behind. */
const running = new Set<() => unknown>();
process.on('exit', () => running.forEach((kill) => kill()));

export const jsonLines = (output: string) =>
  output
    .split('\n')
    .filter((line) => line.startsWith('{') && line.endsWith('}'))
    .map((line) => JSON.parse(line));

/** Leaves what the agent and the gateway printed, and the requests that the upstream got, in `folder`. */
export async function runCell(cell: Cell, folder: string) {
  const { agent, mode } = cell;
  const work = join(folder, 'work');
  await mkdir(work, { recursive: true });
  await prepareTask(work);

  await using upstream = await startUpstream(cell);
  await using gateway = MODES[mode] && (await startGateway(upstream.url, MODES[mode]));
  const started = performance.now();
  const { stdout, stderr, code } = await runAgent(cell, (gateway ?? upstream).url, folder, work);
  const seconds = Math.round((performance.now() - started) / 1000);
  const log = (await gateway?.finish()) ?? '';

  const files = { 'agent.out': stdout, 'agent.err': stderr, 'gateway.log': log };
  for (const [name, content] of Object.entries(files)) await writeFile(join(folder, name), content);
  await writeFile(join(folder, 'requests.json'), JSON.stringify(upstream.requests, null, 2));

  const records = jsonLines(log).filter(({ outcome, path }) => outcome && agent.wire.path.test(path));
  return {
    ...agent.read(jsonLines(stdout)),
    /** Null if it was killed at the time limit. */
    code,
    seconds,
    stepRuns: await stepRuns(work),
    metFault: upstream.metFault(),
    agentRequests: gateway ? records.length : upstream.requests.length,
    upstreamRequests: upstream.requests.length,
  };
}

async function startUpstream({ agent: { wire, shell }, fault }: Cell) {
  const requests: object[] = [];
  let metFault = false;
  async function respond(request: IncomingMessage, response: ServerResponse) {
    const body = await text(request).catch(() => '');
    const path = request.url!.split('?')[0];
    if (!body || !wire.path.test(path)) return response.writeHead(404).end();

    const json = JSON.parse(body);
    requests.push({ time: new Date(), url: request.url, headers: request.headers, body: json });
    const answer = answerTo(body);
    const model = json.model ?? /models\/(.+):/.exec(path)?.[1];
    if (wire.whole && !json.stream) {
      response.writeHead(200, { 'content-type': 'application/json' });
      return response.end(JSON.stringify(wire.whole(answer, shell, model)));
    }
    const pieces = wire.stream(answer, shell, model);
    if (metFault || (fault.hitsFinalAnswer && answer.commands.length > 0)) return sendWhole(response, pieces);
    metFault = true;
    return fault.play(response, pieces, wire);
  }
  const server = createServer((request, response) => void respond(request, response));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests,
    metFault: () => metFault,
    async [Symbol.asyncDispose]() {
      server.close().closeAllConnections();
    },
  };
}

export async function startGateway(upstream: string, flags: string[]) {
  const address = `127.0.0.1:${await freePort()}`;
  const [node, main] = COMMAND;
  const args = [main, '--upstream', upstream, '--listen', address, '--admin', 'off', ...flags];
  const gateway = await startProgram(node, args, (output) => output.includes(address), { env: { PATH } });
  const kill = () => gateway.stop('SIGKILL');
  running.add(kill);
  return {
    url: `http://${address}`,
    /** Gives the log, which is whole only once the gateway has exited. */
    async finish() {
      await gateway.stop();
      return gateway.output();
    },
    async [Symbol.asyncDispose]() {
      await kill();
      running.delete(kill);
    },
  };
}

export async function runAgent({ agent, fault }: Cell, url: string, folder: string, cwd: string) {
  const { args, env, files = {} } = agent.setUp(url);
  const [HOME, TMPDIR] = [join(folder, 'home'), join(folder, 'tmp')];
  for (const path of [HOME, TMPDIR]) await mkdir(path);
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(HOME, name)), { recursive: true });
    await writeFile(join(HOME, name), content);
  }
  const child = spawn(programOf(agent), args, {
    cwd,
    // Nothing is inherited, so no real key, base URL or setting reaches the agent.
    env: { PATH, HOME, TMPDIR, SHELL: '/bin/bash', NO_COLOR: '1', DO_NOT_TRACK: '1', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    // Its own process group, since a launcher does not pass SIGKILL on.
    detached: true,
  });
  const kill = () => process.kill(-child.pid!, 'SIGKILL');
  const limit = setTimeout(kill, fault.isLong ? LONG_LIMIT_MS : LIMIT_MS);
  running.add(kill);
  const exited = once(child, 'exit').finally(() => {
    clearTimeout(limit);
    running.delete(kill);
  });
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), exited]);
  return { stdout, stderr, code };
}
