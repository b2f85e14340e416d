import { PROBE_HEADER, readHeartbeats, textOfProbe, writeProbe, type Probe } from '../../probe/streams.ts';
import { seconds } from '../../core/wording.ts';
import { WIRES } from '../../wires/index.ts';
import { SAMPLES } from '../../probe/samples.ts';
import { fail, skip, type Finding, type Findings } from './findings.ts';
import type { Options, Target } from './options.ts';
import { checkContent, checkKnownTiming, checkReachable, checkUnknownTiming } from './stream-checks.ts';
import { checkDuration, checkTimeouts } from './timeout-checks.ts';
import { follow, type Trace } from '../../probe/trace.ts';

/** What the probes, or the one real call, found at a target. */
export interface Examination {
  via: 'probe' | 'model';
  /** The response's `server` header. */
  server: string | undefined;
  findings: Findings;
}

const PROMPT =
  'Write this line exactly: 你好，世界 🌊\nThen count from one to forty in English words, separated by commas. Say nothing else.';
const CALL_DEADLINE_MS = 180_000;
/** How long past its known end a probe is waited for. */
const PROBE_GRACE_MS = 20_000;
/** What SDKs and browsers offer. */
const COMPRESSED = 'gzip, deflate, br';
const WIDE: Probe = { kind: 'wide', ms: 0 };

export class Examiner {
  private readonly target: Target;
  private readonly options: Options;
  private readonly onPause: () => void;

  constructor(target: Target, options: Options, onPause: () => void) {
    this.target = target;
    this.options = options;
    this.onPause = onPause;
  }

  async examine(): Promise<Examination[]> {
    const { model } = this.options;
    if (model === undefined) return [await this.examinePath()];
    const trace = await this.call(model);
    const real = examineCall(trace);
    return fromStreamward(trace) ? [await this.examinePath(), real] : [real];
  }

  private call(model: string): Promise<Trace> {
    const { target, options } = this;
    const turns = [{ role: 'user', text: PROMPT } as const];
    const request = SAMPLES[options.wire].request({ model, turns, stream: true, key: target.key });
    request.headers['accept-encoding'] = COMPRESSED;
    return follow(target, options.wire, request, Math.max(CALL_DEADLINE_MS, options.pauseMs));
  }

  private async examinePath(): Promise<Examination> {
    const first = await this.probe(WIDE, COMPRESSED);
    const reachable = checkProbed(first);
    const findings =
      reachable.status === 'fail'
        ? { reachable }
        : { reachable, ...checkContent(first, textOfProbe(WIDE)), ...(await this.examineTiming(first)) };
    return { via: 'probe', server: first.header('server'), findings };
  }

  /** These ask for no compression, so that its effects can't be taken for another fault. */
  private async examineTiming(first: Trace): Promise<Findings> {
    const ms = this.options.pauseMs;
    if (ms === 0) {
      const omitted = skip('left out by --pause');
      const steady = await this.probe({ kind: 'steady', ms });
      const duration = steady.reader.finished ? omitted : checkDuration(steady, []);
      return { unbuffered: checkKnownTiming(steady), pause: omitted, duration };
    }
    this.onPause();
    const run = (kind: Probe['kind']) => this.probe({ kind, ms });
    const [steady, pause, think, silent] = await Promise.all([
      run('steady'),
      run('pause'),
      run('think'),
      run('silent'),
    ]);
    const traces = { steady, pause, think, silent };
    // A limit on streams may have refused some. Those go again, one at a time.
    for (const kind of ['steady', 'pause', 'think', 'silent'] as const) {
      if (traces[kind].status !== 429 && traces[kind].status !== 503) continue;
      this.onPause();
      traces[kind] = await run(kind);
    }
    const settings = readHeartbeats(first.header(PROBE_HEADER));
    return { unbuffered: checkKnownTiming(traces.steady), ...checkTimeouts(traces, ms, settings) };
  }

  private probe(probe: Probe, encodings = 'identity'): Promise<Trace> {
    const { target, options } = this;
    const request = SAMPLES[options.wire].request({
      model: 'streamward-probe',
      turns: [],
      stream: true,
      key: target.key,
    });
    // Some servers ignore the model's name, but none answers a request with no conversation. So this costs nothing
    // even where it is not a Streamward that gets it.
    delete request.body[WIRES[options.wire].generation?.requests.turnsKey ?? ''];
    Object.assign(request.headers, { [PROBE_HEADER]: writeProbe(probe), 'accept-encoding': encodings });
    return follow(target, options.wire, request, probe.ms + PROBE_GRACE_MS);
  }
}

function fromStreamward(trace: Trace): boolean {
  return trace.header('x-streamward-request-id') !== undefined;
}

function checkProbed(trace: Trace): Finding {
  const reachable = checkReachable(trace);
  // The text is proof enough, where a hop strips our response headers.
  if (trace.header(PROBE_HEADER) !== undefined || trace.text === textOfProbe(WIDE)) return reachable;
  if (trace.header('x-streamward-upstream') !== undefined) {
    return fail('probe_dropped', `a Streamward passed the probe on to its upstream (${reachable.evidence})`);
  }
  const fromAnApi = [undefined, 'refused', 'unauthorised', 'not_streamed'].includes(reachable.cause);
  if (fromStreamward(trace) || !fromAnApi) return reachable;
  return fail('not_streamward', `it can be reached, but no Streamward answered the probe (${reachable.evidence})`);
}

function examineCall(trace: Trace): Examination {
  const reachable = checkReachable(trace);
  const rest = () => ({
    unbuffered: checkUnknownTiming(trace),
    pause: skip(`a model can't be made to pause; its longest silence was ${seconds(trace.longestSilence)}`),
    ...checkContent(trace),
  });
  const findings = reachable.status === 'fail' ? { reachable } : { reachable, ...rest() };
  return { via: 'model', server: trace.header('server'), findings };
}
