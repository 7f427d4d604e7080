# As restart.yaml, for the alerts about filesystems and faults.
rule_files: [../alerts.yaml]
tests:
  - name: a pending alert keeps its `for`
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x1 stale
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs"}
        values: 1x1 stale
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:61",fstype="nfs4"}
        values: 1x1 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-old",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: 1x1 stale
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 1x1 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x4 1x20
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-new",filesystem="0:52",fstype="tmpfs"}
        values: _x4 1x20
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-new",filesystem="0:61",fstype="nfs4"}
        values: _x4 1x20
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-new",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: _x4 1x20
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-new",holder_workload="backup.service"}
        values: _x4 1x20
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BusymountUnmountBlocked"}', value: 16}
          - {labels: '{alertname="BusymountVolumeFault"}', value: 16}
          - {labels: '{alertname="BusymountFilesystemLeaked"}', value: 11}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 6}

  - name: a firing alert and its annotations outlast an outage that is longer than keep_firing_for
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x15 stale
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs"}
        values: 1x15 stale
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:61",fstype="nfs4"}
        values: 1x15 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-old",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: 1x15 stale
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 1x15 stale
      - series: busymount_filesystem_stuck_since_timestamp_seconds{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs"}
        values: 1x15 stale
      - series: busymount_filesystem_holder_info{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs",holder_workload="av-scan.service"}
        values: 1x15 stale
      - series: busymount_filesystem_waiter_info{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs",waiting_namespace="prod",waiting_pod="trainer"}
        values: 1x15 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x19 1x10
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-new",filesystem="0:52",fstype="tmpfs"}
        values: _x19 1x10
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-new",filesystem="0:61",fstype="nfs4"}
        values: _x19 1x10
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-new",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: _x19 1x10
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-new",holder_workload="backup.service"}
        values: _x19 1x10
    alert_rule_test:
      - eval_time: 18m
        alertname: BusymountUnmountBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, filesystem: "0:52", fstype: tmpfs, held_by: av-scan.service}
            exp_annotations:
              summary: A volume cannot be unmounted, because something is in the way.
              description: Unmounting the tmpfs filesystem 0:52 on node-1 fails with "target is busy". Its pod cannot end, and a drain cannot finish, until the holder lets go.
              holders: av-scan.service
              volume: unknown
              waiting: pod prod/trainer
              command: kubectl exec -n monitoring busymount-old -c busymount -- busymount why 0:52
              runbook: docs/runbooks/BusymountUnmountBlocked.md
      - eval_time: 18m
        alertname: BusymountVolumeFault
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1, fault: disconnected, filesystem: "0:70", fstype: fuse.s3fs}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: The fuse.s3fs filesystem 0:70 on node-1 has lost its FUSE daemon.
              volume: unknown
              command: kubectl exec -n monitoring busymount-old -c busymount -- busymount why 0:70
              runbook: docs/runbooks/BusymountVolumeFault.md
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="BusymountUnmountBlocked"}', value: 21}
          - {labels: '{alertname="BusymountVolumeFault"}', value: 21}
          - {labels: '{alertname="BusymountFilesystemLeaked"}', value: 16}
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 11}

  - name: one sample from a node that is then deleted pages nobody
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1 stale
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs"}
        values: 1 stale
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:61",fstype="nfs4"}
        values: 1 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-old",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: 1 stale
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 1 stale
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 30m}

  - name: what ended during the outage resolves once the next agent is up
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-old"}
        values: 1x15 stale
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:52",fstype="tmpfs"}
        values: 1x15 stale
      - series: busymount_filesystem_leaked{instance="node-1",namespace="monitoring",pod="busymount-old",filesystem="0:61",fstype="nfs4"}
        values: 1x15 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-old",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: 1x15 stale
      - series: busymount_workload_filesystems_at_risk{instance="node-1",namespace="monitoring",pod="busymount-old",holder_workload="backup.service"}
        values: 1x15 stale
      - series: busymount_up{instance="node-1",namespace="monitoring",pod="busymount-new"}
        values: _x18 1x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="BusymountWorkloadPutsVolumesAtRisk"}', value: 1}
      - {expr: 'ALERTS', eval_time: 35m}
