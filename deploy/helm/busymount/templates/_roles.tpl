{{- /* Not empty if the viewer and operator roles are made. */ -}}
{{- define "busymount.hasRoles" -}}
{{- $roles := .Values.roles | default dict -}}
{{- if or $roles.enabled $roles.viewers $roles.operators }}true{{ end -}}
{{- end -}}

{{- define "busymount.clusterReads" -}}
# From a pod or a claim to the node that has its volume.
- apiGroups: [""]
  resources: [nodes, persistentvolumeclaims, persistentvolumes, pods]
  verbs: [get, list]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [list]
# Finding the agents.
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list]
# From a holder to its manifest.
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [get]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [get]
- apiGroups: [""]
  resources: [replicationcontrollers]
  verbs: [get]
{{- end -}}

{{- define "busymount.portForward" -}}
# Asking an agent on its reports port.
- apiGroups: [""]
  resources: [pods/portforward]
  verbs: [create, get]
{{- end -}}

{{- define "busymount.releasePod" -}}
# The privileged pod of a release. Either of these two is root on every node.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [create, get]
# Why that pod was not admitted.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
{{- end -}}

{{- /*
Takes the root context, a name, its subjects, its rules for the cluster and those for the agents'
namespace. What belongs to the cluster has the namespace in its name, to tell releases apart.
*/ -}}
{{- define "busymount.role" -}}
{{- $root := index . 0 -}}
{{- $subjects := index . 2 -}}
{{- $name := printf "%s-%s" (include "busymount.fullname" $root) (index . 1) -}}
{{- range $kind, $rules := dict "ClusterRole" (index . 3) "Role" (index . 4) }}
{{- $metadata := dict "name" (printf "%s:%s" $root.Release.Namespace $name) -}}
{{- if eq $kind "Role" }}{{ $metadata = dict "name" $name "namespace" $root.Release.Namespace }}{{ end }}
{{- $_ := set $metadata "labels" (include "busymount.labels" (list $root dict) | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- $rules | nindent 2 }}
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
