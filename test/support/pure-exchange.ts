import { settingsFrom } from '../../src/config/load.ts';
import { Account, Ledger } from '../../src/core/ledger.ts';
import { plainRecord } from '../../src/core/record.ts';
import { Exchange } from '../../src/exchange/exchange.ts';
import { isHeld } from '../../src/exchange/hold.ts';
import { preferencesOf } from '../../src/exchange/preferences.ts';
import { Sink } from '../../src/relay/sink.ts';
import { HealthBoard } from '../../src/routing/health.ts';
import { Route } from '../../src/routing/route.ts';
import { attachBody, identify } from '../../src/wires/call.ts';
import { splitTarget } from '../../src/wires/paths.ts';

export function settingsWith(config = {}) {
  return settingsFrom({ upstreams: [{ name: 'main', url: 'http://127.0.0.1:1/v1' }], ...config }, {});
}

/**
 * The real state machine with no sockets, on a clock that the test moves. It is woken only when it has asked to be,
 * so a deadline that it forgot to schedule never fires.
 */
export function startExchange({ path, body, headers = {} }, settings = settingsWith()) {
  const call = identify(splitTarget(body ? 'POST' : 'GET', path), headers);
  if (body) attachBody(call, [Buffer.from(JSON.stringify(body))]);
  const ledger = new Ledger(settings.limits.buffered);
  let wakeAt = Infinity;

  const write = (bytes) => world.writes.push(Buffer.from(bytes, 'latin1'));
  const start = (status, sent) => Object.assign(world, { status, headers: sent });
  const end = (how) => {
    if (world.ending) throw new Error('the response was ended twice');
    world.ending = how;
  };
  const client = {
    start,
    write,
    heartbeat: write,
    respond: (status, sent, bytes) => [start(status, sent), write(bytes), end('end')],
    end: () => end('end'),
    abort: () => end('abort'),
  };
  let attempt;
  const host = {
    send(sent, { upstream }) {
      attempt = sent;
      world.asked.push(upstream.name);
    },
    cancel: () => (attempt = undefined),
    wakeAt: (time) => (wakeAt = Math.min(wakeAt, time)),
    served() {},
    cutBy() {},
    joined() {},
    ended: () => (world.record = plan.record),
  };
  const { upstreams } = settings;
  const identity = {
    request_id: 'r',
    client: null,
    method: call.method,
    path,
    wire: call.wire.name,
    stream: call.stream,
  };
  const plan = {
    record: plainRecord(identity, 499, 'client_gone', 0),
    call,
    settings,
    preferences: preferencesOf(headers),
    route: new Route({ upstreams, model: call.model, repeatable: call.repeatable }, settings.retry, new HealthBoard()),
    holds: isHeld(call, settings.hold),
    clientSecrets: [],
    account: new Account(ledger),
  };
  const exchange = new Exchange(plan, host, new Sink(plan, client, { heartbeat() {} }, 0), 0);
  /** Tells the attempt in progress, if there is one. */
  const tell = (step) => {
    const told = attempt;
    if (told) {
      step(told);
      exchange.update(told, world.now);
    }
    return world;
  };

  const world = {
    exchange,
    ledger,
    now: 0,
    asked: [],
    writes: [],
    status: undefined,
    ending: undefined,
    record: undefined,
    get text() {
      return Buffer.concat(world.writes).toString();
    },
    connect: () => tell(({ clocks }) => (clocks.connected = true)),
    head(status = 200, sent = { 'content-type': 'text/event-stream' }) {
      world.connect();
      return tell((told) => told.head(status, sent, world.now));
    },
    data(...pieces) {
      for (const piece of pieces.flat()) tell((told) => told.read(Buffer.from(piece), world.now));
      return world;
    },
    end: () => tell((told) => told.end(world.now)),
    reset: () => tell((told) => told.broke('unreachable', 'ECONNRESET', world.now)),
    wait(milliseconds) {
      const until = world.now + milliseconds;
      for (let idleWakes = 0; wakeAt <= until && !world.record;) {
        idleWakes = wakeAt > world.now ? 0 : idleWakes + 1;
        if (idleWakes > 2) throw new Error('the exchange asks to be woken again and again at one moment');
        world.now = Math.max(world.now, wakeAt);
        wakeAt = Infinity;
        exchange.tick(world.now);
      }
      world.now = until;
      return world;
    },
  };
  exchange.start(0);
  return world;
}
