import type { ByteString } from '../../core/bytes.ts';
import { asObject, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent } from '../../sse/fields.ts';
import { deltasOf, type Split } from '../wire.ts';

/**
 * An event has the shape of a whole answer, so one event will do. It is also best: the SDKs' chats make a turn of
 * each event, and parallel function calls must stay in one.
 */
export function render(answer: JsonObject, split?: Split): ByteString[] {
  return (split ? divide(answer, split) : [answer]).map((event) => writeEvent(event, undefined, '\r\n'));
}

/** Sends each candidate's leading text ahead. The last event has the rest, with the finish and the usage. */
function divide(answer: JsonObject, split: Split): JsonObject[] {
  const { modelVersion, responseId } = answer;
  const events: JsonObject[] = [];
  const candidates = objectsOf(answer.candidates).map((candidate) => {
    const content = asObject(candidate.content);
    const parts = objectsOf(content?.parts).flatMap((part) => piecesOf(part, split));
    const ahead = parts.findIndex((part, at) => part.text === undefined || at === parts.length - 1);
    if (ahead <= 0) return candidate;
    for (const part of parts.slice(0, ahead)) {
      const step = { content: { ...content, parts: [part] }, index: candidate.index };
      events.push({ candidates: [step], modelVersion, responseId });
    }
    return { ...candidate, content: { ...content, parts: parts.slice(ahead) } };
  });
  return events.length === 0 ? [answer] : [...events, { ...answer, candidates }];
}

/** A signature, and anything else that belongs to the whole part, goes with its last piece. */
function piecesOf(part: JsonObject, split: Split): JsonObject[] {
  const texts = deltasOf(part.text, split);
  if (texts.length === 0) return [part];
  return texts.map((text, at) => (at === texts.length - 1 ? { ...part, text } : { text, thought: part.thought }));
}
