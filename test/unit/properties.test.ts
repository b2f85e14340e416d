import { createParser } from 'eventsource-parser';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { AnswerStream } from '../../src/attempt/answer-stream.ts';
import { encodeUtf8 } from '../../src/core/bytes.ts';
import { JsonBody } from '../../src/json/body.ts';
import { readFields } from '../../src/sse/fields.ts';
import { closingFor, Framer } from '../../src/sse/framer.ts';
import { WIRES } from '../../src/wires/index.ts';
import { awkwardText, divide, forAll, sizes } from '../support/fuzz.ts';
import { settingsWith, startExchange } from '../support/pure-exchange.ts';
import { EVERY_WIRE } from '../support/scripts.ts';

const ONE_ATTEMPT = settingsWith({ retry: { attempts: 1 } });

/** The events that an independent parser finds. */
function eventsIn(text) {
  const events = [];
  const parser = createParser({ onEvent: ({ event, data }) => events.push({ event, data }) });
  // It waits to see whether an LF follows a last CR.
  parser.feed(text.replace(/^\ufeff/, '').replace(/\r$/, '\r\n'));
  return events;
}

describe('the framer', () => {
  const soup = fc
    .array(
      fc.constantFrom('\n', '\n', '\r', '\r\n', 'data:', 'data: ', 'data', 'event: ', 'id:1', ':', ' ', 'a', '世'),
      {
        maxLength: 60,
        size: 'max',
      },
    )
    .map((tokens) => tokens.join(''));

  function frame(pieces) {
    const framer = new Framer();
    const blocks = [];
    for (const piece of pieces) {
      framer.push(piece);
      for (let block = framer.next(); block !== undefined; block = framer.next()) blocks.push(block);
    }
    return { blocks, tail: framer.takeTail() };
  }

  test('loses no byte, and with the fields agrees with eventsource-parser however the bytes are divided', async () => {
    await forAll(
      fc.tuple(fc.constantFrom('', '\ufeff'), soup, sizes),
      ([bom, text, pieceSizes]) => {
        const bytes = encodeUtf8(bom + text);
        const { blocks, tail } = frame(divide(bytes, pieceSizes));
        expect(blocks.join('') + tail).toBe(bytes);
        // A last blank line that has its CR but not yet its LF is the one whole event that waits.
        const whole = tail.endsWith('\n\r') ? [...blocks, tail] : blocks;
        const found = whole.map(readFields).filter(({ data }) => data !== undefined);
        expect(found.map(({ event, data }) => ({ event: event || undefined, data }))).toEqual(eventsIn(text));
      },
      1000,
    );
  });

  test('closes any tail into exactly one block', async () => {
    await forAll(
      soup,
      (text) => {
        const { tail } = frame([encodeUtf8(text)]);
        fc.pre(tail !== '');
        expect(frame([tail + closingFor(tail)])).toEqual({ blocks: [tail + closingFor(tail)], tail: '' });
      },
      300,
    );
  });
});

describe.each(EVERY_WIRE)('$name', (wire) => {
  const words = fc.array(
    awkwardText.filter((word) => word !== ''),
    { minLength: 1, maxLength: 6 },
  );
  const ENDINGS = {
    whole: wire.whole,
    unmarked: wire.finished,
    'early [DONE]': (said) => [...wire.begun(said), 'data: [DONE]\n\n'],
    'early marker': (said) => [...wire.begun(said), wire.marker],
    error: (said) => [...wire.begun(said), wire.overloaded, wire.marker],
    'missed error': (said) => [...wire.begun(said), 'error: {"message":"out of memory"}\n\n'],
  };
  /** One answer in any of the spellings that SSE allows, cut anywhere or not at all. */
  const streams = fc
    .record({
      said: words,
      ending: fc.constantFrom('whole', ...Object.keys(ENDINGS)),
      lineEnd: fc.constantFrom('\n', '\r\n', '\r'),
      field: fc.constantFrom('data: {', 'data:{', 'data: {\ndata: ', 'id: 7\ndata: {'),
      between: fc.constantFrom('', '\n', ': note\n\n'),
      bom: fc.constantFrom('', '\ufeff'),
      lost: fc.oneof(fc.constant(0), fc.nat(60), fc.nat(3000)),
      stop: fc.constantFrom('end', 'reset', 'idle'),
    })
    .map(({ said, ending, lineEnd, field, between, bom, lost, stop }) => {
      const text = ENDINGS[ending](said)
        .join(between)
        .replace(/(?<=^|\n)data: \{/g, field)
        .replace(/\r?\n/g, lineEnd);
      const bytes = Buffer.from(bom + text);
      return { bytes: bytes.subarray(0, bytes.length - (lost % (bytes.length + 1))), stop };
    });

  function play(pieces, stop, pauses = []) {
    const world = startExchange(wire.request(), ONE_ATTEMPT).head();
    for (const [index, piece] of pieces.entries()) world.wait(pauses[index] ?? 0).data([piece]);
    return stop === 'idle' ? world.wait(3_600_000) : world[stop]();
  }

  const jsonIn = (text) =>
    eventsIn(text).flatMap(({ data }) => {
      try {
        return [JSON.parse(data)];
      } catch {
        return [];
      }
    });

  test('for any stream, split, pause and cut, the client gets whole events and then a true finish or an error', async () => {
    const pauses = fc.array(fc.constantFrom(0, 0, 20_000), { maxLength: 20 });
    await forAll(fc.tuple(streams, sizes, pauses), ([{ bytes, stop }, pieceSizes, waits]) => {
      const world = play(divide(bytes, pieceSizes), stop, waits);
      const arrived = jsonIn(`${bytes.toString()}\n\n`);
      const finished = arrived.some(wire.finishes);
      const text = arrived.map(wire.textOf).join('');
      expect(world).toMatchObject({ ending: 'end', ledger: { used: 0 } });
      expect(world.record.outcome === 'complete').toBe(finished);
      expect(world.record.chars).toBe(Array.from(text).length);
      if (world.status !== 200) {
        expect([text, JSON.parse(world.text).error.message]).toEqual(['', expect.any(String)]);
        return;
      }

      const events = eventsIn(world.text).map(({ data }) => data);
      const done = events.indexOf('[DONE]');
      // Every event parses, and nothing is lost behind a [DONE].
      const got = events.filter((_, index) => index !== done).map((data) => JSON.parse(data));
      if (wire.name === 'chat' || done >= 0) expect(done).toBe(events.length - 1);
      const seen = got.filter((event) => event.type !== 'ping');
      if (text !== '') {
        const answer = arrived.filter((event) => finished || event.type !== 'message_stop');
        expect(seen.slice(0, answer.length)).toEqual(answer);
      }
      expect(seen.some(wire.finishes)).toBe(finished);
      expect(seen.some((event) => event.error)).toBe(!finished);
      if (wire.name === 'messages') expect(seen.at(-1).type).toBe(finished ? 'message_stop' : 'error');
    });
  });

  test('the split never changes the result', async () => {
    await forAll(
      fc.tuple(streams, sizes),
      ([{ bytes, stop }, pieceSizes]) => {
        const [whole, split] = [[bytes.length], pieceSizes].map((each) => {
          const { status, text, record } = play(divide(bytes, each), stop);
          return { status, text, record };
        });
        expect(split).toEqual(whole);
      },
      60,
    );
  });

  const eventOf = (json) =>
    `${json?.type ? `event: ${JSON.stringify(json.type).slice(1, -1)}\n` : ''}data: ${JSON.stringify(json)}\n\n`;
  const MORE_DELTAS = {
    chat: [
      { choices: [{ index: 0, delta: { content: '', reasoning_content: 'a' }, finish_reason: '' }], error: 0 },
      { choices: [{ index: 0, delta: { tool_calls: [{ index: 0, function: { arguments: 'a' } }] } }], p: '' },
      { choices: [{ index: 1, delta: { content: 'a' } }], usage: { prompt_tokens: 1, completion_tokens: 2 } },
      { choices: [{ text: 'a', index: 0 }], obfuscation: 'x' },
    ],
    responses: [
      { type: 'response.reasoning_text.delta', sequence_number: 1, delta: 'a' },
      { type: 'response.function_call_arguments.delta', delta: 'a', obfuscation: '' },
    ],
    messages: [
      { type: 'content_block_delta', index: 0, delta: { type: 'thinking_delta', thinking: 'a' } },
      { type: 'content_block_delta', index: 1, delta: { type: 'input_json_delta', partial_json: 'a' } },
    ],
    gemini: [
      { candidates: [{ content: { parts: [{ text: 'a', thought: true }] } }], usageMetadata: { promptTokenCount: 1 } },
      { candidates: [{ content: { parts: [{ text: 'a' }] }, finishReason: 'FINISH_REASON_UNSPECIFIED' }] },
    ],
  };
  const deltas = [wire.delta('a'), ...MORE_DELTAS[wire.name].map(eventOf)];

  /** All that an answer makes of some reads, and how many events it took by their shape. */
  function readAnswer(reads) {
    let text = '';
    let parsed = 0;
    const observe = (data, piece) => [(text += piece), data && parsed++];
    const options = {
      choices: 1,
      finishOptional: false,
      maxEventBytes: Infinity,
      maxRepeatBytes: Infinity,
      secrets: [],
      rules: [],
      quirks: {},
      transcript: { observe },
    };
    const answer = new AnswerStream({ wire: WIRES[wire.name], ...options });
    const stops = [];
    for (const bytes of reads) {
      answer.push(bytes);
      for (let stop = answer.advance(); stop; stop = answer.advance()) {
        stops.push([stop, answer.dataEvents]);
        answer.releaseError();
      }
    }
    const sent = answer.close({ error: { status: 502, code: 'cut', message: 'cut' }, notice: 'notice' });
    const { outputs, dataEvents, unparsed, opened, sawId, error, reader } = answer;
    const { finished, finishReason, inputTokens, outputTokens } = reader;
    const tallies = {
      outputs,
      dataEvents,
      unparsed,
      opened,
      sawId,
      inputTokens,
      outputTokens,
      inCall: reader.toolArguments.isOpen,
    };
    return { parsed, result: { sent, text, tally: answer.progress, stops, error, finished, finishReason, ...tallies } };
  }
  /** A shape can only match an event that comes in one read. */
  const plainly = (events) => readAnswer(events.flatMap((event) => divide(event, [event.length >> 1])));

  test('a run of like deltas is read by shape, with only its first and last parsed', () => {
    for (const delta of deltas) {
      const events = Array.from({ length: 50 }, (_, index) => encodeUtf8(delta.replace('"a"', `"世\\n${index}"`)));
      const [quick, plain] = [readAnswer([events.join('')]), plainly(events)];
      expect([quick.parsed, plain.parsed]).toEqual([2, 50]);
      expect(quick.result).toEqual(plain.result);
    }
  });

  test('reading by shape agrees with parsing, on changed and broken events too', async () => {
    const literal = fc.oneof(
      awkwardText.map((text) => JSON.stringify(text)),
      fc.constantFrom('""', '"error"', '"stop"', '"STOP"', '"thinking"', '"\\ud83c"', '"\\x"', '"\\u12"', '"\t"'),
      fc.constantFrom('0', '1', '7', '-1', '01', '1.', '1e400', '2.5', 'null', 'true', '{}', '[]'),
    );
    const otherValue = fc.tuple(fc.nat(), literal).map(([place, value]) => (event) => {
      const found = [...event.matchAll(/(?<=":)(?:"[^"]*"|\w+)/g)];
      const { index = 0, 0: old = '' } = found[place % found.length] ?? {};
      return event.slice(0, index) + value + event.slice(index + old.length);
    });
    const damage = fc
      .tuple(fc.nat(), fc.nat(2), fc.constantFrom('', ' ', '"', '\\', '}', ',', '\n', '\n\n', '\r', '世'))
      .map(([place, count, insert]) => (event) => {
        const at = place % event.length;
        return event.slice(0, at) + insert + event.slice(at + count);
      });
    const change = fc.oneof({ arbitrary: otherValue, weight: 4 }, { arbitrary: damage, weight: 1 });
    const changes = fc.array(change, { maxLength: 2 });
    const applied = (event, edits) => edits.reduce((text, edit) => edit(text), event);
    // Each changed event follows the one that it was made from, whose shape is then the one in use.
    const run = fc
      .tuple(fc.constantFrom(...deltas), changes, fc.array(changes, { minLength: 1, maxLength: 5 }))
      .map(([delta, common, own]) =>
        own.flatMap((edits) => [[], edits].map((each) => applied(delta, [...common, ...each]))),
      );
    await forAll(
      fc.array(run, { minLength: 1, maxLength: 2 }).map((runs) => runs.flat().map(encodeUtf8)),
      (events) => expect(readAnswer([events.join('')]).result).toEqual(plainly(events).result),
      150,
    );
  });

  test('no JSON in an event or an answer makes the exchange fail', async () => {
    const real = jsonIn([...wire.whole(), ...deltas, wire.overloaded].join('')).concat(wire.answer('a'));
    const vocabulary = [...new Set(JSON.stringify(real).match(/(?<=")[\w.]+(?=")/g)), 'error', '__proto__', 'toString'];
    const word = fc.constantFrom(...vocabulary, '');
    const leaf = fc.oneof(word, fc.constantFrom(null, true, 0, 1, -1, 0.5, 1e300));
    const { value: junk } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        leaf,
        fc.array(tie('value'), { maxLength: 2 }),
        fc.dictionary(word, tie('value'), { maxKeys: 3 }),
      ),
    }));
    // Junk grafted into a real event gets further into a reader than junk alone.
    const grafted = fc.tuple(fc.constantFrom(...real), fc.nat(24), junk).map(([event, place, graft]) => {
      let count = 0;
      return JSON.parse(JSON.stringify(event), (_key, value) => (count++ === place ? graft : value));
    });
    const value = fc.oneof(grafted, grafted, junk, fc.jsonValue({ maxDepth: 2 }));
    await forAll(fc.tuple(fc.array(value, { minLength: 1, maxLength: 6 }), fc.boolean()), ([values, stream]) => {
      const start = (status) => startExchange(wire.request({ stream }), ONE_ATTEMPT).head(status);
      const json = JSON.stringify(values[0]);
      for (const world of [start(200).data(values.map(eventOf)), start(200).data(json), start(500).data(json)]) {
        expect(world.end()).toMatchObject({ ending: 'end', record: { wire: wire.name } });
        expect(world.text).not.toBe('');
      }
    });
  });

  test('nor does an event that is nested very deep, or is one long list', () => {
    const deep = `${'['.repeat(50_000)}${']'.repeat(50_000)}`;
    const extras = [`"ids":[${Array(850).fill(1).join()}]`, `"x":${deep}`, `"error":{"message":"m","x":${deep}}`];
    for (const extra of extras) {
      const event = wire.delta('a').replace('data: {', `data: {${extra},`);
      expect(play([event + event], 'end').record.error).toMatch(/^upstream_/);
    }
  });
});

describe('the request scanner', () => {
  const key = fc.oneof(fc.constantFrom('model', 'stream', 'a'), awkwardText);
  const value = fc.oneof(
    awkwardText,
    fc.jsonValue({ maxDepth: 2, stringUnit: fc.constantFrom(...'"\\{}[],:世'.split('')) }),
  );
  const space = fc.constantFrom('', '', ' ', '\r\n\t');
  // Written out by hand, so that keys can repeat and be escaped.
  const documents = fc
    .tuple(fc.array(fc.tuple(key, value), { maxLength: 6 }), space, fc.boolean())
    .map(([members, gap, escaped]) => {
      const name = (text) => (escaped && text === 'model' ? '"mod\\u0065l"' : JSON.stringify(text));
      const written = members.map(([each, held]) => ['', name(each), ':', JSON.stringify(held), ''].join(gap));
      return `${gap}{${written.join(',')}${gap}}${gap}`;
    });
  const scan = (text, pieceSizes) => JsonBody.scan(divide(Buffer.from(text), pieceSizes));
  const textOf = (body) => Buffer.concat(body.chunks).toString();
  const membersOf = (body) => new Map(body.keys().map((each) => [each, body.get(each)]));
  const parsed = (text) => new Map(Object.entries(JSON.parse(text)));

  test('reads and edits as JSON.parse would, however the bytes are divided', async () => {
    const edits = fc.array(fc.tuple(key, fc.option(value, { nil: undefined, freq: 2 })), { maxLength: 5 });
    await forAll(
      fc.tuple(documents, sizes, edits),
      ([text, pieceSizes, changes]) => {
        const expected = parsed(text);
        let body = scan(text, pieceSizes);
        expect([textOf(body), membersOf(body)]).toEqual([text, expected]);
        for (const [name, held] of changes) {
          body = held === undefined ? body.remove(name) : body.set(name, held);
          if (held === undefined) expected.delete(name);
          else expected.set(name, JSON.parse(JSON.stringify(held)));
          expect([parsed(textOf(body)), membersOf(body)]).toEqual([expected, expected]);
        }
      },
      300,
    );
  });

  test('takes no part of an object, and nothing after one, for a whole', async () => {
    await forAll(fc.tuple(documents, sizes, fc.nat()), ([text, pieceSizes, cut]) => {
      expect(scan(text.slice(0, cut % text.trimEnd().length), pieceSizes)).toBeUndefined();
      expect(scan(`${text}{}`, pieceSizes)).toBeUndefined();
    });
  });

  test('an edit leaves every other byte as it was', () => {
    const text = '\ufeff{ "seed": 12345678901234567890, "model":"a" ,"x":1.50 }';
    expect(textOf(scan(text, [2]).set('model', 'b'))).toBe(text.replace('"a" ', '"b"'));
  });
});
