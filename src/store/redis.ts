import { EventEmitter } from 'node:events';
import type { Redis } from 'ioredis';
import type { Logger } from '../core/observer.ts';

/** Of every key and channel. A changed layout takes a new number, so that two versions never misread each other. */
export const PREFIX = 'streamward:1:';

/** Lua that sets `now` by Redis's clock, the only one that all replicas share. */
export const LUA_NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`;

/** The longest that a request waits for an answer which it can do without. */
const ASK_MS = 250;
/** A connection that owes an answer for this long is replaced. */
const SILENCE_MS = 3000;
const WARN_EVERY_MS = 60_000;

const reconnectWait = (tries: number): number => Math.min(tries * 100, 1000);

/** Reconnects by itself, and emits `up` each time. Nothing is queued while it is down, and no call on it rejects. */
export class RedisConnection extends EventEmitter<{ up: [] }> {
  readonly client: Redis;
  /** When the connection last came back after a failure. */
  recoveredAt = -Infinity;
  isCluster = false;
  private readonly log: Logger;
  /** Since the connection was last usable. */
  private retries = 0;
  /** Why the connection is down, as last logged. */
  private failure: string | undefined;
  /** The server that we are connected to has been found to take writes. */
  private isChecked = false;
  private warnedAt = -Infinity;
  /** Commands that are past their deadline. While there is one, requests do not wait for Redis. */
  private overdue = 0;

  /** Waits for the first try to connect, which need not succeed. */
  static async open(url: string, log: Logger): Promise<RedisConnection> {
    const { Redis } = await import('ioredis');
    const client = new Redis(url, {
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      autoResubscribe: false,
      maxRetriesPerRequest: 0,
      connectTimeout: SILENCE_MS,
      socketTimeout: SILENCE_MS,
      disconnectTimeout: 0,
      retryStrategy: (): number => reconnectWait(++connection.retries),
      // After a failover our server may be a replica, while its address leads to the new primary.
      reconnectOnError: ({ message }) => /\bREADONLY\b/.test(message),
    });
    const connection = new RedisConnection(client, log);
    await new Promise<void>((resolve) => {
      connection.once('up', resolve);
      client.once('close', resolve);
      // A server that is loading its data neither accepts nor closes.
      setTimeout(resolve, SILENCE_MS).unref();
    });
    return connection;
  }

  private constructor(client: Redis, log: Logger) {
    super();
    this.client = client;
    this.log = log;
    client.on('error', (error) => this.failed(error.message));
    client.on('reconnecting', () => this.failed('the connection closed'));
    client.on('ready', () => void this.checkServer());
    client.on('close', () => (this.isChecked = false));
  }

  get isUp(): boolean {
    return this.isChecked && this.client.status === 'ready';
  }

  /** Whether `ask` would try. */
  get isAnswering(): boolean {
    return this.overdue === 0 && this.isUp;
  }

  /** Runs a command in the background. Gives nothing if it failed. */
  async send<T>(command: (client: Redis) => Promise<T>): Promise<T | undefined> {
    try {
      return this.isUp ? await command(this.client) : undefined;
    } catch (error) {
      if (!this.isUp || performance.now() - this.warnedAt < WARN_EVERY_MS) return undefined;
      this.warnedAt = performance.now();
      // Only the message: the error also holds the command, and with it an answer's text.
      this.log.warn({ reason: (error as Error).message }, 'Redis refused a command');
      return undefined;
    }
  }

  /** Runs a command that a request is waiting for. Gives nothing if it failed or was late. */
  async ask<T>(command: (client: Redis) => Promise<T>, timeout = ASK_MS): Promise<T | undefined> {
    if (!this.isAnswering) return undefined;
    const answer = this.send(command);
    const late = Promise.withResolvers<'late'>();
    // Timers run before sockets are read. If it was this process that stalled, the answer is already there.
    const timer = setTimeout(() => setImmediate(late.resolve, 'late'), timeout);
    const isLate = (await Promise.race([answer.then(() => clearTimeout(timer)), late.promise])) === 'late';
    if (!isLate) return answer;
    this.overdue++;
    void answer.then(() => this.overdue--);
    return undefined;
  }

  /** Listens on a second connection, which is replaced whenever the first is. Messages may be missed. */
  subscribe(channel: string, onMessage: (message: string) => void): void {
    // The first connection reports what is wrong with Redis.
    const subscriber = this.client.duplicate({ retryStrategy: reconnectWait }).on('error', () => {});
    subscriber.on('ready', () => void subscriber.subscribe(channel).catch(() => {}));
    subscriber.on('message', (_channel, message) => onMessage(message));
    this.on('up', () => subscriber.status === 'ready' && subscriber.disconnect(true));
    this.client.once('end', () => subscriber.disconnect());
  }

  /** The ping lets what has been sent arrive first. */
  async close(): Promise<void> {
    await this.ask((client) => client.ping());
    this.client.disconnect();
  }

  private async checkServer(): Promise<void> {
    // An ACL may forbid INFO.
    const info = await this.client.info().catch(() => '');
    if (this.client.status !== 'ready') return;
    this.isCluster = /^cluster_enabled:1/m.test(info);
    if (this.isCluster || /^role:slave/m.test(info)) {
      this.failed(this.isCluster ? 'Redis Cluster is not supported' : 'the server is a read-only replica', true);
      return this.client.disconnect(true);
    }
    if (this.failure) this.recoveredAt = performance.now();
    this.failure = undefined;
    this.isChecked = true;
    this.retries = 0;
    this.log.info({}, 'Redis is connected');
    this.emit('up');
  }

  /** An outage is logged once, and again if it turns out that the server is of the wrong kind. */
  private failed(reason: string, isWrongServer = false): void {
    if (this.failure === reason || (this.failure && !isWrongServer)) return;
    this.failure = reason;
    this.log.warn({ reason }, 'Redis is unreachable; streams, limits and pins are local until it is back');
  }
}
