rule_files: [../alerts.yaml]
tests:
  - name: a leak warns after ten minutes, and gives way when a flush fails
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x30
      - series: busymount_device_leaked{instance="node-1",device="mpatha",sysfs_name="dm-3"}
        values: 1x30
      - series: busymount_device_blocked{instance="node-1",device="mpatha",sysfs_name="dm-3"}
        values: _x15 1x15
      - series: busymount_device_stuck_since_timestamp_seconds{instance="node-1",device="mpatha",sysfs_name="dm-3"}
        values: 0x30
      - series: busymount_device_volume_info{instance="node-1",device="mpatha",wwid="3600a"}
        values: 1x30
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",cause="lazy_unmount",holder_workload="backup.service"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: BusymountDeviceLeaked}
      - eval_time: 10m
        alertname: BusymountDeviceLeaked
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1, device: mpatha}
            exp_annotations:
              summary: A filesystem that the node has unmounted is still mounted somewhere.
              description: node-1 has no mount of mpatha left, but its filesystem lives on. The next flush will fail, and attaching the volume to another node risks its data.
              holders: backup.service (lazy_unmount)
              volume: 3600a
              command: sudo busymount why mpatha
              runbook: docs/runbooks/BusymountDeviceLeaked.md
    promql_expr_test:
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked",alertstate="firing"}', value: 1}

  - name: a leak that is only inferred, outside a volume directory, raises nothing
    interval: 1m
    input_series:
      - series: busymount_device_maybe_leaked{instance="node-1",device="sdb",sysfs_name="sdb"}
        values: 1x30
      - series: busymount_up{instance="node-1"}
        values: 1x30
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[30m])', eval_time: 30m}

  - name: a leaked partition and its leaked parent warn once
    interval: 1m
    input_series:
      - series: busymount_device_leaked{instance="node-1",device="mpatha"}
        values: 1x10
      - series: busymount_device_leaked{instance="node-1",device="mpatha1"}
        values: 1x10
      - series: busymount_device_parent_info{instance="node-1",device="mpatha1",parent="mpatha"}
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname, alertstate, device) (ALERTS)
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="BusymountDeviceLeaked",alertstate="firing",device="mpatha"}', value: 1}

  - name: a leaked parent is silent while its partition is blocked
    interval: 1m
    input_series:
      - series: busymount_device_leaked{instance="node-1",device="mpatha"}
        values: 1x10
      - series: busymount_device_blocked{instance="node-1",device="mpatha1"}
        values: 1x10
      - series: busymount_device_parent_info{instance="node-1",device="mpatha",parent="mpatha1"}
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname, alertstate, device) (ALERTS)
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="BusymountFlushBlocked",alertstate="firing",device="mpatha1"}', value: 1}
