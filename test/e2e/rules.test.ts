// The rules that an operator writes.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { describeSettings } from '../../src/commands/check.ts';
import { loadSettings, settingsFrom } from '../../src/config/load.ts';
import { BUILT_IN_RULES } from '../../src/wires/built-in-rules.ts';
import { chunk, judge } from '../support/judging.ts';
import { fails, gatewayOver, healthy } from '../support/routes.ts';
import { EVERY_WIRE, SCRIPTS } from '../support/scripts.ts';
import { scratchFolder } from '../support/tools.ts';
import { answers, HANG, streams } from '../support/upstream.ts';

const { chat } = SCRIPTS;
const BUSY = answers(400, { error: { message: 'Busy, sorry', code: 'Node_Busy' } });

test.each([
  ['pass', 1, 400],
  ['failover', 1, 400],
  ['rest', 1, 400],
  ['retry', 2, 200],
])('under "then: %s" a lone upstream is asked %i times', async (action, times, status) => {
  const rules = parse(`[{ code: node_busy, then: ${action} }]`);
  const { reply, calls, record } = await judge(chat.request(), [BUSY, healthy], { rules });
  expect([calls, reply.status, record.attempts[0].error.reason]).toEqual([times, status, 'rules[0]']);
});

test.each([
  ['status: 400', 'backup'],
  ['status: [404, 4xx]', 'backup'],
  ['code: "node_*"', 'backup'],
  ['status: 400, message: "busy, SORRY"', 'backup'],
  ['message: Busy', 'main'],
  ['status: 403, code: node_busy', 'main'],
])('with { %s } the answer comes from %s', async (conditions, expected) => {
  const rules = parse(`[{ ${conditions}, then: failover }]`);
  const { servedBy } = await gatewayOver({ main: { script: BUSY }, backup: {} }, { rules });
  expect(await servedBy(chat.request())).toBe(expected);
});

test('a message matches a body that is not JSON', async () => {
  const rules = parse('[{ message: "*under maintenance*", then: failover }]');
  const script = answers(400, '<h1>Under maintenance</h1>');
  const { servedBy } = await gatewayOver({ main: { script }, backup: {} }, { rules });
  expect(await servedBy(chat.request())).toBe('backup');
});

test("an upstream's rules go first, then the top-level ones, then the built-in ones", async () => {
  const [own, rules] = ['failover', 'pass'].map((action) => parse(`[{ status: 503, then: ${action} }]`));
  const { gateway } = await gatewayOver(
    { a: { script: fails(503), rules: own }, b: { script: fails(503) }, c: {} },
    { rules },
  );
  expect((await gateway.send(chat.request())).status).toBe(503);
  expect((await gateway.record()).attempts.map(({ error }) => error.reason)).toEqual([
    'upstreams[0].rules[0]',
    'rules[0]',
  ]);
});

describe('finish_reason', () => {
  const rules = parse('[{ finish_reason: server_busy, then: retry }, { finish_reason: abort, then: pass }]');
  const ending = (reason) => [chunk({}, reason), chat.marker];

  test('is asked again before output, and is an error after it', async () => {
    const scripts = [streams(chat.preamble, ending('SERVER_BUSY')), streams(chat.begun(), ending('server_busy'))];
    const { reply, calls, record } = await judge(chat.request(), scripts, { rules });
    expect([calls, record.outcome]).toEqual([2, 'upstream_error']);
    expect(chat.read(reply.text).error.message).toContain('server_busy');
  });

  test('is asked again in a whole answer', async () => {
    const bad = JSON.stringify(chat.answer('Half')).replace('"stop"', '"server_busy"');
    const { calls } = await judge(chat.request({ stream: false }), [answers(200, bad), healthy], { rules });
    expect(calls).toBe(2);
  });

  test('also matches the reason that a relay keeps beside its own', async () => {
    const stop = chunk({}, 'stop', { native_finish_reason: 'server_busy' });
    const { record } = await judge(chat.request(), streams(chat.begun(), stop, chat.marker), { rules });
    expect(record.attempts).toMatchObject([{ error: { reason: 'rules[0]' } }]);
  });

  test('changes what follows a failure that is built in', async () => {
    const { reply, calls } = await judge(chat.request(), streams(ending('abort:cancelled')), { rules });
    expect([reply.status, calls]).toEqual([502, 1]);
  });
});

describe.each(EVERY_WIRE)('text on $name', (wire) => {
  const rules = parse('[{ text: "[Error:", then: failover }]');
  const over = (script) => gatewayOver({ main: { script }, backup: {} }, { rules });

  test.each([[['[Error: no quota]']], [['\n', '[', 'Err', 'or: no quota]']]])('%j fails over unseen', async (words) => {
    const { gateway } = await over(streams(wire.whole(words).map((event) => [event, 2])));
    expect((await gateway.send(wire.request())).text).toBe(wire.whole().join(''));
  });

  test('fails over in a whole answer', async () => {
    const { servedBy } = await over(answers(200, wire.answer('[Error: no quota]')));
    expect(await servedBy(wire.request({ stream: false }))).toBe('backup');
  });

  test('is the message when no other upstream is left', async () => {
    const { reply } = await judge(wire.request(), streams(wire.whole(['[Err', 'or: no quota]'])), { rules });
    expect([reply.status, reply.json().error.message]).toEqual([502, '[Error: no quota]']);
  });

  test.each([[['[Err']], [['[', 'error: x']], [['See ', '[Error: x]']]])('%j passes unchanged', async (words) => {
    const { gateway, backup } = await over(streams(wire.whole(words)));
    expect([(await gateway.send(wire.request())).text, backup.requests]).toEqual([wire.whole(words).join(''), []]);
  });

  test('is held no longer than it could match', async () => {
    const begun = wire.begun(['[E', 'x']).join('');
    const { gateway } = await over(streams(begun, HANG));
    expect((await (await gateway.open(wire.request())).until(begun)).text).toBe(begun);
  });
});

test.each([[[]], [[chat.marker]]])('held text arrives when the answer ends with no finish, in %j', async (end) => {
  const config = { upstream: { finish_reason: 'optional' }, rules: parse('[{ text: "[Error:", then: failover }]') };
  const { reply, calls } = await judge(chat.request(), streams(chat.begun(['[']), end), config);
  expect([chat.read(reply.text).text, calls]).toEqual(['[', 1]);
});

describe('in the config file', () => {
  const UPSTREAM = 'upstreams:\n  - url: https://api.example.com/v1\n';
  async function load(text) {
    const file = join(await scratchFolder(), 'gateway.yaml');
    await writeFile(file, text);
    return loadSettings({ file }, { CODE: 'busy' });
  }

  test.each([
    ['{ status: 400 }', 'then: is missing'],
    ['{ status: 400, then: skip }', 'write one of pass, failover, retry, rest'],
    ['{ status: 400, action: retry, then: retry }', 'did you mean then?'],
    ['{ mesage: x, status: 400, then: retry }', 'did you mean message?'],
    ['{ then: retry }', 'add status, code, message, finish_reason or text'],
    ['{ status: 4000, then: retry }', 'a class such as 5xx'],
    ['{ status: 500-599, then: retry }', 'a class such as 5xx'],
    ['{ status: "401, 403", then: retry }', 'a list such as [401, 403]'],
    ['{ status: [], then: retry }', 'an empty list matches nothing'],
    ['{ code: "a, b", then: retry }', 'write several as a list'],
    ['{ finish_reason: busy., then: retry }', 'no full stop'],
    ['{ code: , then: retry }', 'has no value'],
    ['{ message: *quota*, then: retry }', 'put this value in quotes'],
    ['{ message: { a: b }, then: retry }', 'put it in quotes'],
    ['{ text: [Error], then: retry }', 'put it in quotes'],
    ['{ text: x, status: 200, then: retry }', 'give each a rule of its own'],
    ['{ finish_reason: x, code: y, then: retry }', 'give each a rule of its own'],
    ['{ status: 400, then: retry, for: 1m }', 'goes only with "then: rest"'],
    ['{ status: 400, then: rest, for: 60 }', 'needs a unit'],
    ['{ status: 400, status: 401, then: rest }', 'is given twice'],
    ['retry', 'write each rule as'],
  ])('%s is refused with its line and the fix', async (rule, fix) => {
    for (const indent of ['', '    ']) {
      const text = `${UPSTREAM}${indent}rules:\n${indent}  - { status: 418, then: pass }\n${indent}  - ${rule}\n`;
      const { message } = await load(text).catch((error) => error);
      expect(message).toContain('gateway.yaml:5: ');
      expect(message).toContain(fix);
    }
  });

  test('a list may hold variables, and a heading may be empty', async () => {
    const { upstreams } = await load(`${UPSTREAM}    rules:\n      - { code: [a, '\${CODE}'], then: rest }\nrules:\n`);
    expect(upstreams[0].rules).toMatchObject([{ code: ['a', 'busy'], action: 'rest' }]);
  });

  test('check prints every rule, in a form that the file takes', async () => {
    const settings = await load(`${UPSTREAM}rules:\n  - { text: '[', then: rest, for: 90s }\n`);
    const rules = parse(
      describeSettings(settings, { builtInRules: true })
        .match(/^ {2}- \{.*/gm)
        .join('\n'),
    );
    const [{ rules: read }] = settingsFrom({ ...parse(UPSTREAM), rules }, {}).upstreams;
    const meaning = ({ name: _name, only: _only, ...rest }) => rest;
    expect(read.map(meaning)).toEqual([...settings.upstreams[0].rules, ...BUILT_IN_RULES].map(meaning));
  });
});
