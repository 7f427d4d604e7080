image:
  # No image is published. Push the archive from `cargo xtask dist` to your registry and name that
  # here. `localhost` finds an image that was imported on the node, and never pulls a stranger's.
  registry: localhost
  repository: busymount
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
global:
  # Takes the place of image.registry.
  imageRegistry: ""

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
daemonsetAnnotations: {}
podSecurityContext: {}

# The agent never calls the API server, so the account needs no rights and gets no token.
serviceAccount:
  create: true
  # Defaults to the release's full name. With create false, the account that exists.
  name: ""
  annotations: {}

port: 10116
# More flags for `busymount run`, such as --leak.grace=1m.
extraArgs: []
# A list as in a pod, or a map such as {BUSYMOUNT_LOG_FORMAT: json}.
env:
envFrom: []
extraContainers: []
extraInitContainers: []
# A hostPath that may have volumes below it must be mounted with mountPropagation: HostToContainer.
extraVolumes: []
# For the agent's container.
extraVolumeMounts: []

# TLS and basic authentication for `port`, in the format of Prometheus's exporters.
webConfig:
  # The file's contents. The chart puts them in a Secret.
  config: {}
  # Or a Secret of yours, with the key web-config.yaml. All its keys are in /etc/busymount/web.
  existingSecret: ""
  # A Secret to mount at /etc/busymount/tls, such as cert-manager's.
  tlsSecret: ""
  # kubelet's probes then use a plain port that has only /healthz and /readyz. With 0 that is
  # 10119. Name one if the file comes by a way that the chart cannot see, such as envFrom.
  healthPort: 0

reports:
  # The port on the pod's loopback where `kubectl busymount` asks, through a port-forward.
  enabled: true
  port: 10117

# For `kubectl busymount`. A viewer may read every node's reports. An operator may also release,
# which is as good as root on the nodes.
roles:
  # Makes both roles, with no bindings. Naming a subject does so too.
  enabled: false
  # RBAC subjects, such as {kind: Group, name: on-call}.
  viewers: []
  operators: []

# A Deployment that records Events on the waiting pod, the claim, the node and the holder. It alone
# has a token.
events:
  enabled: false
  intervalSeconds: 30
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi

# Objects to a workload whose hostPath would take private copies of the volumes. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: false
  # Or Deny.
  action: Warn
  kubeletDirectories: [/var/lib/kubelet]
  # Limits it to some namespaces.
  namespaceSelector: {}

state:
  # Keeps the agent's history on the node, for the next pod. With false there is no hostPath: an
  # emptyDir keeps the history until the pod is replaced.
  enabled: true
  # A directory for busymount alone, made if it is missing. No volume may ever be mounted below it.
  hostPath: /var/lib/busymount

release:
  # Lets `busymount release --apply` work through `kubectl exec`. Adds SYS_ADMIN and SYS_CHROOT.
  # `kubectl busymount release` needs neither this nor the next.
  enabled: false
  # Lets it also read the disk first, to see whether another node has mounted the volume. Only a
  # privileged container may open a block device, so this makes it one.
  privileged: false
  # The agent removes each copy that puts a volume at risk, once it has outlasted the grace. The
  # workload that had the copy loses its view of that volume. Adds SYS_ADMIN and SYS_CHROOT.
  automatic: false
  # Workloads whose copies it leaves, such as backup/node-agent or backup/*.
  exclude: []
kprobes:
  # Attaches dm_remove, which sees removals asked for by any program, not only by the usual tools.
  # On a kernel without fentry, as on older arm64, it may also be what allows the other probes.
  # Adds SYS_ADMIN.
  enabled: false
unlimitedLockedMemory:
  # Linux before 5.11 counts BPF maps as locked memory. Adds SYS_RESOURCE; newer kernels do without.
  enabled: true
# Use Unconfined where the runtime's default profile allows bpf(2) to SYS_ADMIN alone, as CRI-O's
# does before 1.31. With openshift.enabled, the chart does that by itself.
seccompProfile:
  type: RuntimeDefault

# The limit leaves room for the agent's peak and a `busymount why` beside it. There is no CPU
# limit: the agent is idle until something is stuck, and then it should be quick.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi
# It has to outlast the pods whose volumes it watches, under memory pressure and at shutdown.
priorityClassName: system-node-critical
resourceQuota:
  # A quota for that priority class, without which some clusters make no pod. On GKE it is always made.
  enabled: false
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
# Without a nodeAffinity of yours, the pods go to amd64 and arm64 nodes.
affinity: {}
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%

prometheus:
  podMonitor:
    enabled: false
    # kube-prometheus-stack selects by `release: ITS_RELEASE_NAME`.
    additionalLabels: {}
    # Defaults to the release's, as do the rule's and the dashboards'.
    namespace: ""
    interval: 30s
    scrapeTimeout: ""
    # Defaults to https if these values ask for TLS, and else to http.
    scheme: ""
    # As in a PodMonitor's endpoint. Their Secrets must be in the PodMonitor's namespace.
    tlsConfig: {}
    basicAuth: {}
    relabelings: []
    metricRelabelings: []
  rule:
    enabled: false
    namespace: ""
    additionalLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # By name, such as {BusymountFlushBlocked: {for: 15m, severity: warning}}. With a `for` below
    # 5m, a node that is deleted while an alert is pending can make it fire.
    alerts: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # Gives the two alerts about devices the label `held_by`, by which alertmanager.yaml groups.
    heldByLabel: false
    # Set to false if your Prometheus operator knows no `keep_firing_for` (before 0.66). With
    # openshift.enabled, the chart does that by itself before OpenShift 4.14.
    keepFiringFor: true
    # Where you serve a copy of docs/runbooks. With it, every alert gets a runbook_url.
    runbookBaseUrl: ""

# One ConfigMap per dashboard, for Grafana's sidecar to pick up.
dashboards:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Denies all egress, and all ingress but to the metrics port.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may scrape. Empty allows any.
  from: []

# Creates a SecurityContextConstraints for this pod alone, and runs it as SELinux type spc_t.
openshift:
  enabled: false
