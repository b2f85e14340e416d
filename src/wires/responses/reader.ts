import type { ByteString } from '../../core/bytes.ts';
import type { StatedError } from '../../core/failure.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type Json, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { isCutShort, type ArgumentPiece } from '../arguments.ts';
import { openAiError } from '../error-bodies.ts';
import { isNormalStop, readFinish, type Finish } from '../finishes.ts';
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
import { carriesError, errorIn, stateError } from '../stated-error.ts';
import { openAiUsage } from '../usage.ts';
import type { AnswerSummary, Reading, StreamEnd } from '../wire.ts';

const DELTA = ['delta'];
const REASONING: Reading = { output: 'reasoning', text: '' };
const TOOL_EVENT = /call|tool|mcp/;

export class ResponsesReader extends BaseReader {
  private sawTerminal = false;
  private sawText = false;
  private sawFailed = false;
  private sequence = -1;
  /** What the last event says of the calls, if it lists any. SDKs believe it over the deltas. */
  private listsOpenCall: boolean | undefined;

  get hasFinish(): boolean {
    return this.sawTerminal;
  }

  /** SDKs raise only on a nested `error`, and Codex takes its message only from `response.failed`. */
  ending({ error, raised, heldMarker = '' }: StreamEnd): ByteString {
    if (!error) return heldMarker;
    const { code, message } = error;
    const nested = { param: null, ...openAiError(error) };
    // A stop inside a call is not sent, and the error takes its number.
    const { stoppedInsideCall } = this;
    let sequence = this.sequence - (stoppedInsideCall && this.sequence > 0 ? 1 : 0);
    let bytes = '';
    if (!raised) {
      const event = { type: 'error', code, message, param: null, error: nested, sequence_number: ++sequence };
      bytes += writeEvent(event, 'error');
    }
    if (!this.sawFailed && (!this.sawTerminal || stoppedInsideCall)) {
      const id = this.responseId ?? 'resp_failed';
      const response = { id, object: 'response', status: 'failed', output: [], error: { ...nested, code } };
      bytes += writeEvent({ type: 'response.failed', response, sequence_number: ++sequence }, 'response.failed');
    }
    return bytes + heldMarker;
  }

  /** Not this wire's marker, but SDKs stop reading at it, so an error has to go before it. */
  protected override readDone(): Reading {
    return MARKER;
  }

  protected override get hasOpenCall(): boolean {
    return this.listsOpenCall ?? super.hasOpenCall;
  }

  protected readData(event: JsonObject, fields: SseFields): Reading {
    const type = asText(event.type) ?? fields.event ?? '';
    if (typeof event.sequence_number === 'number') this.sequence = asCount(event.sequence_number) ?? 0;
    const isError = type === 'error' || type === 'response.error';
    // On a tool's own events, an `error` ends that tool and not the answer.
    const error = isError || !type.startsWith('response.') ? errorIn(event) : undefined;
    if (error || isError) {
      return { output: 'none', text: '', error: error ?? stateError(event), missed: !carriesError(event) };
    }

    switch (type) {
      case 'response.output_text.delta':
        return this.readText(event.delta, DELTA);
      case 'response.output_text.done':
        // Some relays send the text only here.
        return this.sawText ? NOTHING : this.readText(event.text);
      case 'response.function_call_arguments.delta': {
        const piece = asText(event.delta) ?? '';
        return {
          output: 'tool',
          text: '',
          piece,
          calls: piecesOf(event, piece, 'named'),
          plain: piece === '' ? undefined : DELTA,
        };
      }
      case 'response.function_call_arguments.done':
        return { output: 'tool', text: '', calls: piecesOf(event, event.arguments, 'all') };
      case 'response.created':
      case 'response.queued':
      case 'response.in_progress':
        this.responseId ??= asText(asObject(event.response)?.id);
        return NOTHING;
      case 'response.output_item.added':
        return this.readAddedItem(event, asObject(event.item) ?? {});
      case 'response.content_part.added':
      case 'response.content_part.done':
        return NOTHING;
      case 'response.output_item.done':
        return this.readDoneItem(event, asObject(event.item) ?? {});
      case 'response.done':
        return this.readTerminal('completed', asObject(event.response) ?? {});
      case 'response.completed':
      case 'response.incomplete':
      case 'response.failed':
        return this.readTerminal(type.slice('response.'.length), asObject(event.response) ?? {});
      case 'keepalive':
      case 'ping':
        return PING;
      default:
        return this.readProgress(type, event);
    }
  }

  private readText(value: Json | undefined, plain?: Reading['plain']): Reading {
    const reading = readText(value, plain);
    this.sawText ||= reading.output === 'text';
    return reading;
  }

  private readAddedItem(event: JsonObject, item: JsonObject): Reading {
    if (item.type === 'message') return NOTHING;
    if (item.type !== 'reasoning')
      return { output: 'tool', text: '', calls: piecesOf(event, argumentsOf(item), 'named') };
    // OpenAI opens an item with encrypted content before the model has thought anything.
    return this.sawOutput || hasThought({ ...item, encrypted_content: null }) ? REASONING : THINKING;
  }

  private readDoneItem(event: JsonObject, item: JsonObject): Reading {
    const calls = piecesOf(event, argumentsOf(item), 'all');
    if (this.sawOutput || isEmptyItem(item)) return { output: 'none', text: '', calls };
    // Some relays send an item only here.
    if (item.type === 'message') return { output: 'other', text: '' };
    return item.type === 'reasoning' ? REASONING : { output: 'tool', text: '', calls };
  }

  private readProgress(type: string, event: JsonObject): Reading {
    if (type.startsWith('response.reasoning')) {
      const piece = asText(event.delta);
      if (piece !== undefined) return { output: 'reasoning', text: '', piece, plain: DELTA };
      if (event.delta === '') return THINKING;
      return this.sawOutput || hasThought(asObject(event.part) ?? event) || hasContent(event.delta)
        ? REASONING
        : THINKING;
    }
    if (TOOL_EVENT.test(type)) {
      const piece = asText(event.delta);
      return { output: 'tool', text: '', piece, plain: piece === undefined ? undefined : DELTA };
    }
    const reading = readUnfamiliar(event, type);
    return reading.output !== 'none' && type.startsWith('response.') ? OTHER : reading;
  }

  private readTerminal(status: string, sent: JsonObject): Reading {
    const response = { object: 'response', status, ...sent };
    const summary = summarise(response);
    this.responseId ??= summary?.id;
    if (summary) this.noteUsage(summary);
    const error = status === 'failed' ? stateError(sent.error) : (summary?.error ?? errorMemberOf(sent));
    if (error) {
      this.sawFailed = true;
      return { output: 'none', text: '', error, missed: true };
    }
    this.sawTerminal = this.endMarker = this.closing = true;
    if (objectsOf(sent.output).some((item) => asText(argumentsOf(item))))
      this.listsOpenCall = summary?.stoppedInsideCall;
    this.finish = finishOf(sent.status === 'incomplete' ? sent : { ...sent, status });
    if (this.sawOutput || summary?.blank || !hasContent(sent.output)) return FINISH;
    return { output: 'other', text: summary?.text ?? '', finishes: true };
  }
}

function errorMemberOf({ error }: JsonObject): StatedError | undefined {
  return error ? errorIn({ error }) : undefined;
}

function argumentsOf(item: JsonObject): Json | undefined {
  return item.type === 'function_call' ? item.arguments : undefined;
}

function piecesOf(event: JsonObject, value: Json | undefined, part: ArgumentPiece['part']): Reading['calls'] {
  const text = asText(value);
  return text === undefined ? undefined : [{ key: asCount(event.output_index) ?? 0, text, part }];
}

function isEmptyItem(item: JsonObject): boolean {
  if (item.type === 'reasoning') return !hasThought(item);
  const parts = objectsOf(item.content);
  if (item.type !== 'message' || (parts.length === 0 && hasContent(item.content))) return false;
  return parts.every((part) => part.type === 'output_text' && !hasContent(part.text));
}

/** Any other status is no finish reason: a response that is `cancelled` or `queued` is as its client asked. */
function finishOf({ status, incomplete_details }: JsonObject): Finish | undefined {
  const stated = readFinish(asObject(incomplete_details)?.reason);
  return stated ?? (status === 'completed' || status === 'incomplete' ? readFinish(status) : undefined);
}

export function summarise(response: JsonObject): AnswerSummary | undefined {
  if (!Array.isArray(response.output) && response.object !== 'response') return undefined;
  const items = objectsOf(response.output);
  const text = items
    .flatMap((item) => (item.type === 'message' ? objectsOf(item.content) : []))
    .map((part) => (part.type === 'output_text' ? (asText(part.text) ?? '') : ''))
    .join('');
  const finish = finishOf(response);
  return {
    id: asText(response.id),
    text,
    finishReason: finish?.reason ?? asText(response.status),
    blank: response.status === 'completed' && items.every(isEmptyItem),
    stoppedInsideCall: isNormalStop(finish) && items.some((item) => isCutShort(argumentsOf(item))),
    error: response.status === 'failed' ? stateError(response.error) : finish?.error,
    ...openAiUsage(response.usage),
  };
}
