import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { TextEnding, wholeCharacters } from '../../src/continue/anchor.ts';
import { Seam } from '../../src/continue/seam.ts';
import {
  cutOf,
  divide,
  divisions,
  LEAD_INS,
  loopingText,
  repeatFrom,
  RESPACINGS,
  variedText,
} from '../support/second-answers.ts';

const RUNS = { seed: 4, numRuns: 400 };

/** What the client ends up with, or undefined if the seam failed, in which case it must have been sent nothing. */
function join(delivered, second, kind = 'repeat', sizes = [3]) {
  const seam = new Seam(delivered, kind);
  const sent = divide(second, sizes).reduce((all, piece) => all + seam.push(piece), '') + seam.close();
  if (seam.state === 'joined') return delivered + sent;
  expect([seam.state, sent]).toEqual(['failed', '']);
  return undefined;
}

function anchorAt(text, cut) {
  const delivered = wholeCharacters(text.slice(0, cut));
  const { anchor } = new TextEnding(delivered);
  return anchor === undefined ? undefined : delivered.lastIndexOf(anchor);
}

describe('after a prompt', () => {
  const SAID = 'The harbour was quiet that morning, and the first boats were only just lea';

  test.each([
    ['the words asked for', 'and the first boats were only just leaving.'],
    ['a few words', 'only just leaving.'],
    ['a restart', `${SAID}ving.`],
    ['other spacing', '\n\nfirst  boats\nwere only just leaving.'],
    ['a lead-in', 'Of course! Here is the rest:\n\nthe first boats were only just leaving.'],
    ['a capital on the words asked for', 'That morning, and the first boats were only just leaving.'],
    ['a lead-in and a capital', 'Sure: That morning, and the first boats were only just leaving.'],
    ['a lead-in and a rule', 'Here is the rest:\n\n---\n\nthat morning, and the first boats were only just leaving.'],
    ['an ellipsis', '…boats were only just leaving.'],
    ['inline reasoning', '<think>I must repeat "only just lea" first.</think>\n\nwere only just leaving.'],
  ])('joins after %s', (_, second) => {
    expect(join(SAID, second)).toBe(`${SAID}ving.`);
  });

  test.each([
    ['no repeat', 'ving. The gulls followed them out.'],
    ['too little to tell from chance', 'leaving.'],
    ['an echo with nothing new', 'were only just lea \n'],
    [
      'a restart in other words',
      'That morning the harbour lay still. '.repeat(9) + 'The boats were only just leaving.',
    ],
    ['a repeat and then a restart', `the first boats were only just lea\n\n${SAID}ving.`],
    ['a quoted repeat', 'Continuing from "the first boats were only just lea": ving.'],
    ['a code block that the answer was not in', '```\nthe first boats were only just leaving.\n```'],
    ['nothing', ''],
  ])('fails on %s', (_, second) => {
    expect(join(SAID, second)).toBeUndefined();
  });

  test.each([
    ['code', 'if a:\n    return result_of(x)', '\nif b:\n    return result_of(x)\nelse:'],
    ['a table', '| Ann | waiting for review |', '\n| Bob | waiting for review |\n'],
    ['a list', 'Ann: no answer was given', '\nBob: no answer was given\nCy'],
    ['steps', 'Step 1: mix. Then wait ten minutes.', ' Step 2: bake. Then wait ten minutes. Serve.'],
  ])('does not take the next line of %s for a lead-in', (_, delivered, second) => {
    expect(join(delivered, second)).toBeUndefined();
  });

  test.each(['...', '…\n\n', ' [...]\n', '.\n\n', '\n\n---\n\n', '... Sorry, let me start again:\n\n'])(
    'fails on a repeat, then %j, then a restart, however it is divided',
    (gap) => {
      for (const size of [1, 7, Infinity]) {
        expect(join(SAID, `were only just lea${gap}${SAID}ving.`, 'repeat', [size])).toBeUndefined();
        expect(join(SAID, `${SAID}${gap}${SAID}ving.`, 'prefill', [size])).toBeUndefined();
        expect(join(SAID, `were only just lea${gap}The harbour woke.`, 'repeat', [size])).toBe(
          `${SAID}${gap}The harbour woke.`,
        );
      }
    },
  );

  test('a short text has started over only after an ellipsis or a rule', () => {
    const line = 'Happy birthday to you';
    expect(join(line, `${line}...\n\n${line}, dear Ann`)).toBeUndefined();
    expect(join(line, `${line},\n${line}`)).toBe(`${line},\n${line}`);
  });

  test('new words after punctuation are not held back', () => {
    expect(new Seam(SAID, 'repeat').push('were only just lea. So')).toBe('. So');
  });

  test('drops a fence that reopens the code block', () => {
    const delivered = 'Try this:\n```js\nconst total = items.reduce((sum, item) =>';
    expect(join(delivered, '```js\nconst total = items.reduce((sum, item) => sum + item);\n```')).toBe(
      `${delivered} sum + item);\n\`\`\``,
    );
  });

  test('does not leave the answer inside reasoning that was cut', () => {
    const delivered = '<think>The user wants a short poem about';
    expect(join(delivered, '<think>Go on.</think>wants a short poem about rain')).toBeUndefined();
    expect(join(delivered, `${delivered} rain.</think>Rain`)).toBe(`${delivered} rain.</think>Rain`);
  });

  test('among equal rows, only a repeat that reaches the first row joins', () => {
    const row = '| 0 | 0 | 0 | 0 |\n';
    const delivered = `| north | south |\n${row.repeat(3)}`;
    expect(join(delivered, row.repeat(5))).toBeUndefined();
    expect(join(delivered, delivered + row)).toBe(delivered + row);
  });

  test('gives up long before the end of an answer that goes its own way', () => {
    const seam = new Seam(Array.from({ length: 2000 }, (_, at) => `word${at}`).join(' '), 'repeat');
    seam.push('Something else entirely. '.repeat(12));
    expect(seam.state).toBe('failed');
  });

  test('holds only so much white space', () => {
    const seam = new Seam(SAID, 'repeat');
    seam.push(' '.repeat(5000));
    expect(seam.state).toBe('failed');
  });

  test('a tool call after the repeat is something new', () => {
    const seam = new Seam(SAID, 'repeat');
    expect([seam.push('were only just lea'), seam.close(true), seam.state]).toEqual(['', '', 'joined']);
  });

  test('a model that does as asked, repeats more or restarts is always joined', async () => {
    const more = fc.oneof(fc.constant(0), fc.nat(80), fc.constant(Infinity));
    await fc.assert(
      fc.property(cutOf(variedText, 12), more, divisions, ({ text, cut }, extra, sizes) => {
        const second = text.slice(Math.max(0, anchorAt(text, cut) - extra));
        expect(join(text.slice(0, cut), second, 'repeat', sizes)).toBe(text);
      }),
      RUNS,
    );
  });

  test('so is one that spaces the repeat differently, or puts a lead-in first', async () => {
    const habits = fc.record({ leadIn: fc.constantFrom('', ...LEAD_INS), respace: fc.constantFrom(...RESPACINGS) });
    await fc.assert(
      fc.property(cutOf(variedText, 80), habits, divisions, ({ text, cut }, { leadIn, respace }, sizes) => {
        const second = leadIn + repeatFrom(text, cut, anchorAt(text, cut), respace);
        expect(join(text.slice(0, cut), second, 'repeat', sizes)).toBe(text);
      }),
      RUNS,
    );
  });

  test('so is a shorter repeat that occurs only once', async () => {
    await fc.assert(
      fc.property(cutOf(variedText, 40), fc.integer({ min: 12, max: 40 }), ({ text, cut }, length) => {
        const letters = (part) => wholeCharacters(part).replace(/\s/g, '');
        const [all, repeat] = [letters(text.slice(0, cut)), letters(text.slice(cut - length, cut))];
        fc.pre(repeat.length >= 8 && all.indexOf(repeat) === all.length - repeat.length);
        expect(join(text.slice(0, cut), text.slice(cut - length))).toBe(text);
      }),
      RUNS,
    );
  });

  test('whatever is repeated, even nothing, the result is the text or a failure, however it is divided', async () => {
    const habits = fc.record({ leadIn: fc.constantFrom('', '', ...LEAD_INS), length: fc.nat(150) });
    await fc.assert(
      fc.property(cutOf(fc.oneof(variedText, loopingText), 12), habits, divisions, ({ text, cut }, habit, sizes) => {
        const second = habit.leadIn + text.slice(Math.max(0, cut - habit.length));
        const joined = join(text.slice(0, cut), second, 'repeat', sizes);
        expect([text, undefined]).toContain(joined);
        expect(join(text.slice(0, cut), second, 'repeat', [Infinity])).toBe(joined);
      }),
      { ...RUNS, numRuns: 4 * RUNS.numRuns },
    );
  });
});

describe('after a prefill', () => {
  test.each([
    ['prefill', 'one ', ' two', 'one  two'],
    ['prefill', 'The cat sat. ', 'The cat left.', 'The cat sat. The cat left.'],
    ['prefill', 'The cat sat. ', 'The', 'The cat sat. The'],
    ['prefill', 'The cat sat down. ', 'The cat sat do', undefined],
    ['prefill', 'The cat sat.', 'The cat sat.', undefined],
    ['prefill', '#', '# Title', undefined],
    ['prefill', 'ha ha', 'ha ha ha ha', undefined],
    ['prefill', 'Go \ud83d', '🚀 now', 'Go 🚀 now'],
    ['prefill', 'Go \ud83d', 'home', undefined],
    ['trimmed_prefill', 'one\n', '\n\ntwo', 'one\n\ntwo'],
    ['trimmed_prefill', 'one\n\n', ' two', 'one\n\ntwo'],
    ['trimmed_prefill', '\n\n', '\n\nHello', '\n\nHello'],
  ])('%s of %j, then %j', (kind, delivered, second, whole) => {
    expect(join(delivered, second, kind)).toBe(whole);
  });

  test('the text comes out exact, with or without an echo', async () => {
    const kinds = fc.constantFrom('prefill', 'trimmed_prefill');
    await fc.assert(
      fc.property(cutOf(variedText, 12), kinds, fc.boolean(), divisions, ({ text, cut }, kind, echoes, sizes) => {
        const whole = wholeCharacters(text.slice(0, cut));
        const prefill = kind === 'prefill' ? whole : whole.trimEnd();
        expect(join(text.slice(0, cut), echoes ? text : text.slice(prefill.length), kind, sizes)).toBe(text);
      }),
      RUNS,
    );
  });
});
