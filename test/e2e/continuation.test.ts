import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import * as fc from 'fast-check';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { gatewayTo, startTestGateway } from '../support/gateway.ts';
import { cutThenRest, eventsOf, eventsUpTo, richAnswer, secondThoughts, SPOKEN } from '../support/joins.ts';
import { expectOneMessage, underNewIds } from '../support/one-message.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { cutOf, divide, divisions, LEAD_INS, loopingText, variedText } from '../support/second-answers.ts';
import { steadyTime } from '../support/time.ts';
import { answers, CLOSE, gate, HANG, startUpstream, streams } from '../support/upstream.ts';

const { chat, messages, responses } = SCRIPTS;
const FIRST = ['The harbour ', 'was quiet, ', 'and the first ', 'boats were lea'];
const REST = ['the first boats ', 'were leav', 'ing. 河流 🌊', ' The gulls followed.'];
const DELIVERED = FIRST.join('');
const WHOLE = `${DELIVERED}ving. 河流 🌊 The gulls followed.`;
const ENABLED = { continue: { enabled: true }, cut_notice: 'off' };

const cut = (wire, ending = CLOSE) => streams(wire.begun(FIRST), ending);
const rest = (wire, words = REST) => streams(underNewIds(wire.whole(words)));
const asking = (request, mode) => ({ ...request, headers: { ...request.headers, 'x-streamward-continue': mode } });
const turnsOf = (body) => body.messages ?? body.input ?? body.contents;
const textOf = (turn) => turn.content ?? turn.parts[0].text;

/** Sends one request through a gateway to an upstream that plays these scripts. */
async function exchange(request, scripts, config = ENABLED) {
  const upstream = await startUpstream(...scripts);
  const gateway = await gatewayTo(upstream, config);
  const reply = await gateway.send(request);
  return { reply, record: await gateway.record(), requests: upstream.requests, gateway };
}

function expectCut(wire, { reply }, code = 'upstream_disconnect', text = DELIVERED) {
  const read = wire.read(reply.text);
  expect(read).toMatchObject({ text, finished: false });
  expect(read.error.message).toContain(code);
}

describe.each(EVERY_WIRE)('$name', (wire) => {
  test.each([
    ['a disconnect', CLOSE, 'truncated'],
    ['a timeout', HANG, 'timeout'],
    ['a retryable error event', wire.overloaded, 'upstream_error'],
  ])('is continued after %s, as one message', async (_, ending, outcome) => {
    steadyTime();
    const config = { ...ENABLED, timeouts: ending === HANG ? { idle: '200ms' } : {} };
    const { reply, record, requests } = await exchange(wire.request(), [cut(wire, ending), rest(wire)], config);
    expectOneMessage(wire, reply.text, WHOLE);
    expect(reply.text.startsWith(wire.begun(FIRST).join(''))).toBe(true);
    expect(turnsOf(requests[1].json()).map(textOf)).toEqual(['Hello', DELIVERED, expect.stringContaining('were lea')]);
    expect(record).toMatchObject({
      outcome: 'complete',
      continued: true,
      chars: Array.from(WHOLE).length,
      output_tokens: 7,
      attempts: [{ outcome }, { outcome: 'complete', continuation: true }],
    });
  });

  test('is continued by a backup, in its own form, with heartbeats meanwhile', async () => {
    const heard = gate();
    const main = await startUpstream(cut(wire));
    const backup = await startUpstream(streams(heard, underNewIds(wire.whole([WHOLE.slice(DELIVERED.length)]))));
    const gateway = await startTestGateway({
      ...ENABLED,
      heartbeat: '20ms',
      commit_after: '10s',
      upstreams: [
        { name: 'main', url: main.url, key: 'none' },
        { name: 'backup', url: backup.url, key: 'none', continue_with: 'prefill' },
      ],
    });
    const reply = await gateway.open(wire.request());
    await reply.until({ messages: 'event: ping', gemini: '\r\n\n' }[wire.name] ?? ': keep-alive');
    heard.open();
    expectOneMessage(wire, (await reply.finish()).text, WHOLE);
    expect(turnsOf(backup.requests[0].json()).map(textOf)).toEqual(['Hello', DELIVERED]);
    expect(await gateway.metrics()).toContain('streamward_continuations_total{result="completed"} 1');
  });

  test('whenever continuing fails, the client gets the first error and nothing of the second answer', async () => {
    const failures = [
      answers(400, { error: { message: 'No prefill' } }),
      answers(200, '<html>Sign in</html>'),
      streams(wire.preamble, wire.invalid),
      streams(wire.begun(['the first bo']), CLOSE),
      rest(wire, ['ving, with no repeat.']),
      rest(wire, ['the first boats were lea']),
      rest(wire, []),
    ];
    const upstream = await startUpstream(...failures.flatMap((failure) => [cut(wire, wire.overloaded), failure]));
    const gateway = await gatewayTo(upstream, ENABLED);
    for (const index of failures.keys()) {
      expectCut(wire, { reply: await gateway.send(wire.request({ model: `m${index}` })) }, 'Overloaded');
      expect(await gateway.record(index)).toMatchObject({ continued: false, advice: 'retry', attempts: [{}, {}] });
    }
  });

  test('a second cut is reported with all that was delivered, or continued again if `times` allows', async () => {
    const scripts = [
      cut(wire),
      streams(underNewIds(wire.begun(REST.slice(0, 3))), wire.overloaded),
      rest(wire, [WHOLE]),
    ];
    const once = await exchange(wire.request(), scripts);
    expectCut(wire, once, 'upstream_disconnect', `${DELIVERED}ving. 河流 🌊`);
    expect(once.record).toMatchObject({ outcome: 'truncated', continued: true, received_chars: DELIVERED.length + 10 });

    const twice = await exchange(wire.request(), scripts, { continue: { enabled: true, times: 2 } });
    expectOneMessage(wire, twice.reply.text, WHOLE);
  });

  test('from-last gives only the remainder, and an HTTP error if there is none', async () => {
    const request = asking(wire.request(), 'from-last');
    const key = Object.keys(request.body).find((name) => Array.isArray(request.body[name]));
    const partial =
      key === 'contents' ? { role: 'model', parts: [{ text: DELIVERED }] } : { role: 'assistant', content: DELIVERED };
    request.body[key] = [...request.body[key], partial];

    const { reply, requests } = await exchange(request, [rest(wire)], {});
    expectOneMessage(wire, reply.text, WHOLE.slice(DELIVERED.length));
    expect(turnsOf(requests[0].json())).toHaveLength(3);

    const unjoined = await exchange(request, [rest(wire, ['Something else.'])], { retry: { attempts: 1 } });
    expect([unjoined.reply.status, unjoined.reply.text]).toEqual([502, expect.stringContaining('does not join')]);
    expect((await unjoined.gateway.send(asking(wire.request(), 'from-last'))).status).toBe(400);
  });

  test('an upstream that does not stream can give the rest', async () => {
    const main = await startUpstream(cut(wire));
    const backup = await startUpstream(answers(200, wire.answer(REST.join(''))));
    const gateway = await startTestGateway({
      ...ENABLED,
      upstreams: [
        { name: 'main', url: main.url, key: 'none' },
        { name: 'backup', url: backup.url, key: 'none', stream: 'never' },
      ],
    });
    expectOneMessage(wire, (await gateway.send(wire.request())).text, WHOLE);
  });

  test("a second answer's last event counts without its blank line", async () => {
    const unclosed = underNewIds(wire.finished(REST)).join('').trimEnd();
    expectOneMessage(wire, (await exchange(wire.request(), [cut(wire), streams(unclosed)])).reply.text, WHOLE);
  });

  test('a cut after the reasoning is asked again from the start, and the new reasoning is not shown', async () => {
    const { name } = wire;
    const mark = { responses: 'output_item.done', messages: 'content_block_stop' }[name] ?? 'Hm.';
    const scripts = [streams(eventsUpTo(name, mark), CLOSE), streams(secondThoughts(name, SPOKEN))];
    const { reply, requests } = await exchange(wire.request(), scripts);
    expectOneMessage(wire, reply.text, name === 'gemini' ? `Hm.${SPOKEN}` : SPOKEN);
    expect(reply.text).not.toContain('Second');
    expect(requests[1].bytes).toEqual(requests[0].bytes);
  });

  test('an unfamiliar event before the repeat is dropped', async () => {
    const second = streams('event: quota\ndata: {"type":"quota","left":3}\n\n', underNewIds(wire.whole(REST)));
    const { reply } = await exchange(wire.request(), [cut(wire), second]);
    expectOneMessage(wire, reply.text, WHOLE);
    expect(reply.text).not.toContain('quota');
  });

  test('a repeat followed only by a tool call is joined', async () => {
    const scripts = [
      streams(eventsUpTo(wire.name, '"sea. "'), CLOSE),
      streams(secondThoughts(wire.name, 'silt to the sea.')),
    ];
    const { reply } = await exchange(wire.request(), scripts);
    expectOneMessage(wire, reply.text, `${wire.name === 'gemini' ? 'Hm.' : ''}Rivers carry silt to the sea. `);
    expect(reply.text).toContain('look_up');
  });

  test('any text, any cut, any second answer: the text, or a prefix of it and an error', async () => {
    let scripts;
    const upstream = await startUpstream((response, request) => scripts.shift()(response, request));
    const gateway = await gatewayTo(upstream, { cut_notice: 'off' });
    const habits = fc.record({
      leadIn: fc.constantFrom('', '', ...LEAD_INS),
      repeat: fc.oneof(fc.constant('as asked'), fc.nat(120), fc.constant(Infinity)),
      cutAgain: fc.option(fc.nat(200), { freq: 2 }),
    });
    const texts = fc.oneof({ arbitrary: variedText, weight: 4 }, { arbitrary: loopingText, weight: 1 });
    let joins = 0;
    let sent = 0;
    await fc.assert(
      fc.asyncProperty(cutOf(texts, 20), habits, divisions, async ({ text, cut: at }, habit, sizes) => {
        const second = (response, request) => {
          const anchor = textOf(turnsOf(request.json()).at(-1)).replace(/^.*\n\n/, '');
          const from = habit.repeat === 'as asked' ? text.slice(0, at).lastIndexOf(anchor) : at - habit.repeat;
          const said = habit.leadIn + text.slice(Math.max(0, from));
          if (habit.cutAgain === null) return streams(underNewIds(wire.whole(divide(said, sizes))).join(''))(response);
          return streams(underNewIds(wire.begun(divide(said.slice(0, habit.cutAgain), sizes))).join(''))(response);
        };
        scripts = [streams(wire.begun(divide(text.slice(0, at), sizes)).join('')), second];
        const reply = await gateway.send(asking(wire.request({ model: `m${sent++}` }), 'always'));
        const read = wire.read(reply.text);
        if (read.error) {
          expect([read.text, read.finished]).toEqual([text.slice(0, Math.max(at, read.text.length)), false]);
          return;
        }
        expectOneMessage(wire, reply.text, text);
        joins++;
      }),
      { seed: 4, numRuns: 30 },
    );
    expect(joins).toBeGreaterThan(5);
  });
});

describe('what is continued', () => {
  const far = { 'x-streamward-expected-tokens': '20' };

  test.each([
    ['by default', {}, {}, 1],
    ['with the header always, however far it got', { ...far, 'x-streamward-continue': 'always' }, {}, 2],
    ['with the header never', { 'x-streamward-continue': 'never' }, ENABLED, 1],
    ['past `below`', far, ENABLED, 1],
    ['under a higher `below`', far, { continue: { enabled: true, below: 0.7 } }, 2],
  ])('%s', async (_, headers, config, calls) => {
    const { requests, record } = await exchange({ ...chat.request(), headers }, [cut(chat), rest(chat)], config);
    expect([requests.length, record.outcome]).toEqual([calls, calls === 2 ? 'complete' : 'truncated']);
  });

  test.each([
    ['JSON output', chat, { response_format: { type: 'json_object' } }, cut(chat)],
    ['a grammar', chat, { regex: '[a-z ]+' }, cut(chat)],
    ['log probabilities', responses, { include: ['message.output_text.logprobs'] }, cut(responses)],
    ['a stored conversation', responses, { previous_response_id: 'resp_0' }, cut(responses)],
    ['an error that would come again', chat, {}, cut(chat, chat.invalid)],
    ['a tool call', messages, {}, streams(eventsUpTo('messages', 'input_json_delta'))],
    ['an open thinking block', messages, {}, streams(eventsUpTo('messages', 'Hm.'))],
    ['an open reasoning item', responses, {}, streams(eventsUpTo('responses', 'Hm.'))],
  ])('never %s', async (_, wire, more, script) => {
    const { reply, requests } = await exchange(asking(wire.request(more), 'always'), [script]);
    expect([requests.length, wire.read(reply.text).error]).toEqual([1, expect.anything()]);
  });

  test('a stream that a relay ended with a bare [DONE]', async () => {
    const { reply } = await exchange(chat.request(), [cut(chat, chat.marker), rest(chat)]);
    expectOneMessage(chat, reply.text, WHOLE);
    expect(reply.text.match(/\[DONE]/g)).toHaveLength(1);
  });

  test("a backup's own finish_reason and ask_usage apply to its part", async () => {
    const usage = 'data: {"id":"x","choices":[],"usage":{"prompt_tokens":3,"completion_tokens":4}}\n\n';
    const main = await startUpstream(cut(chat, chat.marker));
    const backup = await startUpstream(streams(chat.begun(['The']), usage, chat.marker));
    const gateway = await startTestGateway({
      ...ENABLED,
      upstreams: [
        { name: 'main', url: main.url, key: 'none' },
        {
          name: 'backup',
          url: backup.url,
          key: 'none',
          finish_reason: 'optional',
          ask_usage: true,
          continue_with: 'prefix',
        },
      ],
    });
    const reply = await gateway.send(chat.request());
    expect(chat.read(reply.text)).toMatchObject({ text: `${DELIVERED}The`, error: undefined });
    expect(reply.text).not.toContain('usage');
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', output_tokens: 4 });
  });

  test.each([
    [messages, (answer, later) => ({ ...answer, content: [...answer.content, ...later.content] })],
    [responses, (answer, later) => ({ ...answer, output: [...answer.output, { ...later.output[0], id: 'msg_3' }] })],
  ])('deltas that arrive together go out as one, in a later block too (%#)', async (wire, both) => {
    const later = ' Then "the tide" turned, 河流 🌊 and all was still.';
    const second = underNewIds(eventsOf(wire.name, both(wire.answer(REST.join('')), wire.answer(later))));
    // An ordinary stream comes first, from which the shape of these deltas is learnt.
    const upstream = await startUpstream(streams(second), cut(wire), streams(second.join('')));
    const gateway = await gatewayTo(upstream, ENABLED);
    await gateway.send(wire.request());
    const { text } = await gateway.send(wire.request());
    expectOneMessage(wire, text, WHOLE + later);
    expect(wire.read(text).events.map(wire.textOf)).toContain(later.slice(1));
  });

  test.each([1, 2])(
    'the turn after a joined response follows on from its second part, with %i upstreams',
    async (count) => {
      const upstream = await startUpstream(cut(responses), rest(responses));
      const upstreams = ['main', 'backup']
        .slice(0, count)
        .map((name) => ({ name, url: `${upstream.origin}/${name}/v1`, key: 'none' }));
      const gateway = await startTestGateway({ upstreams });
      const { events } = responses.read((await gateway.send(asking(responses.request(), 'always'))).text);
      expect(events.at(-1).response.id).toBe('resp_1');
      await gateway.send(responses.request({ previous_response_id: 'resp_1' }));
      const [, second, next] = upstream.requests;
      expect([next.url, next.json().previous_response_id]).toEqual([second.url, 'resp_2']);
    },
  );

  test('calls on a joined response go to the upstream of its second part, under the id that it issued', async () => {
    const servers = [await startUpstream(cut(responses)), await startUpstream(rest(responses), answers(200, {}))];
    const upstreams = servers.map(({ url }, index) => ({ name: `u${index}`, url, key: 'none' }));
    const gateway = await startTestGateway({ upstreams, ...ENABLED });
    await gateway.send(responses.request());
    for (const path of ['resp_1', 'resp_1/input_items?limit=1', 'resp_2'])
      await gateway.send({ path: `/v1/responses/${path}` });
    await gateway.send({ path: '/v1/responses/resp_1', method: 'DELETE' });
    expect(servers.map(({ requests }) => requests.slice(1).map(({ method, url }) => `${method} ${url}`))).toEqual([
      [],
      [
        'GET /v1/responses/resp_2',
        'GET /v1/responses/resp_2/input_items?limit=1',
        'GET /v1/responses/resp_2',
        'DELETE /v1/responses/resp_2',
      ],
    ]);
  });

  test('a legacy completion', async () => {
    const chunk = (id, text, finish_reason = null) =>
      `data: ${JSON.stringify({ id, choices: [{ index: 0, text, finish_reason }] })}\n\n`;
    const request = { path: '/v1/completions', body: { model: 'm', prompt: 'Count: ', stream: true } };
    const scripts = [streams(chunk('a', 'one, tw')), streams(chunk('b', 'o, three', 'stop'), chat.marker)];
    const { reply, requests } = await exchange(request, scripts);
    expect(reply.text).toBe(chunk('a', 'one, tw') + chunk('a', 'o, three', 'stop') + chat.marker);
    expect(requests[1].json().prompt).toBe('Count: one, tw');
  });

  test.each([
    ['is not kept with continuation off', {}, undefined, false],
    ['is let go once past `below`', ENABLED, undefined, false],
    ['is kept, and counted, with the header always', {}, 'always', true],
  ])('the text %s', async (_, config, mode, kept) => {
    const upstream = await startUpstream(streams(chat.begun(['word '.repeat(2000), 'last']), HANG));
    const gateway = await gatewayTo(upstream, config);
    await (await gateway.open(mode ? asking(chat.request(), mode) : chat.request())).until('last');
    const held = Number(/^streamward_buffered_bytes (\d+)/m.exec(await gateway.metrics())[1]);
    expect(kept ? held > 10_000 : held === 0).toBe(true);
  });

  test('a full ledger costs the chance to continue, not the stream', async () => {
    const words = Array.from({ length: 300 }, (_, at) => `${at} `.padEnd(1000, '.'));
    const config = { limits: { buffered: '256KiB', body: '64KiB', event: '128KiB' } };
    const { reply } = await exchange(asking(chat.request(), 'always'), [streams(chat.whole(words))], config);
    expectOneMessage(chat, reply.text, words.join(''));
  });
});

describe("the SDKs' helpers give the same message after a join as without a cut", () => {
  const ask = [{ role: 'user', content: 'Hello' }];
  const HELPERS = {
    chat: (url) =>
      new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' }).chat.completions
        .stream({ model: 'm', messages: ask })
        .finalChatCompletion(),
    responses: (url) =>
      new OpenAI({ baseURL: `${url}/v1`, apiKey: 'k' }).responses
        .stream({ model: 'm', input: 'Hello' })
        .finalResponse(),
    messages: (url) =>
      new Anthropic({ baseURL: url, apiKey: 'k' }).messages
        .stream({ model: 'm', max_tokens: 999, messages: ask })
        .finalMessage(),
    async gemini(url) {
      const session = new GoogleGenAI({ apiKey: 'k', httpOptions: { baseUrl: url } }).chats.create({ model: 'm' });
      for await (const chunk of await session.sendMessageStream({ message: 'Hello' }))
        expect(chunk.responseId).toBe('r1');
      // The history has a part for each event, and how the text is divided among those is of no account.
      const parts = session.getHistory(true).flatMap((turn) => turn.parts);
      const isSpoken = (part) => Object.keys(part).join() === 'text';
      return parts.flatMap((part) => (isSpoken(part) ? part.text.split('') : part));
    },
  };
  /** An empty list of log probabilities is as good as none. */
  const plain = (message) => JSON.parse(JSON.stringify(message).replaceAll(',"logprobs":[]', ''));

  test.each(Object.keys(HELPERS))('%s', async (name) => {
    const upstream = await startUpstream(streams(eventsOf(name, richAnswer(name))), ...cutThenRest(name));
    const gateway = await gatewayTo(upstream, ENABLED);
    const uncut = await HELPERS[name](gateway.url);
    expect(JSON.stringify(uncut)).toContain('look_up');
    expect(plain(await HELPERS[name](gateway.url))).toEqual(plain(uncut));
    expect(await gateway.record(1)).toMatchObject({ continued: true });
  });
});

describe.each([chat, SCRIPTS.gemini])('a second answer on $name', (wire) => {
  const optional = { ...ENABLED, upstream: { finish_reason: 'optional' } };

  test('may end cleanly with no finish, under finish_reason: optional', async () => {
    const { reply, record } = await exchange(wire.request(), [cut(wire), streams(wire.begun(REST))], optional);
    expect([wire.read(reply.text).text, record.outcome]).toEqual([WHOLE, 'complete']);
  });

  test('that ends inside an event is still cut', async () => {
    const second = streams(wire.begun(REST), wire.delta('lost').slice(0, 30));
    const { record } = await exchange(wire.request(), [cut(wire), second], optional);
    expect(record.outcome).toBe('truncated');
  });

  test('that goes on in white space has stalled', async () => {
    steadyTime();
    const second = streams(wire.preamble, Array(300).fill([wire.delta(' '), 10]));
    const { record } = await exchange(wire.request(), [cut(wire), second], {
      ...ENABLED,
      timeouts: { stall: '200ms' },
    });
    expect(record.attempts[1].outcome).toBe('timeout');
  });
});
