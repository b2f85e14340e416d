import { JsonPrefix } from '../json/prefix.ts';
import { asText, type Json } from '../json/value.ts';

/** Some of one tool call's arguments. */
export interface ArgumentPiece {
  /** Tells the calls of one answer apart. */
  key: number;
  text: string;
  /** `more` is a piece that names no call. `all` takes the place of what came before. */
  part: 'named' | 'more' | 'all';
}

interface ToolCall {
  json: JsonPrefix;
  hasText: boolean;
  /** What is left of the first piece's opening, while the text after that piece repeats it. Then it is empty. */
  opening: string | undefined;
}

const MAX_CALLS = 1024;
const MAX_WHITE_SPACE = 4096;
const OPENING_LENGTH = 64;

/** Follows the arguments of one answer's tool calls, to see whether they end. */
export class ToolArguments {
  /** A call has gone on in white space, which a model under a grammar can do until its token limit. */
  loops = false;
  private readonly calls = new Map<number, ToolCall>();
  private readonly open = new Set<ToolCall>();
  private latest: ToolCall | undefined;

  get isOpen(): boolean {
    return this.open.size > 0;
  }

  add({ key, text, part }: ArgumentPiece): void {
    let call = this.calls.get(key);
    if (!call && this.calls.size >= MAX_CALLS) return void (this.latest = undefined);
    // Some relays number the pieces of a call, or leave the index off all but the first.
    call ??= (part === 'more' ? this.latest : undefined) ?? newCall();
    if (part === 'all') Object.assign(call, newCall());
    this.calls.set(key, call);
    this.latest = call;
    this.extend(text);
  }

  /** Adds to the call that had the last piece. */
  extend(text: string): void {
    const call = this.latest;
    if (!call || text === '') return;
    const { json, hasText, opening } = call;
    if (opening)
      call.opening = opening.startsWith(text.slice(0, opening.length)) ? opening.slice(text.length) : undefined;
    // Some upstreams send all the arguments so far in each piece. Joined, those mean nothing.
    if (call.opening === '') return void this.open.delete(call);
    json.add(text);
    call.hasText = true;
    if (!hasText && json.isOpen) call.opening = text.slice(0, OPENING_LENGTH);
    this.loops ||= json.longestSpace > MAX_WHITE_SPACE;
    if (json.isOpen) this.open.add(call);
    else this.open.delete(call);
  }
}

function newCall(): ToolCall {
  return { json: new JsonPrefix(), hasText: false, opening: undefined };
}

/** Whether the arguments of a call in a whole answer stop short. */
export function isCutShort(toolArguments: Json | undefined): boolean {
  return new JsonPrefix().add(asText(toolArguments) ?? '').isOpen;
}
