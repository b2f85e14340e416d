// `streamward/client` reads this table too, in browsers, so this file imports nothing.

/** What each finish reason means, on any wire. Any other ends a whole answer, unless its last word is `error`. */
export const FINISH_REASONS = {
  /** No finish yet. */
  none: ['', 'null', 'none', 'unspecified', 'not_finished'],
  /** The model's ordinary stop. */
  stop: ['stop', 'end_turn', 'complete', 'completed', 'end', 'eos', 'eos_token', 'eosfound', 'normal'],
  /** The same, to have tools called. */
  tool: ['tool_calls', 'tool_call', 'toolcalls', 'tool_use', 'function_call'],
  /** Whole. They are listed because a relay may report one as an ordinary stop. */
  length: [
    'length',
    'max_tokens',
    'max_output_tokens',
    'model_length',
    'model_context_window_exceeded',
    'maxpredictedtokensreached',
    'contextlengthreached',
    'repetition',
  ],
  /** Failed: the server broke. */
  broken: [
    'abort',
    'aborted',
    'adapter_eof',
    'canceled',
    'cancelled',
    'engine_overloaded',
    'error',
    'error_finish',
    'failed',
    'insufficient_system_resource',
    'internal_error',
    'interrupted',
    'modelunloaded',
    'network_error',
    'overloaded',
    'server_error',
    'timeout',
    'unexpected_state',
    'upstream_error',
    'upstream_stall_timeout',
    'user_cancel',
  ],
  /** Failed, but through no fault of the server: one prompt or one account can cause it every time. */
  unusable: [
    'malformed_function_call',
    'malformed_model_output',
    'malformed_response',
    'malformed_tool_use',
    'pup_limited_disabled',
    'unexpected_tool_call',
  ],
} as const;

export type FinishKind = keyof typeof FINISH_REASONS | 'other';

const KINDS = new Map<string, FinishKind>(
  Object.entries(FINISH_REASONS).flatMap(([kind, reasons]) => reasons.map((reason) => [reason, kind as FinishKind])),
);

const ENDS_IN_ERROR = /(?<!^no)[-_ ]error$/;

/**
 * A reason may come with a detail, as in `abort:cancelled` and `function_call_filter: MALFORMED_FUNCTION_CALL`, or
 * with the prefix of a protobuf enum.
 */
export function kindOfFinish(reason: string): FinishKind {
  const plain = KINDS.get(reason);
  if (plain) return plain;
  const [name = '', detail = ''] = reason
    .toLowerCase()
    .replace(/^finish_reason_/, '')
    .split(':', 2);
  const listed = KINDS.get(name.trim());
  if (listed) return listed;
  return KINDS.get(detail.trim()) === 'unusable' || ENDS_IN_ERROR.test(name) ? 'unusable' : 'other';
}

export function isFailure(kind: FinishKind): boolean {
  return kind === 'broken' || kind === 'unusable';
}
