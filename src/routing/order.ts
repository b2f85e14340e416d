import { matchesAny } from '../core/glob.ts';
import type { WireName } from '../core/record.ts';
import type { Upstream } from '../core/settings.ts';
import { renamedFor } from '../wires/rename.ts';

/**
 * The order in which upstreams are tried; those of one group share traffic. An upstream with no `priority` keeps
 * its listed place, and those with one are sorted, lowest first, among the places that they take up.
 */
export function priorityGroups(upstreams: readonly Upstream[]): Upstream[][] {
  const ranked = upstreams
    .filter((upstream) => upstream.priority !== undefined)
    .sort((a, b) => (a.priority ?? 0) - (b.priority ?? 0));
  const groups = new Map<number | Upstream, Upstream[]>();
  for (const listed of upstreams) {
    const upstream = listed.priority === undefined ? listed : (ranked.shift() ?? listed);
    const rank = upstream.priority ?? upstream;
    groups.set(rank, [...(groups.get(rank) ?? []), upstream]);
  }
  return [...groups.values()];
}

export function speaks(upstream: Upstream, wire: WireName): boolean {
  return upstream.wires?.includes(wire) ?? true;
}

export function serves(upstream: Upstream, model: string | undefined): boolean {
  if (!upstream.models) return true;
  return matchesAny(upstream.models, model ?? '') || renamedFor(upstream, model) !== undefined;
}

/** Upstreams with the same `models` are taken for addresses of one provider. */
export function isMirrorOf(upstream: Upstream, other: Upstream): boolean {
  return String(upstream.models?.toSorted()) === String(other.models?.toSorted());
}

/**
 * Whether a request that names no model may go to this upstream. Where `models` pick among providers that take the
 * caller's own key, that key belongs to only one of them, and only `opaque` in its `wires` says which.
 */
export function mayGetUnlabelled(upstream: Upstream, peers: readonly Upstream[]): boolean {
  if (upstream.key !== 'passthrough' || !upstream.models || upstream.wires?.includes('opaque')) return true;
  return peers.every((peer) => peer.key !== 'passthrough' || isMirrorOf(peer, upstream));
}

/** Whether any two of these, which are in priority order, share traffic. */
export function sharesTraffic(upstreams: readonly Upstream[]): boolean {
  return upstreams.some(({ priority }, index) => priority !== undefined && priority === upstreams[index + 1]?.priority);
}

/**
 * Orders each group by weighted rendezvous hashing. Replicas agree without talking, and when an upstream joins or
 * leaves, only its own conversations move.
 */
export function spread(upstreams: readonly Upstream[], key: string): Upstream[] {
  const scored = upstreams.map((upstream, index) => ({
    upstream,
    group: upstream.priority === undefined ? index : upstreams.findIndex((peer) => peer.priority === upstream.priority),
    score: -upstream.weight / Math.log(unitHash(`${upstream.name}\n${key}`)),
  }));
  return scored.sort((a, b) => a.group - b.group || b.score - a.score).map(({ upstream }) => upstream);
}

/** FNV-1a with a final mix, as a number strictly between 0 and 1. */
function unitHash(text: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (((hash ^ (hash >>> 16)) >>> 0) + 0.5) / 2 ** 32;
}
