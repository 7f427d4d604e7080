apiVersion: v2
name: busymount
description: Names whoever keeps a block device busy on a node, and warns before a drain gets stuck
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.24.0-0"
keywords: [csi, ebpf, multipath, prometheus, storage]
