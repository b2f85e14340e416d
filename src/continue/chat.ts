import type { ContinueForm } from '../core/settings.ts';
import type { JsonBody } from '../json/body.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';
import { wholeCharacters } from './anchor.ts';
import {
  aboveThinkingBudget,
  appendPartial,
  askingFor,
  lowerLimit,
  MESSAGE_TURNS,
  type Continuing,
  type Extension,
} from './extend.ts';
import { Transcript } from './transcript.ts';

/** Speech, and the grammars of vLLM, SGLang and llama.cpp, which a second answer would follow from their start. */
const NOT_PLAIN_TEXT = [
  'audio',
  'grammar',
  'json_schema',
  'structured_outputs',
  'guided_json',
  'guided_regex',
  'guided_grammar',
  'guided_choice',
  'regex',
  'ebnf',
];

/** Reasoning, and annotations, whose offsets count from the start of the second answer. */
const DROPPED = ['reasoning', 'reasoning_content', 'reasoning_details', 'thinking_blocks', 'annotations'];

class ChatTranscript extends Transcript {
  readonly canContinue = true;
  /** What names the answer in every chunk. */
  private identity: JsonObject | undefined;
  private hasRole = false;

  protected follow(data: JsonObject | undefined): void {
    if (!data) return;
    // Azure opens with a chunk whose id is empty.
    if (!this.identity && asText(data.id)) this.identity = { id: data.id, created: data.created, model: data.model };
    this.hasRole ||= hasContent(asObject(objectsOf(data.choices)[0]?.delta)?.role);
  }

  protected splice(given: JsonObject, text: string, joined: boolean): void {
    if (!joined) return;
    const data = { ...given, ...this.identity };
    const [choice] = objectsOf(data.choices);
    if (!choice && text === '') return this.emit(data);
    const ends = hasContent(choice?.finish_reason) || hasContent(data.usage);
    if (typeof choice?.text === 'string' && !choice.delta) {
      return text !== '' || ends ? this.emit({ ...data, choices: [{ ...choice, text }] }) : undefined;
    }

    const delta: JsonObject = { ...asObject(choice?.delta), role: undefined, content: asText(text) };
    for (const key of DROPPED) delta[key] = undefined;
    if (!ends && !hasContent(delta)) return;
    if (!this.hasRole) delta.role = 'assistant';
    // Perplexity repeats its text so far in `message`.
    this.emit({ ...data, choices: [{ index: 0, finish_reason: null, ...choice, delta, message: undefined }] });
  }

  protected override write = writeEvent;
}

export const chatContinuing: Continuing = {
  allows(body) {
    const logprobs = body.setting('logprobs');
    return (
      (asCount(body.setting('n')) ?? 1) <= 1 &&
      (asCount(body.setting('best_of')) ?? 1) <= 1 &&
      // Log probabilities belong to tokens, and a seam can fall inside one.
      (logprobs === false || !hasContent(logprobs)) &&
      !NOT_PLAIN_TEXT.some((key) => body.has(key) && body.setting(key) !== null) &&
      (body.has('messages') || body.setting('echo') !== true)
    );
  },

  extend(body, partial, form, spentTokens) {
    const lowered = lowerLimit(body, ['max_tokens', 'max_completion_tokens'], spentTokens, aboveThinkingBudget(body));
    if (!lowered) return undefined;
    return body.has('messages') ? extendMessages(lowered, partial, form) : extendPrompt(lowered, partial);
  },

  turns: MESSAGE_TURNS,
  Transcript: ChatTranscript,
};

function extendMessages(body: JsonBody, partial: string, form: ContinueForm): Extension | undefined {
  const flag = form === 'prefix' || form === 'partial' ? form : undefined;
  const extension = appendPartial(body, MESSAGE_TURNS, partial, { ...askingFor(form, body), flag });
  if (!extension || extension.body === body) return extension;
  let extended = extension.body;
  if (form === 'continue_final_message') {
    extended = extended.set('continue_final_message', true).set('add_generation_prompt', false);
  } else if (form === 'prompt' && body.has('continue_final_message')) {
    // Left in, the client's own switches would have the model continue our user turn.
    extended = extended.remove('continue_final_message').remove('add_generation_prompt');
  }
  return { ...extension, body: extended };
}

/** A legacy completion has no turns: whatever the form, its prompt grows. */
function extendPrompt(body: JsonBody, partial: string): Extension | undefined {
  const given = body.get('prompt');
  const prompt = Array.isArray(given) && given.length === 1 ? given[0] : given;
  if (typeof prompt !== 'string') return undefined;
  const grown = prompt + wholeCharacters(partial);
  return { body: body.set('prompt', Array.isArray(given) ? [grown] : grown), seam: 'prefill', answer: partial };
}
