import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Repeats } from '../../src/attempt/repeats.ts';
import { JsonPrefix } from '../../src/json/prefix.ts';
import { awkwardText, divide, forAll, sizes } from '../support/fuzz.ts';

const follow = (pieces) => pieces.reduce((json, piece) => json.add(piece), new JsonPrefix());
const objects = fc
  .tuple(fc.dictionary(awkwardText, fc.oneof(fc.jsonValue({ maxDepth: 3 }), awkwardText)), fc.nat(2))
  .map(([value, indent]) => JSON.stringify(value, null, indent));

test('an object is open at every place before its end, however it is divided', async () => {
  await forAll(fc.tuple(objects, sizes), ([text, pieceSizes]) => {
    const json = new JsonPrefix();
    const pieces = divide(text, pieceSizes);
    expect(pieces.map((piece) => json.add(piece).isOpen)).toEqual(pieces.map((_, index) => index < pieces.length - 1));
  });
});

test('text is open exactly when JSON.parse finds nothing wrong before its end', async () => {
  const token = fc.constantFrom(...'{}[]":,\\ \n-+.019eEu/'.split(''), '"a"', '"a":', '"a":', 'true', 'nul', 'f');
  await forAll(
    fc.array(token, { maxLength: 6 }).map((tokens) => `{"a":[${tokens.join('')}`),
    (text) => {
      let message = '';
      try {
        JSON.parse(text);
      } catch (error) {
        message = error.message;
      }
      fc.pre(!/after JSON$|after JSON at/.test(message));
      const ranOut = message.startsWith('Unexpected end') || message.includes(`position ${text.length} `);
      expect(follow([text]).isOpen).toBe(ranOut);
    },
    3000,
  );
});

test.each([
  ['between members', '{"a":1,   ', 3],
  ['after the end', '{} \n\t\r', 4],
  ['after a mistake', '{"a":"\n" x    ', 4],
  ['not inside a string', '{"a":"\\"       ', 0],
])('white space counts %s', (_name, text, longest) => {
  expect(follow(divide(text, [1])).longestSpace).toBe(longest);
});

test('a passage is found once it has run a quarter past the limit, and not before the limit', async () => {
  const passage = fc.string({ unit: fc.constantFrom(...'ab 世\n'.split('')), minLength: 1, maxLength: 100 });
  await forAll(fc.tuple(passage, fc.nat(2000), sizes), ([words, before, pieceSizes]) => {
    const opening = Array.from({ length: before }, (_, index) => index).join();
    const isFound = (bytes) => {
      const repeats = new Repeats(1000);
      const looped = Buffer.alloc(bytes, words)
        .toString()
        .replace(/\ufffd$/, '');
      for (const piece of divide(`${opening}!${looped}`, pieceSizes)) repeats.add(piece);
      return repeats.found;
    };
    expect([isFound(990), isFound(1260)]).toEqual([false, true]);
  });
});
