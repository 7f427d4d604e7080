{{- $options := .Values.prometheus.rule }}
{{- if $options.enabled }}
{{- $groups := list }}
{{- $names := list }}
{{- $changes := $options.alerts | default dict }}
{{- $text := .Files.Get "files/alerts.yaml" }}
{{- if $options.heldByLabel }}
  {{- $text = replace "# held_by:" "held_by:" $text }}
{{- end }}
{{- /* It is absent after `helm upgrade --reuse-values` from a chart that lacked it. */}}
{{- $keepFiring := and (dig "keepFiringFor" true $options) (not (include "busymount.isOpenShiftBefore" (list . "1.27.0"))) }}
{{- range $group := (fromYaml $text).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $names = append $names $rule.alert }}
    {{- $_ := mergeOverwrite $rule.labels $options.alertLabels }}
    {{- with (index $changes $rule.alert | default dict).severity }}
      {{- $_ := set $rule.labels "severity" . }}
    {{- end }}
    {{- with (index $changes $rule.alert | default dict).for }}
      {{- $_ := set $rule "for" . }}
    {{- end }}
    {{- if not $keepFiring }}
      {{- $_ := unset $rule "keep_firing_for" }}
    {{- end }}
    {{- with $options.runbookBaseUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" .) (base $rule.annotations.runbook)) }}
    {{- end }}
    {{- if not (has $rule.alert $options.disabled) }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = append $groups (dict "name" $group.name "rules" $rules) }}
  {{- end }}
{{- end }}
{{- range $key, $given := dict "disabled" $options.disabled "alerts" (keys $changes) }}
  {{- range $given }}
    {{- if not (has . $names) }}
      {{- fail (printf "prometheus.rule.%s: no alert is called %s. There are %s" $key . (join ", " $names)) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ $options.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . $options.additionalLabels) | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
