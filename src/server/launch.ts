import { overloaded } from '../core/errors.ts';
import { Rescue } from '../exchange/rescue.ts';
import type { Affinity, Placement } from '../relay/affinity.ts';
import { Relay } from '../relay/relay.ts';
import { Route } from '../routing/route.ts';
import { isModelCall } from '../wires/call.ts';
import type { Accepted, Inbound } from './inbound.ts';
import type { ProbeSetup } from '../probe/upstream.ts';

/** Where a request is to go. */
export interface Destination {
  placement: Placement;
  affinity?: Affinity;
  probe?: ProbeSetup;
}

/** Gives a request that has passed every check its exchange. From here on the relay answers for it. */
export function launch(inbound: Inbound, { caller, preferences }: Accepted, destination: Destination): void {
  if (inbound.settled) return;
  const { call, account, request, lease, broadcast, rules, services } = inbound;
  const { placement, affinity, probe } = destination;
  const { settings } = probe ?? rules;
  const { observer, transport, health } = probe ?? services;
  const { traffic } = services;
  if (traffic.exchanges >= settings.limits.streams) return inbound.refuse(overloaded('limits.streams'));
  if (probe) Object.assign(inbound.ownHeaders, probe.headers);
  const rescue = probe ? undefined : Rescue.for(call, preferences.continue, settings.continue);
  if (rescue && 'refusal' in rescue) return inbound.refuse(rescue.refusal);

  const { headers } = request;
  const { method, dialect, model } = call;
  const readsAnswer = isModelCall(call);
  const uploads = !readsAnswer && (headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0);
  if (uploads) inbound.awaitUpload();

  const { upstreams, bound } = placement;
  const repeatable = call.repeatable && !uploads;
  const endpoint = readsAnswer ? `${call.wire.name} ${call.kind}` : undefined;
  const route = new Route({ upstreams, bound, model, endpoint, repeatable }, settings.retry, health);
  const identity = inbound.identity();
  const relay = new Relay({
    plan: { identity, call, settings, preferences, route, rescue, clientSecrets: caller.credentials, account },
    incoming: { method, headers, dialect, readsAnswer, upload: uploads ? request : undefined },
    client: broadcast ?? inbound.connection,
    transport,
    affinity,
    observer,
    onEnd(record) {
      broadcast?.conclude(record);
      lease?.release();
      traffic.remove(place);
    },
  });
  inbound.settled = true;
  const place = traffic.add(relay);
  relay.start();
}
