import type { Observer, Vitals } from '../core/observer.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';
import { createLog, type LineWriter } from './log.ts';
import { createMetrics } from './metrics.ts';
import { StatusBoard, type Found, type Query, type Status } from './status.ts';
import { Stdout } from './stdout.ts';
import type { Tracing } from './tracing.ts';

export interface TelemetryOptions {
  settings: Settings;
  /** Read only by a scrape or the status page, so it may refer to parts that are made later. */
  vitals: Vitals;
  /** Takes each JSON line at once, newline included, in place of stdout. */
  logTo?: LineWriter;
}

export interface Telemetry extends Observer {
  readonly metricsContentType: string;
  /** Takes reloaded settings. Counts carry on. */
  configure(settings: Settings): void;
  /** The settings in use stay, and a metric says so. */
  reloadFailed(problems: readonly string[]): void;
  /** Loads OpenTelemetry's SDK, if its variables ask for traces. */
  startTracing(): Promise<void>;
  metrics(): Promise<string>;
  status(): Status;
  find(query: Query): Promise<Found>;
  /** Flushes the log and the spans. If stdout is blocked it gives up, and the pending write keeps Node alive until `process.exit`. */
  close(): Promise<void>;
}

/** In a batch a record costs a third as much to count, since the code stays cached. A scrape or a page counts first. */
const BATCH_MS = 25;

export function createTelemetry({ settings, vitals, logTo }: TelemetryOptions): Telemetry {
  const output = logTo ?? new Stdout();
  const log = createLog(settings.log.level, output);
  const metrics = createMetrics(vitals);
  const board = new StatusBoard(Date.now());
  metrics.configure(settings);
  let tracing: Tracing | undefined;
  const uncounted: { record: ExchangeRecord; now: number; json: string }[] = [];
  const count = (): void => {
    for (const { record, now, json } of uncounted.splice(0)) {
      metrics.record(record);
      board.add(record, now, json);
    }
  };

  return {
    log: log.logger,
    metricsContentType: metrics.contentType,
    record(record) {
      const now = Date.now();
      const json = JSON.stringify(record);
      log.record(record, now, json);
      tracing?.record(record, now);
      if (uncounted.push({ record, now, json }) === 1) setTimeout(count, BATCH_MS).unref();
    },
    heartbeat: metrics.heartbeat,
    configure(reloaded) {
      log.logger.level = reloaded.log.level;
      metrics.configure(reloaded);
      tracing?.configure(reloaded);
    },
    reloadFailed(problems) {
      log.logger.error({ problems }, 'reload failed; the old configuration stays');
      metrics.reloadFailed();
    },
    async startTracing() {
      if (!asksForTraces(process.env)) return;
      const { startTracing } = await import('./tracing.ts');
      try {
        tracing = startTracing(log.logger, metrics.dropSpans);
        tracing.configure(settings);
      } catch (error) {
        // These variables are often set for a whole cluster, so one that we can't follow must not stop the gateway.
        log.logger.warn({}, `tracing is off: ${(error as Error).message}`);
      }
    },
    metrics() {
      count();
      return metrics.scrape(output.dropped ?? 0);
    },
    status() {
      count();
      return board.read(vitals, output.dropped ?? 0, Date.now());
    },
    find(query) {
      count();
      return board.find(query, vitals, Date.now());
    },
    async close() {
      await Promise.all([output.close?.(), tracing?.close()]);
    },
  };
}

function asksForTraces(env: NodeJS.ProcessEnv): boolean {
  if (env.OTEL_SDK_DISABLED?.trim().toLowerCase() === 'true') return false;
  if (env.OTEL_TRACES_EXPORTER) return /\botlp\b/i.test(env.OTEL_TRACES_EXPORTER);
  return Boolean(env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT || env.OTEL_EXPORTER_OTLP_ENDPOINT);
}
