import { describe, expect, it } from 'vitest';
import { settingsFrom } from '../../src/config/load.ts';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { answers, gate, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';

async function start(config) {
  const gateway = await gatewayTo(await startUpstream(streams(chat.whole())), config);
  return async (headers) => {
    const index = gateway.records.length;
    await gateway.send({ ...chat.request(), headers });
    return gateway.record(index);
  };
}

describe('who is asking', () => {
  it.for([
    ['codex_exec/0.177.4 (Debian 12.0.0; x86_64) unknown (codex_exec; 0.177.4)', 'codex_exec/0.177.4', 'thread-id'],
    ['claude-cli/2.1.358 (external, sdk-cli)', 'claude-cli/2.1.358', 'x-claude-code-session-id'],
    ['opencode/1.19.6 ai-sdk/provider-utils/4.0.23 runtime/bun/1.4.4', 'opencode/1.19.6', 'x-opencode-session-id'],
    ['GeminiCLI-tui/0.72.0/gemini-2.5-pro (linux; x64; terminal)', 'GeminiCLI-tui/0.72.0', undefined],
    ['opencode/1.4.0', 'opencode/1.4.0', 'x-session-affinity'],
    ['codex_cli_rs/0.130.0', 'codex_cli_rs/0.130.0', 'thread_id'],
    ['OpenAI/Python 2.1.0', 'OpenAI/Python 2.1.0', 'x-session-id'],
    ['node', 'node', undefined],
  ])('names %s', async ([userAgent, agent, header]) => {
    const record = await (await start())({ 'user-agent': userAgent, ...(header && { [header]: 'run-7' }) });
    expect(record).toMatchObject({ agent, conversation: header ? 'run-7' : null, user: null, address: '127.0.0.1' });
  });

  it('is on a refusal too', async () => {
    const recordWith = await start({ clients: [{ name: 'web', key: 'a-key-that-is-long-enough' }] });
    const headers = { 'x-request-id': 'mine', traceparent: `00-${TRACE}-00f067aa0ba902b7-01`, 'thread-id': 't' };
    expect(await recordWith({ ...headers, 'x-streamward-user': 'ada' })).toMatchObject({
      outcome: 'rejected',
      client_request_id: 'mine',
      trace_id: TRACE,
      parent_span: { id: '00f067aa0ba902b7', sampled: true },
      conversation: 't',
      user: 'ada',
      address: '127.0.0.1',
    });
  });

  it('takes a user in any script, and bounds every field', async () => {
    const recordWith = await start();
    for (const sent of [encodeURIComponent('李雷 100%'), Buffer.from('李雷 100%').toString('latin1')])
      expect((await recordWith({ 'x-streamward-user': sent })).user).toBe('李雷 100%');
    const names = ['x-streamward-user', 'user-agent', 'thread-id', 'x-request-id', 'traceparent'];
    const record = await recordWith(Object.fromEntries(names.map((name) => [name, 'x'.repeat(2500)])));
    const lengths = ['user', 'agent', 'conversation', 'client_request_id'].map((field) => record[field].length);
    expect(lengths).toEqual([128, 64, 128, 128]);
    expect(record.trace_id).toBeNull();
    expect((await recordWith({ traceparent: `00-${'0'.repeat(32)}-00f067aa0ba902b7-01` })).trace_id).toBeNull();
  });

  it.for([
    [[], '192.0.2.7', '127.0.0.1'],
    [['10.0.0.0/8'], '192.0.2.7', '127.0.0.1'],
    [['127.0.0.1'], '198.51.100.1, 192.0.2.7', '192.0.2.7'],
    [['127.0.0.0/8', '10.0.0.0/8'], '198.51.100.1, 192.0.2.7:4711,10.1.2.3', '192.0.2.7'],
    [['127.0.0.1', 'fd00::/8'], '[2001:db8::1]:443, fd00::2', '2001:db8::1'],
    [['127.0.0.1'], '192.0.2.7, unknown', '127.0.0.1'],
  ])('with trusted_proxies %j reads X-Forwarded-For: %s as %s', async ([trusted_proxies, forwarded, address]) => {
    expect(await (await start({ trusted_proxies }))({ 'x-forwarded-for': forwarded })).toMatchObject({ address });
  });

  it.for(['nginx', '10.0.0.0/33', '10.0.0.*'])('refuses %s as a proxy', (range) => {
    const config = { upstreams: [{ url: 'http://127.0.0.1/v1' }], trusted_proxies: [range] };
    expect(() => settingsFrom(config, {})).toThrow(/trusted_proxies.*write an IP address or a range/);
  });
});

it("a record says when each attempt began, and where the answer's pauses were", async () => {
  const seen = gate();
  const upstream = await startUpstream(
    answers(500, {}),
    streams(chat.begun(), seen, 1100, chat.delta('More.'), chat.finish()),
  );
  const gateway = await gatewayTo(upstream);
  const reply = await (await gateway.open(chat.request())).until('words.');
  seen.open();
  await reply.finish();
  const { attempts, duration_ms, first_output_ms } = await gateway.record();
  expect(attempts).toMatchObject([{ start_ms: expect.any(Number), first_output_ms: null }, { first_output_ms }]);
  expect(attempts[1].start_ms).toBeGreaterThanOrEqual(attempts[0].start_ms + attempts[0].duration_ms - 1);
  const [pause] = attempts[1].pauses;
  expect(pause.start_ms).toBeGreaterThanOrEqual(first_output_ms);
  expect(pause.duration_ms).toBeGreaterThanOrEqual(1000);
  expect(pause.start_ms + pause.duration_ms).toBeLessThanOrEqual(duration_ms + 1);
});
