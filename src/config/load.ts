import { dirname } from 'node:path';
import type { Settings } from '../core/settings.ts';
import { conflictsIn } from './conflicts.ts';
import { readNamedFiles } from './named-files.ts';
import { ConfigError, formatPath, type KeyPath, type Problem } from './problem.ts';
import { resolveSettings } from './resolve.ts';
import { problemsOf } from './schema-problems.ts';
import { configSchema } from './schema.ts';
import { type Environment, expandVariables, isMapping } from './variables.ts';

/** A top-level key that was set outside the file. */
export interface Override {
  key: string;
  value: unknown;
  /** The flag or variable that set it, for messages. */
  source: string;
}

/** From the weakest to the strongest. */
export interface Sources {
  defaults?: Readonly<Record<string, unknown>>;
  rescue?: boolean;
  file?: string;
  overrides?: readonly Override[];
}

/** What `--rescue` stands for. */
const RESCUE = { hold: 'tools', continue: { enabled: true, below: 'off', times: 2 }, timeouts: { gap: '90s' } };

interface Place {
  line: number;
  labels: string[];
}

/** Checks a plain object that has the file's shape. Throws `ConfigError`. */
export function settingsFrom(raw: unknown, env: Environment = process.env): Settings {
  return check(raw, env, '.', (path) => ({ line: 0, labels: [formatPath(path)] }));
}

/** Reads the file, if there is one, and lays the overrides over it. Rejects with `ConfigError`. */
export async function loadSettings(sources: Sources, env: Environment = process.env): Promise<Settings> {
  // Without a file, start-up need not load the YAML parser.
  const file = sources.file === undefined ? undefined : (await import('./file.ts')).readConfigFile(sources.file);
  const overrides = sources.overrides ?? [];
  const overridesRescue: string[] = [];
  const written = sources.rescue ? layOver(RESCUE, file?.value ?? {}, [], overridesRescue) : (file?.value ?? {});
  const raw = isMapping(written)
    ? { ...sources.defaults, ...written, ...Object.fromEntries(overrides.map(({ key, value }) => [key, value])) }
    : written;

  const settings = check(raw, env, dirname(sources.file ?? '.'), (path) => {
    const override = overrides.find(({ key }) => key === path[0]);
    if (override) {
      const [, index] = path;
      const oneOfMany = typeof index === 'number' && Array.isArray(override.value) && override.value.length > 1;
      return { line: 0, labels: [oneOfMany ? `${override.source} (number ${index + 1})` : override.source] };
    }
    const line = file?.lineOf(path) ?? 0;
    return { line, labels: [file ? `${file.name}:${line}` : '', formatPath(path)] };
  });
  return overridesRescue.length > 0 ? { ...settings, overridesRescue } : settings;
}

/** Lays what the file has over a preset, leaf by leaf, and adds to `won` each key whose value it changes. */
function layOver(preset: unknown, written: unknown, path: KeyPath, won: string[]): unknown {
  if (written === undefined || (written === null && isMapping(preset))) return preset;
  if (isMapping(preset) && isMapping(written)) {
    const laid = Object.keys(preset).map((key) => [key, layOver(preset[key], written[key], [...path, key], won)]);
    return { ...written, ...Object.fromEntries(laid) };
  }
  if (JSON.stringify(written).replaceAll('"', '') !== JSON.stringify(preset).replaceAll('"', ''))
    won.push(formatPath(path));
  return written;
}

function check(raw: unknown, env: Environment, folder: string, locate: (path: KeyPath) => Place): Settings {
  const expansion = expandVariables(raw, env);
  const files = readNamedFiles(expansion.value, folder);
  const missing = [...expansion.problems, ...files.problems];
  const parsed = configSchema.safeParse(expansion.value);
  let problems: Problem[];
  if (parsed.success && missing.length === 0) {
    const settings = resolveSettings(parsed.data, expansion.variablesAt);
    problems = Array.from(conflictsIn(parsed.data, settings), files.relocate);
    if (problems.length === 0) return settings;
  } else {
    // Where a variable or a file is missing, report only that, and not also the empty value that it left.
    const unexpanded = new Set(missing.map(({ path }) => path.join()));
    const others = problemsOf(parsed.error?.issues ?? [])
      .map(files.relocate)
      .filter(({ path }) => !unexpanded.has(path.join()) && !unexpanded.has(path.slice(0, -1).join()));
    problems = [...missing, ...others];
  }
  const placed = problems.map(({ path, message }) => ({ ...locate(path), message })).sort((a, b) => a.line - b.line);
  throw new ConfigError(placed.map(({ labels, message }) => [...labels, message].filter(Boolean).join(': ')));
}
