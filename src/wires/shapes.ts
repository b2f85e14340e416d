import { decodeUtf8, type ByteString } from '../core/bytes.ts';
import type { Json, JsonObject } from '../json/value.ts';
import { MAX_MATCHED_BYTES } from '../sse/framer.ts';
import type { Reading, Wire } from './wire.ts';

/**
 * Consecutive deltas differ only in their strings and numbers. A shape is a pattern for all such events: one match
 * finds the event's end, proves it valid JSON of known meaning, and captures its text, with no parse.
 */
export interface Shape {
  /** Sticky, and matches one whole block. Group 1 is the delta's text, still escaped, if the shape has any. */
  readonly pattern: RegExp;
  /** The same for every event that matches, and seldom for another. */
  readonly signature: number;
}

/** A provider has a handful. Too few places would have a gateway with many providers compile them again and again. */
const MAX_SHAPES = 256;
const MAX_EVENT_BYTES = 2048;
/** Long lists of values, such as token ids, seldom recur, and their patterns are slow to compile. */
const MAX_PATTERN_LENGTH = 8192;

const SIMPLE_EVENT = /^((?:event: ?[\w.]+\r?\n)?data: ?)(\{.*\}) *(\r?\n\r?\n)$/;
const TOKEN = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*| *\}|./g;
const CHARACTERS = String.raw`[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u[\da-fA-F]{4})[^"\\\x00-\x1f]*)*`;
/** Text that begins inside a character is left to the parse, so that captures can be joined before they are decoded. */
const TEXT = String.raw`"(?!["\x80-\xbf])(${CHARACTERS})"`;
const NUMBER = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?`;
const NEEDS_DECODING = /[\\\x80-\xff]/;
/** Random padding, which OpenAI and Mistral sometimes leave empty. */
const FILLER_KEYS = new Set(['obfuscation', 'p']);
/** These say which tool call a piece of arguments belongs to. */
const CALL_KEYS = ['index', 'output_index'];

/** Shapes hold no value from any stream, so all streams of a wire share them, and each is compiled once. */
const shapesByWire = new Map<Wire, Shape[]>();

export function knownShape(wire: Wire, block: ByteString, data: JsonObject): Shape | undefined {
  if (block.length > MAX_MATCHED_BYTES) return undefined;
  const shapes = shapesByWire.get(wire) ?? [];
  const wanted = signatureOf(data);
  const place = shapes.findIndex(({ pattern, signature }) => {
    if (signature !== wanted) return false;
    pattern.lastIndex = 0;
    return pattern.test(block);
  });
  // The last used comes first, so it is the unused that are dropped.
  if (place > 0) shapes.unshift(...shapes.splice(place, 1));
  return place < 0 ? undefined : shapes[0];
}

/** `data` is the block's JSON, which the wire's reader has called plain. */
export function learnShape(
  wire: Wire,
  block: ByteString,
  data: JsonObject,
  { plain = [], calls }: Reading,
): Shape | undefined {
  const [, head, json, end] = (block.length <= MAX_EVENT_BYTES && SIMPLE_EVENT.exec(block)) || [];
  const decidingKeys = calls ? [...wire.decidingKeys, ...CALL_KEYS] : wire.decidingKeys;
  const body = json && patternFor(json, decidingKeys, plain.length > 0 ? JSON.stringify(plain) : undefined);
  if (!head || !body || !end || body.length > MAX_PATTERN_LENGTH) return undefined;
  const shape = { pattern: new RegExp(`${literal(head)}${body} *${end}`, 'y'), signature: signatureOf(data) };
  shapesByWire.set(wire, [shape, ...(shapesByWire.get(wire) ?? [])].slice(0, MAX_SHAPES));
  return shape;
}

/** A sum over the keys. Providers' events begin alike, so a wrong pattern would read most of one before it failed. */
function signatureOf(value: Json | undefined): number {
  if (typeof value !== 'object' || value === null) return 0;
  if (Array.isArray(value)) return value.length + signatureOf(value[0]);
  let sum = 0;
  for (const key in value) sum += 64 + key.length + signatureOf(value[key]);
  return sum;
}

/** Keys, deciding values and whether a string is empty are fixed. Other strings and numbers are free. */
function patternFor(
  json: ByteString,
  decidingKeys: readonly string[],
  textPath: string | undefined,
): string | undefined {
  const path: (string | number)[] = [];
  let pattern = '';
  let expectsKey = false;
  let captures = 0;
  for (const [token] of json.matchAll(TOKEN)) {
    const key = path.at(-1);
    let part = literal(token);
    if (token === '{' || token === '[') {
      expectsKey = token === '{';
      path.push(expectsKey ? '' : 0);
    } else if (token === ',') {
      expectsKey = typeof key === 'string';
      if (typeof key === 'number') path[path.length - 1] = key + 1;
    } else if (token === ']' || /^ *\}$/.test(token)) {
      path.pop();
      expectsKey = false;
      // Anthropic pads before its closing braces.
      if (token !== ']') part = String.raw` *\}`;
    } else if (expectsKey && token.startsWith('"')) {
      if (token.includes('\\')) return undefined;
      path[path.length - 1] = token.slice(1, -1);
      expectsKey = false;
    } else if (typeof key !== 'string' || !(key === 'error' || decidingKeys.includes(key))) {
      const isText = token.startsWith('"') && JSON.stringify(path) === textPath;
      if (isText) captures++;
      part = isText ? TEXT : (freeValue(token, path) ?? part);
    }
    pattern += part;
  }
  return captures === (textPath === undefined ? 0 : 1) ? pattern : undefined;
}

function freeValue(token: string, [topKey, nested]: readonly (string | number)[]): string | undefined {
  if (/^[-\d]/.test(token)) return NUMBER;
  if (!token.startsWith('"')) return undefined;
  if (nested === undefined && FILLER_KEYS.has(String(topKey))) return `"${CHARACTERS}"`;
  return token === '""' ? undefined : `"(?!")${CHARACTERS}"`;
}

function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

/** The text that a shape captured from a run of events. */
export function capturedText(escaped: ByteString): string {
  return NEEDS_DECODING.test(escaped) ? (JSON.parse(`"${decodeUtf8(escaped)}"`) as string) : escaped;
}
