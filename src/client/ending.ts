// The gateway's readers need Node, so this module repeats their rules. A test holds the two in agreement.
// oxlint-disable-next-line no-restricted-imports -- that file imports nothing
import { isFailure, kindOfFinish } from '../wires/finish-reasons.ts';

export type WireName = 'chat' | 'responses' | 'messages' | 'gemini';

export interface Payload {
  type?: unknown;
  error?: { code?: unknown };
  response?: { status?: unknown; incomplete_details?: { reason?: unknown } | null };
  candidates?: ({ index?: unknown; finishReason?: unknown; content?: { parts?: unknown } } | null)[];
  promptFeedback?: { blockReason?: unknown };
}

/** What the events so far say of an answer's end. */
export class Ending {
  /** Nothing of the answer can follow. */
  hasEndMarker = false;
  /** An error that SDKs raise has come. After any other kind, the gateway's own is still to follow. */
  hasFailed = false;
  private readonly wire: WireName;
  private readonly choices: number;
  /** Whether each of Gemini's candidates has finished. */
  private readonly candidates = new Map<unknown, boolean>();
  private isBlocked = false;

  constructor(wire: WireName, choices = 1) {
    this.wire = wire;
    this.choices = choices;
  }

  /** Gemini's only sign of the end. Usage may still follow. */
  get hasFinished(): boolean {
    const { candidates } = this;
    return this.isBlocked || (candidates.size >= this.choices && [...candidates.values()].every(Boolean));
  }

  read(name: string | undefined, data: string, payload: Payload | undefined): void {
    // The gateway holds back a marker that comes early, until it has reported the cut.
    this.hasEndMarker ||= data.trim() === '[DONE]';
    if (!payload) return;
    const type = textOf(payload.type) ?? name ?? '';
    const hasError = carriesError(payload);
    switch (this.wire) {
      case 'chat':
        this.hasFailed ||= hasError;
        break;
      case 'responses':
        // On a tool's own events, an `error` ends that tool and not the answer.
        this.hasFailed ||= hasError && (type === 'response.error' || !type.startsWith('response.'));
        this.hasEndMarker ||=
          /^response\.(?:completed|done|incomplete)$/.test(type) &&
          payload.response?.status !== 'failed' &&
          !isFailure(kindOfFinish(textOf(payload.response?.incomplete_details?.reason) ?? ''));
        break;
      case 'messages':
        this.hasFailed ||= name === 'error';
        this.hasEndMarker ||= type === 'message_stop' && !hasError;
        break;
      case 'gemini':
        if (hasError) this.hasFailed ||= typeof payload.error?.code === 'number';
        else this.readCandidates(payload);
    }
  }

  private readCandidates({ candidates, promptFeedback }: Payload): void {
    this.isBlocked ||= textOf(promptFeedback?.blockReason) !== undefined;
    for (const candidate of Array.isArray(candidates) ? candidates : []) {
      if (!candidate) continue;
      const index = this.choices === 1 ? 0 : (candidate.index ?? 0);
      const kind = kindOfFinish(textOf(candidate.finishReason) ?? '');
      // The gateway's own error follows a finish that reports a failure.
      const finishes = kind !== 'none' && !isFailure(kind);
      // Some upstreams send more output after a finish, and then the answer needs another.
      const parts = candidate.content?.parts;
      const hasOutput = Array.isArray(parts) && hasContent(parts, 4);
      this.candidates.set(index, finishes || (!hasOutput && this.candidates.get(index) === true));
    }
  }
}

/** Some providers put an `error` that says nothing into healthy events. */
export function carriesError({ error }: Payload = {}): boolean {
  return Boolean(error) && hasContent(error, 4);
}

function hasContent(value: unknown, depth: number): boolean {
  if (value === null || value === '') return false;
  return typeof value !== 'object' || depth === 0 || Object.values(value).some((each) => hasContent(each, depth - 1));
}

function textOf(value: unknown): string | undefined {
  return typeof value === 'string' && value !== '' ? value : undefined;
}
