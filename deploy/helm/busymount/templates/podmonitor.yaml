{{- $monitor := .Values.prometheus.podMonitor }}
{{- if $monitor.enabled -}}
{{- $hasTls := or $monitor.tlsConfig ((.Values.webConfig).config).tls_server_config (.Values.webConfig).tlsSecret -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ $monitor.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . $monitor.additionalLabels) | nindent 4 }}
spec:
  {{- if $monitor.namespace }}
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  {{- end }}
  selector:
    matchLabels:
      {{- include "busymount.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      {{- with $monitor.scheme | default ($hasTls | empty | ternary "" "https") }}
      scheme: {{ . }}
      {{- end }}
      {{- range $key := list "scrapeTimeout" "tlsConfig" "basicAuth" "metricRelabelings" }}
      {{- with index $monitor $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      relabelings:
        # The alerts know a node by `instance`, which must not change when the pod does.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: replace
          replacement: busymount
          targetLabel: job
        {{- with $monitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
