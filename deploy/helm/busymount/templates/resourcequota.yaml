{{- /* GKE admits a pod of a system priority class only where a quota covers it, as in kube-system. */ -}}
{{- $isGke := contains "-gke." .Capabilities.KubeVersion.Version -}}
{{- $isWanted := or $isGke (dig "enabled" false (.Values.resourceQuota | default dict)) -}}
{{- $isSystem := hasPrefix "system-" (.Values.priorityClassName | default "") -}}
{{- if and $isWanted $isSystem (ne .Release.Namespace "kube-system") -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
