{{- define "busymount.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "busymount.fullname" -}}
{{- $name := include "busymount.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- default $joined .Values.fullnameOverride | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "busymount.selectorLabels" -}}
app.kubernetes.io/name: {{ include "busymount.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- /* Takes the root context and more labels. Merged, so that no key appears twice. */ -}}
{{- define "busymount.labels" -}}
{{- $root := index . 0 -}}
{{- $chart := dict
      "app.kubernetes.io/version" $root.Chart.AppVersion
      "app.kubernetes.io/managed-by" $root.Release.Service
      "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") -}}
{{- merge (include "busymount.selectorLabels" $root | fromYaml) (index . 1) $root.Values.commonLabels $chart | toYaml -}}
{{- end -}}

{{- define "busymount.image" -}}
{{- $image := .Values.image -}}
{{- with default $image.registry .Values.global.imageRegistry }}{{ . }}/{{ end -}}
{{- $image.repository -}}
{{- with $image.digest }}@{{ . }}{{ else }}:{{ default .Chart.AppVersion $image.tag }}{{ end -}}
{{- end -}}

{{- /* Not empty if the container may unmount copies. */ -}}
{{- define "busymount.mayRelease" -}}
{{- if or .Values.release.enabled .Values.release.privileged .Values.release.automatic }}true{{ end -}}
{{- end -}}

{{- /* Not empty if it has SYS_ADMIN, which Kubernetes counts as an escalation. */ -}}
{{- define "busymount.hasSysAdmin" -}}
{{- if or (include "busymount.mayRelease" .) .Values.kprobes.enabled }}true{{ end -}}
{{- end -}}

{{- /* One list for the container and for the SCC that admits it. */ -}}
{{- define "busymount.capabilities" -}}
- BPF # load the probes and the memory reader
- PERFMON # attach them, and let them read kernel memory
- SYS_PTRACE # follow /proc/1/root, where the runtimes keep the names of pods and volumes
- DAC_READ_SEARCH # read those files, whoever owns them
{{- if .Values.unlimitedLockedMemory.enabled }}
- SYS_RESOURCE # before Linux 5.11, lift the locked-memory limit for the BPF maps
{{- end }}
{{- if include "busymount.hasSysAdmin" . }}
- SYS_ADMIN # attach kprobes; unmount a copy
{{- end }}
{{- if include "busymount.mayRelease" . }}
- SYS_CHROOT # enter the copy's mount namespace
{{- end }}
{{- end -}}

{{- /* `serviceAccount` is absent after `helm upgrade --reuse-values` from a chart that lacked it. */ -}}
{{- define "busymount.serviceAccount" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{- if not (or $account.name (dig "create" true $account)) -}}
  {{- fail "serviceAccount.name: with create false, name the account that exists" -}}
{{- end -}}
{{- $account.name | default (include "busymount.fullname" .) -}}
{{- end -}}

{{- /* `env` as a list whose values are strings, whichever way it was written. */ -}}
{{- define "busymount.extraEnv" -}}
{{- $variables := list -}}
{{- range $name, $given := .Values.env -}}
  {{- $variable := ternary $given (dict "name" $name "value" $given) (kindIs "map" $given) | default dict | deepCopy -}}
  {{- if kindIs "string" $name }}{{ $_ := set $variable "name" $name }}{{ end -}}
  {{- if or (kindIs "bool" $variable.value) (kindIs "float64" $variable.value) (kindIs "int64" $variable.value) -}}
    {{- $_ := set $variable "value" (toJson $variable.value) -}}
  {{- end -}}
  {{- $variables = append $variables $variable -}}
{{- end -}}
{{- toYaml $variables -}}
{{- end -}}

{{- /* Takes the root context and a version of Kubernetes. Not empty on an OpenShift older than that. */ -}}
{{- define "busymount.isOpenShiftBefore" -}}
{{- $root := index . 0 -}}
{{- if and $root.Values.openshift.enabled (semverCompare (printf "<%s-0" (index . 1)) $root.Capabilities.KubeVersion.Version) }}true{{ end -}}
{{- end -}}

{{- /* Before 1.31, CRI-O's default profile refuses bpf(2) to a container without SYS_ADMIN. */ -}}
{{- define "busymount.seccompProfile" -}}
{{- $isRefused := and (include "busymount.isOpenShiftBefore" (list . "1.31.0")) (not (include "busymount.hasSysAdmin" .)) -}}
{{- if and $isRefused (eq .Values.seccompProfile.type "RuntimeDefault") -}}
type: Unconfined
{{- else -}}
{{- toYaml .Values.seccompProfile -}}
{{- end -}}
{{- end -}}

{{- /* An SCC belongs to the cluster, so its name has to tell namespaces apart. */ -}}
{{- define "busymount.scc" -}}
{{- printf "%s-%s" .Release.Namespace (include "busymount.fullname" .) -}}
{{- end -}}

{{- /* The reports port, or nothing. It gives way to a metrics port of the same number. */ -}}
{{- define "busymount.reportsPort" -}}
{{- $reports := .Values.reports | default dict -}}
{{- if dig "enabled" true $reports -}}
  {{- $port := dig "port" 10117 $reports | int -}}
  {{- ternary (add1 $port) $port (eq $port (int .Values.port)) -}}
{{- end -}}
{{- end -}}
