import { request as httpRequest } from 'node:http';
import { expect, test } from 'vitest';
import { checkIn, doctor } from '../support/doctor.ts';
import { steadyTime } from '../support/time.ts';
import { startUpstream } from '../support/upstream.ts';
import { KEY, keyed, startPair, WITH_KEY } from '../support/websocket-gateway.ts';

async function check(url, ...flags) {
  const { runs } = await doctor(`${url}/v1`, '--pause', '0', '--key', KEY, ...flags);
  return checkIn(runs[0], 'websocket');
}

/** A proxy that relays requests, and gives an upgrade to `onUpgrade`. With none, it loses the upgrade's headers. */
async function startHop(to, onUpgrade) {
  const hop = await startUpstream((response, { method, url, headers, bytes }) => {
    delete headers.upgrade;
    const relay = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    httpRequest(to + url, { method, headers }, relay).end(bytes);
  });
  if (onUpgrade) hop.server.on('upgrade', onUpgrade);
  return hop.origin;
}

test("the doctor's WebSocket needs a key, and touches no upstream or record", async () => {
  steadyTime();
  const { upstream, gateway, open } = await startPair([], keyed());
  expect(await check(gateway.url)).toMatchObject({ status: 'pass' });
  expect([upstream.links, gateway.records]).toEqual([[], []]);
  const probe = { 'x-streamward-probe': '1' };
  expect((await open({ headers: probe })).status).toBe(401);
  // An independent client accepts the handshake.
  expect((await open({ headers: { ...WITH_KEY.headers, ...probe } })).status).toBe(101);
});

test('a hop that loses the upgrade is told of, and fails the doctor only under --websocket', async () => {
  steadyTime();
  const url = await startHop((await startPair([], keyed())).gateway.url);
  expect(await check(url)).toMatchObject({ status: 'info', evidence: expect.stringContaining('HTTP 4') });
  expect(await check(url, '--websocket')).toMatchObject({ status: 'fail', cause: 'no_upgrade' });
});

test('a hop that takes the upgrade and then drops it is found', async () => {
  steadyTime();
  const switched = 'HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n';
  const drop = (_request, socket) =>
    socket
      .resume()
      .on('error', () => {})
      .end(switched);
  const url = await startHop((await startPair([], keyed())).gateway.url, drop);
  expect(await check(url, '--websocket')).toMatchObject({
    status: 'fail',
    evidence: expect.stringContaining('did not come back'),
  });
});

test('the doctor says why a gateway would send clients to HTTP', async () => {
  steadyTime();
  const { gateway } = await startPair([], { ...keyed(), hold: 'all' });
  const found = await check(gateway.url, '--websocket');
  expect(found).toMatchObject({ cause: 'websocket_refused', evidence: expect.stringContaining('hold') });
});
