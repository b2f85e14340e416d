import { availableParallelism } from 'node:os';
import * as z from 'zod';
import { WIRE_NAMES } from '../core/record.ts';
import { HOLD_MODES } from '../core/settings.ts';
import { readAddress, readOrigin, readRange, readRedisUrl, readUpstreamUrl } from './addresses.ts';
import {
  boolean,
  decimal,
  duration,
  integer,
  list,
  mapping,
  OFF,
  oneOf,
  scalar,
  section,
  size,
  text,
} from './fields.ts';
import { readHeaderName, readHeaderValue, readKey, readUpstreamKey } from './header-fields.ts';
import { BadValue } from './problem.ts';
import { rules } from './rules.ts';

// The descriptions here are the user's reference. `npm run schema` copies them whole to the JSON Schema, for editors,
// and the first sentence of each to the docs.

/** A body or an event is held as one string, and V8's longest is just under 512 MiB. */
const LONGEST_STRING_MIB = 500;
const MOST = 1_000_000_000;

const clock = duration({ off: true });
const holdMode = oneOf(HOLD_MODES);
const address = { type: ['string', 'integer'] } satisfies z.core.JSONSchema.JSONSchema;
const models = list(text, 'an empty list matches no model; name some, or remove the key to allow all');

const upstreamName = scalar((name) => {
  if (/^(?:[\p{L}\p{M}\p{N}_.:@-]|\p{Join_Control}){1,64}$/u.test(name)) return name;
  throw new BadValue('use up to 64 letters of any script, digits and . _ - : @');
});

const clientName = scalar((name) => {
  if (/^(?:\P{C}|\p{Join_Control}){1,64}$/u.test(name)) return name;
  throw new BadValue('use up to 64 printable characters');
});

const pathGlob = scalar((glob) => {
  if (/^[/*]/.test(glob)) return glob;
  throw new BadValue('write a path that starts with /, such as /v1/files*');
});

const keyFile = text
  .optional()
  .describe('A file to read `key` from. A relative path starts at the config file. SIGHUP reads it again.');

const MOST_WORKERS = 256;
const workers = scalar(
  (value) => {
    if (value.toLowerCase() === 'auto') return Math.min(availableParallelism(), MOST_WORKERS);
    if (/^[1-9]\d*$/.test(value) && Number(value) <= MOST_WORKERS) return Number(value);
    throw new BadValue(`write a whole number from 1 to ${MOST_WORKERS}, or auto`);
  },
  { type: 'integer', minimum: 1, maximum: MOST_WORKERS },
  { enum: ['auto'] },
);

const upstream = z.strictObject(
  {
    name: upstreamName
      .optional()
      .describe('For logs and metrics; by default, the host. It is percent-encoded in `x-streamward-upstream`.'),
    url: scalar(readUpstreamUrl).describe('The base URL, required. Write it as you would for an SDK.'),
    key: scalar(readUpstreamKey)
      .optional()
      .describe(
        "A secret, `passthrough` or `none`. `passthrough` sends the client's own credential, and is a lone upstream's default.",
      ),
    key_file: keyFile,
    key_header: scalar(readHeaderName)
      .optional()
      .describe("The secret's header, such as Azure's `api-key`. Left out, it is the wire's usual one."),
    headers: mapping(scalar(readHeaderName), scalar(readHeaderValue)).describe(
      "Set on every request. They replace the client's of the same name.",
    ),
    models: models
      .optional()
      .describe('Patterns that it serves; by default, all. They match the names that clients use.'),
    wires: list(oneOf(WIRE_NAMES), 'an empty list matches no request; name some wires, or remove the key')
      .optional()
      .describe('Any of `chat`, `responses`, `messages`, `gemini`, `opaque` (other paths); by default, all.'),
    rename: mapping(text, text).describe(
      "Clients' model names to its own. Takes patterns: `'claude-*': 'vendor/claude-*'`. An exact name wins, then the first pattern that fits.",
    ),
    priority: integer(-MOST, MOST)
      .optional()
      .describe('Lower is tried first. An upstream without one keeps its listed place.'),
    weight: decimal(1_000_000).prefault(1).describe('Its share within one `priority`.'),
    max_streams: integer(1, MOST)
      .optional()
      .describe('Model calls at once. More go to the next upstream, or wait for `timeouts.queue`.'),
    finish_reason: oneOf(['required', 'optional'])
      .prefault('required')
      .describe(
        '`optional` if it never sends one, which hides cuts. `[DONE]` or a clean end then proves a chat or Gemini answer whole.',
      ),
    websocket: boolean().optional().describe('Send it upgrades; by default, only when alone.'),
    ask_usage: boolean('forward')
      .prefault(false)
      .describe('Ask for token counts on chat streams; `forward` also passes them on unasked.'),
    stream: oneOf(['always', 'never', 'fallback', 'force'])
      .prefault('always')
      .describe(
        'Or `never`, `fallback`, `force`. `never` asks for JSON and renders it as events; `fallback` does so after an empty stream. `force` asks a JSON call as a stream, and folds it.',
      ),
    continue_with: oneOf(['prompt', 'prefill', 'prefix', 'partial', 'continue_final_message'])
      .prefault('prompt')
      .describe("How to ask for a cut answer's rest. Also `prefill`, `prefix`, `partial` or `continue_final_message`."),
    timeouts: section({
      connect: clock.optional().describe('Replaces `timeouts.connect` for this upstream.'),
      idle: clock.optional().describe('Replaces `timeouts.idle` for this upstream.'),
      stall: clock.optional().describe('Replaces `timeouts.stall` for this upstream.'),
      first_output: clock.optional().describe('Replaces `timeouts.first_output` for this upstream.'),
      gap: clock.optional().describe('Replaces `timeouts.gap` for this upstream.'),
      finish: clock.optional().describe('Replaces `timeouts.finish` for this upstream.'),
    }).describe('Its own limits on waits.'),
    rules: rules.describe('Its own rules, tried first.'),
  },
  'write each upstream as "- url: https://api.example.com/v1"',
);

const client = z
  .strictObject(
    {
      name: clientName.describe('For logs and metrics, required.'),
      key: scalar(readKey).describe(
        'What the app sends as its API key. It never goes upstream. Required, or `key_file`.',
      ),
      key_file: keyFile,
      models: models.optional().describe('Patterns that it may use; by default, all.'),
      paths: list(pathGlob).prefault([]).describe('Paths opened under a secret, such as `/v1/files*`.'),
      hold: holdMode.optional().describe('Replaces `hold`.'),
      requests_per_minute: integer(1, MOST).optional().describe('More get a 429; by default, no limit.'),
      max_streams: integer(1, MOST).optional().describe('Streams at once; more get a 429; by default, no limit.'),
    },
    'write each client as "- { name: webapp, key: ... }"',
  )
  .meta({ required: ['name'] });

const NEEDS_UPSTREAM = 'list at least one upstream, as "- url: https://api.example.com/v1"';
const NEEDS_CLIENTS = 'list at least one client, as "- { name: webapp, key: ... }", or write the word open';

export const configSchema = z.strictObject(
  {
    listen: scalar(readAddress, address).prefault('127.0.0.1:8080').describe('Where apps connect.'),
    admin: scalar((value) => (OFF.test(value) ? undefined : readAddress(value)), address)
      .prefault('127.0.0.1:9464')
      .describe('Metrics and status page, with no key; or `off`. Keep it private.'),
    tls: z
      .strictObject(
        {
          cert: text.describe('A PEM file with the certificate and its chain.'),
          key: text.describe("A PEM file with the certificate's private key."),
        },
        'write it as "tls: { cert: FILE, key: FILE }"',
      )
      .optional()
      .describe('PEM files for HTTPS. SIGHUP reads both again.'),
    workers: workers.prefault(1).describe('Processes, or `auto` for one per core. `limits` apply to each.'),
    reuse_port: boolean()
      .prefault(false)
      .describe('Let a new gateway take over, on Linux. It opens `listen` and `admin` beside this one.'),
    heartbeat: clock.prefault('15s').describe('The silence before a heartbeat, or `off`.'),
    commit_after: duration({ zero: true, off: true })
      .optional()
      .describe('The wait for output before a 200, in which failures keep their status; by default, `heartbeat`.'),
    cut_notice: scalar((value, untrimmed) => (OFF.test(value) ? undefined : untrimmed))
      .prefault('\n\n[generation interrupted]')
      .describe('Ends a cut chat answer, or `off`. It is for apps that ignore errors.'),
    pad_json: boolean().prefault(false).describe('Keep slow JSON calls alive with white space; a failure then aborts.'),
    hold: holdMode
      .prefault('off')
      .describe(
        'Keep answers back until whole: `tools` or `all`. A cut one is asked again unseen. `tools` means requests that offer tools.',
      ),
    hold_for: clock.prefault('4m').describe('When holding ends. It counts from the request.'),
    hedge: clock.prefault('off').describe('When to ask the next upstream too. At most a tenth of requests are hedged.'),
    cors: list(scalar(readOrigin))
      .prefault([])
      .describe('Origins whose pages may call; `*` allows all, without cookies.'),
    trusted_proxies: list(scalar(readRange))
      .prefault([])
      .describe("Addresses and ranges whose `X-Forwarded-For` is believed. It gives a record's `address`."),
    log: section({
      level: oneOf(['debug', 'info', 'warn', 'error', 'silent'])
        .prefault('info')
        .describe('Or `warn`, `error`, `silent`. `debug` is the same as `info`.'),
      samples: boolean()
        .prefault(false)
        .describe(
          "Log upstreams' errors, which may quote prompts. It adds the first 2 KiB of an attempt that failed before output.",
        ),
    }).describe('The log on standard output.'),
    timeouts: section({
      connect: clock.prefault('10s').describe('To open a connection to an upstream.'),
      idle: clock.prefault('600s').describe('With no byte from the upstream, before or after its headers.'),
      stall: clock
        .prefault('30m')
        .describe('With bytes from the upstream, such as pings or white space, but no other output.'),
      first_output: clock
        .prefault('off')
        .describe('Until the first output. It applies only while another upstream is left to try.'),
      gap: clock
        .prefault('off')
        .describe(
          'With no byte in the middle of text or tool arguments. It applies only while the answer can be asked again or continued.',
        ),
      finish: clock.prefault('10s').describe("From an answer's finish to the end of the upstream's body."),
      queue: clock.prefault('60s').describe('For a free slot, when every upstream is at its `max_streams`.'),
      client: clock.prefault('120s').describe('For a client that neither reads nor finishes its upload.'),
      drain: duration({ zero: true, off: true })
        .prefault('600s')
        .describe('For live streams to finish after SIGTERM. The rest end with `gateway_shutdown`.'),
    }).describe('Limits on waits, or `off`.'),
    retry: section({
      attempts: integer(1, 100).prefault(3).describe('Upstream requests per client request. 1 never retries.'),
      max_wait: duration({ zero: true })
        .prefault('5s')
        .describe('The longest `Retry-After` to wait for. A longer one is passed to the client.'),
      blank: boolean('always')
        .prefault(true)
        .describe(
          "Repeat an unbilled blank answer once; `always` repeats any. `true` leaves one that counts input tokens or follows a tool's result.",
        ),
    }).describe('Asking again after a failure that came before any output.'),
    rules: rules.describe(
      'What follows an error. They go ahead of the built-in rules, and the first whose conditions all hold decides.',
    ),
    continue: section({
      enabled: boolean().prefault(false).describe("Ask for a cut answer's rest, billed again."),
      below: decimal(1, { off: true }).prefault(0.3).describe('Only under this `progress`, or `off`.'),
      times: integer(1, 100)
        .prefault(1)
        .describe('Continuations per answer. They do not count against `retry.attempts`.'),
      expected_tokens: integer(1, MOST)
        .prefault(2048)
        .describe('The length that `progress` assumes. A request may give a lower limit, or its own figure.'),
    }).describe('Continuing an answer that was cut after output.'),
    resume: section({
      grace: duration({ zero: true })
        .prefault('60s')
        .describe('How long a resumable stream goes on after its client drops.'),
      keep: duration({ zero: true }).prefault('5m').describe('How long a resumable stream is kept after it ends.'),
    }).describe('Resumable streams. They are requested with `x-streamward-resume`.'),
    limits: section({
      body: size(LONGEST_STRING_MIB).prefault('64MiB').describe('The largest request body. A larger one gets a 413.'),
      event: size(LONGEST_STRING_MIB).prefault('64MiB').describe('The largest event.'),
      repeat: size(1, { off: true })
        .prefault('off')
        .describe('Bytes of one repeated passage that end an answer. The error is `upstream_loop`.'),
      streams: integer(1, MOST).prefault(10_000).describe('Open requests; more get a 503.'),
      buffered: size(2 ** 20)
        .prefault('1GiB')
        .describe("All bytes held; from 80%, new requests get a 503. It is lowered to a quarter of Node's heap limit."),
    }).describe('Caps on what the gateway holds.'),
    redis: scalar(readRedisUrl)
      .optional()
      .describe('A Redis or Valkey URL, for replicas. They share resumable streams, rate limits and pins through it.'),
    upstreams: z
      .array(upstream, NEEDS_UPSTREAM)
      .min(1, NEEDS_UPSTREAM)
      .describe('The providers or relays to call, in the order in which they are tried.'),
    clients: z
      .union([z.array(client).min(1, NEEDS_CLIENTS), oneOf(['open'])], NEEDS_CLIENTS)
      .optional()
      .describe(
        'Who may call the gateway: a list, or `open` for anyone who can reach it. Required once an upstream has a secret.',
      ),
  },
  'the configuration must be "key: value" lines, with a space after each colon',
);

export type Config = z.output<typeof configSchema>;
export type UpstreamConfig = Config['upstreams'][number];
