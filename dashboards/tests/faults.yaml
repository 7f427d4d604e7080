rule_files: [../alerts.yaml]
tests:
  - name: each fault's command asks about its own device, filesystem or node
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x20
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",fault="disconnected",filesystem="0:70",fstype="fuse.s3fs"}
        values: 1x9 stale
      - series: busymount_filesystem_volume_info{instance="node-1",filesystem="0:70",fstype="fuse.s3fs",driver="s3.csi.example",persistentvolume="pvc-bucket"}
        values: 1x9 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",fault="no_paths",device="mpatha",sysfs_name="dm-3"}
        values: 1x9 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",fault="suspended",device="a; reboot",sysfs_name="dm-4"}
        values: 1x9 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",fault="shut_down",device="mpathc",sysfs_name="dm-5",filesystem="253:5",fstype="xfs"}
        values: 1x9 stale
      - series: busymount_filesystem_volume_info{instance="node-1",filesystem="253:5",fstype="xfs",persistentvolume="pvc-db"}
        values: 1x9 stale
      - series: busymount_fault{instance="node-1",namespace="monitoring",pod="busymount-4fz9q",fault="mount_storm"}
        values: 1x9 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: BusymountVolumeFault}
      - eval_time: 5m
        alertname: BusymountVolumeFault
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1, fault: disconnected, filesystem: "0:70", fstype: fuse.s3fs}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: The fuse.s3fs filesystem 0:70 on node-1 has lost its FUSE daemon.
              volume: pvc-bucket (s3.csi.example)
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why 0:70
              runbook: docs/runbooks/BusymountVolumeFault.md
          - exp_labels: {severity: warning, instance: node-1, fault: no_paths, device: mpatha}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: mpatha on node-1 has no usable path.
              volume: unknown
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why mpatha
              runbook: docs/runbooks/BusymountVolumeFault.md
          - exp_labels: {severity: warning, instance: node-1, fault: suspended, device: a; reboot}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: a; reboot on node-1 is suspended.
              volume: unknown
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why dm-4
              runbook: docs/runbooks/BusymountVolumeFault.md
          - exp_labels: {severity: warning, instance: node-1, fault: shut_down, device: mpathc, filesystem: "253:5", fstype: xfs}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: mpathc on node-1 has shut down.
              volume: pvc-db
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount why mpathc
              runbook: docs/runbooks/BusymountVolumeFault.md
          - exp_labels: {severity: warning, instance: node-1, fault: mount_storm}
            exp_annotations:
              summary: A volume, a multipath map or a mount point is broken.
              description: A mount point on node-1 has 1,000 or more mounts stacked on one path.
              volume: unknown
              command: kubectl exec -n monitoring busymount-4fz9q -c busymount -- busymount check --all
              runbook: docs/runbooks/BusymountVolumeFault.md
      - {eval_time: 13m, alertname: BusymountVolumeFault}

  - name: a server that fails over within five minutes raises nothing
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x20
      - series: busymount_fault{instance="node-1",fault="unresponsive",filesystem="0:61",fstype="nfs4"}
        values: 1x4 stale
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[15m])', eval_time: 15m}
