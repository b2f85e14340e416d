import type { Attempt } from '../attempt/attempt.ts';
import type { Outgoing } from '../attempt/outgoing.ts';
import type { ByteString } from '../core/bytes.ts';
import { foundFailure, type ConnectionFault, type Failure } from '../core/failure.ts';
import type { HeaderMap } from '../core/http.ts';
import type { Observer } from '../core/observer.ts';
import type { Upstream } from '../core/settings.ts';
import type { SlotRequest, Slots } from '../core/slots.ts';
import type { ExchangeHost, ExchangePlan, ExchangeSink } from '../exchange/contract.ts';
import { Exchange } from '../exchange/exchange.ts';
import type { Affinity } from '../routing/affinity.ts';
import type { AttemptHandle, AttemptListener, Incoming } from '../upstream/transport.ts';
import type { DownstreamWatcher } from './client-connection.ts';

const LONGEST_TIMER = 2 ** 31 - 1;
/** A timer this late shows that our own process was paused. An upstream then gets this long to catch up. */
const AFTER_PAUSE = 1000;

/** A `Transport`, or a WebSocket's own, which also needs the attempt. */
export interface Carrier {
  send(incoming: Incoming, outgoing: Outgoing, call: UpstreamCall): AttemptHandle;
}

export interface RelayParts {
  plan: ExchangePlan;
  incoming: Incoming;
  sink: ExchangeSink;
  transport: Carrier;
  slots: Pick<Slots, 'take'>;
  affinity: Affinity | undefined;
  observer: Observer;
  /** Called once, when the exchange has ended. */
  onEnd(): void;
}

/** Carries out one exchange: it connects attempts to the network, and gives the exchange its timer and the time. */
export class Relay implements ExchangeHost, DownstreamWatcher {
  readonly exchange: Exchange;
  private readonly parts: RelayParts;
  private calls: UpstreamCall[] = [];
  /** Asked for, or granted, and not yet given to a call. */
  private slot: SlotRequest | undefined;
  private paused = false;
  private done = false;
  /** One timer serves every deadline. It is set again only when it fires, or when a deadline comes sooner. */
  private timer: NodeJS.Timeout | undefined;
  private timerAt = Infinity;

  constructor(parts: RelayParts) {
    this.parts = parts;
    this.exchange = new Exchange(parts.plan, this, parts.sink, performance.now());
  }

  start(): void {
    this.parts.incoming.upload?.on('data', () => this.exchange.uploadMoved(performance.now())).pause();
    this.guard((now) => this.exchange.start(now));
  }

  shutDown(): void {
    this.stop(foundFailure('shutdown', 'the gateway is shutting down'));
  }

  stop(failure: Failure): void {
    this.guard((now) => this.exchange.stop(failure, now));
  }

  // For the exchange.

  send(attempt: Attempt, outgoing: Outgoing): void {
    const call = new UpstreamCall(this, attempt, this.slot);
    this.slot = undefined;
    this.calls = [...this.calls, call];
    call.handle = this.parts.transport.send(this.parts.incoming, outgoing, call);
  }

  cancel(attempt: Attempt): void {
    this.calls.find((call) => call.attempt === attempt)?.cancel();
    this.calls = this.calls.filter((call) => call.attempt !== attempt);
  }

  awaitSlot(choices: readonly Upstream[], queue: 'fresh' | 'again'): void {
    this.slot = this.parts.slots.take(
      choices.map(({ name, maxStreams }) => ({ name, maxStreams })),
      queue,
    );
    void this.slot.granted.then((name) => {
      const upstream = choices.find((choice) => choice.name === name);
      if (upstream) this.guard((now) => this.exchange.slotGranted(upstream, now));
    });
  }

  wakeAt(time: number): void {
    if (time >= this.timerAt) return;
    clearTimeout(this.timer);
    this.timerAt = time;
    const wait = Math.min(LONGEST_TIMER, Math.max(1, Math.ceil(time - performance.now())));
    this.timer = setTimeout(Relay.wake, wait, this);
  }

  served(upstream: Upstream, responseId: string | undefined): void {
    this.parts.affinity?.remember(upstream, responseId);
  }

  cutBy(upstream: Upstream): void {
    this.parts.affinity?.rememberCut(upstream);
  }

  joined(upstream: Upstream, shownId: string, storedId: string): void {
    this.parts.affinity?.rememberJoin(upstream, shownId, storedId);
  }

  ended(): void {
    const { plan, incoming, observer } = this.parts;
    this.done = true;
    this.slot?.release();
    // An upload that no upstream took would block the client's connection.
    incoming.upload?.resume();
    clearTimeout(this.timer);
    observer.record(plan.record);
    this.parts.onEnd();
  }

  // From the client.

  clientGone(): void {
    this.guard((now) => this.exchange.clientGone(now));
  }

  clientBlocked(): void {
    this.paused = true;
    this.pauseIfBlocked();
    this.exchange.clientBlocked(performance.now());
  }

  clientDrained(): void {
    this.paused = false;
    this.guard((now) => this.exchange.clientDrained(now));
    for (const call of this.calls) call.handle?.resume();
  }

  pauseIfBlocked(): void {
    if (this.paused) for (const call of this.calls) call.handle?.pause();
  }

  /** A fault of ours ends this exchange, with an error and a record, and no other. */
  guard(step: (now: number) => void): void {
    try {
      step(performance.now());
    } catch (error) {
      this.crash(error);
    }
  }

  crash(error: unknown): void {
    const { record, account } = this.parts.plan;
    const failure = foundFailure('internal', 'the gateway failed; its log has the cause');
    this.parts.observer.log.error(
      { request_id: record.request_id, err: error },
      'an exchange failed inside the gateway',
    );
    try {
      this.exchange.stop(failure, performance.now());
    } catch {
      // Whatever is left of it is ended below.
    }
    if (this.done) return;
    for (const call of this.calls) call.cancel();
    this.parts.sink.abort();
    Object.assign(record, { outcome: failure.outcome, error: failure.error.code });
    account.hold(0);
    this.ended();
  }

  /** Timers run before sockets are read, so bytes that came in time may still be waiting. */
  private static wake(this: void, relay: Relay): void {
    if (performance.now() - relay.timerAt < AFTER_PAUSE) setImmediate(Relay.tick, relay);
    else relay.timer = setTimeout(Relay.tick, AFTER_PAUSE, relay);
  }

  private static tick(this: void, relay: Relay): void {
    relay.timerAt = Infinity;
    relay.guard((now) => relay.exchange.tick(now));
  }
}

/** Tells one attempt what its connection does, and then has the exchange look at it. */
export class UpstreamCall implements AttemptListener {
  readonly attempt: Attempt;
  handle: AttemptHandle | undefined;
  readonly relay: Relay;
  private readonly slot: SlotRequest | undefined;

  constructor(relay: Relay, attempt: Attempt, slot: SlotRequest | undefined) {
    this.relay = relay;
    this.attempt = attempt;
    this.slot = slot;
  }

  cancel(): void {
    const { slot } = this;
    this.handle?.cancel();
    // Not at once, so that a request that is asked again at once is first in the queue for its own slot.
    if (slot) queueMicrotask(() => slot.release());
  }

  connected(): void {
    this.attempt.clocks.connected = true;
  }

  head(status: number, headers: HeaderMap): void {
    // An attempt that began while the client was blocked could not be paused until now.
    this.relay.pauseIfBlocked();
    this.tell((now) => this.attempt.head(status, headers, now));
  }

  data(chunk: Buffer | ByteString): void {
    // The same as `tell`, without a closure for each event.
    try {
      const now = performance.now();
      this.attempt.read(chunk, now);
      this.relay.exchange.update(this.attempt, now);
    } catch (error) {
      this.relay.crash(error);
    }
  }

  bodyEnded(): void {
    this.tell((now) => this.attempt.end(now));
  }

  failed(cause: ConnectionFault, detail: string): void {
    this.tell((now) => this.attempt.broke(cause, detail, now));
  }

  /** The status alone gives the verdict, whatever the body says. */
  refused(status: number, verdict: Failure): void {
    this.tell(() => Object.assign(this.attempt, { status, verdict }));
  }

  private tell(step: (now: number) => void): void {
    this.relay.guard((now) => {
      step(now);
      this.relay.exchange.update(this.attempt, now);
    });
  }
}
