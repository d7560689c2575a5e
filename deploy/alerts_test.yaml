# For promtool test rules. Each alert must fire on its cause, and only after its "for" has passed.
rule_files: [chart/alerts.yaml]
tests:
  - name: a healthy Refit in a rollout
    interval: 1m
    input_series:
      - {series: 'refit_leader{part="orchestrator",instance="a"}', values: 1+0x120}
      - {series: 'refit_leader{part="orchestrator",instance="b"}', values: 0+0x120}
      - {series: 'refit_leader{part="drain"}', values: 1+0x120}
      - {series: 'refit_leader{part="skew"}', values: 1+0x120}
      - {series: refit_ready, values: 1+0x120}
      - {series: 'refit_rollout_waiting{rollout="r",reason="NodesInHand"}', values: 1+0x120}
      - {series: 'refit_rollout_nodes{rollout="r",phase="working"}', values: 1+0x120}
      - {series: 'refit_node_blockers{rollout="r",node="w-1",reason="BudgetExhausted"}', values: 1+0x5 stale}
      - {series: 'refit_last_rollout_end_timestamp_seconds{rollout="q",outcome="succeeded"}', values: 0+0x120}
      - {series: 'refit_condition_info{type="Degraded",status="False"}', values: 1+0x120}
      - {series: refit_store_bytes, values: 70+0x120}
      - {series: refit_store_limit_bytes, values: 100+0x120}
      - {series: 'refit_webhook_posts_total{result="delivered"}', values: 0+1x120}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}
  - name: everything wrong
    interval: 1m
    input_series:
      - {series: 'refit_leader{part="orchestrator"}', values: 0+0x120}
      - {series: 'refit_leader{part="skew"}', values: 1+0x120}
      - {series: 'refit_ready{instance="a"}', values: 0+0x120}
      - {series: 'refit_rollout_waiting{rollout="r",reason="Unavailable"}', values: 1+0x120}
      - {series: 'refit_rollout_nodes{rollout="r",phase="failed"}', values: 1+0x120}
      - {series: 'refit_node_blockers{rollout="r",node="w-1",reason="BudgetExhausted"}', values: 1+0x120}
      - {series: 'refit_last_rollout_end_timestamp_seconds{rollout="q",outcome="failed"}', values: 1800+0x120}
      - {series: 'refit_condition_info{type="Degraded",status="True",reason="NodeFailed"}', values: 1+0x120}
      - {series: refit_store_bytes, values: 90+0x120}
      - {series: refit_store_limit_bytes, values: 100+0x120}
      - {series: 'refit_throttled_messages_total{node="w-2"}', values: 0+100x120}
      - {series: 'refit_webhook_posts_total{result="retried"}', values: 0+1x120}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 70m
        exp_samples: [{value: 10}]
    alert_rule_test:
      - alertname: RefitDrainBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, rollout: r, node: w-1, reason: BudgetExhausted}
            exp_annotations: {summary: "The drain of w-1 is blocked by BudgetExhausted. Run: refit why w-1"}
      - alertname: RefitNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, part: orchestrator}
            exp_annotations: {summary: "Refit's orchestrator service has no leader, so rollouts make no progress. Read its log."}
          - exp_labels: {severity: critical, part: drain}
            exp_annotations: {summary: "Refit's drain service has no leader, so rollouts make no progress. Read its log."}
      - {alertname: RefitRolloutFailed, eval_time: 100m, exp_alerts: []}
