# The agent never calls the API server. The account has no token, and is there for policies to name.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
automountServiceAccountToken: false
