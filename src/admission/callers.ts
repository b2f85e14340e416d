import { hash } from 'node:crypto';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { CREDENTIAL_HEADERS, CREDENTIAL_PARAMETERS } from '../core/secrets.ts';
import type { Client, Settings } from '../core/settings.ts';

/** Who is asking. */
export interface Caller {
  /** Absent where there is no `clients` list. */
  client: Client | undefined;
  /** Every credential that the request carries, the gateway's own key first. */
  credentials: readonly string[];
  /** No key of ours stands where an upstream's would, so the caller's credential can be passed through. */
  mayPassThrough: boolean;
}

export class Callers {
  /** Keys are found by digest, so the time that a look-up takes tells nothing about any key. */
  private readonly byDigest: ReadonlyMap<string, Client> | undefined;

  constructor(clients: Settings['clients']) {
    this.byDigest =
      typeof clients === 'object' ? new Map(clients.map((client) => [digest(client.key), client])) : undefined;
  }

  /** Gives nothing if there is a `clients` list and the request has no key from it. */
  identify(headers: HeaderMap, query: string): Caller | undefined {
    const ours = headerValue(headers, 'x-streamward-key');
    const usual = usualCredentials(headers, query);
    const credentials = ours === undefined ? usual : [ours, ...usual];
    const { byDigest } = this;
    if (!byDigest) return { client: undefined, credentials, mayPassThrough: true };

    const inUsualPlace = usual.map((key) => byDigest.get(digest(key))).find((client) => client !== undefined);
    const client = ours === undefined ? inUsualPlace : byDigest.get(digest(ours));
    return client && { client, credentials, mayPassThrough: inUsualPlace === undefined };
  }
}

function usualCredentials(headers: HeaderMap, query: string): string[] {
  const found: string[] = [];
  for (const name of CREDENTIAL_HEADERS) {
    const value = headerValue(headers, name);
    if (value) found.push(value.replace(/^bearer +/i, ''));
  }
  if (query === '') return found;
  const parameters = new URLSearchParams(query);
  return [...found, ...CREDENTIAL_PARAMETERS.flatMap((name) => parameters.getAll(name))];
}

function digest(key: string): string {
  return hash('sha256', key, 'base64');
}
