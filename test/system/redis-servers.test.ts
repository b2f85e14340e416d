// Servers that answer as Redis does, but can't be used: a read-only replica, and a cluster.
import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { HEAD, labelFor, openTestStore, read } from '../contract/store-contract.ts';
import { startTestGateway } from '../support/gateway.ts';
import { startRedis } from '../support/redis.ts';
import { eventually } from '../support/time.ts';
import { freePort, scratchFolder } from '../support/tools.ts';

const upstreams = [{ name: 'main', url: 'http://127.0.0.1:1' }];
const portOf = ({ url }) => Number(new URL(url).port);

/** Like a managed server's DNS name: changing `leadsTo` moves new connections, and leaves open ones where they are. */
async function startAddress(leadsTo) {
  const address = { leadsTo, url: '' };
  const server = net.createServer((near) => {
    const far = net.connect(portOf(address.leadsTo), '127.0.0.1');
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) socket.on('error', () => [near, far].forEach((each) => each.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  address.url = `redis://127.0.0.1:${server.address().port}`;
  return address;
}

test('after a failover, streams and pins move to the new primary, even if its address follows late', async () => {
  const [old, next] = [
    await startRedis('--dir', await scratchFolder()),
    await startRedis('--dir', await scratchFolder()),
  ];
  const address = await startAddress(old);
  const [here, there] = [await openTestStore({ redis: address.url }), await openTestStore({ redis: address.url })];
  const recording = await here.streams.start(labelFor());
  recording.begin(HEAD);
  recording.append('before;');
  const reader = read(await there.streams.find(recording.label.key));
  await eventually(() => expect(reader.bytes).toBe('before;'));

  await old.connect().replicaof('127.0.0.1', portOf(next));
  recording.append('during;');
  await eventually(() => expect([here.redis.isUp, there.redis.isUp]).toEqual([false, false]));
  address.leadsTo = next;
  await eventually(() => expect(reader.bytes).toBe('before;during;'));
  here.pins.set('turn', 'backup', 60_000);
  const primary = next.connect();
  await eventually(async () => expect(await primary.get('streamward:1:pin:turn')).toBe('backup'));
  await eventually(async () => expect(await primary.pubsub('CHANNELS', 'streamward:*')).toHaveLength(2));
});

test('a replica is named in the log once, and used when it is promoted', async () => {
  const primary = await startRedis('--dir', await scratchFolder());
  const replica = await startRedis('--dir', await scratchFolder(), '--replicaof', '127.0.0.1', String(portOf(primary)));
  const { lines } = await startTestGateway({ upstreams, redis: replica.url });
  const inspector = replica.connect();
  await eventually(async () => expect(await inspector.info('stats')).toMatch(/total_connections_received:\d\d/));
  expect(lines.filter((line) => line.includes('Redis'))).toEqual([expect.stringContaining('read-only replica')]);
  await inspector.replicaof('NO', 'ONE');
  await eventually(() => expect(lines.join('')).toContain('Redis is connected'));
});

test.each(['', '/1'])('a cluster is refused at start-up, by name (database %j)', async (database) => {
  const { url } = await startRedis(
    '--dir',
    await scratchFolder(),
    '--cluster-enabled',
    'yes',
    '--cluster-port',
    String(await freePort()),
  );
  await expect(startTestGateway({ upstreams, redis: url + database })).rejects.toMatchObject({
    name: 'ConfigError',
    message: expect.stringMatching(/^redis: .*Redis Cluster/),
  });
});
