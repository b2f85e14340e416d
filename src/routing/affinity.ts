import { hash } from 'node:crypto';
import type { Upstream } from '../core/settings.ts';
import type { Pins } from '../store/pins.ts';
import type { Call } from '../wires/call.ts';
import { conversationOf, usesAccountState, type Conversation } from '../wires/conversation.ts';
import { sharesTraffic, spread } from './order.ts';

const CONVERSATION_TTL = 3_600_000;
/** As long as OpenAI stores a response. */
const RESPONSE_TTL = 30 * 24 * 3_600_000;

export interface Placement {
  /** Best first. */
  upstreams: readonly Upstream[];
  /** The first holds state that the call needs. */
  bound: boolean;
}

/** Keeps a call with the upstream that has its cache, its reasoning or its earlier response. */
export class Affinity {
  private readonly call: Call;
  private readonly pins: Pins;
  private readonly client: string;
  /** In the order that they would have with no pin. */
  private readonly usual: readonly Upstream[];
  private conversation: Conversation | undefined | 'unread' = 'unread';
  private wasPinned = false;

  /** `eligible` is in priority order. `requestId` spreads the calls that belong to no conversation. */
  constructor(call: Call, eligible: readonly Upstream[], pins: Pins, client: string | null, requestId: string) {
    this.call = call;
    this.pins = pins;
    this.client = client ?? '';
    // What one account stores, no other has, so calls that make or use it all go to the first.
    const spreads = sharesTraffic(eligible) && !usesAccountState(call);
    this.usual = spreads ? spread(eligible, this.readConversation()?.cacheKey ?? requestId) : eligible;
  }

  async place(): Promise<Placement> {
    const key = this.pins.isEmpty ? undefined : this.keyToLookUp();
    return this.placeOn(key === undefined ? undefined : await this.pins.get(key));
  }

  /** Called while the request's body is still at hand. */
  remember(upstream: Upstream, responseId: string | undefined): void {
    if (responseId !== undefined) this.pins.set(responseKey(responseId), upstream.name, RESPONSE_TTL);
    if (upstream === this.usual[0] && !this.wasPinned) return;
    const conversation = this.readConversation();
    if (conversation) this.pins.set(this.conversationKey(conversation), upstream.name, CONVERSATION_TTL);
  }

  /** Only the second request of a joined answer has all of its text, so later calls must name that one. */
  rememberJoin(upstream: Upstream, shownId: string, storedId: string): void {
    this.pins.set(responseKey(shownId), `${upstream.name}\n${storedId}`, RESPONSE_TTL);
    // A client that reads the response is shown this id, and may use it.
    this.pins.set(responseKey(storedId), upstream.name, RESPONSE_TTL);
  }

  private placeOn(pin: string | undefined): Placement {
    const [name, storedId] = pin?.split('\n') ?? [];
    const pinned = this.usual.find((upstream) => upstream.name === name);
    if (!pinned) return { upstreams: this.usual, bound: false };
    this.wasPinned = true;
    if (storedId !== undefined) this.call.wire.storage?.repoint(this.call, storedId);
    const upstreams = [pinned, ...this.usual.filter((upstream) => upstream !== pinned)];
    return { upstreams, bound: this.call.responseId !== undefined };
  }

  private keyToLookUp(): string | undefined {
    const { responseId } = this.call;
    if (responseId !== undefined) return responseKey(responseId);
    if (this.usual.length === 1) return undefined;
    // A first turn has nothing at any upstream, even if an earlier conversation opened with the same words.
    const conversation = this.readConversation();
    return conversation?.isLaterTurn ? this.conversationKey(conversation) : undefined;
  }

  private readConversation(): Conversation | undefined {
    if (this.conversation === 'unread') this.conversation = conversationOf(this.call);
    return this.conversation;
  }

  private conversationKey({ identity }: Conversation): string {
    return pinKey('conversation', this.client, this.call.model ?? '', identity);
  }
}

function responseKey(id: string): string {
  return pinKey('response', id);
}

function pinKey(...parts: string[]): string {
  return hash('sha256', parts.join('\n'), 'base64url');
}
