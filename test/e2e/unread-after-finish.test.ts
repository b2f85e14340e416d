import { expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { HANG, startUpstream, streams } from '../support/upstream.ts';

const { gemini } = SCRIPTS;
const frame = (text) =>
  `data: ${JSON.stringify({ candidates: [{ content: { parts: [{ text }] }, finishReason: 'STOP' }] })}\n\n`;

test.each([
  ['whole', frame('b'.repeat(9000))],
  ['in part', frame('b'.repeat(9000)).slice(0, 8000)],
])('an event over limits.event that comes %s after an early finish is a cut', async (_name, large) => {
  const upstream = await startUpstream(streams(frame('a'), large, HANG));
  const gateway = await gatewayTo(upstream, { limits: { event: '4KiB' } });
  const reply = await gateway.send(gemini.request());
  expect(gemini.read(reply.text).error.message).toMatch(/^upstream_event_too_large/);
});

test('a shutdown inside the event that follows an early finish is a cut', async () => {
  const upstream = await startUpstream(streams(frame('first') + frame('second').slice(0, 40), HANG));
  const gateway = await gatewayTo(upstream);
  const reply = await (await gateway.open(gemini.request())).until('first');
  await gateway.halt();
  expect(gemini.read((await reply.finish()).text).error.message).toMatch(/^gateway_shutdown/);
});
