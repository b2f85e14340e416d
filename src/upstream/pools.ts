import { Client, EnvHttpProxyAgent, type Dispatcher } from 'undici';
import { MAX_HEADER_BYTES } from '../core/http.ts';
import type { Upstream } from '../core/settings.ts';
import { directConnector } from './direct-reads.ts';
import type { HttpAttempt } from './http-attempt.ts';
import { outboundProxies } from './outbound-proxy.ts';

const OPTIONS = {
  allowH2: false,
  maxHeaderSize: MAX_HEADER_BYTES,
  // Below the 60 s after which load balancers commonly close an idle connection.
  keepAliveTimeout: 30_000,
  // Node gives each of a host's addresses 500 ms, which one lost packet to a far provider exceeds.
  autoSelectFamilyAttemptTimeout: 1000,
};
/** undici's connect timer only frees the socket. It is coarse, and must not fire before the attempt's own deadline. */
const CONNECT_SLACK = 1500;

/** The connections to one origin. */
export interface Pool {
  /** A request with `reset` gets a new connection, which serves no other. */
  send(request: Dispatcher.DispatchOptions, attempt: HttpAttempt): void;
  destroy(): Promise<unknown>;
}

export function openPool(upstream: Upstream): Pool {
  const { connect } = upstream.timeouts;
  const timeout = connect === Infinity ? 0 : connect + CONNECT_SLACK;
  const proxies = outboundProxies(upstream);
  if (!proxies) return directPool(upstream.origin, timeout);

  const options = { ...OPTIONS, ...proxies, connectTimeout: timeout };
  const [reusing, singleUse] = [new EnvHttpProxyAgent(options), new EnvHttpProxyAgent(options)];
  // A proxy drops the upgrade from a plain HTTP request that it forwards, so a WebSocket always uses CONNECT.
  const upgrading = new EnvHttpProxyAgent({ ...options, proxyTunnel: true });
  return {
    send: (request, attempt) =>
      void (request.upgrade ? upgrading : request.reset ? singleUse : reusing).dispatch(request, attempt),
    destroy: () => Promise.all([reusing, singleUse, upgrading].map((agent) => agent.destroy())),
  };
}

/** undici's own pool goes through its busy connections for every request, and under long streams there are thousands. */
function directPool(origin: string, timeout: number): Pool {
  const { keepAliveTimeout, maxHeaderSize, ...socketOptions } = OPTIONS;
  const options = {
    allowH2: false,
    keepAliveTimeout,
    maxHeaderSize,
    connect: directConnector({ ...socketOptions, timeout }),
  };
  const all = new Set<Client>();
  /** The last one used is the next, so that the spare ones time out. */
  const idle: Client[] = [];

  function open(): Client {
    const client = new Client(origin, options);
    all.add(client);
    return client.on('disconnect', () => {
      const index = idle.indexOf(client);
      if (index < 0) return;
      idle.splice(index, 1);
      all.delete(client);
    });
  }

  return {
    send(request, attempt) {
      const { reset } = request;
      const client = (!reset && idle.pop()) || open();
      attempt.release = (isWhole) => (isWhole && !reset ? idle.push(client) : all.delete(client));
      client.dispatch(request, attempt);
    },
    destroy: () => Promise.all(all.values().map((client) => client.destroy())),
  };
}
