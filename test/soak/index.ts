// npm run soak [-- PART... --short --seed N --exchanges N --only SHAPE]. `silence` takes ten minutes, and runs only when it is named.
import { parseArgs } from 'node:util';
import { hostile, neighbours, recovery } from './hostile.ts';
import { crowd, silence } from './pauses.ts';
import { storm } from './storm.ts';

const PARTS = { storm, crowd, hostile, neighbours, recovery, silence };
// `latest` bounds a heartbeat's lateness and a healthy event's delay. The short form must pass on a starved machine.
const FULL = { exchanges: 100_000, streams: 10_000, heartbeat: 15_000, latest: 2000, longestTurn: 100, sizes: 2 };
const SHORT = { exchanges: 6000, streams: 1000, heartbeat: 2000, latest: 30_000, longestTurn: 2000, sizes: 1 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    short: { type: 'boolean' },
    seed: { type: 'string', default: '1' },
    exchanges: { type: 'string' },
    only: { type: 'string' },
  },
});
const size = values.short ? SHORT : FULL;
// Only an exit stops the gateways and Redis.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
const [seed, exchanges] = [Number(values.seed), Number(values.exchanges ?? size.exchanges)];
if (!Number.isInteger(seed)) throw new Error('--seed takes a whole number.');
// Fewer would not be sure to include every kind of case.
if (!(exchanges >= SHORT.exchanges)) throw new Error(`--exchanges takes a number from ${SHORT.exchanges} up.`);
setTimeout(
  () => {
    throw new Error('The soak did not end in time.');
  },
  30 * 60_000 + 20 * exchanges,
).unref();

const names = positionals.length > 0 ? positionals : ['storm', 'crowd', 'hostile', 'neighbours', 'recovery'];
for (const name of names) {
  if (!(name in PARTS)) throw new Error(`The parts are ${Object.keys(PARTS).join(', ')}.`);
  console.log(`${name}: ${await PARTS[name]({ ...size, seed, exchanges, only: values.only })}`);
}
console.log(`${names.length} passed, 0 failed`);
process.exit();
