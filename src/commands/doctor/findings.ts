// What the doctor can find: its checks, the causes of a failure, and the fix for each cause.

/** Every check, in the order of the checklist. */
export const TITLES = {
  reachable: 'Reachable, and answers with an event stream',
  unbuffered: 'Tokens arrive as they are sent',
  uncompressed: 'Not compressed',
  pause: 'A pause survives',
  duration: 'A long stream survives',
  multibyte: 'Multi-byte text is intact',
  no_error: 'No error event',
  finish: 'The finish and the end marker arrive',
  usage: 'Usage arrives when asked for',
  websocket: 'A WebSocket gets through',
  silence: 'Without heartbeats',
} as const;

export type CheckName = keyof typeof TITLES;

/** `skip` means that the evidence can't settle it, and `info` that there is no right answer. */
export interface Finding {
  status: 'pass' | 'fail' | 'skip' | 'info';
  evidence: string;
  cause?: Cause;
}

export type Findings = Partial<Record<CheckName, Finding>>;

export const pass = (evidence: string): Finding => ({ status: 'pass', evidence });
export const skip = (evidence: string): Finding => ({ status: 'skip', evidence });
export const info = (evidence: string): Finding => ({ status: 'info', evidence });
export const fail = (cause: Cause, evidence: string): Finding => ({ status: 'fail', evidence, cause });

const ADVICE = {
  unreachable: 'Check the host and the port, and that the server is running and can be reached from here.',
  tls:
    'Check that the port speaks HTTPS and that the certificate is in date and names this host. ' +
    'For a private authority, set NODE_EXTRA_CA_CERTS.',
  no_response: 'Nothing came back in time. A firewall may drop the connection, or a hop may hold the whole response.',
  redirect: 'Use the address that it points to. SDKs turn a redirected POST into a GET, or drop the key.',
  html:
    'A web site, a login page or a firewall answered in place of the API. Check the path (it often ends in /v1), ' +
    'and exempt it from logins and bot challenges.',
  bad_gateway:
    "A proxy answered, but got no answer from the server behind it. Check that server, and the proxy's address for it.",
  unauthorised: 'Give a key that this endpoint accepts, in STREAMWARD_KEY or with --key.',
  limited: 'A rate limit or a limit on streams refused the request. Wait and try again, or use another key.',
  refused: "Read the server's message. Check the URL's path, --wire and --model.",
  not_streamward:
    'Only a Streamward answers probes. Add --model NAME to test this endpoint with one real call, which is billed.',
  probe_dropped:
    'A hop in front of the gateway removes the x-streamward-probe header. Let x-streamward-* headers through.',
  empty: 'The server accepted the request and sent no answer. Streamward retries this, and then reports a real error.',
  not_streamed:
    "The server does not stream. Behind Streamward, set this upstream's `stream: never`, " +
    'and clients get heartbeats and then events.',
  buffering: 'A hop collects the response before it passes it on. Turn its response buffering off for this path.',
  compression: 'A compressor may hold tokens and heartbeats until its block fills. Turn it off for text/event-stream.',
  read_timeout:
    "A hop's read timeout fires before the gateway's heartbeat. Raise that timeout, or set the gateway's " +
    '`heartbeat` (and `commit_after`, if you set it) to less than half of it.',
  heartbeats_lost:
    'The gateway sent heartbeats, but a hop held or dropped them, and one nearer to you timed out. ' +
    'Turn off buffering, and anything that rewrites events, on every hop.',
  heartbeats_ignored: 'A hop wants tokens within a time limit, and does not count heartbeats. Raise that limit.',
  duration_limit:
    "A hop limits a response's whole duration, so heartbeats can't help. Raise its request or function timeout: " +
    'look at load balancers, API gateways, service meshes and serverless platforms. ' +
    "If you can't, let clients reconnect with x-streamward-resume.",
  dropped:
    'A connection broke while others lasted longer, so no fixed limit explains it. ' +
    'Look for a restart, a reload or an unstable network, and run this again.',
  garbled:
    'A hop decodes the bytes: each chunk by itself, or in the wrong character set. Make it pass bytes on untouched.',
  altered: 'A hop rewrites the stream. Turn off its response filters for this path.',
  error_event: 'The stream itself reported this error. Read its message, and the log of the server that sent it.',
  no_finish:
    'The answer was cut, and most SDKs would take it for whole. Streamward reports such a cut as an error. ' +
    'Use --direct to find the hop that cuts.',
  no_finish_reason:
    'Either a relay closed a cut stream as if it were whole, or this provider never sends a finish reason. ' +
    "Only in the second case, set the upstream's `finish_reason: optional` in Streamward.",
  no_end_marker: 'The answer is whole, but some clients wait for the marker. Streamward supplies it.',
  no_usage:
    "The provider does not report usage in streams, or a relay drops the request's stream_options or the last chunk.",
  no_upgrade: 'A hop does not pass WebSocket upgrades on. Turn that on for this path, on every hop.',
  websocket_refused:
    'Set `websocket: true` on an upstream that has it, and turn `hold` and `continue` off for this client.',
  upstream:
    "The gateway's own streams pass this check on the same path, so look behind it: at the upstream, or a relay on the way.",
};

export type Cause = keyof typeof ADVICE;

/** Lines for the `location` block. */
const NGINX: Partial<Record<Cause, string[]>> = {
  buffering: [
    'proxy_http_version 1.1;',
    'proxy_buffering off;',
    '# and take X-Accel-Buffering out of proxy_ignore_headers',
  ],
  compression: ['gzip off;'],
  read_timeout: ['proxy_read_timeout 630s;'],
  garbled: ['charset off;'],
  no_upgrade: ['proxy_set_header Upgrade $http_upgrade;', 'proxy_set_header Connection $http_connection;'],
};

/** `server` is the response's header of that name, which names only the nearest hop that sets one. */
export function fixFor(cause: Cause, server = '') {
  return { advice: ADVICE[cause], nginx: /nginx|openresty|tengine/i.test(server) ? NGINX[cause] : undefined };
}
