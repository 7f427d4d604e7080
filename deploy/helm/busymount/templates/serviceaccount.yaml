{{- $account := .Values.serviceAccount | default dict }}
{{- if dig "create" true $account -}}
# The agent never calls the API server. The account has no token, and is there for policies to name.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "busymount.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
