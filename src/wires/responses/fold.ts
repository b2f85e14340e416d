import { asObject, asText, hasContent, type JsonObject } from '../../json/value.ts';
import type { Fold } from '../wire.ts';

const TERMINAL = /^response\.(?:completed|done|(incomplete))$/;

/** The terminal event holds the whole answer, though some servers leave out the items that they have already sent. */
export function* fold(): Fold {
  const items: JsonObject[] = [];
  let begun = 0;
  for (let event = yield; event; event = yield) {
    const { type, item, response } = event;
    if (type === 'response.output_item.added') begun++;
    if (type === 'response.output_item.done') items.push(asObject(item) ?? {});
    const terminal = TERMINAL.exec(asText(type) ?? '');
    if (!terminal) continue;
    const answer: JsonObject = { object: 'response', status: terminal[1] ?? 'completed', ...asObject(response) };
    if (hasContent(answer.output)) return answer;
    return begun > items.length ? undefined : { ...answer, output: items };
  }
  return undefined;
}
