{{- /* The Secret that has the web configuration, or nothing. */ -}}
{{- define "busymount.webConfigSecret" -}}
{{- $web := .Values.webConfig | default dict -}}
{{- if and $web.config $web.existingSecret -}}
  {{- fail "webConfig: set config or existingSecret, not both" -}}
{{- else if $web.config -}}
  {{- include "busymount.fullname" . }}-web
{{- else if $web.existingSecret -}}
  {{- $web.existingSecret -}}
{{- else if and $web.tlsSecret (not (include "busymount.namesWebConfig" .)) -}}
  {{- fail "webConfig.tlsSecret only mounts the certificate: name its files in webConfig.config.tls_server_config" -}}
{{- end -}}
{{- end -}}

{{- /* Not empty if the user passes --web.config.file, or its variable. */ -}}
{{- define "busymount.namesWebConfig" -}}
{{- range .Values.extraArgs }}{{ if hasPrefix "--web.config.file" . }}true{{ end }}{{ end -}}
{{- range include "busymount.extraEnv" . | fromYamlArray }}{{ if eq .name "BUSYMOUNT_WEB_CONFIG_FILE" }}true{{ end }}{{ end -}}
{{- end -}}

{{- /* The port for kubelet's probes, or nothing if they can use the metrics port. */ -}}
{{- define "busymount.healthPort" -}}
{{- $port := (.Values.webConfig).healthPort | default 0 | int -}}
{{- if or $port (include "busymount.webConfigSecret" .) (include "busymount.namesWebConfig" .) -}}
  {{- $port = $port | default 10119 -}}
  {{- if has (int $port) (list (int .Values.port) (include "busymount.reportsPort" . | int)) -}}
    {{- fail (printf "webConfig.healthPort: port or reports.port is %d too, so choose another" $port) -}}
  {{- end -}}
  {{- $port -}}
{{- end -}}
{{- end -}}
