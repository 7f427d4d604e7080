# The agent has the default privileges.
fullnameOverride: agent
resourceQuota:
  enabled: true
roles:
  viewers: [{kind: User, name: viewer}]
  operators: [{kind: User, name: operator}]
events:
  enabled: true
  intervalSeconds: 10
  # The other node runs nothing, so it comes back here after a drain.
  nodeSelector:
    kubernetes.io/hostname: localhost
  tolerations: [{operator: Exists}]
admissionPolicy:
  enabled: true
