import { hash } from 'node:crypto';
import type { Upstream } from '../core/settings.ts';
import type { PinStore } from '../store/pins.ts';
import type { Call } from '../wires/call.ts';
import { conversationOf, isTiedToAccount, usesAccountState, type Conversation } from '../wires/conversation.ts';
import { sharesTraffic, spread } from './order.ts';

const CONVERSATION_TTL = 3_600_000;
/** Longer than an agent's own retries of one turn. */
const CUT_TTL = 120_000;
/** As long as OpenAI stores a response. */
const RESPONSE_TTL = 30 * 24 * 3_600_000;

export interface Placement {
  /** Best first. */
  upstreams: readonly Upstream[];
  /** The first holds state that the call needs. */
  bound: boolean;
  /** It goes last because it cut this conversation a moment ago. */
  demoted?: Upstream;
}

/** Keeps a call with the upstream that has its cache, its reasoning or its earlier response. */
export class Affinity {
  private readonly call: Call;
  private readonly pins: PinStore;
  private readonly client: string;
  /** In the order that they would have with no pin. */
  private readonly usual: readonly Upstream[];
  private conversation: Conversation | undefined | 'unread' = 'unread';
  private wasPinned = false;
  private wasDemoted = false;

  /** `eligible` is in priority order. `requestId` spreads the calls that belong to no conversation. */
  constructor(call: Call, eligible: readonly Upstream[], pins: PinStore, client: string | null, requestId: string) {
    this.call = call;
    this.pins = pins;
    this.client = client ?? '';
    // What one account stores, no other has, so calls that make or use it all go to the first.
    const spreads = sharesTraffic(eligible) && !usesAccountState(call);
    this.usual = spreads ? spread(eligible, this.readConversation()?.cacheKey ?? requestId) : eligible;
  }

  async place(): Promise<Placement> {
    if (this.pins.isEmpty) return this.placeOn(undefined);
    const key = this.keyToLookUp();
    const conversation = this.usual.length > 1 ? this.readConversation() : undefined;
    const [pin, cutBy] = await Promise.all([
      key && this.pins.get(key),
      conversation && this.pins.get(this.conversationKey('cut', conversation)),
    ]);
    const placement = this.placeOn(pin);
    const [demoted, ...others] = placement.upstreams;
    if (!demoted || demoted.name !== cutBy || isTiedToAccount(this.call)) return placement;
    this.wasDemoted = true;
    return { upstreams: [...others, demoted], bound: false, demoted };
  }

  /** Called while the request's body is still at hand. */
  remember(upstream: Upstream, responseId: string | undefined): void {
    if (responseId !== undefined && !this.call.unstored)
      this.pins.set(responseKey(responseId), upstream.name, RESPONSE_TTL);
    // A stream may yet be cut, and by then the body is gone.
    const movesPin = !this.wasDemoted && (upstream !== this.usual[0] || this.wasPinned);
    const conversation = movesPin || (this.call.stream && this.usual.length > 1) ? this.readConversation() : undefined;
    if (conversation && movesPin) {
      this.pins.set(this.conversationKey('conversation', conversation), upstream.name, CONVERSATION_TTL);
    }
  }

  /** Keeps the client's own retry away from the upstream that cut its answer. */
  rememberCut(upstream: Upstream): void {
    const conversation = this.usual.length > 1 ? this.readConversation() : undefined;
    if (conversation) this.pins.set(this.conversationKey('cut', conversation), upstream.name, CUT_TTL);
  }

  /** Only the second request of a joined answer has all of its text, so later calls must name that one. */
  rememberJoin(upstream: Upstream, shownId: string, storedId: string): void {
    if (this.call.unstored) return;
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
    return conversation?.isLaterTurn ? this.conversationKey('conversation', conversation) : undefined;
  }

  private readConversation(): Conversation | undefined {
    if (this.conversation === 'unread') this.conversation = conversationOf(this.call);
    return this.conversation;
  }

  private conversationKey(kind: 'conversation' | 'cut', { identity }: Conversation): string {
    return pinKey(kind, this.client, this.call.model ?? '', identity);
  }
}

function responseKey(id: string): string {
  return pinKey('response', id);
}

function pinKey(...parts: string[]): string {
  return hash('sha256', parts.join('\n'), 'base64url');
}
