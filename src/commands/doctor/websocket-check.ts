import { requestWithoutTurns } from '../../probe/samples.ts';
import { addressed } from '../../probe/trace.ts';
import { sendProbe, type ProbeResult } from '../../websocket/probe.ts';
import { fail, pass, type Finding } from './findings.ts';
import type { Target } from './options.ts';

/** Most apps need no WebSocket, so a path without one fails only if it is `required`. */
export async function checkWebSocket(target: Target, required: boolean): Promise<Finding> {
  const { url, headers } = addressed(target, requestWithoutTurns('responses', 'streamward-probe', target.key));
  const finding = judge(await sendProbe(url, headers));
  return finding.status === 'fail' && !required ? { status: 'info', evidence: finding.evidence } : finding;
}

function judge({ status, isWhole, refusal }: ProbeResult): Finding {
  if (status !== 101) return fail('no_upgrade', `the upgrade got ${status ? `HTTP ${status}` : 'no response'}`);
  if (!isWhole) return fail('no_upgrade', 'the upgrade passed, but its messages did not come back unchanged');
  if (refusal) return fail('websocket_refused', `the path carries it, but the gateway would answer ${refusal}`);
  return pass('text and binary messages came back unchanged');
}
