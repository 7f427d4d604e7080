{{- $options := .Values.admissionPolicy | default dict }}
{{- if $options.enabled }}
{{- $name := printf "%s-%s" .Release.Namespace (include "busymount.fullname" .) }}
{{- $places := list }}
{{- range $kubelet := dig "kubeletDirectories" (list "/var/lib/kubelet") $options }}
  {{- range list "pods" "plugins/kubernetes.io" }}
    {{- $places = append $places (printf "%s/" (clean (printf "%s/%s" $kubelet .))) }}
  {{- end }}
{{- end -}}
# `kubectl busymount lint` has the same rule.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
spec:
  # It prevents a mistake and is no guard, so it must never stop what it cannot judge.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [podtemplates, replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs]}
  variables:
    # The pod's template as it would be, and on an update also as it was.
    - name: templates
      expression: >-
        (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(it,
          it.kind == 'Pod' ? it :
          it.kind == 'PodTemplate' ? it.template :
          it.kind == 'CronJob' ? it.spec.jobTemplate.spec.template : it.spec.template)
    - name: pod
      expression: variables.templates[0].spec
    - name: isDebug
      expression: request.?subResource.orValue('') == 'ephemeralcontainers'
    # What runs already must still be able to scale, to end, and to replace its pods.
    - name: isExempt
      expression: >-
        variables.templates[0].?metadata.?annotations[?'busymount/allow-private-host-path'].orValue('') == 'true'
        || size(variables.templates) == 2 && variables.templates[1].spec == variables.pod
        || !variables.isDebug && object.metadata.?ownerReferences.orValue([]).exists(it,
          it.?controller.orValue(false) && it.apiVersion in ['v1', 'apps/v1', 'batch/v1'])
    # An init container's copies are gone before the pod's work begins, unless it is a sidecar.
    - name: containers
      expression: >-
        variables.isDebug ? variables.pod.?ephemeralContainers.orValue([]) :
        variables.pod.containers + variables.pod.?initContainers.orValue([]).filter(it,
          it.?restartPolicy.orValue('') == 'Always')
    - name: directories
      expression: >-
        variables.pod.?volumes.orValue([]).filter(it, has(it.hostPath) && !(it.hostPath.?type.orValue('') in
          ['File', 'FileOrCreate', 'Socket', 'CharDevice', 'BlockDevice']))
    - name: atFault
      expression: >-
        variables.containers.filter(container, container.?volumeMounts.orValue([]).exists(mount,
          !(mount.?mountPropagation.orValue('') in ['HostToContainer', 'Bidirectional'])
          && variables.directories.exists(volume, volume.name == mount.name &&
            ['/' + (volume.hostPath.path + '/' + mount.?subPath.orValue('')).split('/')
              .filter(name, name != '' && name != '.').map(name, name + '/').join()
            ].exists(path, {{ toJson $places }}.exists(volumes,
              volumes.startsWith(path) || path.startsWith(volumes))))
        )).map(container, string(container.name))
  validations:
    - expression: variables.isExempt || size(variables.atFault) == 0
      messageExpression: >-
        object.kind + ' ' + object.metadata.?name.orValue('') + ', container ' + variables.atFault.join(', ')
        + ": a hostPath mount keeps private copies of the node's volumes, which then cannot leave the node."
        + ' Set mountPropagation: HostToContainer on it. `kubectl busymount lint` names the line'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "busymount.labels" (list . dict) | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ dig "action" "Warn" $options }}, Audit]
  {{- with $options.namespaceSelector }}
  matchResources:
    namespaceSelector:
      {{- toYaml . | nindent 6 }}
  {{- end }}
{{- end }}
