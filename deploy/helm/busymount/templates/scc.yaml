{{- if .Values.openshift.enabled -}}
{{- $kinds := include "busymount.volumeKinds" . -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "busymount.scc" . }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "busymount.serviceAccount" . }}
allowHostPID: true
allowHostDirVolumePlugin: {{ contains "hostPath" $kinds }}
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: {{ .Values.release.privileged | default false }}
allowPrivilegeEscalation: {{ include "busymount.hasSysAdmin" . | default false }}
allowedCapabilities:
  {{- include "busymount.capabilities" . | nindent 2 }}
readOnlyRootFilesystem: true
runAsUser:
  type: RunAsAny
seLinuxContext:
  type: RunAsAny
fsGroup:
  type: RunAsAny
supplementalGroups:
  type: RunAsAny
seccompProfiles: ["*"]
volumes: [{{ $kinds }}]
{{- end }}
