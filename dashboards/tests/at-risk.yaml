rule_files: [../alerts.yaml]
tests:
  - name: a DaemonSet on two nodes is one alert, which outlasts the replacement of a pod
    interval: 1m
    input_series:
      - series: busymount_workload_devices_at_risk{instance="node-1",holder_pod="tuned-x7k2p",holder_workload="tuning/tuned"}
        values: 6x9 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",holder_pod="tuned-b2m8d",holder_workload="tuning/tuned"}
        values: _x10 6x10
      - series: busymount_workload_devices_at_risk{instance="node-2",holder_pod="tuned-q4w5z",holder_workload="tuning/tuned"}
        values: 2x20
    alert_rule_test:
      - {eval_time: 14m, alertname: BusymountWorkloadPutsVolumesAtRisk}
      - eval_time: 15m
        alertname: BusymountWorkloadPutsVolumesAtRisk
        exp_alerts:
          - exp_labels: {severity: info, holder_workload: tuning/tuned}
            exp_annotations:
              summary: A workload has copies of volumes that the node's unmount will not reach.
              description: "tuning/tuned can block a drain. Volumes at risk: 8. Fix its mount propagation; a restart alone makes it copy every volume again."
              nodes: node-1, node-2
              fix: unknown
              runbook: docs/runbooks/BusymountWorkloadPutsVolumesAtRisk.md

  - name: a short debugging session raises nothing
    interval: 1m
    input_series:
      - series: busymount_workload_devices_at_risk{instance="node-1",holder_workload="default/node-debugger"}
        values: 6x10 stale
      - series: busymount_up{instance="node-1"}
        values: 1x30
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m}

  - name: filesystems count beside devices, and the mounts to fix are named once
    interval: 1m
    input_series:
      - series: busymount_workload_devices_at_risk{instance="node-1",holder_workload="tuning/tuned"}
        values: 2x15
      - series: busymount_workload_filesystems_at_risk{instance="node-1",holder_workload="tuning/tuned"}
        values: 3x15
      - series: busymount_workload_filesystems_at_risk{instance="node-2",holder_workload="tuning/tuned"}
        values: 1x15
      - series: busymount_workload_fix_info{instance="node-1",holder_workload="tuning/tuned",holder_container="daemon",host_path="root"}
        values: 1x15
      - series: busymount_workload_fix_info{instance="node-2",holder_workload="tuning/tuned",holder_container="daemon",host_path="root"}
        values: 1x15
      - series: busymount_workload_fix_info{instance="node-1",holder_workload="tuning/tuned",holder_container="logs",host_path="above_kubelet"}
        values: 1x15
      - series: busymount_workload_fix_info{instance="node-1",holder_workload="a bystander",host_path="kubelet"}
        values: 1x15
    alert_rule_test:
      - eval_time: 15m
        alertname: BusymountWorkloadPutsVolumesAtRisk
        exp_alerts:
          - exp_labels: {severity: info, holder_workload: tuning/tuned}
            exp_annotations:
              summary: A workload has copies of volumes that the node's unmount will not reach.
              description: "tuning/tuned can block a drain. Volumes at risk: 6. Fix its mount propagation; a restart alone makes it copy every volume again."
              nodes: node-1, node-2
              fix: "container daemon: the mount of /, container logs: a mount above kubelet's directory"
              runbook: docs/runbooks/BusymountWorkloadPutsVolumesAtRisk.md
