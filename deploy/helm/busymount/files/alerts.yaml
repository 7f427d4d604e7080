# Prometheus alerting rules for busymount. They need Prometheus 2.42 or later.
#
# An alert's labels are its identity, so they hold only the node (`instance`) and the device.
# Holders come and go while a device stays stuck; the annotations look them up instead.
# `cluster` is kept for those who evaluate several clusters in one place, and may be absent.
#
# An agent's series go stale as soon as it stops. So that replacing it resolves nothing and resets
# no `for`, the part of a rule after `or` holds an alert that is pending or firing while its node
# has no agent up. The hold ends 4m after the last sample: that is less than any `for`, so one
# sample from a node that is then deleted pages nobody. ALERTS is matched without `cluster`, which
# may be a label that was added to the rule and that the series lack.
groups:
  - name: busymount.devices
    rules:
      - alert: BusymountFlushBlocked
        # A device with a parent_info series is spoken for by another stuck device.
        expr: |
          group by (cluster, instance, device) (busymount_device_blocked)
          unless on (cluster, instance, device) busymount_device_parent_info
          or (
            group by (cluster, instance, device) (last_over_time(busymount_device_blocked[4m]))
            and on (instance, device) ALERTS{alertname="BusymountFlushBlocked"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 5m
        # Without this, a series that is missing from one scrape would resolve the alert and page again.
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: A block device cannot be removed, because something still holds it.
          description: >-
            Removing {{ $labels.device }} on {{ $labels.instance }} failed, and it is still held.
            Its volume cannot be detached from this node until the holder lets go.
          holders: &holders >-
            {{- $device := printf "{cluster=%q,instance=%q,device=%q}" $labels.cluster $labels.instance $labels.device -}}
            {{- $series := printf "busymount_device_holder_info%[1]s or (last_over_time(busymount_device_holder_info%[1]s[4m]) unless on (cluster, instance) busymount_up == 1)" $device -}}
            {{- $holders := printf "group by (holder_namespace, holder_pod, holder_workload, cause) (%s)" $series | query -}}
            {{- range $i, $holder := $holders | sortByLabel "cause" | sortByLabel "holder_pod" | sortByLabel "holder_workload" -}}
            {{- if lt $i 5 }}{{ if $i }}, {{ end }}{{ with $holder.Labels -}}
            {{- if .holder_pod }}pod {{ .holder_namespace }}/{{ .holder_pod }}{{ else }}{{ or .holder_workload "no process" }}{{ end }} ({{ .cause }})
            {{- end }}{{ end -}}
            {{- else }}unknown{{ end -}}
            {{- if gt (len $holders) 5 }}, … ({{ len $holders }} in all){{ end -}}
          volume: &volume >-
            {{- $device := printf "{cluster=%q,instance=%q,device=%q}" $labels.cluster $labels.instance $labels.device -}}
            {{- $series := print "busymount_device_volume_info" $device -}}
            {{- with or (query $series) (printf "last_over_time(%s[4m])" $series | query) }}{{ with (first .).Labels -}}
            {{- or .persistentvolume .volume_handle .wwid "unknown" }}{{ with .driver }} ({{ . }}){{ end -}}
            {{- end }}{{ else }}unknown{{ end -}}
          # People paste this into a root shell, so a name that would need quoting gives way to dm-N.
          command: &command >-
            {{- $device := printf "{cluster=%q,instance=%q,device=%q}" $labels.cluster $labels.instance $labels.device -}}
            {{- $series := print "busymount_device_stuck_since_timestamp_seconds" $device -}}
            {{- with or (query $series) (printf "last_over_time(%s[4m])" $series | query) }}{{ with (first .).Labels -}}
            {{- if .pod }}kubectl exec -n {{ .namespace }} {{ .pod }} -c busymount --{{ else }}sudo{{ end }} busymount why
            {{ if match "^[A-Za-z0-9][A-Za-z0-9_.:+-]*$" .device }}{{ .device }}{{ else }}{{ .sysfs_name }}{{ end -}}
            {{- end }}{{ end -}}
          runbook: docs/runbooks/BusymountFlushBlocked.md

      - alert: BusymountDeviceLeaked
        expr: |
          group by (cluster, instance, device) (busymount_device_leaked)
          unless on (cluster, instance, device) busymount_device_blocked
          unless on (cluster, instance, device) busymount_device_parent_info
          or (
            group by (cluster, instance, device) (last_over_time(busymount_device_leaked[4m]))
            and on (instance, device) ALERTS{alertname="BusymountDeviceLeaked"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 10m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: A filesystem that the node has unmounted is still mounted somewhere.
          description: >-
            {{ $labels.instance }} has no mount of {{ $labels.device }} left, but its filesystem lives on.
            The next flush will fail, and attaching the volume to another node risks its data.
          holders: *holders
          volume: *volume
          command: *command
          runbook: docs/runbooks/BusymountDeviceLeaked.md

      - alert: BusymountWorkloadPutsVolumesAtRisk
        expr: |
          sum by (cluster, holder_workload) (busymount_workload_devices_at_risk) > 0
          or (
            sum by (cluster, holder_workload) (
              last_over_time(busymount_workload_devices_at_risk[4m])
              unless on (cluster, instance) busymount_up == 1
            ) > 0
            and on (holder_workload) ALERTS{alertname="BusymountWorkloadPutsVolumesAtRisk"}
          )
        for: 15m
        keep_firing_for: 15m
        labels:
          severity: info
        annotations:
          summary: A workload has copies of volumes that the node's unmount will not reach.
          description: >-
            {{ $labels.holder_workload }} can block a drain. Volumes at risk: {{ $value }}.
            Fix its mount propagation; a restart alone makes it copy every volume again.
          nodes: >-
            {{- $series := printf "busymount_workload_devices_at_risk{cluster=%q,holder_workload=%q}" $labels.cluster $labels.holder_workload -}}
            {{- $nodes := printf "group by (instance) (%[1]s > 0 or (last_over_time(%[1]s[4m]) > 0 unless on (cluster, instance) busymount_up == 1))" $series | query -}}
            {{- range $i, $node := $nodes | sortByLabel "instance" }}{{ if lt $i 5 }}{{ if $i }}, {{ end }}{{ $node.Labels.instance }}{{ end }}{{ end -}}
            {{- if gt (len $nodes) 5 }}, … ({{ len $nodes }} in all){{ end -}}
          runbook: docs/runbooks/BusymountWorkloadPutsVolumesAtRisk.md

      - alert: BusymountMountStorm
        # At a quarter, a count that doubles is two steps from the limit.
        expr: |
          max by (cluster, instance) (busymount_largest_namespace_mounts / (busymount_mount_limit > 0)) > 0.25
          or (
            max by (cluster, instance) (
              last_over_time(busymount_largest_namespace_mounts[4m]) / (last_over_time(busymount_mount_limit[4m]) > 0)
            )
            and on (instance) ALERTS{alertname="BusymountMountStorm"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A mount namespace is filling up with mounts.
          description: >-
            One mount namespace on {{ $labels.instance }} has reached {{ $value | humanizePercentage }} of fs.mount-max.
            At the limit, mounts fail with "No space left on device".
          runbook: docs/runbooks/BusymountMountStorm.md

  - name: busymount.agent
    rules:
      - alert: BusymountAgentDown
        # In turn: it runs but cannot trace; it does not answer; its series have gone from a
        # target that remains, which is all that a stopped textfile sidecar shows.
        expr: |
          group by (cluster, instance) (
            busymount_up == 0
            or up{job=~".*busymount.*"} == 0
            or (
              (max_over_time(busymount_up[6h]) unless on (cluster, instance) busymount_up)
              and on (cluster, job, instance) up
            )
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: busymount is not watching a node.
          description: busymount on {{ $labels.instance }} is not running or cannot trace, so stuck devices there raise no alert.
          runbook: docs/runbooks/BusymountAgentDown.md

      - alert: BusymountAgentStale
        # An idle node gets a census within 15 minutes. The textfile is written every 15 seconds.
        expr: |
          group by (cluster, instance) (
            time() - busymount_last_census_timestamp_seconds > 20 * 60
            or time() - node_textfile_mtime_seconds{file=~"(.*/)?busymount.prom"} > 2 * 60
          )
          unless on (cluster, instance) busymount_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: busymount's metrics are out of date.
          description: busymount on {{ $labels.instance }} has stopped taking its census or writing its textfile, so its metrics show the past.
          runbook: docs/runbooks/BusymountAgentStale.md

      - alert: BusymountAgentDegraded
        # dm_remove needs CAP_SYS_ADMIN, which no shipped manifest grants by default.
        expr: |
          group by (cluster, instance) (
            busymount_probe_attached{probe!="dm_remove"} == 0
            or busymount_census_complete == 0
          )
          unless on (cluster, instance) busymount_up == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: busymount sees only part of what happens on a node.
          description: >-
            busymount on {{ $labels.instance }}
            {{ with printf "group by (probe) (busymount_probe_attached{cluster=%q,instance=%q,probe!='dm_remove'} == 0)" $labels.cluster $labels.instance | query -}}
            runs without these probes: {{ range $i, $probe := sortByLabel "probe" . }}{{ if $i }}, {{ end }}{{ $probe.Labels.probe }}{{ end }}.
            {{- else }}cannot complete its census.{{ end }}
          runbook: docs/runbooks/BusymountAgentDegraded.md

      - alert: BusymountEventsLost
        # One burst heals by itself, with a fresh census. Only a loss that goes on is worth a look.
        expr: sum by (cluster, instance) (rate(busymount_events_lost_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: busymount keeps losing kernel events.
          description: busymount on {{ $labels.instance }} loses {{ $value | humanize }} events a second, so its reports may lack history.
          runbook: docs/runbooks/BusymountEventsLost.md
