import type { Observer, Vitals } from '../core/observer.ts';
import type { Settings } from '../core/settings.ts';
import { createLog, type LineWriter } from './log.ts';
import { createMetrics } from './metrics.ts';
import { StatusBoard, type Status } from './status.ts';
import { Stdout } from './stdout.ts';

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
  metrics(): Promise<string>;
  status(): Status;
  /** Flushes the log. If stdout is blocked it gives up, and the pending write keeps Node alive until `process.exit`. */
  close(): Promise<void>;
}

export function createTelemetry({ settings, vitals, logTo }: TelemetryOptions): Telemetry {
  const output = logTo ?? new Stdout();
  const log = createLog(settings.log.level, output);
  const metrics = createMetrics(vitals);
  const board = new StatusBoard(Date.now());
  metrics.configure(settings);

  return {
    log: log.logger,
    metricsContentType: metrics.contentType,
    record(record) {
      const now = Date.now();
      log.record(record, now);
      metrics.record(record);
      board.add(record, now);
    },
    heartbeat: metrics.heartbeat,
    configure(reloaded) {
      log.logger.level = reloaded.log.level;
      metrics.configure(reloaded);
    },
    metrics: () => metrics.scrape(output.dropped ?? 0),
    status: () => board.read(vitals, output.dropped ?? 0, Date.now()),
    close: async () => output.close?.(),
  };
}
