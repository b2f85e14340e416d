import { detach } from '../core/bytes.ts';
import type { ExchangeRecord } from '../core/record.ts';
import type { Settings } from '../core/settings.ts';

export const OTHER_MODEL = 'other';
export const MAX_LEARNED_MODELS = 100;
export const MAX_TOKEN_PAIRS = 1000;
/** Each is 69 lines of a scrape, which is written on the streams' event loop. */
export const MAX_TIMED_PAIRS = 100;
/** No controls, and no lone surrogates: two of those would be one name in UTF-8, which fails the scrape. */
const VALID_NAME = /^[\p{L}\p{M}\p{N}\p{P}\p{S} ]{1,200}$/u;

/** Bounds the `model` label, since a client can send any name and Prometheus keeps every series. */
export class ModelLabels {
  /** From a name to our own copy of it. A record's string may be a slice that keeps a whole request body alive. */
  private readonly labels = new Map<string, string>();
  private learned = 0;

  /** A name in the configuration always has a label, and keeps it after a reload. */
  configure({ upstreams, clients }: Settings): void {
    const patterns = [
      ...upstreams.flatMap((upstream) => [...(upstream.models ?? []), ...upstream.rename.keys()]),
      ...(typeof clients === 'object' ? clients.flatMap((client) => client.models ?? []) : []),
    ];
    for (const name of patterns) if (!name.includes('*')) this.labels.set(name, name);
  }

  /** Any other name gets one when an upstream first answers for it, while there is room. */
  of({ model, upstream, status, outcome, first_output_ms }: ExchangeRecord): string {
    if (model === null) return 'none';
    const label = this.labels.get(model);
    if (label !== undefined) return label;
    const answered = upstream !== null && status < 300 && (outcome === 'complete' || first_output_ms !== null);
    if (!answered || this.learned === MAX_LEARNED_MODELS || !VALID_NAME.test(model)) return OTHER_MODEL;
    this.learned++;
    const copy = detach(model);
    return this.labels.getOrInsert(copy, copy);
  }
}

/** Clients or upstreams times models could be a great many series, so the pairs have a cap of their own. */
export class ModelPairs {
  private readonly models = new Map<string, Set<string>>();
  private room: number;

  constructor(limit: number) {
    this.room = limit;
  }

  /** The label of `model` beside that client or upstream. */
  of(owner: string, model: string): string {
    const models = this.models.getOrInsertComputed(owner, () => new Set());
    if (models.has(model)) return model;
    if (this.room === 0) return OTHER_MODEL;
    this.room--;
    models.add(model);
    return model;
  }
}
