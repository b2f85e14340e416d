const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };
const PART = /(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?) ?/gy;

/** The milliseconds in `90s`, `1h30m` or `2 minutes`; NaN for other text. A bare number needs a `defaultUnit`. */
export function parseDuration(text: string, defaultUnit = ''): number {
  const full = (/^[\d.]+$/.test(text) ? text + defaultUnit : text).toLowerCase();
  let total = 0;
  let end = 0;
  for (const [part, amount, unit = ''] of full.matchAll(PART)) {
    total += Number(amount) * (UNIT_MS[unit] ?? UNIT_MS[unit.charAt(0)] ?? NaN);
    end += part.length;
  }
  return end > 0 && end === full.length ? total : NaN;
}

/** In the largest unit, up to days, that holds the duration whole. */
export function formatDuration(ms: number): string {
  if (ms === Infinity) return 'off';
  const [unit, size] = Object.entries(UNIT_MS).findLast(([unit, size]) => unit !== 'w' && ms % size === 0) ?? ['ms', 1];
  return ms === 0 ? '0s' : `${ms / size}${unit}`;
}
