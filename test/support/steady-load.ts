import { onTestFinished } from 'vitest';
import { open } from './gateway.ts';
import { SCRIPTS } from './scripts.ts';
import { until } from './time.ts';
import { gate, startUpstream, streams } from './upstream.ts';

const { chat } = SCRIPTS;
export const WHOLE = chat.whole().join('');

/** On a slow machine a stream lasts long enough to get some. */
const withoutHeartbeats = ({ status, text, aborted }) => ({
  status,
  aborted,
  text: text.replaceAll(': keep-alive\n\n', ''),
});

/** An upstream whose streams differ in length, so that some begin and end at every moment. */
export async function startBusyUpstream() {
  let rest = gate();
  const upstream = await startUpstream((response, { bytes }, index) => {
    if (bytes.includes('"long"')) return streams(chat.begun(), rest, chat.whole().slice(chat.begun().length))(response);
    return streams(chat.whole().map((event) => [event, (index % 7) * 10]))(response);
  });
  return {
    ...upstream,
    /** Opens streams through `url` that stay open until `finish`, which gives their replies. */
    async openLong(url, count, more = {}) {
      const own = (rest = gate());
      const request = { ...chat.request({ model: 'long' }), ...more };
      const replies = await Promise.all(Array.from({ length: count }, () => open(url, request)));
      return {
        replies,
        finish() {
          own.open();
          return Promise.all(replies.map((reply) => reply.finish().then(withoutHeartbeats)));
        },
      };
    },
  };
}

/** Clients that each ask again as soon as they have an answer, and never retry. `more` is laid over the request. */
export function steadyLoad(url, clients, more = {}) {
  let whole = 0;
  const failures = [];
  const stopped = new AbortController();
  const running = Array.from({ length: clients }, async () => {
    while (!stopped.signal.aborted) {
      try {
        const { status, text, aborted } = withoutHeartbeats(
          await (await open(url, { ...chat.request(), ...more })).finish(),
        );
        if (text === WHOLE && !aborted) whole++;
        else failures.push(`${status} ${text}`);
      } catch (error) {
        failures.push(error.code);
      }
    }
  });
  const stop = async () => {
    stopped.abort();
    await Promise.all(running);
    return { whole, failures };
  };
  onTestFinished(stop);
  return {
    stop,
    /** Waits for about two more answers for each client. */
    goOn() {
      const target = whole + failures.length + 2 * clients;
      return until(() => whole + failures.length >= target);
    },
  };
}
