import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ANSWERS } from '../support/answers.ts';
import { gatewayTo, startTestGateway } from '../support/gateway.ts';
import { eventsOf } from '../support/joins.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { until } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const forcing = (upstream, more) => gatewayTo(upstream, { upstream: { stream: 'force' }, ...more });
const unstreamed = (wire, more) => wire.request({ stream: false, ...more });
const buffered = async (gateway) => Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1]);
const data = (json) => `data: ${JSON.stringify(json)}\n\n`;
const choicesIn = (answer) => (answer.choices ?? answer.candidates ?? [0]).length;
const askingFor = (wire, count) =>
  unstreamed(wire, { chat: { n: count }, gemini: { generationConfig: { candidateCount: count } } }[wire.name]);

/** The members that hold what a model wrote. */
const WRITTEN = /^(?:text|content|refusal|reasoning_content|thinking|signature|arguments|q|thoughtSignature)$/;

/** An answer with the same kinds of content as one of the examples, but other words, and its lists in another order. */
function variedAnswers(name) {
  const words = fc.array(fc.string({ unit: 'binary', minLength: 1 }), { minLength: 1 });
  return fc.tuple(fc.constantFrom(...Object.values(ANSWERS[name])), words, fc.nat(3)).map(([example, texts, turn]) => {
    let used = 0;
    return JSON.parse(JSON.stringify(example), (key, value) => {
      if (typeof value === 'string' && WRITTEN.test(key)) return texts[used++ % texts.length];
      if (!Array.isArray(value) || !/^(?:content|output|parts|tool_calls)$/.test(key)) return value;
      return [...value.slice(turn), ...value.slice(0, turn)];
    });
  });
}

describe.each(EVERY_WIRE)('stream: force on $name', (wire) => {
  test('asks for a stream, and gives JSON with its usage', async () => {
    const upstream = await startUpstream(streams(wire.whole()));
    const gateway = await forcing(upstream);
    const reply = await gateway.send(unstreamed(wire));
    expect([reply.headers['content-type'], reply.json()]).toEqual(['application/json', wire.answer(TEXT)]);
    const { path, body } = wire.request(wire === chat ? { stream_options: { include_usage: true } } : {});
    expect([upstream.requests[0].url, upstream.requests[0].json()]).toEqual([expect.stringContaining(path), body]);
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', input_tokens: 11, output_tokens: 7 });
  });

  test('leaves a stream request alone, and passes on JSON from an upstream that ignores it', async () => {
    const gateway = await forcing(await startUpstream(streams(wire.whole()), answers(200, wire.answer(TEXT))));
    expect((await gateway.send(wire.request())).text).toBe(wire.whole().join(''));
    expect((await gateway.send(unstreamed(wire))).json()).toEqual(wire.answer(TEXT));
  });

  test('gives back the answer that stream: never rendered', async () => {
    let served;
    const upstream = await startUpstream((response) => answers(200, served)(response));
    const renderer = await gatewayTo(upstream, { upstream: { stream: 'never' }, retry: { blank: false } });
    const gateway = await forcing(renderer, { retry: { blank: false } });
    await fc.assert(
      fc.asyncProperty(variedAnswers(wire.name), async (answer) => {
        served = answer;
        expect((await gateway.send(askingFor(wire, choicesIn(answer)))).json()).toEqual(answer);
      }),
      { seed: 12, numRuns: 60 },
    );
  });

  test.each(Object.entries(ANSWERS[wire.name]))('folds %s, streamed word by word', async (_name, answer) => {
    const gateway = await forcing(await startUpstream(streams(eventsOf(wire.name, answer).join(''))));
    expect((await gateway.send(askingFor(wire, choicesIn(answer)))).json()).toEqual(answer);
  });

  test('a cut at any event gives the whole answer or an error status', async () => {
    const events = wire.whole();
    const cuts = events.map((event, at) => streams(events.slice(0, at).join('') + event.slice(0, 12), CLOSE));
    const gateway = await forcing(await startUpstream(...cuts), { retry: { attempts: 1 } });
    for (const at of events.keys()) {
      const reply = await gateway.send(unstreamed(wire));
      const expected = at < wire.finished().length ? [502, { error: expect.anything() }] : [200, wire.answer(TEXT)];
      expect([reply.status, reply.json()]).toMatchObject(expected);
    }
  });

  test.each([
    ['is cut', CLOSE],
    ['fails', wire.overloaded],
    ['goes silent', HANG],
    ['has an event that is not JSON', ['data: {"lost\n\n', wire.finish('Other'), wire.marker]],
  ])('a stream that %s is asked again', async (_name, ending) => {
    const upstream = await startUpstream(streams(wire.begun(['Other']), ending), streams(wire.whole().join('')));
    const gateway = await forcing(upstream, { timeouts: ending === HANG ? { gap: '30ms' } : {} });
    expect((await gateway.send(unstreamed(wire))).json()).toEqual(wire.answer(TEXT));
    expect(await gateway.record()).toMatchObject({ rescued: true, discarded_attempts: 1 });
  });

  test('what waits to be folded counts in the ledger, and pad_json fills the wait', async () => {
    const [words, seen] = [['word '.repeat(4000)], gate()];
    const upstream = await startUpstream(
      streams(wire.begun(words), seen, wire.whole(words).slice(wire.begun(words).length)),
    );
    const gateway = await forcing(upstream, { pad_json: true, commit_after: '1ms', heartbeat: '20ms' });
    const reply = await (await gateway.open(unstreamed(wire))).until(' ');
    await until(async () => (await buffered(gateway)) > 20_000);
    seen.open();
    expect((await reply.finish()).json()).toEqual(wire.answer(words[0]));
    expect(await buffered(gateway)).toBe(0);
  });
});

test('a stream too large for limits.buffered is refused, not shortened', async () => {
  const words = Array.from({ length: 3000 }, () => 'word '.repeat(100));
  const limits = { buffered: '256KiB', body: '64KiB', event: '128KiB' };
  const gateway = await forcing(await startUpstream(streams(chat.whole(words).join(''))), { limits });
  const reply = await gateway.send(unstreamed(chat));
  expect([reply.status, reply.json().error.code]).toEqual([503, 'gateway_overloaded']);
});

test('a backup without the setting gets the request as it came', async () => {
  const [main, backup] = [
    await startUpstream(streams(chat.begun(), CLOSE)),
    await startUpstream(answers(200, chat.answer(TEXT))),
  ];
  const gateway = await startTestGateway({
    upstreams: [
      { name: 'main', url: main.url, key: 'none', stream: 'force' },
      { name: 'backup', url: backup.url, key: 'none' },
    ],
  });
  expect((await gateway.send(unstreamed(chat))).json()).toEqual(chat.answer(TEXT));
  expect(backup.requests[0].json()).toEqual(unstreamed(chat).body);
});

test('a stream that has run an MCP tool is not asked again', async () => {
  const call = data({ type: 'response.output_item.added', output_index: 0, item: { type: 'mcp_call' } });
  const upstream = await startUpstream(streams(responses.preamble[0], call, CLOSE));
  const reply = await (await forcing(upstream)).send(unstreamed(responses));
  expect([reply.status, upstream.requests.length]).toEqual([502, 1]);
});

test.each([
  [responses, { background: true }],
  [chat, { best_of: 3 }],
])('a call that cannot stream goes as it came (%#)', async (wire, more) => {
  const upstream = await startUpstream(answers(200, wire.answer(TEXT)));
  await (await forcing(upstream)).send(unstreamed(wire, more));
  expect(upstream.requests[0].json()).toEqual(unstreamed(wire, more).body);
});

describe('odd streams', () => {
  const foldOf = async (wire, events) => {
    const gateway = await forcing(await startUpstream(streams(events)), { retry: { attempts: 1 } });
    return (await gateway.send(unstreamed(wire))).json();
  };
  const call = (id, name, text, index) => ({ index, id, function: { name, arguments: text } });

  test.each([
    ['interleaved', [call('a', 'f', '{', 0), call('b', 'g', '[', 1), call('', '', '}', 0), call(null, null, ']', 1)]],
    ['all at index 0', [call('a', 'f', '{', 0), call('a', 'f', '}', 0), call('b', 'g', '[]', 0)]],
    ['with no index', [call('a', 'f', '{'), call(undefined, undefined, '}'), call('b', 'g', '[]')]],
  ])('tool calls that are %s stay apart', async (_name, calls) => {
    const events = calls.map((each) => data({ choices: [{ delta: { tool_calls: [each] } }] }));
    const { choices } = await foldOf(chat, [events, chat.finish(), chat.marker]);
    expect(choices[0].message.tool_calls).toEqual([call('a', 'f', '{}'), call('b', 'g', '[]')]);
  });

  test('a member named __proto__ changes no other object', async () => {
    const event = 'data: {"choices":[{"delta":{"content":"a","__proto__":{"folded":"yes"}}}]}\n\n';
    const { choices } = await foldOf(chat, [event, event, chat.finish(), chat.marker]);
    expect([choices[0].message, {}.folded]).toEqual([{ role: 'assistant', content: 'aa' }, undefined]);
  });

  test('a response that ends with no output gets the items that were sent, or is an error', async () => {
    const [items, last] = [responses.whole().slice(0, -1), { ...responses.answer(TEXT), output: [] }];
    const ending = data({ type: 'response.completed', response: last });
    expect(await foldOf(responses, [items, ending])).toEqual(responses.answer(TEXT));
    expect((await foldOf(responses, [responses.begun(), ending])).error.message).toContain('do not add up');
  });

  test("a tool's input that is not JSON is an error, unless the token limit cut it", async () => {
    const block = { type: 'tool_use', id: 't', name: 'f', input: {} };
    const events = (stop_reason, partial_json = '{"a') => [
      messages.preamble[0],
      data({ type: 'content_block_start', index: 0, content_block: block }),
      data({ type: 'content_block_delta', index: 0, delta: { type: 'input_json_delta', partial_json } }),
      data({ type: 'message_delta', delta: { stop_reason } }),
    ];
    expect((await foldOf(messages, events('tool_use'))).error.message).toContain('upstream_disconnect');
    expect((await foldOf(messages, events('tool_use', '{a}'))).error.message).toContain('do not add up');
    expect(await foldOf(messages, events('max_tokens'))).toMatchObject({ content: [block], stop_reason: 'max_tokens' });
  });
});
