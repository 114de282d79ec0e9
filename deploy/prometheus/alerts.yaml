groups:
  - name: fednode
    rules:
      - alert: FednodeRunStalled
        expr: >-
          fednode_run_phase{phase="running"} == 1
          and ignoring (phase) changes(fednode_tasks_total[5m]) + changes(fednode_steps_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has completed no task and no step for ten minutes"

      - alert: FednodeRunFailed
        expr: fednode_run_phase{phase="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The run on {{ $labels.instance }} has failed; run.json has the reason"

      # A stress test loses nodes on purpose.
      - alert: FednodeNodesLost
        expr: increase(fednode_lost_nodes_total[5m]) > 0 unless on (instance) fednode_stress_stage
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost a node in the last five minutes"

      # Floors, not samples: memory that rises within a step and falls again is no leak.
      - alert: FednodeMemoryGrowing
        expr: >-
          min_over_time(fednode:process_memory_bytes[10m])
          > 1.1 * min_over_time(fednode:process_memory_bytes[10m] offset 20m) + 50e6
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The memory of {{ $labels.process }} on {{ $labels.instance }} keeps growing"

      - record: fednode:process_memory_bytes
        expr: >-
          label_replace(fednode_coordinator_memory_bytes, "process", "coordinator", "", "")
          or label_replace(fednode_node_memory_bytes, "process", "node $1", "node", "(.*)")
