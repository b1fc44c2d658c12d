# Alert rules for aplomb. docs/alerts.md says what each one means and what to do.
# They expect the job to be named `aplomb`, and a scrape at least once a minute.
#
# A stack's series come from one replica at a time, and while it moves they can be missing or doubled.
# So each rule takes the maximum over the replicas, and looks back three minutes. That also keeps a
# restart from ending an alert or resetting its `for`.
groups:
  - name: aplomb-stacks
    rules:
      # The daemon measures the age, so this needs no `for`. Only a stack that is still checked has an interval.
      - alert: AplombDriftLasting
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_drift_age_seconds[3m])) > 15 * 60
          and on (namespace, stack) max_over_time(aplomb_check_interval_seconds[3m])
          unless on (namespace, stack) max_over_time(aplomb_stack_status{status="paused"}[3m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "Stack {{ $labels.stack }} has had drift for {{ $value | humanizeDuration }}."
          description: "`aplomb drift {{ $labels.stack }}` shows what changed, and `aplomb status {{ $labels.stack }}` why it stays."

      # The time of a stack that was never checked is 0, so `for` is all the time that its first check gets.
      - alert: AplombStackNotChecked
        expr: |
          time() - max by (namespace, stack) (max_over_time(aplomb_last_check_timestamp_seconds[3m]))
          > 3 * max by (namespace, stack) (max_over_time(aplomb_check_interval_seconds[3m]))
          unless on (namespace, stack) max_over_time(aplomb_stack_status{status="applying"}[3m]) == 1
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "Stack {{ $labels.stack }} is not being checked, so drift would go unseen."
          description: "`aplomb status {{ $labels.stack }}` gives the reason and the time of the last check."

      # A retry is `applying` and a new commit `pending`. Neither is a recovery, so the second half holds the alert.
      - alert: AplombRunsFailing
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_stack_status{status="failed"}[3m])) == 1
          or (
            max by (namespace, stack) (max_over_time(aplomb_stack_status{status=~"applying|pending"}[3m])) == 1
            and on (namespace, stack) ALERTS{alertname="AplombRunsFailing"}
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Stack {{ $labels.stack }} failed, and has not recovered."
          description: "`aplomb status {{ $labels.stack }}` gives the error, and `aplomb runs {{ $labels.stack }}` the attempts."

      - alert: AplombApprovalWaiting
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_stack_status{status="awaiting_approval"}[3m])) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "A plan of stack {{ $labels.stack }} has waited for approval for over an hour."
          description: "`aplomb status {{ $labels.stack }}` names the run. Read it with `aplomb show`, then approve or reject it."

      # A fault of an API that passes by itself is over before `for` is.
      - alert: AplombDoubtfulEvidence
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_doubtful_evidence[3m])) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Stack {{ $labels.stack }} waits, because what aplomb has read or stored may be false."
          description: "`aplomb status {{ $labels.stack }}` names the evidence. Check that before you approve."

      # The next check settles an interrupted update or delete. What outlasts `for` needs a person.
      - alert: AplombIntentOpen
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_open_intents[3m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Stack {{ $labels.stack }} may have objects that are not in its state."
          description: "`aplomb status {{ $labels.stack }}` names them. Look for each, and answer with `aplomb resolve`."

      - alert: AplombPauseLasting
        expr: |
          max by (namespace, stack) (max_over_time(aplomb_stack_status{status="paused"}[3m])) == 1
        for: 24h
        labels:
          severity: info
        annotations:
          summary: "Stack {{ $labels.stack }} has been paused for over a day."
          description: "Its drift, failures and approvals raise no alert until `aplomb resume {{ $labels.stack }}`."

  - name: aplomb-daemon
    rules:
      # /metrics needs the database, so this covers its loss too.
      - alert: AplombDown
        expr: |
          max by (namespace) (up{job="aplomb"}) == 0 or absent(up{job="aplomb"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No aplomb daemon can be scraped, so no alert about a stack can fire."
          description: "If /healthz answers and /readyz does not, the database is out of reach."

      - alert: AplombReplicaDown
        expr: |
          up{job="aplomb"} == 0 and on (namespace) up{job="aplomb"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The aplomb replica {{ $labels.instance }} cannot be scraped."
          description: "If it is dead, the others have taken its stacks. If it lives, its stacks have no metrics."

      - alert: AplombSettingsRefused
        expr: |
          aplomb_settings_valid == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The aplomb replica {{ $labels.instance }} refuses its settings file."
          description: "It runs on the old settings, and would not start again. `aplomb check-config FILE` names the line."

      # The second half is for a series that is born above 0, which shows no increase.
      - alert: AplombNotificationsLost
        expr: |
          sum by (namespace, target) (
            increase(aplomb_notifications_total{result="given_up"}[1h]) > 0
            or (
              aplomb_notifications_total{result="given_up"} > 0
              unless last_over_time(aplomb_notifications_total{result="given_up"}[1h] offset 1h)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: "aplomb gave up on notifications to {{ $labels.target }}."
          description: "The daemon's log has the target's last answer."
