import * as z from 'zod';
import { parseDuration } from '../core/duration.ts';
import { BadValue } from './problem.ts';

type JsonSchema = z.core.JSONSchema.JSONSchema;

export const OFF = /^(off|false)$/i;

/** Lets an editor accept `${NAME}` where it would expect a number or one of a few words. */
const VARIABLE: JsonSchema = { type: 'string', pattern: '\\$\\{.+\\}' };

/**
 * One value, read from its text. A file's values and a variable's are all text, so `key: 0123` keeps its zero and
 * `attempts: ${N}` is a number. `forms` tells editors what to expect.
 */
export function scalar<T>(read: (text: string, untrimmed: string) => T, ...forms: JsonSchema[]) {
  return z
    .unknown()
    .transform((value, context) => {
      try {
        const text = textOf(value);
        return read(text.trim(), text);
      } catch (error) {
        if (!(error instanceof BadValue)) throw error;
        context.addIssue(error.message);
        return z.NEVER;
      }
    })
    .meta(forms.length === 0 ? { type: 'string' } : { anyOf: [...forms, VARIABLE] });
}

function textOf(value: unknown): string {
  if (value === undefined) throw new BadValue('is missing; add it');
  if (typeof value === 'number' || typeof value === 'boolean') return String(value);
  if (typeof value === 'string' && value.trim() !== '') return value;
  if (typeof value === 'string' || value === null) throw new BadValue('has no value; give it one, or remove it');
  throw new BadValue('takes one value, not a list or more keys; put it in quotes if it holds [ ] { } or ": "');
}

export const text = scalar((value) => value);

/** A boolean, or the one other `word` if that is given. */
export function boolean<const Word extends string = never>(word?: Word) {
  const read = (value: string): boolean | Word => {
    if (value.toLowerCase() === word) return word;
    if (/^(true|yes|on)$/i.test(value)) return true;
    if (/^(false|no|off)$/i.test(value)) return false;
    throw new BadValue(word ? `write true, false or ${word}` : 'write true or false');
  };
  return scalar(read, word ? { enum: [true, false, word] } : { type: 'boolean' });
}

export function integer(minimum: number, maximum: number) {
  const read = (value: string) => {
    if (/^-?\d+$/.test(value) && Number(value) >= minimum && Number(value) <= maximum) return Number(value);
    throw new BadValue(`write a whole number from ${minimum} to ${maximum}`);
  };
  return scalar(read, { type: 'integer', minimum, maximum });
}

/** `off` is Infinity. */
export function decimal(maximum: number, allows: { off?: boolean } = {}) {
  const read = (value: string) => {
    if (allows.off && OFF.test(value)) return Infinity;
    if (/^(\d+(\.\d*)?|\.\d+)$/.test(value) && Number(value) > 0 && Number(value) <= maximum) return Number(value);
    throw new BadValue(`write a number above 0 and up to ${maximum}, such as 0.5${allows.off ? ', or off' : ''}`);
  };
  return scalar(read, { type: 'number', exclusiveMinimum: 0, maximum }, ...(allows.off ? [{ enum: ['off'] }] : []));
}

/** Milliseconds; `off` is Infinity. */
export function duration(allows: { zero?: boolean; off?: boolean }) {
  const orOff = allows.off ? ', or off' : '';
  const read = (value: string) => {
    if (allows.off && OFF.test(value)) return Infinity;
    // SDKs count in milliseconds and proxies in seconds, and a wrong guess is off by a factor of 1000.
    if (Number(value) > 0) throw new BadValue(`the number needs a unit, as in 500ms, 15s or 10m${orOff}`);
    const ms = Math.round(parseDuration(value, 'ms'));
    if (Number.isNaN(ms)) throw new BadValue(`write a duration such as 500ms, 15s or 10m${orOff}`);
    if (ms === 0 && !allows.zero) throw new BadValue(`write at least 1ms${orOff}`);
    // Node runs a timer of 2^31 ms (25 days) or more at once, and some timeouts are added together.
    if (ms > parseDuration('7d')) throw new BadValue(`write at most 7d${orOff}`);
    return ms;
  };
  const pattern = `^(\\d+(\\.\\d+)? ?[a-z]+ ?)+$${allows.off ? '|^off$' : ''}`;
  return scalar(read, { type: 'string', pattern }, ...(allows.zero ? [{ enum: [0, '0'] }] : []));
}

/** Bytes. `MB` is decimal; `MiB`, and a bare `m` as nginx has it, are binary. `off` is Infinity. */
export function size(mostMiB: number, allows: { off?: boolean } = {}) {
  const orOff = allows.off ? ', or off' : '';
  const read = (value: string) => {
    if (allows.off && OFF.test(value)) return Infinity;
    const [, amount, prefix, suffix] = /^(\d+(?:\.\d+)?) ?(?:([kmg])(i?b?)|b)?$/.exec(value.toLowerCase()) ?? [];
    if (amount === undefined) throw new BadValue(`write a size such as 512KiB, 64MiB or 1GiB${orOff}`);
    const power = prefix === undefined ? 0 : 'kmg'.indexOf(prefix) + 1;
    const bytes = Math.round(Number(amount) * (suffix === 'b' ? 1000 : 1024) ** power);
    if (bytes < 1 || bytes > mostMiB * 2 ** 20) throw new BadValue(`write a size from 1B to ${mostMiB}MiB${orOff}`);
    return bytes;
  };
  return scalar(read, { type: ['string', 'integer'] });
}

export function oneOf<const Word extends string>(words: readonly Word[]) {
  return scalar(
    (value) => {
      const word = words.find((candidate) => candidate === value.toLowerCase());
      if (word === undefined) throw new BadValue(`write one of ${words.join(', ')}`);
      return word;
    },
    { enum: [...words] },
  );
}

/** `a, b` without brackets is taken as the list that it was meant to be. */
export function list<Item extends z.ZodType>(item: Item, whenEmpty?: string) {
  const items = z.array(item, 'write a list, such as ["a", "b"]');
  return z.preprocess(
    (value) => (typeof value === 'string' ? value.split(',') : value),
    whenEmpty === undefined ? items : items.min(1, whenEmpty),
  );
}

const NEEDS_KEYS = 'takes keys, each as "name: value" with a space after the colon, indented below it';

/** A heading whose keys are all commented out is null in YAML, and means the defaults. */
export function section<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.preprocess((value) => value ?? {}, z.strictObject(shape, NEEDS_KEYS)).prefault({});
}

export function mapping<Key extends z.ZodType<string>, Value extends z.ZodType>(key: Key, value: Value) {
  return z.preprocess((pairs) => pairs ?? {}, z.record(key, value, NEEDS_KEYS)).prefault({});
}
