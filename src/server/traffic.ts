import type { LiveExchange } from '../core/observer.ts';
import type { Relay } from '../relay/relay.ts';
import type { Follower } from '../resume/follower.ts';
import { Roster, type Place } from './roster.ts';

export interface Arrival {
  shutDown(): void;
}

/** Everything that is in progress, for limits, gauges and the drain. */
export class Traffic {
  /** Responses that have not closed. A detached stream has none, and a refusal has no relay. */
  responses = 0;
  streams = 0;
  /** When a response last closed, leaving its connection free for another request. */
  lastFreedAt = -Infinity;
  /** Clients that have joined a resumable stream, and have no exchange of their own. */
  readonly followers = new Set<Follower>();
  /** Calls whose body is still arriving. */
  readonly arriving = new Roster<Arrival>();
  private readonly relays = new Roster<Relay>();

  get exchanges(): number {
    return this.relays.size;
  }

  get load(): number {
    return Math.max(this.responses, this.relays.size);
  }

  add(relay: Relay): Place<Relay> {
    if (relay.isStream) this.streams++;
    return this.relays.join(relay);
  }

  remove(place: Place<Relay>): void {
    if (place.member.isStream) this.streams--;
    this.relays.leave(place);
  }

  oldest(limit: number): LiveExchange[] {
    return this.relays.list(limit).map((relay) => relay.describe());
  }

  shutDown(): void {
    for (const call of this.arriving.list()) call.shutDown();
    for (const relay of this.relays.list()) relay.shutDown();
    for (const follower of this.followers) follower.shutDown();
  }
}
