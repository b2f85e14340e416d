import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { Vitals } from '../core/observer.ts';
import { WIRE_NAMES, type ExchangeRecord, type Outcome } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import { version } from '../version.ts';
import { MAX_TIMED_PAIRS, MAX_TOKEN_PAIRS, ModelLabels, ModelPairs, OTHER_MODEL } from './labels.ts';
import { withWorkers } from './process-metrics.ts';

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
  const histogram = (name: string, help: string) =>
    new Histogram({ ...named(name, help), labelNames: ['upstream', 'model'], buckets: SECONDS });

  const requests = counter('requests_total', 'Exchanges that have ended.', ['wire', 'model', 'outcome']);
  const attempts = counter('attempts_total', 'Requests made to upstreams.', ['upstream', 'outcome']);
  const tokens = counter('tokens_total', 'Tokens, cached and reasoning ones included.', [
    'client',
    'model',
    'direction',
  ]);
  const cached = counter('cached_tokens_total', 'Input tokens that were read from a cache.', ['client', 'model']);
  const reasoning = counter('reasoning_tokens_total', 'Output tokens that were reasoning.', ['client', 'model']);
  const rescues = counter('rescues_total', 'Answers that were cut, and reached the client whole.', ['model']);
  const hedges = counter('hedges_total', 'Exchanges that asked a second upstream at the same time.', ['model']);
  const held = counter('held_answers_total', 'Answers that were kept back under hold.', ['model']);
  const discarded = counter('discarded_attempts_total', 'Attempts whose output no client saw.', ['upstream']);
  const discardedTokens = counter('discarded_tokens_total', 'Their tokens, partly estimated.', ['model', 'direction']);
  const continued = counter('continuations_total', 'Exchanges that asked for the rest of a cut answer.', ['result']);
  const rejoins = counter('rejoins_total', 'Requests that followed a resumable stream.', ['outcome']);
  const heartbeats = counter('heartbeats_total', 'Heartbeats sent to clients.');
  const unparsedEvents = counter('unparsed_events_total', 'Events passed on without being understood.');
  const droppedLines = counter('log_dropped_lines_total', 'Log lines that stdout did not take.');
  const droppedSpans = counter('spans_dropped_total', 'Spans that the OTLP receiver did not take.');
  const activeStreams = gauge('active_streams', 'Streams in progress.');
  const activeRequests = gauge('active_requests', 'Exchanges in progress, streaming or not.');
  const bufferedBytes = gauge('buffered_bytes', 'Bytes held against limits.buffered.');
  const upstreamUp = gauge('upstream_up', 'Whether an upstream is healthy (1) or not (0).', ['upstream']);
  const redisUp = gauge('redis_up', 'Whether Redis is answering (1) or not (0). Absent without redis.');
  const reloaded = gauge('config_last_reload_successful', 'Whether the last reload worked (1) or not (0).');
  const loadedAt = gauge('config_last_reload_success_timestamp_seconds', 'When the settings in use were loaded.');
  const build = gauge('build_info', 'Always 1.', ['version', 'node']);
  const firstOutput = histogram('first_output_seconds', "Time to a stream's first output.");
  const maxGap = histogram('max_gap_seconds', "The upstream's longest silence within a stream.");
  const duration = histogram('request_duration_seconds', 'Time from request to end of exchange.');

  build.set({ version: version(), node: process.versions.node }, 1);
  const models = new ModelLabels();
  const tokenPairs = new ModelPairs(MAX_TOKEN_PAIRS);
  const timedPairs = new ModelPairs(MAX_TIMED_PAIRS);
  for (const wire of WIRE_NAMES) byOutcome(requests.of(wire).of(OTHER_MODEL));
  for (const result of ['completed', 'cut_again', 'failed', 'abandoned']) continued.of(result);
  byOutcome(rejoins);

  return {
    contentType: registry.contentType,
    heartbeat: () => heartbeats.value++,
    dropSpans: (count: number) => void (droppedSpans.value += count),
    reloadFailed: () => reloaded.set(0),

    configure(settings: Settings): void {
      models.configure(settings);
      reloaded.set(1);
      loadedAt.setToCurrentTime();
      for (const { name } of settings.upstreams) {
        byOutcome(attempts.of(name));
        discarded.of(name);
      }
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
      for (const attempt of record.attempts) {
        attempts.of(attempt.upstream).of(attempt.outcome).value++;
        if (attempt.discarded) discarded.of(attempt.upstream).value++;
      }
      // Adding zero starts a model's series before its first rescue.
      rescues.of(model).value += record.rescued ? 1 : 0;
      hedges.of(model).value += record.hedged ? 1 : 0;
      held.of(model).value += record.held_ms === undefined ? 0 : 1;
      discardedTokens.of(model).of('input').value += record.discarded_input_tokens ?? 0;
      discardedTokens.of(model).of('output').value += record.discarded_output_tokens ?? 0;
      if (record.attempts.some((attempt) => attempt.continuation)) continued.of(resultOf(record)).value++;
      unparsedEvents.value += record.unparsed_events;
      if (input_tokens !== null || output_tokens !== null) {
        const client = record.client ?? 'anonymous';
        const label = tokenPairs.of(client, model);
        const pair = tokens.of(client).of(label);
        pair.of('input').value += input_tokens ?? 0;
        pair.of('output').value += output_tokens ?? 0;
        if (record.cached_tokens !== null) cached.of(client).of(label).value += record.cached_tokens;
        if (record.reasoning_tokens !== null) reasoning.of(client).of(label).value += record.reasoning_tokens;
      }
      const upstream = record.upstream ?? 'none';
      const labels = { upstream, model: timedPairs.of(upstream, model) };
      duration.observe(labels, record.duration_ms / 1000);
      // A JSON answer's first output is its last, which says nothing of how soon streams begin.
      if (record.stream && record.first_output_ms !== null) firstOutput.observe(labels, record.first_output_ms / 1000);
      if (record.stream && record.max_gap_ms !== null) maxGap.observe(labels, record.max_gap_ms / 1000);
    },

    async scrape(droppedLogLines: number): Promise<string> {
      droppedLines.value = droppedLogLines;
      activeStreams.set(vitals.activeStreams());
      activeRequests.set(vitals.activeExchanges());
      bufferedBytes.set(vitals.bufferedBytes());
      const redis = vitals.redisUp();
      if (redis === null) redisUp.remove();
      else redisUp.set(Number(redis));
      upstreamUp.reset();
      for (const { name, up } of vitals.upstreams()) upstreamUp.set({ upstream: name }, Number(up));
      return Registry.merge([registry, await withWorkers(vitals)]).metrics();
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
