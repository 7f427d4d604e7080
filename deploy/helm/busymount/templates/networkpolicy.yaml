{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "busymount.selectorLabels" . | nindent 6 }}
  # busymount opens no connection, so there is no egress rule.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: metrics
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
