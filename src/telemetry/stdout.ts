import { fstatSync, write, writeSync } from 'node:fs';

/** A system call for each line would cost more than the rest of a record. */
const BATCH_MS = 25;
/** Half of a usual pipe, so that a reader which keeps up is never outrun within one busy tick. */
const BATCH_CHARS = 32 * 1024;
const RETRY_MS = 5;
const MAX_BACKLOG_BYTES = 8 * 1024 * 1024;
const CLOSE_DEADLINE_MS = 2000;
const LF = 0x0a;
const NEWLINE = Buffer.of(LF);

/**
 * Writes lines to stdout in batches. It never blocks the streams: when the reader falls far behind, lines are dropped.
 * pino's destination and `fs.Utf8Stream` sleep 100 ms on a full pipe, which caps a busy log at under 1 MB a second.
 */
export class Stdout {
  dropped = 0;
  readonly isTerminal = process.stdout.isTTY;
  /** Asking Node for stdout also puts a pipe into non-blocking mode, except on Windows. */
  private readonly fd = process.stdout.fd;
  private readonly nonBlocking = isPipe(this.fd) && process.platform !== 'win32';
  private lines: string[] = [];
  private chars = 0;
  private backlog: Buffer[] = [];
  private backlogBytes = 0;
  /** `torn`: part of a line is out and its rest was dropped, as when the disk fills. It is ended before any other. */
  private lastLine: 'whole' | 'begun' | 'torn' = 'whole';
  private timer: NodeJS.Timeout | undefined;
  private writing = false;
  private onIdle: (() => void) | undefined;
  private closing: Promise<void> | undefined;

  constructor() {
    process.on('exit', this.flushAtExit);
  }

  write(line: string): void {
    this.lines.push(line);
    this.chars += line.length;
    if (this.chars >= BATCH_CHARS || this.closing) this.flush();
    else this.flushIn(BATCH_MS);
  }

  /** Resolves when all is written, or after the deadline if the reader is blocked. */
  close(): Promise<void> {
    return (this.closing ??= new Promise((resolve) => {
      const deadline = setTimeout(resolve, CLOSE_DEADLINE_MS);
      this.onIdle = () => {
        clearTimeout(deadline);
        resolve();
      };
      process.off('exit', this.flushAtExit);
      this.flush();
    }));
  }

  private flushIn(ms: number): void {
    if (this.timer) return;
    this.timer = setTimeout(() => {
      this.timer = undefined;
      this.flush();
    }, ms).unref();
  }

  private flush(): void {
    this.sealBatch();
    if (this.nonBlocking) this.writeWhatFits();
    else this.writeInBackground();
    if (this.backlogBytes === 0) this.onIdle?.();
  }

  private sealBatch(): void {
    const lines = this.lines.length;
    if (lines === 0) return;
    if (this.backlogBytes < MAX_BACKLOG_BYTES) {
      const bytes = Buffer.from(this.lines.join(''));
      this.backlog.push(bytes);
      this.backlogBytes += bytes.length;
    } else {
      this.dropped += lines;
    }
    this.lines = [];
    this.chars = 0;
  }

  private writeWhatFits(): void {
    while (this.backlog.length > 0) {
      try {
        this.wrote(writeSync(this.fd, this.nextBytes));
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code === 'EAGAIN') return this.flushIn(RETRY_MS);
        this.dropBatch();
      }
    }
  }

  /** A slow disk or a paused terminal holds up a pool thread, not the event loop. */
  private writeInBackground(): void {
    if (this.writing || this.backlog.length === 0) return;
    if (this.backlog.length > 1) this.backlog = [Buffer.concat(this.backlog)];
    const bytes = this.nextBytes;
    const done = (error?: Error | null, count = bytes.length) => {
      this.writing = false;
      if (error) this.dropBatch();
      else this.wrote(count);
      if (this.backlog.length > 0 || this.closing) this.flush();
    };
    this.writing = true;
    // A Windows console takes UTF-8 only through Node's own stream.
    if (process.platform === 'win32' && process.stdout.isTTY) process.stdout.write(bytes, done);
    else write(this.fd, bytes, done);
  }

  private get nextBytes(): Buffer {
    return this.lastLine === 'torn' ? NEWLINE : this.backlog[0]!;
  }

  private wrote(count: number): void {
    if (count === 0) return;
    const bytes = this.nextBytes;
    this.lastLine = bytes[count - 1] === LF ? 'whole' : 'begun';
    if (bytes === NEWLINE) return;
    this.backlogBytes -= count;
    if (count < bytes.length) this.backlog[0] = bytes.subarray(count);
    else this.backlog.shift();
  }

  private dropBatch(): void {
    const bytes = this.backlog.shift()!;
    this.backlogBytes -= bytes.length;
    for (let at = bytes.indexOf(LF); at >= 0; at = bytes.indexOf(LF, at + 1)) this.dropped++;
    if (this.lastLine === 'begun') this.lastLine = 'torn';
  }

  /** The last lines before a crash are the ones that explain it. */
  private readonly flushAtExit = (): void => {
    // That batch is already with the pool thread.
    if (this.writing && this.lastLine !== 'torn') this.backlog.shift();
    this.sealBatch();
    this.writeWhatFits();
  };
}

function isPipe(fd: number): boolean {
  const stats = fstatSync(fd);
  return stats.isFIFO() || stats.isSocket();
}
