import type { ByteString } from '../core/bytes.ts';
import { asCount, asObject, type JsonObject } from '../core/json.ts';
import { JsonBody } from '../core/json-body.ts';
import type { AnswerSummary } from './wire.ts';

const RESULT_KEYS = ['data', 'results', 'output', 'predictions', 'tokens', 'token_strs'];

/** Only what is needed of a `compute` call's answer: embeddings are large, and all that matters is beside them. */
export function skimComputed(answer: ByteString): JsonObject | undefined {
  const scanned = JsonBody.scan([Buffer.from(answer, 'latin1')]);
  if (!scanned) return undefined;
  const hasResult = RESULT_KEYS.some((key) => scanned.has(key) && scanned.setting(key) !== null);
  return { error: scanned.get('error'), usage: scanned.setting('usage'), hasResult };
}

export function summariseComputed(json: JsonObject): AnswerSummary {
  const usage = asObject(json.usage);
  const inputTokens = asCount(usage?.prompt_tokens ?? usage?.input_tokens);
  const outputTokens = asCount(usage?.completion_tokens ?? usage?.output_tokens);
  return {
    id: undefined,
    text: '',
    finishReason: undefined,
    blank: false,
    error: undefined,
    inputTokens,
    outputTokens,
  };
}
