import type { ByteString } from '../../core/bytes.ts';
import { asCount, asObject, asText, hasContent, objectsOf, type JsonObject } from '../../json/value.ts';
import { writeEvent, type SseFields } from '../../sse/fields.ts';
import { openAiError } from '../error-bodies.ts';
import { readFinish, type Finish } from '../finishes.ts';
import { BaseReader, FINISH, MARKER, NOTHING, OTHER, PING, UNFAMILIAR } from '../reader.ts';
import { carriesError, errorIn, stateError } from '../stated-error.ts';
import { openAiUsage } from '../usage.ts';
import type { AnswerSummary, Reading, StreamEnd } from '../wire.ts';

const TEXT = ['delta'];
const TOOL_EVENT = /call|tool|mcp/;

export class ResponsesReader extends BaseReader {
  private sawTerminal = false;
  private sawText = false;
  private sawFailed = false;
  private sequence = -1;

  get hasFinish(): boolean {
    return this.sawTerminal;
  }

  /** SDKs raise only on a nested `error`, and Codex takes its message only from `response.failed`. */
  ending({ error, raised, heldMarker = '' }: StreamEnd): ByteString {
    if (!error) return heldMarker;
    const { code, message } = error;
    const nested = { param: null, ...openAiError(error) };
    let sequence = this.sequence;
    let bytes = '';
    if (!raised) {
      const event = { type: 'error', code, message, param: null, error: nested, sequence_number: ++sequence };
      bytes += writeEvent(event, 'error');
    }
    if (!this.sawFailed && !this.sawTerminal) {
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
        return this.readText(asText(event.delta), TEXT);
      case 'response.output_text.done':
        // Some relays send the text only here.
        return this.sawText ? NOTHING : this.readText(asText(event.text), undefined);
      case 'response.created':
      case 'response.queued':
      case 'response.in_progress':
        this.responseId ??= asText(asObject(event.response)?.id);
        return NOTHING;
      case 'response.output_item.added':
        return { output: outputOfItem(asObject(event.item)?.type), text: '' };
      case 'response.content_part.added':
      case 'response.content_part.done':
        return NOTHING;
      case 'response.output_item.done':
        return this.sawOutput ? NOTHING : { output: outputOfItem(asObject(event.item)?.type), text: '' };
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
        return readProgress(type, event);
    }
  }

  private readText(text: string | undefined, plain: Reading['plain']): Reading {
    if (text === undefined) return NOTHING;
    this.sawText = true;
    return { output: 'text', text, plain };
  }

  private readTerminal(status: string, sent: JsonObject): Reading {
    const response = { object: 'response', status, ...sent };
    const summary = summarise(response);
    this.responseId ??= summary?.id;
    if (summary) this.noteUsage(summary);
    const error = status === 'failed' ? stateError(sent.error) : summary?.error;
    if (error) {
      this.sawFailed = true;
      return { output: 'none', text: '', error, missed: true };
    }
    this.sawTerminal = this.endMarker = this.closing = true;
    this.finish = finishOf(sent.status === 'incomplete' ? sent : { ...sent, status });
    if (this.sawOutput || summary?.blank || !hasContent(sent.output)) return FINISH;
    return { output: 'other', text: summary?.text ?? '', finishes: true };
  }
}

function outputOfItem(type: unknown): Reading['output'] {
  if (type === 'message') return 'none';
  return type === 'reasoning' ? 'reasoning' : 'tool';
}

function readProgress(type: string, event: JsonObject): Reading {
  const output = type.startsWith('response.reasoning') ? 'reasoning' : TOOL_EVENT.test(type) ? 'tool' : undefined;
  if (!output) return type.startsWith('response.') ? OTHER : UNFAMILIAR;
  return { output, text: '', plain: typeof event.delta === 'string' ? [] : undefined };
}

/** Any other status is no finish reason: a response that is `cancelled` or `queued` is as its client asked. */
function finishOf({ status, incomplete_details }: JsonObject): Finish | undefined {
  const stated = readFinish(asObject(incomplete_details)?.reason);
  return stated ?? (status === 'completed' || status === 'incomplete' ? readFinish(status) : undefined);
}

export function summarise(response: JsonObject): AnswerSummary | undefined {
  if (!Array.isArray(response.output) && response.object !== 'response') return undefined;
  let text = '';
  let other = false;
  for (const item of objectsOf(response.output)) {
    other ||= item.type !== 'message';
    for (const part of item.type === 'message' ? objectsOf(item.content) : []) {
      if (part.type === 'output_text') text += asText(part.text) ?? '';
      else other = true;
    }
  }
  const finish = finishOf(response);
  return {
    id: asText(response.id),
    text,
    finishReason: finish?.reason ?? asText(response.status),
    blank: response.status === 'completed' && text === '' && !other,
    error: response.status === 'failed' ? stateError(response.error) : finish?.error,
    ...openAiUsage(response.usage),
  };
}
