{{- $name := printf "%s-orchestrator" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "shiponce.apps" . }}
rules:
  # The orchestrator may not delete a Service, because each one stores its app's fence. Kubernetes deletes a
  # preview's Service together with its Deployment.
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, create, patch, delete]}
  # An app's release step is a Job.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, patch, delete]}
  # These give the state of custom domains' certificates. cert-manager need not be installed.
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  # The orchestrator reads an app's Secret to mask those values in the app's output.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "shiponce.builds" . }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- with .Values.builds.pushSecret }}
  # The orchestrator deletes old images with this login.
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [get]}
  {{- end }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- range list (include "shiponce.apps" .) (include "shiponce.builds" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
