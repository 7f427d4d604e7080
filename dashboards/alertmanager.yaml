# One page for one cause. It needs Alertmanager 0.22 or later.
#
# Uncomment `held_by` in alerts.yaml, or set the chart's prometheus.rule.heldByLabel. Otherwise a
# node's blocked devices are one page, whoever holds them.
#
# Copy the entry of `routes` and the `inhibit_rules` into your own configuration, and put your
# receivers' names in place of `pager` and `tickets`.
route:
  receiver: tickets
  routes:
    - matchers: ['alertname =~ "Busymount.+"']
      receiver: tickets
      # What no route below takes is about the fleet: its agents, or a workload on any node.
      group_by: [cluster, alertname, holder_workload]
      # In a drain, the volumes fail one after another.
      group_wait: 1m
      group_interval: 5m
      routes:
        - matchers: ['alertname =~ "BusymountFlushBlocked|BusymountUnmountBlocked"']
          receiver: pager
          group_by: [cluster, instance, held_by]
        - matchers: ['alertname =~ "BusymountDeviceLeaked|BusymountFilesystemLeaked"']
          group_by: [cluster, instance, held_by]
        - matchers: ['alertname =~ "BusymountVolumeFault|BusymountMountStorm"']
          group_by: [cluster, instance, alertname, fault]

inhibit_rules:
  # While a workload pages on a node, its leaks there can wait. Holders with no name may be unrelated.
  - source_matchers:
      - alertname =~ "BusymountFlushBlocked|BusymountUnmountBlocked"
      - held_by !~ "|unknown|no process.*"
    target_matchers: ['alertname =~ "BusymountDeviceLeaked|BusymountFilesystemLeaked"']
    equal: [cluster, instance, held_by]
  # A pile of mounts also fills its namespace. The fault's command names the path.
  - source_matchers: ['alertname = "BusymountVolumeFault"', 'fault = "mount_storm"']
    target_matchers: ['alertname = "BusymountMountStorm"']
    equal: [cluster, instance]

# As they stand, these notify nobody.
receivers:
  - name: pager
  - name: tickets
