import { createHmac, hash } from 'node:crypto';
import { CREDENTIAL_PARAMETERS } from '../core/credentials.ts';
import { withoutParameters } from '../core/query.ts';
import type { Call } from '../wires/call.ts';

/** A caller's id, and what is derived from it. Nothing derived leads back to the id or to a credential. */
export class StreamNames {
  readonly key: string;
  private readonly secret: Buffer;

  /** Which header a credential came in makes no difference. */
  constructor(id: string, credentials: readonly string[]) {
    this.secret = hash('sha256', JSON.stringify([id, ...new Set(credentials.toSorted())]), 'buffer');
    this.key = this.digest(['key']);
  }

  /** The generation is random and never leaves the store, so a ticket can't be used to guess at a weak key. */
  ticket(generation: string): string {
    return this.digest(['ticket:', generation]).slice(0, 22);
  }

  fingerprint({ path, query, bytes = [] }: Call): string {
    return this.digest([`request:${path}?${withoutParameters(query, CREDENTIAL_PARAMETERS)}\n`, ...bytes]);
  }

  private digest(parts: readonly (string | Buffer)[]): string {
    const hmac = createHmac('sha256', this.secret);
    for (const part of parts) hmac.update(part);
    return hmac.digest('base64url');
  }
}

export function ticketKey(id: string, ticket: string): string {
  return createHmac('sha256', id).update(ticket).digest('base64url');
}
