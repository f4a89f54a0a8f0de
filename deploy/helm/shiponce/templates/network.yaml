{{- range $part := list "apps" "builds" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: confined
  namespace: {{ include (printf "shiponce.%s" $part) $ }}
  annotations:
    # Apps go on running after an uninstall, and must stay confined.
    helm.sh/resource-policy: keep
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  {{- if eq $part "apps" }}
  # No port is named, because an app may have one of its own.
  ingress:
    - from:
        {{- with $.Values.ingress.namespace }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
        {{- range $.Values.ingress.from }}
        - {{ toJson . }}
        {{- end }}
        # The orchestrator checks the health of a new release.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "shiponce.labels" (list $ "orchestrator") | nindent 14 }}
  {{- end }}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $.Values.privateRanges.ipv4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson $.Values.privateRanges.ipv6 }}}
    {{- range (get $.Values $part).egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- range $role := list "publish" "orchestrator" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
spec:
  podSelector:
    matchLabels: {{- include "shiponce.labels" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: NotIn
                values: [{{ include "shiponce.apps" $ }}, {{ include "shiponce.builds" $ }}]
    {{- if eq $role "orchestrator" }}
      ports: [{port: metrics}]
    - from:
        - podSelector:
            matchLabels: {{- include "shiponce.labels" (list $ "publish") | nindent 14 }}
      ports: [{port: grpc}]
    {{- end }}
{{- end }}
