/**
 * The probe streams, which the gateway sends and the doctor checks.
 * In a request the header names a stream. In the response it tells the gateway's heartbeat settings.
 */
export const PROBE_HEADER = 'x-streamward-probe';

/**
 * `steady` sends tokens all the while. `pause` stops in mid-answer, `think` before the first token, and `silent`
 * in mid-answer with no heartbeats. `wide` is one long event of multi-byte text, which takes no time.
 */
const KINDS = ['steady', 'pause', 'think', 'silent', 'wide'] as const;

export interface Probe {
  kind: (typeof KINDS)[number];
  ms: number;
}

export const LONGEST_PROBE_MS = 600_000;
export const PROBE_SYNTAX = `${KINDS.join(', ')} or 1, then optionally = and up to ${LONGEST_PROBE_MS / 1000} seconds`;

export function readProbe(value: string): Probe | undefined {
  const [, name, seconds = '0'] = /^(\w*)(?:=(\d{1,3}(?:\.\d{1,3})?)s?)?$/.exec(value) ?? [];
  const kind = name === '' || name === '1' || name === 'true' ? 'steady' : KINDS.find((known) => known === name);
  const ms = Math.round(Number(seconds) * 1000);
  return kind && ms <= LONGEST_PROBE_MS ? { kind, ms } : undefined;
}

export function writeProbe({ kind, ms }: Probe): string {
  return `${kind}=${ms / 1000}`;
}

/** Milliseconds; `off` is Infinity. */
export interface HeartbeatSettings {
  heartbeat: number;
  commitAfter: number;
}

export function writeHeartbeats({ heartbeat, commitAfter }: HeartbeatSettings): string {
  const seconds = (ms: number) => (ms === Infinity ? 'off' : ms / 1000);
  return `heartbeat=${seconds(heartbeat)}, commit_after=${seconds(commitAfter)}`;
}

export function readHeartbeats(value: string | undefined): HeartbeatSettings | undefined {
  const [, heartbeat, commitAfter] = /^heartbeat=(off|[\d.]+), commit_after=(off|[\d.]+)$/.exec(value ?? '') ?? [];
  if (heartbeat === undefined || commitAfter === undefined) return undefined;
  const ms = (seconds: string) => (seconds === 'off' ? Infinity : Number(seconds) * 1000);
  return { heartbeat: ms(heartbeat), commitAfter: ms(commitAfter) };
}

/** A piece of a probe's text, and the wait before it. */
export interface Token {
  waitMs: number;
  text: string;
}

/** A steady stream opens with these tokens, by whose arrival buffering is judged. */
export const OPENING = { tokens: 10, gapMs: 150 };
const STEADY = { gapMs: 500, mostTokens: 200 };

/** Longer than a read from a socket, so a hop that decodes each read by itself is sure to split a character. */
const WIDE_TEXT = '流式传输测试🌊é '.repeat(4096);

export function tokensOf({ kind, ms }: Probe): Token[] {
  if (kind === 'wide') return [{ waitMs: 0, text: WIDE_TEXT }];
  let waits = kind === 'think' ? [ms, 0] : [0, ms];
  if (kind === 'steady') {
    // It outlasts the paused streams, so that any limit on duration which cuts them cuts it too.
    const rest = Math.max(0, ms - (OPENING.tokens - 2) * OPENING.gapMs);
    const gap = Math.max(STEADY.gapMs, rest / STEADY.mostTokens);
    waits = Array.from({ length: OPENING.tokens + Math.ceil(rest / gap) }, (_, at) =>
      at === 0 ? 0 : at < OPENING.tokens ? OPENING.gapMs : gap,
    );
  }
  return waits.map((waitMs, at) => ({ waitMs, text: `${at + 1} ` }));
}

export function textOfProbe(probe: Probe): string {
  return tokensOf(probe)
    .map((token) => token.text)
    .join('');
}
