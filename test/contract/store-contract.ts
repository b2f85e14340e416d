// What every store must do. store.test.ts runs it in memory, and the system suite across two stores on one Redis.
import { randomUUID } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { settingsFrom } from '../../src/config/load.ts';
import { Ledger } from '../../src/core/ledger.ts';
import { openStreams } from '../../src/resume/redis/streams.ts';
import { openStore } from '../../src/store/index.ts';
import { eventually, slowTime } from '../support/time.ts';

export const HEAD = { status: 200, headers: { 'content-type': 'text/event-stream' } };

export async function openTestStore(config = {}, limit = 2 ** 30) {
  const settings = settingsFrom({ upstreams: [{ name: 'main', url: 'http://127.0.0.1:1' }], ...config }, {});
  const ledger = new Ledger(limit);
  const note = () => {};
  const store = await openStore(settings.redis, { info: note, warn: note, error: note });
  const streams = openStreams(store, ledger, settings.resume.keep);
  onTestFinished(() => streams.close().then(() => store.close()));
  return { ...store, streams, ledger };
}

export function labelFor(key = randomUUID()) {
  const unique = { ticketKey: randomUUID(), generation: randomUUID(), requestId: randomUUID() };
  return { key, ...unique, fingerprint: 'f', client: null, wire: 'chat', model: 'm' };
}

/** Attaches a reader that takes everything as it comes. */
export function read(recording) {
  const reader = {
    offset: 0,
    bytes: '',
    ending: undefined,
    wake() {
      for (let piece; (piece = recording.pieceAt(reader.offset)); reader.offset += piece.length) reader.bytes += piece;
      reader.ending = recording.ending;
    },
    leave: () => recording.detach(reader),
  };
  recording.attach(reader);
  reader.wake();
  return reader;
}

export const clientWith = (limits) => ({ name: randomUUID(), key: 'k', paths: [], ...limits });

/** `open(config, limit)` gives the store that generates and the one that is asked, which may be the same. */
export function storeContract(open) {
  test('a key has one generation, however many ask for it at once', async () => {
    const stores = await open();
    const labels = Array.from({ length: 6 }, () => labelFor('shared'));
    const found = await Promise.all(labels.map((label, index) => stores[index % 2].streams.start(label)));
    expect(found.filter((recording, index) => recording.label === labels[index])).toHaveLength(1);
    expect(new Set(found.map(({ label }) => label.generation)).size).toBe(1);
  });

  test('a follower gets the past, then the rest as it comes, byte for byte', async () => {
    const [here, there] = await open();
    const everyByte = String.fromCharCode(...Array(256).keys());
    const recording = await here.streams.start(labelFor());
    recording.begin(HEAD);
    recording.append(everyByte);
    const found = await there.streams.find(recording.label.key);
    const reader = read(found);
    await eventually(() => expect(reader).toMatchObject({ bytes: everyByte, ending: undefined }));
    recording.append('more');
    await eventually(() => expect(reader.bytes).toBe(`${everyByte}more`));
    recording.end('complete');
    await eventually(() => expect(reader.ending).toBe('complete'));
    expect(found).toMatchObject({ head: HEAD, label: recording.label });
  });

  test('a long stream is replayed whole, by its key or its ticket, and by nothing else', async () => {
    const [here, there] = await open();
    const pieces = Array.from({ length: 6000 }, (_, index) => `${index}`.padEnd(1000, '.'));
    const recording = await here.streams.start(labelFor());
    recording.begin(HEAD);
    for (const piece of pieces) recording.append(piece);
    recording.end('truncated');
    const { key, ticketKey } = recording.label;
    for (const find of [() => there.streams.find(key), () => there.streams.findByTicket(ticketKey)]) {
      const reader = read(await find());
      await eventually(() => expect(reader.ending).toBe('truncated'));
      expect(reader.bytes === pieces.join('')).toBe(true);
    }
    expect(await there.streams.find(ticketKey)).toBeUndefined();
    expect(await there.streams.findByTicket(key)).toBeUndefined();
  });

  test.each(['\n', '\r\n', '\r'])('a long write is kept in short pieces of whole events (%j)', async (newline) => {
    const [{ streams }] = await open();
    const event = `event: a${newline}data: ${'x'.repeat(99)}${newline}${newline}`;
    const recording = await streams.start(labelFor());
    recording.append(event.repeat(5000));
    for (let offset = 0; offset < recording.size; offset += recording.pieceAt(offset).length) {
      expect([offset % event.length, recording.pieceAt(offset).length < 40_000]).toEqual([0, true]);
    }
    expect(read(recording).bytes === event.repeat(5000)).toBe(true);
  });

  test('stop reaches the source', async () => {
    const [here, there] = await open();
    const recording = await here.streams.start(labelFor());
    recording.source = { stop: () => recording.end('stopped'), readersChanged() {} };
    expect(await there.streams.stop('another')).toBe(false);
    expect(recording.ending).toBeUndefined();
    expect(await there.streams.stop(recording.label.key)).toBe(true);
    await eventually(() => expect(recording.ending).toBe('stopped'));
  });

  test('a failure reaches those who were waiting, and then frees its key and its ticket', async () => {
    const [here, there] = await open();
    const recording = await here.streams.start(labelFor('key'));
    const reader = read(await there.streams.find('key'));
    recording.begin({ status: 502, headers: {} });
    recording.append('no');
    recording.end('upstream_error', false);
    await eventually(() => expect(reader).toMatchObject({ bytes: 'no', ending: 'upstream_error' }));
    expect(await there.streams.find('key')).toBeUndefined();
    const again = labelFor('key');
    expect((await there.streams.start(again)).label).toBe(again);
    expect(await there.streams.findByTicket(recording.label.ticketKey)).toBeUndefined();
  });

  test('an ended stream is gone after resume.keep, and so is its memory', async () => {
    const [here, there] = await open({ resume: { keep: '1500ms' } });
    const recording = await here.streams.start(labelFor('key'));
    recording.append('x'.repeat(10_000));
    recording.end('complete');
    expect(here.ledger.used).toBeGreaterThan(10_000);
    expect(await there.streams.find('key')).toBeDefined();
    await eventually(async () => expect(await there.streams.find('key')).toBeUndefined());
    await eventually(() => expect(here.ledger.used + there.ledger.used).toBe(0));
  });

  test('ended streams give way, oldest first, and leave half the ledger for requests', async () => {
    const [{ streams, ledger }] = await open({}, 1_000_000);
    const recordings = [];
    for (let count = 0; count < 20; count++) {
      const recording = await streams.start(labelFor());
      recording.append('x'.repeat(100_000));
      recording.end('complete');
      recordings.push(recording);
      expect(ledger.used).toBeLessThanOrEqual(500_000);
    }
    expect(recordings.map(({ isWhole }) => isWhole)).toEqual([...Array(16).fill(false), ...Array(4).fill(true)]);
  });

  test('newcomers are refused before a live stream is harmed, and its reader loses nothing even then', async () => {
    const [{ streams, ledger }] = await open({}, 1_000_000);
    const recording = await streams.start(labelFor());
    const reader = read(recording);
    recording.append('x'.repeat(600_000));
    expect(await streams.start(labelFor())).toBe('full');
    expect(recording.isWhole).toBe(true);
    recording.append('y'.repeat(600_000));
    recording.append('z');
    expect([recording.isWhole, reader.bytes.length, ledger.used]).toEqual([false, 1_200_001, 0]);
  });

  test('a pin is found until it moves or expires', async () => {
    const [here, there] = await open();
    expect(await there.pins.get('turn')).toBeUndefined();
    there.pins.set('turn', 'main', 60_000);
    await eventually(async () => expect(await here.pins.get('turn')).toBe('main'));
    here.pins.set('turn', 'backup', 60_000);
    await eventually(async () => expect(await there.pins.get('turn')).toBe('backup'));
    expect(there.pins.isEmpty).toBe(false);
    here.pins.set('brief', 'main', 20);
    await eventually(async () => expect(await here.pins.get('brief')).toBeUndefined());
  });

  test('requests_per_minute is counted for each client, and a refusal says how long to wait', async () => {
    slowTime();
    const stores = await open();
    const client = clientWith({ requestsPerMinute: 5 });
    const admissions = await Promise.all(Array.from({ length: 8 }, (_, at) => stores[at % 2].admit(client, false)));
    const refusals = admissions.flatMap(({ refusal }) => refusal ?? []);
    expect(refusals).toHaveLength(3);
    expect(refusals[0]).toMatchObject({ status: 429, code: 'rate_limited' });
    expect(refusals[0].retryAfterMs).toBeGreaterThan(30_000);
    expect(refusals[0].retryAfterMs).toBeLessThanOrEqual(60_000);
    expect(await stores[0].admit(clientWith({ requestsPerMinute: 5 }), false)).toHaveProperty('release');
    expect(await stores[0].admit({ ...client, requestsPerMinute: 50 }, false)).toHaveProperty('release');
  });

  test('max_streams counts only streams, and a place is freed exactly once', async () => {
    slowTime();
    const [here, there] = await open();
    const client = clientWith({ maxStreams: 2 });
    const first = await here.admit(client, true);
    await there.admit(client, true);
    expect((await there.admit(client, true)).refusal.message).toContain('max_streams');
    expect(await there.admit(client, false)).toHaveProperty('release');
    first.release();
    first.release();
    await eventually(async () => expect(await there.admit(client, true)).toHaveProperty('release'));
    expect(await here.admit(client, true)).toHaveProperty('refusal');
  });

  test('a stream that is refused for its rate holds no place', async () => {
    slowTime();
    const [store] = await open();
    const client = clientWith({ maxStreams: 1, requestsPerMinute: 1 });
    (await store.admit(client, true)).release();
    expect((await store.admit(client, true)).refusal.message).toContain('requests_per_minute');
    expect(await store.admit({ ...client, requestsPerMinute: undefined }, true)).toHaveProperty('release');
  });
}
