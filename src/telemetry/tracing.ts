// OpenTelemetry's SDK, set up from its standard variables. The exporters read the endpoint, headers and TLS themselves.
import { setTimeout as sleep } from 'node:timers/promises';
import { isValidTraceId } from '@opentelemetry/api';
import { OTLPTraceExporter as JsonExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { OTLPTraceExporter as ProtobufExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import {
  defaultResource,
  detectResources,
  resourceAttributesEnvDetector,
  resourceFromAttributes,
  serviceNameEnvDetector,
} from '@opentelemetry/resources';
import {
  AlwaysOffSampler,
  AlwaysOnSampler,
  BatchSpanProcessor,
  ParentBasedSampler,
  RandomIdGenerator,
  TraceIdRatioBasedSampler,
  TracerProvider,
  type Sampler,
  type SpanExporter,
} from '@opentelemetry/sdk-trace';
import type { Logger } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import { version } from '../version.ts';
import { writeSpans } from './spans.ts';

const FLUSH_MS = 2000;
const WARN_EVERY_MS = 60_000;
const EXPORTERS = { 'http/protobuf': () => new ProtobufExporter(), 'http/json': () => new JsonExporter() };
const SAMPLERS = {
  always_on: () => new AlwaysOnSampler(),
  always_off: () => new AlwaysOffSampler(),
  traceidratio: () => new TraceIdRatioBasedSampler(numberIn('OTEL_TRACES_SAMPLER_ARG', 0, 1) ?? 1),
};

export type Tracing = ReturnType<typeof startTracing>;

/** Throws if a variable can't be followed. `onDropped` takes a count of spans that will never arrive. */
export function startTracing(log: Logger, onDropped: (count: number) => void) {
  const endpoint = otlpVariable('ENDPOINT');
  // The exporter would send to its default address instead.
  if (!/^https?:$/.test(URL.parse(endpoint.value ?? 'http://localhost')?.protocol ?? '')) {
    throw new Error(`${endpoint.name} must be a URL such as http://collector:4318`);
  }
  const protocol = otlpVariable('PROTOCOL');
  const otlp = chosen<SpanExporter>(EXPORTERS, protocol.name, protocol.value ?? 'http/protobuf');
  const maxQueueSize = numberIn('OTEL_BSP_MAX_QUEUE_SIZE', 1) ?? 2048;
  /** Spans in the SDK's queue or on their way. */
  let waiting = 0;
  let warnedAt = -Infinity;
  const exporter: SpanExporter = {
    shutdown: () => otlp.shutdown(),
    export: (spans, done) =>
      otlp.export(spans, (result) => {
        waiting -= spans.length;
        if (result.error) drop(spans.length, (result.error as { code?: string | number }).code ?? 'no answer');
        done(result);
      }),
  };
  const drop = (count: number, reason: string | number): void => {
    onDropped(count);
    if (performance.now() - warnedAt < WARN_EVERY_MS) return;
    warnedAt = performance.now();
    log.warn({ reason }, 'the OTLP receiver is not taking spans; they are dropped');
  };

  const random = new RandomIdGenerator();
  let requestId = '';
  const provider = new TracerProvider({
    sampler: samplerOf(variable('OTEL_TRACES_SAMPLER') ?? 'parentbased_always_on'),
    resource: defaultResource()
      .merge(resourceFromAttributes({ 'service.name': 'streamward', 'service.version': version() }))
      .merge(detectResources({ detectors: [resourceAttributesEnvDetector, serviceNameEnvDetector] })),
    idGenerator: {
      generateSpanId: () => random.generateSpanId(),
      // So the id in an error message also finds a trace that no caller began.
      generateTraceId() {
        const id = requestId.replaceAll('-', '');
        return isValidTraceId(id) ? id : random.generateTraceId();
      },
    },
    spanProcessors: [
      new BatchSpanProcessor({
        exporter,
        // The queue is bounded in `record`, where a request's spans are dropped together and are not even made.
        maxQueueSize: Infinity,
        maxExportBatchSize: Math.min(maxQueueSize, numberIn('OTEL_BSP_MAX_EXPORT_BATCH_SIZE', 1) ?? 512),
        scheduledDelayMillis: numberIn('OTEL_BSP_SCHEDULE_DELAY', 0),
        exportTimeoutMillis: numberIn('OTEL_BSP_EXPORT_TIMEOUT', 1),
      }),
    ],
  });
  const tracer = provider.getTracer('streamward', version());
  const origins = new Map<string, URL>();

  return {
    configure({ upstreams }: Settings): void {
      for (const { name, origin } of upstreams) origins.set(name, new URL(origin));
    },
    record(record: ExchangeRecord, now: number): void {
      if (waiting >= maxQueueSize) return drop(1 + record.attempts.length, 'the queue is full');
      requestId = record.request_id;
      const made = writeSpans(tracer, record, now, origins);
      waiting += made;
    },
    async close(): Promise<void> {
      // A failed export has been counted and logged.
      await Promise.race([provider.shutdown().catch(() => {}), sleep(FLUSH_MS, undefined, { ref: false })]);
    },
  };
}

function samplerOf(name: string): Sampler {
  const rootName = name.replace(/^parentbased_/, '');
  const root = chosen<Sampler>(SAMPLERS, 'OTEL_TRACES_SAMPLER, after any parentbased_,', rootName);
  return rootName === name ? root : new ParentBasedSampler({ root });
}

function chosen<Made>(choices: Record<string, () => Made>, name: string, value: string): Made {
  const make = new Map(Object.entries(choices)).get(value);
  if (!make) throw new Error(`${name} must be ${Object.keys(choices).join(' or ')}`);
  return make();
}

function numberIn(name: string, least: number, most = 2 ** 31 - 1): number | undefined {
  const value = variable(name);
  if (value === undefined) return undefined;
  if (Number(value) >= least && Number(value) <= most) return Number(value);
  throw new Error(`${name} must be a number from ${least} to ${most}`);
}

function otlpVariable(suffix: string): { name: string; value: string | undefined } {
  const forTraces = `OTEL_EXPORTER_OTLP_TRACES_${suffix}`;
  const name = variable(forTraces) === undefined ? `OTEL_EXPORTER_OTLP_${suffix}` : forTraces;
  return { name, value: variable(name) };
}

/** An empty variable counts as unset, and names are in any case. */
function variable(name: string): string | undefined {
  return process.env[name]?.trim().toLowerCase() || undefined;
}
