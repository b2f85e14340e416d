// A record as spans, named by OpenTelemetry's conventions for HTTP and GenAI.
import {
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  TraceFlags,
  type Context,
  type Span,
  type Tracer,
} from '@opentelemetry/api';
import { detach } from '../core/bytes.ts';
import { asIdentifier, type AttemptRecord, type ExchangeRecord, type Outcome, type WireName } from '../core/record.ts';

const MAX_CHARS = 200;
const OPERATIONS: [path: RegExp, name: string][] = [
  [/\/(?:chat\/completions|responses|messages)\/?$|:(?:streamR|r)awPredict$/, 'chat'],
  [/\/completions\/?$/, 'text_completion'],
  [/:(?:streamG|g)enerateContent$/, 'generate_content'],
  [/\/embeddings\/?$|:embedContent$|:batchEmbedContents$/, 'embeddings'],
];
/** Whose API it is. `server.address` says who served it. */
const PROVIDERS: Record<WireName, string | undefined> = {
  chat: 'openai',
  responses: 'openai',
  messages: 'anthropic',
  gemini: 'gcp.gen_ai',
  opaque: undefined,
};

/** Ends a server span, and a client span for each attempt. `origins` are by upstream. Returns how many were sampled. */
export function writeSpans(tracer: Tracer, record: ExchangeRecord, endedAt: number, origins: Map<string, URL>): number {
  const { method, wire, outcome, attempts } = record;
  const startTime = endedAt - record.duration_ms;
  const server = tracer.startSpan(`${method} ${wire}`, { kind: SpanKind.SERVER, startTime }, callerOf(record));
  if (!server.isRecording()) return 0;

  const model = record.model === null ? undefined : bounded(record.model);
  const conversation = record.conversation ?? undefined;
  server.setAttributes({
    'http.request.method': method,
    'http.response.status_code': record.status,
    'url.path': bounded(record.path),
    'client.address': record.address ?? undefined,
    'user.id': record.user ?? undefined,
    'user_agent.original': record.agent ?? undefined,
    'gen_ai.conversation.id': conversation,
    'gen_ai.request.model': model,
    'streamward.request_id': record.request_id,
    'streamward.client_request_id': record.client_request_id ?? undefined,
    'streamward.client': record.client ?? undefined,
    'streamward.outcome': outcome,
    'streamward.held_ms': record.held_ms,
    'streamward.rescued': record.rescued,
    'streamward.hedged': record.hedged,
    'streamward.follows': record.follows,
    'streamward.connection_id': record.connection_id,
    'streamward.queued_ms': record.queued_ms,
  });
  // By HTTP's conventions a 4xx is the caller's error, and not the server's.
  if (isFailure(outcome) && (record.status < 400 || record.status >= 500)) fail(server, record.error ?? outcome);

  const parent = trace.setSpan(ROOT_CONTEXT, server);
  const operation = OPERATIONS.find(([path]) => path.test(record.path))?.[1];
  const name = operation && model ? `${operation} ${model}` : (operation ?? method);
  // Usage is on one span only, so that a sum over spans counts it once.
  const answering = attempts.findLast((attempt) => !attempt.discarded);
  for (const attempt of attempts) {
    const span = tracer.startSpan(name, { kind: SpanKind.CLIENT, startTime: startTime + attempt.start_ms }, parent);
    span.setAttributes({
      'gen_ai.operation.name': operation,
      'gen_ai.provider.name': PROVIDERS[wire],
      'gen_ai.conversation.id': conversation,
      'gen_ai.request.model': model,
      'gen_ai.request.stream': record.stream,
    });
    if (attempt === answering) describeAnswer(span, record);
    endAttempt(span, attempt, startTime, origins.get(attempt.upstream));
  }
  server.end(endedAt);
  return 1 + attempts.length;
}

function callerOf({ trace_id, parent_span }: ExchangeRecord): Context {
  if (!trace_id || !parent_span) return ROOT_CONTEXT;
  const traceFlags = parent_span.sampled ? TraceFlags.SAMPLED : TraceFlags.NONE;
  return trace.setSpanContext(ROOT_CONTEXT, { traceId: trace_id, spanId: parent_span.id, traceFlags, isRemote: true });
}

function describeAnswer(span: Span, record: ExchangeRecord): void {
  span.setAttributes({
    'gen_ai.response.finish_reasons': record.finish_reason === null ? undefined : [record.finish_reason],
    'gen_ai.usage.input_tokens': record.input_tokens ?? undefined,
    'gen_ai.usage.output_tokens': record.output_tokens ?? undefined,
    'gen_ai.usage.cache_read.input_tokens': record.cached_tokens ?? undefined,
    'gen_ai.usage.reasoning.output_tokens': record.reasoning_tokens ?? undefined,
  });
}

/** An attempt's `error` and samples are left out, since they can hold an upstream's words. */
function endAttempt(span: Span, attempt: AttemptRecord, exchangeStart: number, origin: URL | undefined): void {
  const { start_ms, first_output_ms, outcome, cause, status } = attempt;
  span.setAttributes({
    'server.address': origin?.hostname,
    'server.port': origin && Number(origin.port || (origin.protocol === 'https:' ? 443 : 80)),
    'http.response.status_code': status ?? undefined,
    'gen_ai.response.time_to_first_chunk': first_output_ms === null ? undefined : (first_output_ms - start_ms) / 1000,
    'streamward.upstream': attempt.upstream,
    'streamward.upstream_request_id': asIdentifier(attempt.upstream_request_id ?? undefined) ?? undefined,
    'streamward.outcome': outcome,
    'streamward.continuation': attempt.continuation,
    'streamward.discarded': attempt.discarded,
  });
  for (const { start_ms, duration_ms } of attempt.pauses ?? []) {
    span.addEvent('streamward.pause', { duration_ms }, exchangeStart + start_ms);
  }
  if (isFailure(outcome)) fail(span, cause === 'status' ? String(status) : (cause ?? outcome));
  span.end(exchangeStart + start_ms + attempt.duration_ms);
}

function isFailure(outcome: Outcome): boolean {
  return outcome !== 'complete' && outcome !== 'client_gone';
}

function fail(span: Span, type: string): void {
  span.setAttribute('error.type', type).setStatus({ code: SpanStatusCode.ERROR });
}

/** A span waits in a queue, and a record's string may be a slice that keeps a whole request body alive. */
function bounded(text: string): string {
  return detach(text.slice(0, MAX_CHARS)).toWellFormed();
}
