import type { Ledger } from '../../core/ledger.ts';
import type { Store } from '../../store/index.ts';
import type { RedisConnection } from '../../store/redis.ts';
import type { Label, Recording } from '../recording.ts';
import { Streams, type Refusal } from '../streams.ts';
import { Layout, LINGER_MS, LOST_MS } from './layout.ts';
import { Download, Upload, type Transfer } from './transfer.ts';

/** Longer than other requests wait, since going on without an answer could mean paying for a second generation. */
const ASK_MS = 1000;

/** Close these before the store, whose connection they use. `keep` is `resume.keep`. */
export function openStreams({ redis }: Store, ledger: Ledger, keep: number): Streams {
  return redis ? new RedisStreams(ledger, keep, redis) : new Streams(ledger, keep);
}

/** Every replica's streams. This replica's own are served from memory, so they never wait for Redis. */
class RedisStreams extends Streams {
  protected override linger = LINGER_MS;
  private readonly redis: RedisConnection;
  private readonly layout: Layout;
  /** Both by generation. */
  private readonly uploads = new Map<string, Transfer>();
  private readonly downloads = new Map<string, Transfer>();

  constructor(ledger: Ledger, keep: number, redis: RedisConnection) {
    super(ledger, keep);
    this.redis = redis;
    this.layout = new Layout(redis);
    redis.subscribe(this.layout.channel, (generation) => {
      void this.uploads.get(generation)?.run();
      void this.downloads.get(generation)?.run();
    });
  }

  override async start(label: Label): Promise<Recording | Refusal> {
    const { redis, layout, keep } = this;
    const here = await super.find(label.key);
    if (here) return here;
    const claim = { offset: 0, bytes: '', total: 0, keep };
    const receipt = await redis.ask(() => layout.write(label, claim), ASK_MS);
    if (receipt === 'taken') return (await this.find(label.key)) ?? 'unavailable';
    const recording = await super.start(label);
    if (typeof recording === 'object' && recording.label === label) new Upload(recording, layout, this.uploads, keep);
    else void redis.send(() => layout.write(label, { ...claim, ending: 'overloaded', keep: 0 }));
    return recording;
  }

  override async find(key: string): Promise<Recording | Refusal> {
    return (await super.find(key)) ?? this.copy(() => this.layout.find(key));
  }

  override async findByTicket(ticketKey: string): Promise<Recording | Refusal> {
    return (await super.findByTicket(ticketKey)) ?? this.copy(() => this.layout.findByTicket(ticketKey));
  }

  override async stop(key: string): Promise<boolean | 'unavailable'> {
    if (await super.stop(key)) return true;
    const label = await this.lookUp(() => this.layout.find(key, 'stop'));
    return label === 'unavailable' ? label : label !== undefined;
  }

  /** Sends what Redis still lacks, so that other replicas can replay it. */
  override async close(): Promise<void> {
    await Promise.all(this.uploads.values().map((upload) => upload.run()));
    for (const transfer of [...this.uploads.values(), ...this.downloads.values()]) transfer.finish();
    await super.close();
  }

  private async lookUp(find: () => Promise<Label | null>): Promise<Label | 'unavailable' | undefined> {
    const label = await this.redis.ask(find, ASK_MS);
    if (label !== null) return label ?? 'unavailable';
    // Redis may have come back empty, and other replicas may not have sent their streams again yet.
    return performance.now() - this.redis.recoveredAt < LOST_MS ? 'unavailable' : undefined;
  }

  /** The local copy of another replica's stream. All its followers here share one. */
  private async copy(find: () => Promise<Label | null>): Promise<Recording | Refusal> {
    const label = await this.lookUp(find);
    if (typeof label !== 'object') return label;
    const running = this.downloads.get(label.generation);
    if (running) return running.recording;
    const recording = this.create(label);
    return recording === 'full' ? recording : new Download(recording, this.layout, this.downloads).recording;
  }
}
