{{- $events := .Values.events | default dict }}
{{- if $events.enabled }}
{{- if not (include "busymount.reportsPort" .) }}
  {{- fail "events.enabled: the Events come from the agents' reports port, so set reports.enabled too" }}
{{- end }}
{{- $name := printf "%s-events" (include "busymount.fullname" . | trunc 56 | trimSuffix "-") }}
{{- /* By another name, so that nothing which selects the agents gets this pod. */}}
{{- $selector := dict
      "app.kubernetes.io/name" (printf "%s-events" (include "busymount.name" . | trunc 56 | trimSuffix "-"))
      "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (deepCopy $selector) (include "busymount.labels" (list . dict) | fromYaml) }}
{{- $account := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace }}
{{- $writes := "- apiGroups: [\"\"]\n  resources: [events]\n  verbs: [create, get, patch]" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
{{- include "busymount.role" (list . "events" (list $account) (print (include "busymount.clusterReads" .) "\n" $writes) (include "busymount.portForward" .)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml (dig "nodeSelector" (dict "kubernetes.io/os" "linux") $events) | nindent 8 }}
      {{- with $events.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: events
          image: {{ include "busymount.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kubectl-busymount, events]
          args:
            - --agent-namespace={{ .Release.Namespace }}
            - --interval={{ dig "intervalSeconds" 30 $events }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml (dig "resources" dict $events) | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            {{- if not .Values.openshift.enabled }}
            runAsUser: 65534
            {{- end }}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
{{- end }}
