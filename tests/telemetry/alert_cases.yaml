# For `promtool test rules`: a healthy deployment raises no alert, and an ailing one raises them all.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="healthy",instance="a"}', values: 1x40}
      - {series: 'thinkrelay_ready{job="healthy",instance="a"}', values: 1x40}
      - {series: 'thinkrelay_requests_total{job="healthy",ending="ok"}', values: 0+1000x40}
      - {series: 'thinkrelay_requests_total{job="healthy",ending="invalid_request"}', values: 0+500x40}
      - {series: 'thinkrelay_requests_total{job="healthy",ending="worker_failed"}', values: 0+1x40}
      - {series: 'thinkrelay_choices_total{job="healthy",format="f"}', values: 0+1000x40}
      - {series: 'thinkrelay_suspicious_endings_total{job="healthy",format="f",reason="r"}', values: 0+5x40}
      - {series: 'thinkrelay_workers{job="healthy",role="decode",state="down"}', values: 0x30 1x10}
      - {series: 'up{job="another program",instance="c"}', values: 0x40}

      - {series: 'up{job="ailing",instance="a"}', values: 1x30 0x10}
      - {series: 'thinkrelay_ready{job="ailing",instance="a"}', values: 1x30 stale}
      - {series: 'thinkrelay_ready{job="ailing",instance="b"}', values: 0x40}
      - {series: 'thinkrelay_requests_total{job="ailing",ending="ok"}', values: 0+100x40}
      - {series: 'thinkrelay_requests_total{job="ailing",ending="worker_failed"}', values: 0+10x40}
      - {series: 'thinkrelay_requests_total{job="ailing",ending="constraint_unmet"}', values: 0+1x40}
      - {series: 'thinkrelay_requests_total{job="ailing",ending="request_crashes_workers"}', values: 0x30 1x10}
      - {series: 'thinkrelay_queue_wait_seconds_bucket{job="ailing",le="5.0"}', values: 0+1x40}
      - {series: 'thinkrelay_queue_wait_seconds_bucket{job="ailing",le="+Inf"}', values: 0+9x40}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{job="ailing",le="30.0"}', values: 0+1x40}
      - {series: 'gen_ai_server_time_to_first_token_seconds_bucket{job="ailing",le="+Inf"}', values: 0+9x40}
      - {series: 'thinkrelay_workers{job="ailing",role="decode",state="down"}', values: 1x40}
      - {series: 'thinkrelay_worker_outages_total{job="ailing",role="decode"}', values: 0+1x40}
      - {series: 'thinkrelay_mixed_models{job="ailing"}', values: 1x40}
      - {series: 'thinkrelay_lease_expiries_total{job="ailing"}', values: 0+1x40}
      - {series: 'thinkrelay_choices_total{job="ailing",format="f"}', values: 0+100x40}
      - {series: 'thinkrelay_suspicious_endings_total{job="ailing",format="f",reason="r"}', values: 0+10x40}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{job="ailing"}', value: 12}]
  # A small model's failures are not lost among a large one's answers.
  - interval: 1m
    input_series:
      - {series: 'thinkrelay_requests_total{job="j",model="large",ending="ok"}', values: 0+10000x20}
      - {series: 'thinkrelay_requests_total{job="j",model="small",ending="no_worker"}', values: 0+10x20}
      - {series: 'thinkrelay_ready{job="j",model="large"}', values: 1x20}
      - {series: 'thinkrelay_ready{job="j",model="small"}', values: 0x20}
    promql_expr_test:
      - expr: count by (model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{model="small"}', value: 2}]
