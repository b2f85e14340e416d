// The built-in upstream that answers a request with the probe header.
import { setTimeout as sleep } from 'node:timers/promises';
import { gatewayError, type ApiError } from '../core/errors.ts';
import type { HeaderMap } from '../core/http.ts';
import type { Logger, Observer } from '../core/observer.ts';
import type { Settings, Upstream } from '../core/settings.ts';
import { HealthBoard } from '../routing/health.ts';
import type { AttemptListener, Transport } from '../upstream/transport.ts';
import type { Call } from '../wires/call.ts';
import { eventsOf, SAMPLES, type SampledWire } from './samples.ts';
import { PROBE_HEADER, PROBE_SYNTAX, readProbe, tokensOf, writeHeartbeats, writeProbe, type Probe } from './streams.ts';

/** What a probe's exchange uses in place of the gateway's own, so that it touches no upstream, breaker or metric. */
export interface ProbeSetup {
  settings: Settings;
  upstreams: Upstream[];
  transport: Transport;
  health: HealthBoard;
  observer: Observer;
  /** For the response. */
  headers: HeaderMap;
}

/** Its timeouts are off: a probe tests those of the hops in front of the gateway. */
const UPSTREAM: Upstream = {
  name: 'probe',
  origin: '',
  basePath: '',
  query: '',
  key: 'none',
  keyHeader: undefined,
  headers: {},
  secrets: [],
  models: undefined,
  wires: undefined,
  priority: undefined,
  weight: 1,
  rename: new Map(),
  finishReason: 'required',
  askUsage: false,
  stream: 'always',
  continueWith: 'prompt',
  websocket: false,
  rules: [],
  timeouts: {
    connect: Infinity,
    idle: Infinity,
    stall: Infinity,
    firstOutput: Infinity,
    gap: Infinity,
    finish: Infinity,
  },
};

/** Undefined for an ordinary request. */
export function probeSetupFor(
  call: Call,
  headers: HeaderMap,
  settings: Settings,
  log: Logger,
): ProbeSetup | ApiError | undefined {
  const value = headers[PROBE_HEADER];
  if (value === undefined) return undefined;
  const probe = readProbe(String(value));
  if (!probe) return gatewayError('bad_request', `${PROBE_HEADER} must be ${PROBE_SYNTAX}`);
  const wire = call.wire.name;
  if (wire === 'opaque' || call.kind !== 'generate' || !call.stream) {
    return gatewayError('bad_request', `${PROBE_HEADER} needs a request for a streamed answer`);
  }
  return {
    settings: {
      ...settings,
      heartbeat: probe.kind === 'silent' ? Infinity : settings.heartbeat,
      limits: { ...settings.limits, event: Infinity },
    },
    upstreams: [UPSTREAM],
    transport: transportOf(probe, wire),
    health: new HealthBoard(),
    observer: observerOf(probe, log),
    headers: { [PROBE_HEADER]: writeHeartbeats(settings) },
  };
}

/** A probe is often meant to be cut, so it gets a line of its own in the log, and no record. */
function observerOf(probe: Probe, log: Logger): Observer {
  return {
    log,
    heartbeat() {},
    record({ request_id, client, outcome, duration_ms, heartbeats }) {
      log.info({ request_id, client, probe: writeProbe(probe), ended: outcome, duration_ms, heartbeats }, 'probe');
    },
  };
}

function transportOf(probe: Probe, wire: SampledWire): Transport {
  return {
    send(_incoming, _outgoing, listener) {
      const cancelled = new AbortController();
      play(probe, wire, listener, cancelled.signal).catch(() => {
        if (!cancelled.signal.aborted) listener.failed('unreachable', 'the probe could not be played');
      });
      // A whole probe is smaller than what a socket buffers, so there is nothing to hold back from a slow reader.
      return { pause() {}, resume() {}, cancel: () => cancelled.abort() };
    },
  };
}

async function play(probe: Probe, wire: SampledWire, listener: AttemptListener, signal: AbortSignal): Promise<void> {
  const tokens = tokensOf(probe);
  const texts = tokens.map((token) => token.text);
  const reply = {
    id: 'probe',
    model: 'streamward-probe',
    text: texts.join(''),
    inputTokens: 0,
    outputTokens: tokens.length,
  };
  // A transport may not call its listener before `send` has returned.
  await sleep(0, undefined, { signal });
  listener.connected();
  listener.head(200, { 'content-type': 'text/event-stream; charset=utf-8' });
  for (const { bytes, text } of eventsOf(wire, SAMPLES[wire].answer(reply, {}), () => texts)) {
    const waitMs = text === '' ? 0 : tokens.shift()?.waitMs;
    if (waitMs) await sleep(waitMs, undefined, { signal });
    signal.throwIfAborted();
    listener.data(bytes);
  }
  signal.throwIfAborted();
  listener.bodyEnded();
}
