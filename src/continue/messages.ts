import type { ByteString } from '../core/bytes.ts';
import { asCount, asObject, asText, type Json, type JsonObject } from '../json/value.ts';
import { writeEvent } from '../sse/fields.ts';
import {
  aboveThinkingBudget,
  appendPartial,
  lowerLimit,
  MESSAGE_TURNS,
  splitLast,
  type Continuing,
  type Rewrite,
  type Splicer,
} from './extend.ts';

export const messagesContinuing: Continuing = {
  allows: () => true,

  extend(body, partial, form, spentTokens) {
    const lowered = lowerLimit(body, ['max_tokens'], spentTokens, aboveThinkingBudget(body));
    // Claude takes no prefill while thinking is on.
    const thinks = (asObject(body.setting('thinking'))?.type ?? 'disabled') !== 'disabled';
    return (
      lowered && appendPartial(lowered, MESSAGE_TURNS, partial, { prefill: form !== 'prompt' && !thinks, trim: true })
    );
  },

  splitLast: (body) => splitLast(body, MESSAGE_TURNS),
  splicer: () => new MessagesSplicer(),
};

/** Where the client's message stands. */
interface Position {
  started: boolean;
  nextIndex: number;
  /** The index of the text block that is open. */
  openText: number | undefined;
}

class MessagesSplicer implements Splicer {
  private readonly position: Position = { started: false, nextIndex: 0, openText: undefined };
  private inOtherBlock = false;
  private hasText = false;

  get canContinue(): boolean {
    return !this.inOtherBlock && (this.position.openText !== undefined || !this.hasText);
  }

  observe(data: JsonObject | undefined, text: string): void {
    const { position } = this;
    if (text !== '') this.hasText = true;
    if (data?.type === 'message_start') {
      position.started = true;
    } else if (data?.type === 'content_block_start') {
      const index = asCount(data.index) ?? position.nextIndex;
      this.inOtherBlock = asObject(data.content_block)?.type !== 'text';
      position.openText = this.inOtherBlock ? undefined : index;
      position.nextIndex = index + 1;
    } else if (data?.type === 'content_block_stop') {
      this.inOtherBlock = false;
      position.openText = undefined;
    }
  }

  begin(): Rewrite {
    const splice = new Splice(this.position);
    return (data, text, joined) => splice.rewrite(data, text, joined);
  }
}

/** What becomes of a block of the second answer: it is left out, flows into the open text block, or gets an index. */
type Fate = 'dropped' | 'merged' | number;

class Splice {
  private readonly position: Position;
  private readonly fates = new Map<Json | undefined, Fate>();
  /** The second answer's own start, for a client that has had none. */
  private start: ByteString = '';
  /** A block of the second answer has had its turn, so later text blocks stay apart. */
  private hasMerged = false;

  constructor(position: Position) {
    this.position = { ...position };
  }

  rewrite(data: JsonObject, text: string, joined: boolean): ByteString {
    if (data.type === 'message_start' && !this.position.started) this.start = write(data);
    if (data.type === 'content_block_start') this.fates.set(data.index, this.fateOf(data, joined));
    if (!joined) return '';

    const fate = this.fates.get(data.index);
    const isOwnText = typeof fate === 'number' && textOf(data) !== undefined;
    const events = isOwnText ? this.pass(saying(data, text), fate) : this.say(text) + this.pass(data, fate);
    if (events === '') return '';
    const { start } = this;
    this.start = '';
    return start + events;
  }

  /** A block that is passed on gets its index in `pass`, after any text that was waiting. */
  private fateOf(data: JsonObject, joined: boolean): Fate {
    const type = asObject(data.content_block)?.type;
    if (type === 'thinking' || type === 'redacted_thinking') return 'dropped';
    const merges = type === 'text' && (!joined || !this.hasMerged);
    this.hasMerged = true;
    if (merges) return 'merged';
    return joined ? -1 : 'dropped';
  }

  private pass(data: JsonObject, fate: Fate | undefined): ByteString {
    if (data.type === 'message_start' || data.type === 'ping' || fate === 'dropped') return '';
    if (data.type === 'message_delta' || data.type === 'message_stop') return this.closeText() + write(data);
    if (data.index === undefined) return write(data);
    if (typeof fate !== 'number') {
      const isCitation = data.type === 'content_block_delta' && asObject(data.delta)?.type === 'citations_delta';
      return isCitation ? this.openText() + write({ ...data, index: this.position.openText }) : '';
    }
    if (data.type !== 'content_block_start') return write({ ...data, index: fate });
    const index = this.position.nextIndex++;
    this.fates.set(data.index, index);
    return this.closeText() + write({ ...data, index });
  }

  private say(text: string): ByteString {
    if (text === '') return '';
    const opening = this.openText();
    const delta = { type: 'text_delta', text };
    return opening + write({ type: 'content_block_delta', index: this.position.openText, delta });
  }

  private openText(): ByteString {
    if (this.position.openText !== undefined) return '';
    const index = this.position.nextIndex++;
    this.position.openText = index;
    return write({ type: 'content_block_start', index, content_block: { type: 'text', text: '' } });
  }

  /** Only what follows the text closes it, so a cut before that leaves the block open, as a cut should. */
  private closeText(): ByteString {
    const index = this.position.openText;
    this.position.openText = undefined;
    return index === undefined ? '' : write({ type: 'content_block_stop', index });
  }
}

function textOf(data: JsonObject): string | undefined {
  return asText(asObject(data.delta ?? data.content_block)?.text);
}

function saying(data: JsonObject, text: string): JsonObject {
  const delta = asObject(data.delta);
  return delta ? { ...data, delta: { ...delta, text } } : data;
}

function write(data: JsonObject): ByteString {
  return writeEvent(data, asText(data.type));
}
