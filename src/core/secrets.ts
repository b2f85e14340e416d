/** Where SDKs put an API key. */
export const CREDENTIAL_HEADERS: readonly string[] = ['authorization', 'x-api-key', 'x-goog-api-key', 'api-key'];
export const CREDENTIAL_PARAMETERS: readonly string[] = ['key', 'api-key', 'api_key', 'access_token'];

/** A key as it is written in this header. */
export function credentialIn(header: string, key: string): string {
  return header === 'authorization' ? `Bearer ${key}` : key;
}

const REDACTED = '[redacted]';

/** A dummy key such as `x` is no secret, and hiding it would shred every message that has the letter. */
const SHORTEST_SECRET = 6;

/** An upstream's list is searched for in each of its response headers, so its spellings are worked out once. */
const spellingsOfList = new WeakMap<readonly string[], readonly string[]>();

/** Hides secrets in text that came from outside, since upstreams quote keys back in their errors. */
export function redact(text: string, secrets: readonly string[]): string {
  if (secrets.length === 0) return text;
  const spellings = spellingsOfList.getOrInsertComputed(secrets, () => secrets.flatMap(spellingsOf));
  let clean = text;
  for (const spelling of spellings) if (clean.includes(spelling)) clean = clean.replaceAll(spelling, REDACTED);
  return clean;
}

/** Whether `redact` would change the parts once they were joined. Each but the last is longer than any secret. */
export function quotesSecret(parts: readonly string[], secrets: readonly string[]): boolean {
  if (secrets.length === 0) return false;
  const longest = Math.max(0, ...secrets.flatMap(spellingsOf).map(({ length }) => length));
  const seams = parts.slice(1).map((part, index) => (parts[index]?.slice(-longest) ?? '') + part.slice(0, longest));
  return longest > 0 && [...parts, ...seams].some((text) => redact(text, secrets) !== text);
}

/** A key as it is, in a URL, and in the JSON of encoders that escape more than they must. */
function spellingsOf(secret: string): string[] {
  if (secret.length < SHORTEST_SECRET) return [];
  const inUrl = encodeURIComponent(secret);
  const inJson = JSON.stringify(secret).slice(1, -1);
  return [
    ...new Set([
      secret,
      inUrl,
      inUrl.replace(/%../g, (escape) => escape.toLowerCase()),
      inJson,
      inJson.replaceAll('/', '\\/'), // PHP
      inJson.replaceAll('=', '\\u003d'), // Gson
      inJson.replaceAll('+', '\\u002B'), // .NET
    ]),
  ];
}
