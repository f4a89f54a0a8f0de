{{- if not (or .Values.tls.secret .Values.tls.allowPlaintext) }}
{{- fail "Set tls.secret or, if something else encrypts the traffic, tls.allowPlaintext=true." }}
{{- end }}
{{- range $role, $port := dict "publish" 7411 "orchestrator" 7412 }}
{{- $name := printf "%s-%s" $.Release.Name $role }}
{{- $values := get $.Values $role }}
{{- $grpcService := printf "shiponce.v1.%sService" (title $role) }}
{{- $labels := include "shiponce.labels" (list $ $role) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "shiponce.pod" $ | nindent 6 }}
      {{- if eq $role "orchestrator" }}
      serviceAccountName: {{ $name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: {{ $role }}
          {{- include "shiponce.container" $ | nindent 10 }}
          args: [serve, {{ $role }}]
          ports:
            - {name: grpc, containerPort: {{ $port }}}
            - {name: metrics, containerPort: 9090}
          env:
            - {name: SHIPONCE_{{ upper $role }}_ADDRESS, value: "0.0.0.0:{{ $port }}"}
            - {name: SHIPONCE_METRICS_ADDRESS, value: "0.0.0.0:9090"}
            - {name: SHIPONCE_DATA_DIR, value: /tmp/shiponce}
            - name: SHIPONCE_SOURCE_STORE
              value: {{ required "Set sourceStore.url, such as s3://bucket/sources." $.Values.sourceStore.url | quote }}
            {{- include "shiponce.secret" (list $ "ORCHESTRATOR_TOKEN") | nindent 12 }}
            {{- include (printf "shiponce.%s.env" $role) $ | nindent 12 }}
            {{- if $.Values.tls.secret }}
            - {name: SHIPONCE_TLS_CERT_FILE, value: /tls/tls.crt}
            - {name: SHIPONCE_TLS_KEY_FILE, value: /tls/tls.key}
            - {name: SHIPONCE_TLS_CA_FILE, value: /tls/ca.crt}
            {{- else }}
            - {name: SHIPONCE_ALLOW_PLAINTEXT, value: "true"}
            {{- end }}
            {{- include "shiponce.env" $values.env | nindent 12 }}
          {{- $sources := $values.envFrom }}
          {{- if eq $role "publish" }}
          {{- $sources = append $sources (dict "secretRef" (dict "name" $.Values.sourceStore.secret)) }}
          {{- end }}
          envFrom: {{ toJson $sources }}
          # Only readiness asks the health check: that fails while the database is down, which a restart would not fix.
          # It asks for the service by name. The empty name also fails while a background task keeps failing, and one
          # fault in such a task would then take every replica out of service.
          readinessProbe:
            {{- if $.Values.tls.secret }}
            exec:
              command:
                - python
                - -c
                - {{ $.Files.Get "files/probe.py" | quote }}
                - 127.0.0.1:{{ $port }}
                - {{ $name }}.{{ $.Release.Namespace }}.svc
                - {{ $grpcService }}
            {{- else }}
            grpc: {port: {{ $port }}, service: {{ $grpcService }}}
            {{- end }}
            periodSeconds: {{ dig "readinessProbe" "periodSeconds" 10 $values }}
            timeoutSeconds: {{ dig "readinessProbe" "timeoutSeconds" 8 $values }}
          startupProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 20
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $.Values.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
# The Service is headless, so its name resolves to every ready replica, and callers spread their calls over them.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}}
    - {name: metrics, port: 9090}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
