# Like that chart's pod, this one runs as nobody in the node's network, and gives every container
# the `sidecarVolumeMount` directories and what it lacks of `containerSecurityContext`. Its
# node_exporter is the guest's own.
{{- $shared := .Values.sidecarVolumeMount | default list }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      hostPID: {{ .Values.hostPID }}
      securityContext: {fsGroup: 65534, runAsGroup: 65534, runAsNonRoot: true, runAsUser: 65534}
      containers:
        - name: node-exporter
          image: localhost/sleeper:1
          command:
            - /usr/bin/prometheus-node-exporter
            - --web.listen-address=127.0.0.1:9100
            - --collector.disable-defaults
            - --collector.textfile
          args: {{ .Values.extraArgs | default list | toJson }}
          volumeMounts:
            - {name: usr, mountPath: /usr/bin, subPath: bin}
            - {name: usr, mountPath: /lib/x86_64-linux-gnu, subPath: lib/x86_64-linux-gnu}
            - {name: usr, mountPath: /lib64, subPath: lib64}
            {{- range $shared }}
            - {{ merge (dict "readOnly" true) . | toJson }}
            {{- end }}
        {{- range .Values.sidecars }}
        - {{ merge (dict "volumeMounts" (concat $shared .volumeMounts)) . (dict "securityContext" $.Values.containerSecurityContext) | toJson }}
        {{- end }}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        {{- range $shared }}
        - {name: {{ .name }}, emptyDir: {medium: Memory}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
