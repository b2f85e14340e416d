// No Docker engine or cluster is needed: each file is read as its own tool reads it, and the gateway is then run as
// that file describes.
import { existsSync } from 'node:fs';
import { cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { askerOf, proxyList } from '../../src/admission/asker.ts';
import { sourcesOf } from '../../src/commands/arguments.ts';
import { loadSettings } from '../../src/config/load.ts';
import { open } from '../support/gateway.ts';
import { makeCertificate } from '../support/nginx.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { serveConfig } from '../support/served.ts';
import { startBusyUpstream } from '../support/steady-load.ts';
import {
  COMMAND,
  condaProgram,
  freePort,
  program,
  ROOT,
  run,
  scratchFolder,
  startGatewayProcess,
  startProgram,
} from '../support/tools.ts';
import { gate, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const WHOLE = chat.whole().join('');
const read = (path) => readFile(join(ROOT, path), 'utf8');
const settingsOf = (env) => loadSettings(sourcesOf({}, env), env);

/** Writes a container's config file to a scratch folder, and returns its environment pointed there. */
async function withConfig(env, text) {
  const file = join(await scratchFolder(), 'streamward.yaml');
  await writeFile(file, text);
  return { ...env, STREAMWARD_CONFIG: file };
}

/** Starts a real Redis, and returns the config text with it in place of the container named there. */
async function withLocalRedis(text) {
  const port = await freePort();
  const args = ['--bind', '127.0.0.1', '--port', String(port), '--save', ''];
  const redis = await startProgram(program('redis-server'), args, (output) => output.includes('Ready to accept'));
  onTestFinished(() => redis.stop());
  return text.replace(/redis:\/\/\S+/, `redis://127.0.0.1:${port}`);
}

describe('docker-compose.yml', () => {
  const UPSTREAM = { STREAMWARD_UPSTREAM: 'https://api.example.com/v1' };

  /** In a copy, so that a developer's own .env plays no part. */
  async function compose(env, dotEnv) {
    const cwd = await scratchFolder();
    await cp(join(ROOT, 'docker-compose.yml'), join(cwd, 'docker-compose.yml'));
    if (dotEnv) await writeFile(join(cwd, '.env'), dotEnv);
    const { stdout, stderr } = await run(condaProgram('docker-compose'), ['config', '--format', 'json'], { cwd, env });
    expect(stderr).toBe('');
    return JSON.parse(stdout.replaceAll(cwd, ROOT));
  }

  test('publishes nothing but nginx beyond loopback, and mounts only what exists', async () => {
    const { services } = await compose(UPSTREAM);
    const published = Object.entries(services).flatMap(([name, { ports = [] }]) =>
      ports.map((port) => `${name} ${port.host_ip ?? '*'}:${port.published ?? 'any'} ${port.target}`),
    );
    expect(published).toEqual([
      'gateway 127.0.0.1:any 9464',
      'grafana 127.0.0.1:3000 3000',
      'nginx *:8080 80',
      'prometheus 127.0.0.1:9090 9090',
    ]);
    const binds = Object.values(services).flatMap(({ volumes = [] }) => volumes.filter(({ type }) => type === 'bind'));
    expect(binds).not.toEqual([]);
    expect(binds.filter(({ source, read_only }) => !read_only || !existsSync(source))).toEqual([]);
  });

  test('its services find each other, and its grace periods outlast the drain', async () => {
    const { services, configs } = await compose(UPSTREAM);
    const { gateway, nginx } = services;
    expect(gateway.configs).toMatchObject([{ source: 'gateway', target: gateway.environment.STREAMWARD_CONFIG }]);
    const settings = await settingsOf(await withConfig(gateway.environment, configs.gateway.content));

    const forwarded = { 'x-forwarded-for': '192.0.2.1, 203.0.113.7' };
    expect(askerOf(forwarded, '172.18.0.5', proxyList(settings.trustedProxies)).address).toBe('203.0.113.7');
    expect(gateway.deploy.replicas).toBe(2);
    expect(services[new URL(settings.redis).hostname].image).toMatch(/^valkey/);
    expect(await read('nginx/compose-gateways.conf')).toContain(`server gateway:${settings.listen.port} resolve`);
    expect(parse(await read('config/prometheus/prometheus.yml')).scrape_configs).toMatchObject([
      { dns_sd_configs: [{ names: ['gateway'], type: 'A', port: settings.admin.port }] },
    ]);
    for (const { stop_grace_period } of [gateway, nginx]) {
      const [, minutes = 0, seconds] = /^(?:(\d+)m)?(\d+)s$/.exec(stop_grace_period);
      expect((minutes * 60 + Number(seconds)) * 1000).toBeGreaterThan(settings.timeouts.drain);
    }
  });

  test("the upstream's URL is all that the gateway needs", async () => {
    const upstream = await startUpstream(streams(chat.whole()));
    const { services, configs } = await compose({ STREAMWARD_UPSTREAM: upstream.url });
    const env = await withConfig(services.gateway.environment, await withLocalRedis(configs.gateway.content));
    const gateway = await startGatewayProcess(COMMAND, { env });
    const reply = await open(gateway.url, { ...chat.request(), headers: { authorization: 'Bearer mine' } });
    expect((await reply.finish()).text).toBe(WHOLE);
    expect(upstream.requests[0].headers.authorization).toBe('Bearer mine');
  });

  test('every setting in .env.example takes effect', async () => {
    const example = await read('.env.example');
    expect((await compose({}, example)).services.gateway.environment).toMatchObject(UPSTREAM);

    const changed = example.replaceAll(/^# ([A-Z_]+=)/gm, '$1').replaceAll(/=(\d+)$/gm, '=1$1');
    const { services } = await compose({}, changed);
    expect(services.gateway.deploy.replicas).toBe(12);
    expect(services.gateway.environment).toMatchObject({
      STREAMWARD_CONFIG: '/config/production.yaml',
      STREAMWARD_CORS: 'https://app.example.com',
      MAIN_KEY: 'sk-...',
    });
    const ports = ['nginx', 'prometheus', 'grafana'].map((name) => services[name].ports[0].published);
    expect(ports).toEqual(['18080', '19090', '13000']);
  });
});

describe('config/kubernetes.yaml', async () => {
  const objects = parseAllDocuments(await read('config/kubernetes.yaml')).map((document) => document.toJS());
  const find = (kind, name) => objects.find((object) => object.kind === kind && object.metadata.name === name);
  const { metadata, spec: pod } = find('Deployment', 'streamward').spec.template;
  const [container] = pod.containers;
  const portOf = (name) => container.ports.find((port) => port.name === name).containerPort;
  const IMAGE_ENV = { STREAMWARD_LISTEN: '0.0.0.0:8080', STREAMWARD_ADMIN: '0.0.0.0:9464' };
  const SECRET = { MAIN_KEY: 'sk-main-0123456789abcdef', WEBAPP_KEY: 'webapp-0123456789abcdef' };

  function mountedConfig() {
    const [{ mountPath }] = container.volumeMounts;
    const { value } = container.env.find(({ name }) => name === 'STREAMWARD_CONFIG');
    return find('ConfigMap', pod.volumes[0].configMap.name).data[value.replace(`${mountPath}/`, '')];
  }

  test('its ports, grace period and memory agree with the config that it mounts', async () => {
    const { listen, admin, timeouts, limits, redis } = await settingsOf(
      await withConfig({ ...IMAGE_ENV, ...SECRET }, mountedConfig()),
    );
    expect(portOf(find('Service', 'streamward').spec.ports[0].targetPort)).toBe(listen.port);
    expect(portOf('admin')).toBe(admin.port);
    expect(metadata.annotations['prometheus.io/port']).toBe(String(admin.port));

    const pause = Number(container.lifecycle.preStop.exec.command[1]);
    expect(pause).toBeGreaterThan(0);
    expect(pod.terminationGracePeriodSeconds).toBeGreaterThan(pause + timeouts.drain / 1000);
    expect(Number(container.resources.limits.memory.replace('Gi', '')) * 2 ** 30).toBeGreaterThan(limits.buffered);

    const valkey = new URL(redis);
    expect(find('Service', valkey.hostname).spec.ports[0].port).toBe(Number(valkey.port));
    expect(find('NetworkPolicy', valkey.hostname).spec.ingress[0].from[0].podSelector.matchLabels).toEqual(
      metadata.labels,
    );
    for (const name of ['streamward', valkey.hostname]) {
      expect(find('Service', name).spec.selector).toEqual(find('Deployment', name).spec.template.metadata.labels);
    }
  });

  test('probes and scrapes need no key, and a draining gateway is alive but not ready', async () => {
    const rest = gate();
    const upstream = await startUpstream(streams(chat.begun(), rest, chat.whole().slice(chat.begun().length)));
    const config = await withLocalRedis(mountedConfig().replace('https://api.example.com/v1', upstream.url));
    const gateway = await startGatewayProcess(COMMAND, { env: await withConfig(SECRET, config) });
    // The kubelet and Prometheus name the pod's own address as the host.
    const passes = ({ port, path }) =>
      open({ http: gateway.url, admin: gateway.adminUrl }[port], { path, headers: { host: 'pod.test' } }).then(
        ({ status }) => status === 200,
        () => false,
      );
    const probes = () => Promise.all([container.readinessProbe.httpGet, container.livenessProbe.httpGet].map(passes));
    expect(await probes()).toEqual([true, true]);
    expect(await passes({ port: 'admin', path: metadata.annotations['prometheus.io/path'] })).toBe(true);

    const headers = { authorization: `Bearer ${SECRET.WEBAPP_KEY}` };
    const reply = await open(gateway.url, { ...chat.request(), headers });
    const stopped = gateway.stop('SIGTERM');
    await expect.poll(probes).toEqual([false, true]);
    rest.open();
    expect((await reply.finish()).text).toBe(WHOLE);
    expect(upstream.requests[0].headers.authorization).toBe(`Bearer ${SECRET.MAIN_KEY}`);
    expect(await stopped).toBe(0);
  });
});

test.for(['HTTP', 'HTTPS'])("the image's health check follows a gateway on %s", async (scheme) => {
  const folder = await scratchFolder();
  await makeCertificate(folder);
  const tls = scheme === 'HTTPS' ? { cert: 'fullchain.pem', key: 'privkey.pem' } : undefined;
  const gateway = await serveConfig({ tls, upstreams: [{ url: (await startBusyUpstream()).url }] }, { folder });
  const [, ...args] = JSON.parse(/^ +CMD (.+)/m.exec(await read('Dockerfile'))[1]);
  const check = () => run(process.execPath, args, { env: gateway.env });
  await expect(check()).resolves.toMatchObject({ stderr: '' });
  await gateway.stop();
  await expect(check()).rejects.toMatchObject({ code: 1 });
});

describe('config/streamward@.service', async () => {
  const UNIT = 'config/streamward@.service';
  const unit = Object.fromEntries(Array.from((await read(UNIT)).matchAll(/^(\w+)=(.*)/gm), (match) => match.slice(1)));

  test('systemd finds no fault in it, and its stop timeout outlasts the drain', async () => {
    expect(await run(program('systemd-analyze'), ['verify', join(ROOT, UNIT)])).toEqual({ stdout: '', stderr: '' });
    const { timeouts } = await settingsOf({ STREAMWARD_UPSTREAM: 'https://api.example.com/v1' });
    expect(unit.TimeoutStopSec * 1000).toBeGreaterThan(timeouts.drain);
  });

  test('its commands wait for the listener, reload, and fail once the gateway has gone', async () => {
    const { url } = await startBusyUpstream();
    const port = await freePort();
    const args = [COMMAND[1], '--upstream', url, '--listen', `127.0.0.1:${port}`, '--admin', 'off'];
    const gateway = await startProgram(process.execPath, args, () => true);
    onTestFinished(() => gateway.stop());
    const exec = (key) => run('/bin/sh', ['-c', unit[key].replaceAll('${MAINPID}', gateway.child.pid)]);
    await exec('ExecStartPost');
    expect((await fetch(`http://127.0.0.1:${port}/readyz`)).status).toBe(200);
    await exec('ExecReload');
    await expect.poll(gateway.output).toContain('nothing to reload');
    await gateway.stop();
    await expect(exec('ExecStartPost')).rejects.toMatchObject({ code: 1 });
  });
});

test('the handover in the docs keeps the old gateway if the new one fails, and otherwise replaces it', async () => {
  const [, commands] = /```sh\n(old=\$\(ss [^`]+)```/.exec(await read('docs/deployment.md'));
  const upstream = await startBusyUpstream();
  const cwd = await scratchFolder();
  const config = { reuse_port: true, workers: 2, upstreams: [{ url: upstream.url }] };
  const old = await serveConfig(config, { folder: cwd });
  await writeFile(join(cwd, 'streamward'), `#!/bin/sh\nexec '${COMMAND.join("' '")}' "$@"\n`, { mode: 0o755 });
  const handOver = async (text) => {
    await writeFile(join(cwd, 'streamward.yaml'), text);
    const script = `${commands.replace('8080', old.port)}echo $new`;
    const { stdout } = await run('/bin/sh', ['-c', script], {
      cwd,
      env: { ...old.env, PATH: `${cwd}:${old.env.PATH}` },
    });
    return Number(stdout);
  };
  const long = await upstream.openLong(old.url, 2);
  await handOver('upstreams: []');
  expect((await old.send(chat.request())).text).toBe(WHOLE);
  expect(old.output()).not.toContain('draining');

  const pid = await handOver(JSON.stringify(config));
  onTestFinished(() => void process.kill(pid, 'SIGKILL'));
  await expect.poll(old.output).toContain('draining');
  expect((await long.finish()).map(({ text }) => text)).toEqual([WHOLE, WHOLE]);
  expect(await old.exited).toBe(0);
  expect((await old.send(chat.request())).text).toBe(WHOLE);
});
