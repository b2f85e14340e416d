import cluster, { type Worker } from 'node:cluster';
import { createServer, type Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { ConfigError } from '../config/problem.ts';
import type { Observer } from '../core/observer.ts';
import type { Settings } from '../core/settings.ts';
import type { Proxy } from '../server/proxy.ts';
import { Limits, type Admission } from '../store/limits.ts';
import { Pins } from '../store/pins.ts';
import type { PrimaryCalls, WorkerCalls } from './calls.ts';
import { Channel } from './channel.ts';
import { combineVitals, type Reading } from './vitals.ts';

/** The wait before a worker is replaced doubles with each death, and starts over once one has lived for STEADY_MS. */
const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 10_000;
const STEADY_MS = 30_000;
/** A scrape takes the last reading of a worker that is slower than this. */
const READING_MS = 1000;
/** A worker that outlasts its drain by this much is stuck. */
const STUCK_MS = 5000;
/** Connections that may wait while no worker is ready. */
const MOST_WAITING = 4096;

interface Member {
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
  readonly vitals = combineVitals(() => [...this.ready].flatMap(({ reading }) => reading ?? []));
  private settings: Settings;
  private readonly observer: Observer;
  private readonly limits = new Limits();
  private readonly pins = new Pins();
  private readonly members = new Set<Member>();
  /** In the order of their turns. */
  private readonly ready = new Set<Member>();
  private readonly waiting: Socket[] = [];
  private isStopping = false;

  /** Resolves once every worker is ready. `entry` is the file that they run. */
  static async start(entry: string, settings: Settings, observer: Observer): Promise<WorkerPool> {
    cluster.setupPrimary({ exec: entry, args: [], serialization: 'advanced' });
    const pool = new WorkerPool(settings, observer);
    const results = await Promise.all(Array.from({ length: settings.workers }, () => pool.addWorker(FIRST_WAIT_MS)));
    const problems = results.find((lines) => lines.length > 0);
    if (!problems) return pool;
    await pool.drain(0);
    throw new ConfigError(problems);
  }

  private constructor(settings: Settings, observer: Observer) {
    this.settings = settings;
    this.observer = observer;
  }

  async refreshVitals(): Promise<void> {
    const readings = Array.from(this.ready, async (member) => {
      member.reading = await member.channel.ask('readVitals');
    });
    await Promise.race([Promise.all(readings), sleep(READING_MS, undefined, { ref: false })]);
  }

  async reload(settings: Settings): Promise<void> {
    this.settings = settings;
    await Promise.all(Array.from(this.ready, ({ channel }) => channel.ask('reload', settings)));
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
  private async addWorker(wait: number): Promise<readonly string[]> {
    const startedAt = performance.now();
    const worker = cluster.fork();
    const loaded = Promise.withResolvers<void>();
    const leases = new Map<number, Promise<Admission>>();
    const calls = this.callsFor(worker, leases, loaded.resolve);
    // A process that could not be started gives an error and no exit.
    const gone = new Promise<object>((resolve) => {
      worker.on('exit', (code, signal) => resolve({ code, signal }));
      worker.on('error', ({ message }) => resolve({ reason: message }));
    });
    const member: Member = { worker, channel: new Channel(worker, calls), gone, offered: 0 };
    this.members.add(member);

    void gone.then((how) => {
      this.members.delete(member);
      this.ready.delete(member);
      for (const lease of leases.keys()) calls.release(lease);
      if (this.isStopping) return;
      const delay = performance.now() - startedAt > STEADY_MS ? FIRST_WAIT_MS : wait;
      const fields = { worker: worker.process.pid, ...how, wait_ms: delay };
      this.observer.log.error(fields, 'a worker died, and its streams with it; another will take its place');
      setTimeout(() => void this.replaceWorker(Math.min(2 * delay, LONGEST_WAIT_MS)), delay).unref();
    });

    const { settings } = this;
    const started = loaded.promise.then(() => member.channel.ask('start', settings));
    const problems = (await Promise.race([started, gone.then(() => undefined)])) ?? ['a worker died while starting'];
    if (problems.length > 0 || this.isStopping) {
      worker.process.kill('SIGKILL');
      return problems;
    }
    if (this.settings !== settings) member.channel.tell('reload', this.settings);
    this.ready.add(member);
    this.observer.log.info({ worker: worker.process.pid }, 'a worker is ready');
    for (const socket of this.waiting.splice(0)) void this.deal(socket);
    return [];
  }

  private async replaceWorker(wait: number): Promise<void> {
    if (this.isStopping) return;
    const problems = await this.addWorker(wait);
    if (problems.length > 0 && !this.isStopping) this.observer.log.error({ problems }, 'a worker could not start');
  }

  /** Questions wait for the end of the turn, since a release or a pin from another worker may still be unread. */
  private callsFor(worker: Worker, leases: Map<number, Promise<Admission>>, loaded: () => void): PrimaryCalls {
    const { observer, limits, pins } = this;
    return {
      loaded,
      report(records, heartbeats) {
        for (const record of records) observer.record(record);
        for (let count = 0; count < heartbeats; count++) observer.heartbeat();
      },
      log: (level, fields, message) => observer.log[level]({ ...fields, worker: worker.process.pid }, message),
      async admit(client, isStream, lease) {
        const admitting = nextTurn().then(() => limits.admit(client, isStream));
        if (lease !== undefined) leases.set(lease, admitting);
        const admission = await admitting;
        return 'refusal' in admission ? admission.refusal : undefined;
      },
      release(lease) {
        void leases.get(lease)?.then((admission) => 'release' in admission && admission.release());
        leases.delete(lease);
      },
      getPin: (key) => nextTurn().then(() => pins.get(key)),
      setPin: (key, pin, ttlMs) => pins.set(key, pin, ttlMs),
    };
  }
}
