rule_files: [../alerts.yaml]
tests:
  - name: only the node that is past a quarter of its limit warns
    interval: 1m
    input_series:
      - series: busymount_largest_namespace_mounts{instance="storm"}
        values: 32768x5
      - series: busymount_mount_limit{instance="storm"}
        values: 100000x5
      - series: busymount_largest_namespace_mounts{instance="crowded"}
        values: 25000x5
      - series: busymount_mount_limit{instance="crowded"}
        values: 100000x5
      - series: busymount_largest_namespace_mounts{instance="limit-unknown"}
        values: 40x5
      - series: busymount_mount_limit{instance="limit-unknown"}
        values: 0x5
    alert_rule_test:
      - {eval_time: 4m, alertname: BusymountMountStorm}
      - eval_time: 5m
        alertname: BusymountMountStorm
        exp_alerts:
          - exp_labels: {severity: warning, instance: storm}
            exp_annotations:
              summary: A mount namespace is filling up with mounts.
              description: One mount namespace on storm has reached 32.77% of fs.mount-max. At the limit, mounts fail with "No space left on device".
              runbook: docs/runbooks/BusymountMountStorm.md
