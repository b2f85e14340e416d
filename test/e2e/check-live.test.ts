import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, run, scratchFolder } from '../support/tools.ts';
import { answers, deadUrl, startUpstream } from '../support/upstream.ts';

const KEY = 'sk-right-0123456789';
const WRONG = 'sk-wrong-0123456789';
const error = (status, message, more) => answers(status, { error: { message, ...more } });
const NOT_FOUND = answers(404, 'not found');

/** An API on one endpoint that takes its key in one header. */
function api({ endpoint = '/v1/chat/completions', header = 'authorization', list = 'keyed', refusal } = {}) {
  return (response, { method, url, headers }) => {
    const isList = method === 'GET' && url.includes('/models') && list !== 'none';
    const key = headers[header]?.replace('Bearer ', '');
    if (!isList && !url.startsWith(endpoint)) return NOT_FOUND(response);
    if (key !== KEY && !(isList && list === 'open')) return (refusal ?? error(401, `Bad key\n${key}`))(response);
    return (isList ? answers(200, { data: [{ id: 'm' }] }) : error(400, 'messages is required'))(response);
  };
}

const GOOGLE = {
  endpoint: '/v1beta/models/',
  header: 'x-goog-api-key',
  refusal: error(400, 'API key not valid. Please pass a valid API key.', { status: 'INVALID_ARGUMENT' }),
};
const NO_CREDIT = error(429, 'You exceeded your current quota', { code: 'insufficient_quota' });

const WORKING = {
  chat: [api(), { key: KEY }, 'ok: it takes the key; models listed: 1'],
  messages: [api({ endpoint: '/v1/messages', header: 'x-api-key' }), { key: KEY }, 'ok: it takes the key'],
  gemini: [api(GOOGLE), { key: KEY, wires: ['gemini'] }, 'ok: it takes the key'],
  unlisted: [api({ list: 'none' }), { key: KEY }, 'ok: it takes the key'],
  passthrough: [api(), { key: 'passthrough' }, 'ok: it answers; each client brings its own key'],
  misspelt: [api(), { key: KEY, models: ['m', 'n'] }, 'unsure: it takes the key; models listed: 1, but not n'],
  busy: [error(503, 'Overloaded'), { key: KEY }, 'unsure: HTTP 503: Overloaded'],
};

const BROKEN = {
  wrong: [api(), { key: WRONG }, 'fail: it refuses the key (HTTP 401: Bad key'],
  openList: [api({ list: 'open' }), { key: WRONG }, 'fail: it refuses the key'],
  google: [api(GOOGLE), { key: WRONG, wires: ['gemini'] }, 'fail: it refuses the key (HTTP 400'],
  broke: [NO_CREDIT, { key: KEY }, 'fail: it refuses the key (HTTP 429'],
  keyless: [api(), { key: 'none' }, 'fail: it needs a key'],
  path: [NOT_FOUND, { key: KEY }, 'fail: no API was found'],
  site: [answers(200, '<html>Welcome</html>'), { key: KEY }, 'fail: no API was found'],
  firewall: [answers(403, '<html>Blocked</html>'), { key: KEY }, 'fail: a firewall'],
  moved: [answers(301, '', { location: 'https://api.example.com/v1' }), { key: KEY }, 'fail: HTTP 301 to https://api'],
  proxy: [answers(502, '<html>Bad Gateway</html>'), { key: KEY }, 'fail: HTTP 502'],
  dead: [undefined, { key: KEY }, 'fail: cannot be reached: ECONNREFUSED'],
};

async function checkLive(cases) {
  const servers = [];
  const upstreams = [];
  for (const [name, [script, settings]] of Object.entries(cases)) {
    if (script) servers.push(await startUpstream(script));
    upstreams.push({ name, url: script ? servers.at(-1).origin : await deadUrl(), ...settings });
  }
  const file = join(await scratchFolder(), 'live.yaml');
  await writeFile(file, JSON.stringify({ upstreams, clients: 'open' }));
  const args = [join(ROOT, 'src/main.ts'), 'check', '--live', file];
  const { code = 0, stdout } = await run(process.execPath, args).catch((failed) => failed);
  const lines = stdout.split('Live:\n')[1].trimEnd().split('\n');
  expect(lines.map((line) => line.trim().replace(/ +/, ' '))).toEqual(
    Object.entries(cases).map(([name, [, , said]]) => expect.stringContaining(`${name} ${said}`)),
  );
  return { code, stdout, bodies: servers.flatMap(({ requests }) => requests.map(({ bytes }) => String(bytes))) };
}

test('passes upstreams that work, and sends none of them a conversation', async () => {
  const { code, bodies } = await checkLive(WORKING);
  expect(code).toBe(0);
  expect(bodies.join()).toContain('"model":"m"');
  expect(bodies.join()).not.toMatch(/"(messages|input|contents|prompt)"/);
});

test('names what is wrong with each that does not, and prints no key', async () => {
  const { code, stdout } = await checkLive(BROKEN);
  expect(code).toBe(1);
  expect(stdout).not.toContain('0123456789');
});
