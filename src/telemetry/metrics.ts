import { collectDefaultMetrics, Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { Vitals } from '../core/observer.ts';
import { WIRE_NAMES, type ExchangeRecord, type Outcome } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import { ModelLabels, OTHER_MODEL } from './labels.ts';

const SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1800];
const ALERTED: readonly Outcome[] = ['complete', 'truncated', 'empty', 'timeout', 'upstream_error'];

/** A counter's series, as a tree of label values. prom-client checks and joins labels at each increase, which is slow. */
class Count {
  value = 0;
  readonly below = new Map<string, Count>();

  of(label: string): Count {
    return this.below.getOrInsertComputed(label, () => new Count());
  }

  copyTo(counter: Counter, [name, ...rest]: string[], labels?: Record<string, string>): void {
    if (!labels) counter.reset();
    if (name === undefined) counter.inc(labels ?? {}, this.value);
    else for (const [label, count] of this.below) count.copyTo(counter, rest, { ...labels, [name]: label });
  }
}

/** One gateway's Prometheus metrics. To add one, declare it here, and update it in `record` or `scrape`. */
export function createMetrics(vitals: Vitals) {
  const registry = new Registry();
  const named = (name: string, help: string) => ({ name: `streamward_${name}`, help, registers: [registry] });
  const counter = (name: string, help: string, labelNames: string[] = []) => {
    const count = new Count();
    const metric: Counter = new Counter({
      ...named(name, help),
      labelNames,
      collect: () => count.copyTo(metric, labelNames),
    });
    return count;
  };
  const gauge = (name: string, help: string, labelNames: string[] = []) =>
    new Gauge({ ...named(name, help), labelNames });
  const histogram = (name: string, help: string) => new Histogram({ ...named(name, help), buckets: SECONDS });

  const requests = counter('requests_total', 'Exchanges that have ended.', ['wire', 'model', 'outcome']);
  const attempts = counter('attempts_total', 'Requests made to upstreams.', ['upstream', 'outcome']);
  const tokens = counter('tokens_total', 'Tokens as upstreams reported them.', ['client', 'model', 'direction']);
  const continued = counter('continuations_total', 'Exchanges that asked for the rest of a cut answer.', ['result']);
  const rejoins = counter('rejoins_total', 'Requests that followed a resumable stream.', ['outcome']);
  const heartbeats = counter('heartbeats_total', 'Heartbeats sent to clients.');
  const unparsedEvents = counter('unparsed_events_total', 'Events passed on without being understood.');
  const droppedLines = counter('log_dropped_lines_total', 'Log lines that stdout did not take.');
  const activeStreams = gauge('active_streams', 'Streams in progress.');
  const activeRequests = gauge('active_requests', 'Exchanges in progress, streaming or not.');
  const bufferedBytes = gauge('buffered_bytes', 'Bytes held against limits.buffered.');
  const upstreamUp = gauge('upstream_up', 'Whether an upstream is healthy (1) or not (0).', ['upstream']);
  const firstOutput = histogram('first_output_seconds', "Time to a stream's first output.");
  const maxGap = histogram('max_gap_seconds', "The upstream's longest silence within a stream.");
  const duration = histogram('request_duration_seconds', 'Time from request to end of exchange.');

  const models = new ModelLabels();
  for (const wire of WIRE_NAMES) byOutcome(requests.of(wire).of(OTHER_MODEL));
  for (const result of ['completed', 'cut_again', 'failed', 'abandoned']) continued.of(result);
  byOutcome(rejoins);

  return {
    contentType: registry.contentType,
    heartbeat: () => heartbeats.value++,

    configure(settings: Settings): void {
      models.configure(settings);
      for (const { name } of settings.upstreams) byOutcome(attempts.of(name));
    },

    record(record: ExchangeRecord): void {
      const { wire, outcome, input_tokens, output_tokens } = record;
      // A rejoin repeats the outcome of an answer that has its own record.
      if (record.follows !== undefined) {
        rejoins.of(outcome).value++;
        return;
      }

      const model = models.of(record);
      byOutcome(requests.of(wire).of(model)).of(outcome).value++;
      for (const { upstream, outcome } of record.attempts) attempts.of(upstream).of(outcome).value++;
      if (record.attempts.some((attempt) => attempt.continuation)) continued.of(resultOf(record)).value++;
      unparsedEvents.value += record.unparsed_events;
      if (input_tokens !== null || output_tokens !== null) {
        const client = record.client ?? 'anonymous';
        const pair = tokens.of(client).of(models.forClient(client, model));
        pair.of('input').value += input_tokens ?? 0;
        pair.of('output').value += output_tokens ?? 0;
      }
      duration.observe(record.duration_ms / 1000);
      // A JSON answer's first output is its last, which says nothing of how soon streams begin.
      if (record.stream && record.first_output_ms !== null) firstOutput.observe(record.first_output_ms / 1000);
      if (record.stream && record.max_gap_ms !== null) maxGap.observe(record.max_gap_ms / 1000);
    },

    scrape(droppedLogLines: number): Promise<string> {
      droppedLines.value = droppedLogLines;
      activeStreams.set(vitals.activeStreams());
      activeRequests.set(vitals.activeExchanges());
      bufferedBytes.set(vitals.bufferedBytes());
      upstreamUp.reset();
      for (const { name, up } of vitals.upstreams()) upstreamUp.set({ upstream: name }, Number(up));
      return Registry.merge([registry, processMetrics()]).metrics();
    },
  };
}

/** Starts the alerted outcomes at zero, because `rate()` misses the increase with which a series begins. */
function byOutcome(count: Count): Count {
  if (count.below.size === 0) for (const outcome of ALERTED) count.of(outcome);
  return count;
}

function resultOf({ outcome, continued }: ExchangeRecord): string {
  if (outcome === 'complete') return 'completed';
  if (outcome === 'client_gone' || outcome === 'shutdown') return 'abandoned';
  return continued ? 'cut_again' : 'failed';
}

/** `promtool` rejects the first three, gauges named like counters. The others are nonsense on a first scrape. */
const LEFT_OUT = [
  ...['handles', 'requests', 'resources'].map((kind) => `nodejs_active_${kind}_total`),
  ...['min', 'mean', 'stddev'].map((measure) => `nodejs_eventloop_lag_${measure}_seconds`),
];

let processRegistry: Registry | undefined;

/**
 * The event-loop monitor behind these wakes 100 times a second and can't be stopped. So there is one for the process,
 * and none until something scrapes.
 */
function processMetrics(): Registry {
  if (processRegistry) return processRegistry;
  processRegistry = new Registry();
  collectDefaultMetrics({ register: processRegistry });
  for (const name of LEFT_OUT) processRegistry.removeSingleMetric(name);
  // prom-client counts CPU time only from now.
  const { user, system } = process.cpuUsage();
  for (const [kind, micros] of Object.entries({ user_: user, system_: system, '': user + system })) {
    (processRegistry.getSingleMetric(`process_cpu_${kind}seconds_total`) as Counter).inc(micros / 1e6);
  }
  return processRegistry;
}
