{{- $monitor := .Values.prometheus.podMonitor }}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . $monitor.additionalLabels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "busymount.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with $monitor.interval }}
      interval: {{ . }}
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
