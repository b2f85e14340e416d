// Each wire's token counts, brought to one meaning so that they can be added up.
import { asCount, asObject, type Json } from '../json/value.ts';

/** Input includes the cached tokens, and output the reasoning tokens. A count that the upstream left out is absent. */
export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
  cachedTokens?: number;
  reasoningTokens?: number;
}

/** Whether an answer stopped for length, whatever its finish says: vLLM reports `tool_calls` even then. */
export function reachedLimit({ outputTokens = 0 }: Usage, tokenLimit = Infinity): boolean {
  return outputTokens >= tokenLimit;
}

/** Chat, Responses and embeddings. */
export function openAiUsage(stated: Json | undefined): Usage {
  const usage = asObject(stated);
  if (!usage) return {};
  const input = asCount(usage.prompt_tokens ?? usage.input_tokens);
  const output = asCount(usage.completion_tokens ?? usage.output_tokens);
  const inputDetails = asObject(usage.prompt_tokens_details ?? usage.input_tokens_details);
  const outputDetails = asObject(usage.completion_tokens_details ?? usage.output_tokens_details);
  // DeepSeek, Moonshot and SGLang have keys of their own.
  const cachedTokens = asCount(inputDetails?.cached_tokens ?? usage.prompt_cache_hit_tokens ?? usage.cached_tokens);
  const reasoningTokens = asCount(outputDetails?.reasoning_tokens ?? usage.reasoning_tokens);
  // xAI's chat output leaves reasoning out, which only the total shows.
  const isApart = usage.total_tokens === sum(input, output, reasoningTokens);
  return {
    inputTokens: input,
    outputTokens: isApart ? sum(output, reasoningTokens) : output,
    cachedTokens,
    reasoningTokens,
  };
}

/** A stream's closing usage may leave out what its `message_start` gave. */
export function messagesUsage(stated: Json | undefined, atStart?: Json): Usage {
  const usage = asObject(stated);
  const count = (key: string) => asCount(usage?.[key] ?? asObject(atStart)?.[key]);
  const cachedTokens = count('cache_read_input_tokens');
  return {
    inputTokens: sum(count('input_tokens'), cachedTokens, count('cache_creation_input_tokens')),
    outputTokens: count('output_tokens'),
    cachedTokens,
    reasoningTokens: asCount(asObject(usage?.output_tokens_details)?.thinking_tokens),
  };
}

export function geminiUsage(stated: Json | undefined): Usage {
  const usage = asObject(stated);
  const reasoningTokens = asCount(usage?.thoughtsTokenCount);
  return {
    inputTokens: sum(asCount(usage?.promptTokenCount), asCount(usage?.toolUsePromptTokenCount)),
    outputTokens: sum(asCount(usage?.candidatesTokenCount), reasoningTokens),
    cachedTokens: asCount(usage?.cachedContentTokenCount),
    reasoningTokens,
  };
}

function sum(a: number | undefined, b: number | undefined, c?: number): number | undefined {
  return (a ?? b ?? c) === undefined ? undefined : (a ?? 0) + (b ?? 0) + (c ?? 0);
}
