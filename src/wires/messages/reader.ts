import type { ByteString } from '../../core/bytes.ts';
import { asObject, asText, hasContent, objectsOf, type Json, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { messagesErrorBody } from '../error-bodies.ts';
import { readFinish } from '../finishes.ts';
import { BaseReader, FINISH, MARKER, NOTHING, OTHER, PING, UNFAMILIAR } from '../reader.ts';
import { errorIn, stateError } from '../stated-error.ts';
import { messagesUsage } from '../usage.ts';
import type { AnswerSummary, Reading, StreamEnd } from '../wire.ts';

const TEXT = ['delta', 'text'];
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
    const error = errorIn(event) ?? (fields.event === 'error' ? stateError(event) : undefined);
    // SDKs select on the event's name, not on the type in its data.
    if (error) return { output: 'none', text: '', error, missed: fields.event !== 'error' };

    switch (event.type ?? fields.event) {
      case 'content_block_delta':
        return readDelta(asObject(event.delta) ?? {});
      case 'content_block_start':
        return readBlockStart(asObject(event.content_block) ?? {});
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
        return UNFAMILIAR;
    }
  }
}

function readText(value: Json | undefined, plain: Reading['plain']): Reading {
  const text = asText(value);
  return text === undefined ? NOTHING : { output: 'text', text, plain };
}

function readDelta(delta: JsonObject): Reading {
  switch (delta.type) {
    case 'text_delta':
      return readText(delta.text, TEXT);
    case 'thinking_delta':
    case 'signature_delta':
      return { output: 'reasoning', text: '', plain: [] };
    case 'input_json_delta':
      return { output: 'tool', text: '', plain: [] };
    default:
      return OTHER;
  }
}

function readBlockStart(block: JsonObject): Reading {
  const type = asText(block.type) ?? '';
  if (type === 'text') return readText(block.text, undefined);
  if (type.endsWith('thinking')) return { output: 'reasoning', text: '' };
  return type.endsWith('tool_use') ? { output: 'tool', text: '' } : OTHER;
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
    blank: finish?.kind === 'stop' && text === '' && blocks.every((block) => block.type === 'text'),
    ...messagesUsage(message.usage),
  };
}
