rule_files: [../alerts.yaml]
tests:
  - name: a failed unmount names its own holder, volume and waiting pod, and resolves
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",filesystem="253:3",fstype="ext4"}
        values: 1x9 stale
      - series: busymount_filesystem_stuck_since_timestamp_seconds{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",filesystem="253:3",fstype="ext4"}
        values: 0x9 stale
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="253:3",fstype="ext4",holder_workload="av-scan.service"}
        values: 1x9 stale
      - series: busymount_filesystem_volume_info{instance="node-1",filesystem="253:3",fstype="ext4",driver="block.csi.example",persistentvolume="pvc-92276658"}
        values: 1x9 stale
      - series: busymount_filesystem_waiter_info{instance="node-1",filesystem="253:3",fstype="ext4",waiting_namespace="prod",waiting_pod="trainer",waiting_uid="ae77"}
        values: 1x9 stale
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:61",fstype="nfs4",holder_workload="a bystander"}
        values: 1x20
      - series: busymount_filesystem_waiter_info{instance="node-2",filesystem="253:3",fstype="ext4",waiting_uid="a bystander"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: BusymountUnmountBlocked}
      - eval_time: 5m
        alertname: BusymountUnmountBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, filesystem: "253:3", fstype: ext4, held_by: av-scan.service}
            exp_annotations:
              summary: A volume cannot be unmounted, because something is in the way.
              description: Unmounting the ext4 filesystem 253:3 on node-1 fails with "target is busy". Its pod cannot end, and a drain cannot finish, until the holder lets go.
              holders: av-scan.service
              volume: pvc-92276658 (block.csi.example)
              waiting: pod prod/trainer
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why 253:3
              runbook: docs/runbooks/BusymountUnmountBlocked.md
      - {eval_time: 13m, alertname: BusymountUnmountBlocked}

  - name: outside Kubernetes, an allocation waits for a tmpfs that is no named volume
    interval: 1m
    input_series:
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:52",fstype="tmpfs"}
        values: 1x5
      - series: busymount_filesystem_stuck_since_timestamp_seconds{instance="node-1",filesystem="0:52",fstype="tmpfs"}
        values: 0x5
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:52",fstype="tmpfs",cause="mount_below"}
        values: 1x5
      - series: busymount_filesystem_waiter_info{instance="node-1",filesystem="0:52",fstype="tmpfs",waiting_uid="5d1c"}
        values: 1x5
    alert_rule_test:
      - eval_time: 5m
        alertname: BusymountUnmountBlocked
        exp_alerts:
          - exp_labels: {severity: critical, instance: node-1, filesystem: "0:52", fstype: tmpfs, held_by: no process (mount_below)}
            exp_annotations:
              summary: A volume cannot be unmounted, because something is in the way.
              description: Unmounting the tmpfs filesystem 0:52 on node-1 fails with "target is busy". Its pod cannot end, and a drain cannot finish, until the holder lets go.
              holders: no process (mount_below)
              volume: unknown
              waiting: pod or allocation 5d1c
              command: sudo busymount why 0:52
              runbook: docs/runbooks/BusymountUnmountBlocked.md

  - name: an unmount that succeeds within five minutes pages nobody
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:52",fstype="tmpfs"}
        values: 1x4 stale
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[15m])', eval_time: 15m}

  - name: a mount that is trapped in a plugin warns after ten minutes, and resolves
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x20
      - series: busymount_filesystem_leaked{instance="node-1",filesystem="0:61",fstype="nfs4"}
        values: 1x12 stale
      - series: busymount_filesystem_stuck_since_timestamp_seconds{instance="node-1",filesystem="0:61",fstype="nfs4"}
        values: 0x12 stale
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:61",fstype="nfs4",cause="trapped_mount",holder_workload="beegfs-plugin"}
        values: 1x12 stale
      - series: busymount_filesystem_volume_info{instance="node-1",filesystem="0:61",fstype="nfs4",driver="beegfs",volume_handle="scratch"}
        values: 1x12 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: BusymountFilesystemLeaked}
      - eval_time: 10m
        alertname: BusymountFilesystemLeaked
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1, filesystem: "0:61", fstype: nfs4, held_by: beegfs-plugin}
            exp_annotations:
              summary: A volume with no block device is mounted only where the node cannot unmount it.
              description: node-1 has no mount of the nfs4 filesystem 0:61, but a container has a copy of it, or a plugin's mount never reached the node.
              holders: beegfs-plugin (trapped_mount)
              volume: scratch (beegfs)
              command: sudo busymount why 0:61
              runbook: docs/runbooks/BusymountFilesystemLeaked.md
      - {eval_time: 16m, alertname: BusymountFilesystemLeaked}

  - name: a filesystem that is both blocked and leaked alerts once
    interval: 1m
    input_series:
      - series: busymount_filesystem_leaked{instance="node-1",filesystem="0:61",fstype="nfs4"}
        values: 1x15
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:61",fstype="nfs4"}
        values: 1x15
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="BusymountUnmountBlocked"}', value: 1}
