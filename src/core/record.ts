import type { Cause } from './failure.ts';

export const WIRE_NAMES = ['chat', 'responses', 'messages', 'gemini', 'opaque'] as const;
export type WireName = (typeof WIRE_NAMES)[number];

export const OUTCOMES = [
  'complete',
  'truncated',
  'empty',
  'timeout',
  'upstream_error',
  'client_gone',
  'rejected',
  'shutdown',
] as const;
export type Outcome = (typeof OUTCOMES)[number];

export type Advice = 'retry' | 'ask' | 'keep';

/** What a client needs in order to choose between asking again and keeping a cut answer. */
export interface CutReport {
  received_chars: number;
  progress: number;
  advice: Advice;
}

/** Who is asking, as far as the request's head tells. */
export interface Asker {
  client_request_id: string | null;
  /** Both from `traceparent`. */
  trace_id: string | null;
  parent_span?: { id: string; sampled: boolean };
  address: string | null;
  agent: string | null;
  conversation: string | null;
  user: string | null;
}

/** A time without output, after an attempt's first. Like every `start_ms`, it counts from the exchange's start. */
export interface Pause {
  start_ms: number;
  duration_ms: number;
}

export interface AttemptRecord {
  upstream: string;
  outcome: Outcome;
  /** Why it failed; null when it did not. */
  cause: Cause | null;
  status: number | null;
  start_ms: number;
  duration_ms: number;
  /** From the exchange's start. */
  first_output_ms: number | null;
  /** The longest few, in order. */
  pauses?: Pause[];
  upstream_request_id: string | null;
  /** Set on an attempt that asked for the rest of a cut answer. */
  continuation?: true;
  /** Set on an attempt whose output the client never saw: it was held and cut, or it lost a hedge. */
  discarded?: true;
  /** `reason` is our name for the kind of failure. An upstream's own `message` is kept only with `log.samples`. */
  error?: { type: string | null; code: string | null; reason?: string; message?: string };
  /** Both only with `log.samples`. The first is the start of a body that was neither SSE nor JSON. */
  body_start?: string;
  sample?: string;
}

/** One exchange, as it is logged. Metrics, reports and the status page all derive from this. */
export interface ExchangeRecord extends Asker, Partial<CutReport> {
  request_id: string;
  client: string | null;
  method: string;
  /** Without the query, which may hold a key. */
  path: string;
  wire: WireName;
  /** Absent for HTTP. */
  transport?: 'websocket';
  /** On a turn of a WebSocket: the `x-streamward-request-id` of its upgrade. */
  connection_id?: string;
  /** On a tunnel: how it was closed, on the client's side. */
  close_code?: number;
  stream: boolean;
  model: string | null;
  upstream: string | null;
  /** The status that the client got; 499 if it left before one. */
  status: number;
  outcome: Outcome;
  /** The code of the error that ended the exchange. */
  error: string | null;
  end_marker: boolean;
  finish_reason: string | null;
  chars: number;
  duration_ms: number;
  first_output_ms: number | null;
  /** The upstream's longest silence once its body had begun. */
  max_gap_ms: number | null;
  /** On a failure, how long the side that broke had been silent: the upstream, or for `client_gone` our writes. */
  silence_ms?: number;
  heartbeats: number;
  unparsed_events: number;
  /** On every wire, input includes `cached_tokens` and output includes `reasoning_tokens`. */
  input_tokens: number | null;
  output_tokens: number | null;
  cached_tokens: number | null;
  reasoning_tokens: number | null;
  /** Whether a second answer was joined to the first. */
  continued: boolean;
  /** How long it waited for a slot under an upstream's `max_streams`. */
  queued_ms?: number;
  /** How long output was kept back under `hold`. */
  held_ms?: number;
  /** These three come together. The token counts are estimates where an upstream gave none. */
  discarded_attempts?: number;
  discarded_input_tokens?: number;
  discarded_output_tokens?: number;
  /** The answer was cut after output, and the client got a whole one all the same. */
  rescued?: true;
  hedged?: true;
  /** On a request that joined a resumable stream: the `request_id` of the exchange that generated it. */
  follows?: string;
  attempts: AttemptRecord[];
}

/** What is known of an exchange as soon as its request has been read. */
export type ExchangeIdentity = Pick<
  ExchangeRecord,
  'request_id' | 'client' | 'method' | 'path' | 'wire' | 'transport' | 'stream' | 'model' | keyof Asker
>;

/** The record of an exchange in which nothing more than this happened. */
export function plainRecord(
  identity: ExchangeIdentity,
  status: number,
  outcome: Outcome,
  durationMs: number,
): ExchangeRecord {
  return {
    request_id: identity.request_id,
    client: identity.client,
    client_request_id: identity.client_request_id,
    trace_id: identity.trace_id,
    parent_span: identity.parent_span,
    address: identity.address,
    agent: identity.agent,
    conversation: identity.conversation,
    user: identity.user,
    method: identity.method,
    path: identity.path,
    wire: identity.wire,
    transport: identity.transport,
    stream: identity.stream,
    model: identity.model,
    upstream: null,
    status,
    outcome,
    error: null,
    end_marker: false,
    finish_reason: null,
    chars: 0,
    duration_ms: Math.round(durationMs),
    first_output_ms: null,
    max_gap_ms: null,
    heartbeats: 0,
    unparsed_events: 0,
    input_tokens: null,
    output_tokens: null,
    cached_tokens: null,
    reasoning_tokens: null,
    continued: false,
    attempts: [],
  };
}

/** A name that an upstream gave, if it is too short and plain to quote a prompt or an answer. */
export function asIdentifier(name: string | undefined): string | null {
  return name !== undefined && /^[\w.:-]{1,64}$/.test(name) ? name : null;
}
