import { asObject, asText, hasContent, objectsOf, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';
import { candidateCount, configOf } from '../wires/gemini/index.ts';
import { appendPartial, lowerLimit, type Continuing, type TurnFormat } from './extend.ts';
import { Transcript } from './transcript.ts';

const TURNS: TurnFormat = {
  turnsKey: 'contents',
  contentKey: 'parts',
  assistantRole: 'model',
  turn: (role, text) => ({ role, parts: [{ text }] }),
};

class GeminiTranscript extends Transcript {
  readonly canContinue = true;
  /** What names the answer in every event. */
  private identity: JsonObject | undefined;

  protected follow(data: JsonObject | undefined): void {
    if (this.identity || !data || !asText(data.responseId)) return;
    this.identity = { responseId: data.responseId, modelVersion: data.modelVersion };
  }

  protected splice(data: JsonObject, text: string, joined: boolean): void {
    if (!joined) return;
    const [candidate] = objectsOf(data.candidates);
    if (!candidate && text === '') return this.emit({ ...data, ...this.identity });

    const given = objectsOf(asObject(candidate?.content)?.parts).filter((part) => part.thought !== true);
    // A signature rides on a text part, often an empty one.
    const said = { ...given.findLast((part) => part.text !== undefined), text };
    const parts = [said, ...given.filter((part) => part.text === undefined)].filter((part) => hasContent(part));
    if (parts.length === 0 && !candidate?.finishReason) return;
    const grounding = asObject(candidate?.groundingMetadata);
    const spliced = {
      ...candidate,
      content: { role: 'model', parts: parts.length > 0 ? parts : [said] },
      // The offsets in these two count from the start of the second answer.
      citationMetadata: undefined,
      groundingMetadata: grounding && { ...grounding, groundingSupports: undefined },
    };
    this.emit({ ...data, ...this.identity, candidates: [spliced] });
  }

  protected override write = (data: JsonObject) => writeEvent(data, undefined, '\r\n');
}

export const geminiContinuing: Continuing = {
  allows(body) {
    const config = configOf(body);
    return (
      candidateCount(config) <= 1 &&
      (config?.setting('responseLogprobs') ?? config?.setting('response_logprobs')) !== true
    );
  },

  extend(body, partial, form, spentTokens) {
    const config = configOf(body);
    const lowered = config && lowerLimit(config, ['maxOutputTokens', 'max_output_tokens'], spentTokens);
    if (config && !lowered) return undefined;
    const key = body.child('generationConfig') ? 'generationConfig' : 'generation_config';
    const limited = lowered ? body.set(key, lowered) : body;
    return appendPartial(limited, TURNS, partial, { prefill: form !== 'prompt' });
  },

  turns: TURNS,
  Transcript: GeminiTranscript,
};
