# Prometheus alert rules for Lastword. They assume a scrape job named "lastword".
# docs/guides/alerts.md explains each cause.
groups:
  - name: lastword
    rules:
      # A bot that is not running cannot tell its owners.
      - alert: LastwordDown
        expr: up{job="lastword"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Lastword does not answer

      # The bot has already waited to see whether the fault passes, so these two need no `for`.
      - alert: LastwordCannotAnswer
        expr: lastword_fault{cause=~"login|no_credit|provider|agent|channel|store"} == 1
        labels:
          severity: critical
        annotations:
          summary: 'Lastword cannot answer: {{ $labels.cause }}{{ with $labels.subject }} ({{ . }}){{ end }}'

      - alert: LastwordNeedsAnOwner
        expr: lastword_fault{cause!~"login|no_credit|provider|agent|channel|store"} == 1
        labels:
          severity: warning
        annotations:
          summary: 'Lastword needs an owner: {{ $labels.cause }}{{ with $labels.subject }} ({{ . }}){{ end }}'

      - alert: LastwordTurnsFail
        expr: >-
          increase(lastword_turns_total{outcome="failed"}[30m]) >= 3
          and ignoring (outcome) increase(lastword_turns_total{outcome="failed"}[30m])
          > ignoring (outcome) increase(lastword_turns_total{outcome="answered"}[30m])
        labels:
          severity: warning
        annotations:
          summary: More of Lastword's turns fail than are answered
