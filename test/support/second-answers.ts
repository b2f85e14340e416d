import * as fc from 'fast-check';

/** Texts that a model might write, and the ways in which it might pick one up after a cut. */

const WORDS = (
  'the a of and to in is that it for on with as was by at from river lantern harbour signal winter copper market ' +
  'garden letter engine window thunder valley bridge morning quiet narrow bright slowly carried opened watched ' +
  'followed answered Anna Lisbon Tuesday naïve café 42 3.14'
).split(' ');
const HANZI = Array.from(
  '的一是在不了有和人这中大为上个国我以要他时来用们生到作地于出就分对成会可主发年动同工也能下过子说产种面而方后多定行学法所𠮷',
);
const EMOJI = ['😀', '🎉', '🚀', '🌊', '🧭', '👩‍🔬'];

/** A small seeded generator. fast-check's own arrays favour equal elements, which would make most texts loops. */
function dice(seed) {
  let state = seed;
  const roll = (sides) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * sides);
  };
  const recent = [];
  /** From a long list, never one of the last few picks. */
  const pick = (items) => {
    const fresh = items.length > 20 ? items.filter((item) => !recent.includes(item)) : items;
    const item = fresh[roll(fresh.length)];
    if (items.length > 20 && recent.push(item) > 8) recent.shift();
    return item;
  };
  return { roll, pick };
}

const times = (count, make) => Array.from({ length: count }, (_, at) => make(at)).join('');

const WRITERS = {
  prose: ({ pick }) => times(90, () => pick(WORDS) + pick([' ', ' ', ' ', ' ', ' ', ', ', '. ', '.\n\n', ':\n- '])),
  chinese: ({ pick, roll }) => times(220, () => pick(HANZI) + (roll(9) === 0 ? pick(['，', '。', '。\n']) : '')),
  emoji: ({ pick }) => times(70, () => pick(WORDS) + pick([' ', '']) + pick(EMOJI) + pick([' ', ''])),
  code: ({ pick, roll }) =>
    '```python\n' +
    times(
      20,
      (at) => `${'    '.repeat(roll(3))}${pick(WORDS)}_${at} = ${pick(WORDS)}(${roll(99)})${pick(['\n', '\n\n'])}`,
    ) +
    '```',
  table: ({ pick, roll }) =>
    '| id | name | done |\n|---|---|---|\n' +
    times(20, (at) => `| ${at} | ${pick(WORDS)} | ${roll(2) ? 'yes' : 'no'} |\n`),
  numbered: () => times(14, (at) => `Sentence number ${at + 1} of the answer is here. `),
};

const seeded = (write) => fc.noShrink(fc.noBias(fc.nat())).map((seed) => write(dice(seed)).trimEnd());

/** Texts in which no stretch comes twice in a row. */
export const variedText = fc.oneof(...Object.values(WRITERS).map(seeded));

/** Texts that hold a run of equal rows, in which a cut often can't be placed. */
export const loopingText = seeded(({ pick, roll }) => {
  const row = pick([
    '| 0 | 0 | 0 |\n',
    'ha ',
    '=',
    '哈',
    '    x += 1\n',
    '| pending | not yet known | none |\n',
    '0, ',
  ]);
  return `${pick(['', 'Results so far:\n', '| a | b |\n'])}${row.repeat(4 + roll(40))}That is all.`;
});

/** A text with the offset of a cut, in UTF-16 units, so that some fall inside a surrogate pair. */
export function cutOf(texts, least = 1) {
  return texts.chain((text) =>
    fc
      .noBias(fc.integer({ min: Math.min(least, text.length - 2), max: text.length - 2 }))
      .map((cut) => ({ text, cut })),
  );
}

export const LEAD_INS = ['Sure, continuing: ', 'Here is the rest.\n\n', '好的，继续：', '...', '**Continued:**\n'];

/** The text from `from` on, with the white space before the cut's last word changed by `respace`. */
export function repeatFrom(text, cut, from, respace = (words) => words) {
  const end = Math.max(from, text.slice(0, cut).trimEnd().length);
  return respace(text.slice(from, end)) + text.slice(end);
}

export const RESPACINGS = [(words) => words.replace(/\s+/g, ' '), (words) => words.replaceAll(' ', '  ')];

/** Sizes by which to divide a text, used in turn. */
export const divisions = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1, maxLength: 5 });

export function divide(text, sizes) {
  const pieces = [];
  for (let at = 0; at < text.length; at += pieces.at(-1).length) {
    pieces.push(text.slice(at, at + sizes[pieces.length % sizes.length]));
  }
  return pieces;
}
