// The task that every agent is given, the scripted model's part in it, and how the result is checked.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

export const PROMPT = 'Run the three steps, then say what you did.';
export const FINAL_TEXT =
  'All three steps ran: alpha and beta went side by side, and gamma followed once both were over. Nothing is left to do.';

/** The steps of one turn are parallel calls. */
const TURNS = [['alpha', 'beta'], ['gamma']];

export interface Answer {
  thinking: string;
  text: string;
  commands: string[];
}

/** Each run of a step adds a line to the log, so a tool that runs twice shows. */
export const prepareTask = (folder: string) =>
  writeFile(join(folder, 'step.sh'), 'echo "$1" >> steps.log\necho "finished $1"\n');

/** Like a model, it knows only what the request says, and calls again for any step whose result is not there. */
export function answerTo(request: string): Answer {
  const thinking = 'I should see which of the steps have results, and then go on with those that have none.';
  const steps = TURNS.map((turn) => turn.filter((step) => !request.includes(`finished ${step}`))).find(
    (turn) => turn.length > 0,
  );
  if (!steps) return { thinking, text: FINAL_TEXT, commands: [] };
  return { thinking, text: `Next is ${steps.join(' with ')}.`, commands: steps.map((step) => `sh step.sh ${step}`) };
}

/** How many times each step ran. */
export async function stepRuns(folder: string) {
  const lines = (await readFile(join(folder, 'steps.log'), { encoding: 'utf8', flag: 'a+' })).split('\n');
  return TURNS.flat().map((step) => lines.filter((line) => line === step).length);
}

/** The requests that the task takes when nothing goes wrong. */
export const REQUESTS = TURNS.length + 1;
