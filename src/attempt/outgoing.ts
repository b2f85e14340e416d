import type { Upstream } from '../core/settings.ts';
import type { JsonBody } from '../json/body.ts';
import { asCount } from '../json/value.ts';
import type { Call } from '../wires/call.ts';
import { renameInPath } from '../wires/paths.ts';
import { renamedFor, renameInBody } from '../wires/rename.ts';

/** What one attempt sends, apart from headers. */
export interface Outgoing {
  upstream: Upstream;
  /** Use a connection of its own, not a pooled one. */
  fresh: boolean;
  /** In the client's terms; the upstream's base URL is not applied yet. */
  path: string;
  query: string;
  /** Absent where the client's upload is streamed through, or there is none. */
  bytes: readonly Buffer[] | undefined;
  /** The client's body was compressed, and these bytes are not. */
  decoded?: boolean;
  /** We asked for usage, and the client must not see the extra chunk. */
  hideUsage: boolean;
  /** Present if we asked for a stream and the client did not, so that its events must be folded into JSON. */
  folding?: { choices: number };
}

export interface OutgoingOptions {
  upstream: Upstream;
  fresh: boolean;
  /** The call's own body, or a continuation's. */
  body: JsonBody | undefined;
  withoutStreaming: boolean;
}

/** The client's bytes, changed only where this upstream's settings demand it. */
export function outgoingFor(call: Call, options: OutgoingOptions): Outgoing {
  const { upstream, fresh } = options;
  let { path, query } = call;
  let { body } = options;
  let hideUsage = false;
  let folding: Outgoing['folding'];

  const renamed = renamedFor(upstream, call.model);
  if (renamed !== undefined) {
    if (call.modelInPath) path = renameInPath(path, renamed);
    body &&= renameInBody(call, body, renamed);
  }

  const requests = call.kind === 'generate' ? call.wire.generation?.requests : undefined;
  if (requests && body && !call.stream) {
    // A background call returns at once, and the best of several completions can't be streamed.
    if (upstream.stream === 'force' && !call.background && (asCount(body.setting('best_of')) ?? 1) <= 1) {
      folding = { choices: requests.choices?.(body) ?? 1 };
      ({ path, query, body } = requests.withStreaming({ path, query, body: requests.askingUsage?.(body) ?? body }));
    }
  } else if (requests && body && options.withoutStreaming) {
    ({ path, query, body } = requests.withoutStreaming({ path, query, body }));
  } else if (requests && body && upstream.askUsage) {
    const asking = requests.askingUsage?.(body);
    hideUsage = asking !== undefined && upstream.askUsage !== 'forward';
    body = asking ?? body;
  }
  const edited = body?.isEdited ? body.chunks : undefined;
  const decoded = call.compressed && edited !== undefined;
  return { upstream, fresh, path, query, bytes: edited ?? call.bytes, decoded, hideUsage, folding };
}
