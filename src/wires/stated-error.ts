// Finds an error in a JSON document, in any provider's shape.
import type { StatedError } from '../core/failure.ts';
import {
  asObject,
  asText,
  firstMembers,
  hasContent,
  objectsOf,
  parseJson,
  type Json,
  type JsonObject,
} from '../json/value.ts';
import { waitInMembers } from './waits.ts';

/** The HTTP status behind an error's code or type, for errors that arrive inside a 200. */
const STATUS_BY_NAME: readonly (readonly [RegExp, number])[] = [
  [/^overloaded_error$/, 529],
  [/overloaded|unavailable|^slow_down$/i, 503],
  [/rate_?limit|too_many_requests|insufficient_quota|resource_exhausted|usage_limit|limitexceeded|^throttling/i, 429],
  [/authentication|unauthenticated|invalid_api_key/i, 401],
  [/billing/i, 402],
  [/permission/i, 403],
  [/not_?found/i, 404],
  [/^request_too_large$/, 413],
  [/timeout|deadline/i, 504],
  [
    /^invalid_|^invalidparam|^validation|bad_?request|context_(length|size|window)|content_filter|policy|usage_not_included/i,
    400,
  ],
  [/^(api_error|server_error|internal)/i, 500],
];
/** MiniMax and Baidu have only a number of their own beside these words. */
const BEGINS_AS_LIMIT = /^(?:rate limit|too many requests|open api \w* ?request limit)/i;

/** A document that has one of these is an answer, unless it also has an `error`, or an envelope that holds one. */
const ANSWER_KEYS = [
  'choices',
  'delta',
  'candidates',
  'content',
  'output',
  'results',
  'embedding',
  'embeddings',
  'images',
  'predictions',
];
/** These hold an answer too, but a failure may have its details there. */
const PAYLOAD_KEYS = ['data', 'result'];
/** Members in which providers report on the call itself, beside an answer. Deeper errors are a tool's or a filter's. */
const REPORT_KEYS = ['base_resp', 'x_groq'];

// The names below are in lower case, with no underscores.
const ENVELOPES = ['baseresp', 'header', 'response', 'responsemetadata', 'errormsg', 'status', 'meta', 'output'];
const ERROR_CODES = ['errorcode', 'errcode', 'errno'];
const CODES = ['code', ...ERROR_CODES, 'statuscode', 'retcode', 'ret'];
const ERROR_MESSAGES = ['errormessage', 'errormsg', 'errmsg', 'errordescription'];
const MESSAGES = ['message', 'msg', ...ERROR_MESSAGES, 'statusmsg', 'statusmessage', 'detail', 'error', 'err'];
const LESSER_MESSAGES = ['description', 'reason', 'title'];

/** What providers write in a code or a message when all is well. */
const ALL_IS_WELL =
  /^(?:0*|2\d\d|ok|success(?:ful|fully .*)?|succeed(?:ed)?|done|accepted|submitted|queued|processing|none|null|false|no error|(?:请求|操作)?成功)\.?$/i;
const FAILED = /^(?:error|fail(?:ed|ure)?)$/i;
const NAMES_AN_ERROR = /error|exception/i;
const NO_REASON = 'the upstream gave no reason';
const MAX_WRAPPINGS = 3;
/** An error is searched and copied several times. */
const MAX_MESSAGE = 64 * 1024;

type Members = ReadonlyMap<string, Json | undefined>;

/** The error that a JSON document states, if it states one. */
export function errorIn(document: JsonObject | undefined): StatedError | undefined {
  if (!document) return undefined;
  if (saysSomething(document.error) || document.type === 'error' || document.object === 'error') {
    return stateError(document);
  }
  const isFilled = (key: string): boolean => hasContent(document[key]);
  const hasAnswer = ANSWER_KEYS.some(isFilled) || (PAYLOAD_KEYS.some(isFilled) && !saysItFailed(document));
  const holder = hasAnswer
    ? REPORT_KEYS.map((key) => asObject(document[key])).find(reportsFailure)
    : [...envelopesOf(document), document].find(reportsFailure);
  return holder && stateError(holder, document);
}

/** Reads what is known to be an error: an object, one that wraps it, or only a message. */
export function stateError(value: Json | undefined, document = asObject(value), otherwise = NO_REASON): StatedError {
  const wrappings = unwrap(asObject(value) ?? { message: value });
  const [innermost = {}] = wrappings;
  const layers = [...new Set([...wrappings, document ?? {}])].map(membersOf);
  const find = (names: readonly string[]): (Json | undefined)[] =>
    layers.flatMap((layer) => names.flatMap((n) => layer.get(n) ?? []));

  const message = find([...MESSAGES, ...LESSER_MESSAGES]).find((text) => typeof text === 'string' && isBadNews(text));
  // An outer `type` may be only the name of the event.
  const type = [innermost.type, innermost.status, ...find(['errortype'])].map(asText).find(isTelling);
  const [code] = find(CODES).filter(isBadNews).map(String);
  const numeric = find(['statuscode', 'httpcode', 'httpstatus', 'rawstatuscode', 'status', 'code'])
    .map(asErrorStatus)
    .find(Boolean);
  const byWords = BEGINS_AS_LIMIT.test(asText(message) ?? '') ? 429 : undefined;
  const words = asText(message) ?? otherwise;
  const status = numeric ?? statusByName(code) ?? statusByName(type) ?? byWords;
  return {
    type,
    code,
    message: words.slice(0, MAX_MESSAGE),
    status: status ?? 502,
    fields: words.length > MAX_MESSAGE ? undefined : fieldsOf(innermost, document),
    otherCodes: [...find([...CODES, 'type']), ...detailedCodes(innermost)].filter(isBadNews).map(String),
    namesNoStatus: status === undefined,
    waitMs: waitInMembers(document),
  };
}

/** Whether its `error` member says anything. SDKs raise on such an event, and take `false` or `0` for none. */
export function carriesError({ error }: JsonObject): boolean {
  return Boolean(error) && hasContent(error);
}

/** Gemini wraps the error of a stream request in an array. */
export function parseErrorBody(text: string): JsonObject | undefined {
  const json = parseJson(text);
  return asObject(Array.isArray(json) ? json[0] : json);
}

/** Whether an object that holds no answer says that the call failed. */
function reportsFailure(object: JsonObject | undefined): boolean {
  if (!object) return false;
  const members = membersOf(object);
  const has = (names: readonly string[]): boolean => names.some((name) => isBadNews(members.get(name)));
  if (saysSomething(members.get('error')) || saysSomething(members.get('errors'))) return true;
  // An event of another type, such as a warning or a tool's progress, may have a code and a message of its own.
  const type = asText(members.get('type') ?? members.get('object'));
  if (type !== undefined && !('choices' in object)) {
    if (!NAMES_AN_ERROR.test(type)) return false;
    if (object.type === undefined || has(MESSAGES)) return true;
  }

  const status = members.get('status');
  if (members.get('success') === false || members.get('ok') === false || FAILED.test(asText(status) ?? '')) return true;
  if (has(ERROR_CODES) || has(ERROR_MESSAGES)) return true;
  if (members.size === 1 && (hasContent(members.get('detail')) || has(['statuscode']))) return true;
  const hasBadStatus = asErrorStatus(status) !== undefined || asErrorStatus(members.get('statuscode')) !== undefined;
  return hasBadStatus || (has(CODES) && has(MESSAGES));
}

function saysItFailed({ success, code }: JsonObject): boolean {
  return success === false || asErrorStatus(code) !== undefined;
}

function envelopesOf(document: JsonObject): JsonObject[] {
  const members = membersOf(document);
  return objectsOf(ENVELOPES.map((name) => members.get(name) ?? null));
}

/** An error and the objects that wrap it, innermost first. */
function unwrap(outermost: JsonObject): JsonObject[] {
  const layers = [outermost];
  for (let outer = outermost; layers.length <= MAX_WRAPPINGS;) {
    const members = membersOf(outer);
    const wrapped = ['error', 'errors', 'detail', 'message'].map((name) => members.get(name));
    const [first] = wrapped.map((value) => (Array.isArray(value) ? value[0] : value)).filter(isWrapped);
    if (first === undefined) break;
    layers.unshift((outer = asObject(first) ?? { message: first }));
    // What an error with a message of its own holds besides is detail.
    if (asText(outer.message) !== undefined) break;
  }
  return layers;

  function isWrapped(value: Json | undefined, place: number): boolean {
    return saysSomething(value) && (typeof value === 'object' || place === 1);
  }
}

/** The members to repeat to the client: those of an error object in the form that SDKs know. */
function fieldsOf(error: JsonObject, document: JsonObject | undefined): JsonObject | undefined {
  if (asText(error.message) === undefined || !document) return undefined;
  if (error === document.error) return error;
  return error.param === undefined ? undefined : { param: error.param };
}

/** Where Google, Anthropic, OpenRouter and Azure put the code that tells one cause from another. */
function detailedCodes({ details, metadata, innererror }: JsonObject): Json[] {
  return objectsOf([details ?? null, metadata ?? null, innererror ?? null].flat().slice(0, 16))
    .flatMap((detail) => [detail.reason, detail.error_code, detail.error_type, detail.limit_source, detail.code])
    .filter((code) => code !== undefined);
}

function membersOf(object: JsonObject): Members {
  return new Map(firstMembers(object).map(([key, value]) => [key.toLowerCase().replaceAll('_', ''), value]));
}

/** Relays write an absent error as `""`, `{}`, `false` or an object of zero values. */
function saysSomething(value: Json | undefined, depth = 3): boolean {
  if (typeof value !== 'object' || value === null) return value === true || isBadNews(value);
  const members = Array.isArray(value) ? value : firstMembers(value).map(([, member]) => member);
  return depth === 0 || members.some((member) => saysSomething(member, depth - 1));
}

function isBadNews(value: Json | undefined): boolean {
  return (typeof value === 'string' || typeof value === 'number') && !ALL_IS_WELL.test(String(value));
}

function isTelling(type: string | undefined): boolean {
  return type !== undefined && type !== 'error' && asErrorStatus(type) === undefined;
}

function asErrorStatus(value: Json | undefined): number | undefined {
  const status = typeof value === 'string' || typeof value === 'number' ? Number(value) : NaN;
  return Number.isInteger(status) && status >= 400 && status <= 599 ? status : undefined;
}

function statusByName(name: string | undefined): number | undefined {
  return name === undefined ? undefined : STATUS_BY_NAME.find(([pattern]) => pattern.test(name))?.[1];
}
