import { describe, expect, test } from 'vitest';
import { startTestGateway } from '../support/gateway.ts';
import { fails, gatewayOver, healthy, withHeaders } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, deadUrl, gate, HANG, RESET, startUpstream, streams } from '../support/upstream.ts';

const PAGE = '<!doctype html><title>Just a moment</title>';
const HTML = { 'content-type': 'text/html' };
const BEATS = expect.stringMatching(/^(?:: keep-alive\n\n|event: ping\ndata: \{"type":"ping"\}\n\n|\s)*$/);
const OURS = { key: 'sk-of-the-gateway' };

/** Each fault, with the cause under which it is recorded. */
function faultsOf(wire, stream) {
  const half = JSON.stringify(wire.answer('lost')).slice(0, 30);
  return {
    'closes before its headers': ['unreachable', CLOSE],
    'resets before its headers': ['unreachable', RESET],
    'does not speak HTTP': ['unreachable', (response) => response.socket.end('SSH-2.0\r\n')],
    ...Object.fromEntries(
      [401, 402, 403, 408, 429, 500, 501, 529].map((status) => [status, ['status', fails(status)]]),
    ),
    "a CDN's 403": ['status', answers(403, PAGE, HTML)],
    "a CDN's 404": ['status', answers(404, PAGE, HTML)],
    'an empty 200': ['disconnect', streams()],
    'a page under a 200': ['bad_body', answers(200, PAGE, HTML)],
    'an error under a 200': ['error_event', answers(200, { error: { code: 503, message: 'Overloaded' } })],
    'half a JSON answer': ['bad_body', answers(200, half)],
    'a cut JSON answer': ['disconnect', streams(half, CLOSE)],
    'a blank JSON answer': ['blank', answers(200, wire.blankAnswer())],
    ...(stream && {
      'an error as the first event': ['error_event', streams(wire.preamble, wire.overloaded)],
      'a cut after the preamble': ['disconnect', streams(wire.preamble, CLOSE)],
      'a cut inside the first event': ['disconnect', streams(wire.preamble, wire.delta('lost').slice(0, 40), CLOSE)],
      'a blank stream': ['blank', streams(wire.blank())],
    }),
  };
}

describe.each(EVERY_WIRE)('$name', (wire) => {
  /** With `late`, the primary's fault waits until the client has its 200 and a heartbeat. */
  async function expectOneAnswer({ stream, late }, faults, primary = {}) {
    steadyTime();
    const names = Object.keys(faults);
    const gates = names.map(() => gate());
    const script = async (response, request) => {
      const index = Number(request.headers['x-fault']);
      if (late) await gates[index];
      // No connection is pooled, so that a close is the fault that it is meant to be.
      faults[names[index]][1](response.setHeader('connection', 'close'));
    };
    const { gateway, main, backup } = await gatewayOver(
      { main: { script, ...OURS, ...primary }, backup: OURS },
      { clients: 'open', ...(late && { heartbeat: '25ms', pad_json: true }) },
    );
    const whole = stream ? wire.whole().join('') : JSON.stringify(wire.answer(TEXT));

    const check = async (name, index) => {
      const model = `m${index}`;
      const reply = await gateway.open(withHeaders(wire.request({ model, stream }), { 'x-fault': index }));
      gates[index].open();
      await reply.finish();
      const around = reply.text.split(whole);
      expect([reply.status, reply.aborted, around[0] !== '', ...around], name).toEqual([
        200,
        false,
        late,
        BEATS,
        BEATS,
      ]);
    };
    await Promise.all(names.map(check));
    await gateway.record(names.length - 1);
    for (const { model, outcome, attempts } of gateway.records) {
      const name = names[model.slice(1)];
      expect({ outcome, attempts }, name).toMatchObject({
        outcome: 'complete',
        attempts: [
          { upstream: 'main', cause: faults[name][0] },
          { upstream: 'backup', outcome: 'complete' },
        ],
      });
    }
    expect(backup.requests).toHaveLength(names.length);
    await Promise.all(main.requests.map(({ closed }) => closed));
  }

  describe.each([
    { mode: 'a stream', stream: true, late: false },
    { mode: 'a stream, after heartbeats', stream: true, late: true },
    { mode: 'a JSON call', stream: false, late: false },
    { mode: 'a JSON call, after padding', stream: false, late: true },
  ])('$mode', (mode) => {
    test('gets one whole answer from the backup, whatever the fault', () =>
      expectOneAnswer(mode, faultsOf(wire, mode.stream)));

    test('gets one when the first token is slow', () => {
      const slow = {
        'no headers': ['first_output_timeout', HANG],
        'no output': ['first_output_timeout', streams(mode.stream ? wire.preamble : [], HANG)],
      };
      return expectOneAnswer(mode, slow, { timeouts: { first_output: '50ms' } });
    });
  });

  test('a primary that refuses connections or stays silent is passed over', async () => {
    const [silent, backup] = await Promise.all([startUpstream(HANG), startUpstream(healthy)]);
    const gateway = await startTestGateway({
      upstreams: [
        { name: 'dead', url: await deadUrl(), key: 'none' },
        { name: 'silent', url: silent.url, key: 'none', timeouts: { idle: '20ms' } },
        { name: 'backup', url: backup.url, key: 'none' },
      ],
    });
    expect((await gateway.send(wire.request())).text).toBe(wire.whole().join(''));
    expect((await gateway.send(wire.request({ stream: false }))).json()).toEqual(wire.answer(TEXT));
    expect((await gateway.record(1)).attempts.map(({ cause }) => cause)).toEqual(['unreachable', 'idle_timeout', null]);
  });

  test("a blank answer that comes twice is the model's, and is passed on", async () => {
    const { gateway, main } = await gatewayOver({ main: { script: streams(wire.blank()) } });
    expect((await gateway.send(wire.request())).text).toBe(wire.blank().join(''));
    expect(main.requests).toHaveLength(2);
  });
});

describe('clients that need another ending', () => {
  const { responses, messages } = SCRIPTS;
  const CODEX = { 'user-agent': 'codex_exec/0.177.4 (Debian 12.0.0; x86_64)' };
  const CLAUDE_CODE = { 'user-agent': 'claude-cli/2.1.358 (external, sdk-cli)' };

  async function failLate(wire, headers, fault) {
    const committed = gate();
    const script = (response) => committed.then(() => fault(response));
    const { gateway } = await gatewayOver({ main: { script } }, { heartbeat: '5ms', retry: { attempts: 1 } });
    const reply = await gateway.open(withHeaders(wire.request(), headers));
    committed.open();
    return { reply: await reply.finish(), record: await gateway.record() };
  }

  test.each([
    [400, 'invalid_value', CODEX, 'invalid_prompt'],
    [400, 'context_length_exceeded', CODEX, 'context_length_exceeded'],
    [503, 'server_is_overloaded', CODEX, 'server_error'],
    [503, 'server_is_overloaded', {}, 'server_is_overloaded'],
  ])('a late %i %s reaches %j as %s', async (status, code, headers, told) => {
    const { reply } = await failLate(responses, headers, answers(status, { error: { code, message: 'Why' } }));
    const [error, failed] = responses.read(reply.text).events.slice(-2);
    expect([error.error, failed.response.error]).toMatchObject([
      { code: told, message: 'Why' },
      { code: told, message: 'Why' },
    ]);
  });

  test('Claude Code gets a cut as a broken connection, after every whole event', async () => {
    const { reply, record } = await failLate(messages, CLAUDE_CODE, streams(messages.begun().join(''), CLOSE));
    expect(reply.aborted).toBe(true);
    expect(messages.read(reply.text)).toMatchObject({ text: TEXT, finished: false, error: undefined });
    expect(record).toMatchObject({ outcome: 'truncated', error: 'upstream_disconnect' });
  });

  test("Claude Code gets an upstream's own error in its own words", async () => {
    const { reply } = await failLate(messages, CLAUDE_CODE, fails(400));
    expect([reply.aborted, messages.read(reply.text).error.message]).toEqual([false, 'Status 400']);
  });
});
