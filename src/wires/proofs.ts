import { asText, objectsOf, parseObject, type JsonObject } from '../json/value.ts';
import { blockOf, finishOf } from './gemini/answer.ts';
import { endpointPattern } from './paths.ts';
import { errorIn } from './stated-error.ts';

/**
 * What one event proves: that the stream is of this format and `more` must follow, or that its `last` event has come.
 * Any other event proves nothing, so a server with a format of its own on the same path is left alone.
 */
export type Evidence = 'more' | 'last' | undefined;

/** How to tell a whole stream from a cut one, in a format that is only passed through. */
export interface Proof {
  readonly path: RegExp;
  /** Server-sent events, a JSON object on each line, one JSON array, or Amazon's binary frames. */
  readonly framing: 'events' | 'lines' | 'array' | 'frames';
  readonly heartbeat: boolean;
  /** `error` is the format's own error event, where its SDKs raise one. */
  readonly cut: 'abort' | 'error';
  /** `stream: true` in a JSON request promises events, so heartbeats can begin before the upstream has answered. */
  readonly streamInBody?: true;
  /** `type` is the event's own, or the name that its framing gives it. */
  evidence(type: string, event: JsonObject): Evidence;
}

function byType(more: RegExp, last: RegExp): Proof['evidence'] {
  return (type) => (last.test(type) ? 'last' : more.test(type) ? 'more' : undefined);
}

const interactionByType = byType(
  /^(?:interaction|step|content)\./,
  /^(?:interaction\.(?:completed?|cancelled|failed|requires_\w+)|\[DONE\])$/,
);
const RUNNING = /^(?:in_progress|queued)$/;

export const PROOFS = {
  'Gemini array': {
    path: /(?::|%3[Aa])streamGenerateContent$/,
    framing: 'array',
    heartbeat: false,
    cut: 'abort',
    evidence(_type, chunk) {
      const candidates = objectsOf(chunk.candidates);
      if (candidates.some(finishOf) || blockOf(chunk)) return 'last';
      return candidates.length > 0 ? 'more' : undefined;
    },
  },
  'Gemini Interactions': {
    path: endpointPattern(String.raw`interactions(?:/[\w=-]+)?`),
    framing: 'events',
    heartbeat: true,
    // Its SDKs give an error event to the caller as one more event.
    cut: 'abort',
    evidence: (type, { status }) =>
      type === 'interaction.status_update' && typeof status === 'string' && !RUNNING.test(status)
        ? 'last'
        : interactionByType(type, {}),
  },
  Ollama: {
    path: endpointPattern('api/(?:chat|generate|pull|push|create)'),
    framing: 'lines',
    heartbeat: false,
    cut: 'error',
    evidence(_type, { done, status }) {
      if (done === true || status === 'success') return 'last';
      return done === false || typeof status === 'string' ? 'more' : undefined;
    },
  },
  'Cohere v2': {
    path: endpointPattern('v2/chat'),
    framing: 'events',
    // Its Go SDK parses a comment as JSON.
    heartbeat: false,
    cut: 'abort',
    evidence: byType(/^(?:message|content|tool-call|tool-plan|citation)-/, /^message-end$/),
  },
  'Bedrock Converse': {
    path: /\/model\/.+\/converse-stream$/,
    framing: 'frames',
    heartbeat: false,
    cut: 'abort',
    evidence: byType(/^(?:messageStart|contentBlock)/, /^messageStop$/),
  },
  'Bedrock Invoke': {
    path: /\/model\/.+\/invoke-with-response-stream$/,
    framing: 'frames',
    heartbeat: false,
    cut: 'abort',
    // Each frame wraps an event of the model's own protocol. Bedrock adds its metrics to the last.
    evidence(_type, { bytes }) {
      const event = parseObject(Buffer.from(asText(bytes) ?? '', 'base64').toString()) ?? {};
      const { type, stop_reason: reason = event.completionReason } = event;
      if (event['amazon-bedrock-invocationMetrics'] || type === 'message_stop' || event.messageStop) return 'last';
      if (reason || errorIn(event)) return 'last';
      return type === 'message_start' || event.messageStart || reason === null ? 'more' : undefined;
    },
  },
  'OpenAI images': {
    path: endpointPattern('images/(?:generations|edits)'),
    framing: 'events',
    heartbeat: true,
    cut: 'error',
    streamInBody: true,
    evidence: byType(/^image_\w+\.partial_/, /^image_\w+\.(?:completed|failed)$/),
  },
  'OpenAI speech': {
    path: endpointPattern('audio/speech'),
    framing: 'events',
    heartbeat: true,
    // SDKs give these events to the caller as bytes.
    cut: 'abort',
    evidence: byType(/^speech\.audio\.delta$/, /^speech\.audio\.done$/),
  },
  'OpenAI transcription': {
    path: endpointPattern('audio/transcriptions'),
    framing: 'events',
    heartbeat: true,
    cut: 'error',
    evidence: byType(/^transcript\.text\.(?:delta|segment)$/, /^transcript\.text\.done$/),
  },
} as const satisfies Record<string, Proof>;

const ROWS: readonly Proof[] = Object.values(PROOFS);

export function proofFor(path: string): Proof | undefined {
  return ROWS.find((proof) => proof.path.test(path));
}

/** Weighs one stream's events. */
export class Prover {
  private readonly proof: Proof;
  private state: Evidence;

  constructor(proof: Proof) {
    this.proof = proof;
  }

  /** The stream is of the format, and neither its last event nor an error has come. */
  get awaitsLast(): boolean {
    return this.state === 'more';
  }

  note(event: JsonObject, name = ''): void {
    if (this.state === 'last') return;
    const type = asText(event.event_type) ?? asText(event.type) ?? name;
    // The upstream's own error ends a stream as well as its last event does.
    const isError = type === 'error' || errorIn(event) !== undefined;
    this.state = isError ? 'last' : (this.proof.evidence(type, event) ?? this.state);
  }
}
