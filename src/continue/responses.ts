import { Pieces, type ByteString } from '../core/bytes.ts';
import { JsonList, type JsonBody } from '../json/body.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type Json, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';
import {
  appendPartial,
  askingFor,
  lowerLimit,
  splitLast,
  type Continuing,
  type Rewrite,
  type Splicer,
  type TurnFormat,
} from './extend.ts';

/** OpenAI refuses a lower `max_output_tokens`. */
const LEAST_LIMIT = 16;
const QUOTE = 0x22;

const TURNS: TurnFormat = {
  turnsKey: 'input',
  contentKey: 'content',
  assistantRole: 'assistant',
  // OpenAI does without the type, but llama.cpp does not.
  turn: (role, content) => ({ type: 'message', role, content }),
};

export const responsesContinuing: Continuing = {
  allows: (body) =>
    !hasContent(body.setting('conversation')) &&
    !hasContent(body.setting('previous_response_id')) &&
    body.setting('background') !== true &&
    !asksForLogprobs(body),

  extend(body, partial, form, spentTokens) {
    const lowered = lowerLimit(body, ['max_output_tokens'], spentTokens, LEAST_LIMIT);
    return lowered && appendPartial(withItems(lowered), TURNS, partial, askingFor(form, body));
  },

  splitLast: (body) => splitLast(body, TURNS),
  splicer: () => new ResponsesSplicer(),
};

function asksForLogprobs(body: JsonBody): boolean {
  const include = body.setting('include');
  if (Array.isArray(include) && include.includes('message.output_text.logprobs')) return true;
  return Boolean(asCount(body.setting('top_logprobs')));
}

/** A string `input` is short for one user message, and a stored prompt may come with no `input` at all. */
function withItems(body: JsonBody): JsonBody {
  const input = body.raw('input');
  if (!input) return body.set('input', []);
  if (JsonList.scan(input) || !input.some((chunk) => chunk.includes(QUOTE))) return body;
  return body.setRaw('input', [
    Buffer.from('[{"type":"message","role":"user","content":'),
    ...input,
    Buffer.from('}]'),
  ]);
}

/** Where the client's response stands. */
interface Position {
  /** What `response.created` said that a second request would say differently. */
  identity: JsonObject | undefined;
  /** Absent if the stream does not number its events. */
  nextSequence: number | undefined;
  /** Every output item, as it was last described. */
  items: JsonObject[];
  message: OpenMessage | undefined;
}

interface OpenMessage {
  index: number;
  item: JsonObject;
  closedParts: JsonObject[];
  /** The text part that is open. Its index is the upstream's, since Bedrock counts from 1. */
  part: { text: Pieces; annotations: JsonObject[]; index?: number } | undefined;
}

const TEXT_DELTA = 'response.output_text.delta';
const OPENING = new Set<Json | undefined>(['response.created', 'response.queued', 'response.in_progress']);
const FINISHES = new Set<Json | undefined>(['response.completed', 'response.incomplete']);

class ResponsesSplicer implements Splicer {
  private readonly position: Position = { identity: undefined, nextSequence: undefined, items: [], message: undefined };
  private inOtherItem = false;
  private hasText = false;

  /** Some servers close a reasoning item only at the very end, so text that has begun shows that it is over. */
  get canContinue(): boolean {
    return this.hasText ? this.position.message?.part !== undefined : !this.inOtherItem;
  }

  observe(data: JsonObject | undefined, text: string): void {
    const { position } = this;
    if (text !== '') {
      this.hasText = true;
      const message = position.message ?? addMessage(position, { id: data?.item_id });
      (message.part ??= emptyPart()).text.add(text);
    }
    if (!data) return;
    const sequence = asCount(data.sequence_number);
    if (sequence !== undefined) position.nextSequence = sequence + 1;
    if (data.type === 'response.created') position.identity = identityOf(data);
    else if (data.type === 'response.output_item.added') this.added(asObject(data.item) ?? {});
    else if (data.type === 'response.output_item.done') this.done(asObject(data.item) ?? {}, data.output_index);
    else if (position.message) followPart(position.message, data);
  }

  begin(): Rewrite {
    const splice = new Splice(this.position);
    return (data, text, joined) => splice.rewrite(data, text, joined);
  }

  private added(item: JsonObject): void {
    this.inOtherItem = item.type !== 'message';
    if (item.type === 'message') {
      addMessage(this.position, item);
    } else {
      this.position.items.push(item);
      this.position.message = undefined;
    }
  }

  private done(item: JsonObject, outputIndex: Json | undefined): void {
    const { position } = this;
    const index = asCount(outputIndex) ?? position.items.findLastIndex((known) => known.id === item.id);
    if (position.items[index]) position.items[index] = item;
    if (index === position.message?.index) position.message = undefined;
    else this.inOtherItem = false;
  }
}

function identityOf(created: JsonObject): JsonObject {
  const { id, created_at, model, max_output_tokens } = asObject(created.response) ?? {};
  return Object.fromEntries(
    Object.entries({ id, created_at, model, max_output_tokens }).filter(([, value]) => value !== undefined),
  );
}

function emptyPart(): NonNullable<OpenMessage['part']> {
  return { text: new Pieces(), annotations: [] };
}

function addMessage(position: Position, given: JsonObject): OpenMessage {
  const item = { type: 'message', role: 'assistant', ...given, status: 'in_progress', content: [] };
  position.message = { index: position.items.push(item) - 1, item, closedParts: [], part: undefined };
  return position.message;
}

function followPart(message: OpenMessage, data: JsonObject): void {
  const part = asObject(data.part);
  if (data.type === 'response.content_part.added' && part?.type === 'output_text') {
    (message.part ??= emptyPart()).index = asCount(data.content_index);
  } else if (data.type === 'response.output_text.annotation.added') {
    message.part?.annotations.push(asObject(data.annotation) ?? {});
  } else if (data.type === 'response.output_text.done') {
    message.part = undefined;
  } else if (data.type === 'response.content_part.done' && part && part.type !== 'reasoning_text') {
    message.part = undefined;
    message.closedParts.push(part);
  }
}

/** What becomes of an item of the second answer: it is left out, flows into the open message, or gets an index. */
type Fate = 'dropped' | 'merged' | number;

class Splice {
  private readonly position: Position;
  private readonly fates = new Map<Json | undefined, Fate>();
  /** The second answer's opening events, for a client that has had none. */
  private readonly opening: JsonObject[] = [];
  /** The last message that was merged, as last described. It lends its id, phase and status. */
  private merged: JsonObject | undefined;
  private hasPassed = false;
  private events: ByteString = '';

  constructor(position: Position) {
    const { message } = position;
    this.position = { ...position, items: [...position.items] };
    if (!message) return;
    const part = message.part && { ...message.part, text: new Pieces(), annotations: [...message.part.annotations] };
    part?.text.add(message.part?.text.join() ?? '');
    this.position.message = { ...message, closedParts: [...message.closedParts], part };
  }

  rewrite(data: JsonObject, text: string, joined: boolean): ByteString {
    const item = asObject(data.item);
    // llama.cpp has no indexes.
    const key = data.output_index ?? data.item_id ?? item?.id;
    if (data.type === 'response.output_item.added') this.fates.set(key, this.fateOf(item, joined));
    const fate = this.fates.get(key) ?? 'merged';
    if (item && fate === 'merged') this.merged = item;
    if (OPENING.has(data.type)) this.open(data);
    if (!joined) return '';

    this.events = '';
    const isOwnText = typeof fate === 'number' && data.type === TEXT_DELTA;
    if (!isOwnText) this.say(text);
    if (key === undefined) this.passWhole(data);
    else if (typeof fate === 'number') this.passItem(isOwnText ? { ...data, delta: text } : data, key, fate);
    else if (fate === 'merged') this.passRefusal(data);
    return this.events;
  }

  /** An item that is passed on gets its index in `passItem`, after any text that was waiting. */
  private fateOf(item: JsonObject | undefined, joined: boolean): Fate {
    if (item?.type === 'reasoning') return 'dropped';
    if (item?.type === 'message' && (!joined || !(this.merged || this.hasPassed))) return 'merged';
    return joined ? -1 : 'dropped';
  }

  private open(data: JsonObject): void {
    if (this.position.identity || this.opening.length === OPENING.size) return;
    this.opening.push(data);
    if (data.sequence_number !== undefined) this.position.nextSequence = 0;
  }

  /** An event about the whole response. */
  private passWhole(data: JsonObject): void {
    if (OPENING.has(data.type) || data.type === 'keepalive' || data.type === TEXT_DELTA) return;
    const given = asObject(data.response);
    if (!given) return this.emit(data);
    if (FINISHES.has(data.type)) this.closeMessage(data.type === 'response.completed' ? 'completed' : 'incomplete');
    const output = this.position.items;
    const response = { ...given, ...this.position.identity, output };
    const output_text = given.output_text === undefined ? undefined : output.map(textOf).join('');
    this.emit({ ...data, response: { ...response, output_text } });
  }

  private passItem(data: JsonObject, key: Json, known: number): void {
    const { items } = this.position;
    let index = known;
    if (data.type === 'response.output_item.added') {
      this.closeMessage('completed');
      this.hasPassed = true;
      index = items.length;
      this.fates.set(key, index);
    }
    const item = asObject(data.item);
    if (item) items[index] = item;
    this.emit({ ...data, output_index: index });
  }

  /** Of a merged message, only a refusal has events of its own to pass on. */
  private passRefusal(data: JsonObject): void {
    const part = asObject(data.part);
    if (part?.type !== 'refusal' && !asText(data.type)?.startsWith('response.refusal.')) return;
    const message = this.openMessage();
    this.closePart(message);
    this.emit({ ...data, ...placeIn(message) });
    if (part && data.type === 'response.content_part.done') message.closedParts.push(part);
  }

  private say(delta: string): void {
    if (delta === '') return;
    const message = this.openMessage();
    if (!message.part) {
      message.part = emptyPart();
      this.emit({ type: 'response.content_part.added', ...placeIn(message), part: textPart('', []) });
    }
    message.part.text.add(delta);
    this.emit({ type: TEXT_DELTA, ...placeIn(message), delta, logprobs: [] });
  }

  private openMessage(): OpenMessage {
    if (this.position.message) return this.position.message;
    const message = addMessage(this.position, this.merged ?? {});
    this.emit({ type: 'response.output_item.added', output_index: message.index, item: message.item });
    return message;
  }

  private closePart(message: OpenMessage): void {
    if (!message.part) return;
    const part = textPart(message.part.text.join(), message.part.annotations);
    this.emit({ type: 'response.output_text.done', ...placeIn(message), text: part.text, logprobs: [] });
    this.emit({ type: 'response.content_part.done', ...placeIn(message), part });
    message.closedParts.push(part);
    message.part = undefined;
  }

  /** Only what follows the message closes it, so a cut before that leaves it open, as a cut should. */
  private closeMessage(status: string): void {
    const { message, items } = this.position;
    if (!message) return;
    this.closePart(message);
    const item = { ...message.item, status, content: message.closedParts };
    items[message.index] = item;
    this.position.message = undefined;
    this.emit({ type: 'response.output_item.done', output_index: message.index, item });
  }

  private emit(data: JsonObject): void {
    for (const event of [...this.opening.splice(0), data]) {
      const sequence_number = this.position.nextSequence;
      if (sequence_number !== undefined) this.position.nextSequence = sequence_number + 1;
      this.events += writeEvent({ ...event, sequence_number }, asText(event.type));
    }
  }
}

function placeIn({ item, index, closedParts, part }: OpenMessage): JsonObject {
  return { item_id: item.id, output_index: index, content_index: part?.index ?? closedParts.length };
}

function textPart(text: string, annotations: JsonObject[]): JsonObject {
  return { type: 'output_text', text, annotations, logprobs: [] };
}

function textOf(item: JsonObject): string {
  const parts = objectsOf(item.content).filter((part) => part.type === 'output_text');
  return parts.map((part) => asText(part.text) ?? '').join('');
}
