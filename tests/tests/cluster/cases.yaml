# Mounts of the node's directories. `kubectl busymount lint` and the admission policy must both object
# to each object whose name starts with `bad-`, and to no other.
---
apiVersion: v1
kind: Pod
metadata: {name: bad-root}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-var}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-var-lib}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-kubelet}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-pods}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/pods}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-one-pod}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/pods/ae77}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-plugins}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/plugins}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-staging}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-slashes}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: //var/./lib//kubelet/}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-logs}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/log}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-library}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/library}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-short}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kube}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-longer}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet2}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-registry}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/plugins_registry}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-own-socket}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/plugins/block.csi.example.com}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-pod-resources}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/pod-resources}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-none}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, mountPropagation: None}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-read-only}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, readOnly: true}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-recursive-read-only}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, readOnly: true, recursiveReadOnly: Enabled}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-host-to-container}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, mountPropagation: HostToContainer}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-bidirectional}
spec: {containers: [{name: main, image: i, securityContext: {privileged: true}, volumeMounts: [{name: host, mountPath: /host, mountPropagation: Bidirectional}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-sub-path}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, subPath: var/lib}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-sub-path}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, subPath: etc}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-sub-path-expression}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, subPathExpr: $(DIRECTORY)}]}], volumes: [{name: host, hostPath: {path: /var}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-directory}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /, type: Directory}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-file}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /var/lib/kubelet/pods/ae77/etc-hosts, type: File}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-init-container}
spec: {containers: [{name: other, image: i}], initContainers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-sidecar}
spec: {containers: [{name: other, image: i}], initContainers: [{name: main, image: i, restartPolicy: Always, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-allowed, annotations: {busymount/allow-private-host-path: "true"}}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-not-allowed, annotations: {busymount/allow-private-host-path: "false"}}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-no-volumes}
spec: {containers: [{name: main, image: i}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-not-mounted}
spec: {containers: [{name: main, image: i}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: good-empty-dir}
spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /var/lib}]}], volumes: [{name: host, emptyDir: {}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-second-container}
spec: {containers: [{name: a, image: i, volumeMounts: [{name: host, mountPath: /host, mountPropagation: HostToContainer}]}, {name: b, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: bad-daemonset}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: good-daemonset}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host, mountPropagation: HostToContainer}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: bad-deployment}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: bad-replicaset}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bad-statefulset}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: bad-job}
spec:
  template:
    metadata: {labels: {app: a}}
    spec: {restartPolicy: Never, containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: bad-cronjob}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        metadata: {labels: {app: a}}
        spec: {restartPolicy: Never, containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: good-cronjob}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        metadata: {labels: {app: a}, annotations: {busymount/allow-private-host-path: "true"}}
        spec: {restartPolicy: Never, containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: bad-replicationcontroller}
spec:
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: bad-podtemplate}
template:
  metadata: {labels: {app: a}}
  spec: {containers: [{name: main, image: i, volumeMounts: [{name: host, mountPath: /host}]}], volumes: [{name: host, hostPath: {path: /}}]}
