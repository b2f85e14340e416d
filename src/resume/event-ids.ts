import { withoutBom, type ByteString } from '../core/bytes.ts';
import { blocksOf, withoutIdLines } from '../sse/blocks.ts';
import { isCounted } from './positions.ts';

/** The id of events that are no part of the recording, after which there is nothing to come back for. */
export const LAST_ID = 'end';

/** Gives each counted event an `id:` line in place of any that the upstream gave it, for `EventSource`. */
export function withIds(piece: ByteString, nextId: () => number | typeof LAST_ID): ByteString {
  return blocksOf(piece)
    .map((block) => (isCounted(block) ? `id: ${nextId()}\n` : '') + withoutIdLines(withoutBom(block)))
    .join('');
}
