# yaml-language-server: $schema=./streamward.schema.json
#
# Every key. Down to `upstreams`, the values shown are the defaults, so your own file needs only what differs.
# To try it, set MAIN_KEY, BACKUP_KEY and WEBAPP_KEY, and run: streamward check reference.yaml

listen: 127.0.0.1:8080 # 0.0.0.0:8080 to serve other machines
admin: 127.0.0.1:9464 # /metrics and the status page, with no key; or off
# tls: { cert: fullchain.pem, key: privkey.pem } # serve HTTPS on listen; SIGHUP reads both again
workers: 1 # processes that serve requests; auto for one on each core
reuse_port: false # let a new gateway open the same ports beside this one, to take over

heartbeat: 15s # keep it under the shortest idle timeout between the gateway and its clients
commit_after: 15s # send 200 after this long with no output; follows heartbeat when left out
cut_notice: "\n\n[generation interrupted]" # shown by chat apps that ignore errors; or off
pad_json: false # keep slow non-stream calls alive with whitespace
hold: off # tools or all: keep an answer back until it is whole, and replace a cut one unseen
hold_for: 4m # then release it, whole or not
hedge: off # with no output by then, ask the next upstream too
cors: [] # origins whose pages may call, such as https://app.example.com
trusted_proxies: [] # addresses and ranges whose X-Forwarded-For is believed

log:
  level: info # or warn (failures only), error or silent
  samples: false # log upstreams' error messages and the first 2 KiB of failed answers; they may quote prompts

timeouts: # each may be off
  connect: 10s
  idle: 600s # with no byte from the upstream
  stall: 30m # with bytes, such as pings, but no output
  first_output: off # applies only while another upstream is left to try
  gap: off # with no byte in mid-text; applies only while the answer can be asked for again
  finish: 10s # from the finish to the end of the body
  queue: 60s # for a free slot, when every upstream is at its max_streams
  client: 120s # a client that neither reads nor finishes its upload
  drain: 600s # for live streams after SIGTERM

retry:
  attempts: 3 # upstream requests for one client request
  max_wait: 5s # a longer Retry-After is passed to the client
  blank: true # ask once more after an empty answer that was not paid for; always: after any

rules: [] # what to do about an error, ahead of the built-in rules; see the upstream below

continue: # ask for the rest of a cut answer; each such request is billed
  enabled: false
  below: 0.3 # only while less than this share of the answer has been delivered
  times: 1
  expected_tokens: 2048 # the length assumed when the request gives no lower limit

resume: # for requests that send x-streamward-resume
  grace: 60s # go on generating this long after the client drops
  keep: 5m # keep the stream this long after it ends

limits:
  body: 64MiB
  event: 64MiB
  repeat: off # end an answer that repeats one passage for this many bytes
  streams: 10000
  buffered: 1GiB # all bytes held, over all requests

# redis: redis://127.0.0.1:6379 # lets replicas share resumable streams, rate limits and pins

upstreams:
  - name: main
    url: https://api.example.com/v1 # as you would give it to an SDK
    key: ${MAIN_KEY} # a secret, passthrough (the client's own key) or none
    models: ['claude-*', 'gpt-*'] # left out: all
    wires: [chat, responses, messages, gemini, opaque] # left out: all
    priority: 1 # lower is tried first; equals share the traffic by weight
    weight: 1
    max_streams: 100 # more go to the next upstream, or wait; left out: no limit
    finish_reason: required # optional, for a provider that never sends one
    websocket: false # whether it is sent WebSocket upgrades; left out: only if it is the sole upstream
    ask_usage: false # true or forward: ask for token counts on chat streams
    stream: always # never or fallback, where its streaming is broken; force, where a hop ends silent calls
    continue_with: prompt # or prefill, prefix, partial, continue_final_message

  - name: backup
    url: https://backup.example.com/v1
    key: ${BACKUP_KEY} # or key_file: a file that holds it, which SIGHUP reads again
    key_header: api-key # left out: the header that the wire expects
    priority: 2
    rename: { claude-sonnet: vendor/claude-sonnet } # the client's name: this upstream's
    headers: { x-team: search }
    timeouts: { connect: 5s, idle: 300s, stall: 10m, first_output: 60s, gap: 90s, finish: 5s }
    rules: # the first match wins; then: pass, failover, retry or rest
      - { status: 400, message: 'Account suspended*', then: rest, for: 2m }
      - { code: data_inspection_failed, then: failover }
      - { finish_reason: server_busy, then: retry }
      - { text: '[Error:', then: failover } # an answer that begins with these words

# Required once an upstream has a secret. `clients: open` lets in anyone who can reach the gateway.
clients:
  - name: webapp
    key: ${WEBAPP_KEY} # make one with: openssl rand -hex 24; or use key_file
    models: ['gpt-*'] # left out: all
    paths: [] # other paths that it may reach under a secret, such as /v1/files*
    requests_per_minute: 600
    max_streams: 50
    hold: tools # left out: the top-level hold
