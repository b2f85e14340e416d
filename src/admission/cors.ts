import { gatewayError, type ApiError } from '../core/errors.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import type { Settings } from '../core/settings.ts';

export function isPreflight(method: string, headers: HeaderMap): boolean {
  return method === 'OPTIONS' && headers.origin !== undefined && headers['access-control-request-method'] !== undefined;
}

/** Adds the CORS headers for a request to those of its response, or refuses its origin. */
export function applyCors(
  { cors, clients }: Settings,
  method: string,
  headers: HeaderMap,
  own: HeaderMap,
): ApiError | undefined {
  if (cors.length > 0) own.vary = 'origin';
  const origin = headerValue(headers, 'origin');
  if (origin === undefined) return undefined;
  const preflight = isPreflight(method, headers);
  if (!cors.includes(origin) && !cors.includes('*')) {
    // A page can send a simple request with no preflight, and with `open` that would spend our secrets.
    if (!preflight && clients !== 'open') return undefined;
    return gatewayError('origin_not_allowed', 'this origin is not listed in the cors setting (--cors)');
  }
  own['access-control-allow-origin'] = origin;
  if (cors.includes(origin)) own['access-control-allow-credentials'] = 'true';
  if (preflight) {
    own['access-control-allow-methods'] = headers['access-control-request-method'];
    own['access-control-allow-headers'] = headers['access-control-request-headers'] ?? '';
    // Chrome asks for this before a public page may call an address on the user's own machine or network.
    if (headers['access-control-request-private-network']) own['access-control-allow-private-network'] = 'true';
    own['access-control-max-age'] = '7200';
  } else {
    own['access-control-expose-headers'] = '*';
  }
  return undefined;
}
