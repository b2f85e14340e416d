import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';
import type { Ledger } from '../../core/ledger.ts';
import type { Label, Recording } from '../recording.ts';
import { MemoryStreams, type Setback, type Streams } from '../streams.ts';
import { Archive, LINGER_MS, LOST_MS, TICK_MS } from './archive.ts';
import { Download } from './download.ts';
import type { Errand } from './errand.ts';
import type { Link } from '../../store/redis/link.ts';
import { Upload } from './upload.ts';

/** Longer than other requests wait: going on without an answer could mean paying for a second generation. */
const ASK_MS = 1000;

/** Every replica's streams. This replica's own are served from memory, so they never wait for Redis. */
export class RedisStreams implements Streams {
  private readonly local: MemoryStreams;
  private readonly link: Link;
  private readonly archive: Archive;
  private readonly subscriber: Redis;
  /** Both by generation. */
  private readonly uploads = new Map<string, Upload>();
  private readonly downloads = new Map<string, Download>();
  private readonly ticker = setInterval(() => this.checkSubscriber(), TICK_MS).unref();

  constructor(ledger: Ledger, keep: number, link: Link) {
    this.local = new MemoryStreams(ledger, keep, LINGER_MS);
    this.link = link;
    this.archive = new Archive(link.redis, randomUUID());
    link.redis.on('ready', () => {
      for (const errand of this.errands) void errand.run();
    });
    // The link reports what goes wrong with Redis, and a nudge that is missed only costs a tick.
    this.subscriber = link.redis.duplicate().on('error', ignore);
    this.subscriber.on('ready', () => void this.subscriber.subscribe(this.archive.channel).catch(ignore));
    this.subscriber.on('message', (_channel, generation) => {
      void this.uploads.get(generation)?.run();
      void this.downloads.get(generation)?.run();
    });
  }

  get keep(): number {
    return this.local.keep;
  }

  set keep(keep: number) {
    this.local.keep = keep;
  }

  async start(label: Label): Promise<Recording | Setback> {
    const { local, link, archive } = this;
    const here = await local.find(label.key);
    if (here) return here;
    const claim = { head: undefined, offset: 0, bytes: '', total: 0, ending: undefined, keep: local.keep };
    const receipt = await link.ask(() => archive.write(label, claim), ASK_MS);
    if (receipt === 'taken') return (await this.find(label.key)) ?? 'unavailable';
    const recording = await local.start(label);
    if (typeof recording === 'object' && recording.label === label) {
      enlist(this.uploads, label, new Upload(recording, link, archive, local.keep));
    } else {
      void link.send(() => archive.write(label, { ...claim, ending: 'overloaded', keep: 0 }));
    }
    return recording;
  }

  async find(key: string): Promise<Recording | Setback | undefined> {
    return (await this.local.find(key)) ?? this.copy(await this.link.ask(() => this.archive.find(key), ASK_MS));
  }

  async findByTicket(ticketKey: string): Promise<Recording | Setback | undefined> {
    const here = await this.local.findByTicket(ticketKey);
    return here ?? this.copy(await this.link.ask(() => this.archive.findByTicket(ticketKey), ASK_MS));
  }

  async stop(key: string): Promise<boolean | Setback> {
    if (await this.local.stop(key)) return true;
    const found = await this.link.ask(() => this.archive.stop(key), ASK_MS);
    return found === undefined || (!found && this.isRefilling) ? 'unavailable' : found;
  }

  /** Sends what Redis still lacks, so that other replicas can replay it. */
  async close(): Promise<void> {
    clearInterval(this.ticker);
    this.subscriber.disconnect();
    await Promise.all([...this.uploads.values()].map((upload) => upload.run()));
    for (const errand of this.errands) errand.finish();
    await this.local.close();
  }

  /** Redis may have come back empty, and other replicas may not have sent their streams again yet. */
  private get isRefilling(): boolean {
    return performance.now() - this.link.recoveredAt < LOST_MS;
  }

  /** `null` is Redis's word that there is no such stream, and `undefined` its silence. */
  private copy(label: Label | null | undefined): Recording | Setback | undefined {
    if (label === undefined) return 'unavailable';
    if (label === null) return this.isRefilling ? 'unavailable' : undefined;
    const running = this.downloads.get(label.generation);
    if (running) return running.recording;
    const recording = this.local.unlisted(label);
    if (recording !== 'full') enlist(this.downloads, label, new Download(recording, this.link, this.archive));
    return recording;
  }

  private get errands(): Errand[] {
    return [...this.uploads.values(), ...this.downloads.values()];
  }

  /** A connection that only listens would never find out that its peer has gone. */
  private checkSubscriber(): void {
    if (this.uploads.size + this.downloads.size > 0) this.subscriber.ping().catch(ignore);
  }
}

function enlist<Kind extends Errand>(errands: Map<string, Kind>, { generation }: Label, errand: Kind): void {
  errands.set(generation, errand);
  errand.onDone = () => errands.delete(generation);
}

function ignore(): void {}
