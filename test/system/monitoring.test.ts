import { execFileSync } from 'node:child_process';
import { cp, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { open } from '../support/gateway.ts';
import { startRedis } from '../support/redis.ts';
import { SCRIPTS } from '../support/scripts.ts';
import {
  COMMAND,
  freePort,
  program,
  ROOT,
  run,
  scratchFolder,
  startGatewayProcess,
  startProgram,
} from '../support/tools.ts';

const PROMETHEUS = join(ROOT, 'config/prometheus');
const dashboard = JSON.parse(await readFile(join(ROOT, 'config/grafana/dashboards/streamward.json'), 'utf8'));
const queries = dashboard.panels.flatMap(({ title, targets }) => targets.map((target) => ({ title, ...target })));
const PATIENTLY = { timeout: 60_000, interval: 250 };

async function startDemo(config = {}) {
  const file = join(await scratchFolder(), 'streamward.yaml');
  await writeFile(file, stringify(config));
  return { ...(await startGatewayProcess([...COMMAND, '--demo', '--config', file])), file };
}

async function sendTraffic({ url }) {
  const ask = async (model, headers) => (await open(url, { ...SCRIPTS.messages.request({ model }), headers })).finish();
  await Promise.all([
    ask('healthy'),
    ask('cut'),
    ask('empty'),
    ask('cut', { 'x-streamward-continue': 'always' }),
    ask('cut', { 'x-streamward-hold': 'all' }),
  ]);
}

/** Runs the shipped config, faster, and with the gateways' addresses in place of Docker's DNS. */
async function startPrometheus(gateways) {
  const folder = await scratchFolder();
  await cp(PROMETHEUS, folder, { recursive: true });
  const config = parse(await readFile(join(folder, 'prometheus.yml'), 'utf8'));
  config.global = { scrape_interval: '500ms', evaluation_interval: '500ms' };
  delete config.scrape_configs[0].dns_sd_configs;
  config.scrape_configs[0].static_configs = [{ targets: gateways.map(({ adminUrl }) => new URL(adminUrl).host) }];
  await writeFile(join(folder, 'prometheus.yml'), stringify(config));

  const address = `127.0.0.1:${await freePort()}`;
  const args = ['--config.file=prometheus.yml', '--storage.tsdb.path=data', `--web.listen-address=${address}`];
  const isReady = async () => (await fetch(`http://${address}/-/ready`)).ok;
  const prometheus = await startProgram(program('prometheus'), args, isReady, { cwd: folder });
  onTestFinished(() => prometheus.stop());
  return async (query) => {
    const answer = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    expect(answer.error, query).toBeUndefined();
    return answer.data.result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
  };
}

test('promtool accepts the config, and the rules pass their unit tests', async () => {
  const promtool = async (...args) => (await run(program('promtool'), args, { cwd: PROMETHEUS })).stdout;
  expect(await promtool('check', 'config', 'prometheus.yml')).toContain('9 rules found');
  expect(await promtool('test', 'rules', 'rules.test.yml')).toContain('SUCCESS');
});

test('promtool finds nothing wrong with the metrics', async () => {
  const gateway = await startDemo();
  await sendTraffic(gateway);
  const input = await (await fetch(`${gateway.adminUrl}/metrics`)).text();
  expect(input).toMatch(/^streamward_requests_total\{.*outcome="truncated"\} [1-9]/m);
  expect(execFileSync(program('promtool'), ['check', 'metrics'], { input, encoding: 'utf8' })).toBe('');
});

test('Prometheus scrapes two gateways, every dashboard query returns data, and real failures raise alerts', async () => {
  const redis = await startRedis();
  const gateways = await Promise.all([startDemo({ redis: redis.url }), startDemo({ redis: redis.url, workers: 2 })]);
  // A rate needs a scrape from before the traffic, in which the series already exist.
  await Promise.all(gateways.map(sendTraffic));
  const query = await startPrometheus(gateways);
  await expect.poll(() => query('sum(up{job="streamward"})'), PATIENTLY).toEqual([{ value: 2 }]);

  const withoutData = async () => {
    await Promise.all(gateways.map(sendTraffic));
    const failing = [];
    for (const { title, expr, legendFormat = '' } of queries) {
      const rows = await query(expr.replaceAll('$model', '.*').replaceAll(/\$__(rate_interval|range)/g, '1m'));
      const labels = [...legendFormat.matchAll(/\{\{(\w+)\}\}/g)].map((match) => match[1]);
      if (!rows.some((row) => Number.isFinite(row.value) && labels.every((label) => row[label]))) failing.push(title);
    }
    return failing;
  };
  expect(queries).not.toEqual([]);
  await expect.poll(withoutData, PATIENTLY).toEqual([]);

  const alerts = async () => {
    await Promise.all(gateways.map(sendTraffic));
    return (await query('ALERTS{model!=""}')).map(({ alertname, model }) => `${alertname} ${model}`).toSorted();
  };
  // A model that has never answered is counted as `other`.
  await expect.poll(alerts, PATIENTLY).toEqual(['StreamwardEmptyRate other', 'StreamwardTruncationRate cut']);

  // The other rules are quiet, so check that what they read is there. A slow scrape hides it for a moment.
  const rules = await readFile(join(PROMETHEUS, 'rules.yml'), 'utf8');
  for (const metric of new Set(rules.match(/(?<![:\w])streamward_\w+/g)))
    await expect.poll(() => query(metric), { ...PATIENTLY, message: metric }).not.toEqual([]);

  const up = () => query('sum(streamward_redis_up)');
  const reloaded = () => query('sum(streamward_config_last_reload_successful)');
  const raised = async () =>
    (await query('ALERTS{alertname=~".*(Redis|Reload).*"}')).map(({ alertname }) => alertname).toSorted();
  await expect.poll(up, PATIENTLY).toEqual([{ value: 2 }]);
  await expect.poll(raised, PATIENTLY).toEqual([]);
  await expect.poll(() => query('sum(streamward_discarded_attempts_total) > 0'), PATIENTLY).toHaveLength(1);
  const [{ file, child }] = gateways;
  const reload = (config) => writeFile(file, config).then(() => child.kill('SIGHUP'));
  await Promise.all([redis.kill(), reload('heartbeat: often')]);
  await expect.poll(up, PATIENTLY).toEqual([{ value: 0 }]);
  await expect.poll(raised, PATIENTLY).toEqual(['StreamwardRedisDown', 'StreamwardReloadFailed']);
  await Promise.all([redis.restart(), reload('heartbeat: 3s')]);
  await expect.poll(raised, PATIENTLY).toEqual([]);
  await expect.poll(reloaded, PATIENTLY).toEqual([{ value: 2 }]);
});
