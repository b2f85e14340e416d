import * as z from 'zod';
import { ACTIONS, type Rule } from '../core/rules.ts';
import { duration, oneOf, scalar, text } from './fields.ts';
import { BadValue } from './problem.ts';

const EXAMPLE = '"- { status: 400, code: some_code, then: failover }"';

const status = scalar((value) => {
  if (/^(?:200|[3-5](?:\d\d|xx))$/i.test(value)) return value;
  throw new BadValue('write 200, a status from 300 to 599, a class such as 5xx, or a list such as [401, 403]');
});

const code = scalar((value) => {
  if (value.includes(',')) throw new BadValue('write several as a list, such as [a, b]');
  return value;
});

const finishReason = scalar((value) => {
  if (/^[\w*:. -]*[\w*]$/.test(value)) return value;
  throw new BadValue('write a reason such as server_busy, in ASCII with no full stop, or a list such as [a, b]');
});

/** One value or a list, in lower case. A message may hold commas, so they do not divide it. */
function oneOrMore(item: z.ZodType<string>) {
  return z
    .unknown()
    .transform((value, context) => {
      const results = (Array.isArray(value) ? value : [value]).map((each) => item.safeParse(each));
      const problem = results.find(({ error }) => error)?.error?.issues[0]?.message;
      if (results.length === 0) context.addIssue('an empty list matches nothing; give a value, or remove the key');
      if (problem !== undefined) context.addIssue(problem);
      return results.map(({ data = '' }) => data.toLowerCase());
    })
    .meta({ anyOf: [{ type: ['string', 'integer'] }, { type: 'array', items: { type: ['string', 'integer'] } }] })
    .optional();
}

const rule = z
  .strictObject(
    {
      status: oneOrMore(status).describe(
        'Such as `429` or `5xx`. An error inside a 200 has both that status and the one that it names.',
      ),
      code: oneOrMore(code).describe("The error's code, type or reason; `*` matches any text."),
      message: oneOrMore(text).describe("The error's whole message; `*` matches any text."),
      finish_reason: oneOrMore(finishReason).describe('A finish reason that stands for a failure.'),
      text: text.optional().describe('The exact words that begin an answer which is really an error.'),
      // oxlint-disable-next-line unicorn/no-thenable -- It is never a function.
      then: oneOf(ACTIONS).describe('`pass`, `failover`, `retry` or `rest`. Required.'),
      for: duration({}).optional().describe('How long a `rest` lasts if the error names no reset. Left out, 5m.'),
    },
    `write each rule as ${EXAMPLE}`,
  )
  .superRefine((written, context) => {
    const conditions = (['text', 'finish_reason', 'status', 'code', 'message'] as const).filter((key) => written[key]);
    const [first, second] = conditions;
    const refuse = (path: string[], message: string): void => context.addIssue({ code: 'custom', path, message });
    if (!first) refuse([], 'matches nothing; add status, code, message, finish_reason or text');
    if (second && (first === 'text' || first === 'finish_reason')) {
      refuse([second], `cannot go with ${first}, which matches an answer; give each a rule of its own`);
    }
    if (written.for !== undefined && written.then !== 'rest') refuse(['for'], 'goes only with "then: rest"; remove it');
  });

/** A heading whose rules are all commented out is null in YAML. */
export const rules = z
  .preprocess((value) => value ?? [], z.array(rule, `write a list, each rule as ${EXAMPLE}`))
  .prefault([]);

/** Each rule is named by its place in the file, such as `rules[0]`. */
export function resolveRules(written: z.output<typeof rules>, path: string): Rule[] {
  return written.map(({ finish_reason: finishReason, then: action, for: restFor, ...conditions }, index) => {
    return { name: `${path}[${index}]`, ...conditions, finishReason, action, restFor };
  });
}
