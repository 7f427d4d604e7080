{{- /*
Takes an absolute path of the node. Says why a private mount of it could hold volumes, or nothing.
*/ -}}
{{- define "busymount.whyItHoldsVolumes" -}}
{{- $path := regexReplaceAll "^/var/run/" (clean .) "/run/" -}}
{{- $reason := ternary "is the node's root, so the pod would hold every volume" "" (eq $path "/") -}}
{{- /* A directory of one's own may lie in one of $shared, but nowhere in one of $owned. */ -}}
{{- $shared := list "/mnt" "/mnt/disks" "/media" "/run" "/var/mnt" "/var/run" -}}
{{- $owned := list
      "/var/lib/kubelet" "/var/data/kubelet" "/var/lib/k0s" "/var/lib/rancher" "/var/snap/microk8s"
      "/home/kubernetes/containerized_mounter" "/var/lib/nomad" "/opt/nomad"
      "/var/lib/docker" "/var/lib/containerd" "/var/lib/containers"
      "/run/docker" "/run/containerd" "/run/containers" "/run/k3s" -}}
{{- range $home := concat $owned $shared -}}
  {{- $holds := hasPrefix (print $path "/") (print $home "/") -}}
  {{- $inside := and (has $home $owned) (hasPrefix (print $home "/") $path) -}}
  {{- if and (not $reason) (or $holds $inside) -}}
    {{- $relation := ternary "is or lies above" "lies in" $holds -}}
    {{- $reason = printf "%s %s, where volumes are mounted, so the pod could hold them" $relation $home -}}
  {{- end -}}
{{- end -}}
{{- $reason -}}
{{- end -}}

{{- /*
The node's directory for the agent's state, or nothing if it is to have none. `state` is absent
after `helm upgrade --reuse-values` from a chart that lacked it, so its defaults are here too.
*/ -}}
{{- define "busymount.stateHostPath" -}}
{{- $state := .Values.state | default dict -}}
{{- if dig "enabled" true $state -}}
  {{- $given := dig "hostPath" "/var/lib/busymount" $state -}}
  {{- $refusal := "state.hostPath: %q %s. Name a directory for busymount alone, such as /var/lib/busymount" -}}
  {{- if not (isAbs $given) -}}
    {{- fail (printf $refusal $given "is not an absolute path") -}}
  {{- else if has ".." (splitList "/" $given) -}}
    {{- fail (printf $refusal $given "has a `..`") -}}
  {{- end -}}
  {{- with include "busymount.whyItHoldsVolumes" $given -}}
    {{- fail (printf $refusal $given .) -}}
  {{- end -}}
  {{- clean $given -}}
{{- end -}}
{{- end -}}

{{- /* The user's volumes and mounts must not make this pod the holder that it looks for. */ -}}
{{- define "busymount.checkExtraVolumes" -}}
{{- $mounts := .Values.extraVolumeMounts | default list -}}
{{- range .Values.extraContainers -}}
  {{- $mounts = concat $mounts (.volumeMounts | default list) -}}
{{- end -}}
{{- range .Values.extraInitContainers -}}
  {{- /* Any other has ended before the agent starts. */ -}}
  {{- if eq (.restartPolicy | default "") "Always" -}}
    {{- $mounts = concat $mounts (.volumeMounts | default list) -}}
  {{- end -}}
{{- end -}}
{{- range $volume := .Values.extraVolumes -}}
  {{- if has $volume.name (list "socket" "state" "web-config" "web-tls") -}}
    {{- fail (printf "extraVolumes: the chart has a volume called %q, so choose another name" $volume.name) -}}
  {{- end -}}
  {{- range $mount := $mounts -}}
    {{- $isPrivate := eq ($mount.mountPropagation | default "None") "None" -}}
    {{- $isDirectory := and $volume.hostPath (has (($volume.hostPath).type | default "") (list "" "Directory" "DirectoryOrCreate")) -}}
    {{- if and $isDirectory $isPrivate (eq $mount.name $volume.name) -}}
      {{- $path := printf "%s/%s" $volume.hostPath.path ($mount.subPath | default "") | clean -}}
      {{- with include "busymount.whyItHoldsVolumes" $path -}}
        {{- fail (printf "extraVolumes: the hostPath %q %s. Set mountPropagation: HostToContainer on its mount at %s" $path . $mount.mountPath) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* The kinds of the pod's volumes, for the SCC that admits it. */ -}}
{{- define "busymount.volumeKinds" -}}
{{- $kinds := list "emptyDir" -}}
{{- if include "busymount.stateHostPath" . }}{{ $kinds = append $kinds "hostPath" }}{{ end -}}
{{- if or (include "busymount.webConfigSecret" .) (.Values.webConfig).tlsSecret }}{{ $kinds = append $kinds "secret" }}{{ end -}}
{{- range .Values.extraVolumes }}{{ $kinds = concat $kinds (omit . "name" | keys) }}{{ end -}}
{{- uniq $kinds | join ", " -}}
{{- end -}}
