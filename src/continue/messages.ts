import { asCount, asObject, asText, type Json, type JsonObject } from '../json/value.ts';
import { aboveThinkingBudget, appendPartial, lowerLimit, MESSAGE_TURNS, type Continuing } from './extend.ts';
import { Transcript, type Rewrite } from './transcript.ts';

class MessagesTranscript extends Transcript {
  private started = false;
  private nextIndex = 0;
  /** The index of the text block that is open. */
  private openText: number | undefined;
  private inOtherBlock = false;
  /** What becomes of each block of the second answer: it is left out, flows into the open text, or gets an index. */
  private readonly fates = new Map<Json | undefined, 'dropped' | 'merged' | number>();
  /** A block of the second answer has had its turn, so later text blocks stay apart. */
  private hasMerged = false;
  /** The second answer's own start, for a client that has had none. */
  private start: JsonObject | undefined;

  get canContinue(): boolean {
    return !this.inOtherBlock;
  }

  override begin(): Rewrite {
    this.fates.clear();
    this.hasMerged = false;
    return super.begin();
  }

  protected follow(data: JsonObject | undefined): void {
    if (data?.type === 'message_start') {
      this.started = true;
    } else if (data?.type === 'content_block_start') {
      const index = asCount(data.index) ?? this.nextIndex;
      this.inOtherBlock = asObject(data.content_block)?.type !== 'text';
      this.openText = this.inOtherBlock ? undefined : index;
      this.nextIndex = index + 1;
      this.textClosed = false;
    } else if (data?.type === 'content_block_stop') {
      this.textClosed = !this.inOtherBlock;
      this.inOtherBlock = false;
      this.openText = undefined;
    }
  }

  protected splice(data: JsonObject, text: string, joined: boolean): void {
    const { type, index } = data;
    const delta = asObject(data.delta);
    if (type === 'message_start') this.start = data;
    if (type === 'content_block_start') this.fates.set(index, this.fateOf(data, joined));
    if (!joined) return;

    const fate = this.fates.get(index);
    const isOwnText = typeof fate === 'number' && asText((delta ?? asObject(data.content_block))?.text) !== undefined;
    if (!isOwnText && text !== '') this.addToText({ type: 'text_delta', text });
    if (type === 'message_start' || type === 'ping' || fate === 'dropped') return;
    if (type === 'message_delta' || type === 'message_stop' || (type === 'content_block_start' && fate !== 'merged')) {
      // Only what follows the text closes it, so a cut before that leaves the block open, as a cut should.
      if (this.openText !== undefined) this.emit({ type: 'content_block_stop', index: this.openText });
      if (index !== undefined) this.fates.set(index, this.nextIndex);
    }
    if (index === undefined || typeof fate === 'number') {
      this.emit({ ...data, index: this.fates.get(index), ...(isOwnText && delta && { delta: { ...delta, text } }) });
    } else if (delta?.type === 'citations_delta') {
      this.addToText(delta);
    }
  }

  protected override emit(data: JsonObject): void {
    if (!this.started && this.start) super.emit(this.start);
    super.emit(data);
  }

  /** A block that is passed on gets its index later, after any text that was waiting. */
  private fateOf(data: JsonObject, joined: boolean): 'dropped' | 'merged' | number {
    const type = asObject(data.content_block)?.type;
    if (type === 'thinking' || type === 'redacted_thinking') return 'dropped';
    const merges = type === 'text' && (!joined || !this.hasMerged);
    this.hasMerged = true;
    if (merges) return 'merged';
    return joined ? -1 : 'dropped';
  }

  private addToText(delta: JsonObject): void {
    if (this.openText === undefined) {
      this.emit({ type: 'content_block_start', index: this.nextIndex, content_block: { type: 'text', text: '' } });
    }
    this.emit({ type: 'content_block_delta', index: this.openText, delta });
  }
}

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

  turns: MESSAGE_TURNS,
  Transcript: MessagesTranscript,
};
