# Made from deploy/helm/busymount by `cargo xtask manifests`. It needs Kubernetes 1.30 or later.
# No image is published: put the name of the one that you pushed under `image`.
apiVersion: v1
kind: Namespace
metadata:
  name: busymount
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: busymount
  namespace: "busymount"
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
# The agent never calls the API server. The account has no token, and is there for policies to name.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "busymount"
  namespace: "busymount"
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: busymount
  namespace: "busymount"
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "busymount"
      app.kubernetes.io/instance: "busymount"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: busymount
        app.kubernetes.io/name: busymount
        app.kubernetes.io/version: 0.1.0
    spec:
      # The node's files are read through /proc/1/root. A hostPath for them would copy the node's
      # mounts, and could make busymount a holder itself.
      hostPID: true
      serviceAccountName: "busymount"
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      containers:
        - name: busymount
          image: "localhost/busymount:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --web.listen-address=:10116
          env:
            # For `kubectl busymount`, on loopback. An older image would refuse the flag.
            - name: BUSYMOUNT_REPORTS_PORT
              value: "10117"
          ports:
            - name: metrics
              containerPort: 10116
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
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            # Kubernetes gives added capabilities to root alone.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
              add:
                - BPF # load the probes and the memory reader
                - PERFMON # attach them, and let them read kernel memory
                - SYS_PTRACE # follow /proc/1/root, where the runtimes keep the names of pods and volumes
                - DAC_READ_SEARCH # read those files, whoever owns them
                - SYS_RESOURCE # before Linux 5.11, lift the locked-memory limit for the BPF maps
            seccompProfile:
              type: RuntimeDefault
            # The runtime's default profile denies /proc/1/root.
            appArmorProfile:
              type: Unconfined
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
          # No volume is mounted below it, so the pod gets a copy of none.
          hostPath:
            path: "/var/lib/busymount"
            type: DirectoryOrCreate
