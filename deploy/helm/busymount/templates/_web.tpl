{{- /* The Secret that has the web configuration, or nothing. */ -}}
{{- define "busymount.webConfigSecret" -}}
{{- $web := .Values.webConfig | default dict -}}
{{- $tls := ($web.config).tls_server_config -}}
{{- $isElsewhere := or $web.existingSecret (include "busymount.namesWebConfig" .) (and $web.healthPort (not $web.config)) -}}
{{- if gt (list $web.config $web.existingSecret (include "busymount.namesWebConfig" .) | compact | len) 1 -}}
  {{- fail "webConfig: give the file by one of config, existingSecret and --web.config.file, not several" -}}
{{- else if and $web.tlsSecret (not (or $tls $isElsewhere)) -}}
  {{- fail "webConfig.tlsSecret only mounts the certificate: name its files in webConfig.config.tls_server_config" -}}
{{- else if and (contains "/etc/busymount/tls/" (toJson $tls)) (not (or $web.tlsSecret .Values.extraVolumeMounts)) -}}
  {{- fail "webConfig.config names files in /etc/busymount/tls: name their Secret in webConfig.tlsSecret" -}}
{{- else if $web.config -}}
  {{- include "busymount.fullname" . }}-web
{{- else if $web.existingSecret -}}
  {{- $web.existingSecret -}}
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
