import { existsSync, globSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';

const proseOf = (page) => readFileSync(page, 'utf8').replace(/^```[^]*?^```/gm, '');

/** As GitHub makes them from headings. */
function anchorsOf(page) {
  return Array.from(proseOf(page).matchAll(/^#+ (.+)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
}

function resolves(page, link) {
  const [path, anchor] = decodeURI(link).split('#');
  const target = path === '' ? page : join(dirname(page), path);
  return existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

describe('the manual', () => {
  it.each(globSync(['*.md', 'docs/*.md']))('has no broken link in %s', (page) => {
    const links = Array.from(proseOf(page).matchAll(/\]\((?!\w+:)([^)\s]+)/g), ([, link]) => link);
    expect(links.filter((link) => !resolves(page, link))).toEqual([]);
  });
});
