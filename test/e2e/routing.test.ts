import { setTimeout as sleep } from 'node:timers/promises';
import { GoogleGenAI } from '@google/genai';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { joinPath, renameInPath } from '../../src/wires/paths.ts';
import { startTestGateway } from '../support/gateway.ts';
import { fails, fakeClock, gatewayOver, healthy, withHeaders } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS, TEXT } from '../support/scripts.ts';
import { answers, streams } from '../support/upstream.ts';

const { chat, responses, messages, gemini } = SCRIPTS;
const user = (content) => ({ role: 'user', content });
const laterTurn = (opening) => [user(opening), { role: 'assistant', content: 'Hi' }, user('Go on')];

describe('choosing an upstream', () => {
  const byModel = { gpt: { models: ['gpt-*'] }, claude: { models: ['claude-*', 'opus'] } };

  test.each(EVERY_WIRE)('models decide on $name, and one that nobody serves gets a 404', async (wire) => {
    const { gateway, servedBy } = await gatewayOver(byModel);
    expect(await servedBy(wire.request({ model: 'gpt-5' }))).toBe('gpt');
    expect(await servedBy(wire.request({ model: 'opus' }))).toBe('claude');
    const reply = await gateway.send(wire.request({ model: 'opus-2' }));
    expect([reply.status, reply.json().error.message]).toEqual([
      404,
      `model_not_found: no upstream serves the model "opus-2" on the ${wire.name} wire (request ${reply.headers['x-streamward-request-id']})`,
    ]);
  });

  test('embeddings and token counts are routed too', async () => {
    const { servedBy } = await gatewayOver(byModel);
    const paths = ['/v1/embeddings', '/v1/messages/count_tokens?beta=true', '/v1/responses/input_tokens'];
    for (const path of paths) expect(await servedBy({ path, body: { model: 'opus' } }), path).toBe('claude');
    for (const method of ['countTokens', 'embedContent', 'batchEmbedContents']) {
      expect(await servedBy({ path: `/v1beta/models/opus:${method}`, body: {} }), method).toBe('claude');
    }
  });

  test('only the top-level "model" counts, wherever it stands', async () => {
    const { gateway, servedBy } = await gatewayOver(byModel);
    const send = (body) => ({ path: '/v1/chat/completions', body });
    const decoys = JSON.stringify({
      messages: [{ model: 'gpt-5', content: `${'x'.repeat(200_000)}"},"model":"gpt-5"\\` }],
      tools: [{ parameters: { model: 'gpt-5' } }],
      user: 'model',
      'not "model': 'gpt-5',
    }).slice(1, -1);
    for (const body of [`{"model":"opus",${decoys}}`, `{${decoys},\n "mod\\u0065l" : "\\u006fpus" }`]) {
      expect(await servedBy(send(body))).toBe('claude');
    }
    expect((await gateway.send(send(`{${decoys}}`))).status).toBe(404);
    for (const again of ['model', 'mod\\u0065l', 'MODEL']) {
      expect((await gateway.send(send(`{"model":"opus",${decoys},"${again}":"gpt-5"}`))).status).toBe(400);
    }
  });

  test('wires decide, and other paths follow the dialect of the client', async () => {
    const { servedBy } = await gatewayOver({
      cheap: { wires: ['chat'] },
      openai: { wires: ['chat', 'responses', 'opaque'] },
      anthropic: { wires: ['messages'] },
      google: { wires: ['gemini'] },
    });
    const requests = [
      ...EVERY_WIRE.map((wire) => wire.request()),
      { path: '/v1/files' },
      { path: '/v1/files', headers: { 'anthropic-version': '2023-06-01' } },
      { path: '/v1beta/files' },
    ];
    expect((await Promise.all(requests.map(servedBy))).join()).toBe(
      'cheap,openai,anthropic,google,openai,anthropic,google',
    );
  });

  test('a lower priority goes first, and an upstream without one keeps its place', async () => {
    const script = fails(503);
    const { gateway } = await gatewayOver({ c: { priority: 2, script }, b: { script }, a: { priority: 1, script } });
    await gateway.send(chat.request());
    expect((await gateway.record()).attempts.map(({ upstream }) => upstream)).toEqual(['a', 'b', 'c']);
  });
});

describe('sharing traffic', () => {
  const shared = { a: { priority: 1, weight: 3 }, b: { priority: 1 }, spare: { priority: 2 } };
  const many = (count, each) => Promise.all(Array.from({ length: count }, (_, index) => each(index)));

  test('conversations split by weight, and stay put across turns and replicas', async () => {
    const { servedBy, listed } = await gatewayOver(shared);
    const replica = await startTestGateway({ upstreams: listed.toReversed() });
    const system = { role: 'system', content: 'Be brief.' };
    const first = await many(60, (index) => servedBy(chat.request({ messages: [system, user(`Topic ${index}`)] })));
    const later = await many(60, (index) =>
      replica.send(chat.request({ messages: [system, ...laterTurn(`Topic ${index}`)] })),
    );
    expect(later.map(({ headers }) => headers['x-streamward-upstream'])).toEqual(first);
    expect(new Set(first)).toEqual(new Set(['a', 'b']));
    expect(Math.abs(first.filter((name) => name === 'a').length - 45)).toBeLessThan(8);
  });

  test.each([
    ['prompt_cache_key', (text) => responses.request({ prompt_cache_key: 'k', input: text })],
    ['metadata.user_id', (text) => messages.request({ metadata: { user_id: 'u' }, messages: [user(text)] })],
    ['a stored conversation', (text) => responses.request({ conversation: 'conv_1', input: text })],
    ['a path of the account', (text) => ({ path: '/v1/files', body: text })],
  ])('%s keeps requests together', async (_name, request) => {
    const { servedBy } = await gatewayOver({ ...shared, a: { priority: 1 } });
    expect(new Set(await many(12, (index) => servedBy(request(`Topic ${index}`)))).size).toBe(1);
  });
});

describe('pins', () => {
  const failsOnce = () => gatewayOver({ main: { script: [fails(503), healthy] }, backup: {} });

  test.each([true, false])('a response is asked for where it was made (stream: %s)', async (stream) => {
    const { servedBy } = await failsOnce();
    expect(await servedBy(responses.request({ stream }))).toBe('backup');
    expect(await servedBy({ path: '/v1/responses/resp_1' })).toBe('backup');
    expect(await servedBy({ path: '/v1/responses/resp_1/cancel', method: 'POST' })).toBe('backup');
    expect(await servedBy(responses.request({ previous_response_id: 'resp_1', input: 'More' }))).toBe('backup');
    expect(await servedBy({ path: '/v1/responses/resp_2' })).toBe('main');
  });

  test('a conversation stays with the backup until it has been idle for an hour', async () => {
    const clock = fakeClock();
    const { servedBy } = await failsOnce();
    const next = chat.request({ messages: laterTurn('Hello') });
    expect(await servedBy(chat.request())).toBe('backup');
    expect(await servedBy(chat.request())).toBe('main');
    expect(await servedBy(chat.request({ messages: laterTurn('Another') }))).toBe('main');
    clock.skip(3_500_000);
    expect(await servedBy(next)).toBe('backup');
    clock.skip(3_600_001);
    // The cache of pins goes by its last reading of the clock for a millisecond.
    await sleep(2);
    expect(await servedBy(next)).toBe('main');
  });

  test('it moves back when the backup fails', async () => {
    const { servedBy, backup } = await gatewayOver({
      main: { script: [fails(503), healthy] },
      backup: { script: [healthy, fails(503), healthy] },
    });
    const next = chat.request({ messages: laterTurn('Hello') });
    expect([await servedBy(chat.request()), await servedBy(next), await servedBy(next)]).toEqual([
      'backup',
      'main',
      'main',
    ]);
    expect(backup.requests).toHaveLength(2);
  });

  test.each([
    ['support-v1', 'main'],
    ['0199a213-81c0-7800-8aa1-bbab2a035a53', 'backup'],
  ])('after a failover under the cache key %s, other openings go to %s', async (prompt_cache_key, expected) => {
    const { servedBy } = await failsOnce();
    await servedBy(responses.request({ prompt_cache_key }));
    expect(await servedBy(responses.request({ prompt_cache_key, input: laterTurn('Hello') }))).toBe('backup');
    expect(await servedBy(responses.request({ prompt_cache_key, input: laterTurn('Another') }))).toBe(expected);
  });
});

describe('what goes up', () => {
  test("rename and headers are each upstream's own, and no other byte changes", async () => {
    const { gateway, main, backup } = await gatewayOver({
      main: { script: fails(503), headers: { 'X-Team': 'search' } },
      backup: { models: ['other'], rename: { m: 'vendor/m' } },
    });
    const body = (model) => `{ "seed": 12345678901234567890, "tools":[{"model":"m"}], "model":"${model}", "z":1.0 }`;
    await gateway.send({ path: '/v1/chat/completions', body: body('m'), headers: { 'x-team': 'mine' } });
    const seen = [...main.requests, ...backup.requests].map(({ bytes, headers }) => [String(bytes), headers['x-team']]);
    expect(seen).toEqual([
      [body('m'), 'search'],
      [body('vendor/m'), 'mine'],
    ]);
  });

  test("rename reaches Gemini's path, batches and token counts, and Azure's deployment", async () => {
    const { gateway, main } = await gatewayOver({ main: { rename: { m: 'new' } } });
    await gateway.send(gemini.request());
    const google = new GoogleGenAI({ apiKey: 'key', httpOptions: { baseUrl: gateway.url } });
    await google.models.embedContent({ model: 'm', contents: ['models/m', 'b'] });
    await gateway.send({
      path: '/v1beta/models/m:countTokens',
      body: { generateContentRequest: { model: 'models/m' } },
    });
    await gateway.send({ ...chat.request(), path: '/openai/deployments/m/chat/completions?api-version=1' });
    const [stream, batch, count, azure] = main.requests;
    expect(stream.url).toBe('/v1beta/models/new:streamGenerateContent?alt=sse');
    expect(batch.url).toBe('/v1/models/new:batchEmbedContents');
    expect(batch.json().requests).toMatchObject([
      { model: 'models/new', content: { parts: [{ text: 'models/m' }] } },
      { model: 'models/new' },
    ]);
    expect(count.json()).toEqual({ generateContentRequest: { model: 'models/new' } });
    expect([azure.url, azure.json().model]).toEqual(['/openai/deployments/new/chat/completions?api-version=1', 'new']);
  });

  test('a colon or slash in a name is renamed with it', () => {
    expect(renameInPath('/v1/models/llama3:latest', 'meta/llama')).toBe('/v1/models/meta/llama');
    expect(renameInPath('/v1beta/models/a/b%3AgenerateContent', 'c d')).toBe('/v1beta/models/c%20d%3AgenerateContent');
  });

  test.each([
    ['', '/v1/v1/messages', '/v1/messages'],
    ['/v1', '/chat/completions', '/v1/chat/completions'],
    ['/v1', '/v1/v1beta/models', '/v1beta/models'],
    ['/v1', '/upload/v1beta/files', '/upload/v1beta/files'],
    ['/anthropic', '/v1/messages', '/anthropic/v1/messages'],
    ['/api/paas/v4', '/v1/chat/completions', '/api/paas/v4/chat/completions'],
    ['/v1beta/openai', '/v1/chat/completions', '/v1beta/openai/chat/completions'],
    ['/v1beta/openai', '/v1beta/models', '/v1beta/models'],
    ['/v1/projects/p/publishers/google', '/v1beta/models', '/v1/projects/p/publishers/google/models'],
    ['/v1/account/google/v1', '/v1beta/models', '/v1/account/google/v1beta/models'],
    ['/openai', '/openai/deployments/d/embeddings', '/openai/deployments/d/embeddings'],
    ['/openai/v1', '/openai/deployments/d/embeddings', '/openai/deployments/d/embeddings'],
    ['/team/openai/deployments/d', '/openai/deployments/e/embeddings', '/team/openai/deployments/e/embeddings'],
    ['/openai/deployments/d', '/v1/embeddings', '/openai/deployments/d/embeddings'],
  ])('under the base "%s", %s goes to %s', (base, asked, sent) => {
    expect(joinPath(base, asked)).toBe(sent);
  });

  test.each([
    [true, undefined, false],
    [true, { include_usage: true }, true],
    ['forward', { include_usage: false }, true],
  ])('ask_usage: %s with stream_options %j shows the usage chunk: %s', async (ask_usage, stream_options, shown) => {
    const usage = 'data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":4}}\n\n';
    const script = streams(chat.finished(), usage, chat.marker);
    const { gateway, main } = await gatewayOver({ main: { ask_usage, script } });
    const reply = await gateway.send(chat.request({ stream_options }));
    expect(main.requests[0].json().stream_options).toEqual({ include_usage: true });
    expect(reply.text).toBe([...chat.finished(), shown ? usage : '', chat.marker].join(''));
    expect(await gateway.record()).toMatchObject({ input_tokens: 3, output_tokens: 4, chars: Array.from(TEXT).length });
  });
});

describe('GET /v1/models', () => {
  const lists = (...ids) => answers(200, { data: ids.map((id) => ({ id, created: 7 })) });
  const idsOf = (reply) => reply.json().data.map(({ id }) => id);

  test('each SDK lists what its client may use, across upstreams', async () => {
    const { gateway, anthropic, google } = await gatewayOver(
      {
        openai: { key: 'sk-openai', wires: ['chat'], script: lists('gpt-5', 'gpt-4'), rename: { fast: 'gpt-4' } },
        anthropic: { key: 'sk-anthropic', wires: ['messages'], models: ['claude-*'], script: lists('claude-5', 'x') },
        google: {
          key: 'sk-google',
          wires: ['gemini'],
          script: answers(200, { models: [{ name: 'models/gemini-3' }] }),
        },
        down: { key: 'sk-down', wires: ['chat'], models: ['named', 'n-*'], script: fails(503) },
      },
      {
        clients: [
          { name: 'all', key: 'key-of-all' },
          { name: 'some', key: 'key-of-some', models: ['*-5'] },
        ],
      },
    );
    const collect = async (pages) => {
      const found = [];
      for await (const { id, name } of await pages) found.push(id ?? name);
      return found;
    };
    const openAi = (apiKey) => collect(new OpenAI({ apiKey, baseURL: `${gateway.url}/v1` }).models.list());
    const apiKey = 'key-of-all';
    expect(await openAi(apiKey)).toEqual(['gpt-5', 'gpt-4', 'fast', 'claude-5', 'gemini-3', 'named']);
    expect(await openAi('key-of-some')).toEqual(['gpt-5', 'claude-5']);
    const claude = new Anthropic({ apiKey, baseURL: gateway.url });
    expect(await collect(claude.models.list({ limit: 1 }))).toEqual(['claude-5']);
    const genAi = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: gateway.url } });
    expect(await collect(genAi.models.list())).toEqual(['models/gemini-3']);
    await gateway.send({ path: '/v1/models?client_version=1', headers: { 'x-api-key': apiKey } });
    expect(new Set(anthropic.requests.map(({ url }) => url))).toEqual(new Set(['/v1/models?limit=1000']));
    expect(new Set(google.requests.map(({ url }) => url))).toEqual(new Set(['/v1beta/models?pageSize=1000']));
  });

  test("a lone upstream's list passes unchanged", async () => {
    const { gateway } = await gatewayOver({ main: { script: answers(200, '{ "data": [], "more": 1 }') } });
    expect((await gateway.send({ path: '/v1/models' })).text).toBe('{ "data": [], "more": 1 }');
  });

  test("mirrors are asked with the caller's key, and a refused key is a 401", async () => {
    const script = (response, { headers }) => (headers.authorization ? lists('m-1') : fails(401))(response);
    const { gateway } = await gatewayOver({ a: { models: ['m-*'], script }, b: { models: ['m-*'], script } });
    const request = { path: '/v1/models' };
    expect(idsOf(await gateway.send(withHeaders(request, { authorization: 'Bearer mine' })))).toEqual(['m-1']);
    expect((await gateway.send(request)).status).toBe(401);
  });

  test('with no list to be had, it is a 502', async () => {
    const { gateway } = await gatewayOver({ a: { script: fails(500) }, b: { script: answers(200, '<html>') } });
    expect((await gateway.send({ path: '/v1/models' })).status).toBe(502);
  });
});
