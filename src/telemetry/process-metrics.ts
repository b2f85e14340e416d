// CPU, memory and event-loop delay, which each process measures for itself.
import { AggregatorRegistry, collectDefaultMetrics, Registry, type Counter } from 'prom-client';
import type { Vitals } from '../core/observer.ts';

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

/** A worker's own, as plain data. They keep a label, since a sum would hide one worker whose core is full. */
export async function readWorkerMetrics(worker: number): Promise<object[]> {
  const metrics = await processMetrics().getMetricsAsJSON();
  return metrics
    .filter(({ name }) => name !== 'nodejs_version_info')
    .map((metric) => ({
      ...metric,
      values: metric.values.map((each) => ({ ...each, labels: { ...each.labels, worker } })),
    }));
}

/** Those of this process, and of its workers if it has any. */
export async function withWorkers(vitals: Vitals): Promise<Registry> {
  if (!vitals.workerMetrics) return processMetrics();
  return AggregatorRegistry.aggregate([await processMetrics().getMetricsAsJSON(), ...(await vitals.workerMetrics())]);
}
