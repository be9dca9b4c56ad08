# Prometheus rules for the routers. They group by job and model, so give each deployment a job of its own.
groups:
  - name: thinkrelay-serving
    rules:
      - alert: ThinkrelayRouterDown
        expr: up == 0 and on (job, instance) last_over_time(thinkrelay_ready[15m])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Router {{ $labels.instance }} does not answer scrapes.
      - alert: ThinkrelayCannotServe
        expr: thinkrelay_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Router {{ $labels.instance }} has no usable pair of workers{{ with $labels.model }} for {{ . }}{{ end }}.
          description: "`thinkrelay status` shows each worker's problem."
      - alert: ThinkrelayRequestsFailing
        expr: |
          sum by (job, model) (rate(thinkrelay_requests_total{
            ending=~"internal_error|no_worker|overloaded|shutting_down|too_many_requests|worker_.*|constrained_answer_lost"
          }[5m]))
            / sum by (job, model) (rate(thinkrelay_requests_total{api!~"admin|inspector|unknown"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of the client."
      - alert: ThinkrelayRequestCrashesWorkers
        expr: sum by (job, model) (increase(thinkrelay_requests_total{ending="request_crashes_workers"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A request took several workers down and was stopped.
          description: Its id is in the router's log, with this ending.
      - alert: ThinkrelayQueueing
        expr: histogram_quantile(0.95, sum by (job, model, le) (rate(thinkrelay_queue_wait_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits {{ $value | humanizeDuration }} for a worker. Add decode workers.
      - alert: ThinkrelaySlowFirstToken
        expr: histogram_quantile(0.95, sum by (job, model, le) (rate(gen_ai_server_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits {{ $value | humanizeDuration }} for its first token.

  - name: thinkrelay-workers
    rules:
      - alert: ThinkrelayWorkerUnusable
        expr: max by (job, model, role, state) (thinkrelay_workers{state=~"down|refused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.role }} workers are {{ $labels.state }}."
      - alert: ThinkrelayWorkersFlapping
        expr: max by (job, model, role) (increase(thinkrelay_worker_outages_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} workers keep going down."
      - alert: ThinkrelayMixedModels
        expr: max by (job, model) (thinkrelay_mixed_models) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The engines of one pool report different models.
          description: "`thinkrelay status` shows which each has."
      - alert: ThinkrelayLeasesExpiring
        expr: sum by (job, model) (increase(thinkrelay_lease_expiries_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Decode starts too late for prefill's blocks, so prompts are computed twice.

  - name: thinkrelay-parser
    rules:
      - alert: ThinkrelaySuspiciousEndings
        expr: |
          sum by (job, model, format, reason) (increase(thinkrelay_suspicious_endings_total[30m])) > 10
            and
          sum by (job, model, format, reason) (rate(thinkrelay_suspicious_endings_total[30m]))
            / ignoring (reason) group_left sum by (job, model, format) (rate(thinkrelay_choices_total[30m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of {{ $labels.format }} answers end with {{ $labels.reason }}.
          description: Keep some with `--capture`, and read them with `thinkrelay explain`.
      - alert: ThinkrelayConstraintsUnmet
        expr: sum by (job, model) (increase(thinkrelay_requests_total{ending="constraint_unmet"}[15m])) > 5
        labels: {severity: critical}
        annotations:
          summary: Forced calls do not come. Check the engines' grammar backend and reasoning parser.
