{{- with (.Values.webConfig).config -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "busymount.webConfigSecret" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list $ dict) | nindent 4 }}
data:
  web-config.yaml: {{ toYaml . | b64enc }}
{{- end }}
