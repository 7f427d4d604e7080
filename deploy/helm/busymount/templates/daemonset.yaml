{{- include "busymount.checkExtraVolumes" . }}
{{- $webSecret := include "busymount.webConfigSecret" . }}
{{- $healthPort := include "busymount.healthPort" . }}
{{- $reportsPort := include "busymount.reportsPort" . }}
{{- $env := include "busymount.extraEnv" . | fromYamlArray }}
{{- $appArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if not $appArmorField }}
{{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/busymount" "unconfined" }}
{{- end }}
{{- with (.Values.webConfig).config }}
{{- /* A running agent gives up no protection, so a change of these values replaces it. */}}
{{- $_ := set $annotations "checksum/web-config" (toYaml . | sha256sum) }}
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
  {{- with .Values.daemonsetAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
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
      serviceAccountName: {{ include "busymount.serviceAccount" . | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with omit (.Values.affinity | default dict) "nodeAffinity" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        nodeAffinity:
          {{- with (.Values.affinity).nodeAffinity }}
          {{- toYaml . | nindent 10 }}
          {{- else }}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
          {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: busymount
          image: {{ include "busymount.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --web.listen-address=:{{ .Values.port }}
            {{- if $webSecret }}
            - --web.config.file=/etc/busymount/web/web-config.yaml
            {{- end }}
            {{- with $healthPort }}
            - --health.listen-address=:{{ . }}
            {{- end }}
            {{- if .Values.release.automatic }}
            - --release.automatic
            {{- range .Values.release.exclude }}
            - {{ printf "--release.exclude=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or $reportsPort $env }}
          env:
            {{- with $reportsPort }}
            # For `kubectl busymount`, on loopback. An older image would refuse the flag.
            - name: BUSYMOUNT_REPORTS_PORT
              value: {{ quote . }}
            {{- end }}
            {{- with $env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
            {{- with $healthPort }}
            - name: health
              containerPort: {{ . }}
            {{- end }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: {{ $healthPort | empty | ternary "metrics" "health" }}
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: {{ $healthPort | empty | ternary "metrics" "health" }}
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
            {{- if $webSecret }}
            - {name: web-config, mountPath: /etc/busymount/web, readOnly: true}
            {{- end }}
            {{- if (.Values.webConfig).tlsSecret }}
            - {name: web-tls, mountPath: /etc/busymount/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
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
        {{- with $webSecret }}
        - name: web-config
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with (.Values.webConfig).tlsSecret }}
        - name: web-tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
