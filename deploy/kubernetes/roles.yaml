# Made from deploy/helm/busymount by `cargo xtask manifests`. It needs Kubernetes 1.30 or later.
# For `kubectl busymount`. Put your own users or groups under `subjects`, and the agents' namespace
# under `namespace`.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount:busymount-viewer
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount:busymount-operator
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount:busymount-viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "busymount:busymount-viewer"}
subjects:
  - kind: Group
    name: busymount-viewers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount:busymount-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "busymount:busymount-operator"}
subjects:
  - kind: Group
    name: busymount-operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount-viewer
  namespace: busymount
rules:
  # Asking an agent on its reports port.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount-operator
  namespace: busymount
rules:
  # Asking an agent on its reports port.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount-viewer
  namespace: busymount
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "busymount-viewer"}
subjects:
  - kind: Group
    name: busymount-viewers
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: busymount
    app.kubernetes.io/name: busymount
    app.kubernetes.io/version: 0.1.0
  name: busymount-operator
  namespace: busymount
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "busymount-operator"}
subjects:
  - kind: Group
    name: busymount-operators
