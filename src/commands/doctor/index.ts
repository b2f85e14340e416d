import { seconds } from '../../core/wording.ts';
import { outboundProxyProblems } from '../../upstream/outbound-proxy.ts';
import { UsageError } from '../flags.ts';
import { formatChecklist } from './checklist.ts';
import { diagnose, type Diagnosis } from './diagnosis.ts';
import { examine } from './examine.ts';
import { HELP, readOptions, type Options } from './options.ts';

const BAR_WIDTH = 30;
const CLEAR_LINE = '\r\x1b[K';

export async function run(args: string[]): Promise<number> {
  const options = readOptions(args, process.env);
  if (options === 'help') {
    console.log(HELP);
    return 0;
  }
  const [problem] = outboundProxyProblems([options.target, options.direct].flatMap((target) => target?.base ?? []));
  if (problem) throw new UsageError(problem);
  const progress = progressBar(options.pauseMs);
  const diagnosis = await examineAll(options, progress.start).finally(progress.stop);
  console.log(options.json ? JSON.stringify(diagnosis, undefined, 2) : formatChecklist(diagnosis));
  return diagnosis.ok ? 0 : 1;
}

/** `onPause` is called whenever a wait of `--pause` begins. */
export async function examineAll(options: Options, onPause: () => void): Promise<Diagnosis> {
  const targets = options.direct ? [options.target, options.direct] : [options.target];
  const [main = [], direct = []] = await Promise.all(targets.map((target) => examine(target, options, onPause)));
  return diagnose(options, main, direct);
}

/** Shows the long wait on stderr: as a bar on a terminal, and elsewhere as one line. */
function progressBar(totalMs: number) {
  let startedAt = 0;
  let timer: NodeJS.Timeout | undefined;
  const draw = () => {
    const elapsed = performance.now() - startedAt;
    const bar = '#'.repeat(Math.min(1, elapsed / totalMs) * BAR_WIDTH).padEnd(BAR_WIDTH, '-');
    const time = `${Math.floor(elapsed / 1000)}s of ${seconds(totalMs)}`;
    process.stderr.write(`${CLEAR_LINE}Holding streams open [${bar}] ${time}`);
  };
  return {
    start: () => {
      if (process.stderr.isTTY) timer ??= setInterval(draw, 200);
      else if (startedAt === 0) console.error(`Holding streams open for ${seconds(totalMs)}...`);
      startedAt = performance.now();
    },
    stop: () => {
      clearInterval(timer);
      if (timer) process.stderr.write(CLEAR_LINE);
    },
  };
}
