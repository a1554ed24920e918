# Sample rules for a scrape job named agent-reach. Every server reports the whole installation,
# so `max without (instance)` comes before any sum.
groups:
  - name: agent-reach
    rules:
      - record: reach:calls:rate10m
        expr: max without (instance) (rate(reach_calls_total[10m]))

      - alert: ReachDown
        expr: absent(up{job="agent-reach"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No Agent-Reach server answers.}

      - alert: ReachToolErrors
        # Over 5%, of at least 20 calls.
        expr: |
          sum by (capability) (reach:calls:rate10m{outcome=~"error|unknown"})
            / (sum by (capability) (reach:calls:rate10m{outcome=~"success|declined|error|unknown"}) >= 20 / 600)
            > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.capability }} fails in {{ $value | humanizePercentage }} of its calls."}

      - alert: ReachToolSlow
        expr: |
          histogram_quantile(0.95, sum by (capability, le) (
            max without (instance) (rate(reach_call_duration_seconds_bucket[10m]))
          )) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One in 20 calls of {{ $labels.capability }} takes over {{ $value | humanizeDuration }}."}

      - alert: ReachUnknownOutcomes
        expr: max(reach_unresolved_calls) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} writes may or may not have happened, and wait for a person."}

      - alert: ReachCallsQueued
        expr: max(reach_unfinished_calls{status="queued"}) > 100
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} calls wait for a worker."}

      - alert: ReachCriticalAlerts
        expr: max(reach_open_alerts{severity="critical"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} critical alerts are open in the console."}

      - alert: ReachNotificationsStuck
        expr: max(reach_outbox_messages) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Notifications have been waiting for half an hour.}

      - alert: ReachSealingBehind
        expr: max(reach_sealing_delay_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "History is not being sealed, so the statistics stand still too."}

      - alert: ReachChecksStopped
        expr: time() - max(reach_last_check_timestamp_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The alert checks do not run. A cluster needs `reach beat`, Redis and a worker."}
