// Runs Codex over WebSocket through the gateway: npm run agents:websocket [-- whole broken pause cuts]
// It uses the Codex that `npm run agents` installed.
import assert from 'node:assert/strict';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { closes, DROP, messagesOf, sends, serveWebSocket } from '../support/websocket.ts';
import { AGENTS, versionOf } from './agents.ts';
import { jsonLines, runAgent, startGateway } from './cell.ts';
import { answerTo, FINAL_TEXT, prepareTask, REQUESTS, stepRuns } from './task.ts';

/** Codex gives up after this long without a message, in place of its usual 300 s. The gateway's heartbeat is 15 s. */
const PATIENCE_MS = 25_000;
const PAUSE_MS = 3 * PATIENCE_MS;
const overHttp = AGENTS.find(({ name }) => name === 'codex')!;
const codex = {
  ...overHttp,
  setUp(url) {
    const setup = overHttp.setUp(url);
    // The provider's table is the last in the file.
    setup.files['.codex/config.toml'] += `supports_websockets = true\nstream_idle_timeout_ms = ${PATIENCE_MS}\n`;
    return setup;
  },
};

const messagesFor = (answer) =>
  messagesOf(codex.wire.stream(answer, codex.shell, 'm').filter((piece) => typeof piece === 'string'));

/** Like OpenAI, it knows a response only on the connection that made it. `play` may change how an answer is sent. */
async function startUpstream(play) {
  const turns = [];
  const contexts = new WeakMap();
  const upstream = await serveWebSocket([
    (link, message) => {
      const { type, generate, previous_response_id: previous } = message.json();
      if (type !== 'response.create') return;
      const known = contexts.getOrInsert(link, new Map());
      if (previous && !known.has(previous)) {
        return link.send({ type: 'error', status: 400, error: { code: 'previous_response_not_found' } });
      }
      const context = (known.get(previous) ?? '') + message.bytes.toString();
      const answer = answerTo(context);
      const messages = messagesFor(answer);
      const { response } = JSON.parse(messages[0]);
      known.set(response.id, context);
      if (generate === false) {
        return sends(messages[0], { type: 'response.completed', response: { ...response, status: 'completed' } })(link);
      }
      turns.push({ isFinal: answer.commands.length === 0 });
      return sends(play(messages, turns))(link);
    },
  ]);
  upstream.server.on('request', (_request, response) => response.writeHead(400).end('This upstream has no HTTP.'));
  return { ...upstream, turns, [Symbol.dispose]: upstream.close };
}

async function runTask(folder, { play = (messages) => messages, isDirect = false }) {
  const work = join(folder, 'work');
  await mkdir(work, { recursive: true });
  await prepareTask(work);
  using upstream = await startUpstream(play);
  await using gateway = isDirect ? undefined : await startGateway(upstream.origin, []);
  const cell = { agent: codex, fault: {} };
  const { stdout, stderr, code } = await runAgent(cell, gateway?.url ?? upstream.origin, folder, work);
  const log = (await gateway?.finish()) ?? '';
  await writeFile(join(folder, 'output'), [stdout, stderr, log].join('\n'));
  const records = jsonLines(log).filter(({ transport }) => transport === 'websocket');
  const { text, errors } = codex.read(jsonLines(stdout));
  return { code, text, errors, records, turns: upstream.turns, links: upstream.links, runs: await stepRuns(work) };
}

function assertDone({ code, text, runs }) {
  assert.deepEqual({ code, text, runs }, { code: 0, text: FINAL_TEXT, runs: [1, 1, 1] });
}

const outcomesOf = ({ records }) => records.map(({ outcome }) => outcome);
const pausing = (messages, turns) => (turns.length === 1 ? messages.toSpliced(5, 0, PAUSE_MS) : messages);

/** One cut, after `count` messages of the first or the final answer. Codex must take it for an error, and ask again. */
function cutAt(isFinal, count) {
  const ending = count % 2 === 0 ? DROP : closes(1000);
  const play = (messages, turns) => {
    const isFirstOfKind = turns.findIndex((turn) => turn.isFinal === isFinal) === turns.length - 1;
    return isFirstOfKind ? [messages.slice(0, count), ending] : messages;
  };
  return async (folder) => {
    const run = await runTask(folder, { play });
    assertDone(run);
    assert.equal(run.links.length, 2);
    assert.match(String(outcomesOf(run).filter((outcome) => outcome !== 'complete')), /^(empty|truncated)$/);
    if (isFinal) assert.equal(run.turns.filter((turn) => turn.isFinal).length, 2);
  };
}

const cutsIn = (name, request) => {
  const answer = answerTo(request);
  return messagesFor(answer).map((_, count) => [`${name}-${count}`, cutAt(answer.commands.length === 0, count)]);
};

const GROUPS = {
  whole: {
    async whole(folder) {
      const run = await runTask(folder, {});
      assertDone(run);
      assert.deepEqual([run.links.length, run.turns.length, run.errors], [1, REQUESTS, []]);
      // Codex may also send a warm-up, which has a record too.
      const asked = run.links[0].events.filter(({ type }) => type === 'response.create');
      assert.deepEqual(outcomesOf(run), Array(asked.length).fill('complete'));
    },
  },
  broken: {
    async 'always-cut'(folder) {
      const run = await runTask(folder, { play: (messages) => [messages.slice(0, 5), closes(1000)] });
      assert.equal(run.code, 1);
      assert.match(run.errors.join(), /upstream_disconnect/);
    },
    // Codex goes over to HTTP on this close, and must do so as soon as it does directly.
    async 'too-big'(folder) {
      const play = () => closes(1009);
      const direct = await runTask(join(folder, 'direct'), { play, isDirect: true });
      assert.equal((await runTask(folder, { play })).turns.length, direct.turns.length);
    },
  },
  pause: {
    async pause(folder) {
      const run = await runTask(folder, { play: pausing });
      assertDone(run);
      assert.deepEqual([run.links.length, run.turns.length, run.errors], [1, REQUESTS, []]);
    },
    async 'pause-direct-gives-up'(folder) {
      const run = await runTask(folder, { play: pausing, isDirect: true });
      assert.equal(run.turns.length, REQUESTS + 1);
    },
  },
  cuts: Object.fromEntries([
    ...cutsIn('cut-first', ''),
    ...cutsIn('cut-final', 'finished alpha, finished beta, finished gamma'),
  ]),
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS);
const unknown = names.find((name) => !Object.hasOwn(GROUPS, name));
if (unknown) throw new Error(`There is no group "${unknown}". Choose from: ${Object.keys(GROUPS).join(', ')}.`);
// Codex has its own process group, so only the exit handler stops it.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

const folder = await mkdtemp(join(tmpdir(), 'streamward-agents-'));
let [passed, failed] = [0, 0];

function runAll(groups, atOnce) {
  const queue = groups.flatMap((group) => Object.entries(GROUPS[group])).values();
  return Array.from({ length: atOnce }, async () => {
    for (const [name, check] of queue) {
      try {
        await check(join(folder, name));
        passed++;
      } catch (error) {
        failed++;
        console.log(`FAIL ${name}: ${error.message}`);
      }
    }
  });
}

const { long = [], short = [] } = Object.groupBy(names, (name) => (name === 'pause' ? 'long' : 'short'));
await Promise.all([...runAll(long, 2), ...runAll(short, availableParallelism())]);
console.log(`Codex ${await versionOf(codex)} over WebSocket: ${passed} passed, ${failed} failed`);
if (failed > 0) console.log(`Each run's output is in ${folder}`);
else await rm(folder, { recursive: true });
process.exit(failed > 0 ? 1 : 0);
