import type { Outgoing } from '../attempt/outgoing.ts';
import { asByteString } from '../core/bytes.ts';
import type { WholeResponse } from '../core/failure.ts';
import type { Account } from '../core/ledger.ts';
import type { Incoming, Transport } from './transport.ts';

const MAX_BYTES = 8 * 1024 * 1024;

export interface OwnRequest
  extends Pick<Incoming, 'headers' | 'dialect'>, Pick<Outgoing, 'upstream' | 'path' | 'query'> {
  /** With one, it is a POST. */
  body?: string;
  deadlineMs: number;
  account?: Account;
}

/** Sends a request of the gateway's own, outside any exchange. Gives the whole response, or says why none came. */
export function askWhole(transport: Transport, request: OwnRequest): Promise<WholeResponse | string> {
  const { upstream, path, query, headers, dialect, body, account } = request;
  const bytes = body === undefined ? undefined : [Buffer.from(body)];
  const response: WholeResponse = { status: 0, headers: {}, body: '' };
  return new Promise((resolve) => {
    const settle = (result: WholeResponse | string): void => {
      account?.hold(0);
      clearTimeout(timer);
      attempt.cancel();
      resolve(result);
    };
    const timer = setTimeout(settle, request.deadlineMs, 'no whole response in time');
    const attempt = transport.send(
      { method: bytes ? 'POST' : 'GET', headers, dialect, readsAnswer: true, upload: undefined },
      { upstream, fresh: true, path, query, bytes, hideUsage: false },
      {
        connected() {},
        head: (status, received) => Object.assign(response, { status, headers: received }),
        data(chunk) {
          const size = (response.body += asByteString(chunk)).length;
          if (size > MAX_BYTES || account?.hold(size) === false) settle('the response is too large');
        },
        bodyEnded: () => settle(response),
        failed: (_cause, detail) => settle(detail),
      },
    );
  });
}
