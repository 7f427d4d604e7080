{{- $roles := .Values.roles | default dict }}
{{- if include "busymount.hasRoles" . }}
{{- $fullname := include "busymount.fullname" . }}
{{- $reads := include "busymount.clusterReads" . }}
{{- $forward := include "busymount.portForward" . }}
{{- include "busymount.role" (list . "viewer" $roles.viewers $reads $forward) }}
{{- include "busymount.role" (list . "operator" $roles.operators $reads (print $forward "\n" (include "busymount.releasePod" .))) }}
{{- if .Values.openshift.enabled }}
---
# OpenShift admits the privileged pod of a release under this account alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $fullname }}-release
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $fullname }}-release
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: {{ $fullname }}-release, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
