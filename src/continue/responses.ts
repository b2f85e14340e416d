import { Pieces } from '../core/bytes.ts';
import { JsonList, type JsonBody } from '../json/body.ts';
import { asCount, asObject, asText, hasContent, type Json, type JsonObject } from '../json/value.ts';
import { summarise } from '../wires/responses/reader.ts';
import { appendPartial, askingFor, lowerLimit, type Continuing, type TurnFormat } from './extend.ts';
import { Transcript, type Rewrite } from './transcript.ts';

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

interface OpenMessage {
  index: number;
  item: JsonObject;
  closedParts: JsonObject[];
  /** The text part that is open. Its index is the upstream's, since Bedrock counts from 1. */
  part?: { text: Pieces; annotations: JsonObject[]; index?: number; isDone?: true };
}

/** What is known of the second answer. */
interface Second {
  /** What becomes of each item: it is left out, flows into the open message, or gets an index. */
  fates: Map<Json | undefined, 'dropped' | 'merged' | number>;
  /** Its opening events, for a client that has had none. */
  opening: JsonObject[];
  /** The last message that was merged, as last described. It lends its id, phase and status. */
  merged?: JsonObject;
  hasPassed?: true;
}

const TEXT_DELTA = 'response.output_text.delta';
const TEXT_DONE = 'response.output_text.done';
const OPENING = new Set<Json | undefined>(['response.created', 'response.queued', 'response.in_progress']);
const FINISHES = new Set<Json | undefined>(['response.completed', 'response.incomplete']);
/** What `response.created` says that a second request would say differently. */
const IDENTITY = new Set(['id', 'created_at', 'model', 'max_output_tokens']);

class ResponsesTranscript extends Transcript {
  private identity: JsonObject | undefined;
  /** Absent if the stream does not number its events. */
  private nextSequence: number | undefined;
  /** Every output item, as it was last described. */
  private readonly items: JsonObject[] = [];
  private message: OpenMessage | undefined;
  private inOtherItem = false;
  private second: Second = { fates: new Map(), opening: [] };

  /** Some servers close a reasoning item only at the very end, so text that has begun shows that it is over. */
  get canContinue(): boolean {
    return this.message?.part !== undefined || !this.inOtherItem;
  }

  override begin(): Rewrite {
    this.second = { fates: new Map(), opening: [] };
    return super.begin();
  }

  protected follow(data: JsonObject | undefined, text: string): void {
    if (text !== '') openPart(this.message ?? this.addMessage({ id: data?.item_id })).text.add(text);
    if (text !== '' || data?.type === 'response.output_item.added') this.textClosed = false;
    if (!data) return;
    if (data.type === TEXT_DONE) this.textClosed = true;
    const item = asObject(data.item) ?? {};
    const sequence = asCount(data.sequence_number);
    if (sequence !== undefined) this.nextSequence = sequence + 1;
    if (data.type === 'response.created') {
      const members = Object.entries(asObject(data.response) ?? {});
      this.identity = Object.fromEntries(members.filter(([key]) => IDENTITY.has(key)));
    } else if (data.type === 'response.output_item.added') {
      this.inOtherItem = item.type !== 'message';
      this.message = undefined;
      if (this.inOtherItem) this.items.push(item);
      else this.addMessage(item);
    } else if (data.type === 'response.output_item.done') {
      const index = asCount(data.output_index) ?? this.items.findLastIndex((known) => known.id === item.id);
      if (this.items[index]) this.items[index] = item;
      if (index === this.message?.index) this.message = undefined;
      else this.inOtherItem = false;
    } else if (this.message) {
      followPart(this.message, data);
    }
  }

  protected splice(data: JsonObject, text: string, joined: boolean): void {
    const { second } = this;
    const item = asObject(data.item);
    // llama.cpp has no indexes.
    const key = data.output_index ?? data.item_id ?? item?.id;
    if (data.type === 'response.output_item.added') second.fates.set(key, this.fateOf(item, joined));
    const fate = second.fates.get(key) ?? 'merged';
    if (item && fate === 'merged') second.merged = item;
    if (OPENING.has(data.type) && !this.identity && second.opening.length < OPENING.size) {
      second.opening.push(data);
      if (data.sequence_number !== undefined) this.nextSequence = 0;
    }
    if (!joined) return;

    if (typeof fate === 'number' && data.type === TEXT_DELTA) {
      return this.emit({ ...data, delta: text, output_index: fate }, text);
    }
    this.say(text);
    if (key === undefined) this.passWhole(data);
    else if (typeof fate === 'number') this.passItem(data, key);
    else if (fate === 'merged') this.passRefusal(data);
  }

  protected override emit(data: JsonObject, text?: string): void {
    for (const event of this.second.opening.splice(0)) this.emit(event);
    super.emit({ ...data, sequence_number: this.nextSequence }, text);
  }

  private addMessage(given: JsonObject): OpenMessage {
    const item = inProgress(given);
    return (this.message = { index: this.items.push(item) - 1, item, closedParts: [] });
  }

  /** An item that is passed on gets its index in `passItem`, after any text that was waiting. */
  private fateOf(item: JsonObject | undefined, joined: boolean): 'dropped' | 'merged' | number {
    if (item?.type === 'reasoning') return 'dropped';
    if (item?.type === 'message' && (!joined || !(this.second.merged || this.second.hasPassed))) return 'merged';
    return joined ? -1 : 'dropped';
  }

  /** An event about the whole response. */
  private passWhole(data: JsonObject): void {
    if (OPENING.has(data.type) || data.type === 'keepalive' || data.type === TEXT_DELTA) return;
    const given = asObject(data.response);
    if (!given) return this.emit(data);
    if (FINISHES.has(data.type)) this.closeMessage(data.type === 'response.completed' ? 'completed' : 'incomplete');
    const response = { ...given, ...this.identity, output: this.items };
    const output_text = given.output_text === undefined ? undefined : summarise(response)?.text;
    this.emit({ ...data, response: { ...response, output_text } });
  }

  private passItem(data: JsonObject, key: Json): void {
    const { second } = this;
    if (data.type === 'response.output_item.added') {
      this.closeMessage('completed');
      second.hasPassed = true;
      second.fates.set(key, this.items.length);
    }
    this.emit({ ...data, output_index: second.fates.get(key) });
  }

  /** Of a merged message, only a refusal has events of its own to pass on. */
  private passRefusal(data: JsonObject): void {
    if (asObject(data.part)?.type !== 'refusal' && !asText(data.type)?.startsWith('response.refusal.')) return;
    this.openMessage();
    this.closePart();
    this.emit({ ...data, ...this.place });
  }

  private say(delta: string): void {
    if (delta === '') return;
    this.openMessage();
    if (this.message?.part?.isDone) this.closePart();
    if (!this.message?.part) this.emit({ type: 'response.content_part.added', ...this.place, part: textPart('', []) });
    this.emit({ type: TEXT_DELTA, ...this.place, delta, logprobs: [] }, delta);
  }

  private get place(): JsonObject {
    const { item, index, closedParts, part } = this.message ?? {};
    return { item_id: item?.id, output_index: index, content_index: part?.index ?? closedParts?.length };
  }

  private openMessage(): void {
    if (this.message) return;
    const item = inProgress(this.second.merged);
    this.emit({ type: 'response.output_item.added', output_index: this.items.length, item });
  }

  private closePart(): void {
    const { place, message } = this;
    if (!message?.part) return;
    const part = textPart(message.part.text.join(), message.part.annotations);
    if (!message.part.isDone) this.emit({ type: TEXT_DONE, ...place, text: part.text, logprobs: [] });
    this.emit({ type: 'response.content_part.done', ...place, part });
  }

  /** Only what follows the message closes it, so a cut before that leaves it open, as a cut should. */
  private closeMessage(status: string): void {
    if (!this.message) return;
    this.closePart();
    const { index, item, closedParts: content } = this.message;
    this.emit({ type: 'response.output_item.done', output_index: index, item: { ...item, status, content } });
  }
}

function inProgress(message: JsonObject | undefined): JsonObject {
  return { type: 'message', role: 'assistant', ...message, status: 'in_progress', content: [] };
}

function openPart(message: OpenMessage): NonNullable<OpenMessage['part']> {
  return (message.part ??= { text: new Pieces(), annotations: [] });
}

function followPart(message: OpenMessage, data: JsonObject): void {
  const part = asObject(data.part);
  if (data.type === 'response.content_part.added' && part?.type === 'output_text') {
    openPart(message).index = asCount(data.content_index);
  } else if (data.type === 'response.output_text.annotation.added') {
    message.part?.annotations.push(asObject(data.annotation) ?? {});
  } else if (data.type === TEXT_DONE && message.part) {
    message.part.isDone = true;
  } else if (data.type === 'response.content_part.done' && part && part.type !== 'reasoning_text') {
    message.part = undefined;
    message.closedParts.push(part);
  }
}

function textPart(text: string, annotations: JsonObject[]): JsonObject {
  return { type: 'output_text', text, annotations, logprobs: [] };
}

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

  turns: TURNS,
  Transcript: ResponsesTranscript,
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
