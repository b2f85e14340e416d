// Times as people type them.
import { parseDuration } from '../../core/duration.ts';
import { UsageError } from '../flags.ts';

/** Epoch milliseconds. `until` is the first moment that is left out. */
export interface Period {
  since: number;
  until: number;
}

const AROUND_MS = 15 * 60_000;
const DAY_MS = 86_400_000;
const DAY = /(?<day>\d{4}-\d\d-\d\d|today|yesterday)/;
const CLOCK = /(?<hour>\d\d?)(?=:| ?[ap]m)(?<rest>:\d\d(?::\d\d(?:\.\d+)?)?)?(?: ?(?<half>[ap])m)?/;
const ZONE = /(?<zone>z|utc|[+-]\d\d:?\d\d|[a-z]+\/[\w/+-]+)/;
const MOMENT = new RegExp(`^${DAY.source}?(?:(?:^|[t ])${CLOCK.source})?(?: ?${ZONE.source})?$`, 'i');

export function readPeriod(
  { since, until, around }: Partial<Record<keyof Period | 'around', string>>,
  now: number,
): Period {
  if (around !== undefined) {
    if (since !== undefined || until !== undefined)
      throw new UsageError('--around takes the place of --since and --until');
    const named = readTime('--around', around, now, now + AROUND_MS);
    return named.since < named.until ? named : { since: named.since - AROUND_MS, until: named.until + AROUND_MS };
  }
  const start = since === undefined ? -Infinity : readTime('--since', since, now, now).since;
  // In `--since 23:00 --until 01:00`, the second is the next one after the first.
  const latest = since === undefined || spanIn(since) >= 0 ? now : start + DAY_MS;
  const end = until === undefined ? Infinity : readTime('--until', until, now, latest).until;
  if (end <= start) throw new UsageError('--until must be later than --since');
  return { since: start, until: end };
}

/** A whole day, or a period of no length. A time with no day is the last such time by `latest`. */
function readTime(flag: string, text: string, now: number, latest: number): Period {
  const span = spanIn(text);
  if (span <= now) return { since: now - span, until: now - span };
  const { day, hour, rest = ':00', half, zone } = MOMENT.exec(text.trim().toLowerCase())?.groups ?? {};
  const problem = `${flag} takes a time such as 15:00, 3pm, yesterday 15:00, 2025-06-01, 2025-06-01T14:00+08:00, or 2h for two hours ago`;
  if ((day ?? hour) === undefined || (half && Number(hour) > 12)) throw new UsageError(problem);
  try {
    const timeZone = zone === 'z' ? 'UTC' : (zone ?? Temporal.Now.timeZoneId());
    const dayOf = (time: number) =>
      Temporal.Instant.fromEpochMilliseconds(time).toZonedDateTimeISO(timeZone).toPlainDate();
    const daysAgo = ['today', 'yesterday'].indexOf(day ?? '');
    const date = daysAgo >= 0 ? dayOf(now).subtract({ days: daysAgo }) : Temporal.PlainDate.from(day ?? dayOf(latest));
    const at = (days: number, plainTime?: string) =>
      date.add({ days }).toZonedDateTime({ timeZone, plainTime }).epochMilliseconds;
    if (hour === undefined) return { since: at(0), until: at(1) };
    const hours = half ? (Number(hour) % 12) + (half === 'p' ? 12 : 0) : hour;
    const clock = String(hours).padStart(2, '0') + rest;
    const time = at(day === undefined && at(0, clock) > latest ? -1 : 0, clock);
    return { since: time, until: time };
  } catch (error) {
    throw error instanceof RangeError ? new UsageError(problem) : error;
  }
}

/** `1M` and `1ms` are more likely a month and a typo than what they would mean here. */
function spanIn(text: string): number {
  return /M|ms/.test(text) ? NaN : parseDuration(text.trim().replace(/ ago$/, ''));
}

/** In this machine's zone, like the times that people type. */
export function localTime(time: number): string {
  const zoned = Temporal.Instant.fromEpochMilliseconds(Math.floor(time)).toZonedDateTimeISO(Temporal.Now.timeZoneId());
  const text = zoned.toPlainDateTime().toString({ smallestUnit: 'second' }).replace('T', ' ');
  return `${text} ${zoned.offsetNanoseconds === 0 ? 'UTC' : zoned.offset}`;
}
