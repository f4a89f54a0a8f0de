{{- define "shiponce.apps" -}}{{ .Values.apps.namespace | default (printf "%s-apps" .Release.Name) }}{{- end }}
{{- define "shiponce.builds" -}}{{ .Values.builds.namespace | default (printf "%s-builds" .Release.Name) }}{{- end }}

{{/* The labels of one component. Takes a list of the chart's root context and the component's name. */}}
{{- define "shiponce.labels" -}}
app.kubernetes.io/name: shiponce
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* A variable that is read from the Secret. Takes a list of the chart's root context and the key. */}}
{{- define "shiponce.secret" -}}
- name: SHIPONCE_{{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ (index . 0).Values.secret | quote }}, key: {{ index . 1 }}, optional: {{ eq (index . 1) "SECRET_KEY" }}}
{{- end }}

{{/* Turns a map into variables. Helm reads numbers as floats, and only toJson prints a large one without an exponent. */}}
{{- define "shiponce.env" -}}
{{- range $name, $value := . }}
{{- if or $value (not (kindIs "map" $value)) }}
- {name: {{ $name | quote }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "shiponce.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.images.pullSecret }}
imagePullSecrets: [{name: {{ quote . }}}]
{{- end }}
{{- end }}

{{- define "shiponce.container" -}}
image: {{ required "Set images.services to the image built from deploy/Dockerfile." .Values.images.services | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "shiponce.publish.env" -}}
{{ include "shiponce.secret" (list . "DATABASE_URL") }}
{{ include "shiponce.secret" (list . "TOKEN") }}
{{ include "shiponce.secret" (list . "SECRET_KEY") }}
- {name: SHIPONCE_ORCHESTRATOR_ADDRESS, value: "{{ .Release.Name }}-orchestrator.{{ .Release.Namespace }}.svc:7412"}
- {name: SHIPONCE_MIGRATE_AT_START, value: "false"}
{{- end }}

{{- define "shiponce.orchestrator.env" -}}
{{- if not (or .Values.ingress.namespace .Values.ingress.from) }}
{{- fail "Set ingress.namespace to that of your ingress controller, or ingress.from to your load balancer's addresses." }}
{{- end }}
{{- /* `dig` gives a default, because `helm upgrade --reuse-values` does not add the values that a chart has gained. */ -}}
{{- include "shiponce.env" (dict
  "SHIPONCE_BACKEND" "kubernetes"
  "SHIPONCE_APP_DOMAIN" (required "Set apps.domain, such as apps.example.com." .Values.apps.domain)
  "SHIPONCE_KUBERNETES_APPS_NAMESPACE" (include "shiponce.apps" .)
  "SHIPONCE_KUBERNETES_BUILDS_NAMESPACE" (include "shiponce.builds" .)
  "SHIPONCE_KUBERNETES_REGISTRY" (required "Set builds.registry, such as registry.example.com/apps." .Values.builds.registry)
  "SHIPONCE_KUBERNETES_REGISTRY_INSECURE" .Values.builds.insecureRegistry
  "SHIPONCE_KUBERNETES_SINGLE_REPOSITORY" (.Values.builds.singleRepository | default false)
  "SHIPONCE_KUBERNETES_DELETE_IMAGES" (ne (toString .Values.builds.deleteImages) "false")
  "SHIPONCE_KUBERNETES_REGISTRY_MIRRORS" (.Values.builds.registryMirrors | default dict)
  "SHIPONCE_KUBERNETES_MAX_BUILDS" .Values.builds.max
  "SHIPONCE_KUBERNETES_BUILDER_IMAGE" (required "Set images.builder to that target of deploy/builder.Dockerfile." .Values.images.builder)
  "SHIPONCE_KUBERNETES_RUNTIME_IMAGE" (required "Set images.runtime to that target of deploy/builder.Dockerfile." .Values.images.runtime)
  "SHIPONCE_KUBERNETES_SOURCE_SECRET" (required "Set sourceStore.secret: a build cannot use its node's identity." .Values.sourceStore.secret)
  "SHIPONCE_KUBERNETES_PUSH_SECRET" .Values.builds.pushSecret
  "SHIPONCE_KUBERNETES_PULL_SECRET" .Values.images.pullSecret
  "SHIPONCE_KUBERNETES_INGRESS_CLASS" .Values.ingress.className
  "SHIPONCE_KUBERNETES_INGRESS_ANNOTATIONS" .Values.ingress.annotations
  "SHIPONCE_KUBERNETES_INGRESS_TLS_SECRET" .Values.ingress.tlsSecret
  "SHIPONCE_KUBERNETES_CERTIFICATE_ISSUER" (dig "issuer" "name" "" .Values.ingress)
  "SHIPONCE_KUBERNETES_CERTIFICATE_ISSUER_KIND" (dig "issuer" "kind" "ClusterIssuer" .Values.ingress)
  "SHIPONCE_KUBERNETES_INGRESS_ADDRESS" (dig "address" "" .Values.ingress)
  "SHIPONCE_KUBERNETES_INGRESS_DELAY_SECONDS" (dig "delaySeconds" 5 .Values.ingress)
  "SHIPONCE_KUBERNETES_DIRECT_CHECKS" (dig "directChecks" true .Values.apps)
  "SHIPONCE_KUBERNETES_RUNTIME_CLASS" .Values.runtimeClassName
  "SHIPONCE_KUBERNETES_APP_REPLICAS" .Values.apps.replicas
  "SHIPONCE_KUBERNETES_APP_RESOURCES" .Values.apps.resources
  "SHIPONCE_KUBERNETES_BUILD_RESOURCES" .Values.builds.resources
) }}
{{- end }}
