import { encodeUtf8, type ByteString } from '../core/bytes.ts';
import { foundFailure } from '../core/failure.ts';
import { parseObject, type JsonObject } from '../json/value.ts';
import { readFields } from '../sse/fields.ts';
import { Framer } from '../sse/framer.ts';
import type { ReaderOptions, Wire } from '../wires/wire.ts';
import type { AnswerStream } from './answer-stream.ts';
import type { Verdict } from './judge.ts';

/** For `stream: force`: takes a whole stream's events, and gives the JSON answer that the client asked for. */
export function foldStream({ generation }: Wire, answer: AnswerStream, options: ReaderOptions): Verdict {
  // An event that is not JSON may have held some of the answer.
  const json = answer.unparsed === 0 ? generation?.fold(eventsIn(answer.take()), options) : undefined;
  const summary = json && generation?.summarise(json);
  if (!summary || summary.text.length < answer.progress.chars) {
    return foundFailure('bad_body', "the upstream's events do not add up to one answer (stream: force)");
  }
  return { outcome: 'complete', blank: summary.blank, held: { bytes: encodeUtf8(JSON.stringify(json)), summary } };
}

function* eventsIn(bytes: ByteString): Generator<JsonObject> {
  const framer = new Framer();
  framer.push(bytes);
  for (let block = framer.next(); block !== undefined; block = framer.next()) {
    const { event, data = '' } = readFields(block);
    const parsed = data.includes('{') ? parseObject(data) : undefined;
    // Some relays give an event's type only as its name.
    if (parsed) yield event ? { type: event, ...parsed } : parsed;
  }
}
