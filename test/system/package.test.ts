import { existsSync } from 'node:fs';
import { cp, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { open } from '../support/gateway.ts';
import { EVERY_WIRE } from '../support/scripts.ts';
import { program, ROOT, run, scratchFolder, sharedPath, startGatewayProcess } from '../support/tools.ts';
import { startUpstream, streams } from '../support/upstream.ts';

const SLOW = { timeout: 300_000 };
const git = (cwd, ...args) => run(program('git'), args, { cwd });
const npm = (cwd, ...args) => run(program('npm'), [...args, '--no-audit', '--no-fund', '--prefer-offline'], { cwd });

/** What a fresh clone would hold if the work in progress were committed: no dist/, no node_modules/. */
async function copyOfSources() {
  const copy = await scratchFolder();
  const { stdout } = await git(ROOT, 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  const files = stdout.split('\0').filter((file) => file && existsSync(join(ROOT, file)));
  await Promise.all(files.map((file) => cp(join(ROOT, file), join(copy, file))));
  return copy;
}

async function installAndUse(source) {
  const cwd = await scratchFolder();
  await writeFile(join(cwd, 'package.json'), '{ "type": "module" }');
  await npm(cwd, 'install', source);
  const command = join(cwd, 'node_modules/.bin/streamward');

  const { version } = JSON.parse(await readFile(join(ROOT, 'package.json'), 'utf8'));
  expect((await run(command, ['--version'], { cwd })).stdout).toContain(version);

  const demo = await startGatewayProcess([command, '--demo'], { cwd });
  const ask = async (wire, model) => wire.read((await (await open(demo.url, wire.request({ model }))).finish()).text);
  await Promise.all(
    EVERY_WIRE.map(async (wire) => {
      expect(await ask(wire, 'healthy')).toMatchObject({ finished: true, error: undefined });
      expect((await ask(wire, 'cut')).error.message).toContain('upstream_disconnect');
    }),
  );

  // The status page's files are not TypeScript, and some come from another package.
  const page = await (await fetch(demo.adminUrl)).text();
  const assets = [...page.matchAll(/<(?:script|link)[^>]* (?:src|href)="([^"]+)"/g)].map((match) => match[1]);
  expect(assets).not.toEqual([]);
  for (const asset of assets) expect((await fetch(new URL(asset, demo.adminUrl))).status, asset).toBe(200);
  expect(await demo.stop()).toBe(0);
  await expectRecordingUnchanged(command, cwd);
  return join(cwd, 'node_modules/streamward');
}

async function expectRecordingUnchanged(command, cwd) {
  const recording = await readFile(sharedPath('streams', 'chat/openai-text-usage.sse'), 'utf8');
  const upstream = await startUpstream(streams(recording.split(/(?<=\n\n)/)));
  const gateway = await startGatewayProcess([command, '--upstream', upstream.url], { cwd });
  const { completions } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: 'k', maxRetries: 0 }).chat;
  const ask = () => completions.create({ model: 'm', messages: [{ role: 'user', content: 'Hello' }], stream: true });

  const chunks = recording.match(/(?<=^data: )\{.*/gm).map((data) => JSON.parse(data));
  expect(await Array.fromAsync(await ask())).toEqual(chunks);
  expect(await (await ask().asResponse()).text()).toBe(recording);
}

async function expectClientToImport(installed) {
  const script = "console.log(Object.values(await import('streamward/client')).map((each) => typeof each))";
  const { stdout } = await run(process.execPath, ['--input-type=module', '-e', script], {
    cwd: join(installed, '../..'),
  });
  expect(stdout).toContain('function');
  expect(existsSync(join(installed, 'dist/client/index.d.ts'))).toBe(true);
}

test('packed with npm pack, it runs outside the checkout and carries no secret', SLOW, async () => {
  const sources = await copyOfSources();
  await symlink(join(ROOT, 'node_modules'), join(sources, 'node_modules'));
  await mkdir(join(sources, 'nginx/certs'));
  const secrets = ['.env', 'nginx/certs/privkey.pem'];
  for (const file of secrets) await writeFile(join(sources, file), 'secret');

  const { stdout } = await npm(sources, 'pack');
  const installed = await installAndUse(join(sources, stdout.trim().split('\n').at(-1)));
  const shipped = ['nginx/nginx.conf', 'config/kubernetes.yaml'];
  expect([...shipped, ...secrets].filter((file) => existsSync(join(installed, file)))).toEqual(shipped);
  const links = (await readFile(join(installed, 'README.md'), 'utf8')).match(/(?<=\]\()(?!https?:)[^)#]+/g);
  expect(links).toContain('docs/deployment.md');
  expect(links.filter((file) => !existsSync(join(installed, file)))).toEqual([]);
  await expectClientToImport(installed);
});

test('installed from a git URL, it builds itself and runs', SLOW, async () => {
  const repository = await copyOfSources();
  await git(repository, 'init');
  await git(repository, 'add', '.');
  await git(repository, '-c', 'user.name=Test', '-c', 'user.email=test@example.com', 'commit', '-m', 'Sources');
  const installed = await installAndUse(`git+file://${repository}`);
  expect(existsSync(join(installed, 'src'))).toBe(false);
  await expectClientToImport(installed);
});
