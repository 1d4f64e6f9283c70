# Alert rules for fraudline's workers. docs/models.md and docs/operations.md say what to do about each.
# They expect one scrape job for each namespace, with a name that starts with "fraudline".
groups:
  - name: fraudline-workers
    rules:
      - alert: FraudlineWorkerDown
        expr: up{job=~"fraudline.*"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer."
      - alert: FraudlineUnhealthy
        expr: fraudline_healthy == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Worker {{ $labels.instance }} is stalled, or rejects every transaction. See its /healthz."
      - alert: FraudlineNotReady
        expr: fraudline_ready == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Worker {{ $labels.instance }} waits for Kafka, Redis or a model. See its /readyz."
      - alert: FraudlineLag
        # Every worker reports the whole namespace's lag. This is more than a minute's work.
        expr: >-
          max by (job, topic) (fraudline_lag)
          > 100 + 60 * sum by (job, topic) (rate(fraudline_messages_total[5m]))
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} {{ $labels.topic }} are waiting. Add workers."
      - alert: FraudlineRejects
        expr: >-
          sum by (job) (rate(fraudline_rejects_total[10m]))
          > 0.01 * sum by (job) (rate(fraudline_messages_total[10m]))
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Over 1% of messages are dead letters. Run `fraudline dead-letters summary`."

  - name: fraudline-models
    rules:
      - alert: FraudlineColumnMissing
        expr: max by (job, column) (fraudline_drifted{check="missing"})
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The missing rate of {{ $labels.column }} is unlike training's. Run `fraudline model drift`."
      - alert: FraudlineDrift
        expr: max by (job, column, check) (fraudline_drifted{check!="missing"})
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.column }} has drifted ({{ $labels.check }}). Run `fraudline model drift`."
      - alert: FraudlineLabelsSilent
        expr: max by (job) (fraudline_labels_silent) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "The model uses confirmed fraud, and no labels are coming."
      - alert: FraudlineModelsDiffer
        expr: count by (job) (count by (job, id) (fraudline_model)) > 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Workers serve different models: one has --bundle, or refused a promotion. See its log."
      - alert: FraudlineFallbacks
        expr: >
          sum by (job) (rate(fraudline_api_answers_total{outcome="fallback"}[5m]))
          > 0.01 * sum by (job) (rate(fraudline_api_answers_total[5m]))
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Over 1% of checkouts get the fallback. See the API's /readyz."
      - alert: FraudlineCheckoutsRefused
        expr: sum by (job, cause) (rate(fraudline_api_refusals_total{cause=~"kafka-unavailable|overloaded|not-ready"}[5m])) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "The API does not take payments: {{ $labels.cause }}."
      - alert: FraudlineArchiveBehind
        expr: time() - max by (job) (fraudline_archive_caught_up_timestamp_seconds) > 600
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The archive is over 10 minutes behind. See its log."
