import { gatewayError, type ApiError } from '../core/errors.ts';
import type { WireName } from '../core/record.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { JsonBody } from '../json/body.ts';
import type { Call } from '../wires/call.ts';
import { offersTools } from '../wires/tools.ts';
import type { Wire } from '../wires/wire.ts';
import { chatContinuing } from './chat.ts';
import { splitLast, type Continuing } from './extend.ts';
import { geminiContinuing } from './gemini.ts';
import { Joiner } from './joiner.ts';
import { messagesContinuing } from './messages.ts';
import type { Expectation, Progress } from './progress.ts';
import { responsesContinuing } from './responses.ts';
import { Seam } from './seam.ts';
import type { Transcript } from './transcript.ts';

const BY_WIRE: Readonly<Partial<Record<WireName, Continuing>>> = {
  chat: chatContinuing,
  responses: responsesContinuing,
  messages: messagesContinuing,
  gemini: geminiContinuing,
};

export const CONTINUE_MODES = ['always', 'never', 'from-last'] as const;
export type ContinueMode = (typeof CONTINUE_MODES)[number];

/** An exchange's leave to ask for the rest of a cut answer, and the request that does so. */
export class Continuation {
  private readonly wire: Wire;
  private readonly continuing: Continuing;
  private readonly body: JsonBody;
  /** With `from-last`, the text that the client had before this exchange. */
  readonly prior: string;
  private readonly below: number;
  private timesLeft: number;

  private constructor(wire: Wire, continuing: Continuing, body: JsonBody, prior: string, below: number, times: number) {
    this.wire = wire;
    this.continuing = continuing;
    this.body = body;
    this.prior = prior;
    this.below = below;
    this.timesLeft = times;
  }

  /** Gives nothing for a request that is not to be continued, and an error if `from-last` can't be obeyed. */
  static for(
    call: Call,
    mode: ContinueMode | undefined,
    settings: Settings['continue'],
  ): Continuation | ApiError | undefined {
    if (mode === 'never' || (mode === undefined && !settings.enabled)) return undefined;
    const { wire, body } = call;
    const continuing = call.kind === 'generate' && call.stream ? BY_WIRE[wire.name] : undefined;
    if (!body || !continuing?.allows(body) || wire.generation?.requests.isStructured(body)) {
      return mode === 'from-last' ? refusal('a stream request for one choice of plain text') : undefined;
    }
    const start = mode === 'from-last' ? splitLast(body, continuing.turns) : { body, partial: '' };
    if (!start) return refusal("the partial answer, as text, in the conversation's last turn");
    const below = mode === 'always' ? Infinity : settings.below;
    const times = mode === 'from-last' && !settings.enabled ? 0 : settings.times;
    return new Continuation(wire, continuing, start.body, start.partial, below, times);
  }

  newTranscript(): Transcript {
    return new this.continuing.Transcript();
  }

  /** Whether a cut could still be continued. Once false, it stays so. */
  isOpen(progress: Progress, expected: Expectation): boolean {
    return this.timesLeft > 0 && progress.plainText && progress.shareOf(expected) < this.below;
  }

  /** Uses up one of `continue.times`. */
  spend(): void {
    this.timesLeft--;
  }

  /** The request for the rest, and what will join its answer on. Gives nothing if the conversation can't be extended. */
  ask(upstream: Upstream, sent: Transcript, spentTokens: number): { body: JsonBody; joiner: Joiner } | undefined {
    const partial = this.prior + sent.text.join();
    const extension =
      partial === '' ? undefined : this.continuing.extend(this.body, partial, upstream.continueWith, spentTokens);
    if (partial !== '' && !extension) return undefined;
    const seam = extension && new Seam(extension.answer, extension.seam);
    // A model may stop at once after any full sentence, so only the first upstream can show that nothing was lost.
    const mayBeWhole = sent.text.length > 0 && sent.textClosed && !offersTools(this.body);
    const joiner = new Joiner(this.wire, upstream, sent.begin(), seam, mayBeWhole);
    return { body: extension?.body ?? this.body, joiner };
  }
}

function refusal(need: string): ApiError {
  return gatewayError('bad_request', `x-streamward-continue: from-last needs ${need}`);
}
