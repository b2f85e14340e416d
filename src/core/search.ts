// Which records a search finds, for the report and the status page.

const ID_FIELDS = ['request_id', 'follows', 'connection_id', 'client_request_id', 'trace_id', 'conversation'] as const;
export const NAME_FIELDS = ['client', 'user', 'address', 'agent', 'model', 'upstream', 'outcome'] as const;
type NameField = (typeof NAME_FIELDS)[number];

/**
 * Every part that is given must match, in any case. `id` is any id, its start, or a message that holds one. `text` is
 * what one search box takes: the same as `id`, or words that are each an id, its start, or part of a name.
 */
export type Search = Partial<Record<NameField | 'id' | 'text', string>>;

/** A record, an exchange in progress, or a line of a log, whose values may be anything. */
export type Searchable = Partial<Record<(typeof ID_FIELDS)[number] | NameField | 'attempts', unknown>>;

/** As an `outcome`: any but `complete`. */
export const FAILED = 'failed';
/** A shorter start would match by chance. */
const SHORTEST_START = 8;
/** How our errors end. A terminal may have wrapped the id, or cut it short. */
const OUR_ID = /\(request\s+([\da-f]{8}[\da-f-]*)/g;
const TRACEPARENT = /\b[\da-f]{2}-([\da-f]{32})-[\da-f]{16}-[\da-f]{2}\b/g;
const MAX_IDS = 50;

export function matcher({ id, text, ...names }: Search): (record: Searchable) => boolean {
  const tests = NAME_FIELDS.flatMap((field) =>
    names[field] === undefined ? [] : [hasName(field, fold(names[field]))],
  );
  if (id !== undefined) tests.push(hasId(idsIn(id)));
  if (text !== undefined) tests.push(hasText(text));
  return (record) => tests.every((test) => test(record));
}

/** The ids that some text may hold, in lower case. An error that an upstream wrote has its id, and not ours. */
export function idsIn(pasted: string): string[] {
  const text = fold(pasted);
  const ours = Array.from(text.matchAll(OUR_ID), ([, id = '']) => id);
  const words = text.replace(TRACEPARENT, '$1').match(/[\w-]+/g) ?? [];
  const others = [text, ...words.filter((word) => word.length >= SHORTEST_START && /\d/.test(word))];
  return [...new Set(ours.length > 0 ? ours : others)].slice(0, MAX_IDS);
}

function hasId(wanted: string[]) {
  return (record: Searchable): boolean => idsOf(record).some((id) => wanted.some((one) => isOrStarts(one, id)));
}

function isOrStarts(wanted: string, id: string): boolean {
  return wanted.length < SHORTEST_START ? id === wanted : id.startsWith(wanted);
}

function hasName(field: NameField, wanted: string) {
  // An agent's name comes with its version.
  const isWanted = (name: string) => (field === 'agent' ? name.includes(wanted) : name === wanted);
  return (record: Searchable): boolean => namesOf(record, field).some(isWanted);
}

function hasText(text: string) {
  const words = fold(text).split(/\s+/);
  // In two or three words, such as an id and an outcome, each is meant to narrow the search.
  const isMessage = words.length === 1 || words.length > 3 || text.includes('(request');
  const byId = hasId(isMessage ? idsIn(text) : []);
  return (record: Searchable): boolean => {
    const ids = idsOf(record);
    const names = NAME_FIELDS.flatMap((field) => namesOf(record, field)).join('\n');
    const isFound = (word: string) => names.includes(word) || ids.some((id) => isOrStarts(word, id));
    return words.every(isFound) || byId(record);
  };
}

function idsOf(record: Searchable): string[] {
  return folded([...ID_FIELDS.map((field) => record[field]), ...ofAttempts(record, 'upstream_request_id')]);
}

/** An upstream that failed counts as much as the one that answered. */
function namesOf(record: Searchable, field: NameField): string[] {
  if (field === 'upstream') return folded([record.upstream, ...ofAttempts(record, 'upstream')]);
  const failed = field === 'outcome' && record.outcome !== undefined && record.outcome !== 'complete';
  return folded([record[field], failed && FAILED]);
}

function ofAttempts({ attempts }: Searchable, field: string): unknown[] {
  return Array.isArray(attempts) ? attempts.map((attempt: Record<string, unknown> | null) => attempt?.[field]) : [];
}

function folded(values: unknown[]): string[] {
  return values.filter((value) => typeof value === 'string').map(fold);
}

/** A letter with an accent has two encodings, and which one is typed depends on the system. */
function fold(text: string): string {
  return text.trim().normalize().toLowerCase();
}
