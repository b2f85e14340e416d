# promtool test rules config/prometheus/rules.test.yml
rule_files:
  - rules.yml

tests:
  - name: cuts and empty answers alert by model, summed over replicas
    interval: 1m
    input_series:
      - { series: 'streamward_requests_total{instance="a",model="cut",outcome="complete"}', values: 0+19x30 }
      - { series: 'streamward_requests_total{instance="b",model="cut",outcome="truncated"}', values: 0+1x30 }
      # Refusals and departures must not dilute the rate.
      - { series: 'streamward_requests_total{instance="a",model="cut",outcome="rejected"}', values: 0+900x30 }
      - { series: 'streamward_requests_total{instance="a",model="cut",outcome="client_gone"}', values: 0+900x30 }
      - { series: 'streamward_requests_total{instance="a",model="blank",outcome="complete"}', values: 0+9x30 }
      - { series: 'streamward_requests_total{instance="a",model="blank",outcome="empty"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 6m, alertname: StreamwardTruncationRate, exp_alerts: [] }
      - eval_time: 20m
        alertname: StreamwardTruncationRate
        exp_alerts:
          - exp_labels: { model: cut, severity: warning }
            exp_annotations:
              summary: 5% of answers from cut are cut.
              description: Run `streamward report` on the log. Cuts that cluster at one duration point to a hop's timeout.
      - eval_time: 20m
        alertname: StreamwardEmptyRate
        exp_alerts:
          - exp_labels: { model: blank, severity: warning }
            exp_annotations:
              summary: 10% of answers from blank are empty after retries.
              description: 'Add a backup upstream, or set `stream: fallback` on the one that fails.'

  - name: a low rate, or a few cases, alert nobody
    interval: 1m
    input_series:
      - { series: 'streamward_requests_total{model="busy",outcome="complete"}', values: 0+98x30 }
      - { series: 'streamward_requests_total{model="busy",outcome="truncated"}', values: 0+1x30 }
      - { series: 'streamward_requests_total{model="busy",outcome="empty"}', values: 0+1x30 }
      - { series: 'streamward_requests_total{model="quiet",outcome="truncated"}', values: 0x12 2x18 }
      - { series: 'streamward_requests_total{model="quiet",outcome="empty"}', values: 0x12 2x18 }
    alert_rule_test:
      - { eval_time: 20m, alertname: StreamwardTruncationRate, exp_alerts: [] }
      - { eval_time: 20m, alertname: StreamwardEmptyRate, exp_alerts: [] }

  - name: an upstream alerts while any replica holds it down, but not for a blip
    interval: 1m
    input_series:
      - { series: 'streamward_upstream_up{instance="a",upstream="main"}', values: 1 0 1 1 0 0 0 0 1 }
      - { series: 'streamward_upstream_up{instance="b",upstream="main"}', values: 1x8 }
      - { series: 'streamward_upstream_up{instance="a",upstream="backup"}', values: 1x8 }
    alert_rule_test:
      - { eval_time: 1m, alertname: StreamwardUpstreamDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: StreamwardUpstreamDown
        exp_alerts:
          - exp_labels: { upstream: main, severity: critical }
            exp_annotations:
              summary: Upstream main is failing.
              description: The status page lists its recent failures and their causes.
      - { eval_time: 8m, alertname: StreamwardUpstreamDown, exp_alerts: [] }

  - name: first output alerts when it is slow, and stops when it is quick again
    interval: 1m
    input_series:
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="60"}', values: 0+9x30 280+10x30 }
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="121"}', values: 0+10x61 }
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="+Inf"}', values: 0+10x61 }
      - { series: 'streamward_first_output_seconds_count{model="m"}', values: 0+10x61 }
      # A busy, quick model must not hide it.
      - { series: 'streamward_first_output_seconds_bucket{model="quick",le="60"}', values: 0+900x61 }
      - { series: 'streamward_first_output_seconds_bucket{model="quick",le="121"}', values: 0+900x61 }
      - { series: 'streamward_first_output_seconds_bucket{model="quick",le="+Inf"}', values: 0+900x61 }
      - { series: 'streamward_first_output_seconds_count{model="quick"}', values: 0+900x61 }
    alert_rule_test:
      - eval_time: 25m
        alertname: StreamwardSlowFirstOutput
        exp_alerts:
          - exp_labels: { model: m, severity: warning }
            exp_annotations:
              summary: One answer in twenty from m takes over 1m 30s to start.
              description: With a backup upstream, `timeouts.first_output` moves on from a slow one.
      - { eval_time: 50m, alertname: StreamwardSlowFirstOutput, exp_alerts: [] }

  - name: a few slow answers alert nobody
    interval: 1m
    input_series:
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="60"}', values: 0x30 }
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="120"}', values: 0+1x30 }
      - { series: 'streamward_first_output_seconds_bucket{model="m",le="+Inf"}', values: 0+1x30 }
      - { series: 'streamward_first_output_seconds_count{model="m"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 25m, alertname: StreamwardSlowFirstOutput, exp_alerts: [] }

  - name: an upstream alerts when many of its attempts are discarded, but not for the usual hedges
    interval: 1m
    input_series:
      - { series: 'streamward_attempts_total{upstream="main",outcome="complete"}', values: 0+6x30 }
      - { series: 'streamward_attempts_total{upstream="main",outcome="truncated"}', values: 0+2x30 }
      - { series: 'streamward_discarded_attempts_total{upstream="main"}', values: 0+2x30 }
      - { series: 'streamward_attempts_total{upstream="hedged",outcome="complete"}', values: 0+100x30 }
      - { series: 'streamward_discarded_attempts_total{upstream="hedged"}', values: 0+10x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: StreamwardDiscardRate
        exp_alerts:
          - exp_labels: { upstream: main, severity: warning }
            exp_annotations:
              summary: 25% of attempts on main are paid for and discarded.
              description: Its held answers are cut, or it loses hedges. Run `streamward report --upstream` on the log.

  - name: one replica without Redis, or with a failed reload, alerts unless it is soon put right
    interval: 1m
    input_series:
      - { series: 'streamward_redis_up{instance="a"}', values: 1 0 1 0x9 }
      - { series: 'streamward_redis_up{instance="b"}', values: 1x12 }
      - { series: 'streamward_config_last_reload_successful{instance="a"}', values: 1 0 1 0x9 }
      - { series: 'streamward_config_last_reload_successful{instance="b"}', values: 1x12 }
    alert_rule_test:
      - { eval_time: 1m, alertname: StreamwardRedisDown, exp_alerts: [] }
      - { eval_time: 1m, alertname: StreamwardReloadFailed, exp_alerts: [] }
      - eval_time: 10m
        alertname: StreamwardRedisDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A gateway can't reach Redis.
              description: It serves on, with limits of its own, and its streams can't be resumed on another replica.
      - eval_time: 10m
        alertname: StreamwardReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A gateway could not reload its config, and may not start again with it.
              description: Its log lists the problems, as does `streamward check`.

  - name: the gateway is down once its last replica has gone
    interval: 1m
    input_series:
      - { series: 'up{job="streamward",instance="a"}', values: 1 0x9 }
      - { series: 'up{job="streamward",instance="b"}', values: 1x5 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: StreamwardGatewayDown, exp_alerts: [] }
      - eval_time: 8m
        alertname: StreamwardGatewayDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No gateway answers Prometheus.
              description: A gateway that can't start prints the reason as its last line.
