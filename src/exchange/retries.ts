import type { Attempt } from '../attempt/attempt.ts';
import type { Whole } from '../attempt/judge.ts';
import { foundFailure, type Failure } from '../core/failure.ts';
import type { NextAttempt } from '../routing/route.ts';
import type { Call } from '../wires/call.ts';
import { endsInToolResult } from '../wires/tools.ts';
import type { Usage } from '../wires/usage.ts';
import type { ExchangePlan } from './contract.ts';

export const blankFailure = (): Failure => foundFailure('blank', 'the model stopped with no output');

/** While the client has had no output: which attempt replaces a failed one, and what the client is told if none does. */
export class Retries {
  private readonly plan: ExchangePlan;
  private firstFailure: Failure | undefined;
  private retriedBlank = false;

  constructor(plan: ExchangePlan) {
    this.plan = plan;
  }

  afterFailure({ upstream, isOpen, answer, clocks }: Attempt, failure: Failure, now: number): NextAttempt | undefined {
    const { route } = this.plan;
    if (answer?.hasOutsideEffect) return undefined;
    const next = isOpen ? route.repeat(upstream, failure, now) : route.retry(upstream, failure, now, !clocks.connected);
    if (next) this.noteReplaced(failure);
    return next;
  }

  /** Gives nothing if the blank answer is to stand. */
  afterBlank({ upstream, answer }: Attempt, { held }: Whole, now: number): NextAttempt | undefined {
    const { call, settings, route } = this.plan;
    if (this.retriedBlank || !settings.retry.blank) return undefined;
    if (settings.retry.blank !== 'always' && isModelsOwn(call, held?.summary ?? answer?.reader)) return undefined;
    const next = route.retry(upstream, blankFailure(), now);
    this.retriedBlank = next !== undefined;
    return next;
  }

  noteReplaced(failure: Failure): void {
    if (failure.cause !== 'stale_connection') this.firstFailure ??= failure;
  }

  /** A backup's refusal is about the backup. What the client needs to hear is why its request went there. */
  failureToTell(attempt: Attempt | undefined, last: Failure): Failure {
    const { record, route } = this.plan;
    const first = record.attempts[0]?.upstream ?? null;
    const refused = (last.stated && last.retry !== 'anywhere') || (attempt && route.wasLastResort(attempt.upstream));
    if (!refused || !this.firstFailure || first === record.upstream) return last;
    record.upstream = first;
    return this.firstFailure;
  }
}

/** Whether a blank answer is what the model said, and so is paid for. A relay that failed counts no tokens. */
function isModelsOwn({ wire, body }: Call, usage: Usage | undefined): boolean {
  if (usage?.inputTokens) return true;
  return body !== undefined && endsInToolResult(body, wire.generation?.requests.turnsKey ?? '');
}
