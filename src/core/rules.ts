import { matchesAny } from './glob.ts';

export const ACTIONS = ['pass', 'failover', 'retry', 'rest'] as const;
type Action = (typeof ACTIONS)[number];

/** How long a rest lasts when neither its rule nor the error says. */
export const USUAL_REST = 300_000;

/** One row of the table that judges errors. Every condition that it has must hold, by any one of its values. */
export interface Rule {
  /** The `reason` in the log. */
  name: string;
  /** Such as `429` or `5xx`. */
  status?: readonly string[];
  /** These three are patterns in lower case. */
  code?: readonly string[];
  message?: readonly string[];
  finishReason?: readonly string[];
  /** The exact words with which an answer begins. */
  text?: string;
  /** Built-in rows only: the key was the gateway's, or the body was a page and not the API's JSON. */
  only?: 'our key' | 'page';
  action: Action;
  restFor?: number;
}

/** What the rules can see of a response. */
export interface Symptoms {
  /** An error inside a 200 has that status, and the one that it stands for if it names one. */
  statuses?: readonly number[];
  codes?: readonly string[];
  message?: string;
  finishReason?: string;
  /** The start of the answer. */
  text?: string;
  ourKey?: boolean;
  isPage?: boolean;
}

/** A longer message is mostly a quoted prompt. */
const MATCHED_CHARS = 4096;

/** The first rule that matches. */
export function ruleFor(rules: readonly Rule[], symptoms: Symptoms): Rule | undefined {
  const statuses = symptoms.statuses?.flatMap((status) => [String(status), `${Math.floor(status / 100)}xx`]);
  const codes = comparable(symptoms.codes ?? []);
  const messages = comparable([symptoms.message]);
  // A finish reason may come with a detail, as in `abort:cancelled`.
  const finishes = comparable([symptoms.finishReason, symptoms.finishReason?.split(':', 1)[0]]);
  return rules.find(
    ({ status, code, message, finishReason, text, only }) =>
      (!only || (only === 'page' ? symptoms.isPage : symptoms.ourKey)) &&
      (!status || statuses?.some((each) => status.includes(each))) &&
      holds(code, codes) &&
      holds(message, messages) &&
      holds(finishReason, finishes) &&
      (text === undefined || symptoms.text?.startsWith(text)),
  );
}

function holds(patterns: readonly string[] | undefined, values: readonly string[]): boolean {
  return !patterns || values.some((value) => matchesAny(patterns, value));
}

function comparable(texts: readonly (string | undefined)[]): string[] {
  return texts.flatMap((text) => text?.slice(0, MATCHED_CHARS).trim().toLowerCase() ?? []);
}
