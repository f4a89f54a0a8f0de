{{- $builds := include "shiponce.builds" . }}
# This policy takes the place of Pod Security in the builds' namespace. Without it, anyone who may create a Job there
# could become root on a node. And a cluster with user namespaces turned off would drop `hostUsers: false`, which would
# give a build SYS_ADMIN on its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $builds }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      # Jobs are checked as well as pods, so that a refused build fails at once, with the reason.
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  variables:
    - name: pod
      expression: "object.kind == 'Job' ? dyn(object).spec.template.spec : dyn(object).spec"
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
  validations:
    - expression: "!variables.pod.?hostUsers.orValue(true)"
      message: A build must run in a user namespace. Turn on the cluster's UserNamespacesSupport
    - expression: >-
        !variables.pod.?hostNetwork.orValue(false)
        && !variables.pod.?volumes.orValue([]).exists(volume, has(volume.hostPath))
        && !variables.containers.exists(each, each.?securityContext.?privileged.orValue(false))
        && !variables.containers.exists(each, each.?ports.orValue([]).exists(port, has(port.hostPort)))
      message: A build may not be privileged, or use its node's network or folders
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $builds }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: {{ $builds }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $builds }}}
{{- $apps := include "shiponce.apps" . }}
---
# Pod Security confines a release step's pod, as it does an app's. This policy is checked after every webhook that
# changes objects, so that none of them can make Kubernetes run a migration twice.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $apps }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    objectSelector:
      matchLabels: {shiponce/release-step: "true"}
  validations:
    - expression: >-
        object.spec.suspend && object.spec.backoffLimit == 0 && !has(object.spec.podFailurePolicy)
        && object.spec.template.spec.restartPolicy == 'Never'
      message: A release step must be created suspended, and must never be retried
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $apps }}
spec:
  policyName: {{ $apps }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $apps }}}
