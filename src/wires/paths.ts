import { mergeSlashes } from '../core/http.ts';
import type { RequestLine } from './wire.ts';

/** Whatever a client puts before an endpoint, such as `/v1` or `/api/paas/v4`. Nothing in it can hide a second path. */
const PREFIX = String.raw`^(?:/[\w.@:-]*)*?`;

/** Matches an endpoint, given as a pattern, under any prefix. */
export function endpointPattern(endpoint: string): RegExp {
  return new RegExp(`${PREFIX}/${endpoint}/?$`);
}

/** Azure names the model in the path and ignores the one in the body. */
export function deploymentIn(path: string): string | undefined {
  return /\/deployments\/([^/]+)\//i.exec(path)?.[1];
}

/** A colon ends the name only before one of Google's methods: Ollama's names have colons of their own. */
const MODEL_IN_PATH =
  /(?<=\/deployments\/)[^/]+(?=\/)|(?<=\/(?:models|tunedModels)\/).+?(?=(?:(?::|%3A)(?:\w+Contents?|countTokens|\w*predict)|\/)?$)/i;

/** The path with another model where it names one. */
export function renameInPath(path: string, model: string): string {
  const name = encodeURIComponent(model).replaceAll('%2F', '/').replaceAll('%40', '@');
  const renamed = mergeSlashes(path).replace(MODEL_IN_PATH, () => name);
  // A pattern can cut a dot segment out of the client's name for the model.
  return DOT_SEGMENT.test(renamed) ? path : renamed;
}

const VERSION = String.raw`/v\d+(?:(?:alpha|beta)\d*)?(?=/|$)`;
const ANY_VERSION = new RegExp(VERSION);
const LEADING_VERSION = new RegExp(`^${VERSION}`);
const CLOSING_VERSION = new RegExp(`${VERSION}(?:/openai)?$`);
/** An SDK that adds its own version to a base URL that already ends in `/v1`. */
const DOUBLED_VERSION = new RegExp(`^(?:/v1/*)+(?=${VERSION})`);
const AZURE_DEPLOYMENT = /\/deployments\/[^/]+$/;
const AZURE_ROOT = /\/openai(?:\/v1|\/deployments\/[^/]+)?$/;

/** A base with a version, or one cut from a pasted endpoint, stands in for the client's `/v1`. Any other is a prefix. */
export function joinPath(base: string, asked: string, pastedEndpoint = false): string {
  const path = (base === '' ? asked : asked.replace(/^\/+/, '/')).replace(DOUBLED_VERSION, '');
  // Azure's SDKs spell out `/openai/deployments/…`, Gemini's uploads `/upload/v1beta/…`, and Live `/ws/google.…`.
  if (path.startsWith('/openai/')) return base.replace(AZURE_ROOT, '').replace(CLOSING_VERSION, '') + path;
  if (path.startsWith('/upload/') || path.startsWith('/ws/google.')) return base.replace(CLOSING_VERSION, '') + path;
  if (!ANY_VERSION.test(base) && !AZURE_DEPLOYMENT.test(base))
    return base + (pastedEndpoint ? path.replace(LEADING_VERSION, '') : path);
  if (path.startsWith(base) && path[base.length] === '/') return path;
  const version = LEADING_VERSION.exec(path)?.[0] ?? '';
  // Another version, such as Gemini's `/v1beta`, is the client's choice, and replaces one that ends the base.
  if (version !== '' && version !== '/v1' && CLOSING_VERSION.test(base))
    return base.replace(CLOSING_VERSION, '') + path;
  return base + path.slice(version.length);
}

/** `.` or `..` between separators, each of which may be percent-encoded any number of times. */
const DOT_SEGMENT = /(?:\/|%(?:25)*(?:2f|5c))(?:\.|%(?:25)*2e){1,2}(?:$|[/;]|%(?:25)*(?:2f|5c|3b|00))/i;

export function splitTarget(method: string, target: string): RequestLine {
  const mark = target.indexOf('?');
  return mark < 0
    ? { method, path: target, query: '' }
    : { method, path: target.slice(0, mark), query: target.slice(mark + 1) };
}

/** Why a path is refused: an upstream could read it as another than the one that we authorised. */
export function pathProblem(path: string): string | undefined {
  if (!path.startsWith('/')) return 'the request target must be a path that begins with "/"';
  if (/[\\#]/.test(path)) return 'the path has a backslash or a "#"';
  if (DOT_SEGMENT.test(path)) return 'the path has a dot segment';
  if (!path.includes('%')) return undefined;
  try {
    decodeURIComponent(path);
    return undefined;
  } catch {
    return 'the path has a broken percent-escape';
  }
}
