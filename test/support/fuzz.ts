import * as fc from 'fast-check';
import { vi } from 'vitest';

// Properties run briefly and with a fixed seed. `npm run fuzz` multiplies the runs and draws a new seed.
export const scale = Number(process.env.STREAMWARD_FUZZ_SCALE ?? 1);
export const seed = Number(process.env.STREAMWARD_FUZZ_SEED ?? (scale > 1 ? Date.now() % 2 ** 31 : 1));
if (scale > 1) vi.setConfig({ testTimeout: 0 });

/** Checks `predicate` on values from `arbitrary`. A failure prints its seed and the smallest failing value. */
export async function forAll(arbitrary, predicate, runs = 100) {
  await fc.assert(
    fc.asyncProperty(arbitrary, async (value) => {
      await predicate(value);
    }),
    { seed, numRuns: runs * scale },
  );
}

/** Piece sizes for `divide`: single bytes, crumbs, or reads that hold several events. */
export const sizes = fc.oneof(
  ...[1, 8, 600].map((max) => fc.array(fc.integer({ min: 1, max }), { minLength: 1, maxLength: 8 })),
);

/** Cuts a string or a Buffer into pieces, taking the sizes in turn. */
export function divide(bytes, pieceSizes) {
  const pieces = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1).length) {
    pieces.push(bytes.slice(at, at + pieceSizes[pieces.length % pieceSizes.length]));
  }
  return pieces;
}

/** Text that is hard on parsers: any code point, and the characters that JSON and SSE give a meaning. */
export const awkwardText = fc.string({
  unit: fc.oneof(
    fc.constantFrom(...'ab "\\/\n\r:,{}[]世\u2028\ufeff'.split(''), '🌊', 'data: ', '[DONE]'),
    fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }),
  ),
});
