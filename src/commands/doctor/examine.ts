import { PROBE_HEADER, readHeartbeats, textOfProbe, writeProbe, type Probe } from '../../probe/streams.ts';
import { seconds } from '../../core/wording.ts';
import { requestWithoutTurns, SAMPLES } from '../../probe/samples.ts';
import { addressed, follow, type Trace } from '../../probe/trace.ts';
import { sendProbe as sendWebSocketProbe, type ProbeResult } from '../../websocket/probe.ts';
import { fail, pass, skip, type Finding, type Findings } from './findings.ts';
import type { Options, Target } from './options.ts';
import { checkContent, checkKnownTiming, checkReachable, checkUnknownTiming } from './stream-checks.ts';
import { checkDuration, checkTimeouts } from './timeout-checks.ts';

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

type SendProbe = (probe: Probe, encodings?: string) => Promise<Trace>;

/** Runs the probes, or with `--model` one real call, and then the probes too if a Streamward answered it. */
export async function examine(target: Target, options: Options, onPause: () => void): Promise<Examination[]> {
  const { wire, model, pauseMs } = options;
  const { key } = target;
  const sendProbe: SendProbe = (probe, encodings = 'identity') => {
    const request = requestWithoutTurns(wire, 'streamward-probe', key);
    Object.assign(request.headers, { [PROBE_HEADER]: writeProbe(probe), 'accept-encoding': encodings });
    return follow(target, wire, request, probe.ms + PROBE_GRACE_MS);
  };
  const probeAll = async (): Promise<Examination> => {
    const examination = await examinePath(sendProbe, pauseMs, onPause);
    const { findings } = examination;
    if (findings.reachable?.status === 'pass')
      findings.websocket = await checkWebSocket(target, options.needsWebSocket);
    return examination;
  };
  if (model === undefined) return [await probeAll()];

  const request = SAMPLES[wire].request({ model, turns: [{ role: 'user', text: PROMPT }], stream: true, key });
  request.headers['accept-encoding'] = COMPRESSED;
  const trace = await follow(target, wire, request, Math.max(CALL_DEADLINE_MS, pauseMs));
  const real = examineCall(trace);
  return fromStreamward(trace) ? [await probeAll(), real] : [real];
}

/** Only the first probe offers compression, so that its effects on timing can't be taken for another fault. */
async function examinePath(send: SendProbe, ms: number, onPause: () => void): Promise<Examination> {
  const first = await send(WIDE, COMPRESSED);
  const reachable = checkProbed(first);
  const found = (findings: Findings): Examination => ({ via: 'probe', server: first.header('server'), findings });
  if (reachable.status === 'fail') return found({ reachable });
  const content = { reachable, ...checkContent(first, textOfProbe(WIDE)) };

  const run = (kind: Probe['kind']) => send({ kind, ms });
  if (ms === 0) {
    const omitted = skip('left out by --pause');
    const steady = await run('steady');
    const duration = steady.reader.finished ? omitted : checkDuration(steady, []);
    return found({ ...content, unbuffered: checkKnownTiming(steady), pause: omitted, duration });
  }
  onPause();
  const [steady, pause, think, silent] = await Promise.all([run('steady'), run('pause'), run('think'), run('silent')]);
  const traces = { steady, pause, think, silent };
  // A limit on streams may have refused some. Those are sent again, one at a time.
  for (const kind of ['steady', 'pause', 'think', 'silent'] as const) {
    if (traces[kind].status !== 429 && traces[kind].status !== 503) continue;
    onPause();
    traces[kind] = await run(kind);
  }
  const settings = readHeartbeats(first.header(PROBE_HEADER));
  return found({ ...content, unbuffered: checkKnownTiming(traces.steady), ...checkTimeouts(traces, ms, settings) });
}

function fromStreamward(trace: Trace): boolean {
  return trace.header('x-streamward-request-id') !== undefined;
}

function checkProbed(trace: Trace): Finding {
  const reachable = checkReachable(trace);
  // A hop may strip our response headers, so the probe's text also proves that a Streamward answered.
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

/** Most apps need no WebSocket, so a path without one fails only if it is `required`. */
async function checkWebSocket(target: Target, required: boolean): Promise<Finding> {
  const { url, headers } = addressed(target, requestWithoutTurns('responses', 'streamward-probe', target.key));
  const finding = judgeWebSocket(await sendWebSocketProbe(url, headers));
  return finding.status === 'fail' && !required ? { status: 'info', evidence: finding.evidence } : finding;
}

function judgeWebSocket({ status, isWhole, refusal }: ProbeResult): Finding {
  if (status !== 101) return fail('no_upgrade', `the upgrade got ${status ? `HTTP ${status}` : 'no response'}`);
  if (!isWhole) return fail('no_upgrade', 'the upgrade passed, but its messages did not come back unchanged');
  if (refusal) return fail('websocket_refused', `the path carries it, but the gateway would answer ${refusal}`);
  return pass('text and binary messages came back unchanged');
}
