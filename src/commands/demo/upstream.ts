import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text as readText } from 'node:stream/consumers';
import { LRUCache } from 'lru-cache';
import { asText, parseObject, type JsonObject } from '../../json/value.ts';
import { isSampledWire, SAMPLES } from '../../probe/samples.ts';
import { identify } from '../../wires/call.ts';
import { writeModelList } from '../../wires/model-list.ts';
import { HEALTHY, play, SCENARIOS, type Pace } from './scenarios.ts';
import { restOf, TEXT, tokenise } from './text.ts';

/** Slow enough to watch. The pause spans a few of the demo's heartbeats, and ends before its idle timeout. */
const DEFAULT_PACE: Pace = { tokenMs: 40, thinkMs: 7000, repeatMs: 200 };

export async function startDemoUpstream(pace = DEFAULT_PACE) {
  const justCut = new LRUCache<string, true>({ max: 100, ttl: pace.repeatMs });
  const server = createServer((request, response) => {
    serve(request, response, pace, justCut).catch(() => response.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async close() {
      const closed = once(server.close(), 'close');
      server.closeAllConnections();
      await closed;
    },
  };
}

async function serve(
  request: IncomingMessage,
  response: ServerResponse,
  pace: Pace,
  justCut: LRUCache<string, true>,
): Promise<void> {
  const { pathname: path, search } = new URL(request.url ?? '/', 'http://demo');
  const call = identify({ method: request.method ?? 'GET', path, query: search.slice(1) }, request.headers);
  const respond = (status: number, body: JsonObject): void =>
    void response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  const refuse = (status: number, code: string, message: string): void =>
    respond(status, call.dialect.errorBody({ status, code, message }));

  if (call.kind === 'models' && call.model === undefined) {
    const models = [...SCENARIOS.keys()].map((id) => ({ id, upstream: 'demo' }));
    return respond(200, writeModelList(call.dialect, models));
  }
  const wire = call.wire.name;
  if (call.kind !== 'generate' || !isSampledWire(wire)) {
    return refuse(404, 'not_found', 'The demo only lists models and generates text. Try POST /v1/chat/completions.');
  }
  const body = parseObject(await readText(request));
  if (!body) return refuse(400, 'invalid_json', "The request's body is not a JSON object. Check your shell's quoting.");

  const model = call.model ?? asText(body.model) ?? 'healthy';
  const turns = SAMPLES[wire].turns(body);
  const rest = restOf(turns);
  const text = rest ?? TEXT;
  const reply = {
    id: randomUUID().replaceAll('-', ''),
    model,
    text,
    inputTokens: Math.ceil(turns.reduce((sum, turn) => sum + turn.text.length, 0) / 4),
    outputTokens: tokenise(text).length,
  };
  // Any other model is healthy, so that an app can be pointed at the demo as it is. So is every rescue.
  const key = `${path} ${model}`;
  const isRepeat = justCut.has(key) && justCut.delete(key);
  const scenario = (rest === undefined && !isRepeat ? SCENARIOS.get(model) : undefined) ?? HEALTHY;
  const answer = SAMPLES[wire].answer(reply, body);
  await play(response, { wire, scenario, answer, pace }, call.stream || body.stream === true);
  if (scenario.recovers) justCut.set(key, true);
}
