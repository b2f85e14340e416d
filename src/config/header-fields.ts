import type { Upstream } from '../core/settings.ts';
import { BadValue, nearestWord } from './problem.ts';

/** The gateway sets these itself, or its HTTP client refuses them. */
const RESERVED_HEADERS = new Set([
  'accept-encoding',
  'connection',
  'content-length',
  'expect',
  'keep-alive',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

export function readHeaderName(text: string): string {
  const name = text.toLowerCase();
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) {
    throw new BadValue('is not a header name; use letters, digits and hyphens, with a space after the colon');
  }
  if (RESERVED_HEADERS.has(name)) throw new BadValue('the gateway manages this header itself; remove it');
  return name;
}

export function readHeaderValue(text: string): string {
  const at = text.search(/[^\x20-\x7e]/);
  if (at < 0) return text;
  const code = (text.codePointAt(at) ?? 0).toString(16).toUpperCase().padStart(4, '0');
  throw new BadValue(`character ${at + 1} (U+${code}) cannot go in an HTTP header; use printable ASCII only`);
}

export function readKey(text: string): string {
  readHeaderValue(text);
  if (/^["'<].*["'>]$/.test(text)) throw new BadValue('has quotes or <> as part of its value; give the key alone');
  if (text.includes(' ')) throw new BadValue('holds a space; give the key alone, with no "Bearer" before it');
  if (/^(\$[A-Z_][A-Z\d_]*|%[A-Z_][A-Z\d_]*%|(os\.environ\/|env:)\w+)$/.test(text)) {
    throw new BadValue('looks like the name of a variable; write it as ${NAME}');
  }
  return text;
}

export function readUpstreamKey(text: string): Upstream['key'] {
  const word = text.toLowerCase();
  if (word === 'passthrough' || word === 'none') return word;
  if (nearestWord(word, ['passthrough'])) throw new BadValue('would be sent as a secret; did you mean passthrough?');
  return { secret: readKey(text) };
}
