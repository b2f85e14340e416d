import { expect, onTestFinished, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { startLlama } from '../support/llama.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { until } from '../support/time.ts';

const { chat } = SCRIPTS;
const REQUESTS = 200;
const leaves = (index) => index % 10 === 9;

test('200 requests to llama-server with two slots are served in order, and those that leave give up their place', async () => {
  const llama = await startLlama({ slots: 2 });
  onTestFinished(() => llama.stop('SIGKILL'));
  const config = { upstream: { max_streams: 2 }, commit_after: '0s', timeouts: { queue: 'off' } };
  const gateway = await gatewayTo({ url: llama.origin }, config);
  const ask = (index) => chat.request({ messages: [{ role: 'user', content: `Question ${index}` }], max_tokens: 24 });

  // The server is frozen until all have arrived, so that their order of arrival is known and all but two wait.
  llama.child.kill('SIGSTOP');
  const replies = [];
  for (let index = 0; index < REQUESTS; index++) replies.push(await gateway.open(ask(index)));
  for (const reply of replies.filter((_, index) => leaves(index))) reply.leave();
  await until(() => gateway.records.length === REQUESTS / 10);
  expect(gateway.records.flatMap(({ attempts }) => attempts)).toEqual([]);
  llama.child.kill('SIGCONT');

  const stayed = await Promise.all(replies.filter((_, index) => !leaves(index)).map((reply) => reply.finish()));
  await until(() => gateway.records.length === REQUESTS);
  const served = gateway.records.slice(REQUESTS / 10);
  // The server closes its connection after each stream, unannounced, so some requests first meet a dead one.
  const calls = ({ attempts }) => attempts.filter(({ cause }) => cause !== 'stale_connection').length;
  expect(served.map((record) => [record.outcome, record.chars > 0, calls(record)])).toEqual(
    stayed.map(() => ['complete', true, 1]),
  );
  expect(stayed.filter(({ text }) => !text.endsWith('data: [DONE]\n\n')).length).toBe(0);
  // Two run at once, so a request that is served in its turn ends no earlier than one place before it.
  const endedAt = new Map(served.map(({ request_id }, place) => [request_id, place]));
  const early = stayed.filter(({ headers }, turn) => endedAt.get(headers['x-streamward-request-id']) < turn - 1);
  expect(early.length).toBe(0);
}, 180_000);
