// Applies the rules: what follows an error that an upstream stated, and which answers are errors after all.
import type { Failure, StatedError } from '../core/failure.ts';
import { ruleFor, USUAL_REST, type Rule, type Symptoms } from '../core/rules.ts';
import type { Upstream } from '../core/settings.ts';
import { BUILT_IN_RULES } from '../wires/built-in-rules.ts';
import { failedFinish } from '../wires/finishes.ts';
import { stateError } from '../wires/stated-error.ts';
import { waitInWords } from '../wires/waits.ts';
import type { AnswerSummary } from '../wires/wire.ts';

/** A refused key will be refused again. After a 504 or 524 the origin may still be working, and billing. */
const NOT_ASKED_AGAIN = new Set([401, 402, 504, 524]);

/** What an HTTP error tells besides its JSON. */
export interface ErrorResponse {
  retryAfterMs: number | undefined;
  /** The start of a body that is not the API's JSON. */
  page: string | undefined;
}

/** The failure behind an HTTP error or, with no `response`, behind an error inside a 200. */
export function statedFailure(upstream: Upstream, stated: StatedError, response?: ErrorResponse): Failure {
  const { status, type, code, message, fields, finishReason, text, otherCodes = [] } = stated;
  const isPage = response?.page !== undefined;
  const symptoms: Symptoms = {
    statuses: response ? [status] : stated.namesNoStatus || finishReason ? [200] : [200, status],
    // A page states no code; the one in `stated` is ours.
    codes: isPage ? otherCodes : [code ?? [], type ?? [], otherCodes].flat(),
    message: response?.page ?? message,
    finishReason,
    text,
    ourKey: upstream.key !== 'passthrough',
    isPage,
  };
  const written = ruleFor(upstream.rules, symptoms);
  const rule = written ?? ruleFor(BUILT_IN_RULES, symptoms);
  // Where we choose the status, a 5xx would have SDKs send a hopeless request again.
  const isHopeless = !response && !written && rule?.action === 'pass' && status >= 500;
  // Other errors may quote a prompt, whose words must not open a breaker.
  const isAboutQuota = status === 429 || rule?.action === 'rest';
  const retryAfterMs = response?.retryAfterMs ?? stated.waitMs ?? (isAboutQuota ? waitInWords(message) : undefined);
  return {
    cause: response ? 'status' : 'error_event',
    reason: rule?.name ?? (finishReason ? 'failed_finish' : 'unknown_error'),
    outcome: 'upstream_error',
    ...consequences(rule, status, symptoms, retryAfterMs),
    error: {
      status: isHopeless ? 400 : status,
      type,
      code: code ?? type ?? 'upstream_failed',
      message,
      fields,
      retryAfterMs,
    },
    stated,
  };
}

/** One client's key, rate limit or prompt must never change health for the others. */
function consequences(
  rule: Rule | undefined,
  status: number,
  { ourKey = false }: Symptoms,
  wait: number | undefined,
): Pick<Failure, 'retry' | 'blamed' | 'restFor'> {
  switch (rule?.action) {
    case undefined:
      return { retry: 'anywhere', blamed: false };
    case 'pass':
      return { retry: 'never', blamed: false };
    case 'failover':
      return { retry: 'elsewhere', blamed: false };
    case 'retry':
      return { retry: NOT_ASKED_AGAIN.has(status) ? 'elsewhere' : 'anywhere', blamed: ourKey || status !== 429 };
    case 'rest':
      return { retry: 'elsewhere', blamed: ourKey, restFor: wait ?? rule.restFor ?? USUAL_REST };
  }
}

/** The error that a rule makes of an answer with this finish. */
export function errorInFinish(
  rules: readonly Rule[],
  answer: Pick<AnswerSummary, 'finishReason' | 'nativeFinishReason'>,
): StatedError | undefined {
  const failed = [answer.finishReason, answer.nativeFinishReason].find((finishReason) =>
    fails(rules, { finishReason }),
  );
  return failed === undefined ? undefined : failedFinish(failed);
}

/** The error that a rule makes of an answer that begins so. */
export function errorInText(rules: readonly Rule[], start: string): StatedError | undefined {
  const text = start.trimStart();
  return fails(rules, { text }) ? { ...stateError(text), text } : undefined;
}

/** Whether more text could make this the start of an answer that a rule names. */
export function mayBecomeError(rules: readonly Rule[], start: string): boolean {
  const begun = start.trimStart();
  return rules.some(({ text }) => text !== undefined && text.length > begun.length && text.startsWith(begun));
}

function fails(rules: readonly Rule[], symptoms: Symptoms): boolean {
  return rules.length > 0 && (ruleFor(rules, symptoms)?.action ?? 'pass') !== 'pass';
}
