import { gatewayTo } from './gateway.ts';
import { startUpstream } from './upstream.ts';

export const data = (json) => `data: ${JSON.stringify(json)}\n\n`;
export const named = (json) => `event: ${json.type}\n${data(json)}`;
export const chunk = (delta, finish_reason = null, more = {}) =>
  data({ id: 'c', choices: [{ index: 0, delta, finish_reason, ...more }] });

/** Sends one request to a lone upstream, which gives each of `scripts` in turn. */
export async function judge(request, scripts, config = {}) {
  const upstream = await startUpstream(...[scripts].flat());
  const gateway = await gatewayTo(upstream, {
    retry: { max_wait: '0s' },
    ...config,
  });
  const reply = await gateway.send(request);
  return { reply, record: await gateway.record(), calls: upstream.requests.length };
}
