apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  labels: {{- include "shiponce.labels" (list . "migrate") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "shiponce.labels" (list . "migrate") | nindent 8 }}
    spec:
      {{- include "shiponce.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "shiponce.container" . | nindent 10 }}
          args: [migrate]
          env:
            {{- include "shiponce.secret" (list . "DATABASE_URL") | nindent 12 }}
            {{- include "shiponce.env" .Values.publish.env | nindent 12 }}
          envFrom: {{ toJson .Values.publish.envFrom }}
          resources: {{ toJson .Values.publish.resources }}
