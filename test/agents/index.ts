// Runs real coding agents against an upstream that fails: directly, through the gateway, and through `--rescue`.
import { mkdtemp, rm } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { join, matchesGlob } from 'node:path';
import { parseArgs } from 'node:util';
import { AGENTS, install, versionOf } from './agents.ts';
import { MODES, runCell, type Cell, type Mode } from './cell.ts';
import { FAULTS } from './faults.ts';
import { nameOf, problemOf, summaryOf, tableOf, type Row } from './table.ts';
import { PLACES } from './wires.ts';

const HELP = `Usage: npm run agents -- [flags]

  --agent NAMES   ${AGENTS.map(({ name }) => name).join(', ')}
                  (default: the first four)
  --fault NAMES   none, empty, 503, silent, slow, or a cut as PLACE-ENDING (default: all)
                  PLACE: ${PLACES.join(', ')}. ENDING: reset, end, marker, error
  --mode NAMES    direct, default, rescue (default: all). default is judged against direct, so it runs both
  --quick         Leave out silent and slow, which take up to 12 minutes
  --jobs N        Agents at work at once (default: one per core)
  --waiting N     Agents that sit through silent or slow at once, beside those (default: 12)
  --no-install    Use the agents that were installed last time
  --keep          Keep each run's output and requests, even if all pass

NAMES are separated by commas, and may have a *, as in --fault 'text-*,*-reset'.
The agents are installed in STREAMWARD_AGENTS_CACHE (default: ~/.cache/streamward/agents).
It exits with 1 if a default cell is worse than direct, or a rescue cell is not perfect.`;

function refuse(message: string): never {
  console.error(`${message}\n\n${HELP}`);
  process.exit(2);
}

function readFlags() {
  try {
    return parseArgs({
      allowNegative: true,
      options: {
        agent: { type: 'string' },
        fault: { type: 'string', default: '*' },
        mode: { type: 'string', default: '*' },
        quick: { type: 'boolean' },
        jobs: { type: 'string', default: String(availableParallelism()) },
        waiting: { type: 'string', default: '12' },
        install: { type: 'boolean', default: true },
        keep: { type: 'boolean' },
        help: { type: 'boolean', short: 'h' },
      },
    }).values;
  } catch (error) {
    refuse((error as Error).message);
  }
}

function pick<Item extends { name: string }>(flag: string, list: string, items: Item[]) {
  const patterns = list.split(',');
  const unknown = patterns.find((pattern) => !items.some(({ name }) => matchesGlob(name, pattern)));
  if (unknown !== undefined) refuse(`No ${flag} is called "${unknown}".`);
  return items.filter(({ name }) => patterns.some((pattern) => matchesGlob(name, pattern)));
}

const count = (flag: string, value: string) =>
  /^[1-9]\d*$/.test(value) ? Number(value) : refuse(`--${flag} takes a whole number above 0.`);

const flags = readFlags();
if (flags.help) {
  console.log(HELP);
  process.exit(0);
}
const [jobs, waiting] = [count('jobs', flags.jobs), count('waiting', flags.waiting)];
const agents =
  flags.agent === undefined ? AGENTS.filter(({ isExtra }) => !isExtra) : pick('agent', flags.agent, AGENTS);
const faults = pick('fault', flags.fault, FAULTS).filter(({ isLong }) => !(isLong && flags.quick));
const allModes = Object.keys(MODES).map((name) => ({ name: name as Mode }));
const modes = pick('mode', flags.mode, allModes).map(({ name }) => name);
if (modes.includes('default') && !modes.includes('direct')) modes.unshift('direct');

const cells = faults.flatMap((fault) =>
  agents
    .filter(({ wire }) => fault.appliesTo?.(wire) ?? true)
    .flatMap((agent) => modes.map((mode): Cell => ({ agent, fault, mode }))),
);
if (cells.length === 0) refuse('Those flags leave nothing to run.');

// Agents have their own process groups, so only the exit handler stops them.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

if (flags.install) {
  console.error('Installing the latest agents');
  await install();
}
const versions = new Set(await Promise.all(agents.map(async (agent) => `${agent.package} ${await versionOf(agent)}`)));

// Outside the user's home, since agents read settings from every folder above their own.
const folder = await mkdtemp(join(tmpdir(), 'streamward-agents-'));
const done = new Map<Cell, Row>();

function runAll(list: Cell[], atOnce: number) {
  const queue = list.values();
  return Array.from({ length: Math.min(atOnce, list.length) }, async () => {
    for (const cell of queue) {
      const row = { ...cell, run: await runCell(cell, join(folder, nameOf(cell))) };
      done.set(cell, row);
      console.error(`[${done.size}/${cells.length}] ${nameOf(cell)}: ${summaryOf(row)}`);
    }
  });
}

const { long = [], short = [] } = Object.groupBy(cells, ({ fault }) => (fault.isLong ? 'long' : 'short'));
await Promise.all([...runAll(long, waiting), ...runAll(short, jobs)]);

const rows = cells.map((cell) => done.get(cell)!);
console.log(`\n${[...versions].join(', ')}\n\n${tableOf(rows)}\n`);
for (const row of rows) {
  const problem = problemOf(row, rows);
  if (!problem) continue;
  const error = row.run.errors.at(-1);
  console.log(`FAIL ${nameOf(row)}: ${problem}${error ? `; it showed ${JSON.stringify(error)}` : ''}`);
  process.exitCode = 1;
}
if (process.exitCode || flags.keep) console.log(`Each run's output and requests are in ${folder}`);
else await rm(folder, { recursive: true });
