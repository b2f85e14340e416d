/** HTTP headers under lower-case names. */
export type HeaderMap = Record<string, string | string[] | undefined>;

export function headerValue(headers: HeaderMap, name: string): string | undefined {
  const value = headers[name];
  return Array.isArray(value) ? value[0] : value;
}

export function isLabelledSse(headers: HeaderMap): boolean {
  return /^text\/event-stream/i.test(headerValue(headers, 'content-type') ?? '');
}

/** The wait that a response asks for, in milliseconds. A date is measured from the response's own `date`. */
export function retryAfterOf(headers: HeaderMap): number | undefined {
  const value = headerValue(headers, 'retry-after') ?? '';
  return [
    Number.parseFloat(headerValue(headers, 'retry-after-ms') ?? ''),
    value === '' ? NaN : Number(value) * 1000,
    Date.parse(value) - Date.parse(headerValue(headers, 'date') ?? ''),
  ].find((wait) => wait >= 0);
}

/** Most servers read a doubled slash as one. A client makes it from a base URL that ends in a slash. */
export function mergeSlashes(path: string): string {
  return path.replace(/\/{2,}/g, '/');
}

/** Drops the named parameters from a query and leaves the rest exactly as they were written. */
export function withoutParameters(query: string, names: readonly string[]): string {
  if (query === '') return query;
  const isDropped = (pair: string): boolean => {
    const [name = ''] = new URLSearchParams(pair).keys();
    return names.includes(name);
  };
  return query
    .split('&')
    .filter((pair) => !isDropped(pair))
    .join('&');
}

/** Of a request or a response. Tokens that list a user's groups outgrow Node's 16 KiB. */
export const MAX_HEADER_BYTES = 64 * 1024;
