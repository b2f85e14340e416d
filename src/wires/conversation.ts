import { hash } from 'node:crypto';
import { sizeOf, textOf } from '../core/bytes.ts';
import type { JsonBody } from '../json/body.ts';
import { outline } from '../json/outline.ts';
import { hasContent } from '../json/value.ts';
import { isModelCall, type Call } from './call.ts';

/** What tells one conversation from another, across its turns. */
export interface Conversation {
  /** A hash, the same for all requests that share a prompt cache, on every replica. */
  cacheKey: string;
  /** A hash that is this conversation's alone, as far as can be told. */
  identity: string;
  /** The model has already answered in it. */
  isLaterTurn: boolean;
}

const OPENING_TURNS = 8;
/** Each turn is known by this many characters from either end, so hashing does not grow with its size. */
const EDGE = 1024;
const ROLE = /"role"\s*:\s*"(\w+)"/;
const PROMPT_ROLES = new Set(['system', 'developer', 'user']);
/** Agents move this mark to the newest turn on every request. */
const CACHE_MARK = /,\s*"cache_control"\s*:\s*\{[^{}]*\}|"cache_control"\s*:\s*\{[^{}]*\}\s*,\s*/g;
const UUID = /[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/i;
/** Inside a prompt these would have their quotation marks escaped. */
const ACCOUNT_REFERENCE =
  /"(?:encrypted_content|file_id|container_id|fileUri|file_uri)"\s*:\s*"|"vector_store_ids"|"item_reference"/;
const MAX_SEARCHED_BYTES = 8 * 1024 * 1024;
const STORED_STATE = ['conversation', 'container', 'cachedContent', 'cached_content'];

export function conversationOf({ wire, body, kind }: Call): Conversation | undefined {
  if (!body || !wire.generation || kind !== 'generate') return undefined;
  const { opening, isLaterTurn } = readTurns(body, wire.generation.requests.turnsKey);
  const name = body.text('prompt_cache_key') ?? body.child('metadata')?.text('user_id');
  if (name === undefined && opening === '') return undefined;
  const cacheKey = hash('sha256', name ?? opening, 'base64url');
  // Agents name each session with a UUID, which outlasts a compacted opening. A whole app may share any other name.
  const identity = name === undefined || UUID.test(name) ? cacheKey : hash('sha256', name + opening, 'base64url');
  return { cacheKey, identity, isLaterTurn };
}

/** Whether the call makes or names something that is kept under one provider account. */
export function usesAccountState(call: Call): boolean {
  return !isModelCall(call) || STORED_STATE.some((key) => hasContent(call.body?.setting(key)));
}

/** Whether the call names anything that only one account can read. One too long to search may do so. */
export function isTiedToAccount(call: Call): boolean {
  if (call.responseId !== undefined || usesAccountState(call) || call.body?.child('prompt')) return true;
  const chunks = call.body?.chunks ?? [];
  return sizeOf(chunks) > MAX_SEARCHED_BYTES || ACCOUNT_REFERENCE.test(Buffer.concat(chunks).toString('latin1'));
}

/** Reads the turns through the user's first, and sees whether anything but a prompt follows. */
function readTurns(body: JsonBody, turnsKey: string): { opening: string; isLaterTurn: boolean } {
  const turns = body.raw(turnsKey) ?? body.raw('prompt') ?? [];
  const found = outline(turns, OPENING_TURNS);
  if (!found?.isArray) return { opening: edgesOf(turns, 0, sizeOf(turns)), isLaterTurn: false };
  let opening = '';
  let sawUser = false;
  for (const { start, end } of found.spans) {
    const turn = edgesOf(turns, start, end);
    const role = ROLE.exec(turn)?.[1];
    if (sawUser && !PROMPT_ROLES.has(role ?? '')) return { opening, isLaterTurn: true };
    if (!sawUser) opening += turn;
    sawUser ||= (role ?? 'user') === 'user';
  }
  return { opening, isLaterTurn: found.close < 0 };
}

function edgesOf(chunks: readonly Buffer[], start: number, end: number): string {
  // More is read than is kept, so that taking a mark out does not move the edge.
  const read = (from: number, to: number): string => textOf(chunks, from, to).replace(CACHE_MARK, '').trim();
  const head = read(start, Math.min(end, start + 4 * EDGE)).slice(0, EDGE);
  return head + read(Math.max(start, end - 4 * EDGE), end).slice(-EDGE);
}
