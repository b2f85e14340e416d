import { describe, expect, test } from 'vitest';
import { gatewayTo } from '../support/gateway.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { answers, startUpstream, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const KEY = 'ollama';
const SAID = `Bad key ${KEY}`;
const event = (json) => `data: ${JSON.stringify(json)}\n\n`;

async function exchange(request, script, key = KEY) {
  const upstream = await startUpstream(script);
  const clients = [{ name: 'app', key: 'app-key', paths: ['*'] }];
  const gateway = await gatewayTo(upstream, { upstream: { key }, clients, retry: { attempts: 1 } });
  const reply = await gateway.send({ ...request, headers: { ...request.headers, 'x-streamward-key': 'app-key' } });
  return { reply, sent: upstream.requests[0].headers };
}

describe('our secret under a 200', () => {
  test.each([
    ...EVERY_WIRE.flatMap((wire) => [
      [`unknown JSON on ${wire.name}`, wire.request({ stream: false }), answers(200, { note: SAID })],
      [`an unknown event on ${wire.name}`, wire.request(), streams(event({ note: SAID }), wire.whole())],
      [`a text event on ${wire.name}`, wire.request(), streams(wire.begun(), `data: ${SAID}\n\n`)],
      [`a comment on ${wire.name}`, wire.request(), streams(`: ${SAID}\n\n`, wire.whole())],
    ]),
    ['a chunk with no choices', chat.request(), streams(event({ choices: [], note: SAID }), chat.whole())],
    ['unknown JSON for embeddings', { path: '/v1/embeddings', body: { model: 'm' } }, answers(200, { note: SAID })],
    ['an error on another path', { path: '/v1/files' }, answers(200, { error: { message: SAID } })],
    ['an error under a 202', { path: '/v1/files' }, answers(202, { error: { message: SAID } })],
    ['unknown JSON for the models', { path: '/v1/models' }, answers(200, { code: 401, msg: SAID })],
    ['a page for the models', { path: '/v1/models' }, answers(200, `<html>${SAID}`)],
    ['unknown JSON for a stored response', { path: '/v1/responses/resp_1' }, answers(200, { msg: SAID })],
    ['an error event with no blank line', { path: '/v1/runs' }, streams(event({ error: SAID }).trimEnd())],
    ['an error event on another path', { path: '/v1/runs' }, streams(event({ error: { message: SAID } }))],
  ])('is hidden in %s', async (_name, request, script) => {
    const { reply } = await exchange(request, script);
    expect(reply.text).toContain('Bad key [redacted]');
    expect(reply.text).not.toContain(KEY);
  });

  test.each([
    ...EVERY_WIRE.flatMap((wire) => [
      [`a ${wire.name} stream`, wire.request(), wire.whole([SAID]).join('')],
      [`a ${wire.name} answer`, wire.request({ stream: false }), wire.answer(SAID)],
    ]),
    ['a reranking', { path: '/v1/rerank', body: { model: 'm' } }, { results: [{ document: SAID }] }],
    ['a list of models', { path: '/v1/models' }, { data: [{ id: 'm', owned_by: KEY }] }],
    ['a stored response', { path: '/v1/responses/resp_1' }, { id: 'resp_1', output_text: SAID }],
    ['a file', { path: '/v1/files/1/content' }, { text: SAID }],
  ])('is left alone in %s', async (_name, request, body) => {
    const { reply } = await exchange(request, answers(200, body));
    expect(reply.text).toBe(typeof body === 'string' ? body : JSON.stringify(body));
  });
});

test.each([
  'anthropic-workspace-id',
  'anthropic-organization-id',
  'anthropic-user-profile-id',
  'x-amzn-bedrock-projectidentifier',
  'openai-organization',
  'openai-project',
  'chatgpt-account-id',
  'x-goog-user-project',
  'x-dashscope-workspace',
  'x-hf-bill-to',
  'x-fireworks-account-id',
  'x-http-method-override',
])("%s goes up with the client's own key, and not with ours", async (name) => {
  const request = { ...chat.request(), headers: { [name]: 'theirs', 'anthropic-beta': 'kept' } };
  const { sent } = await exchange(request, streams(chat.whole()));
  expect([sent[name], sent['anthropic-beta']]).toEqual([undefined, 'kept']);
  expect((await exchange(request, streams(chat.whole()), 'passthrough')).sent[name]).toBe('theirs');
});

test.each([
  ['key', { key: KEY }, '', false],
  ['a header', { headers: { authorization: `Bearer ${KEY}` } }, '', false],
  ['the URL', {}, `?key=${KEY}`, false],
  ["a header that is not the provider's key", { headers: { 'helicone-auth': KEY } }, '', true],
  ['no setting', { key: 'none' }, '', true],
])('with our secret in %s, a client may choose the account only if we do not pay', async (_name, more, query, may) => {
  const upstream = await startUpstream(streams(chat.whole()));
  const gateway = await gatewayTo({ url: upstream.url + query }, { upstream: more, clients: 'open' });
  const { path, body } = chat.request();
  await gateway.send({ path: `${path}?%24userProject=theirs`, body, headers: { 'x-goog-user-project': 'theirs' } });
  const [{ url, headers }] = upstream.requests;
  expect([url.includes('theirs'), 'x-goog-user-project' in headers]).toEqual([may, may]);
});
