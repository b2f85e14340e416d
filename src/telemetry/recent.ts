import type { ExchangeRecord } from '../core/record.ts';

export const PAGE_BYTES = 128 * 1024;
export const PAGE_RECORDS = 128;

/** `time` is when it ended. */
export type TimedRecord = ExchangeRecord & { time: number };

/** Some records as lines of JSON. Outside the heap they cost the garbage collector nothing, and their size is exact. */
export class Page {
  readonly bytes: Buffer;
  used = 0;
  count = 0;

  constructor(bytes: Buffer = Buffer.allocUnsafeSlow(PAGE_BYTES)) {
    this.bytes = bytes;
  }

  includes(text: string): boolean {
    return this.bytes.subarray(0, this.used).includes(text);
  }

  /** The newest, newest first. */
  records(limit = Infinity): TimedRecord[] {
    const lines = this.bytes.toString('utf8', 0, this.used).split('\n').slice(0, -1).reverse();
    return lines.slice(0, limit).map((line) => JSON.parse(line) as TimedRecord);
  }
}

/** The latest records, in a fixed number of pages. The oldest page is written over. */
export class RecentRecords {
  /** Newest first. */
  readonly pages: Page[] = [];
  private readonly mostPages: number;

  constructor(mostPages: number) {
    this.mostPages = mostPages;
  }

  add(json: string, time: number): void {
    const line = `{"time":${time},${json.slice(1)}\n`;
    const size = Buffer.byteLength(line);
    if (size > PAGE_BYTES) return;
    let [page] = this.pages;
    if (!page || page.count === PAGE_RECORDS || page.used + size > PAGE_BYTES) {
      const [oldest] = this.pages.splice(this.mostPages - 1);
      // A search that is under way may still hold it.
      if (oldest) oldest.used = 0;
      this.pages.unshift((page = new Page(oldest?.bytes)));
    }
    page.used += page.bytes.write(line, page.used);
    page.count++;
  }

  newest(limit: number): TimedRecord[] {
    const records: TimedRecord[] = [];
    for (const page of this.pages) if (records.length < limit) records.push(...page.records(limit - records.length));
    return records;
  }
}
