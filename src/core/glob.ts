/**
 * What each `*` of a pattern stands for in a text, or nothing if it does not match. No regular expression, so no
 * backtracking.
 */
function capture(pattern: string, text: string): string[] | undefined {
  if (!pattern.includes('*')) return pattern === text ? [] : undefined;
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop() ?? '';
  const runs: string[] = [];
  let at = first.length;
  for (const part of middle) {
    const found = text.indexOf(part, at);
    if (found < 0) return undefined;
    runs.push(text.slice(at, found));
    at = found + part.length;
  }
  const end = text.length - last.length;
  return text.startsWith(first) && text.endsWith(last) && at <= end ? [...runs, text.slice(at, end)] : undefined;
}

export function matchesAny(patterns: readonly string[], text: string): boolean {
  return patterns.some((pattern) => capture(pattern, text) !== undefined);
}

/** A text that matches `from`, written as `to`. Their `*`s pair up in order. */
export function rewrite(text: string, from: string, to: string): string | undefined {
  const runs = capture(from, text);
  return runs && to.replaceAll('*', () => runs.shift() ?? '*');
}
