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

// The descriptions here are the user's reference: `npm run schema` copies them to the JSON Schema and the docs.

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
  .describe(
    'A file that holds the key, in place of `key`. A relative path starts at the config file. SIGHUP reads it again.',
  );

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
      .describe(
        "Its name in logs, metrics and, percent-encoded, `x-streamward-upstream`. Left out, it is the URL's host.",
      ),
    url: scalar(readUpstreamUrl).describe('The base URL, as you would give it to an SDK. Required.'),
    key: scalar(readUpstreamKey)
      .optional()
      .describe(
        "A secret, `passthrough` (the client's own credential) or `none`. A lone upstream may leave it out, which means `passthrough`.",
      ),
    key_file: keyFile,
    key_header: scalar(readHeaderName)
      .optional()
      .describe("The header that carries the secret, such as Azure's `api-key`. Left out, it is the wire's usual one."),
    headers: mapping(scalar(readHeaderName), scalar(readHeaderValue)).describe(
      "Headers to set on every request, in place of the client's of the same name.",
    ),
    models: models
      .optional()
      .describe('The models that it serves, as clients name them; `*` matches any text. Left out, it serves all.'),
    wires: list(oneOf(WIRE_NAMES), 'an empty list matches no request; name some wires, or remove the key')
      .optional()
      .describe(
        'The protocols that it speaks: `chat`, `responses`, `messages`, `gemini`, and `opaque` for every other path. Left out, it speaks all.',
      ),
    rename: mapping(text, text).describe(
      "From the client's name for a model to this upstream's name for it. Takes patterns: `'claude-*': 'vendor/claude-*'`. An exact name wins, and then the first pattern that fits.",
    ),
    priority: integer(-MOST, MOST)
      .optional()
      .describe('Lower is tried first, and equals share the traffic. An upstream without one keeps its listed place.'),
    weight: decimal(1_000_000)
      .prefault(1)
      .describe('Its share of the conversations among upstreams of one `priority`.'),
    max_streams: integer(1, MOST)
      .optional()
      .describe('How many model calls it takes at once. More go to the next upstream, or wait for `timeouts.queue`.'),
    finish_reason: oneOf(['required', 'optional'])
      .prefault('required')
      .describe(
        '`optional` takes `[DONE]` or a clean end as proof of a whole chat or Gemini answer. Only for providers that never send a finish reason, since it hides cuts.',
      ),
    websocket: boolean()
      .optional()
      .describe('Whether it is sent WebSocket upgrades. By default only a lone upstream is.'),
    ask_usage: boolean('forward')
      .prefault(false)
      .describe(
        '`true` asks for token counts on chat streams, and hides the extra chunk from a client that did not ask. `forward` passes that chunk on.',
      ),
    stream: oneOf(['always', 'never', 'fallback', 'force'])
      .prefault('always')
      .describe(
        'How a stream request is sent. `never` asks without streaming and renders the answer as events; `fallback` does so only after an empty stream. `force` asks for a stream even when the client does not, and folds it into the JSON answer.',
      ),
    continue_with: oneOf(['prompt', 'prefill', 'prefix', 'partial', 'continue_final_message'])
      .prefault('prompt')
      .describe(
        'How it is asked for the rest of a cut answer: `prompt`, `prefill`, `prefix`, `partial` or `continue_final_message`.',
      ),
    timeouts: section({
      connect: clock.optional().describe('Replaces `timeouts.connect` for this upstream.'),
      idle: clock.optional().describe('Replaces `timeouts.idle` for this upstream.'),
      stall: clock.optional().describe('Replaces `timeouts.stall` for this upstream.'),
      first_output: clock.optional().describe('Replaces `timeouts.first_output` for this upstream.'),
      gap: clock.optional().describe('Replaces `timeouts.gap` for this upstream.'),
      finish: clock.optional().describe('Replaces `timeouts.finish` for this upstream.'),
    }).describe("This upstream's own clocks."),
    rules: rules.describe('Its own rules, which go ahead of the top-level ones.'),
  },
  'write each upstream as "- url: https://api.example.com/v1"',
);

const client = z
  .strictObject(
    {
      name: clientName.describe('Its name in logs and metrics. Required.'),
      key: scalar(readKey).describe(
        'The key that this client gives its SDK. It never goes upstream. Required, or `key_file`.',
      ),
      key_file: keyFile,
      models: models.optional().describe('The models that it may use; `*` matches any text. Left out, it may use all.'),
      paths: list(pathGlob)
        .prefault([])
        .describe(
          'Other paths (files, batches, administration) that it may reach under a secret, such as `/v1/files*`.',
        ),
      hold: holdMode.optional().describe('Replaces `hold` for this client.'),
      requests_per_minute: integer(1, MOST)
        .optional()
        .describe('More than this get a 429. Left out, there is no limit.'),
      max_streams: integer(1, MOST)
        .optional()
        .describe('How many streams it may have open at once. Left out, there is no limit.'),
    },
    'write each client as "- { name: webapp, key: ... }"',
  )
  .meta({ required: ['name'] });

const NEEDS_UPSTREAM = 'list at least one upstream, as "- url: https://api.example.com/v1"';
const NEEDS_CLIENTS = 'list at least one client, as "- { name: webapp, key: ... }", or write the word open';

export const configSchema = z.strictObject(
  {
    listen: scalar(readAddress, address).prefault('127.0.0.1:8080').describe('The address that apps connect to.'),
    admin: scalar((value) => (OFF.test(value) ? undefined : readAddress(value)), address)
      .prefault('127.0.0.1:9464')
      .describe('The address of `/metrics` and the status page, or `off`. It asks for no key, so keep it private.'),
    tls: z
      .strictObject(
        {
          cert: text.describe('A PEM file with the certificate, and then the rest of its chain.'),
          key: text.describe("A PEM file with the certificate's private key."),
        },
        'write it as "tls: { cert: FILE, key: FILE }"',
      )
      .optional()
      .describe('Serve HTTPS on `listen`. SIGHUP reads both files again.'),
    workers: workers
      .prefault(1)
      .describe('How many processes serve requests, or `auto` for one on each core. `limits` apply to each.'),
    reuse_port: boolean()
      .prefault(false)
      .describe('Let a new gateway open `listen` and `admin` beside this one, to take over from it. For Linux.'),
    heartbeat: clock
      .prefault('15s')
      .describe('A heartbeat goes out when the client has been sent nothing for this long; `off` sends none.'),
    commit_after: duration({ zero: true, off: true })
      .optional()
      .describe(
        'How long the response waits for the first output before a 200 goes out. Until then a failure is a real HTTP error. Left out, it equals `heartbeat`.',
      ),
    cut_notice: scalar((value, untrimmed) => (OFF.test(value) ? undefined : untrimmed))
      .prefault('\n\n[generation interrupted]')
      .describe('Text that ends a cut chat answer in apps that ignore errors, or `off`.'),
    pad_json: boolean()
      .prefault(false)
      .describe(
        'Keep a slow non-stream call alive with leading whitespace. A later failure then aborts the connection.',
      ),
    hold: holdMode
      .prefault('off')
      .describe(
        'Keep an answer back until it is whole, so that a cut one is asked again unseen: `off`, `tools` (requests that offer tools) or `all`.',
      ),
    hold_for: clock.prefault('4m').describe('How long after its request a held answer is released, whole or not.'),
    hedge: clock
      .prefault('off')
      .describe('With no output by then, ask the next upstream too. At most a tenth of requests are hedged.'),
    cors: list(scalar(readOrigin))
      .prefault([])
      .describe(
        'The origins whose web pages may call the gateway, such as `https://app.example.com`; `*` allows all, but without cookies.',
      ),
    trusted_proxies: list(scalar(readRange))
      .prefault([])
      .describe("Addresses and ranges, such as `10.0.0.0/8`, whose `X-Forwarded-For` gives a record's `address`."),
    log: section({
      level: oneOf(['debug', 'info', 'warn', 'error', 'silent'])
        .prefault('info')
        .describe(
          'The least severe lines to write: `info`, `warn`, `error` or `silent`. `debug` adds nothing to `info`.',
        ),
      samples: boolean()
        .prefault(false)
        .describe(
          "Log upstreams' error messages, and the first 2 KiB of an attempt that failed before output. They may quote the prompt.",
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
    }).describe('How long each wait may last. Any of them may be `off`.'),
    retry: section({
      attempts: integer(1, 100)
        .prefault(3)
        .describe('The most upstream requests for one client request; 1 never retries.'),
      max_wait: duration({ zero: true })
        .prefault('5s')
        .describe('The longest `Retry-After` to wait for. A longer one is passed to the client.'),
      blank: boolean('always')
        .prefault(true)
        .describe(
          "Ask once more after a normal stop with no output, unless it counts input tokens or follows a tool's result. `always` asks even then.",
        ),
    }).describe('Asking again after a failure that came before any output.'),
    rules: rules.describe(
      'What to do about an error, ahead of the built-in rules. The first whose conditions all hold decides. Each condition but `text` may be a list, and ignores letter case.',
    ),
    continue: section({
      enabled: boolean()
        .prefault(false)
        .describe('Ask for the rest of a cut answer, inside the same response. Each such request is billed.'),
      below: decimal(1, { off: true })
        .prefault(0.3)
        .describe('Continue only while `progress` is under this; `off` is no limit.'),
      times: integer(1, 100)
        .prefault(1)
        .describe('How often one answer may be continued, apart from `retry.attempts`.'),
      expected_tokens: integer(1, MOST)
        .prefault(2048)
        .describe(
          'The length of answer that `progress` assumes, unless the request gives a lower limit or its own figure.',
        ),
    }).describe('Continuing an answer that was cut after output.'),
    resume: section({
      grace: duration({ zero: true })
        .prefault('60s')
        .describe('How long a resumable stream goes on after its client drops.'),
      keep: duration({ zero: true }).prefault('5m').describe('How long a resumable stream is kept after it ends.'),
    }).describe('Streams requested with `x-streamward-resume`.'),
    limits: section({
      body: size(LONGEST_STRING_MIB)
        .prefault('64MiB')
        .describe('The largest request body to hold. A larger one gets a 413.'),
      event: size(LONGEST_STRING_MIB).prefault('64MiB').describe('The largest single event of a stream.'),
      repeat: size(1, { off: true })
        .prefault('off')
        .describe('End an answer with `upstream_loop` once it has repeated one passage for this many bytes.'),
      streams: integer(1, MOST).prefault(10_000).describe('How many requests may be open at once. More get a 503.'),
      buffered: size(2 ** 20)
        .prefault('1GiB')
        .describe(
          "All bytes held at once, over all requests, up to a quarter of Node's heap limit. From 80% of it, new requests get a 503.",
        ),
    }).describe('Caps on what the gateway holds.'),
    redis: scalar(readRedisUrl)
      .optional()
      .describe(
        'A Redis or Valkey URL, through which replicas share resumable streams, rate limits and upstream pins.',
      ),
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
