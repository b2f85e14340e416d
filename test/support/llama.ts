import { join } from 'node:path';
import { condaProgram, freePort, run, scratchFolder, sharedPath, startProgram } from './tools.ts';

/** A real llama-server on a tiny model with random weights. */
export async function startLlama({ slots }) {
  const model = join(await scratchFolder(), 'tiny.gguf');
  await run(condaProgram('python'), [sharedPath('tiny-model.py'), model]);
  const port = await freePort();
  const origin = `http://127.0.0.1:${port}`;
  const args = ['--model', model, '--port', String(port), '--threads', '1', '--parallel', String(slots)];
  const server = await startProgram(
    condaProgram('llama-server'),
    args,
    async () => (await fetch(`${origin}/health`)).ok,
  );
  return { ...server, origin };
}
