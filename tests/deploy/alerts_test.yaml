# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a run is stalled only while it is running and nothing completes
    interval: 1m
    input_series:
      - {series: 'fednode_run_phase{instance="stuck", phase="running"}', values: 1x30}
      - {series: 'fednode_tasks_total{instance="stuck"}', values: 0+10x5 50x24}
      - {series: 'fednode_steps_total{instance="stuck"}', values: 0+1x5 5x24}
      - {series: 'fednode_run_phase{instance="long-step", phase="running"}', values: 1x30}
      - {series: 'fednode_tasks_total{instance="long-step"}', values: 0+1x30}
      - {series: 'fednode_steps_total{instance="long-step"}', values: 0x30}
      - {series: 'fednode_run_phase{instance="done", phase="running"}', values: 0x30}
      - {series: 'fednode_tasks_total{instance="done"}', values: 9x30}
      - {series: 'fednode_steps_total{instance="done"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 13m, alertname: FednodeRunStalled, exp_alerts: []}
      - eval_time: 16m
        alertname: FednodeRunStalled
        exp_alerts:
          - exp_labels: {instance: stuck, phase: running, severity: critical}
            exp_annotations: {summary: stuck has completed no task and no step for ten minutes}

  - name: a failed run is reported at once
    interval: 1m
    input_series:
      - {series: 'fednode_run_phase{instance="a", phase="failed"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: FednodeRunFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: FednodeRunFailed
        exp_alerts:
          - exp_labels: {instance: a, phase: failed, severity: critical}
            exp_annotations: {summary: The run on a has failed; run.json has the reason}

  - name: a lost node is reported for a while, except in a stress test
    interval: 1m
    input_series:
      - {series: 'fednode_lost_nodes_total{instance="a"}', values: 0x4 1x20}
      - {series: 'fednode_lost_nodes_total{instance="stress"}', values: 0+1x25}
      - {series: 'fednode_stress_stage{instance="stress"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 4m, alertname: FednodeNodesLost, exp_alerts: []}
      - eval_time: 6m
        alertname: FednodeNodesLost
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a has lost a node in the last five minutes}
      - {eval_time: 12m, alertname: FednodeNodesLost, exp_alerts: []}

  - name: a leak is reported, but not a start-up, one jump or a sawtooth
    interval: 5m
    input_series:
      - {series: 'fednode_coordinator_memory_bytes{instance="a"}', values: 1e8+5e7x16}
      - {series: 'fednode_node_memory_bytes{instance="a", node="leaking"}', values: 2e8+6e7x16}
      - {series: 'fednode_node_memory_bytes{instance="a", node="starting"}', values: 2e7 9e8x15}
      - {series: 'fednode_node_memory_bytes{instance="a", node="jumping"}', values: 2e8x7 9e8x8}
      - series: 'fednode_node_memory_bytes{instance="a", node="sawing"}'
        values: 2e8 9e8 2e8 9e8 2e8 9e8 2e8 9e8 2e8 9e8 2e8 9e8 2e8 9e8 2e8 9e8 2e8
    alert_rule_test:
      - {eval_time: 45m, alertname: FednodeMemoryGrowing, exp_alerts: []}
      - eval_time: 65m
        alertname: FednodeMemoryGrowing
        exp_alerts:
          - exp_labels: {instance: a, process: coordinator, severity: warning}
            exp_annotations: {summary: The memory of coordinator on a keeps growing}
          - exp_labels: {instance: a, node: leaking, process: node leaking, severity: warning}
            exp_annotations: {summary: The memory of node leaking on a keeps growing}
