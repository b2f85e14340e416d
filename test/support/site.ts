import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from './tools.ts';
import { answers, startUpstream } from './upstream.ts';

const FILE = /^\/(?:examples|dist|node_modules\/openai)\/[\w/-]+\.(html|m?js)$/;

/** A web site on an origin of its own, with the examples, the built client and OpenAI's SDK. `home()` gives the rest. */
export function startSite(home = () => '') {
  return startUpstream(async (response, { url }) => {
    const [path, kind = 'html'] = FILE.exec(url) ?? [];
    const body = path ? await readFile(join(ROOT, path)) : home();
    answers(200, body, { 'content-type': kind === 'html' ? 'text/html' : 'text/javascript' })(response);
  });
}
