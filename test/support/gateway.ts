import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { onTestFinished } from 'vitest';
import { settingsFrom } from '../../src/config/load.ts';
import { startGateway } from '../../src/gateway.ts';
import { until } from './time.ts';

const ANY_PORT = '127.0.0.1:0';

/** A real gateway in this process, from a config in the YAML's shape. It is stopped when the test ends. */
export async function startTestGateway(config, env = {}) {
  const lines = [];
  const records = [];
  const write = (line) => {
    lines.push(line);
    const entry = JSON.parse(line);
    if (entry.outcome) records.push(entry);
  };
  const settings = (raw) => settingsFrom({ listen: ANY_PORT, admin: ANY_PORT, ...raw }, env);
  const gateway = await startGateway(settings(config), { logTo: { write } });
  onTestFinished(() => gateway.halt());
  return {
    ...gateway,
    lines,
    records,
    /** With no workers, it has taken effect on return. */
    reload: (raw) => void gateway.reload(settings(raw)),
    /** Waits for a record, by its place in the log. */
    record: (index = 0) => until(() => records[index]),
    metrics: async () => (await fetch(`${gateway.adminUrl}/metrics`)).text(),
    open: (request) => open(gateway.url, request),
    send: async (request) => (await open(gateway.url, request)).finish(),
  };
}

/** A gateway with one upstream. `more` is laid over the config, and `more.upstream` over that upstream's. */
export function gatewayTo({ url }, { upstream, ...more } = {}) {
  return startTestGateway({ upstreams: [{ name: 'main', url, ...upstream }], ...more });
}

/**
 * Sends `{ path, body, headers, method }` exactly as given, and resolves at the response's head.
 * `until(text)` reads until that has come; `finish()` reads to the end, and sets `aborted` if the connection broke.
 */
export async function open(
  url,
  { path, body, headers = {}, method = body === undefined ? 'GET' : 'POST', agent = false },
) {
  const isJson = typeof body === 'object' && !Buffer.isBuffer(body);
  const request = (String(url).startsWith('https:') ? https : http).request(url, {
    path,
    method,
    agent,
    headers: { ...(isJson && { 'content-type': 'application/json' }), ...headers },
  });
  request.end(isJson ? JSON.stringify(body) : body);
  const [incoming] = await once(request, 'response');
  request.on('error', () => {});
  const chunks = [];
  const reads = incoming[Symbol.asyncIterator]();
  const readMore = async () => {
    const { value, done } = await reads.next();
    if (!done) chunks.push(value);
    return !done;
  };
  const reply = {
    status: incoming.statusCode,
    headers: incoming.headers,
    aborted: false,
    get bytes() {
      return Buffer.concat(chunks);
    },
    get text() {
      return reply.bytes.toString();
    },
    json: () => JSON.parse(reply.text),
    leave: () => request.destroy(),
    async until(text) {
      while (!reply.text.includes(text)) {
        if (!(await readMore())) throw new Error(`the response ended without ${JSON.stringify(text)}: ${reply.text}`);
      }
      return reply;
    },
    async finish() {
      try {
        while (await readMore());
      } catch {
        reply.aborted = true;
      }
      return reply;
    },
  };
  return reply;
}
