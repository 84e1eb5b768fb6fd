# Prometheus alert rules. docs/operating.md explains each alert under its name.
# Every replica reports the same gauges, so the rules use "max by".
groups:
  - name: backstop
    rules:
      - alert: BackstopDown
        expr: absent(backstop_ready == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of the callback service is ready, so nothing is resent.

      - alert: BackstopReplicaNotReady
        expr: backstop_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready."

      - alert: BackstopConfigRefused
        expr: backstop_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed configuration, and keeps the old one."

      - alert: BackstopBreakerTripped
        expr: max by (topic, group) (backstop_paused{by="breaker"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} fails on most messages of {{ $labels.topic }}, so its resends are paused."

      - alert: BackstopDeadCases
        expr: max by (topic, group) (backstop_cases{state="dead"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has {{ $value }} dead cases of {{ $labels.topic }}."

      - alert: BackstopLeftPaused
        expr: max by (topic, group) (backstop_paused{by="person"}) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "The resends of {{ $labels.topic }} to {{ $labels.group }} have been paused for hours."

      - alert: BackstopNoConsumer
        expr: max by (topic, group) (backstop_consumers) == 0 and max by (topic, group) (backstop_backlog) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Messages of {{ $labels.topic }} are waiting for {{ $labels.group }}, which has no consumer."

      - alert: BackstopBacklogGrowing
        expr: >-
          max by (topic, group) (backstop_backlog) > 1000
          and max by (topic, group) (deriv(backstop_backlog[10m])) > 0
          and max by (topic, group) (backstop_consumers) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is falling behind on {{ $labels.topic }}."

      - alert: BackstopOldCases
        expr: max by (topic, group) (backstop_oldest_case_age_seconds{state!="dead"}) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has had a case of {{ $labels.topic }} open for over an hour."

      - alert: BackstopResendsLate
        expr: max by (topic, group, state) (backstop_resend_delay_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Due {{ $labels.state }} cases of {{ $labels.topic }} are not being resent to {{ $labels.group }}."

      - alert: BackstopUpstreamDown
        expr: sum by (topic) (rate(backstop_resend_failures_total{reason="down"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The upstream of {{ $labels.topic }} cannot resend."

      - alert: BackstopParkedFrames
        expr: max by (domain) (backstop_parked) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} frames are parked in domain {{ $labels.domain }}."

      - alert: BackstopBrokerIncident
        expr: min by (kind, name) (backstop_incident_age_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The broker may be breaking the guarantee: {{ $labels.kind }} on {{ $labels.name }}."

      - alert: BackstopCallbackBehind
        expr: max by (domain) (backstop_callback_backlog) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The callback service is behind in domain {{ $labels.domain }}."

      - alert: BackstopJobFailing
        expr: >-
          sum by (name) (increase(backstop_job_runs_total{state!="succeeded"}[15m])) > 1
          unless sum by (name) (increase(backstop_job_runs_total{state="succeeded"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Every recent run of the job {{ $labels.name }} has failed."

      - alert: BackstopWebhookFailing
        expr: sum(rate(backstop_webhook_calls_total{result="failed"}[3m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook is not accepting calls.

      - alert: BackstopOutboxDown
        expr: max by (outbox) (backstop_outbox_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica can publish the outbox {{ $labels.outbox }}."

  # These rules need metrics from the upstream services, or from a serve with outboxes.
  - name: backstop-upstreams
    rules:
      - alert: BackstopOutboxOld
        expr: max by (job, outbox) (backstop_outbox_age_seconds{state="pending"}) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The outbox of {{ or $labels.outbox $labels.job }} is not being published."

      - alert: BackstopOutboxFailed
        expr: max by (job, outbox) (backstop_outbox_rows{state="failed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} outbox rows of {{ or $labels.outbox $labels.job }} have failed."

      - alert: BackstopSendsFailing
        expr: sum by (topic) (increase(backstop_send_failures_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.topic }} may not have been sent: the upstream stopped trying before the broker confirmed them."
