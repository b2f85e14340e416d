import type { ByteString } from '../../core/bytes.ts';
import { asCount, asObject, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { deltasOf, type Split } from '../wire.ts';

/** A message's fields that stream as text, or that must precede the text, in the order that providers send them. */
const STREAMED = ['reasoning_content', 'reasoning', 'reasoning_details', 'content', 'refusal'];

export function* render(answer: JsonObject, split?: Split): Iterable<ByteString> {
  const { choices: listed, usage, ...head } = answer;
  const choices = objectsOf(listed);
  const legacy = choices.some((choice) => typeof choice.text === 'string' && !asObject(choice.message));
  head.object = legacy ? 'text_completion' : 'chat.completion.chunk';
  const steps = choices.flatMap((choice, position) =>
    (legacy ? legacySteps : messageSteps)(choice, asCount(choice.index) ?? position, split),
  );
  // Usage rides on the finishing chunk: a client that did not ask for it would trip over a chunk with no choices.
  for (const step of steps)
    yield writeEvent({ ...head, choices: [step], usage: step === steps.at(-1) ? usage : undefined });
  yield 'data: [DONE]\n\n';
}

function legacySteps(choice: JsonObject, index: number, split: Split | undefined): JsonObject[] {
  const steps = deltasOf(choice.text, split).map((text) => ({ index, text, logprobs: null, finish_reason: null }));
  return [...steps, { ...choice, index, text: '' }];
}

function messageSteps({ message, ...closing }: JsonObject, index: number, split: Split | undefined): JsonObject[] {
  const { role, tool_calls: toolCalls, ...fields } = asObject(message) ?? {};
  // Empty fields go in the opening delta, as OpenAI's `refusal: null` does. Its SDK throws on `tool_calls: null`.
  const empty = Object.entries(fields).filter(([, value]) => !hasContent(value));
  const content = typeof fields.content === 'string' ? '' : null;
  const opening = { ...Object.fromEntries(empty), role: role ?? 'assistant', content };
  const streamed = STREAMED.flatMap((key): JsonObject[] => {
    const value = fields[key];
    if (typeof value === 'string') return deltasOf(value, split).map((text) => ({ [key]: text }));
    return hasContent(value) ? [{ [key]: value }] : [];
  });
  const calls = objectsOf(toolCalls).map((call, position) => ({ tool_calls: [{ ...call, index: position }] }));
  // Annotations, audio and whatever else a provider adds go whole, once the text that they refer to is out.
  const others = Object.entries(fields).filter(([key, value]) => !STREAMED.includes(key) && hasContent(value));
  const rest = others.length > 0 ? [Object.fromEntries(others)] : [];
  // A whole answer needs no finish reason, but a stream without one is a cut.
  if (streamed.length + calls.length > 0) closing.finish_reason ||= calls.length > 0 ? 'tool_calls' : 'stop';
  return [
    ...[opening, ...streamed, ...calls, ...rest].map((delta) => ({ index, delta, finish_reason: null })),
    { ...closing, index, delta: {} },
  ];
}
