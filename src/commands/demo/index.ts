import { SAMPLES, type SampledWire } from '../../probe/samples.ts';
import { SCENARIOS } from './scenarios.ts';

export { startDemoUpstream } from './upstream.ts';

/** Short clocks, so that heartbeats and a stall's timeout show within seconds. */
export const DEMO_CONFIG = { heartbeat: '2s', timeouts: { idle: '9s', drain: '2s' } };

export function demoGuide(gatewayUrl: string, adminUrl: string | undefined): string {
  const curl = (wire: SampledWire, model: string, extra = ''): string => {
    const { path, body } = SAMPLES[wire].request({ model, turns: [{ role: 'user', text: 'Hi' }], stream: true });
    const url = path.includes('?') ? `'${gatewayUrl}${path}'` : gatewayUrl + path;
    return `  curl -N ${url} -d '${JSON.stringify({ ...body, stream_options: undefined })}'${extra}`;
  };
  return [
    '',
    `Streamward is running at ${gatewayUrl}, in front of a built-in upstream. It needs no key.`,
    '',
    'A whole answer, and a cut one, which ends in an error:',
    curl('chat', 'healthy'),
    curl('chat', 'cut'),
    '',
    'Two rescues: a cut answer that is held and asked again, and one that is continued. --rescue needs no header.',
    curl('chat', 'flaky', " -H 'x-streamward-hold: all'"),
    curl('chat', 'cut', " -H 'x-streamward-continue: always'"),
    '',
    'The model chooses what the upstream does:',
    ...[...SCENARIOS].map(([model, { shows }]) => `  ${model.padEnd(14)}${shows}`),
    '',
    'On Responses, Anthropic Messages and Gemini too:',
    curl('responses', 'thinking'),
    curl('messages', 'stall'),
    curl('gemini', 'reset'),
    '',
    ...(adminUrl === undefined ? [] : [`Watch it all at ${adminUrl}/`]),
    'Press Ctrl-C to stop.',
    '',
  ].join('\n');
}
