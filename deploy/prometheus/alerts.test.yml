# promtool test rules deploy/prometheus/alerts.test.yml
# Each series has one value a minute. `_` is a missed scrape, and `stale` the end of a series.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: drift fires when it is old, but not for a stack that is paused or has vanished
    interval: 1m
    input_series:
      - { series: 'aplomb_drift_age_seconds{stack="app"}', values: "0+60x20 0x10" }
      - { series: 'aplomb_drift_age_seconds{stack="corrected"}', values: "0 60 0 60 0x26" }
      - { series: 'aplomb_drift_age_seconds{stack="paused"}', values: "0+60x30" }
      - { series: 'aplomb_drift_age_seconds{stack="vanished"}', values: "0+60x30" }
      - { series: 'aplomb_check_interval_seconds{stack="app"}', values: "60x30" }
      - { series: 'aplomb_check_interval_seconds{stack="corrected"}', values: "60x30" }
      - { series: 'aplomb_check_interval_seconds{stack="paused"}', values: "60x30" }
      - { series: 'aplomb_stack_status{stack="app", status="paused"}', values: "0x30" }
      - { series: 'aplomb_stack_status{stack="paused", status="paused"}', values: "1x30" }
    alert_rule_test:
      - { alertname: AplombDriftLasting, eval_time: 15m }
      - alertname: AplombDriftLasting
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, stack: app }
            exp_annotations:
              summary: Stack app has had drift for 16m 0s.
              description: "`aplomb drift app` shows what changed, and `aplomb status app` why it stays."
      - { alertname: AplombDriftLasting, eval_time: 24m }

  - name: doubtful evidence fires when it lasts
    interval: 1m
    input_series:
      - { series: 'aplomb_doubtful_evidence{stack="app"}', values: "1x20 0x10" }
      - { series: 'aplomb_doubtful_evidence{stack="brief"}', values: "0 1 1 0x27" }
    alert_rule_test:
      - { alertname: AplombDoubtfulEvidence, eval_time: 9m }
      - alertname: AplombDoubtfulEvidence
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, stack: app }
            exp_annotations:
              summary: Stack app waits, because what aplomb has read or stored may be false.
              description: "`aplomb status app` names the evidence. Check that before you approve."
      - { alertname: AplombDoubtfulEvidence, eval_time: 25m }

  - name: a stack is late by its own interval, unless it is being applied or has vanished
    interval: 1m
    input_series:
      - { series: 'aplomb_last_check_timestamp_seconds{stack="stuck"}', values: "0+60x10 600x29 2460+60x10" }
      - { series: 'aplomb_last_check_timestamp_seconds{stack="hourly"}', values: "1x50" }
      - { series: 'aplomb_last_check_timestamp_seconds{stack="applying"}', values: "1x50" }
      - { series: 'aplomb_last_check_timestamp_seconds{stack="vanished"}', values: "1x50" }
      - { series: 'aplomb_check_interval_seconds{stack="stuck"}', values: "60x50" }
      - { series: 'aplomb_check_interval_seconds{stack="hourly"}', values: "3600x50" }
      - { series: 'aplomb_check_interval_seconds{stack="applying"}', values: "60x50" }
      - { series: 'aplomb_stack_status{stack="applying", status="applying"}', values: "1x50" }
    alert_rule_test:
      - { alertname: AplombStackNotChecked, eval_time: 33m }
      - alertname: AplombStackNotChecked
        eval_time: 34m
        exp_alerts: &not-checked
          - exp_labels: { severity: warning, stack: stuck }
            exp_annotations:
              summary: Stack stuck is not being checked, so drift would go unseen.
              description: "`aplomb status stuck` gives the reason and the time of the last check."
      - { alertname: AplombStackNotChecked, eval_time: 41m }

  - name: a new stack gets twenty minutes for its first check
    interval: 1m
    input_series:
      - { series: 'aplomb_last_check_timestamp_seconds{stack="stuck"}', values: "_x10 0x30" }
      - { series: 'aplomb_last_check_timestamp_seconds{stack="slow"}', values: "_x10 0x14 1500+60x15" }
      - { series: 'aplomb_check_interval_seconds{stack="stuck"}', values: "_x10 60x30" }
      - { series: 'aplomb_check_interval_seconds{stack="slow"}', values: "_x10 60x30" }
    alert_rule_test:
      - { alertname: AplombStackNotChecked, eval_time: 29m }
      - { alertname: AplombStackNotChecked, eval_time: 30m, exp_alerts: *not-checked }

  - name: a failure lasts through long retries, and ends with a recovery
    interval: 1m
    input_series:
      - { series: 'aplomb_stack_status{stack="app", status="failed"}', values: "1 0x9 1 0x20" }
      - { series: 'aplomb_stack_status{stack="app", status="applying"}', values: "0 1x9 0 1x9 0x10" }
      - { series: 'aplomb_stack_status{stack="recovered", status="failed"}', values: "1 1 0x30" }
      - { series: 'aplomb_stack_status{stack="recovered", status="applying"}', values: "0x7 1x24" }
    alert_rule_test:
      - { alertname: AplombRunsFailing, eval_time: 14m }
      - alertname: AplombRunsFailing
        eval_time: 15m
        exp_alerts: &failing
          - exp_labels: { severity: warning, stack: app }
            exp_annotations:
              summary: Stack app failed, and has not recovered.
              description: "`aplomb status app` gives the error, and `aplomb runs app` the attempts."
      - { alertname: AplombRunsFailing, eval_time: 21m, exp_alerts: *failing }
      - { alertname: AplombRunsFailing, eval_time: 25m }

  - name: a waiting approval is one alert, though its stack moves with a gap and back with an overlap
    interval: 1m
    input_series:
      - series: 'aplomb_stack_status{namespace="prod", instance="a", stack="app", status="awaiting_approval"}'
        values: "1x20 stale _x37 1x5 0x10"
      - series: 'aplomb_stack_status{namespace="prod", instance="b", stack="app", status="awaiting_approval"}'
        values: "_x23 1x37 stale"
      - series: 'aplomb_stack_status{namespace="lab", instance="c", stack="app", status="awaiting_approval"}'
        values: "1x30 0x40"
    alert_rule_test:
      - { alertname: AplombApprovalWaiting, eval_time: 59m }
      - alertname: AplombApprovalWaiting
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: prod, stack: app }
            exp_annotations:
              summary: A plan of stack app has waited for approval for over an hour.
              description: "`aplomb status app` names the run. Read it with `aplomb show`, then approve or reject it."
      - { alertname: AplombApprovalWaiting, eval_time: 68m }

  - name: an intent fires unless it settles by itself
    interval: 1m
    input_series:
      - { series: 'aplomb_open_intents{stack="app"}', values: "2x12 0x10" }
      - { series: 'aplomb_open_intents{stack="settled"}', values: "1 1 0x20" }
    alert_rule_test:
      - { alertname: AplombIntentOpen, eval_time: 9m }
      - alertname: AplombIntentOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, stack: app }
            exp_annotations:
              summary: Stack app may have objects that are not in its state.
              description: "`aplomb status app` names them. Look for each, and answer with `aplomb resolve`."
      - { alertname: AplombIntentOpen, eval_time: 16m }

  - name: a pause fires after a day
    interval: 1m
    input_series:
      - { series: 'aplomb_stack_status{stack="app", status="paused"}', values: "1x1440" }
    alert_rule_test:
      - { alertname: AplombPauseLasting, eval_time: 23h59m }
      - alertname: AplombPauseLasting
        eval_time: 24h
        exp_alerts:
          - exp_labels: { severity: info, stack: app }
            exp_annotations:
              summary: Stack app has been paused for over a day.
              description: Its drift, failures and approvals raise no alert until `aplomb resume app`.

  - name: one replica goes down, then both, and then the targets vanish
    interval: 1m
    input_series:
      - { series: 'up{job="aplomb", instance="a"}', values: "0x30 stale" }
      - { series: 'up{job="aplomb", instance="b"}', values: "1x19 0x10 stale" }
    alert_rule_test:
      - { alertname: AplombReplicaDown, eval_time: 14m }
      - alertname: AplombReplicaDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: aplomb, instance: a }
            exp_annotations:
              summary: The aplomb replica a cannot be scraped.
              description: If it is dead, the others have taken its stacks. If it lives, its stacks have no metrics.
      - { alertname: AplombDown, eval_time: 24m }
      - { alertname: AplombReplicaDown, eval_time: 25m }
      - alertname: AplombDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: &down
              summary: No aplomb daemon can be scraped, so no alert about a stack can fire.
              description: If /healthz answers and /readyz does not, the database is out of reach.
      - alertname: AplombDown
        eval_time: 36m
        exp_alerts:
          - { exp_labels: { severity: critical, job: aplomb }, exp_annotations: *down }

  - name: refused settings fire until they are put right
    interval: 1m
    input_series:
      - { series: 'aplomb_settings_valid{instance="a"}', values: "1 0x6 1" }
    alert_rule_test:
      - { alertname: AplombSettingsRefused, eval_time: 5m }
      - alertname: AplombSettingsRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The aplomb replica a refuses its settings file.
              description: It runs on the old settings, and would not start again. `aplomb check-config FILE` names the line.
      - { alertname: AplombSettingsRefused, eval_time: 8m }

  - name: a lost notification fires for an hour, also if its counter is first seen at 1
    interval: 1m
    input_series:
      - { series: 'aplomb_notifications_total{target="ops", result="given_up"}', values: "0x69 1x70" }
      - { series: 'aplomb_notifications_total{target="new", result="given_up"}', values: "_x70 1x70" }
      - { series: 'aplomb_notifications_total{target="ops", result="failed"}', values: "0+1x140" }
    alert_rule_test:
      - { alertname: AplombNotificationsLost, eval_time: 69m }
      - alertname: AplombNotificationsLost
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, target: ops }
            exp_annotations:
              summary: aplomb gave up on notifications to ops.
              description: The daemon's log has the target's last answer.
          - exp_labels: { severity: warning, target: new }
            exp_annotations:
              summary: aplomb gave up on notifications to new.
              description: The daemon's log has the target's last answer.
      - { alertname: AplombNotificationsLost, eval_time: 131m }
