import { OUTCOMES } from '../../core/record.ts';
import { FAILED, idsIn, matcher, NAME_FIELDS, type Search } from '../../core/search.ts';
import type { Period } from './period.ts';
import { OUR_START, type LoggedExchange } from './records.ts';

/** How a record begins, as we write it. */
const OUR_TIME = /\{"level":"\w+","time":"([\d-]{10}T[\d:.]{12}Z)","request_id"/;
const FAILURES = OUTCOMES.filter((outcome) => outcome !== 'complete');

/** Why a record is left out. */
export type Miss = 'before_since' | 'unmatched';

/** Which records the report is about. */
export class Filter {
  readonly period: Period;
  /** It asks for more than a period. */
  readonly isSearch: boolean;
  private readonly matches: ReturnType<typeof matcher>;
  /** The line of a record that matches has each of these. */
  private readonly signs: RegExp[];

  constructor(search: Search, period: Period) {
    this.period = period;
    this.matches = matcher(search);
    const wanted = NAME_FIELDS.flatMap((field) => {
      const name = search[field];
      return name === undefined ? [] : [field === 'outcome' && name === FAILED ? FAILURES : [name]];
    });
    if (search.id !== undefined) wanted.unshift(idsIn(search.id));
    this.signs = wanted.map((texts) => new RegExp(texts.map(plainestPart).join('|'), 'i'));
    this.isSearch = wanted.length > 0;
  }

  get hasPeriod(): boolean {
    return this.period.since > -Infinity || this.period.until < Infinity;
  }

  /** What can be told without parsing the line, which is most of the report's work. */
  missOfLine(line: string): Miss | undefined {
    const start = this.hasPeriod ? OUR_TIME.exec(line) : null;
    // A crash can leave the start of one record in front of another.
    const isAlone = start !== null && !line.includes(OUR_START, start.index + 1);
    const miss = isAlone ? this.missOfTime(Date.parse(start[1] ?? '')) : undefined;
    if (miss) return miss;
    return this.signs.every((sign) => sign.test(line)) ? undefined : 'unmatched';
  }

  missOf({ time, fields }: LoggedExchange): Miss | undefined {
    return this.missOfTime(time ?? -Infinity) ?? (this.matches(fields) ? undefined : 'unmatched');
  }

  private missOfTime(time: number): Miss | undefined {
    if (time < this.period.since) return 'before_since';
    return time >= this.period.until ? 'unmatched' : undefined;
  }
}

/** The longest run of characters that no JSON writer escapes, as a pattern. */
function plainestPart(text: string): string {
  return RegExp.escape(
    text
      .normalize()
      .split(/[^\w.:@-]+/)
      .reduce((a, b) => (b.length > a.length ? b : a)),
  );
}
