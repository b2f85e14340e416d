import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { afterAll, describe, expect, it } from 'vitest';
import { GENERATED } from '../../scripts/config-reference.ts';
import { FLAGS, HELP, parseArguments, sourcesOf } from '../../src/commands/arguments.ts';
import { describeSettings } from '../../src/commands/check.ts';
import { loadSettings, settingsFrom } from '../../src/config/load.ts';
import { ConfigError } from '../../src/config/problem.ts';
import { keyReference } from '../../src/config/reference.ts';

const URL = 'https://api.example.com/v1';
const UPSTREAM = `upstreams:\n  - url: ${URL}\n`;
const SECRET = 'sk-MARK7x9Q2';

const folder = mkdtempSync(join(tmpdir(), 'streamward-config-'));
const file = join(folder, 'gateway.yaml');
afterAll(() => rmSync(folder, { recursive: true }));

const withKeys = (keys, env = {}) => settingsFrom({ upstreams: [{ url: URL }], ...keys }, env);
const upstreamWith = (keys, env = {}) =>
  withKeys({ upstreams: [{ url: URL, ...keys }], clients: 'open' }, env).upstreams[0];

function load(source, env = {}) {
  writeFileSync(file, source);
  return loadSettings({ file }, env);
}

async function refusal(loading) {
  const error = await loading.catch((thrown) => thrown);
  expect(error).toBeInstanceOf(ConfigError);
  return error.message.replaceAll(file, 'FILE');
}

describe('defaults', () => {
  it('needs only a URL, stays on loopback and passes keys through', () => {
    expect(withKeys({})).toMatchObject({
      listen: { host: '127.0.0.1', port: 8080 },
      admin: { host: '127.0.0.1', port: 9464 },
      heartbeat: 15_000,
      cutNotice: '\n\n[generation interrupted]',
      timeouts: { idle: 600_000, firstOutput: Infinity, drain: 600_000 },
      continue: { enabled: false },
      limits: { body: 64 * 2 ** 20, buffered: 2 ** 30 },
      upstreams: [{ name: 'api.example.com', key: 'passthrough', secrets: [] }],
      clients: undefined,
    });
  });

  it('lets commit_after follow heartbeat unless it is set', () => {
    expect(withKeys({ heartbeat: '2s' }).commitAfter).toBe(2000);
    expect(withKeys({ heartbeat: 'off' }).commitAfter).toBe(Infinity);
    expect(withKeys({ heartbeat: '2s', commit_after: '0s' }).commitAfter).toBe(0);
  });

  it("lays an upstream's clocks over the shared ones", () => {
    const { upstreams } = withKeys({
      timeouts: { idle: '5s' },
      upstreams: [{ url: URL, timeouts: { first_output: '2s' } }],
    });
    expect(upstreams[0].timeouts).toEqual({
      connect: 10_000,
      idle: 5000,
      stall: 1_800_000,
      firstOutput: 2000,
      gap: Infinity,
      finish: 10_000,
    });
  });

  it('gives every upstream a name of its own', () => {
    const upstreams = [
      { url: URL },
      { url: URL },
      { url: 'http://[::1]:9', name: 'api.example.com-2' },
      { url: 'https://例え.jp' },
    ];
    const settings = withKeys({ upstreams: upstreams.map((upstream) => ({ ...upstream, key: 'none' })) });
    expect(settings.upstreams.map(({ name }) => name)).toEqual([
      'api.example.com',
      'api.example.com-3',
      'api.example.com-2',
      'xn--r8jz45g.jp',
    ]);
  });
});

describe('values', () => {
  it.each([
    ['500ms', 500],
    ['1.5s', 1500],
    ['15 s', 15_000],
    ['10min', 600_000],
    ['1h30m', 5_400_000],
    ['7d', 604_800_000],
    ['1w', 604_800_000],
    ['OFF', Infinity],
  ])('reads the duration %s', (idle, milliseconds) => {
    expect(withKeys({ timeouts: { idle } }).timeouts.idle).toBe(milliseconds);
  });

  it('takes a bare 0 wherever zero is allowed', () => {
    const keys = {
      commit_after: 0,
      timeouts: { drain: '0' },
      retry: { max_wait: '0.0' },
      resume: { grace: 0, keep: 0 },
    };
    expect(withKeys(keys)).toMatchObject({
      commitAfter: 0,
      timeouts: { drain: 0 },
      retry: { maxWait: 0 },
      resume: { grace: 0, keep: 0 },
    });
  });

  it.each([
    [600, 'needs a unit'],
    [0.5, 'needs a unit'],
    [0, 'at least 1ms, or off'],
    ['0s', 'at least 1ms'],
    ['25d', 'at most 7d'],
    ['2147483648ms', 'at most 7d'],
    ['-5s', 'write a duration'],
    ['1,5s', 'write a duration'],
    ['1m30', 'write a duration'],
    ['1month', 'write a duration'],
  ])('refuses the duration %s', (idle, message) => {
    expect(() => withKeys({ timeouts: { idle } })).toThrow(message);
  });

  it.each([
    ['1KiB', 1024],
    ['10MB', 10_000_000],
    ['1.5 MiB', 1_572_864],
    ['8m', 8_388_608],
    [4096, 4096],
  ])('reads the size %s', (body, bytes) => {
    expect(withKeys({ limits: { body } }).limits.body).toBe(bytes);
  });

  it.each([
    [0, '127.0.0.1', 0],
    [':80', '0.0.0.0', 80],
    ['[::1]:81', '::1', 81],
    ['http://localhost:82/', 'localhost', 82],
  ])('reads the address %s', (listen, host, port) => {
    expect(withKeys({ listen }).listen).toEqual({ host, port });
  });

  it('spells origins as browsers do', () => {
    const cors = ['HTTPS://App.Example.com:443/', 'app://obsidian.md', '*'];
    expect(withKeys({ cors }).cors).toEqual(['https://app.example.com', 'app://obsidian.md', '*']);
  });

  it.each([
    [' https://a.example/v1/ ', '/v1', ''],
    ['https://a.example', '', ''],
    ['https://a.example//v1/chat/completions/', '/v1', ''],
    ['https://a.example/anthropic/v1/messages', '/anthropic/v1', ''],
    ['https://a.example/v1/responses', '/v1', ''],
    ['https://a.example/v1/models', '/v1', ''],
    ['https://a.example/models/chat/completions', '/models', ''],
    ['https://a.example/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse', '/v1beta', ''],
    ['https://a.example/openai/deployments/x/chat/completions?api-version=1', '/openai/deployments/x', 'api-version=1'],
  ])('finds the base of %s', (url, basePath, query) => {
    expect(upstreamWith({ url })).toMatchObject({ origin: 'https://a.example', basePath, query, secrets: [] });
  });
});

describe('variables', () => {
  it('expands in any value, with defaults and an escape', () => {
    const keys = { retry: { attempts: '${N}' }, heartbeat: '${UNSET:-3}s', cut_notice: '$${N} costs $5' };
    expect(withKeys(keys, { N: '2\r\n' })).toMatchObject({
      retry: { attempts: 2 },
      heartbeat: 3000,
      cutNotice: '${N} costs $5',
    });
  });

  it('never reads a value as YAML or as another variable', async () => {
    const settings = await load(`${UPSTREAM}    key: \${KEY}\nclients: open`, { KEY: '*a#${B}:$&' });
    expect(settings.upstreams[0].key).toEqual({ secret: '*a#${B}:$&' });
  });
});

describe('secrets', () => {
  it.each([
    [{ key: ` ${SECRET} ` }],
    [{ headers: { Authorization: `Bearer ${SECRET}` } }],
    [{ headers: { 'Ocp-Apim-Subscription-Key': SECRET } }],
    [{ headers: { 'X-Team': 'id=${TEAM}' } }],
    [{ url: `${URL}?api-version=1&key=${SECRET}` }],
    [{ url: 'https://api.example.com/v1?ak=${TEAM}' }],
    [{ url: `https://me:${SECRET}@api.example.com/v1` }],
    [{ url: 'https://api.example.com/${RELAY_TOKEN}/v1' }],
  ])('finds one in %j, demands clients, and masks it in check', (keys) => {
    const env = { TEAM: SECRET, RELAY_TOKEN: SECRET };
    const upstreams = [{ url: URL, ...keys }];
    expect(() => withKeys({ upstreams }, env)).toThrow('who may spend it');
    const clients = [{ name: 'app', key: `app-${SECRET}` }];
    const settings = withKeys({ upstreams, clients, redis: `redis://:${SECRET}@cache` }, env);
    expect(settings.upstreams[0].secrets).toContain(SECRET);
    expect(describeSettings(settings)).not.toContain('MARK');
  });

  it('takes ordinary headers, and a base URL or API version from a variable, for none', () => {
    const headers = { 'X-Max-Tokens': '100', 'x-author': 'me', 'anthropic-version': '2023-06-01' };
    expect(
      upstreamWith({ url: '${BASE_URL}?api-version=${V}', headers }, { BASE_URL: URL, V: '2024-10-21' }).secrets,
    ).toEqual([]);
  });

  it("sends a URL's user and password as Basic authentication", () => {
    const { origin, headers, secrets } = upstreamWith({ url: 'https://me:p%40ss@api.example.com' });
    expect({ origin, headers }).toEqual({
      origin: 'https://api.example.com',
      headers: { authorization: `Basic ${btoa('me:p@ss')}` },
    });
    expect(secrets).toContain(btoa('me:p@ss'));
  });

  it('never prints one, however the file is damaged', async () => {
    const source = `upstreams:\n  - url: https://me:${SECRET}@a.example/v1?key=${SECRET}\n    key: ${SECRET}\n    key_header: api-key\n    headers: { x-key: ${SECRET} }\nclients:\n  - { name: a, key: "${SECRET}" }\n`;
    const seams = [...source.matchAll(/\b/g)].map(({ index }) => index);
    const edit = fc.tuple(
      fc.constantFrom(...seams),
      fc.nat(5),
      fc.constantFrom('', '${', ': ', ...'\n\t "\'*&!|>%@{}[],:?\\'.split('')),
    );
    let refused = 0;
    await fc.assert(
      fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 3 }), async (edits) => {
        const damaged = edits.reduce(
          (text, [at, cut, added]) => text.slice(0, at) + added + text.slice(at + cut),
          source,
        );
        const error = await load(damaged).catch((thrown) => thrown);
        if (!(error instanceof Error)) return;
        refused++;
        expect(error).toBeInstanceOf(ConfigError);
        expect(error.message).not.toContain('7x9Q2');
      }),
      { seed: 1, numRuns: 300 },
    );
    expect(refused).toBeGreaterThan(200);
  });
});

describe('a file as people save it', () => {
  const plain = `heartbeat: 5s\n${UPSTREAM}    key: abc\n    models: [a, b]\nclients: open\n`;

  it.each([
    ['with a BOM and CRLF', `\ufeff${plain.replaceAll('\n', '\r\n')}`],
    ['with CR alone', plain.replaceAll('\n', '\r')],
    ['with a capital letter', plain.replace('open', 'Open')],
    ['with trailing blanks', plain.replaceAll('\n', ' \t\n')],
    ['with a tab after each colon', plain.replaceAll(': ', ':\t')],
    ['with a document start and an empty section', `---\ntimeouts:\n  # idle: 5s\n${plain}`],
    ['with a list that lacks its brackets', plain.replace('[a, b]', 'a, b')],
    [
      'as JSON',
      JSON.stringify(
        { heartbeat: '5s', upstreams: [{ url: URL, key: 'abc', models: ['a', 'b'] }], clients: 'open' },
        null,
        '\t',
      ),
    ],
  ])('means the same %s', async (_, source) => {
    expect(await load(source)).toEqual(await load(plain));
  });

  it('keeps text that looks like a number', async () => {
    const { upstreams } = await load(
      `${UPSTREAM}    key: 0012e3\n    headers: { x-v: 1.10 }\n    rename: { 4.0: no }\nclients: open`,
    );
    expect(upstreams[0]).toMatchObject({
      key: { secret: '0012e3' },
      headers: { 'x-v': '1.10' },
      rename: new Map([['4.0', 'no']]),
    });
  });

  it('follows anchors and merges', async () => {
    const { upstreams } = await load(
      `upstreams:\n  - &a { url: "${URL}", key: none, weight: 3 }\n  - <<: *a\n    name: b`,
    );
    expect(upstreams[1]).toMatchObject({ name: 'b', key: 'none', weight: 3 });
  });

  it.each([
    ['hartbeat: 5s', 'FILE:3: hartbeat: unknown key; did you mean heartbeat?'],
    ['padJson: true', 'FILE:3: padJson: unknown key; did you mean pad_json?'],
    ['    api_key: abc', 'FILE:3: upstreams[0].api_key: unknown key; did you mean key?'],
    ['drain: 5s', 'FILE:3: drain: unknown key; it belongs under timeouts'],
    ['retry:\n  blank: true\n  attempts: 0', 'FILE:5: retry.attempts: write a whole number from 1 to 100'],
    ['retry: { max_wait: off }', 'FILE:3: retry.max_wait: write a duration'],
    ['limits: { body: 1GiB }', 'FILE:3: limits.body: write a size from 1B to 500MiB'],
    ['listen: 127.0.0.1:70000', 'FILE:3: listen: write HOST:PORT'],
    ['admin: 0.0.0.0:8080', 'FILE:3: admin: has the same address as listen'],
    ['cors: [example.com]', 'FILE:3: cors[0]: write an origin'],
    ['redis: cache:6379', 'FILE:3: redis: write a URL such as redis://'],
    ['    name: a/b', 'FILE:3: upstreams[0].name: use up to 64 letters'],
    ['    wires: [openai]', 'FILE:3: upstreams[0].wires[0]: write one of chat, responses'],
    ['    models: []', 'FILE:3: upstreams[0].models: an empty list matches no model'],
    ['    key:', 'FILE:3: upstreams[0].key: has no value'],
    ['    key: ${UNSET}', 'FILE:3: upstreams[0].key: the variable UNSET is not set'],
    ['    key: ${EMPTY}', 'FILE:3: upstreams[0].key: the variable EMPTY is empty'],
    ['    key: ${OPEN', 'FILE:3: upstreams[0].key: write a variable as ${NAME}'],
    ['    key: $MAIN_KEY', 'FILE:3: upstreams[0].key: looks like the name of a variable'],
    ['    key: Bearer abc', 'FILE:3: upstreams[0].key: holds a space'],
    [`    key: '"abc"'`, 'FILE:3: upstreams[0].key: has quotes'],
    ['    key: ab\u200bc', 'FILE:3: upstreams[0].key: character 3 (U+200B) cannot go in an HTTP header'],
    ['    key_header: api-key', 'FILE:3: upstreams[0].key_header: applies only to a secret'],
    ['    headers: { x-team: 搜索 }', 'FILE:3: upstreams[0].headers.x-team: character 1 (U+641C)'],
    [
      '    headers: { Content-Length: 5 }',
      'FILE:3: upstreams[0].headers.Content-Length: the gateway manages this header',
    ],
    [
      '    key: abc\n    headers: { Authorization: x }\nclients: open',
      'FILE:4: upstreams[0].headers: sets the header that carries key',
    ],
    ['    key: abc\nclients: open\ncors: ["*"]', 'FILE:5: cors: "*" with "clients: open"'],
    ['    key: none\n  - url: https://b.example', 'FILE:4: upstreams[1].key: is needed with several upstreams'],
    [
      '    key: none\n  - { key: none, url: b.example/v1 }',
      'FILE:4: upstreams[1].url: write a URL that starts with https://',
    ],
    [
      '    key: none\n  - { key: none, url: "http://localhost:8080" }',
      "FILE:4: upstreams[1].url: is the gateway's own address",
    ],
    ['clients:', 'FILE:3: clients: list at least one client'],
    ['clients: []', 'FILE:3: clients: list at least one client'],
    ['clients:\n  - name: a', 'FILE:4: clients[0].key: is missing'],
    [
      'clients:\n  - { name: a, key: k }\n  - { name: b, key: k }',
      'FILE:5: clients[1].key: is the same as that of clients[0]',
    ],
    ['clients:\n  - { name: a, key: ${KEY} }', 'FILE:4: inside { } or [ ], a variable needs quotes'],
    ['\tkey: abc', 'FILE:3: not valid YAML: YAML allows no tabs'],
    ['    url: https://b.example', 'FILE:3: upstreams[0].url: is given twice'],
    ['    key: “abc”', 'FILE:3: this line has curly quotes'],
    ['    key：abc', 'FILE:3: this line has a full-width colon'],
    ['\u00a0\u00a0\u00a0\u00a0key: abc', 'FILE:3: this line has a no-break or wide space'],
    ['    key:\u00a0abc', 'FILE:3: this line has a no-break or wide space'],
    ['    key: pass-through', 'FILE:3: upstreams[0].key: would be sent as a secret; did you mean passthrough?'],
    ['```', 'FILE:3: this line is a Markdown fence'],
    ['    models: [*-mini]', 'FILE:3: put this value in quotes'],
    ['cors: *', 'FILE:3: put this value in quotes'],
    ['cors: &self [*self]', 'FILE:3: cors[0]: takes one value'],
  ])('explains %j in one line', async (tail, start) => {
    const message = await refusal(load(`${UPSTREAM}${tail}\n`, { EMPTY: ' ' }));
    expect(message.slice(0, start.length)).toBe(start);
    expect(message).not.toContain('\n');
  });

  it('reports every wrong key at once, in the order of the file', async () => {
    const message = await refusal(load(`hartbeat: 5s\n${UPSTREAM}    key: \${UNSET}\nlisten: x`));
    expect(message.match(/^FILE:\d/gm)).toEqual(['FILE:1', 'FILE:4', 'FILE:5']);
  });

  it('names the cause when the file cannot be used at all', async () => {
    expect(await refusal(load(''))).toContain('FILE:1: upstreams: list at least one upstream');
    expect(await refusal(load('A=b'))).toContain('must be "key: value" lines');
    expect(await refusal(load(Buffer.from(`\ufeff${UPSTREAM}`, 'utf16le')))).toContain('save it as UTF-8');
    expect(await refusal(load('#'.repeat(2 ** 21)))).toContain('is over 1 MiB');
    expect(await refusal(loadSettings({ file: `${file}.missing` }))).toContain('no such file');
    expect(await refusal(loadSettings({ file: folder }))).toContain('directory');
  });
});

describe('flags and variables', () => {
  const settingsOf = (args, env = {}) => loadSettings(sourcesOf(parseArguments(args).flags, env), env);

  it('lets a flag beat its variable, and that beat the file; an empty variable is unset', async () => {
    writeFileSync(file, `${UPSTREAM}listen: 1\nadmin: 2\ncors: [https://file.example]`);
    const env = {
      STREAMWARD_CONFIG: file,
      STREAMWARD_LISTEN: '3',
      STREAMWARD_ADMIN: '4',
      STREAMWARD_CORS: '',
      STREAMWARD_UPSTREAM: ' ',
    };
    expect(await settingsOf(['--listen', '5'], env)).toMatchObject({
      listen: { port: 5 },
      admin: { port: 4 },
      cors: ['https://file.example'],
      upstreams: [{ name: 'api.example.com' }],
    });
  });

  it.each([
    [['--upstream', 'https://a.example/x,y', '--upstream=https://b.example'], {}],
    [[], { STREAMWARD_UPSTREAM: 'https://a.example/x,y,https://b.example,' }],
  ])('passes keys through to each mirror of %j %j', async (args, env) => {
    expect((await settingsOf(args, env)).upstreams).toMatchObject([
      { name: 'a.example', basePath: '/x,y', key: 'passthrough' },
      { name: 'b.example', key: 'passthrough' },
    ]);
  });

  it('blames the flag or variable that a wrong value came from', async () => {
    const message = await refusal(
      settingsOf(['--upstream', URL, '--upstream', 'b.example'], { STREAMWARD_LISTEN: 'x' }),
    );
    expect(message).toMatch(/^STREAMWARD_LISTEN: write HOST:PORT.*\n--upstream \(number 2\): write a URL/);
  });

  it.each([
    [['--upstrem', URL], 'unknown flag --upstrem; did you mean --upstream?'],
    [['--port', '80'], 'did you mean --listen?'],
    [['--upstream', '--demo'], '--upstream needs a value'],
    [['--config', ''], '--config needs a value'],
    [['--demo=1'], '--demo takes no value'],
  ])('explains %j', (args, message) => {
    expect(() => parseArguments(args)).toThrow(message);
  });
});

describe('examples and references', () => {
  const examples = readdirSync('config').filter(
    (name) => name.endsWith('.yaml') && /^upstreams:/m.test(readFileSync(`config/${name}`, 'utf8')),
  );
  const example = (name) => {
    const variables = readFileSync(`config/${name}`, 'utf8').matchAll(/\$\{(\w+)\}/g);
    const env = Object.fromEntries([...variables].map(([, variable]) => [variable, `${SECRET}-${variable}`]));
    return loadSettings({ file: `config/${name}` }, env);
  };

  it.each(examples)('loads %s', async (name) => {
    expect((await example(name)).upstreams.length).toBeGreaterThan(1);
  });

  it('shows every key in reference.yaml, with the true defaults', async () => {
    const { upstreams, clients } = withKeys({});
    expect({ ...(await example('reference.yaml')), upstreams, clients }).toEqual(withKeys({}));
    const text = readFileSync('config/reference.yaml', 'utf8');
    expect(keyReference().filter(({ key }) => !new RegExp(`\\b${key}:`).test(text))).toEqual([]);
  });

  it('describes every key and flag', () => {
    expect(keyReference().filter(({ description }) => !description)).toEqual([]);
    for (const text of [HELP, readFileSync('docs/configuration.md', 'utf8')]) {
      expect(Object.keys(FLAGS).filter((flag) => !text.includes(`--${flag}`))).toEqual([]);
    }
  });

  it('names every key in the manual', () => {
    const [, tables] = readFileSync('docs/configuration.md', 'utf8').split('## Every key');
    expect(keyReference().filter(({ key }) => !new RegExp(`[\`.]${key}[\`.]`).test(tables))).toEqual([]);
  });

  it.each(Object.keys(GENERATED))('has %s up to date (npm run schema)', (name) => {
    const present = readFileSync(name, 'utf8');
    // The formatter lays out the JSON.
    const meaning = name.endsWith('.json') ? JSON.parse : String;
    expect(meaning(present)).toEqual(meaning(GENERATED[name](present)));
  });

  it('prints the routes in the order tried, with their shares', () => {
    const upstreams = [
      { name: 'last', priority: 2, timeouts: { idle: '90s' } },
      { name: 'big', priority: 1, weight: 3 },
      { name: 'small', priority: 1, rename: { a: 'b' } },
    ].map((keys) => ({ url: URL, key: 'none', ...keys }));
    expect(describeSettings(withKeys({ upstreams }))).toMatch(
      /1\. big[^]*75%[^]*1\. small[^]*25%[^]*a -> b[^]*2\. last[^]*idle 90s/,
    );
  });
});
