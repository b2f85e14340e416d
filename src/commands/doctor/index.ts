import { outboundProxyProblems } from '../../upstream/outbound-proxy.ts';
import { UsageError } from '../flags.ts';
import { formatChecklist } from './checklist.ts';
import { diagnose, type Diagnosis } from './diagnosis.ts';
import { Examiner } from './examine.ts';
import { HELP, readOptions, type Options, type Target } from './options.ts';
import { ProgressBar } from './progress-bar.ts';

export async function run(args: string[]): Promise<number> {
  const options = readOptions(args, process.env);
  if (options === 'help') {
    console.log(HELP);
    return 0;
  }
  const [problem] = outboundProxyProblems([options.target, options.direct].flatMap((target) => target?.base ?? []));
  if (problem) throw new UsageError(problem);
  const progress = new ProgressBar(options.pauseMs);
  const diagnosis = await examineAll(options, () => progress.start()).finally(() => progress.stop());
  const colours = process.stdout.isTTY && process.stdout.hasColors();
  console.log(options.json ? JSON.stringify(diagnosis, undefined, 2) : formatChecklist(diagnosis, colours));
  return diagnosis.ok ? 0 : 1;
}

/** `onPause` is called whenever a wait of `--pause` begins. */
export async function examineAll(options: Options, onPause: () => void): Promise<Diagnosis> {
  const examine = (target: Target) => new Examiner(target, options, onPause).examine();
  const [main, direct] = await Promise.all([examine(options.target), options.direct ? examine(options.direct) : []]);
  return diagnose(options, main, direct);
}
