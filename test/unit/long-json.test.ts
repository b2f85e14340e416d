import { setImmediate as nextTurn } from 'node:timers/promises';
import * as fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { decodeUtf8, encodeUtf8 } from '../../src/core/bytes.ts';
import { quotesSecret } from '../../src/core/secrets.ts';
import { Abridger, WITH_TEXT, WITHOUT_TEXT } from '../../src/json/abridger.ts';
import { LongStrings } from '../../src/json/long-strings.ts';
import { outline, Outliner } from '../../src/json/outline.ts';
import { parseJson, parseObject } from '../../src/json/value.ts';
import { readFields } from '../../src/sse/fields.ts';
import { Framer } from '../../src/sse/framer.ts';
import { LONG_BLOCK, LongBlock } from '../../src/sse/long-block.ts';
import { Pacer } from '../../src/upstream/pacer.ts';
import { awkwardText, divide, forAll, sizes } from '../support/fuzz.ts';

function abridged(text, textBytes, pieceSizes = [65_536]) {
  const values = [];
  const abridger = new Abridger(textBytes, (json) => values.push(decodeUtf8(json)));
  for (const piece of divide(encodeUtf8(text), pieceSizes)) abridger.push(piece);
  return { values, isInside: abridger.isInside, isAbridged: abridger.isAbridged };
}

const documents = fc.dictionary(awkwardText, fc.oneof(awkwardText, fc.jsonValue({ maxDepth: 3 })));

test('the abridger keeps small JSON whole, and sees any cut of it, however the bytes are divided', async () => {
  await forAll(
    fc.tuple(documents, fc.constantFrom(0, 2), sizes, fc.nat()),
    ([document, indent, pieceSizes, cut]) => {
      const text = JSON.stringify(document, null, indent);
      const values = [JSON.stringify(document)];
      expect(abridged(text, WITH_TEXT, pieceSizes)).toEqual({ values, isInside: false, isAbridged: false });
      const start = text.slice(0, 1 + (cut % (text.length - 1)));
      expect(abridged(start, WITH_TEXT, pieceSizes)).toMatchObject({ values: [], isInside: true });
    },
    300,
  );
});

test('a string that the abridger cuts is still JSON, and begins as it did', async () => {
  await forAll(
    fc.tuple(awkwardText, fc.nat(8), sizes),
    ([tail, shift, pieceSizes]) => {
      const text = 'a'.repeat(shift) + `${tail}\u0001`.repeat(100);
      const [json] = abridged(JSON.stringify({ text, after: 1 }), 0, pieceSizes).values;
      const kept = JSON.parse(json);
      expect(kept.after).toBe(1);
      expect(text.startsWith(kept.text.replace(/\ufffd*\0$/, ''))).toBe(true);
    },
    300,
  );
});

test.each([
  ['array', `[${'{"a":[1]},'.repeat(300_000)}0]`],
  ['object', `{${'"a":{},'.repeat(300_000)}"b":0}`],
  ['list of strings', `[${`"${'a'.repeat(1000)}",`.repeat(10_000)}0]`],
])('what follows a huge %s at any depth is kept, in a short copy', (_name, huge) => {
  for (let depth = 0; depth < 6; depth++) {
    const text = `${'{"in":'.repeat(depth)}{"huge":${huge},"usage":{"a":1,"b":2}}${',"after":1}'.repeat(depth)}`;
    const [json] = abridged(text, WITHOUT_TEXT).values;
    expect(json.length).toBeLessThan(256 * 1024);
    expect(json.endsWith(`,"usage":{"a":1,"b":2}}${',"after":1}'.repeat(depth)}`)).toBe(true);
    expect(parseObject(json)).toBeDefined();
  }
});

test("a long block's short form has the same fields, however the bytes are divided", async () => {
  const lines = fc.array(
    fc.constantFrom(
      'data: {"a":',
      'data:1}',
      'data',
      'data: [DONE]',
      'event: e',
      'id',
      'error: x',
      ': c',
      '{"b":1}',
      'da',
    ),
    { minLength: 1, maxLength: 5 },
  );
  const meaning = (value) => value && (parseJson(value) ?? value.replace(/\s/g, ''));
  const read = (block) => {
    const { data, stray, ...rest } = readFields(block);
    return { ...rest, data: meaning(data), stray: meaning(stray) };
  };
  await forAll(
    fc.tuple(lines, fc.constantFrom('\n', '\r', '\r\n'), sizes),
    ([chosen, end, pieceSizes]) => {
      const block = chosen.join(end) + end;
      const long = new LongBlock();
      for (const piece of divide(block, pieceSizes)) long.push(piece);
      expect(read(long.short)).toEqual(read(block));
    },
    1000,
  );
});

test('the framer gives a long block unchanged, in bounded parts, with a short form to read', async () => {
  const block = `${':\n'.repeat(LONG_BLOCK)}data: {"a":1}\n${':\n'.repeat(LONG_BLOCK)}event: e\n\n`;
  await forAll(
    fc.array(fc.integer({ min: 1, max: 32_768 }), { minLength: 4, maxLength: 8 }),
    (pieceSizes) => {
      const framer = new Framer();
      const found = [];
      for (const piece of divide(`data: 1\n\n${block}data: 2\n\n`, pieceSizes)) {
        framer.push(piece);
        for (let next = framer.next(); next !== undefined; next = framer.next()) found.push(framer.long ?? next);
      }
      const [first, { bytes, parts, short }, last] = found;
      expect([first, short, last]).toEqual(['data: 1\n\n', 'data: {"a":1}\nevent: e\n', 'data: 2\n\n']);
      expect(bytes === block && parts.join('') === block).toBe(true);
      expect(Math.max(...parts.map(({ length }) => length))).toBeLessThan(2 * LONG_BLOCK);
    },
    10,
  );
});

test('long strings come back as they were, also in JSON within a string, however the bytes are divided', async () => {
  const long = fc.tuple(awkwardText, awkwardText).map(([start, piece]) => start + `${piece}é\\\u0001`.repeat(500));
  await forAll(fc.tuple(fc.array(fc.oneof(long, awkwardText), { maxLength: 3 }), sizes), ([value, pieceSizes]) => {
    const strings = new LongStrings();
    const pieces = divide(encodeUtf8(JSON.stringify(value)), pieceSizes);
    const left = pieces.map((piece) => strings.takeFrom(piece)).join('');
    const parsed = JSON.parse(decodeUtf8(left));
    const written = encodeUtf8(JSON.stringify([parsed, JSON.stringify(parsed)]));
    const [plain, nested] = JSON.parse(decodeUtf8([...strings.putBack(written)].join('')));
    expect([left.length < 4096, plain, JSON.parse(nested)]).toEqual([true, value, value]);
  });
});

test.each(['\n', '\\x', '\\u12'])('a long string with %j in it is still no JSON once it is taken out', (fault) => {
  expect(parseJson(new LongStrings().takeFrom(`["${'a'.repeat(5000)}${fault}"]`))).toBeUndefined();
});

test('a secret is found across two parts', () => {
  expect(quotesSecret(['the key sk-our', '-secret is wrong'], ['sk-our-secret'])).toBe(true);
  expect(quotesSecret(['the key sk-our', ' -secret is wrong'], ['sk-our-secret'])).toBe(false);
});

test('a wide document is scanned in turns, and is never built', () => {
  const text = `{"a":[${'0,'.repeat(4_000_000)}0],"b":1}`;
  const outliner = new Outliner([Buffer.from(text)], 8);
  let turns = 1;
  while (!outliner.advance()) turns++;
  expect([turns, outliner.found.spans.length, outliner.found.close]).toEqual([14, 2, text.length - 1]);
  expect(outline([Buffer.from(text)], 8).close).toBe(-1);
  expect(parseJson(text)).toBeUndefined();
});

test('a costly body gets one slice of each turn, is not read meanwhile, and ends after its last byte', async () => {
  let now = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const log = [];
  const pacer = new Pacer({
    deliver(bytes) {
      now += 10;
      log.push(bytes.length / 1024);
    },
    paceChanged: () => log.push(pacer.isBehind ? 'pause' : 'resume'),
  });
  pacer.push(Buffer.alloc(38 * 1024));
  pacer.afterAll(() => log.push('end'));
  for (let turn = 0; turn < 3; turn++) {
    log.push('turn');
    await nextTurn();
  }
  expect(log).toEqual([16, 'pause', 'turn', 16, 'turn', 6, 'end', 'turn', 'resume']);
});
