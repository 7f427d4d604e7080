# Prometheus alerting rules for busymount. They need Prometheus 2.42 or later.
#
# An alert's labels are its identity, so they hold only the node (`instance`) and the device or
# filesystem. Holders come and go while it stays stuck; the annotations look them up instead.
# `held_by` is fixed when an alert begins. The two alerts about devices have it commented out, so
# that an upgrade changes no label: uncomment it if you use alertmanager.yaml.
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
      - alert: BusymountUnmountBlocked
        expr: |
          group by (cluster, instance, filesystem, fstype) (busymount_filesystem_blocked)
          or (
            group by (cluster, instance, filesystem, fstype) (last_over_time(busymount_filesystem_blocked[4m]))
            and on (instance, filesystem, fstype) ALERTS{alertname="BusymountUnmountBlocked"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 5m
        # Without this, a series that is missing from one scrape would resolve the alert and page again.
        keep_firing_for: 2m
        labels:
          severity: critical
          # For alertmanager.yaml to group by. Of the holders, it is the workload that holds most
          # volumes on the node, or the first of those by name. It must never be empty.
          # An alert keeps the value that it began with, since another would make it a new alert.
          held_by: &held_by >-
            {{- $node := printf "instance=%q" $labels.instance -}}
            {{- with $labels.cluster }}{{ $node = printf "%s,cluster=%q" $node . }}{{ end -}}
            {{- $subject := printf "%s,device=%q,filesystem=%q" $node $labels.device $labels.filesystem -}}
            {{- with printf "ALERTS{alertname=~'Busymount.+',held_by!='',%s}" $subject | query -}}
            {{- first . | label "held_by" -}}
            {{- else -}}
            {{- $stuck := "__name__=~'busymount_device_holder_info|busymount_filesystem_holder_info'" -}}
            {{- $at_risk := "__name__=~'busymount_workload_devices_at_risk|busymount_workload_filesystems_at_risk'" -}}
            {{- $volumes := printf "group by (holder_workload, device, filesystem) ({%[1]s,%[3]s}) or sum by (holder_workload) ({%[2]s,%[3]s})" $stuck $at_risk $node -}}
            {{- $holders := printf "(sum by (holder_workload) (%s) and on (holder_workload) {%s,%s,holder_workload!=''})" $volumes $stuck $subject -}}
            {{- with printf "%[1]s == scalar(max(%[1]s))" $holders | query -}}
            {{- sortByLabel "holder_workload" . | first | label "holder_workload" -}}
            {{- else }}{{ with printf "{%s,%s}" $stuck $subject | query -}}
            no process{{ with sortByLabel "cause" . | first | label "cause" }} ({{ . }}){{ end }}
            {{- else }}unknown{{ end }}{{ end }}{{ end -}}
        annotations:
          summary: A volume cannot be unmounted, because something is in the way.
          description: >-
            Unmounting the {{ $labels.fstype }} filesystem {{ $labels.filesystem }} on {{ $labels.instance }} fails with "target is busy".
            Its pod cannot end, and a drain cannot finish, until the holder lets go.
          holders: &holders >-
            {{- $node := printf "cluster=%q,instance=%q" $labels.cluster $labels.instance -}}
            {{- $series := printf "busymount_device_holder_info{%s,device=%q}" $node $labels.device -}}
            {{- with $labels.filesystem }}{{ $series = printf "busymount_filesystem_holder_info{%s,filesystem=%q}" $node . }}{{ end -}}
            {{- $series = printf "%[1]s or (last_over_time(%[1]s[4m]) unless on (cluster, instance) busymount_up == 1)" $series -}}
            {{- $holders := printf "group by (holder_namespace, holder_pod, holder_workload, cause) (%s)" $series | query -}}
            {{- range $i, $holder := $holders | sortByLabel "cause" | sortByLabel "holder_pod" | sortByLabel "holder_workload" -}}
            {{- if lt $i 5 }}{{ if $i }}, {{ end }}{{ with $holder.Labels -}}
            {{- if .holder_pod }}pod {{ .holder_namespace }}/{{ .holder_pod }}{{ else }}{{ or .holder_workload "no process" }}{{ end }}{{ with .cause }} ({{ . }}){{ end }}
            {{- end }}{{ end -}}
            {{- else }}unknown{{ end -}}
            {{- if gt (len $holders) 5 }}, … ({{ len $holders }} in all){{ end -}}
          volume: &volume >-
            {{- $node := printf "cluster=%q,instance=%q" $labels.cluster $labels.instance -}}
            {{- $series := printf "busymount_device_volume_info{%s,device=%q}" $node $labels.device -}}
            {{- with $labels.filesystem }}{{ $series = printf "busymount_filesystem_volume_info{%s,filesystem=%q}" $node . }}{{ end -}}
            {{- with or (query $series) (printf "last_over_time(%s[4m])" $series | query) }}{{ with (first .).Labels -}}
            {{- or .persistentvolume .volume_handle .wwid "unknown" }}{{ with .driver }} ({{ . }}){{ end -}}
            {{- end }}{{ else }}unknown{{ end -}}
          waiting: >-
            {{- $series := printf "busymount_filesystem_waiter_info{cluster=%q,instance=%q,filesystem=%q}" $labels.cluster $labels.instance $labels.filesystem -}}
            {{- $waiters := printf "group by (waiting_namespace, waiting_pod, waiting_uid) (%[1]s or (last_over_time(%[1]s[4m]) unless on (cluster, instance) busymount_up == 1))" $series | query -}}
            {{- range $i, $waiter := $waiters | sortByLabel "waiting_uid" -}}
            {{- if lt $i 5 }}{{ if $i }}, {{ end }}{{ with $waiter.Labels -}}
            {{- if .waiting_pod }}pod {{ .waiting_namespace }}/{{ .waiting_pod }}{{ else }}pod or allocation {{ .waiting_uid }}{{ end -}}
            {{- end }}{{ end -}}
            {{- else }}unknown{{ end -}}
            {{- if gt (len $waiters) 5 }}, … ({{ len $waiters }} in all){{ end -}}
          # People paste this into a root shell, so a name that would need quoting is replaced by dm-N.
          command: &command >-
            {{- $node := printf "cluster=%q,instance=%q" $labels.cluster $labels.instance -}}
            {{- $series := printf "busymount_device_stuck_since_timestamp_seconds{%s,device=%q}" $node $labels.device -}}
            {{- with $labels.filesystem }}{{ $series = printf "busymount_filesystem_stuck_since_timestamp_seconds{%s,filesystem=%q}" $node . }}{{ end -}}
            {{- with $labels.fault }}{{ $series = printf "busymount_fault{%s,fault=%q,device=%q,filesystem=%q}" $node . $labels.device $labels.filesystem }}{{ end -}}
            {{- with or (query $series) (printf "last_over_time(%s[4m])" $series | query) }}{{ with (first .).Labels -}}
            {{- if .pod }}kubectl exec -n {{ .namespace }} {{ .pod }} -c busymount --{{ else }}sudo{{ end }} busymount
            {{ if eq .fault "mount_storm" }}check --all
            {{- else if match "^[A-Za-z0-9][A-Za-z0-9_.:+-]*$" .device }}why {{ .device }}
            {{- else }}why {{ or .sysfs_name .filesystem }}{{ end -}}
            {{- end }}{{ end -}}
          runbook: docs/runbooks/BusymountUnmountBlocked.md

      - alert: BusymountFlushBlocked
        # A device with a parent_info series is covered by the alert of another stuck device.
        expr: |
          group by (cluster, instance, device) (busymount_device_blocked)
          unless on (cluster, instance, device) busymount_device_parent_info
          or (
            group by (cluster, instance, device) (last_over_time(busymount_device_blocked[4m]))
            and on (instance, device) ALERTS{alertname="BusymountFlushBlocked"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: critical
          # held_by: *held_by
        annotations:
          summary: A block device cannot be removed, because something still holds it.
          description: >-
            Removing {{ $labels.device }} on {{ $labels.instance }} failed, and it is still held.
            Its volume cannot be detached from this node until the holder lets go.
          holders: *holders
          volume: *volume
          command: *command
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
          # held_by: *held_by
        annotations:
          summary: A filesystem that the node has unmounted is still mounted somewhere.
          description: >-
            {{ $labels.instance }} has no mount of {{ $labels.device }} left, but its filesystem lives on.
            The next flush will fail, and attaching the volume to another node risks its data.
          holders: *holders
          volume: *volume
          command: *command
          runbook: docs/runbooks/BusymountDeviceLeaked.md

      - alert: BusymountFilesystemLeaked
        expr: |
          group by (cluster, instance, filesystem, fstype) (busymount_filesystem_leaked)
          unless on (cluster, instance, filesystem) busymount_filesystem_blocked
          or (
            group by (cluster, instance, filesystem, fstype) (last_over_time(busymount_filesystem_leaked[4m]))
            and on (instance, filesystem, fstype) ALERTS{alertname="BusymountFilesystemLeaked"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 10m
        keep_firing_for: 2m
        labels:
          severity: warning
          held_by: *held_by
        annotations:
          summary: A volume with no block device is mounted only where the node cannot unmount it.
          description: >-
            {{ $labels.instance }} has no mount of the {{ $labels.fstype }} filesystem {{ $labels.filesystem }},
            but a container has a copy of it, or a plugin's mount never reached the node.
          holders: *holders
          volume: *volume
          command: *command
          runbook: docs/runbooks/BusymountFilesystemLeaked.md

      - alert: BusymountVolumeFault
        expr: |
          group by (cluster, instance, fault, device, filesystem, fstype) (busymount_fault)
          or (
            group by (cluster, instance, fault, device, filesystem, fstype) (last_over_time(busymount_fault[4m]))
            and on (instance, fault, device, filesystem, fstype) ALERTS{alertname="BusymountVolumeFault"}
            unless on (cluster, instance) busymount_up == 1
          )
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: A volume, a multipath map or a mount point is broken.
          description: >-
            {{ if $labels.device }}{{ $labels.device }}
            {{- else if $labels.filesystem }}The {{ $labels.fstype }} filesystem {{ $labels.filesystem }}
            {{- else }}A mount point{{ end }} on {{ $labels.instance }}
            {{ if eq $labels.fault "no_paths" }}has no usable path
            {{- else if eq $labels.fault "suspended" }}is suspended
            {{- else if eq $labels.fault "detached" }}has lost its disk
            {{- else if eq $labels.fault "shut_down" }}has shut down
            {{- else if eq $labels.fault "disconnected" }}has lost its FUSE daemon
            {{- else if eq $labels.fault "unresponsive" }}gets no answer from its server or daemon
            {{- else if eq $labels.fault "stale" }}is no longer known to its NFS server
            {{- else if eq $labels.fault "duplicate_uuid" }}cannot be mounted, because a live filesystem has its UUID
            {{- else if eq $labels.fault "mount_storm" }}has 1,000 or more mounts stacked on one path
            {{- else }}has the fault {{ $labels.fault }}{{ end }}.
          volume: *volume
          command: *command
          runbook: docs/runbooks/BusymountVolumeFault.md

      - alert: BusymountWorkloadPutsVolumesAtRisk
        # Without a label of its own, `or` would drop the filesystems of a workload that has devices.
        expr: |
          sum by (cluster, holder_workload) (
            busymount_workload_devices_at_risk
            or label_replace(busymount_workload_filesystems_at_risk, "kind", "filesystem", "", "")
          ) > 0
          or (
            sum by (cluster, holder_workload) (
              (
                last_over_time(busymount_workload_devices_at_risk[4m])
                or label_replace(last_over_time(busymount_workload_filesystems_at_risk[4m]), "kind", "filesystem", "", "")
              )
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
            {{- $series := printf "{__name__=~'busymount_workload_devices_at_risk|busymount_workload_filesystems_at_risk',cluster=%q,holder_workload=%q}" $labels.cluster $labels.holder_workload -}}
            {{- $nodes := printf "group by (instance) (%[1]s > 0 or (last_over_time(%[1]s[4m]) > 0 unless on (cluster, instance) busymount_up == 1))" $series | query -}}
            {{- range $i, $node := $nodes | sortByLabel "instance" }}{{ if lt $i 5 }}{{ if $i }}, {{ end }}{{ $node.Labels.instance }}{{ end }}{{ end -}}
            {{- if gt (len $nodes) 5 }}, … ({{ len $nodes }} in all){{ end -}}
          fix: >-
            {{- $series := printf "busymount_workload_fix_info{cluster=%q,holder_workload=%q}" $labels.cluster $labels.holder_workload -}}
            {{- $mounts := printf "group by (holder_container, host_path) (%[1]s or (last_over_time(%[1]s[4m]) unless on (cluster, instance) busymount_up == 1))" $series | query -}}
            {{- range $i, $mount := $mounts | sortByLabel "host_path" | sortByLabel "holder_container" -}}
            {{- if lt $i 5 }}{{ if $i }}, {{ end }}{{ with $mount.Labels -}}
            {{- with .holder_container }}container {{ . }}: {{ end -}}
            {{- if eq .host_path "root" }}the mount of /
            {{- else if eq .host_path "above_kubelet" }}a mount above kubelet's directory
            {{- else if eq .host_path "kubelet" }}the mount of kubelet's directory
            {{- else if eq .host_path "below_kubelet" }}a mount below kubelet's directory
            {{- else }}the mount that `busymount check --all` names{{ end -}}
            {{- end }}{{ end -}}
            {{- else }}unknown{{ end -}}
            {{- if gt (len $mounts) 5 }}, … ({{ len $mounts }} in all){{ end -}}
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
        # A probe that the platform does not allow is no fault. Nor is dm_remove: it needs
        # CAP_SYS_ADMIN, which no shipped manifest grants by default.
        expr: |
          group by (cluster, instance) (
            (busymount_probe_attached{probe!="dm_remove"} == 0 unless on (cluster, instance, probe) busymount_probe_unavailable)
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
            {{ with printf "group by (probe) (busymount_probe_attached{cluster=%q,instance=%q,probe!='dm_remove'} == 0 unless on (cluster, instance, probe) busymount_probe_unavailable)" $labels.cluster $labels.instance | query -}}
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
