import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parseArguments, sourcesOf } from '../../src/commands/arguments.ts';
import { describeSettings } from '../../src/commands/check.ts';
import { loadSettings } from '../../src/config/load.ts';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE } from '../support/scripts.ts';
import { SSE, startUpstream } from '../support/upstream.ts';

const REQUESTS = Number(process.env.STREAMWARD_TEST_RESCUES ?? 250);
const settingsOf = (args, env = {}) => loadSettings(sourcesOf(parseArguments(args).flags, env), env);
const UPSTREAM = ['--upstream', 'http://127.0.0.1:1/v1'];

describe('--rescue', () => {
  const RESCUED = { hold: 'tools', continue: { enabled: true, below: Infinity, times: 2 }, timeouts: { gap: 90_000 } };

  test('or its variable turns on holding, continuing and the gap clock', async () => {
    expect(await settingsOf([...UPSTREAM, '--rescue'])).toMatchObject(RESCUED);
    expect(await settingsOf(UPSTREAM, { STREAMWARD_RESCUE: 'true' })).toMatchObject(RESCUED);
    expect(await settingsOf(UPSTREAM, { STREAMWARD_RESCUE: '0' })).toMatchObject({ hold: 'off' });
    expect(() => settingsOf(UPSTREAM, { STREAMWARD_RESCUE: 'maybe' })).toThrow('STREAMWARD_RESCUE: write 1 or 0');
  });

  test('gives way to the file leaf by leaf, and says where', async () => {
    const file = join(mkdtempSync(join(tmpdir(), 'streamward-')), 'config.yaml');
    writeFileSync(file, 'hold: tools\ncontinue: { times: 5 }\ntimeouts: { idle: 1m, gap: off }\n');
    expect(await settingsOf([...UPSTREAM, '--rescue', '-c', file])).toMatchObject({
      continue: { ...RESCUED.continue, times: 5 },
      timeouts: { idle: 60_000, gap: Infinity },
      overridesRescue: ['continue.times', 'timeouts.gap'],
    });
    const checked = describeSettings(await settingsOf([...UPSTREAM, '--rescue', '-c', file]));
    expect(checked).toMatch(/5 times\n--rescue +the file wins for continue.times, timeouts.gap\n/);
  });

  test('shows in check', async () => {
    const checked = describeSettings(await settingsOf([...UPSTREAM, '--rescue']));
    expect(checked).toMatch(/hold +tools, for up to 4m\ncontinue +at any point, 2 times\ngap +90s\n/);
    expect(checked).toMatch(/^The configuration is valid[^]*\nUpstreams[^]*\nClients[^]*\nRules/);
    expect(describeSettings(await settingsOf(UPSTREAM))).not.toMatch(/^(?:hold|continue|gap) /m);
  });
});

test.each(EVERY_WIRE)(
  'a lone $name upstream that cuts three streams in ten delivers nearly all whole',
  async (wire) => {
    let seed = 20_270_105;
    const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
    const answerOf = (index) => wire.whole(Array.from({ length: 60 }, (_, word) => `${index}.${word} `)).join('');
    const upstream = await startUpstream((response, _request, index) => {
      const bytes = Buffer.from(answerOf(index));
      response.writeHead(200, SSE);
      if (random() >= 0.3) response.end(bytes);
      else response.write(bytes.subarray(0, random() * bytes.length), () => response.socket.end());
    });
    const gateway = await gatewayTo(upstream, { hold: 'tools', retry: { max_wait: '1ms' } });
    let whole = 0;
    for (let count = 0; count < REQUESTS; count++) {
      const reply = await gateway.send(wire.request({ tools: [{ name: 'f' }] }));
      if (reply.status === 200) whole++;
      expect(reply.text).toEqual(
        reply.status === 200 ? answerOf(upstream.requests.length - 1) : expect.stringContaining('connection lost'),
      );
    }
    if (process.env.STREAMWARD_TEST_RESCUES)
      console.log(`${wire.name}: ${whole} of ${REQUESTS} whole, in ${upstream.requests.length} calls`);
    expect(upstream.requests.length).toBeGreaterThan(1.2 * REQUESTS);
    expect(whole).toBeGreaterThanOrEqual(0.96 * REQUESTS);
  },
);
