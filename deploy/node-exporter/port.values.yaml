# Values for the prometheus-community/prometheus-node-exporter chart.
# busymount runs as a sidecar, and is scraped on a port of its own in the node's network.
# Under kube-prometheus-stack, nest them below `prometheus-node-exporter:`.
sidecars:
  - name: busymount
    # No image is published: name the one that you pushed.
    image: localhost/busymount:0.1.0
    args: [run, --keep-running]
    env:
      # For `kubectl busymount`. It is on the node's loopback, and answers root alone.
      - name: BUSYMOUNT_REPORTS_PORT
        value: "10117"
    ports:
      - name: busymount
        containerPort: 10116
    # It has no probes: a pod is ready only while all its containers are, and node_exporter's
    # readiness must not depend on busymount's.
    resources:
      requests:
        cpu: 10m
        memory: 32Mi
      limits:
        memory: 128Mi
    securityContext:
      # The pod runs as nobody, and Kubernetes gives added capabilities to root alone.
      runAsUser: 0
      runAsNonRoot: false
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
        # docs/deploy.md gives the reason for each.
        add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYS_RESOURCE]
      # Use Unconfined under CRI-O before 1.31, whose default profile refuses bpf(2).
      seccompProfile:
        type: RuntimeDefault
      # The runtime's default profile denies /proc/1/root. The field needs Kubernetes 1.30.
      appArmorProfile:
        type: Unconfined
    volumeMounts:
      - name: busymount-socket
        mountPath: /run/busymount
      - name: busymount-state
        mountPath: /var/lib/busymount

# That chart lets these two override a sidecar's `0` and `false`. node_exporter still gets both
# from the pod's `securityContext`.
containerSecurityContext:
  runAsUser: null
  runAsNonRoot: null

extraVolumes:
  - name: busymount-socket
    emptyDir:
      medium: Memory
      sizeLimit: 1Mi
  # The agent's history, for the next pod. No volume may ever be mounted below this directory.
  - name: busymount-state
    hostPath:
      path: /var/lib/busymount
      type: DirectoryOrCreate

# Both are that chart's defaults. Without the first, busymount cannot see the node's processes.
# Without the second, node_exporter would hold a private copy of every volume.
hostPID: true
hostRootFsMount:
  mountPropagation: HostToContainer

extraManifests:
  - |
    apiVersion: monitoring.coreos.com/v1
    kind: PodMonitor
    metadata:
      name: busymount
      namespace: {{ .Release.Namespace }}
      labels:
        release: {{ .Release.Name }}
    spec:
      selector:
        matchLabels:
          app.kubernetes.io/name: prometheus-node-exporter
      podMetricsEndpoints:
        - port: busymount
          relabelings:
            - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
            - {action: replace, replacement: busymount, targetLabel: job}
