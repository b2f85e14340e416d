import { decodeUtf8, encodeUtf8, withoutBom, type ByteString } from '../core/bytes.ts';
import type { Json } from '../json/value.ts';

/** One block of an event stream, decoded. */
export interface SseFields {
  event: string | undefined;
  /** Absent in a block of comments or blank lines, which no client sees as an event. */
  data: string | undefined;
  hasId: boolean;
  /** The value of an `error:` field. It is not SSE, so conforming parsers drop it. */
  error: string | undefined;
  /** Lines that are no known field, such as Gemini's bare JSON error. */
  stray: string | undefined;
}

const LINE_END = /\r\n?/g;

export function readFields(block: ByteString): SseFields {
  const fields: SseFields = { event: undefined, data: undefined, hasId: false, error: undefined, stray: undefined };
  const text = decodeUtf8(withoutBom(block));
  const lines = text.includes('\r') ? text.replace(LINE_END, '\n') : text;
  // `split` calls into V8's runtime, which costs more than the rest of this function.
  for (let start = 0, end = 0; start < lines.length; start = end + 1) {
    end = lines.indexOf('\n', start);
    if (end < 0) end = lines.length;
    const line = lines.slice(start, end);
    const colon = line.indexOf(':');
    if (line === '' || colon === 0) continue;
    const name = colon < 0 ? line : line.slice(0, colon);
    const value = colon < 0 ? '' : line.slice(line[colon + 1] === ' ' ? colon + 2 : colon + 1);
    if (name === 'data') fields.data = addLine(fields.data, value);
    else if (name === 'event') fields.event = value;
    else if (name === 'id') fields.hasId = true;
    else if (name === 'error') fields.error = value;
    else if (name !== 'retry') fields.stray = addLine(fields.stray, line);
  }
  return fields;
}

function addLine(lines: string | undefined, line: string): string {
  return lines === undefined ? line : `${lines}\n${line}`;
}

/** One event of our own making. */
export function writeEvent(data: Json, name?: string, lineEnd = '\n'): ByteString {
  const head = name === undefined ? '' : `event: ${name}${lineEnd}`;
  return encodeUtf8(`${head}data: ${JSON.stringify(data)}${lineEnd}${lineEnd}`);
}
