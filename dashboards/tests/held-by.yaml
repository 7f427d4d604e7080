rule_files: [../alerts.yaml]
tests:
  - name: volumes that share holders share the one that holds most, and other holders stay apart
    interval: 1m
    input_series:
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:71"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="early"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="logs"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="tuned"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:72"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:72",cause="private_copy",holder_workload="logs"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:72",cause="private_copy",holder_workload="tuned"}
        values: 1x20
      - series: busymount_filesystem_leaked{instance="node-1",filesystem="0:61",fstype="nfs4"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:61",fstype="nfs4",holder_workload="tuned"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:61",fstype="nfs4",holder_workload="logs"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:52",fstype="tmpfs"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:52",fstype="tmpfs",holder_workload="av-scan.service"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:73"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:73",cause="in_kernel"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:74"}
        values: 1x20
    promql_expr_test:
      - expr: count by (held_by) (ALERTS{alertstate="firing",severity!="info"})
        eval_time: 10m
        exp_samples:
          - {labels: '{held_by="logs"}', value: 3}
          - {labels: '{held_by="av-scan.service"}', value: 1}
          - {labels: '{held_by="no process (in_kernel)"}', value: 1}
          - {labels: '{held_by="unknown"}', value: 1}

  - name: the first volume of a drain goes by what is still at risk, and by devices
    interval: 1m
    input_series:
      - series: busymount_device_holder_info{instance="node-1",device="mpatha",holder_workload="tuned"}
        values: 1x20
      - series: busymount_workload_filesystems_at_risk{instance="node-1",holder_workload="early"}
        values: 10x20
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:71"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="early"}
        values: 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="tuned"}
        values: 1x20
      - series: busymount_workload_devices_at_risk{instance="node-1",holder_workload="tuned"}
        values: 10x20
    promql_expr_test:
      - expr: count by (held_by) (ALERTS{alertstate="firing",severity!="info"})
        eval_time: 5m
        exp_samples:
          - {labels: '{held_by="tuned"}', value: 1}

  - name: a change of holder, or of agent, makes no new alert
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1"}
        values: 1x7 stale _x2 1x10
      - series: busymount_filesystem_blocked{instance="node-1",filesystem="0:71"}
        values: 1x7 stale _x2 1x10
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="first"}
        values: 1x2 stale
      - series: busymount_filesystem_holder_info{instance="node-1",filesystem="0:71",cause="private_copy",holder_workload="second"}
        values: _x3 1x4 stale _x2 1x10
    promql_expr_test:
      - expr: sum by (held_by, alertstate) (count_over_time(ALERTS[1h]))
        eval_time: 20m
        exp_samples:
          - {labels: '{held_by="first",alertstate="pending"}', value: 5}
          - {labels: '{held_by="first",alertstate="firing"}', value: 16}

  - name: the next incident, and one in another cluster, have their own holders
    interval: 1m
    input_series:
      - series: busymount_up{instance="node-1",cluster="east"}
        values: 1x20
      - series: busymount_filesystem_blocked{instance="node-1",cluster="east",filesystem="0:71"}
        values: 1x6 stale _x4 1x10
      - series: busymount_filesystem_holder_info{instance="node-1",cluster="east",filesystem="0:71",cause="private_copy",holder_workload="first"}
        values: 1x6 stale
      - series: busymount_filesystem_holder_info{instance="node-1",cluster="east",filesystem="0:71",cause="private_copy",holder_workload="second"}
        values: _x12 1x10
      - series: busymount_filesystem_blocked{instance="node-1",cluster="west",filesystem="0:71"}
        values: _x3 1x20
      - series: busymount_filesystem_holder_info{instance="node-1",cluster="west",filesystem="0:71",cause="private_copy",holder_workload="third"}
        values: _x3 1x20
    promql_expr_test:
      - expr: count by (held_by) (ALERTS{alertstate="firing",severity!="info"})
        eval_time: 20m
        exp_samples:
          - {labels: '{held_by="second"}', value: 1}
          - {labels: '{held_by="third"}', value: 1}
