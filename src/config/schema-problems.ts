import type * as z from 'zod';
import { nearestWord, type KeyPath, type Problem } from './problem.ts';
import { type KeyReference, keyReference } from './reference.ts';

/** What other gateways and SDKs call our keys. */
const OTHER_NAMES = new Map([
  ['apibase', 'url'],
  ['baseurl', 'url'],
  ['endpoint', 'url'],
  ['apikey', 'key'],
  ['token', 'key'],
  ['host', 'listen'],
  ['port', 'listen'],
  ['providers', 'upstreams'],
  ['retries', 'retry'],
  ['rpm', 'requests_per_minute'],
  ['action', 'then'],
  ['statuscode', 'status'],
  ['cooldown', 'for'],
]);

let reference: KeyReference[] | undefined;

/** Zod's findings, as one problem for each key. */
export function problemsOf(issues: readonly z.core.$ZodIssue[], above: KeyPath = []): Problem[] {
  return issues.flatMap((issue): Problem[] => {
    const path = [...above, ...issue.path.filter((step) => typeof step !== 'symbol')];
    if (issue.code === 'unrecognized_keys') {
      return issue.keys.map((key) => ({ path: [...path, key], message: `unknown key; ${hintFor(key, path)}` }));
    }
    if (issue.code === 'invalid_key') return problemsOf(issue.issues, path);
    if (issue.code === 'invalid_union') {
      // If one form of the union failed only in its nested keys, the user meant that form.
      const chosen = issue.errors.find((form) => form.some((inner) => inner.path.length > 0));
      if (chosen) return problemsOf(chosen, path);
    }
    return [{ path, message: issue.message }];
  });
}

function hintFor(unknown: string, path: KeyPath): string {
  if (unknown.includes(':')) return 'put a space after the colon';
  reference ??= keyReference();
  const parent = path.filter((step) => typeof step === 'string').join('.');
  const siblings = reference.filter((entry) => entry.parent === parent).map((entry) => entry.key);

  const spelling = unknown.toLowerCase().replace(/[-_ ]/g, '');
  const nearest = siblings.find((key) => key === OTHER_NAMES.get(spelling)) ?? nearestWord(spelling, siblings);
  if (nearest !== undefined) return `did you mean ${nearest}?`;

  const parents = reference.filter((entry) => entry.key === unknown).map((entry) => entry.parent);
  if (parents.length === 0) return `the keys here are ${siblings.join(', ')}`;
  const places = parents.map((above) => (above === '' ? 'at the top level' : `under ${above}`));
  return `it belongs ${places.join(' or ')}, so check its indentation`;
}
