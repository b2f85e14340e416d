// An OTLP receiver over HTTP.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';

const valueOf = ({ stringValue, boolValue, intValue, doubleValue, arrayValue }) =>
  stringValue ?? boolValue ?? doubleValue ?? arrayValue?.values.map(valueOf) ?? Number(intValue);
const attributesOf = ({ attributes = [] }) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, valueOf(value)]));

/** The spans in an export request of OTLP's JSON form, with attributes as objects and times in milliseconds. */
export function spansIn({ resourceSpans }) {
  return resourceSpans.flatMap(({ resource, scopeSpans }) =>
    scopeSpans
      .flatMap(({ spans }) => spans)
      .map((span) => ({
        ...span,
        resource: attributesOf(resource),
        attributes: attributesOf(span),
        start: Math.round(Number(span.startTimeUnixNano) / 1e6),
        end: Math.round(Number(span.endTimeUnixNano) / 1e6),
      })),
  );
}

export async function startReceiver(respond = (response) => response.end()) {
  const exports = [];
  const take = async (request, response) => {
    exports.push({ path: request.url, headers: request.headers, body: await buffer(request) });
    respond(response);
  };
  const server = createServer((request, response) => void take(request, response).catch(() => {}));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    exports,
    /** Of exports in JSON. */
    spans: () => exports.flatMap(({ body }) => spansIn(JSON.parse(body))),
  };
}
