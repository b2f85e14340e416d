import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { open } from '../support/gateway.ts';
import { SCRIPTS, TEXT } from '../support/scripts.ts';
import { eventually, until } from '../support/time.ts';
import { gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const ANY_PORTS = ['--listen', '0', '--admin', '0'];
const folder = mkdtempSync(join(tmpdir(), 'streamward-command-'));

// Compiled once, since a TypeScript loader would double the time of every start.
beforeAll(() => {
  copyFileSync('package.json', join(folder, 'package.json'));
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'), 'junction');
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '--noCheck', '--outDir', join(folder, 'dist')]);
}, 60_000);
afterAll(() => rmSync(folder, { recursive: true }));

function start(args, env = {}) {
  const child = spawn(process.execPath, ['dist/main.js', ...args], { cwd: folder, env });
  onTestFinished(() => void child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name in output) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  const entries = () =>
    output.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  return {
    output,
    entries,
    signal: (name) => child.kill(name),
    exited: once(child, 'close').then(([code]) => ({ code, ...output })),
    logged: (start) => until(() => entries().find(({ msg }) => msg.startsWith(start))),
  };
}

const run = (args, env) => start(args, env).exited;
const write = (name, text) => writeFileSync(join(folder, name), text);

describe('a command that ends by itself', () => {
  it('prints its help and its version', async () => {
    const [help, version] = await Promise.all([run(['--help']), run(['--version'])]);
    expect(help).toEqual({ code: 0, stdout: expect.stringContaining('streamward --upstream URL'), stderr: '' });
    expect(version).toMatchObject({ code: 0, stdout: `${JSON.parse(readFileSync('package.json', 'utf8')).version}\n` });
  });

  it('hands each subcommand its own arguments', async () => {
    const names = ['check', 'doctor', 'report'];
    const results = await Promise.all(names.map((name) => run([name, '--help'])));
    expect(results).toMatchObject(
      names.map((name) => ({ code: 0, stdout: expect.stringContaining(`streamward ${name}`) })),
    );
  });

  it.each([
    [[], /^streamward: no upstream given; try --upstream .*--demo\n$/],
    [['https://api.example.com/v1'], /^streamward: put --upstream before each URL\n$/],
    [['chekc'], /^streamward: unexpected argument; did you mean check\?\n$/],
  ])('answers %j with a hint', async (args, hint) => {
    expect(await run(args, { STREAMWARD_UPSTREAM: '' })).toEqual({
      code: 2,
      stdout: '',
      stderr: expect.stringMatching(hint),
    });
  });

  it('says which port is in use', async () => {
    const { origin, url } = await startUpstream(HANG);
    const { host } = new URL(origin);
    const [main, admin] = await Promise.all([
      run(['--upstream', url.replace('http', 'https'), '--listen', host, '--admin', 'off']),
      run(['--upstream', url, '--listen', '0', '--admin', host]),
    ]);
    expect(main).toMatchObject({
      code: 1,
      stderr: `streamward: cannot listen on ${host}: the port is in use; choose another with --listen HOST:PORT\n`,
    });
    expect(admin).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^streamward: .* admin listener .*in use.*--admin off\n$/),
    });
  });

  it('refuses a wrong config in one line, whether serving or checking', async () => {
    write('wrong.yaml', 'upstreams:\n  - url: https://api.example.com/v1\n    kye: sk-marked\n');
    const refusal = {
      code: 1,
      stdout: '',
      stderr: 'streamward: wrong.yaml:3: upstreams[0].kye: unknown key; did you mean key?\n',
    };
    expect(await Promise.all([run(['--config', 'wrong.yaml']), run(['check', 'wrong.yaml'])])).toEqual([
      refusal,
      refusal,
    ]);
  });

  it('checks a config and prints its routes, with no secret', async () => {
    const config = resolve('config/local-with-backup.yaml');
    const { code, stdout } = await run(['check', '--config', config], { OPENROUTER_API_KEY: 'sk-marked' });
    expect(code).toBe(0);
    expect(stdout).toMatch(/1\. local[^]*2\. hosted[^]*key +\*{4}/);
    expect(stdout).not.toContain('marked');
  });

  it("prints the file's rules, and the built-in ones only with --rules", async () => {
    const args = ['check', resolve('config/reference.yaml')];
    const keys = { MAIN_KEY: 'sk-main', BACKUP_KEY: 'sk-backup', WEBAPP_KEY: 'a'.repeat(48) };
    const [short, long] = await Promise.all([run(args, keys), run([...args, '--rules'], keys)]);
    expect(short.stdout).toContain('server_busy');
    expect(short.stdout).not.toContain('# no_credit');
    expect(long.stdout).toMatch(/server_busy[^]*# no_credit/);
  });
});

describe('a running gateway', () => {
  /** Starts the command in front of an upstream that pauses mid-answer until `rest` is opened. */
  async function withLiveStream(argsFor) {
    const rest = gate();
    const events = chat.whole();
    const upstream = await startUpstream(streams(events.slice(0, 2), rest, events.slice(2)));
    const command = start([...ANY_PORTS, ...argsFor(upstream)]);
    const { url } = await command.logged('listening');
    const reply = await (await open(url, chat.request())).until('Hello');
    return { command, url, reply, rest };
  }
  const byFlag = ({ url }) => ['--upstream', url];

  it('reloads on SIGHUP, keeps the old config when the new one is wrong, and cuts no stream', async () => {
    const second = await startUpstream(streams(chat.whole(['second'])));
    const config = (url, more = '') => `upstreams:\n  - url: ${url}\n${more}`;
    const { command, url, reply, rest } = await withLiveStream((first) => {
      write('live.yaml', config(first.url));
      return ['--config', 'live.yaml'];
    });
    const ask = async () => chat.read((await (await open(url, chat.request())).finish()).text).text;

    write('live.yaml', config(second.url, `redis: redis://${new URL(second.origin).host}\n`));
    command.signal('SIGHUP');
    await command.logged('configuration reloaded');
    await command.logged('a change to redis needs a restart');
    expect(await ask()).toBe('second');

    write('live.yaml', config('nonsense'));
    command.signal('SIGHUP');
    expect((await command.logged('reload failed')).problems).toEqual([
      expect.stringContaining('live.yaml:2: upstreams[0].url'),
    ]);
    expect(await ask()).toBe('second');

    rest.open();
    expect(chat.read((await reply.finish()).text)).toMatchObject({ text: TEXT, finished: true });
  });

  it('outlives a SIGHUP with no file, and on SIGTERM finishes its stream, logs it and exits with 0', async () => {
    const { command, url, reply, rest } = await withLiveStream(byFlag);
    command.signal('SIGHUP');
    await command.logged('nothing to reload');
    command.signal('SIGTERM');
    await command.logged('draining');
    // The listener closes a moment after that line.
    await eventually(() => expect(open(url, { path: '/healthz' })).rejects.toThrow('ECONNREFUSED'));

    rest.open();
    expect((await reply.finish()).text).toBe(chat.whole().join(''));
    expect(await command.exited).toMatchObject({ code: 0, stderr: '' });
    expect(command.entries().at(-1)).toMatchObject({ outcome: 'complete' });
  });

  it('ends live streams with an error on a second signal', async () => {
    const { command, reply } = await withLiveStream(byFlag);
    command.signal('SIGINT');
    await command.logged('draining');
    command.signal('SIGTERM');
    expect(chat.read((await reply.finish()).text)).toMatchObject({
      finished: false,
      error: { code: 'gateway_shutdown' },
    });
    expect((await command.exited).code).toBe(0);
    expect(command.entries().at(-1)).toMatchObject({ outcome: 'shutdown' });
  });

  it('serves the demo, with its guide on stderr and only the log on stdout', async () => {
    const command = start(['--demo'], { STREAMWARD_LISTEN: '0', STREAMWARD_ADMIN: 'off' });
    const { url } = await command.logged('listening');
    const reply = await (await open(url, chat.request({ model: 'healthy', stream: false }))).finish();
    expect(reply.json().choices[0].finish_reason).toBe('stop');
    command.signal('SIGINT');
    expect(await command.exited).toMatchObject({ code: 0, stderr: expect.stringContaining(`curl -N ${url}/v1/`) });
    expect(command.entries().map(({ msg }) => msg)).toContain('exchange');
  });
});
