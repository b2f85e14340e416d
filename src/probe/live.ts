// What `check --live` asks each upstream. Neither request holds a conversation, so no model runs.
import { judgeErrorResponse } from '../attempt/judge.ts';
import { decodeUtf8 } from '../core/bytes.ts';
import type { WholeResponse } from '../core/failure.ts';
import { headerValue } from '../core/http.ts';
import { redact } from '../core/secrets.ts';
import type { Upstream } from '../core/settings.ts';
import { parseJson } from '../json/value.ts';
import { speaks } from '../routing/order.ts';
import { paysWithOurSecret } from '../upstream/headers.ts';
import type { Transport } from '../upstream/transport.ts';
import { askWhole } from '../upstream/whole-response.ts';
import { WIRES } from '../wires/index.ts';
import { listRequest, readModelList } from '../wires/model-list.ts';
import { renamedFor } from '../wires/rename.ts';
import { requestWithoutTurns, type SampledWire } from './samples.ts';

const DEADLINE_MS = 15_000;
const WIRES_TO_TRY: readonly SampledWire[] = ['chat', 'messages', 'gemini', 'responses'];
/** The reasons, from the table of rules, for which no request under this key would be served. */
const KEY_FAULTS = new Set(['key_refused', 'key_disabled', 'no_credit', 'quota_used']);

export interface LiveResult {
  /** `unsure`: it answers, but nothing shows that it will serve a request. */
  status: 'ok' | 'unsure' | 'fail';
  evidence: string;
}

/** Tries each wire that the upstream may speak, until one works: each has its own paths and key header. */
export async function tryUpstream(upstream: Upstream, transport: Transport): Promise<LiveResult> {
  const spoken = WIRES_TO_TRY.filter((wire) => speaks(upstream, wire));
  const results = await Promise.all(
    (spoken.length > 0 ? spoken : WIRES_TO_TRY).map((wire) => tryWire(upstream, wire, transport)),
  );
  const found = results.filter((result) => result !== undefined);
  const { status, evidence } = found.find((result) => result.status === 'ok') ??
    found.find((result) => result.status === 'fail') ??
    found[0] ?? { status: 'fail', evidence: 'no API was found at this URL; check its path, which often ends in /v1' };
  return { status, evidence: redact(evidence, upstream.secrets) };
}

/** Undefined if this wire's paths are not there. */
async function tryWire(upstream: Upstream, wire: SampledWire, transport: Transport): Promise<LiveResult | undefined> {
  const shared = { upstream, dialect: WIRES[wire], deadlineMs: DEADLINE_MS };
  const list = await askWhole(transport, { ...shared, ...listRequest(WIRES[wire]) });
  if (typeof list === 'string') return { status: 'fail', evidence: `cannot be reached: ${list}` };
  const listed = list.status === 200 ? readModelList(parseJson(decodeUtf8(list.body))) : undefined;
  const named = (upstream.models ?? [])
    .filter((glob) => !glob.includes('*'))
    .map((name) => renamedFor(upstream, name) ?? name);

  // Some providers list their models to anyone, and some keys may call a model but not list them.
  const sample = requestWithoutTurns(wire, named[0] ?? listed?.keys().next().value ?? 'streamward-probe');
  const [path = '', query = ''] = sample.path.split('?');
  const call = await askWhole(transport, {
    ...shared,
    path,
    query,
    headers: sample.headers,
    body: JSON.stringify(sample.body),
  });
  if (typeof call === 'string') return { status: 'fail', evidence: `a call got no answer: ${call}` };
  const result = judgeCall(upstream, call, listed !== undefined);
  if (result?.status !== 'ok' || !listed) return result;
  const missing = named.filter((name) => !listed.has(name));
  const note = missing.length > 0 ? `, but not ${missing.join(', ')}` : '';
  return {
    status: missing.length > 0 ? 'unsure' : 'ok',
    evidence: `${result.evidence}; models listed: ${listed.size}${note}`,
  };
}

/** A working API refuses the call for its lack of a conversation, which it reads only after it has taken the key. */
function judgeCall(upstream: Upstream, response: WholeResponse, listsModels: boolean): LiveResult | undefined {
  const { status, headers, body } = response;
  if (status >= 300 && status < 400) {
    return { status: 'fail', evidence: `HTTP ${status} to ${headerValue(headers, 'location')?.split('?')[0]}` };
  }
  const failure = judgeErrorResponse({ upstream, status, headers, body: { kind: 'error' } }, body);
  const fromApi = failure.bodyStart === undefined;
  const said = `HTTP ${status}${fromApi ? `: ${failure.stated?.message}` : ''}`;
  const refusesKey = status === 401 || (status === 403 && fromApi) || KEY_FAULTS.has(failure.reason);
  if (refusesKey && upstream.key === 'passthrough' && !paysWithOurSecret(upstream)) {
    return { status: 'ok', evidence: 'it answers; each client brings its own key' };
  }
  if (refusesKey)
    return {
      status: 'fail',
      evidence: `${upstream.key === 'none' ? 'it needs a key' : 'it refuses the key'} (${said})`,
    };
  if (status === 403) return { status: 'fail', evidence: `a firewall or a login page refuses the call (${said})` };
  if (status === 404 || status === 405 || (status < 500 && !fromApi)) {
    return listsModels ? { status: 'unsure', evidence: `it lists its models, but a call gets ${said}` } : undefined;
  }
  if (status === 429 || (status >= 500 && !listsModels)) return { status: fromApi ? 'unsure' : 'fail', evidence: said };
  return { status: 'ok', evidence: paysWithOurSecret(upstream) ? 'it takes the key' : 'it answers' };
}
