# Prometheus rules for the metrics that SHIPONCE_METRICS_ADDRESS serves.
groups:
  - name: shiponce
    rules:
      - alert: ShiponceHeartbeatLate
        expr: shiponce_heartbeat_age_seconds > shiponce_claim_ttl_seconds / 2
        labels: {severity: critical}
        annotations:
          summary: A Publish replica's claims are half-way to expiry.
          description: "{{ $labels.instance }} cannot write to the database. Run shiponce doctor with its environment."
      - alert: ShiponceClaimsExpired
        expr: sum(increase(shiponce_takeovers_total{reason=~"expired|silent"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Claims were taken from a replica that went silent.
          description: Find out which replica died or froze, and why.
      - alert: ShiponceReleaseRefused
        expr: sum by (code) (shiponce_refused_releases) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The orchestrator keeps refusing releases with {{ $labels.code }}, so their apps cannot be published."
          description: Each deployment's log has the orchestrator's message. The runbook says what to do.
      - alert: ShiponceDeploymentStuck
        expr: max(shiponce_oldest_deployment_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A deployment has been under way for over an hour.
          description: Find it with shiponce deployments --running-longer-than 1h, and read its log with shiponce watch.
      - alert: ShiponcePlatformFailures
        expr: sum(increase(shiponce_deployments_ended_total{failure_kind="PLATFORM"}[15m])) >= 3
        labels: {severity: critical}
        annotations:
          summary: Deployments are failing through no fault of their apps.
          description: Read their failure messages with shiponce history, and the orchestrator's log.
      - alert: ShiponceDiskLow
        expr: shiponce_disk_free{unit="bytes"} < 2^30 or shiponce_disk_free{unit="inodes"} < 50000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The orchestrator's disk is nearly full.
          description: "{{ $labels.instance }} is short of {{ $labels.unit }}. Once they run out, builds and releases fail."
      - alert: ShiponceWebhooksFailing
        expr: >-
          sum(increase(shiponce_webhook_attempts_total{outcome="failed"}[15m])) > 0
          unless sum(increase(shiponce_webhook_attempts_total{outcome="delivered"}[15m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook receiver has accepted nothing for a while.
          description: Webhooks wait in the database until it does. Check SHIPONCE_WEBHOOK_URL and the receiver.
      - alert: ShiponceBackgroundTaskFailing
        expr: increase(shiponce_background_task_failures_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: A background task keeps failing.
          description: "Search the log of {{ $labels.instance }} for 'background task failed'. The task is {{ $labels.task }}."
