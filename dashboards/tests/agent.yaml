rule_files: [../alerts.yaml]
tests:
  - name: a healthy, idle agent without dm_remove raises nothing, though its pod is replaced
    interval: 1m
    input_series:
      - series: up{job="busymount",instance="node-1"}
        values: 1x19 0x2 1x17
      - series: busymount_up{job="busymount",instance="node-1",pod="busymount-old"}
        values: 1x19 stale
      - series: busymount_up{job="busymount",instance="node-1",pod="busymount-new"}
        values: _x23 1x17
      - series: busymount_last_census_timestamp_seconds{instance="node-1"}
        values: 0x9 600x9 1200x9 1800x10
      - series: busymount_probe_attached{instance="node-1",probe="do_umount"}
        values: 1x40
      - series: busymount_probe_attached{instance="node-1",probe="dm_remove"}
        values: 0x40
      - series: busymount_census_complete{instance="node-1"}
        values: 0x9 1x30
      - series: busymount_events_lost_total{instance="node-1"}
        values: 0x9 500x30
      - series: node_textfile_mtime_seconds{instance="node-1",file="/run/prometheus/apt.prom"}
        values: 0x40
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m}

  - name: a node that left the fleet, or never had an agent, raises nothing
    interval: 1m
    input_series:
      - series: up{job="busymount",instance="gone"}
        values: 1x3 stale
      - series: busymount_up{job="busymount",instance="gone"}
        values: 1x3 stale
      - series: up{job="node",instance="never"}
        values: 0x30
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[30m])', eval_time: 30m}

  - name: each way of being down is one alert
    interval: 1m
    input_series:
      - series: busymount_up{job="node",instance="unsupported"}
        values: 0x40
      - series: busymount_probe_attached{job="node",instance="unsupported",probe="do_umount"}
        values: 0x40
      - series: busymount_last_census_timestamp_seconds{job="node",instance="unsupported"}
        values: 0x40
      - series: up{job="monitoring/busymount",instance="never-answered"}
        values: 0x40
      - series: up{job="node",instance="textfile-removed"}
        values: 1x40
      - series: busymount_up{job="node",instance="textfile-removed"}
        values: 1x3 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: BusymountAgentDown}
      - eval_time: 14m
        alertname: BusymountAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: unsupported}
            exp_annotations:
              summary: busymount is not watching a node.
              description: busymount on unsupported is not running or cannot trace, so stuck devices there raise no alert.
              runbook: docs/runbooks/BusymountAgentDown.md
          - exp_labels: {severity: warning, instance: never-answered}
            exp_annotations:
              summary: busymount is not watching a node.
              description: busymount on never-answered is not running or cannot trace, so stuck devices there raise no alert.
              runbook: docs/runbooks/BusymountAgentDown.md
          - exp_labels: {severity: warning, instance: textfile-removed}
            exp_annotations:
              summary: busymount is not watching a node.
              description: busymount on textfile-removed is not running or cannot trace, so stuck devices there raise no alert.
              runbook: docs/runbooks/BusymountAgentDown.md
    promql_expr_test:
      - {expr: 'ALERTS{alertname!="BusymountAgentDown"}', eval_time: 40m}

  - name: a killed agent's textfile is stale sooner than a stalled census
    interval: 1m
    input_series:
      - series: busymount_last_census_timestamp_seconds{instance="stalled"}
        values: 0x30
      - series: node_textfile_mtime_seconds{instance="killed",file="/run/prometheus/busymount.prom"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 7m, alertname: BusymountAgentStale}
      - eval_time: 8m
        alertname: BusymountAgentStale
        exp_alerts:
          - &killed
            exp_labels: {severity: warning, instance: killed}
            exp_annotations:
              summary: busymount's metrics are out of date.
              description: busymount on killed has stopped taking its census or writing its textfile, so its metrics show the past.
              runbook: docs/runbooks/BusymountAgentStale.md
      - eval_time: 26m
        alertname: BusymountAgentStale
        exp_alerts:
          - *killed
          - exp_labels: {severity: warning, instance: stalled}
            exp_annotations:
              summary: busymount's metrics are out of date.
              description: busymount on stalled has stopped taking its census or writing its textfile, so its metrics show the past.
              runbook: docs/runbooks/BusymountAgentStale.md

  - name: missing probes are named, and so is an incomplete census
    interval: 1m
    input_series:
      - series: busymount_probe_attached{instance="node-1",probe="do_umount",symbol="path_umount"}
        values: 0x30
      - series: busymount_probe_attached{instance="node-1",probe="do_umount",symbol="security_sb_umount"}
        values: 0x30
      - series: busymount_probe_attached{instance="node-1",probe="copy_mnt_ns"}
        values: 0x30
      - series: busymount_probe_attached{instance="node-1",probe="dm_remove"}
        values: 0x30
      - series: busymount_census_complete{instance="node-2"}
        values: 0x30
      # A platform's limit is not named, and alone it raises nothing.
      - series: busymount_probe_attached{instance="node-1",probe="open"}
        values: 0x30
      - series: busymount_probe_unavailable{instance="node-1",probe="open"}
        values: 1x30
      - series: busymount_probe_attached{instance="polling",probe="do_umount",symbol="path_umount"}
        values: 0x30
      - series: busymount_probe_unavailable{instance="polling",probe="do_umount"}
        values: 1x30
    alert_rule_test:
      - {eval_time: 29m, alertname: BusymountAgentDegraded}
      - eval_time: 30m
        alertname: BusymountAgentDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1}
            exp_annotations:
              summary: busymount sees only part of what happens on a node.
              description: "busymount on node-1 runs without these probes: copy_mnt_ns, do_umount."
              runbook: docs/runbooks/BusymountAgentDegraded.md
          - exp_labels: {severity: warning, instance: node-2}
            exp_annotations:
              summary: busymount sees only part of what happens on a node.
              description: busymount on node-2 cannot complete its census.
              runbook: docs/runbooks/BusymountAgentDegraded.md

  - name: a loss of events that goes on warns
    interval: 1m
    input_series:
      - series: busymount_events_lost_total{instance="node-1"}
        values: 0+600x20
    alert_rule_test:
      - {eval_time: 15m, alertname: BusymountEventsLost}
      - eval_time: 16m
        alertname: BusymountEventsLost
        exp_alerts:
          - exp_labels: {severity: warning, instance: node-1}
            exp_annotations:
              summary: busymount keeps losing kernel events.
              description: busymount on node-1 loses 10 events a second, so its reports may lack history.
              runbook: docs/runbooks/BusymountEventsLost.md
