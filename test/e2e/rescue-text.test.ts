import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { expectOneMessage, underNewIds } from '../support/one-message.ts';
import { EVERY_WIRE } from '../support/scripts.ts';
import { divide } from '../support/second-answers.ts';
import { steadyTime } from '../support/time.ts';
import { CLOSE, HANG, startUpstream, streams } from '../support/upstream.ts';

/** Set to 1 to cut at every byte. Each event's first and last bytes are always among the cuts. */
const STRIDE = Number(process.env.STREAMWARD_TEST_STRIDE ?? 53);
const RESCUE = { hold: 'tools', continue: { enabled: true, below: 'off', times: 2 }, cut_notice: 'off' };
const WORDS = [
  'The harbour ',
  'was quiet that morning. ',
  'Three boats lay ',
  'at anchor, 河流 🌊',
  ' The end',
  ' came.',
];
const TEXT = WORDS.join('');

const textOf = (turn) => turn.content ?? turn.parts[0].text;

/** A model that does as it is asked: it gives the text, or repeats the quoted words, or goes on from a prefill. */
const model = (wire, text) => (response, request) => {
  const body = request.json();
  const [, partial = '', asking] = (body.messages ?? body.input ?? body.contents).map(textOf);
  const from = asking ? partial.lastIndexOf(asking.replace(/^.*\n\n/, '')) : partial.length;
  return streams(underNewIds(wire.whole(divide(text.slice(from), [7]))).join(''))(response);
};

/** Sends requests whose first answer is given with each. Each has a model of its own, so that no breaker opens. */
async function rescuing(later, config) {
  const firsts = [];
  const upstream = await startUpstream((response, request) => {
    const number = /m(\d+)/.exec(request.json().model ?? request.url)[1];
    const script = firsts[number] ?? later;
    firsts[number] = undefined;
    return script(response, request);
  });
  const gateway = await gatewayTo(upstream, { ...RESCUE, retry: { max_wait: '1ms' }, ...config });
  return async (wire, script, more) => {
    const number = firsts.push(script) - 1;
    const reply = await gateway.send(wire.request({ model: `m${number}`, ...more }));
    return { reply, record: await gateway.record(number) };
  };
}

function cutsIn(events) {
  const bytes = Buffer.from(events.join(''));
  const ends = events.map((_, at) => Buffer.byteLength(events.slice(0, at + 1).join('')));
  const offsets = [...bytes.keys()].filter((at) => at % STRIDE === 0 || ends.some((end) => Math.abs(end - at) <= 2));
  return offsets.map((at) => bytes.subarray(0, at));
}

/** Only the finish shows that a text is over, unless an event has closed its block. */
function expectRescued(wire, sent, { reply }) {
  // An event counts once its data is whole.
  const has = (event) => sent.includes(event.trimEnd());
  if (has(wire.begun(WORDS).at(-1)) && !has(wire.finish(TEXT, WORDS.length)[0])) {
    expect(wire.read(reply.text)).toMatchObject({ text: TEXT, finished: false, error: expect.anything() });
  } else {
    expectOneMessage(wire, reply.text, TEXT);
  }
}

describe.each(EVERY_WIRE)('plain text on $name', (wire) => {
  test.each(['prompt', 'prefill'])(
    'that is cut at any byte of its text is finished, by %s',
    async (form) => {
      const send = await rescuing(model(wire, TEXT), { upstream: { continue_with: form } });
      const cuts = cutsIn(wire.whole(WORDS));
      for (const cut of cuts) {
        expectRescued(wire, cut, await send(wire, streams(cut, CLOSE)));
        // A cut before any output takes a second try, and five requests earn one.
        if (!cut.includes('quiet')) for (let count = 0; count < 5; count++) await send(wire, undefined);
      }
      if (STRIDE === 1) console.log(`${wire.name}, ${form}: ${cuts.length} cuts`);
    },
    120_000,
  );

  test('that stalls in or after any event from its first word on is finished', async () => {
    steadyTime();
    const events = wire.finished(WORDS);
    const stalls = events.flatMap((event, at) =>
      at > wire.preamble.length ? ['', event.slice(0, 30)].map((more) => events.slice(0, at).join('') + more) : [],
    );
    const send = await rescuing(model(wire, TEXT), { timeouts: { gap: '200ms' } });
    await Promise.all(
      stalls.map(async (stall) => {
        expectRescued(wire, stall, await send(wire, streams(stall, HANG)));
      }),
    );
  });

  test('gets more text after its block has closed, wherever the closing events stop', async () => {
    const send = await rescuing(model(wire, `${TEXT} And more.`));
    const events = wire.finished(WORDS);
    for (let count = wire.begun(WORDS).length; count < events.length; count++) {
      expectOneMessage(wire, (await send(wire, streams(events.slice(0, count)))).reply.text, `${TEXT} And more.`);
    }
  });

  test.each(['Do three things. First, back up.', '河流奔向大海。', 'Run:\n```\nls\n```', 'The answer is fort'])(
    'that is cut after %j raises if the second answer adds nothing',
    async (text) => {
      for (const form of ['prompt', 'prefill']) {
        const send = await rescuing(model(wire, text), { upstream: { continue_with: form } });
        const { reply, record } = await send(wire, streams(wire.begun([text])));
        expect(wire.read(reply.text)).toMatchObject({ text, finished: false, error: expect.anything() });
        expect(record.outcome).toBe('truncated');
      }
    },
  );

  if (wire.finish('').length > 1) {
    const closed = streams(wire.begun(['Let me look.']), wire.finish('Let me look.', 1)[0]);

    test('is whole with nothing to add if its block had closed', async () => {
      const send = await rescuing(model(wire, 'Let me look.'));
      expectOneMessage(wire, (await send(wire, closed)).reply.text, 'Let me look.');
    });

    test('is not whole with nothing to add if a tool call could have followed', async () => {
      const send = await rescuing(model(wire, 'Let me look.'), { hold: 'off' });
      expect((await send(wire, closed, { tools: [{ name: 'look' }] })).record.outcome).toBe('truncated');
    });
  }

  test('is not whole if the second answer is blank, or ends at the token limit', async () => {
    const limited = (events) =>
      events
        .join('')
        .replace(/"(?:stop|end_turn)"/, '"length"')
        .replace('"STOP"', '"MAX_TOKENS"')
        .replaceAll('response.completed', 'response.incomplete');
    for (const second of [wire.whole([]), limited(wire.whole([TEXT]))]) {
      const send = await rescuing(streams(second));
      expect((await send(wire, streams(wire.begun(WORDS)))).record.outcome).toBe('truncated');
    }
  });

  describe('whose second answer says something new', () => {
    const first = WORDS.slice(0, 3);
    const cut = first.join('');

    test.each([1, 5, 30])('and then starts over gets the error, and no word twice (in pieces of %i)', async (size) => {
      for (const more of ['at anchor. Let me start again. ', `at anchor.${' And so on.'.repeat(40)}\n\n`]) {
        const send = await rescuing(streams(underNewIds(wire.whole(divide(cut + more + TEXT, [size])))));
        const { reply, record } = await send(wire, streams(wire.begun(first)));
        const { text, error, finished } = wire.read(reply.text);
        expect([(cut + more).startsWith(text), finished]).toEqual([true, false]);
        expect(error.message).toContain('upstream_disconnect');
        expect(record.attempts.at(-1).cause).toBe('bad_seam');
      }
    });

    test('and only seems to start over loses nothing', async () => {
      const text = `${cut}at anchor. The harbour was quiet again. The harbour`;
      const send = await rescuing(model(wire, text));
      expectOneMessage(wire, (await send(wire, streams(wire.begun(first)))).reply.text, text);
    });
  });
});
