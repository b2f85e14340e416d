import { jsonSchema, type KeyReference, keyReference } from '../src/config/reference.ts';

/** The files that are derived from the schema, each with a function from its present text to its right one. */
export const GENERATED: Record<string, (present: string) => string> = {
  'config/streamward.schema.json': () => `${JSON.stringify(jsonSchema(), null, 2)}\n`,
  'docs/configuration.md': (present) =>
    present.replace(/(?<=<!-- keys: .* -->\n)[^]*(?=<!-- end of keys -->)/, () => `\n${keyTables()}\n`),
};

/** The lists whose items get a table of their own. */
const LISTS = ['upstreams', 'clients'];

/** Sections that get one row, which names their keys, since another page has their table. */
const EXPLAINED_IN: Record<string, string> = {
  tls: 'deployment.md#one-machine',
  timeouts: 'endings.md#clocks',
  rules: 'failover.md#rules',
  resume: 'resume.md#limits',
};

function keyTables(): string {
  const keys = keyReference();
  const below = (parent: string) => keys.filter((entry) => entry.parent === parent);

  function rows(entry: KeyReference, name: string): string[] {
    const children = below(entry.parent ? `${entry.parent}.${entry.key}` : entry.key);
    const meaning = entry.description?.replace(/\.( .*)?$/, '');
    const page = EXPLAINED_IN[entry.key];
    if (page) {
      // An upstream's sections repeat the top-level ones.
      const names = entry.parent ? '' : `: ${children.map(({ key }) => `\`${key}\``).join(', ')}`;
      return [`| [\`${name}\`](${page}) | | ${meaning}${names} |`];
    }
    if (children.length > 0) return children.flatMap((child) => rows(child, `${name}.${child.key}`));
    return [`| \`${name}\` | ${shownDefault(entry.default)} | ${meaning} |`];
  }

  const table = (parent: string) =>
    [
      '<!-- prettier-ignore -->',
      `| ${parent ? `In \`${parent}\`` : 'Key'} | Default | Meaning |`,
      '| --- | --- | --- |',
      ...below(parent).flatMap((entry) => (LISTS.includes(entry.key) ? [] : rows(entry, entry.key))),
    ].join('\n');
  return `${['', ...LISTS].map(table).join('\n\n')}\n`;
}

function shownDefault(value: unknown): string {
  const json = JSON.stringify(value) ?? '{}';
  return json === '{}' || json === '[]' ? '' : `\`${json.replace(/^"([\w.:]+)"$/, '$1')}\``;
}
