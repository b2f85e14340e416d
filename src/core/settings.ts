import type { WireName } from './record.ts';
import type { Rule } from './rules.ts';

/**
 * A checked configuration, with every default filled in. Durations are milliseconds, and `off` is Infinity.
 * Workers get it by `structuredClone`, so it holds no functions and no classes of ours.
 */
export interface Settings {
  listen: Address;
  /** Absent when `admin: off`. */
  admin: Address | undefined;
  /** The text of the two PEM files. */
  tls: { cert: string; key: string } | undefined;
  workers: number;
  reusePort: boolean;
  heartbeat: number;
  commitAfter: number;
  /** Absent when `cut_notice: off`. */
  cutNotice: string | undefined;
  padJson: boolean;
  hold: HoldMode;
  holdFor: number;
  hedge: number;
  /** The keys in the file that win over `--rescue`. */
  overridesRescue?: readonly string[];
  /** Origins as browsers send them, or `*`. */
  cors: readonly string[];
  /** Addresses, each with or without a prefix length. */
  trustedProxies: readonly string[];
  log: { level: LogLevel; samples: boolean };
  timeouts: AttemptTimeouts & { queue: number; client: number; drain: number };
  retry: { attempts: number; maxWait: number; blank: boolean | 'always' };
  continue: { enabled: boolean; below: number; times: number; expectedTokens: number };
  resume: { grace: number; keep: number };
  /** `streams` is a count; the others are bytes. */
  limits: { body: number; event: number; repeat: number; streams: number; buffered: number };
  redis: string | undefined;
  upstreams: readonly Upstream[];
  /** Absent when no upstream has a secret and the file names no clients. */
  clients: readonly Client[] | 'open' | undefined;
}

export const HOLD_MODES = ['off', 'tools', 'all'] as const;
export type HoldMode = (typeof HOLD_MODES)[number];

export interface Address {
  host: string;
  port: number;
}

export type LogLevel = 'debug' | 'info' | 'warn' | 'error' | 'silent';

export interface AttemptTimeouts {
  connect: number;
  idle: number;
  stall: number;
  firstOutput: number;
  gap: number;
  finish: number;
}

export type ContinueForm = 'prompt' | 'prefill' | 'prefix' | 'partial' | 'continue_final_message';

export interface Upstream {
  name: string;
  /** Scheme, host and port. */
  origin: string;
  /** The URL's path with no trailing slash and no endpoint such as `/chat/completions`; may be empty. */
  basePath: string;
  /** The URL named an endpoint, so no version belongs between `basePath` and an endpoint. */
  pastedEndpoint?: boolean;
  /** The URL's own query without `?`, such as Azure's `api-version=…`; may be empty. */
  query: string;
  key: { secret: string } | 'passthrough' | 'none';
  /** Lower case. Absent means the header that the wire expects. */
  keyHeader: string | undefined;
  /** Lower-case names. */
  headers: Readonly<Record<string, string>>;
  /** What must never reach a client or a log: the key, and any header or query value that is a credential. */
  secrets: readonly string[];
  /** Globs. Absent means every model. */
  models: readonly string[] | undefined;
  /** Absent means every wire. */
  wires: readonly WireName[] | undefined;
  priority: number | undefined;
  weight: number;
  maxStreams?: number;
  /** From the client's name for a model to this upstream's. Either may be a glob. */
  rename: ReadonlyMap<string, string>;
  finishReason: 'required' | 'optional';
  askUsage: boolean | 'forward';
  stream: 'always' | 'never' | 'fallback' | 'force';
  continueWith: ContinueForm;
  /** It is sent WebSocket upgrades. */
  websocket: boolean;
  /** The global clocks with this upstream's own laid over them. */
  timeouts: AttemptTimeouts;
  /** Its own and then the top-level ones. The built-in rules follow them. */
  rules: readonly Rule[];
}

export interface Client {
  name: string;
  key: string;
  /** Globs. Absent means every model. */
  models: readonly string[] | undefined;
  /** Globs of the opaque paths that this client may reach under a secret. */
  paths: readonly string[];
  requestsPerMinute: number | undefined;
  maxStreams: number | undefined;
  hold: HoldMode | undefined;
}
