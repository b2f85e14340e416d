// What an exchange is given, and what it asks of the two sides that do its I/O.
import type { Attempt } from '../attempt/attempt.ts';
import type { Whole } from '../attempt/judge.ts';
import type { Outgoing } from '../attempt/outgoing.ts';
import type { Continuation } from '../continue/continuation.ts';
import type { ByteString } from '../core/bytes.ts';
import type { Failure } from '../core/failure.ts';
import type { Account } from '../core/ledger.ts';
import type { Phase } from '../core/observer.ts';
import type { CutReport, ExchangeRecord } from '../core/record.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import type { Route } from '../routing/route.ts';
import type { Call } from '../wires/call.ts';
import type { Preferences } from './preferences.ts';

/** What an exchange is to do. */
export interface ExchangePlan {
  /** With only the request's own fields filled in. */
  record: ExchangeRecord;
  call: Call;
  settings: Settings;
  preferences: Preferences;
  route: Route;
  holds: boolean;
  continuation: Continuation | undefined;
  /** The client's own credentials, to keep out of the record. */
  clientSecrets: readonly string[];
  account: Account;
}

/** The client's side of an exchange. `relay/sink.ts` turns these into bytes. */
export interface ExchangeSink {
  readonly phase: Phase;
  /** False once the client has been promised JSON. */
  readonly takesEvents: boolean;
  /** When the client next needs a sign of life. While holding, that is also when the 200 goes out. */
  readonly heartbeatDue: number;
  lastWriteAt: number;
  /** Sends a 200 with no output yet, and with the headers of the `sole` attempt if it has good ones. */
  commit(sole: Attempt | undefined, now: number): void;
  /** Sends the wire's heartbeat, or the upstream's own white space. */
  heartbeat(now: number, padding?: ByteString): void;
  /** Sends all that the attempt has ready, after the response's head if that has not gone. */
  forward(attempt: Attempt, now: number): void;
  complete(attempt: Attempt, verdict: Whole, now: number): void;
  /** Tells the client of a failure in the best way that is still open. */
  fail(failure: Failure, cut: CutReport | undefined, now: number): void;
  abort(): void;
}

/** What an exchange asks of the relay that carries it out. */
export interface ExchangeHost {
  send(attempt: Attempt, outgoing: Outgoing): void;
  /** Nothing more is heard of this attempt. */
  cancel(attempt: Attempt): void;
  /** Asks for `slotGranted` once one of these has a free slot. The next attempt holds it until it is cancelled. */
  awaitSlot(choices: readonly Upstream[], queue: 'fresh' | 'again'): void;
  /** Asks for a `tick` no later than this. */
  wakeAt(time: number): void;
  /** This upstream's answer is the one that the client gets. */
  served(upstream: Upstream, responseId: string | undefined): void;
  /** This upstream failed in mid-answer. */
  cutBy(upstream: Upstream): void;
  /** The answer that the client knows as `shownId` is whole only at this upstream, under `storedId`. */
  joined(upstream: Upstream, shownId: string, storedId: string): void;
  ended(): void;
}
