import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';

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
});
