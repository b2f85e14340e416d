import {
  type Document,
  type ErrorCode,
  isAlias,
  isCollection,
  isMap,
  isNode,
  isPair,
  isScalar,
  LineCounter,
  parseDocument,
  visit,
} from 'yaml';
import { readText } from './named-files.ts';
import { BadValue, ConfigError, DEEPEST, formatPath, type KeyPath } from './problem.ts';

export interface ConfigFile {
  name: string;
  value: unknown;
  /** The line of a key, or of the nearest key above it that the file has. */
  lineOf(path: KeyPath): number;
}

interface Mistake {
  offset: number;
  message: string;
}

const INDENTATION = 'check the indentation and the space after each colon, and quote a value that holds ": "';
const UNCLOSED = 'a quote, bracket, comma or colon is missing here or just above';

/** The parser's own messages quote the source, which may be a secret. */
const SYNTAX_FIXES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts an escape; double it, or use single quotes',
  BAD_SCALAR_START: 'put this value in quotes, since it starts with a character that YAML reserves',
  MISSING_CHAR: UNCLOSED,
  MULTIPLE_DOCS: 'a second YAML document starts here; remove the --- line',
  TAB_AS_INDENT: 'YAML allows no tabs in indentation; use spaces',
  TAG_RESOLVE_FAILED: 'put this value in quotes, since it starts with !',
};

export function readConfigFile(name: string): ConfigFile {
  // YAML counts a lone CR as a line break, but the parser does not.
  const source = readSource(name).replace(/\r\n?/g, '\n');
  const lineCounter = new LineCounter();
  const document = parseDocument(source, {
    // Every value stays text: see `scalar`.
    schema: 'failsafe',
    customTags: ['null'],
    merge: true,
    stringKeys: true,
    // The parser's own check takes quadratic time.
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: 'error',
    lineCounter,
  });
  const lineAt = (offset: number) => Math.max(1, lineCounter.linePos(offset).line);

  // Later syntax errors are mostly caused by the first, so only that is reported.
  const offsets = new Map<string, number>();
  const mistake =
    typingMistake(document, source) ?? syntaxMistake(document, source) ?? indexKeys(document.contents, [], offsets);
  if (mistake) throw new ConfigError([`${name}:${lineAt(mistake.offset)}: ${mistake.message}`]);
  const lineOf = (path: KeyPath): number => {
    const offset = offsets.get(JSON.stringify(path));
    return offset === undefined && path.length > 0 ? lineOf(path.slice(0, -1)) : lineAt(offset ?? 0);
  };
  try {
    return { name, value: document.toJS() ?? {}, lineOf };
  } catch {
    throw new ConfigError([`${name}: its aliases (*name) expand too far, or merge (<<) what is not a set of keys`]);
  }
}

function readSource(name: string): string {
  try {
    return readText(name, 'config file');
  } catch (error) {
    throw error instanceof BadValue ? new ConfigError([`${name}: ${error.message}`]) : error;
  }
}

/** Mistakes that the parser would accept, or report with a misleading message. */
function typingMistake(document: Document, source: string): Mistake | undefined {
  const patterns: [RegExp, string][] = [
    [/^[ -]*(\w+:)?[\u00a0\u2000-\u200b\u3000]/m, 'this line has a no-break or wide space; use plain spaces'],
    [/^```/m, 'this line is a Markdown fence; remove it'],
    [/^[ -]*\w+：/m, 'this line has a full-width colon (：); type ": " instead'],
  ];
  for (const [pattern, message] of patterns) {
    const offset = source.search(pattern);
    if (offset >= 0) return { offset, message };
  }

  let mistake: Mistake | undefined;
  const anchors = new Set<string | undefined>();
  visit(document, {
    Node(_, node) {
      const offset = node.range?.[0] ?? 0;
      if (isAlias(node) && !anchors.has(node.source)) {
        mistake = { offset, message: 'put this value in quotes, since YAML reads a leading * as an alias' };
      } else if (isScalar(node) && node.type === 'PLAIN' && /^[“”‘’„]|[“”‘’]$/.test(String(node.value))) {
        mistake = { offset, message: 'this line has curly quotes; use straight ones (")' };
      }
      anchors.add(node.anchor);
      return mistake && visit.BREAK;
    },
  });
  return mistake;
}

function syntaxMistake(document: Document, source: string): Mistake | undefined {
  const error = document.errors[0] ?? document.warnings.find(({ code }) => code === 'TAG_RESOLVE_FAILED');
  if (!error) return undefined;
  const [offset] = error.pos;
  if (source.startsWith('${', offset - 1)) {
    return { offset, message: 'inside { } or [ ], a variable needs quotes: "${NAME}"' };
  }
  return { offset, message: `not valid YAML: ${SYNTAX_FIXES[error.code] ?? INDENTATION}` };
}

/** Notes where each key and list item starts, and finds a key that is given twice. */
function indexKeys(node: unknown, path: KeyPath, offsets: Map<string, number>): Mistake | undefined {
  if (!isCollection(node) || path.length === DEEPEST) return undefined;
  for (const [index, item] of node.items.entries()) {
    const [start, value] = isPair(item) ? [item.key, item.value] : [item, item];
    const offset = (isNode(start) && start.range?.[0]) || 0;
    const here = [...path, isMap(node) ? String(start) : index];
    const id = JSON.stringify(here);
    if (offsets.has(id)) {
      return { offset, message: `${formatPath(here)}: is given twice; remove one, or start a new list item with "- "` };
    }
    offsets.set(id, offset);
    const mistake = indexKeys(value, here, offsets);
    if (mistake) return mistake;
  }
  return undefined;
}
