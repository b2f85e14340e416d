import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';
import { SCRIPTS } from '../support/scripts.ts';
import { open } from '../support/gateway.ts';
import { until } from '../support/time.ts';
import { COMMAND, program, run, scratchFolder, startGatewayProcess } from '../support/tools.ts';
import { startUpstream, streams } from '../support/upstream.ts';

describe('the log on stdout', () => {
  const numbersIn = (log) => log.match(/^\d+(?= 世{200}\n)/gm).map(Number);
  const upTo = (count) => Array.from({ length: count }, (_, index) => index);

  function write(count, { to = 'pipe', ending = 'close' } = {}) {
    const args = ['test/support/log-writer.ts', String(count), ending];
    const child = spawn(process.execPath, args, { stdio: ['ignore', to, 'pipe'], timeout: 60_000 });
    let said = '';
    child.stderr.on('data', (data) => (said += data));
    const ended = Promise.all([once(child, 'exit'), once(child.stderr, 'end')]);
    return { child, ended: ended.then(([[code]]) => ({ code, dropped: Number(/dropped (\d+)/.exec(said)?.[1]) })) };
  }

  it('counts what a stalled reader misses, and gives it the rest in whole lines', async () => {
    const { child, ended } = write(20_000);
    await once(child.stderr, 'data');
    const numbers = numbersIn(await text(child.stdout));
    const { dropped } = await ended;
    expect(dropped).toBeGreaterThan(0);
    expect(numbers).toEqual(upTo(20_000 - dropped));
  });

  it('lets the process end when the reader never comes back', async () => {
    const { child, ended } = write(5000);
    expect(await ended).toMatchObject({ code: 0 });
    child.stdout.destroy();
  });

  it('outlives a reader that has gone', async () => {
    const { child, ended } = write(1000);
    child.stdout.destroy();
    expect(await ended).toEqual({ code: 0, dropped: 1000 });
  });

  it.for([
    ['close', 3000],
    ['crash', 10],
  ])('leaves every line in a file after a %s', async ([ending, count]) => {
    const folder = mkdtempSync(join(tmpdir(), 'streamward-log-'));
    const to = openSync(join(folder, 'log'), 'w');
    await write(count, { to, ending }).ended;
    closeSync(to);
    const log = readFileSync(join(folder, 'log'), 'utf8');
    rmSync(folder, { recursive: true });
    expect(numbersIn(log)).toEqual(upTo(count));
  });

  it('ends a line that a full disk tore, and counts what it lost', async () => {
    const upstream = await startUpstream(streams(SCRIPTS.chat.whole()));
    const file = join(await scratchFolder(), 'log');
    const toFile = ['/bin/sh', '-c', 'exec "$@" >"$0"', file];
    const gateway = await startGatewayProcess([...toFile, ...COMMAND, '--upstream', upstream.url]);
    const lines = () => readFileSync(file, 'utf8').split('\n');
    // A limit on the file's size acts as a full disk does: one write comes up short, and later ones fail.
    const limitTo = (bytes) => run(program('prlimit'), [`--pid=${gateway.child.pid}`, `--fsize=${bytes}:`]);
    const ask = async () => (await (await open(gateway.url, SCRIPTS.chat.request())).finish()).headers;
    const metrics = async () => (await fetch(`${gateway.adminUrl}/metrics`)).text();
    await until(() => lines().at(-2)?.includes('listening'));

    await limitTo(statSync(file).size + 40);
    for (const dropped of [1, 2]) {
      await ask();
      await expect.poll(metrics).toContain(`streamward_log_dropped_lines_total ${dropped}\n`);
    }
    await limitTo('unlimited');
    const id = (await ask())['x-streamward-request-id'];
    const [torn, next] = await until(() => lines().at(-2).includes(id) && lines().slice(-3));
    expect(torn).toHaveLength(40);
    expect(JSON.parse(next).request_id).toBe(id);
  });
});
