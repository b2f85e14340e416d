import type { HealthState, UpstreamHealth, Vitals } from '../core/observer.ts';

/** At least as many as the status page shows. */
const MOST_LIVE = 100;

/** One worker's vitals at one moment. */
export type Reading = { [Name in Exclude<keyof Vitals, 'workerMetrics'>]: ReturnType<Vitals[Name]> };

export function readVitals(vitals: Vitals): Reading {
  return {
    activeExchanges: vitals.activeExchanges(),
    activeStreams: vitals.activeStreams(),
    liveExchanges: vitals.liveExchanges(MOST_LIVE),
    upstreams: vitals.upstreams(),
    bufferedBytes: vitals.bufferedBytes(),
    redisUp: vitals.redisUp(),
  };
}

/** The vitals of all workers as one. */
export function combineVitals(readings: () => Reading[]): Vitals {
  const sum = (of: (reading: Reading) => number) => () => readings().reduce((total, each) => total + of(each), 0);
  return {
    activeExchanges: sum((reading) => reading.activeExchanges),
    activeStreams: sum((reading) => reading.activeStreams),
    bufferedBytes: sum((reading) => reading.bufferedBytes),
    redisUp() {
      const views = readings().flatMap((reading) => reading.redisUp ?? []);
      return views.length === 0 ? null : views.every(Boolean);
    },
    liveExchanges: (limit) =>
      readings()
        .flatMap((reading) => reading.liveExchanges)
        .sort((a, b) => b.age_ms - a.age_ms)
        .slice(0, limit),
    upstreams() {
      const all = readings().flatMap((reading) => reading.upstreams);
      return Array.from(Map.groupBy(all, ({ name }) => name).values(), combineHealth);
    },
  };
}

const WORST_FIRST: HealthState['state'][] = ['down', 'up', 'unknown'];

/** Each worker has its own breakers. One that knows nothing gives way to one that does. */
function worstOf<View extends HealthState>(views: View[]): View {
  return views.reduce((a, b) => (isWorse(b, a) ? b : a));
}

/** An upstream is down since the first worker found it so, and up since the last one did. */
function isWorse(a: HealthState, b: HealthState): boolean {
  if (a.state !== b.state) return WORST_FIRST.indexOf(a.state) < WORST_FIRST.indexOf(b.state);
  return a.state === 'up' ? (a.since ?? 0) > (b.since ?? 0) : (a.since ?? Infinity) < (b.since ?? Infinity);
}

function combineHealth(views: UpstreamHealth[]): UpstreamHealth {
  const byModel = Map.groupBy(
    views.flatMap(({ models }) => models),
    ({ model }) => model,
  );
  return {
    ...worstOf(views),
    open_models: [...new Set(views.flatMap(({ open_models }) => open_models))],
    models: Array.from(byModel.values(), worstOf),
  };
}
