rule_files: [../alerts.yaml]
tests:
  - name: three holders, one of which restarts, and a missed scrape page once
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x9 stale 1x19
      - series: busymount_device_blocked{instance="node-1",device="mpatha",sysfs_name="dm-3",namespace="monitoring",pod="busymount-4fz9q"}
        values: 1x9 stale 1x9 stale
      - series: busymount_device_leaked{instance="node-1",device="mpatha",sysfs_name="dm-3",namespace="monitoring",pod="busymount-4fz9q"}
        values: 1x9 stale 1x9 stale
      - series: busymount_device_stuck_since_timestamp_seconds{instance="node-1",device="mpatha",sysfs_name="dm-3",namespace="monitoring",pod="busymount-4fz9q"}
        values: 0x9 stale 0x9 stale
      - series: busymount_device_volume_info{instance="node-1",device="mpatha",driver="block.csi.example",volume_handle="vol-7",persistentvolume="pvc-81f3c2",wwid="3600a"}
        values: 1x20
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",cause="private_copy",holder_namespace="tuning",holder_pod="tuned-x7k2p",holder_workload="tuning/tuned"}
        values: 1x6 stale
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",cause="private_copy",holder_namespace="tuning",holder_pod="tuned-b2m8d",holder_workload="tuning/tuned"}
        values: _x7 1x13
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",cause="private_parent",holder_unit="backup.service",holder_workload="backup.service"}
        values: 1x20
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",cause="loop_device"}
        values: 1x20
      - series: busymount_device_holder_info{instance="node-2",device="mpatha",cause="raw_open",holder_workload="a bystander on another node"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: BusymountFlushBlocked}
      - eval_time: 5m
        alertname: BusymountFlushBlocked
        exp_alerts:
          - exp_labels: &labels {severity: critical, instance: node-1, device: mpatha}
            exp_annotations:
              summary: A block device cannot be removed, because something still holds it.
              description: Removing mpatha on node-1 failed, and it is still held. Its volume cannot be detached from this node until the holder lets go.
              holders: no process (loop_device), backup.service (private_parent), pod tuning/tuned-x7k2p (private_copy)
              volume: pvc-81f3c2 (block.csi.example)
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why mpatha
              runbook: docs/runbooks/BusymountFlushBlocked.md
      - eval_time: 12m
        alertname: BusymountFlushBlocked
        exp_alerts:
          - exp_labels: *labels
            exp_annotations:
              summary: A block device cannot be removed, because something still holds it.
              description: Removing mpatha on node-1 failed, and it is still held. Its volume cannot be detached from this node until the holder lets go.
              holders: no process (loop_device), backup.service (private_parent), pod tuning/tuned-b2m8d (private_copy)
              volume: pvc-81f3c2 (block.csi.example)
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why mpatha
              runbook: docs/runbooks/BusymountFlushBlocked.md
      - {eval_time: 24m, alertname: BusymountFlushBlocked}
    promql_expr_test:
      # From 5m to 20m, one alert fired without a gap, and no other was even pending.
      - expr: count_over_time(ALERTS[15m30s])
        eval_time: 20m
        exp_samples:
          - labels: '{alertname="BusymountFlushBlocked",alertstate="firing",severity="critical",instance="node-1",device="mpatha"}'
            value: 16

  - name: a block that ends within five minutes pages nobody
    interval: 1m
    input_series:
      - series: busymount_device_blocked{instance="node-1",device="mpatha"}
        values: 1x4 stale
      - series: busymount_up{instance="node-1"}
        values: 1x30
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[15m])', eval_time: 15m}

  - name: a blocked partition and its blocked parent page once
    interval: 1m
    input_series:
      - series: busymount_device_blocked{instance="node-1",device="mpatha"}
        values: 1x20
      - series: busymount_device_blocked{instance="node-1",device="mpatha1"}
        values: 1x20
      - series: busymount_device_leaked{instance="node-1",device="mpatha1"}
        values: 1x20
      - series: busymount_device_parent_info{instance="node-1",device="mpatha1",parent="mpatha"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname, alertstate, device) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked",alertstate="firing",device="mpatha"}', value: 1}

  - name: one name on two nodes, or in two clusters, is not one device
    interval: 1m
    input_series:
      - series: busymount_device_blocked{cluster="east",instance="node-1",device="mpatha"}
        values: 1x5
      - series: busymount_device_blocked{cluster="east",instance="node-2",device="mpatha"}
        values: 1x5
      - series: busymount_device_blocked{cluster="west",instance="node-1",device="mpatha"}
        values: 1x5
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{}', value: 3}]

  - name: outside Kubernetes, with many holders and a name that a shell would run
    interval: 1m
    input_series:
      - series: busymount_device_blocked{instance="db:10116",device="a\"; reboot",sysfs_name="dm-3"}
        values: 1x5
      - series: busymount_device_stuck_since_timestamp_seconds{instance="db:10116",device="a\"; reboot",sysfs_name="dm-3"}
        values: 0x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="a"}
        values: 1x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="b"}
        values: 1x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="c"}
        values: 1x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="d"}
        values: 1x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="e"}
        values: 1x5
      - series: busymount_device_holder_info{instance="db:10116",device="a\"; reboot",cause="raw_open",holder_workload="f"}
        values: 1x5
    alert_rule_test:
      - eval_time: 5m
        alertname: BusymountFlushBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: "db:10116", device: 'a"; reboot'}
            exp_annotations:
              summary: A block device cannot be removed, because something still holds it.
              description: Removing a"; reboot on db:10116 failed, and it is still held. Its volume cannot be detached from this node until the holder lets go.
              holders: a (raw_open), b (raw_open), c (raw_open), d (raw_open), e (raw_open), … (6 in all)
              volume: unknown
              command: sudo busymount why dm-3
              runbook: docs/runbooks/BusymountFlushBlocked.md
