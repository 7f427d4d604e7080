{{- $appArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if not $appArmorField }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/busymount" "unconfined" }}
{{- end }}
{{- if .Values.openshift.enabled }}
{{- $_ := set $annotations "openshift.io/required-scc" (include "busymount.scc" .) }}
{{- if include "busymount.hasRoles" . }}
{{- $_ := set $annotations "busymount/release-service-account" (printf "%s-release" (include "busymount.fullname" .)) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "busymount.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "busymount.selectorLabels" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "busymount.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The node's files are read through /proc/1/root. A hostPath for them would copy the node's
      # mounts, and could make busymount a holder itself.
      hostPID: true
      serviceAccountName: {{ include "busymount.fullname" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      {{- end }}
      containers:
        - name: busymount
          image: {{ include "busymount.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --web.listen-address=:{{ .Values.port }}
            {{- if .Values.release.automatic }}
            - --release.automatic
            {{- range .Values.release.exclude }}
            - {{ printf "--release.exclude=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "busymount.reportsPort" . }}
          env:
            # For `kubectl busymount`, on loopback. An older image would refuse the flag.
            - name: BUSYMOUNT_REPORTS_PORT
              value: {{ quote . }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            # What happens during a restart goes unseen, so be patient with a busy node.
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.release.privileged }}
            # No capability lets a container open a block device.
            privileged: true
            {{- end }}
            {{- if not (include "busymount.hasSysAdmin" .) }}
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities:
              drop:
                - ALL
              add:
                {{- include "busymount.capabilities" . | nindent 16 }}
            seccompProfile:
              {{- include "busymount.seccompProfile" . | nindent 14 }}
            {{- if $appArmorField }}
            # The runtime's default profile denies /proc/1/root.
            appArmorProfile:
              type: Unconfined
            {{- end }}
            {{- if .Values.openshift.enabled }}
            # container_t may neither load BPF programs nor read the node's files.
            seLinuxOptions:
              type: spc_t
            {{- end }}
          volumeMounts:
            - name: socket
              mountPath: /run/busymount
            - name: state
              mountPath: /var/lib/busymount
      volumes:
        - name: socket
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        - name: state
          {{- with include "busymount.stateHostPath" . }}
          # No volume is mounted below it, so the pod gets a copy of none.
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
