import { readFileSync } from 'node:fs';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { divide } from '../support/fuzz.ts';
import { gatewayTo } from '../support/gateway.ts';
import { SCRIPTS } from '../support/scripts.ts';
import { sharedPath } from '../support/tools.ts';
import { startUpstream } from '../support/upstream.ts';

const RECORDINGS = JSON.parse(readFileSync(sharedPath('streams', 'index.json'), 'utf8'));
const DONE = 'data: [DONE]\n\n';
const SPLITS = {
  whole: [Infinity],
  bytewise: [1],
  crumbs: await fc.sample(fc.integer({ min: 1, max: 40 }), { seed: 1, numRuns: 97, unbiased: true }),
  reads: await fc.sample(fc.integer({ min: 1, max: 1500 }), { seed: 2, numRuns: 97, unbiased: true }),
};

/** Each piece is an HTTP chunk of its own, which the gateway is handed separately however the network joins them. */
const inChunks = (pieces) => (response) => {
  const framed = pieces.map((piece) => `${piece.length.toString(16)}\r\n${piece}\r\n`).join('');
  const head = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close';
  response.socket.end(`${head}\r\n\r\n${framed}0\r\n\r\n`, 'latin1');
};

function requestFor({ wire, quirks }) {
  const request = SCRIPTS[wire].request(quirks.includes('multiple-choices') ? { n: 2 } : {});
  return quirks.includes('legacy-completions') ? { ...request, path: '/v1/completions' } : request;
}

function expectBytes({ wire, outcome, quirks }, sent, reply) {
  const has = (quirk) => quirks.includes(quirk);
  if (has('error-is-first-event')) {
    expect(reply.status).toBe(529);
    expect(reply.json().error).toEqual(SCRIPTS[wire].read(sent).error);
  } else if (outcome === 'complete') {
    expect(reply.text).toBe(sent + (has('last-event-unterminated') ? '\n' : '') + (has('no-done') ? DONE : ''));
  } else {
    // The ending goes before the one [DONE]: the notice, behind our own error if SDKs would miss the upstream's.
    const kept = sent.replace(/data: \[DONE\]\n\n$/, '');
    expect(reply.text.slice(0, kept.length)).toBe(kept);
    const ending = String.raw`^(data: \{"error":.*\n\n){${has('error-as-sse-field') ? 2 : 1}}data: \[DONE\]\n\n$`;
    expect(reply.text.slice(kept.length)).toMatch(new RegExp(ending));
  }
}

/** The index has the two counts as the provider names them. Its own total, where it gives one, says what they leave out. */
function expectTokens({ wire, input_tokens, output_tokens }, sent, record) {
  const last = (keys) => {
    const found = [...sent.matchAll(new RegExp(`"(?:${keys})": ?(\\d+)`, 'g'))].at(-1);
    return found ? Number(found[1]) : null;
  };
  const total = last('total_tokens|totalTokenCount');
  if (total === null) expect(record).toMatchObject({ input_tokens, output_tokens });
  else expect(record.input_tokens + record.output_tokens).toBe(total);
  if (wire !== 'gemini') expect(record.input_tokens).toBe(input_tokens);
  const reasoning = last('reasoning_tokens|thinking_tokens|thoughtsTokenCount');
  expect(record.reasoning_tokens).toBe(reasoning && Math.min(reasoning, record.output_tokens));
  const cached = last('cached_tokens|cache_read_input_tokens|cachedContentTokenCount');
  expect(record.cached_tokens).toBe(cached && Math.min(cached, record.input_tokens));
}

test('there are recordings of every wire', () => {
  expect(new Set(RECORDINGS.map(({ wire }) => wire))).toEqual(new Set(Object.keys(SCRIPTS)));
});

test.each(RECORDINGS)('$file', async (recording) => {
  const { file, outcome, quirks, finish_reason, text_chars } = recording;
  const bytes = readFileSync(sharedPath('streams', file));
  const splits = Object.entries(SPLITS);
  const upstream = await startUpstream(...splits.map(([, sizes]) => inChunks(divide(bytes.toString('latin1'), sizes))));
  const gateway = await gatewayTo(upstream, {
    retry: { attempts: 1 },
    upstream: quirks.includes('done-without-finish-reason') ? { finish_reason: 'optional' } : {},
  });

  for (const [index, [split]] of splits.entries()) {
    const reply = await gateway.send(requestFor(recording));
    expect(reply.aborted, split).toBe(false);
    expectBytes(recording, bytes.toString(), reply);
    const record = await gateway.record(index);
    expectTokens(recording, bytes.toString(), record);
    expect(record, split).toMatchObject({
      outcome: outcome === 'error' ? 'upstream_error' : outcome,
      end_marker: !quirks.includes('no-done') && !quirks.includes('error-is-first-event'),
      chars: text_chars,
      unparsed_events: 0,
      finish_reason,
    });
  }
});
