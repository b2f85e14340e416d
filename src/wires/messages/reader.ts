import type { ByteString } from '../../core/bytes.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type Json, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { messagesErrorBody } from '../error-bodies.ts';
import { readFinish } from '../finishes.ts';
import {
  BaseReader,
  FINISH,
  hasThought,
  MARKER,
  NOTHING,
  OTHER,
  PING,
  readText,
  readUnfamiliar,
  THINKING,
} from '../reader.ts';
import { errorIn, stateError } from '../stated-error.ts';
import { messagesUsage } from '../usage.ts';
import type { AnswerSummary, Reading, StreamEnd } from '../wire.ts';

const TEXT = ['delta', 'text'];
const THOUGHT = ['delta', 'thinking'];
const ARGUMENTS = ['delta', 'partial_json'];
const MESSAGE_STOP = writeEvent({ type: 'message_stop' }, 'message_stop');

export class MessagesReader extends BaseReader {
  private usageAtStart: Json | undefined;

  get hasFinish(): boolean {
    return this.finish !== undefined && !this.finish.error;
  }

  /** No `message_stop` follows an error: it is what makes SDK helpers return a message as whole. */
  ending({ error, raised }: StreamEnd): ByteString {
    if (error) return raised ? '' : writeEvent(messagesErrorBody(error), 'error');
    return this.endMarker ? '' : MESSAGE_STOP;
  }

  protected readData(event: JsonObject, fields: SseFields): Reading {
    // Looking for an error in every shape is costly, and a block's events have none but the usual.
    const isOfBlock = event.error === undefined && asText(event.type)?.startsWith('content_block_');
    const error =
      (isOfBlock ? undefined : errorIn(event)) ?? (fields.event === 'error' ? stateError(event) : undefined);
    // SDKs select on the event's name, not on the type in its data.
    if (error) return { output: 'none', text: '', error, missed: fields.event !== 'error' };

    switch (event.type ?? fields.event) {
      case 'content_block_delta':
        return readDelta(asObject(event.delta) ?? {}, event.index);
      case 'content_block_start':
        return this.readBlockStart(asObject(event.content_block) ?? {});
      case 'content_block_stop':
        return NOTHING;
      case 'message_start': {
        const message = asObject(event.message);
        this.usageAtStart = message?.usage;
        this.noteUsage(messagesUsage(message?.usage));
        return hasContent(message?.content) ? OTHER : NOTHING;
      }
      case 'message_delta': {
        if (event.usage) this.noteUsage(messagesUsage(event.usage, this.usageAtStart));
        const finish = readFinish(asObject(event.delta)?.stop_reason);
        if (!finish) return NOTHING;
        this.finish = finish;
        if (finish.error) return { ...NOTHING, error: finish.error, missed: true };
        this.closing = true;
        return FINISH;
      }
      case 'message_stop':
        this.endMarker = true;
        return MARKER;
      case 'ping':
        return PING;
      default:
        return readUnfamiliar(event, fields.event);
    }
  }

  private readBlockStart(block: JsonObject): Reading {
    const type = asText(block.type) ?? '';
    if (type === 'text') return readText(block.text);
    if (type.endsWith('thinking'))
      return this.sawOutput || hasThought(block) ? { output: 'reasoning', text: '' } : THINKING;
    return type.endsWith('tool_use') ? { output: 'tool', text: '' } : OTHER;
  }
}

function readDelta(delta: JsonObject, index: Json | undefined): Reading {
  switch (delta.type) {
    case 'text_delta':
      return readText(delta.text, TEXT);
    case 'thinking_delta':
    case 'signature_delta': {
      const piece = asText(delta.thinking);
      if (piece !== undefined) return { output: 'reasoning', text: '', piece, plain: THOUGHT };
      return hasThought(delta) ? { output: 'reasoning', text: '' } : THINKING;
    }
    case 'input_json_delta': {
      const piece = asText(delta.partial_json) ?? '';
      const calls = [{ key: asCount(index) ?? 0, text: piece, part: 'named' } as const];
      return { output: 'tool', text: '', piece, calls, plain: piece === '' ? undefined : ARGUMENTS };
    }
    default:
      return OTHER;
  }
}

function isEmptyBlock(block: JsonObject): boolean {
  return block.type === 'text' ? !hasContent(block.text) : block.type === 'thinking' && !hasThought(block);
}

export function summarise(message: JsonObject): AnswerSummary | undefined {
  if (!Array.isArray(message.content)) return undefined;
  const blocks = objectsOf(message.content);
  const text = blocks.map((block) => (block.type === 'text' ? (asText(block.text) ?? '') : '')).join('');
  const finish = readFinish(message.stop_reason);
  return {
    text,
    finishReason: finish?.reason,
    error: finish?.error,
    blank: finish?.kind === 'stop' && blocks.length === message.content.length && blocks.every(isEmptyBlock),
    ...messagesUsage(message.usage),
  };
}
