// What the wires share in asking for the rest of a cut answer.
import type { ContinueForm } from '../core/settings.ts';
import { JsonBody, JsonList } from '../json/body.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../json/value.ts';
import { TextEnding, wholeCharacters } from './anchor.ts';
import type { Transcript } from './transcript.ts';

/** How a wire asks for the rest of a cut answer, and makes two answers read as one. */
export interface Continuing {
  /** Whether the request is for plain text of one choice, with no conversation kept by the provider. */
  allows(body: JsonBody): boolean;
  /**
   * The request with `partial` appended in the given form, and its token limit lowered by `spentTokens`.
   * A wire that lacks the form uses the nearest one it has. Gives nothing if the conversation can't be extended.
   */
  extend(body: JsonBody, partial: string, form: ContinueForm, spentTokens: number): Extension | undefined;
  turns: TurnFormat;
  Transcript: new () => Transcript;
}

export interface Extension {
  body: JsonBody;
  seam: SeamKind;
  /** The text that the second answer follows on from: `partial`, behind any prefill of the client's own. */
  answer: string;
}

/**
 * How a second answer will begin: by repeating the last words, straight after the prefilled text, or after that
 * text less its trailing white space.
 */
export type SeamKind = 'repeat' | 'prefill' | 'trimmed_prefill';

/** How a wire writes a conversation. */
export interface TurnFormat {
  turnsKey: string;
  contentKey: string;
  assistantRole: string;
  turn(role: string, text: string): JsonObject;
}

export const MESSAGE_TURNS: TurnFormat = {
  turnsKey: 'messages',
  contentKey: 'content',
  assistantRole: 'assistant',
  turn: (role, content) => ({ role, content }),
};

/** How a partial answer is put to the model. */
export interface Asking {
  prefill: boolean;
  /** Claude refuses a prefill that ends in white space. */
  trim?: boolean;
  /** The member that is set to `true` on the prefilled turn. */
  flag?: string;
}

const PREFILL_FLAGS = ['prefix', 'partial'];

/** The anchor comes last and bare: a model copies quotation marks, and they would end up in the answer. */
function askToRepeat(anchor: string): string {
  return (
    'Your last message was cut off. Please finish it, in the same language and format, with no introduction or ' +
    'comment. So that I can join the two parts, begin by repeating its last words exactly as they stand below, ' +
    `even if they start or stop in the middle of a word or a code block, and go straight on from there. ` +
    `If it was already complete, repeat them and stop:\n\n${anchor}`
  );
}

/** Every form but `prompt` is a prefill. Claude is known by name, since relays serve it on any wire. */
export function askingFor(form: ContinueForm, body: JsonBody): Asking {
  return { prefill: form !== 'prompt', trim: /claude/i.test(body.text('model') ?? '') };
}

/** Adds the partial answer to the conversation. A prefill of the client's own is where that answer began. */
export function appendPartial(
  body: JsonBody,
  format: TurnFormat,
  partial: string,
  asking: Asking,
): Extension | undefined {
  const turns = JsonList.scan(body.raw(format.turnsKey) ?? []);
  if (!turns) return undefined;
  const begun = closingAnswer(turns, format);
  const opening = begun?.text ?? '';
  // Some servers echo a prefill, and then the client has been sent it too.
  const answer = partial.startsWith(opening) ? partial : opening + partial;
  const whole = wholeCharacters(answer);
  if (whole.trim() === '') return { body, seam: 'trimmed_prefill', answer };

  const said = asking.prefill && asking.trim ? whole.trimEnd() : whole;
  const added: JsonObject[] = [];
  const flag = asking.prefill ? asking.flag : undefined;
  let last = begun && withText(begun.turn, format.contentKey, said.slice(opening.length));
  for (const other of PREFILL_FLAGS) last = other === flag ? last?.set(flag, true) : last?.remove(other);
  if (!last) added.push({ ...format.turn(format.assistantRole, said), ...(flag && { [flag]: true }) });
  if (!asking.prefill) {
    const { anchor } = new TextEnding(whole);
    if (anchor === undefined) return undefined;
    added.push(format.turn('user', askToRepeat(anchor)));
  }
  const seam = !asking.prefill ? 'repeat' : asking.trim ? 'trimmed_prefill' : 'prefill';
  return { body: body.setRaw(format.turnsKey, turns.extended(added, last?.chunks)), seam, answer };
}

/** For `from-last`: the closing assistant turn's text, and the request without that turn. */
export function splitLast(body: JsonBody, format: TurnFormat): { partial: string; body: JsonBody } | undefined {
  const turns = JsonList.scan(body.raw(format.turnsKey) ?? []);
  const partial = turns && asText(closingAnswer(turns, format)?.text);
  return turns && partial ? { partial, body: body.setRaw(format.turnsKey, turns.withoutLast()) } : undefined;
}

/** The last turn, if it is the assistant's and holds nothing but text and reasoning. */
function closingAnswer(turns: JsonList, format: TurnFormat): { turn: JsonBody; text: string } | undefined {
  const turn = JsonBody.scan(turns.last());
  if (turn?.text('role') !== format.assistantRole) return undefined;
  if (hasContent(turn.get('tool_calls')) || hasContent(turn.get('function_call'))) return undefined;
  const content = turn.get(format.contentKey);
  if (typeof content === 'string') return { turn, text: content };
  const parts = objectsOf(content).filter((part) => !isReasoning(part));
  if (parts.length === 0 || parts.some((part) => typeof part.text !== 'string')) return undefined;
  return { turn, text: parts.map((part) => asText(part.text) ?? '').join('') };
}

function isReasoning(part: JsonObject): boolean {
  return part.thought === true || part.type === 'thinking' || part.type === 'redacted_thinking';
}

/** Lengthens the turn's last text: servers put line breaks between separate parts. */
function withText(turn: JsonBody, contentKey: string, more: string): JsonBody {
  const content = turn.get(contentKey);
  if (typeof content === 'string') return turn.set(contentKey, content + more);
  const parts = objectsOf(content);
  const last = parts.findLast((part) => !isReasoning(part));
  if (last) last.text = (asText(last.text) ?? '') + more;
  return turn.set(contentKey, parts);
}

/**
 * Lowers whichever of these token limits the request has, though not below `least`.
 * Gives nothing if the answer has used a limit up.
 */
export function lowerLimit(body: JsonBody, keys: readonly string[], spent: number, least = 1): JsonBody | undefined {
  let lowered = body;
  for (const key of keys) {
    const limit = asCount(body.setting(key));
    if (!limit || spent === 0) continue;
    if (limit <= spent) return undefined;
    lowered = lowered.set(key, Math.min(limit, Math.max(limit - spent, least)));
  }
  return lowered;
}

/** Claude wants a token limit above the thinking budget. A smaller budget would forfeit the prompt cache. */
export function aboveThinkingBudget(body: JsonBody): number {
  const budget = asObject(body.setting('thinking'))?.budget_tokens ?? asObject(body.setting('reasoning'))?.max_tokens;
  return (asCount(budget) ?? 0) + 1;
}
