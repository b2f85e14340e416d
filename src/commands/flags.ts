import { parseArgs, type ParseArgsConfig } from 'node:util';
import { nearestWord } from '../config/problem.ts';

/** A mistake on the command line. Its message is printed as one line, and the exit code is 2. */
export class UsageError extends Error {
  override name = 'UsageError';
}

type FlagTable = NonNullable<ParseArgsConfig['options']>;

/** Reads any command's line. No message quotes a value, since any of them may be a misplaced key. */
export function parseFlags<Table extends FlagTable>(
  command: string,
  options: Table,
  args: string[],
): { flags: ReturnType<typeof parseArgs<{ options: Table }>>['values']; positionals: string[] } {
  const seeHelp = `see ${command} --help`;
  const names = Object.keys(options);
  // A lenient pass first, since Node's own messages run to several lines and suggest nothing.
  const { tokens } = parseArgs({ args, options: options as FlagTable, strict: false, tokens: true });
  for (const token of tokens) {
    if (token.kind !== 'option') continue;
    const { name, rawName, value, inlineValue } = token;
    if (!names.includes(name)) {
      const nearest = nearestWord(/^(port|host)$/.test(name) ? 'listen' : name, names);
      const shown = /^[a-z-]{1,24}$/i.test(rawName) ? ` ${rawName}` : '';
      throw new UsageError(`unknown flag${shown}; ${nearest ? `did you mean --${nearest}?` : seeHelp}`);
    }
    if (options[name]?.type === 'boolean') {
      if (inlineValue) throw new UsageError(`${rawName} takes no value`);
    } else if (!value?.trim() || (!inlineValue && value.startsWith('-'))) {
      throw new UsageError(`${rawName} needs a value; ${seeHelp}`);
    }
  }
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  return { flags: values, positionals };
}
