import type { Call } from '../wires/call.ts';
import { endsInToolResult } from '../wires/tools.ts';
import type { Usage } from '../wires/usage.ts';

/** Whether a blank answer is what the model said, and so is paid for. A relay that failed counts no tokens. */
export function isModelsOwn({ wire, body }: Call, usage: Usage | undefined): boolean {
  if (usage?.inputTokens) return true;
  return body !== undefined && endsInToolResult(body, wire.generation?.requests.turnsKey ?? '');
}
