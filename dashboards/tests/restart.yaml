# The agent is replaced: its series go stale, and come back with another `pod`.
rule_files: [../alerts.yaml]
tests:
  - name: a pending alert keeps its `for`, while the agent is gone and while the next one starts
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x1 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x1 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpathb"}
        values: 1x1 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 6x1 stale
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 40000x1 stale
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 100000x1 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x3 0 1x20
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpatha"}
        values: _x4 1x20
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpathb"}
        values: _x4 1x20
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-new",holder_workload="backup.service"}
        values: _x4 6x20
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x4 40000x20
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x4 100000x20
    promql_expr_test:
      # Each has fired since its `for` ran out, counted from 0m.
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 16}
          - {labels: '{alertname="BusymountMountStorm"}', value: 16}
          - {labels: '{alertname="BusymountDeviceLeaked"}', value: 11}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 6}

  - name: a firing alert and its annotations outlast an outage that is longer than keep_firing_for
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x15 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x15 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpathb"}
        values: 1x15 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 6x15 stale
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 40000x15 stale
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 100000x15 stale
      - series: busymount_device_stuck_since_timestamp_seconds{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 0x15 stale
      - series: busymount_device_volume_info{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha",persistentvolume="pvc-81f3c2"}
        values: 1x15 stale
      - series: busymount_device_holder_info{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha",cause="private_copy",holder_workload="backup.service"}
        values: 1x15 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x19 1x10
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpatha"}
        values: _x19 1x10
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpathb"}
        values: _x19 1x10
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-new",holder_workload="backup.service"}
        values: _x19 6x10
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x19 40000x10
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x19 100000x10
      - series: busymount_device_stuck_since_timestamp_seconds{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpatha"}
        values: _x19 0x10
      - series: busymount_device_volume_info{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpatha",persistentvolume="pvc-81f3c2"}
        values: _x19 1x10
      - series: busymount_device_holder_info{instance="node-1",namespace="monitoring",pod="busymount-new",device="mpatha",cause="raw_open",holder_workload="dd"}
        values: _x19 1x10
    alert_rule_test:
      - eval_time: 18m
        alertname: BusymountFlushBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, device: mpatha}
            exp_annotations:
              summary: A block device cannot be removed, because something still holds it.
              description: Removing mpatha on node-1 failed, and it is still held. Its volume cannot be detached from this node until the holder lets go.
              holders: backup.service (private_copy)
              volume: pvc-81f3c2
              command: kubectl exec -n monitoring busymount-old -c busymount -- busymount why mpatha
              runbook: docs/runbooks/BusymountFlushBlocked.md
      - eval_time: 19m
        alertname: BusymountFlushBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, device: mpatha}
            exp_annotations:
              summary: A block device cannot be removed, because something still holds it.
              description: Removing mpatha on node-1 failed, and it is still held. Its volume cannot be detached from this node until the holder lets go.
              holders: dd (raw_open)
              volume: pvc-81f3c2
              command: kubectl exec -n monitoring busymount-new -c busymount -- busymount why mpatha
              runbook: docs/runbooks/BusymountFlushBlocked.md
      - eval_time: 18m
        alertname: BusymountMountStorm
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1}
            exp_annotations:
              summary: A mount namespace is filling up with mounts.
              description: One mount namespace on node-1 has reached 40% of fs.mount-max. At the limit, mounts fail with "No space left on device".
              runbook: docs/runbooks/BusymountMountStorm.md
      - eval_time: 18m
        alertname: BusymountWorkloadPutsVolumesAtRisk
        exp_alerts:
          - exp_labels: {severity: info, holder_workload: backup.service}
            exp_annotations:
              summary: A workload has copies of volumes that the node's unmount will not reach.
              description: "backup.service can block a drain. Volumes at risk: 6. Fix its mount propagation; a restart alone makes it copy every volume again."
              nodes: node-1
              fix: unknown
              runbook: docs/runbooks/BusymountWorkloadPutsVolumesAtRisk.md
    promql_expr_test:
      # None has a gap.
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 21}
          - {labels: '{alertname="BusymountMountStorm"}', value: 21}
          - {labels: '{alertname="BusymountDeviceLeaked"}', value: 16}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 11}

  - name: a long outage ends the hold
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x15 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x15 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpathb"}
        values: 1x15 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 6x15 stale
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 40000x15 stale
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 100000x15 stale
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 1}
          - {labels: '{alertname="BusymountDeviceLeaked"}', value: 1}
          - {labels: '{alertname="BusymountMountStorm"}', value: 1}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 1}
      # From here on, only keep_firing_for keeps them.
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 1}
          - {labels: '{alertname="BusymountDeviceLeaked"}', value: 1}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 1}
      - expr: count by (alertname) (ALERTS)
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 1}
      - {expr: 'count by (alertname) (ALERTS)', eval_time: 35m}

  - name: one sample from a node that is then deleted pages nobody
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpathb"}
        values: 1 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 6 stale
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 40000 stale
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 100000 stale
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m}

  - name: what ended before the restart does not come back
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x3 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x2 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpathb"}
        values: 1x2 stale
      - series: busymount_workload_devices_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 6x2 stale
      - series: busymount_largest_namespace_mounts{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 40000x2 stale
      - series: busymount_mount_limit{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 100000x2 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x7 1x10
    promql_expr_test:
      # Nothing has been pending since 2m.
      - {expr: 'count_over_time(ALERTS[12m30s])', eval_time: 15m}

  - name: a device that was freed, and whose alert has resolved, does not come back
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x9 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x6 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x13 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 1}
      - {expr: 'count_over_time(ALERTS[11m30s])', eval_time: 20m}

  - name: a device that is freed during the outage resolves once the next agent is up
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x9 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x9 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x12 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked"}', value: 1}
      - {expr: 'count by (alertname) (ALERTS)', eval_time: 14m}

  - name: a partition that its parent speaks for stays silent
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x9 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x9 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha1"}
        values: 1x9 stale
      - series: busymount_device_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha"}
        values: 1x9 stale
      - series: busymount_device_parent_info{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha1",parent="mpatha"}
        values: 1x9 stale
    promql_expr_test:
      - expr: count by (alertname, device) (ALERTS)
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked",device="mpatha"}', value: 1}

  - name: an agent in another cluster does not end the hold of a node with its name
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old",cluster="east"}
        values: 1x9 stale
      - series: busymount_device_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",device="mpatha",cluster="east"}
        values: 1x9 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old",cluster="west"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS)
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked",cluster="east"}', value: 1}
