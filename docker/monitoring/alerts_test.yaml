# For "promtool test rules": each alert is quiet at one time and fires at a later one.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'backstop_ready{instance="a"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: BackstopDown, eval_time: 9m}
      - alertname: BackstopDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica of the callback service is ready, so nothing is resent."}
  - interval: 1m
    input_series:
      - {series: 'backstop_ready{instance="a"}', values: 0x30}
      - {series: 'backstop_ready{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: BackstopReplicaNotReady, eval_time: 5m}
      - alertname: BackstopReplicaNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a is not ready."}
  - interval: 1m
    input_series:
      - {series: 'backstop_config_refused{instance="a"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: BackstopConfigRefused, eval_time: 8m}
      - alertname: BackstopConfigRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot use its changed configuration, and keeps the old one."}
  - interval: 1m
    input_series:
      - {series: 'backstop_paused{topic="t",group="g",by="breaker",instance="a"}', values: 0x4 1x30}
      - {series: 'backstop_paused{topic="t",group="g",by="breaker",instance="b"}', values: 0x4 1x30}
      - {series: 'backstop_paused{topic="t",group="g",by="person"}', values: 1x3 0x30}
    alert_rule_test:
      - {alertname: BackstopBreakerTripped, eval_time: 3m}
      - alertname: BackstopBreakerTripped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: critical}
            exp_annotations: {summary: "g fails on most messages of t, so its resends are paused."}
  - interval: 1m
    input_series:
      - {series: 'backstop_cases{topic="t",group="g",state="dead",instance="a"}', values: 0x4 7x30}
      - {series: 'backstop_cases{topic="t",group="g",state="dead",instance="b"}', values: 0x4 7x30}
      - {series: 'backstop_cases{topic="t",group="g",state="stuck"}', values: 9x30}
    alert_rule_test:
      - {alertname: BackstopDeadCases, eval_time: 3m}
      - alertname: BackstopDeadCases
        eval_time: 7m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: warning}
            exp_annotations: {summary: "g has 7 dead cases of t."}
  - interval: 1m
    input_series:
      - {series: 'backstop_paused{topic="t",group="g",by="person"}', values: 1x300}
    alert_rule_test:
      - {alertname: BackstopLeftPaused, eval_time: 200m}
      - alertname: BackstopLeftPaused
        eval_time: 250m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: warning}
            exp_annotations: {summary: "The resends of t to g have been paused for hours."}
  - interval: 1m
    input_series:
      - {series: 'backstop_consumers{topic="t",group="g"}', values: 0x30}
      - {series: 'backstop_backlog{topic="t",group="g"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: BackstopNoConsumer, eval_time: 9m}
      - alertname: BackstopNoConsumer
        eval_time: 16m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: critical}
            exp_annotations: {summary: "Messages of t are waiting for g, which has no consumer."}
  - interval: 1m
    input_series:
      - {series: 'backstop_consumers{topic="t",group="g"}', values: 1x90}
      - {series: 'backstop_backlog{topic="t",group="g"}', values: 9000-100x30 6000+100x60}
    alert_rule_test:
      - {alertname: BackstopBacklogGrowing, eval_time: 30m}
      - alertname: BackstopBacklogGrowing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: warning}
            exp_annotations: {summary: "g is falling behind on t."}
  - interval: 1m
    input_series:
      - {series: 'backstop_oldest_case_age_seconds{topic="t",group="g",state="stuck"}', values: 0+60x90}
      - {series: 'backstop_oldest_case_age_seconds{topic="t",group="g",state="dead"}', values: 9000x90}
    alert_rule_test:
      - {alertname: BackstopOldCases, eval_time: 60m}
      - alertname: BackstopOldCases
        eval_time: 70m
        exp_alerts:
          - exp_labels: {topic: t, group: g, severity: warning}
            exp_annotations: {summary: "g has had a case of t open for over an hour."}
  - interval: 1m
    input_series:
      - {series: 'backstop_resend_delay_seconds{topic="t",group="g",state="stuck"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: BackstopResendsLate, eval_time: 8m}
      - alertname: BackstopResendsLate
        eval_time: 12m
        exp_alerts:
          - exp_labels: {topic: t, group: g, state: stuck, severity: warning}
            exp_annotations: {summary: "Due stuck cases of t are not being resent to g."}
  - interval: 1m
    input_series:
      - {series: 'backstop_resend_failures_total{topic="t",group="g",reason="down"}', values: 0 9x14 9+9x30}
    alert_rule_test:
      - {alertname: BackstopUpstreamDown, eval_time: 6m}
      - alertname: BackstopUpstreamDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {topic: t, severity: critical}
            exp_annotations: {summary: "The upstream of t cannot resend."}
  - interval: 1m
    input_series:
      - {series: 'backstop_parked{domain="d"}', values: 0x4 2x30}
    alert_rule_test:
      - {alertname: BackstopParkedFrames, eval_time: 3m}
      - alertname: BackstopParkedFrames
        eval_time: 7m
        exp_alerts:
          - exp_labels: {domain: d, severity: warning}
            exp_annotations: {summary: "2 frames are parked in domain d."}
  - interval: 1m
    input_series:
      - {series: 'backstop_incident_age_seconds{kind="expires",name="q",instance="a"}', values: 7000x4 5+60x20}
      - {series: 'backstop_incident_age_seconds{kind="expires",name="q",instance="b"}', values: 7000x4 5+60x20}
    alert_rule_test:
      - {alertname: BackstopBrokerIncident, eval_time: 3m}
      - alertname: BackstopBrokerIncident
        eval_time: 7m
        exp_alerts:
          - exp_labels: {kind: expires, name: q, severity: warning}
            exp_annotations: {summary: "The broker may be breaking the guarantee: expires on q."}
  - interval: 1m
    input_series:
      - {series: 'backstop_callback_backlog{domain="d"}', values: 5000x30}
    alert_rule_test:
      - {alertname: BackstopCallbackBehind, eval_time: 5m}
      - alertname: BackstopCallbackBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {domain: d, severity: warning}
            exp_annotations: {summary: "The callback service is behind in domain d."}
  - interval: 1m
    input_series:
      - {series: 'backstop_job_runs_total{name="purge",state="failed"}', values: 0+1x60}
      - {series: 'backstop_job_runs_total{name="purge",state="succeeded"}', values: 0+1x20 20x40}
    alert_rule_test:
      - {alertname: BackstopJobFailing, eval_time: 20m}
      - alertname: BackstopJobFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {name: purge, severity: warning}
            exp_annotations: {summary: "Every recent run of the job purge has failed."}
  - interval: 1m
    input_series:
      - {series: 'backstop_webhook_calls_total{result="failed"}', values: 0+6x30}
    alert_rule_test:
      - {alertname: BackstopWebhookFailing, eval_time: 5m}
      - alertname: BackstopWebhookFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The webhook is not accepting calls."}
  - interval: 1m
    input_series:
      - {series: 'backstop_outbox_up{job="backstop",outbox="shop"}', values: 1x4 0x30}
    alert_rule_test:
      - {alertname: BackstopOutboxDown, eval_time: 9m}
      - alertname: BackstopOutboxDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {outbox: shop, severity: critical}
            exp_annotations: {summary: "No replica can publish the outbox shop."}
  - interval: 1m
    input_series:
      - {series: 'backstop_outbox_age_seconds{job="shop",state="pending"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: BackstopOutboxOld, eval_time: 5m}
      - alertname: BackstopOutboxOld
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "The outbox of shop is not being published."}
  - interval: 1m
    input_series:
      - {series: 'backstop_outbox_rows{job="shop",state="failed"}', values: 0x4 3x30}
    alert_rule_test:
      - {alertname: BackstopOutboxFailed, eval_time: 3m}
      - alertname: BackstopOutboxFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "3 outbox rows of shop have failed."}
  - interval: 1m
    input_series:
      - {series: 'backstop_send_failures_total{topic="t"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: BackstopSendsFailing, eval_time: 3m}
      - alertname: BackstopSendsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {topic: t, severity: warning}
            exp_annotations: {summary: "Messages of t may not have been sent: the upstream stopped trying before the broker confirmed them."}
