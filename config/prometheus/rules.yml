# Every rule sums over replicas. The rates leave out exchanges that the gateway refused or the client left, and each
# needs several cases, so that one bad answer on a quiet night wakes nobody.
groups:
  - name: streamward
    rules:
      - record: model_outcome:streamward_requests:increase10m
        expr: sum by (model, outcome) (increase(streamward_requests_total{outcome!~"rejected|client_gone"}[10m]))

      - alert: StreamwardTruncationRate
        expr: |
          sum by (model) (model_outcome:streamward_requests:increase10m{outcome="truncated"} >= 5)
            / sum by (model) (model_outcome:streamward_requests:increase10m) > 0.02
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of answers from {{ $labels.model }} are cut.'
          description: Run `streamward report` on the log. Cuts that cluster at one duration point to a hop's timeout.

      - alert: StreamwardEmptyRate
        expr: |
          sum by (model) (model_outcome:streamward_requests:increase10m{outcome="empty"} >= 5)
            / sum by (model) (model_outcome:streamward_requests:increase10m) > 0.02
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of answers from {{ $labels.model }} are empty after retries.'
          description: 'Add a backup upstream, or set `stream: fallback` on the one that fails.'

      # Each replica has its own breakers, and an idle one may not have noticed, so one replica's word is enough.
      - alert: StreamwardUpstreamDown
        expr: min by (upstream) (streamward_upstream_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Upstream {{ $labels.upstream }} is failing.
          description: The status page lists its recent failures and their causes.

      # A minute allows for reasoning models. Lower it if yours answer at once.
      - alert: StreamwardSlowFirstOutput
        expr: |
          histogram_quantile(0.95, sum by (le, model) (rate(streamward_first_output_seconds_bucket[10m]))) > 60
            and sum by (model) (increase(streamward_first_output_seconds_count[10m])) >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One answer in twenty from {{ $labels.model }} takes over {{ $value | humanizeDuration }} to start.
          description: With a backup upstream, `timeouts.first_output` moves on from a slow one.

      # Clients see none of these cuts, so no other rule fires, but each answer is paid for twice.
      - alert: StreamwardDiscardRate
        expr: |
          (sum by (upstream) (increase(streamward_discarded_attempts_total[10m])) >= 5)
            / sum by (upstream) (increase(streamward_attempts_total[10m])) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of attempts on {{ $labels.upstream }} are paid for and discarded.'
          description: Its held answers are cut, or it loses hedges. Run `streamward report --upstream` on the log.

      - alert: StreamwardRedisDown
        expr: min(streamward_redis_up) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A gateway can't reach Redis.
          description: It serves on, with limits of its own, and its streams can't be resumed on another replica.

      - alert: StreamwardReloadFailed
        expr: min(streamward_config_last_reload_successful) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A gateway could not reload its config, and may not start again with it.
          description: Its log lists the problems, as does `streamward check`.

      # Discovery forgets a stopped replica, so this can't wait for `up` to be 0.
      - alert: StreamwardGatewayDown
        expr: absent(up{job="streamward"} == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No gateway answers Prometheus.
          description: A gateway that can't start prints the reason as its last line.
