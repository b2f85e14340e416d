import type { AnswerStream } from '../attempt/answer-stream.ts';
import { Attempt, type AttemptPlan } from '../attempt/attempt.ts';
import { outgoingFor, type Outgoing } from '../attempt/outgoing.ts';
import { expectationOf, type Expectation } from '../continue/progress.ts';
import type { NextAttempt } from '../routing/route.ts';
import { bodySizeOf } from '../wires/call.ts';
import type { ExchangePlan } from './contract.ts';

/** The client's request, kept for as long as it may be asked again. Each attempt is made from it. */
export class KeptRequest {
  heldBytes: number;
  /** From then on, an upstream with `stream: fallback` is asked without streaming. */
  sawEmptyStream = false;
  private readonly plan: ExchangePlan;
  private readonly client: AttemptPlan['client'];
  private expectation: Expectation | undefined;

  constructor(plan: ExchangePlan, client: AttemptPlan['client']) {
    this.plan = plan;
    this.client = client;
    this.heldBytes = bodySizeOf(plan.call);
  }

  /** Asks for a whole answer, or for the rest of `answer`. Gives nothing if the conversation can't be extended. */
  attempt(
    { upstream, fresh }: NextAttempt,
    answer: AnswerStream | undefined,
    now: number,
  ): { attempt: Attempt; outgoing: Outgoing } | undefined {
    const { call, settings, preferences, route, continuation } = this.plan;
    const transcript = answer ? answer.transcript : continuation?.newTranscript();
    const joins = answer !== undefined || Boolean(continuation?.prior);
    const spent = Math.ceil(answer?.progress.tokens ?? 0);
    const rest = joins && transcript ? continuation?.ask(upstream, transcript, spent) : undefined;
    if (joins && !rest) return undefined;

    const unstreamed = upstream.stream === 'never' || (upstream.stream === 'fallback' && this.sawEmptyStream);
    const body = rest?.body ?? call.body;
    const outgoing = outgoingFor(call, { upstream, fresh, body, withoutStreaming: unstreamed && !call.background });
    const { idleTimeout: idleLimit, quirks } = preferences;
    const { client } = this;
    const joiner = rest?.joiner;
    const attempt = new Attempt(
      { call, settings, outgoing, quirks, idleLimit, client, transcript, answer, joiner },
      now,
    );
    attempt.clocks.limitsFirstOutput = upstream.timeouts.firstOutput < Infinity && !answer && route.hasAlternative(now);
    return { attempt, outgoing };
  }

  /** Whether the rest of the answer could be asked for, if this attempt were to end now. */
  canContinue(answer: AnswerStream | undefined, attempt: Attempt): boolean {
    if (!answer || !this.plan.continuation?.isOpen(answer.progress, this.expected())) return false;
    if (answer.error && !(attempt.stoppedAtError && answer.canWithholdError)) return false;
    answer.settle();
    return !answer.reader.hasFinish && answer.transcript?.canContinue === true;
  }

  /** The first call must come before `drop`. */
  expected(): Expectation {
    const { call, preferences, settings } = this.plan;
    return (this.expectation ??= expectationOf(call, preferences.expectedTokens, settings.continue.expectedTokens));
  }

  /** Nothing will be asked again, so neither the request nor the answer's text need be kept. */
  drop(answer: AnswerStream | undefined): void {
    const { plan } = this;
    if (answer) answer.transcript = undefined;
    plan.continuation = plan.call.bytes = plan.call.body = undefined;
    this.heldBytes = 0;
  }
}
