// What a client sends on a Responses connection, and the checks that each message must pass.
import { eligibleUpstreams } from '../admission/access.ts';
import { sizeRefusal } from '../admission/body.ts';
import type { Caller } from '../admission/callers.ts';
import type { Services } from '../admission/services.ts';
import { gatewayError, overloaded, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import { Account } from '../core/ledger.ts';
import type { Upstream } from '../core/settings.ts';
import { attachBody, identify, type Call } from '../wires/call.ts';
import { modelRefusal } from './models.ts';
import { TEXT } from './peer.ts';
import { useHttp } from './request.ts';

/** These start no response, so they do not count against `requests_per_minute`. */
const FREE_TYPES = /^(?:content_part_buffer\.|response\.(?:cancel|inject|interrupt|processed)$)/;

export interface ClientMessage {
  /** A `turn` is an exchange. A `counted` message, such as `response.steer`, may make the upstream start a response. */
  kind: 'turn' | 'counted' | 'free';
  type: string | undefined;
  /** Its `stream_id`. The turns of one lane run one after another. */
  lane: string | undefined;
  call: Call;
  size: number;
  account: Account;
  arrivedAt: number;
  /** Set once it has been checked. */
  admission?: TurnAdmission | ApiError;
}

export interface TurnAdmission {
  caller: Caller;
  lease: { release(): void } | undefined;
}

/** What a connection keeps of its upgrade, so that each turn is checked against the settings of its own time. */
export interface Upgrade {
  path: string;
  query: string;
  /** Only those that hold credentials. */
  headers: HeaderMap;
}

/** The call that the same request would be over HTTP. */
export function turnCall(path: string): Call {
  return Object.assign(identify({ method: 'POST', path, query: '' }, {}), { stream: true, repeatable: false });
}

export function readMessage(opcode: number, data: Buffer, path: string, { ledger }: Services): ClientMessage {
  const call = turnCall(path);
  const account = new Account(ledger);
  let refusal = sizeRefusal(data.length, { maxBytes: Infinity, ledger, account }) ?? attachBody(call, [data]);
  account.hold(data.length);
  const { body } = call;
  const keys = body?.keys().map((key) => key.toLowerCase()) ?? [];
  const type = body?.text('type');
  // An upstream must not be able to find a request in a message where we found none.
  if (opcode !== TEXT || type === undefined || keys.indexOf('type') !== keys.lastIndexOf('type')) {
    refusal ??= gatewayError('bad_request', 'a message must be text, and a JSON object with one "type"');
  }
  const isTurn = refusal !== undefined || type === 'response.create' || keys.includes('model');
  // A warm-up has no output to wait for, so its finish is not a blank answer.
  const background = call.background || body?.setting('generate') === false;
  return {
    kind: isTurn ? 'turn' : FREE_TYPES.test(type ?? '') ? 'free' : 'counted',
    type,
    lane: body?.text('stream_id'),
    call: Object.assign(call, { stream: true, repeatable: false, background }),
    size: data.length,
    account,
    arrivedAt: performance.now(),
    admission: refusal,
  };
}

export async function admitMessage(
  { kind, call }: ClientMessage,
  upgrade: Upgrade,
  upstream: Upstream,
  { setup, store, traffic }: Services,
): Promise<TurnAdmission | ApiError> {
  const caller = setup.callers.identify(upgrade.headers, upgrade.query);
  if (!caller) return gatewayError('invalid_api_key', 'the key of this connection is no longer known');
  if (kind === 'turn') {
    const eligible = eligibleUpstreams(setup.upstreams, call, caller);
    if (!Array.isArray(eligible)) return eligible;
    if (!eligible.some(({ name }) => name === upstream.name)) {
      return useHttp("this connection's upstream does not serve that model");
    }
    if (traffic.relays.size >= setup.settings.limits.streams) return overloaded('limits.streams');
  }
  const allowed = caller.client?.models;
  const refusal = allowed && modelRefusal(allowed, call.bytes ?? [], call.body);
  if (refusal) return refusal;
  const lease = caller.client && kind !== 'free' ? await store.admit(caller.client, kind === 'turn') : undefined;
  return lease && 'refusal' in lease ? lease.refusal : { caller, lease };
}
