"""A replica's Prometheus metrics. deploy/alerts.yaml has rules for them."""

from prometheus_client import Counter, Gauge, Histogram

PUBLISHES = Counter("shiponce_publishes", "Publish calls, by what the caller was told.", ["outcome"])
ENDED = Counter("shiponce_deployments_ended", "Deployments that this replica ended.", ["state", "failure_kind"])
TAKEOVERS = Counter("shiponce_takeovers", "Claims taken from another owner.", ["reason"])
STALE_FENCES = Counter("shiponce_stale_fences", "Calls that the orchestrator refused for a stale fence.")
HEARTBEAT_AGE = Gauge(
    "shiponce_heartbeat_age_seconds", "Time since this replica's last heartbeat reached the database."
)
REFUSED_RELEASES = Gauge(
    "shiponce_refused_releases", "Releases and removals that the orchestrator keeps refusing, by its status.", ["code"]
)
CLAIM_TTL = Gauge("shiponce_claim_ttl_seconds", "How long a claim lasts without a heartbeat.")
RUNNING = Gauge("shiponce_running_deployments", "Deployments that this replica runs.")
OLDEST_DEPLOYMENT = Gauge(
    "shiponce_oldest_deployment_seconds", "The age of the oldest deployment that holds a claim, on any replica."
)
WATCHERS = Gauge("shiponce_watchers", "Open watch streams.")
WATCH_CACHE_BYTES = Gauge("shiponce_watch_cache_bytes", "Memory that holds the pages of watched logs.")
FAILED_STOPS = Counter("shiponce_failed_stops", "Tries to stop an ended deployment's work that failed.")
SOURCES_WITHOUT_TREE_DIGEST = Counter("shiponce_sources_without_tree_digest", "Uploads that could not be read.")
WEBHOOKS = Counter("shiponce_webhook_attempts", "Webhooks sent.", ["outcome"])
STAGES = Histogram(
    "shiponce_stage_seconds",
    "Time spent in a state. A stage that changed replicas midway is left out.",
    ["stage"],
    buckets=(0.1, 0.3, 1, 3, 10, 30, 60, 120, 300, 600, 1800, 3600),
)

# A series must exist at zero for its first rise to show as an increase.
for _reason in ("expired", "handed_over", "silent"):
    TAKEOVERS.labels(_reason)
ENDED.labels("FAILED", "PLATFORM")
REFUSED_RELEASES.labels("INVALID_ARGUMENT")
