import cluster, { type Worker } from 'node:cluster';
import { createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConfigError } from '../config/problem.ts';
import type { Observer, Vitals } from '../core/observer.ts';
import type { Settings } from '../core/settings.ts';
import type { Proxy } from '../server/proxy.ts';
import { openStore, type Store } from '../store/index.ts';
import type { PrimaryCalls, WorkerCalls } from './calls.ts';
import { Channel } from './channel.ts';
import { SharedStore } from './shared-store.ts';
import { combineVitals, type Reading } from './vitals.ts';

/** The wait before a worker is replaced doubles with each death, and starts over once one has lived for STEADY_MS. */
const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 10_000;
const STEADY_MS = 30_000;
/** A scrape, a reload or a refusal goes on without the answer of a worker that is slower than this. */
const ANSWER_MS = 1000;
/** A worker that outlasts its drain by this much is stuck. */
const STUCK_MS = 5000;
/** Connections that may wait while no worker is ready. */
const MOST_WAITING = 4096;

interface Member {
  /** From 1. A replacement has the number of the worker that it replaces. */
  readonly number: number;
  readonly worker: Worker;
  readonly channel: Channel<WorkerCalls, PrimaryCalls>;
  readonly gone: Promise<unknown>;
  /** Connections that it has been sent and has not yet taken. */
  offered: number;
  reading?: Reading;
}

/**
 * The primary's side of `workers`. It accepts connections itself and deals them out. With cluster's own listener,
 * `reuse_port` would bind one for each worker, and a death or a drain would lose the connections that wait.
 */
export class WorkerPool implements Proxy {
  readonly listener = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
    void this.deal(socket.on('error', () => {}));
  });
  readonly vitals: Vitals = {
    ...combineVitals(() => [...this.ready].flatMap(({ reading }) => reading ?? [])),
    workerMetrics: () => this.askAll(({ channel, number }) => channel.ask('readMetrics', number)),
  };
  private settings: Settings;
  private readonly observer: Observer;
  private readonly store: Store;
  private readonly members = new Set<Member>();
  /** In the order of their turns. */
  private readonly ready = new Set<Member>();
  private readonly waiting: Socket[] = [];
  private isStopping = false;
  private closing: Promise<void> | undefined;

  /** Resolves once every worker is ready. `entry` is the file that they run. */
  static async start(entry: string, settings: Settings, observer: Observer): Promise<WorkerPool> {
    cluster.setupPrimary({ exec: entry, args: [], serialization: 'advanced' });
    const pool = new WorkerPool(settings, observer, await openStore(settings.redis, observer.log));
    const numbers = Array.from({ length: settings.workers }, (_, index) => index + 1);
    const results = await Promise.all(numbers.map((number) => pool.addWorker(number, FIRST_WAIT_MS)));
    const problems = results.find((lines) => lines.length > 0);
    if (problems) {
      await pool.drain(0);
      throw new ConfigError(problems);
    }
    return pool;
  }

  private constructor(settings: Settings, observer: Observer, store: Store) {
    this.settings = settings;
    this.store = store;
    this.observer = observer;
  }

  async refreshVitals(): Promise<void> {
    await this.askAll(async (member) => (member.reading = await member.channel.ask('readVitals')));
  }

  async reload(settings: Settings): Promise<void> {
    this.settings = settings;
    await this.askAll(({ channel }) => channel.ask('reload', settings));
  }

  async drain(grace: number): Promise<void> {
    this.isStopping = true;
    for (const socket of this.waiting.splice(0)) socket.destroy();
    const stops = Array.from(this.members, async (member) => {
      const kill = (): boolean => member.worker.process.kill('SIGKILL');
      const stuck = grace < Infinity ? setTimeout(kill, grace + STUCK_MS) : undefined;
      if (this.ready.has(member)) await member.channel.ask('drain', grace);
      clearTimeout(stuck);
      // It has sent its last record, and ignores gentler signals.
      kill();
      await member.gone;
    });
    await Promise.all(stops);
    await (this.closing ??= this.store.close());
  }

  private async askAll<Answer>(ask: (member: Member) => Promise<Answer | undefined>): Promise<Answer[]> {
    const late = sleep(ANSWER_MS, undefined, { ref: false });
    const answers = await Promise.all(Array.from(this.ready, (member) => Promise.race([ask(member), late])));
    return answers.filter((answer) => answer !== undefined);
  }

  /** Workers take turns, but one that is slow to take its connections is passed over. */
  private async deal(socket: Socket): Promise<void> {
    if (this.ready.size === 0) {
      if (this.isStopping || this.waiting.length >= MOST_WAITING) socket.destroy();
      else this.waiting.push(socket);
      return;
    }
    const member = this.ready.values().reduce((best, each) => (each.offered < best.offered ? each : best));
    this.ready.delete(member);
    this.ready.add(member);
    member.offered++;
    const answer = await member.channel.askWithSocket('serve', socket);
    member.offered--;
    if (answer !== undefined) return void socket.destroy();
    this.ready.delete(member);
    return this.deal(socket);
  }

  /** Gives what kept it from starting. `wait` is how long its replacement will wait, should it die young. */
  private async addWorker(number: number, wait: number): Promise<readonly string[]> {
    const startedAt = performance.now();
    const worker = cluster.fork();
    const loaded = Promise.withResolvers<void>();
    const shared = new SharedStore(this.store, () => this.askAll(({ channel }) => channel.ask('catchUp')));
    const calls: PrimaryCalls = {
      ...shared.calls,
      loaded: loaded.resolve,
      report: (records, heartbeats) => {
        for (const record of records) this.observer.record(record);
        for (let count = 0; count < heartbeats; count++) this.observer.heartbeat();
      },
      log: (level, fields, message) => this.observer.log[level]({ ...fields, worker: number }, message),
    };
    // A process that could not be started gives an error and no exit.
    const gone = new Promise<object>((resolve) => {
      worker.on('exit', (code, signal) => resolve({ code, signal }));
      worker.on('error', ({ message }) => resolve({ reason: message }));
    });
    const member: Member = { number, worker, channel: new Channel(worker, calls), gone, offered: 0 };
    this.members.add(member);

    void gone.then(() => {
      this.members.delete(member);
      this.ready.delete(member);
      shared.releaseAll();
    });

    const { settings } = this;
    const started = loaded.promise.then(() => member.channel.ask('start', settings));
    const problems = (await Promise.race([started, gone.then(() => undefined)])) ?? [
      `a worker died while starting: ${JSON.stringify(await gone)}`,
    ];
    if (problems.length > 0 || this.isStopping) {
      worker.process.kill('SIGKILL');
      return problems;
    }
    if (this.settings !== settings) member.channel.tell('reload', this.settings);
    this.ready.add(member);
    this.observer.log.info({ worker: number, pid: worker.process.pid }, 'a worker is ready');
    for (const socket of this.waiting.splice(0)) void this.deal(socket);
    void gone.then((how) => {
      const delay = performance.now() - startedAt > STEADY_MS ? FIRST_WAIT_MS : wait;
      const fields = { pid: worker.process.pid, ...how };
      this.replaceWorker(number, delay, fields, 'a worker died, and its streams with it; another will take its place');
    });
    return [];
  }

  /** Logs why, and tries after `wait`, for as long as it takes. */
  private replaceWorker(number: number, wait: number, fields: object, message: string): void {
    if (this.isStopping) return;
    this.observer.log.error({ worker: number, ...fields, wait_ms: wait }, message);
    const nextWait = Math.min(2 * wait, LONGEST_WAIT_MS);
    const replace = async (): Promise<void> => {
      if (this.isStopping) return;
      const problems = await this.addWorker(number, nextWait);
      if (problems.length > 0) this.replaceWorker(number, nextWait, { problems }, 'a worker could not start');
    };
    setTimeout(() => void replace(), wait).unref();
  }
}
