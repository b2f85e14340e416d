import { pipeline, type Readable } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import type { ByteString } from '../core/bytes.ts';
import type { StatedError } from '../core/failure.ts';
import { headerValue, type HeaderMap } from '../core/http.ts';
import { Framer } from '../sse/framer.ts';
import { postAlone } from '../upstream/lone-request.ts';
import { WIRES } from '../wires/index.ts';
import { joinPath } from '../wires/paths.ts';
import { readBlock } from '../wires/reader.ts';
import type { StreamReader } from '../wires/wire.ts';
import type { SampledWire, SampleRequest } from './samples.ts';

const MOST_BYTES = 4 * 2 ** 20;

export interface Target {
  base: URL;
  /** The Basic token of a login in the URL. */
  login: string | undefined;
  headers: Record<string, string>;
}

/** What came back for one request. Times are milliseconds from its start. */
export class Trace {
  /** Absent if no response came. */
  status: number | undefined;
  headers: HeaderMap = {};
  /** Decompressed. */
  body: ByteString = '';
  text = '';
  events = 0;
  unparsed = 0;
  heartbeats = 0;
  /** When each event with output arrived. */
  readonly arrivals: number[] = [];
  error: StatedError | undefined;
  /** Why the response did not end normally. */
  fault: string | undefined;
  /** We closed the connection, at the deadline or the size limit. */
  gaveUp = false;
  duration = 0;
  /** The time without a byte at the very end, and the longest such time. */
  lastSilence = 0;
  longestSilence = 0;
  readonly reader: StreamReader;

  constructor(wire: SampledWire) {
    this.reader = WIRES[wire].reader({ choices: 1, finishOptional: false });
  }

  header(name: string): string | undefined {
    return headerValue(this.headers, name);
  }

  get encoding(): string | undefined {
    const encoding = this.header('content-encoding')?.toLowerCase();
    return encoding === 'identity' ? undefined : encoding;
  }

  /** Moves the clock to a moment at which something arrived, or the response ended. */
  advance(now: number): void {
    this.lastSilence = now - this.duration;
    this.longestSilence = Math.max(this.longestSilence, this.lastSilence);
    this.duration = now;
  }

  read(block: ByteString): void {
    const { fields, data, reading } = readBlock(this.reader, block);
    if (reading.role === 'ping') this.heartbeats++;
    else if (fields.data !== undefined || fields.error !== undefined) this.events++;
    if (reading.role === 'unparsed') this.unparsed++;
    if (data && reading.output !== 'none') this.arrivals.push(this.duration);
    // What follows an error is a notice for chat UIs, not the answer.
    if (!this.error) this.text += reading.text;
    this.error ??= reading.error;
  }
}

/** Sends one request and follows its response to the end, or to the deadline. Never rejects. */
export async function follow(
  target: Target,
  wire: SampledWire,
  sample: SampleRequest,
  deadlineMs: number,
): Promise<Trace> {
  const trace = new Trace(wire);
  const framer = new Framer();
  const signal = AbortSignal.timeout(deadlineMs);
  const start = performance.now();
  try {
    const { url, headers } = addressed(target, sample);
    // `fetch` would hide compression, and has timeouts of its own that could be taken for the path's.
    const response = await postAlone(url, headers, JSON.stringify(sample.body), signal);
    trace.advance(performance.now() - start);
    trace.status = response.statusCode;
    trace.headers = response.headers;
    for await (const chunk of decompressed(response.body, trace.encoding)) {
      trace.advance(performance.now() - start);
      const bytes = (chunk as Buffer).toString('latin1');
      trace.body += bytes;
      framer.push(bytes);
      for (let block = framer.next(); block !== undefined; block = framer.next()) trace.read(block);
      if (trace.body.length > MOST_BYTES) throw new Error(`it ran past ${MOST_BYTES / 2 ** 20} MiB`);
    }
  } catch (error) {
    trace.gaveUp = signal.aborted || trace.body.length > MOST_BYTES;
    trace.fault = signal.aborted ? 'no end in time' : describeFault(error);
  }
  trace.advance(performance.now() - start);
  if (framer.tailLength > 0) trace.read(framer.takeTail());
  return trace;
}

export function addressed(target: Target, sample: SampleRequest): { url: URL; headers: HeaderMap } {
  const [path = '', query = ''] = sample.path.split('?');
  const url = new URL(target.base);
  url.pathname = joinPath(url.pathname.replace(/\/$/, ''), path);
  url.search = [url.search.slice(1), query].filter(Boolean).join('&');
  const own = { 'user-agent': 'streamward-doctor', authorization: target.login && `Basic ${target.login}` };
  return { url, headers: { ...own, ...sample.headers, ...target.headers } };
}

function decompressed(body: Readable, encoding: string | undefined): Readable {
  if (encoding === undefined) return body;
  return pipeline(body, encoding === 'br' ? createBrotliDecompress() : createUnzip(), () => {});
}

function describeFault(error: unknown): string {
  const { code, message } = error as NodeJS.ErrnoException;
  if (code === undefined || message.includes(code)) return message.trim();
  return `${code} ${message}`.trim();
}
