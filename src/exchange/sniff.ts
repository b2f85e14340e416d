import { BOM, withoutBom, type ByteString } from '../core/bytes.ts';
import { headerValue, isLabelledSse, type HeaderMap } from '../core/headers.ts';
import type { Upstream } from '../core/settings.ts';
import { isModelCall, type Call } from '../wires/call.ts';

/**
 * What is being done with a response's body. `unknown` waits for bytes that tell; `json`, `page` (anything
 * unexpected under a 200) and `error` are held until whole; `relayed` passes on unread.
 */
export type BodyKind = 'unknown' | 'events' | 'json' | 'page' | 'error' | 'relayed';

const SSE_STARTS = [':', 'data:', 'event:', 'id:', 'retry:', 'error:'];
const WHITE_SPACE = /^[ \t\r\n]+/;
const MEDIA = /^(?:audio|image|video)\/|^application\/octet-stream/i;
const LONGEST_START = 6;

/** What the status and headers alone can tell. A model's answer is known only by its bytes. */
export function kindByHead(call: Call, upstream: Upstream, status: number, headers: HeaderMap): BodyKind {
  const isAnswer = isModelCall(call) || call.stream;
  if (status >= (isAnswer ? 300 : 400)) return 'error';
  const type = headerValue(headers, 'content-type') ?? '';
  if (!isAnswer) {
    if (status !== 200 || call.method === 'HEAD') return 'relayed';
    // An error under a 200 may quote our secret.
    if (upstream.secrets.length > 0 && type.startsWith('application/json')) return 'json';
    return isLabelledSse(headers) ? 'events' : 'relayed';
  }
  return call.kind === 'compute' && MEDIA.test(type) ? 'relayed' : 'unknown';
}

/** As many of a body's first bytes as can matter, less any byte order mark and white space. */
export function leadOf(bytes: ByteString): ByteString {
  return withoutPadding(bytes).slice(0, LONGEST_START);
}

export function kindByLead(call: Call, lead: ByteString): BodyKind {
  if (SSE_STARTS.some((start) => lead.startsWith(start))) return 'events';
  if (BOM.startsWith(lead) || SSE_STARTS.some((start) => start.startsWith(lead))) return 'unknown';
  if (lead.startsWith('[') && call.kind === 'compute') return 'relayed';
  return isJsonLead(lead) ? 'json' : 'page';
}

export function isJsonLead(lead: ByteString): boolean {
  return lead.startsWith('{') || lead.startsWith('[');
}

export function withoutPadding(bytes: ByteString): ByteString {
  return withoutBom(bytes).replace(WHITE_SPACE, '');
}
