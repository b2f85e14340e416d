// Upstreams quote a caller's key back to it. A recording goes further: to Redis, and to whoever holds its ticket.
import type { ByteString } from '../core/bytes.ts';
import type { HeaderMap } from '../core/headers.ts';
import { redact } from '../core/redact.ts';
import { blocksOf } from '../sse/blocks.ts';
import type { Recording } from './recording.ts';
import { WIRES } from '../wires/index.ts';
import { readBlock } from '../wires/read-block.ts';

export function headersWithout(credentials: readonly string[], headers: HeaderMap): HeaderMap {
  const hide = (value: string): string => redact(value, credentials);
  return Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [
      name,
      Array.isArray(value) ? value.map(hide) : value && hide(value),
    ]),
  );
}

/** Only errors are changed: a dummy key such as `ollama` may well be a word of the answer. */
export function pieceWithout(
  credentials: readonly string[],
  piece: ByteString,
  { head, label }: Recording,
): ByteString {
  const clean = redact(piece, credentials);
  if (clean === piece || (head && head.status >= 300)) return clean;
  const reader = WIRES[label.wire].reader({ choices: 1, finishOptional: false });
  return blocksOf(piece)
    .map((block) => (readBlock(reader, block).reading.error ? redact(block, credentials) : block))
    .join('');
}
