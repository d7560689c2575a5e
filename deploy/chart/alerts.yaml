# Prometheus alert rules for Refit. docs/monitoring.md lists the metrics.
groups:
  - name: refit
    rules:
      - alert: RefitDrainBlocked
        expr: max by (rollout, node, reason) (refit_node_blockers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The drain of {{ $labels.node }} is blocked by {{ $labels.reason }}. Run: refit why {{ $labels.node }}"
      - alert: RefitNodeFailed
        expr: max by (rollout) (refit_rollout_nodes{phase="failed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A node has failed, and stays out of service until you act. Run: refit why"
      - alert: RefitRolloutWaiting
        expr: max by (rollout, reason) (refit_rollout_waiting{reason!~"NodesInHand|Window"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The rollout has waited for an hour: {{ $labels.reason }}. Run: refit why"
      - alert: RefitRolloutFailed
        expr: time() - max by (rollout, outcome) (refit_last_rollout_end_timestamp_seconds{outcome=~"failed|timed-out"}) < 3600
        labels: {severity: warning}
        annotations:
          summary: "The latest rollout ended as {{ $labels.outcome }}. Run: refit export | refit replay -"
      - alert: RefitClusterDegraded
        expr: max by (reason) (refit_condition_info{type="Degraded",status="True"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster is Degraded: {{ $labels.reason }}. Run: refit status"
      - alert: RefitNoLeader
        expr: >-
          max by (part) (refit_leader) == 0
          or absent(refit_leader{part="orchestrator"}) or absent(refit_leader{part="drain"}) or absent(refit_leader{part="skew"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Refit's {{ $labels.part }} service has no leader, so rollouts make no progress. Read its log."
      - alert: RefitNotReady
        expr: refit_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: RefitStoreNearlyFull
        expr: refit_store_bytes / refit_store_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The log on {{ $labels.instance }} is over 80% full, and a full log stops rollouts. Lower services.keepSize."
      - alert: RefitAgentFlooding
        expr: sum by (node) (rate(refit_throttled_messages_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} exceeds its rate limit. Read its log."
      - alert: RefitWebhookFailing
        expr: >-
          sum(increase(refit_webhook_posts_total{result="dropped"}[30m])) > 0
          or sum(increase(refit_webhook_posts_total{result="retried"}[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Refit's webhook does not accept its notifications. Read the orchestrator's log."
