import { readFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { gatewayTo, open, startTestGateway } from '../support/gateway.ts';
import { startHop } from '../support/hop.ts';
import { cutThenRest, richAnswer, SPOKEN } from '../support/joins.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { condaProgram, freePort, run, sharedPath, startProgram } from '../support/tools.ts';
import { answers, CLOSE, HANG, startUpstream, streams } from '../support/upstream.ts';

test("Python's SDK helpers return the same message from JSON, from that JSON rendered, and after a join", async () => {
  const names = Object.keys(SCRIPTS);
  const json = (name) => answers(200, richAnswer(name));
  const upstream = await startUpstream(...names.flatMap((name) => [json(name), json(name), ...cutThenRest(name)]));
  const gateway = await gatewayTo(upstream, { continue: { enabled: true } });
  const calls = names.flatMap((name) => [`${name}:json`, `${name}:stream`, `${name}:stream`]);
  const script = join(import.meta.dirname, 'joined-message.py');
  const { stdout } = await run(condaProgram('python'), [script, gateway.url, ...calls]);

  // An empty list of log probabilities is as good as none.
  const results = JSON.parse(stdout.replaceAll(', "logprobs": []', ''));
  for (const name of names) {
    const [whole, rendered, joined] = results.splice(0, 3);
    expect(JSON.stringify(whole), name).toContain(SPOKEN);
    expect(JSON.stringify(whole), name).toContain('look_up');
    expect(rendered, name).toEqual(whole);
    expect(joined, name).toEqual(whole);
  }
  await gateway.record(calls.length - 1);
  expect(gateway.records.map((record) => record.continued)).toEqual(names.flatMap(() => [false, false, true]));
});

describe('a recording, cut halfway through its text and then played again, joins into the same text', () => {
  // Not those with all their text in one event, with no finish, or with more than one choice of plain text.
  const recordings = JSON.parse(readFileSync(sharedPath('streams', 'index.json'), 'utf8'))
    .filter(
      (each) =>
        each.outcome === 'complete' &&
        !each.has_server_tools &&
        !/two-choices|annotations|compaction|no-finish/.test(each.file),
    )
    .map(({ file, wire: name }) => {
      const events = readFileSync(sharedPath('streams', file), 'utf8').split(/(?<=\n\r?\n)/);
      const wire = SCRIPTS[name];
      return { file, wire, events, withText: events.filter((event) => textIn(wire, event) !== '') };
    })
    .filter(({ withText }) => withText.length > 1);

  test.each(recordings)('$file', async ({ wire, events, withText }) => {
    const first = events.slice(0, events.indexOf(withText[(withText.length - 1) >> 1]) + 1);
    const upstream = await startUpstream(streams(first.join('')), streams(events.join('')));
    const gateway = await gatewayTo(upstream);
    const reply = await gateway.send({ ...wire.request(), headers: { 'x-streamward-continue': 'always' } });
    expect(await gateway.record()).toMatchObject({ outcome: 'complete', continued: true });
    expect(textIn(wire, reply.text)).toBe(textIn(wire, events.join('')));
  });
});

/** The answer text in some events, without the reasoning that Gemini and Mistral put in the same fields. */
function textIn(wire, body) {
  const textOf = (event) => {
    const content = event.candidates?.[0].content?.parts ?? event.choices?.[0]?.text ?? wire.textOf(event);
    return Array.isArray(content) ? content.map((part) => (part.thought ? '' : (part.text ?? ''))).join('') : content;
  };
  return wire.read(body).events.map(textOf).join('');
}

describe('llama-server', () => {
  const TOKENS = 2000;
  let folder;
  let survivor;

  async function startLlama() {
    const port = await freePort();
    const origin = `http://127.0.0.1:${port}`;
    const args = ['--model', join(folder, 'tiny.gguf'), '--port', String(port), '--threads', '1', '--parallel', '1'];
    const server = await startProgram(
      condaProgram('llama-server'),
      args,
      async () => (await fetch(`${origin}/health`)).ok,
    );
    return { ...server, origin };
  }

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), 'streamward-llama-'));
    await run(condaProgram('python'), [sharedPath('tiny-model.py'), join(folder, 'tiny.gguf')]);
    survivor = await startLlama();
  });

  afterAll(async () => {
    await survivor?.stop();
    if (folder) await rm(folder, { recursive: true });
  });

  test.each([
    ['chat', 'max_tokens'],
    ['messages', 'max_tokens'],
    ['responses', 'max_output_tokens'],
  ])('killed on %s, a second server gives the text of an uninterrupted run', async (name, limit) => {
    const wire = SCRIPTS[name];
    const request = wire.request({ [limit]: TOKENS, temperature: 0 });
    const uninterrupted = wire.read((await (await open(survivor.origin, request)).finish()).text).text;

    const victim = await startLlama();
    onTestFinished(() => victim.stop('SIGKILL'));
    // However far the victim gets before it dies, only the first few hundred tokens arrive.
    const hop = await startHop(victim.origin, () => ({ after: 60_000, how: 'lose' }));
    const gateway = await startTestGateway({
      continue: { enabled: true },
      upstreams: [
        { name: 'victim', url: hop.url, key: 'none' },
        { name: 'survivor', url: survivor.origin, key: 'none', continue_with: 'prefill', ask_usage: true },
      ],
    });
    const reply = await gateway.open(request);
    // Of the text's letters, the one that is last to appear in its first hundred: a cut some way in.
    await reply.until(JSON.stringify([...new Set(uninterrupted.slice(0, 100))].at(-1)));
    await victim.stop('SIGKILL');
    const { text, events, finished, error } = wire.read((await reply.finish()).text);

    const record = await gateway.record();
    expect([finished, error]).toEqual([true, undefined]);
    expect(record).toMatchObject({ continued: true, attempts: [{ outcome: 'truncated' }, { outcome: 'complete' }] });
    // Here a token is one character, so the second server's count shows where the cut was.
    expect(text.length - record.output_tokens).toBeLessThan(TOKENS - 300);
    expect(text.slice(0, TOKENS)).toBe(uninterrupted);
    expect(new Set(events.flatMap((event) => (event.response ?? event.message ?? event).id ?? [])).size).toBe(1);
    if (name === 'responses') expect(events.at(-1).response.output[0].content[0].text).toBe(text);
  });

  /** Set to 1 to cut at every byte. */
  const STRIDE = Number(process.env.STREAMWARD_TEST_STRIDE ?? 797);
  const LIMIT = 60;

  test.each([
    ['chat', 'max_tokens'],
    ['messages', 'max_tokens'],
    ['responses', 'max_output_tokens'],
  ])(
    'on %s, an answer that is cut or stalls at any byte goes on as it would have, or raises',
    async (name, limit) => {
      const wire = SCRIPTS[name];
      const asking = (tokens, model) => wire.request({ [limit]: tokens, temperature: 0, model });
      const direct = async (request) => (await open(survivor.origin, request)).finish();
      // The limit is lowered by four bytes a token, and here a token is one, so a joined answer runs longer.
      const longest = wire.read((await direct(asking(3 * LIMIT))).text).text;
      const { bytes: first } = await direct(asking(LIMIT));

      for (const form of ['prefill', 'prompt']) {
        let cut;
        const relay = await startUpstream(async (response, { url, bytes }) => {
          const steps = cut ?? (await direct({ path: url, body: bytes })).bytes;
          cut = undefined;
          return streams(steps)(response);
        });
        const gateway = await gatewayTo(relay, {
          continue: { enabled: true, below: 'off', times: 2 },
          timeouts: { gap: '100ms' },
          retry: { max_wait: '1ms' },
          upstream: { continue_with: form },
        });
        const counts = { finished: 0, raised: 0 };
        const step = form === 'prompt' ? 10 * STRIDE : STRIDE;
        for (let at = 0; at < first.length; at += step) {
          const { text: sent, events: sentEvents } = wire.read(first.subarray(0, at).toString());
          if (sent === '') continue;
          const stalls = (counts.finished + counts.raised) % 5 === 0 && wire.textOf(sentEvents.at(-1));
          cut = [first.subarray(0, at), stalls ? HANG : CLOSE];
          const { text, finished, error } = wire.read((await gateway.send(asking(LIMIT, `m${at}`))).text);
          expect([text, finished], `byte ${at}`).toEqual([
            longest.slice(0, Math.max(sent.length, text.length)),
            !error,
          ]);
          // Messages takes no white space at the end of a prefill, so the model spends tokens on it again.
          const trimmed = sent.length - sent.trimEnd().length;
          if (finished) expect(text.length).toBeGreaterThanOrEqual(LIMIT - trimmed);
          counts[finished ? 'finished' : 'raised']++;
        }
        if (process.env.STREAMWARD_TEST_STRIDE) console.log(name, form, counts);
        // A model with random weights can go on from a prefill, but cannot do as a prompt asks.
        if (form === 'prefill') expect(counts.finished).toBeGreaterThan(4 * counts.raised);
      }
    },
    600_000,
  );
});
