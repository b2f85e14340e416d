// The three ways in which a complaint arrives, each with the command in docs/observability.md.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import OpenAI from 'openai';
import { expect, it } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { ROOT } from '../support/tools.ts';
import { CLOSE, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const TZ = 'Asia/Kolkata';

it('finds a cut answer by its error, by its conversation, and by its user and time', async () => {
  const whole = streams(chat.whole());
  const gateway = await gatewayTo(await startUpstream(whole, streams(chat.begun(), CLOSE), whole));
  const sdk = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: 'none', maxRetries: 0 });
  const ask = async (user) => {
    const headers = { 'x-streamward-user': user, 'thread-id': `run-of-${user}` };
    return Array.fromAsync(await sdk.chat.completions.create(chat.request().body, { headers }));
  };
  await ask('bob');
  const printed = await ask('ada').catch(String);
  await ask('eve');
  await gateway.record(2);
  const { request_id, time } = gateway.records.find(({ user }) => user === 'ada');

  const clock = new Date(Date.parse(time) - 10 * 60_000).toLocaleTimeString('en-GB', {
    timeZone: TZ,
    timeStyle: 'short',
  });
  for (const flags of [
    ['--id', printed],
    ['--id', 'run-of-ada'],
    ['--user', 'ada', '--around', clock],
  ]) {
    const options = { input: gateway.lines.join(''), encoding: 'utf8', env: { TZ } };
    const output = execFileSync(process.execPath, [join(ROOT, 'src/main.ts'), 'report', ...flags, '-'], options);
    expect(output).toMatch(/^Found 1 request\b.* among 3 records/);
    expect(output).toContain(`+05:30  truncated  ${request_id}`);
    expect(output).toMatch(/attempt 1 on main at \w+: disconnect after/);
  }
});
