import { isDeepStrictEqual } from 'node:util';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { behaviours, PAUSE, plan, play } from '../differential/behaviours.ts';
import { READERS } from '../differential/readers.ts';
import { scale, seed } from '../support/fuzz.ts';
import { gatewayTo } from '../support/gateway.ts';
import { steadyTime } from '../support/time.ts';
import { startUpstream } from '../support/upstream.ts';

const CASES = 150;
const AT_ONCE = 150;
const CONFIG = {
  heartbeat: `${PAUSE / 2}ms`,
  timeouts: { finish: `${PAUSE / 2}ms`, idle: `${PAUSE * 8}ms` },
  log: { level: 'silent' },
};

/** An upstream that plays the case that a request names, with gateways in front of it. */
async function startStage() {
  const cases = new Map();
  const upstream = await startUpstream((response, request) => {
    const playing = cases.get(request.headers['x-case']);
    upstream.requests.length = 0;
    if (!playing) return response.destroy();
    playing.calls++;
    return play(response, request, playing.behaviour, playing.planned);
  });
  // Whole answers have gateways of their own, since an open breaker would hide a needless second call.
  const gateways = {};
  for (const finish_reason of ['required', 'optional']) {
    for (const truth of ['whole', 'cut']) {
      gateways[`${finish_reason} ${truth}`] = await gatewayTo(upstream, { ...CONFIG, upstream: { finish_reason } });
    }
  }

  let count = 0;
  return async function read(way, behaviour, planned) {
    const { odd, truth } = planned;
    const url =
      way === 'direct' ? upstream.origin : gateways[`${odd.has('no finish') ? 'optional' : 'required'} ${truth}`].url;
    const name = String(count++);
    const playing = { behaviour, planned, calls: 0 };
    cases.set(name, playing);
    const readers = READERS[behaviour.wire](url, odd, { 'x-case': name, 'x-streamward-hold': behaviour.hold });
    const result = await readers[behaviour.reader]().then(
      (answer) => ({ answer }),
      (error) => ({ error: error.message }),
    );
    cases.delete(name);
    return { ...result, calls: playing.calls };
  };
}

test.each(Object.keys(READERS))(
  '%s: what an SDK reads whole directly, it reads whole through the gateway, and a cut raises',
  async (wire) => {
    steadyTime();
    const read = await startStage();
    const counts = { whole: 0, unreadable: 0, cut: 0, unprovable: 0 };
    const mismatches = [];

    async function compare(behaviour) {
      const planned = plan(behaviour);
      if (planned.truth === 'unprovable') return counts.unprovable++;
      const ours = await read('gateway', behaviour, planned);
      const direct = planned.truth === 'whole' ? await read('direct', behaviour, planned) : undefined;
      if (direct && direct.answer?.text !== behaviour.answer.words.join('')) return counts.unreadable++;
      const agrees = direct
        ? isDeepStrictEqual(ours.answer, direct.answer) && ours.calls <= direct.calls
        : 'error' in ours && ours.calls > 0;
      if (!agrees)
        mismatches.push(JSON.stringify({ ours, direct, ...behaviour, last: planned.bytes?.toString().slice(-300) }));
      return counts[planned.truth]++;
    }

    const queue = (await fc.sample(behaviours(wire), { seed, numRuns: CASES * scale, unbiased: true })).values();
    const work = async () => {
      for (const behaviour of queue) await compare(behaviour);
    };
    await Promise.all(Array.from({ length: AT_ONCE }, work));
    if (scale > 1) console.log(wire, { seed, ...counts, mismatches: mismatches.length });
    expect(mismatches.slice(0, 5), `seed ${seed}`).toEqual([]);
    // Most cases must be ones in which there is something to compare.
    expect(Math.min(counts.whole, counts.cut)).toBeGreaterThan((CASES * scale) / 5);
  },
);
