import type { StatedError } from '../core/failure.ts';
import { asObject, asText, type Json } from '../json/value.ts';
import { isFailure, kindOfFinish, type FinishKind } from './finish-reasons.ts';

export interface Finish {
  /** As the upstream wrote it. */
  reason: string;
  /** The reason that a relay had from its own upstream. */
  native?: string;
  kind: FinishKind;
  /** Present if the reason reports a failure, which SDKs would take for success. */
  error: StatedError | undefined;
}

/** Reads a wire's finish field. `native` is the reason that a relay had from its own upstream. */
export function readFinish(value: Json | undefined, native?: Json): Finish | undefined {
  // SGLang has sent an object.
  const reason = asText(value) ?? asText(asObject(value)?.type);
  if (reason === undefined) return undefined;
  const finish = finishFor(reason);
  if (finish.kind === 'none') return undefined;
  if (finish.error || typeof native !== 'string') return finish;
  const { kind, error } = finishFor(native);
  return error || kind === 'length' ? { reason, native, kind, error } : { ...finish, native };
}

/** The model ended its turn by itself, so its tool calls should be whole. */
export function isNormalStop(finish: Finish | undefined): boolean {
  return finish?.kind === 'stop' || finish?.kind === 'tool';
}

function finishFor(reason: string): Finish {
  const kind = kindOfFinish(reason);
  return { reason, kind, error: isFailure(kind) ? failedFinish(reason) : undefined };
}

export function failedFinish(finishReason: string): StatedError {
  const message = `the upstream ended the answer with finish_reason "${finishReason}"`;
  return { type: 'upstream_error', code: 'upstream_failed', message, status: 502, fields: undefined, finishReason };
}
