import { Client, EnvHttpProxyAgent, type Dispatcher } from 'undici';
import { MAX_HEADER_BYTES } from '../core/http.ts';
import type { Upstream } from '../core/settings.ts';
import { directConnectors, type DirectConnection } from './direct-reads.ts';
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

interface Connection {
  client: Client;
  direct: DirectConnection;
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
  const connectorFor = directConnectors({ ...socketOptions, timeout });
  const all = new Set<Client>();
  /** The last one used is the next, so that the spare ones time out. */
  const idle: Connection[] = [];

  function open(): Connection {
    const direct: DirectConnection = { response: undefined };
    const client = new Client(origin, {
      allowH2: false,
      keepAliveTimeout,
      maxHeaderSize,
      connect: connectorFor(direct),
    });
    const connection = { client, direct };
    all.add(client);
    client.on('disconnect', () => {
      const index = idle.indexOf(connection);
      if (index < 0) return;
      idle.splice(index, 1);
      all.delete(client);
    });
    return connection;
  }

  return {
    send(request, attempt) {
      const { reset } = request;
      const connection = (!reset && idle.pop()) || open();
      connection.direct.response = attempt;
      attempt.release = (isWhole) => {
        connection.direct.response = undefined;
        if (isWhole && !reset) idle.push(connection);
        else all.delete(connection.client);
      };
      connection.client.dispatch(request, attempt);
    },
    destroy: () => Promise.all(all.values().map((client) => client.destroy())),
  };
}
