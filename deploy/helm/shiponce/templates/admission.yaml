{{- $builds := include "shiponce.builds" . }}
# Stands in for pod security in the builds' namespace. Without it, the right to create a Job there is root on a node,
# and a cluster with user namespaces turned off would drop `hostUsers: false` and give a build the node's SYS_ADMIN.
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
      # So that the deployment fails at once, with the reason.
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
