import { CONTINUE_MODES, type ContinueMode } from '../continue/continuation.ts';
import { parseDuration } from '../core/duration.ts';
import { gatewayError, type ApiError } from '../core/errors.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { HOLD_MODES, type HoldMode } from '../core/settings.ts';
import { quirksOf, type Quirks } from '../wires/clients.ts';

/** What one request's headers ask of its exchange. */
export interface Preferences {
  quirks: Quirks;
  idleTimeout: number;
  expectedTokens: number | undefined;
  continue: ContinueMode | undefined;
  hold: HoldMode | undefined;
}

export function preferencesOf(headers: HeaderMap): Preferences | { refusal: ApiError } {
  const idle = headerValue(headers, 'x-streamward-idle-timeout');
  const idleTimeout = idle === undefined ? Infinity : parseDuration(idle, 's');
  if (!(idleTimeout > 0)) return refuse('x-streamward-idle-timeout must be a duration such as 90s');

  const expected = headerValue(headers, 'x-streamward-expected-tokens');
  if (expected !== undefined && !/^[1-9]\d{0,8}$/.test(expected)) {
    return refuse('x-streamward-expected-tokens must be a whole number above zero');
  }

  const asked = headerValue(headers, 'x-streamward-continue')?.toLowerCase();
  const mode = CONTINUE_MODES.find((known) => known === asked);
  if (mode !== asked) return refuse(`x-streamward-continue must be one of ${CONTINUE_MODES.join(', ')}`);

  const held = headerValue(headers, 'x-streamward-hold')?.toLowerCase();
  const hold = HOLD_MODES.find((known) => known === held);
  if (hold !== held) return refuse(`x-streamward-hold must be one of ${HOLD_MODES.join(', ')}`);

  const expectedTokens = expected === undefined ? undefined : Number(expected);
  return { quirks: quirksOf(headers), idleTimeout, expectedTokens, continue: mode, hold };
}

function refuse(detail: string): { refusal: ApiError } {
  return { refusal: gatewayError('bad_request', detail) };
}
