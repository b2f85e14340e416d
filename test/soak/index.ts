// npm run soak [-- PART... --short --seed N --only SHAPE]. `silence` takes ten minutes, and runs only when it is named.
import { parseArgs } from 'node:util';
import { hostile, neighbours, recovery } from './hostile.ts';
import { crowd, silence } from './pauses.ts';
import { storm } from './storm.ts';

const PARTS = { storm, crowd, hostile, neighbours, recovery, silence };
// `latest` bounds a heartbeat's lateness and a healthy event's delay. The short form must pass on a starved machine.
const FULL = { exchanges: 100_000, streams: 8000, heartbeat: 15_000, latest: 2000, longestTurn: 100, sizes: 2 };
const SHORT = { exchanges: 5000, streams: 1000, heartbeat: 2000, latest: 30_000, longestTurn: 2000, sizes: 1 };
const DEADLINE = 30 * 60_000;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { short: { type: 'boolean' }, seed: { type: 'string', default: '1' }, only: { type: 'string' } },
});
setTimeout(() => {
  throw new Error('The soak did not end in time.');
}, DEADLINE).unref();

const names = positionals.length > 0 ? positionals : ['storm', 'crowd', 'hostile', 'neighbours', 'recovery'];
for (const name of names) {
  if (!(name in PARTS)) throw new Error(`The parts are ${Object.keys(PARTS).join(', ')}.`);
  console.log(
    `${name}: ${await PARTS[name]({ ...(values.short ? SHORT : FULL), seed: Number(values.seed), only: values.only })}`,
  );
}
console.log(`${names.length} passed, 0 failed`);
process.exit();
