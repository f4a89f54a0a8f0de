{{- $apps := include "shiponce.apps" . }}
{{- $builds := include "shiponce.builds" . }}
{{- if ne 3 (len (uniq (list $apps $builds .Release.Namespace))) }}
{{- fail "Give apps.namespace and builds.namespace names that differ from each other and from the release's." }}
{{- end }}
# Both namespaces are kept after an uninstall, because they hold every live app and its fence.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $apps }}
  labels:
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    helm.sh/resource-policy: keep
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $builds }}
  labels:
    # A build has SYS_ADMIN inside its own user namespace, which `baseline` refuses. See admission.yaml.
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    helm.sh/resource-policy: keep
---
# The orchestrator starts no more builds than this. The quota also holds for Jobs that an earlier version has started.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: builds
  namespace: {{ $builds }}
spec:
  hard:
    pods: {{ .Values.builds.max | quote }}
{{- with .Values.apps.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: apps
  namespace: {{ $apps }}
spec:
  hard: {{ toJson . }}
{{- end }}
