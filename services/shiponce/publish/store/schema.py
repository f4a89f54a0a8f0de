"""The tables, and every rule that a constraint can hold. The schema's name is filled in when a statement compiles."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData()
Time = DateTime(timezone=True)
# Compared byte by byte: faster, and an upgrade of the system's collations cannot reorder an index.
Key = Text(collation="C")


def _required(name: str, *details: Any, default: str | None = None) -> Column[Any]:
    return Column(name, *details, nullable=False, server_default=text(default) if default else None)


# One row per project, kept for ever so that its fence and sequence never go back.
apps = Table(
    "apps",
    metadata,
    Column("project_id", Key, primary_key=True),
    # The claim.
    Column("running_deployment_id", Key),
    _required("fence", BigInteger, default="0"),
    Column("owner", Key),  # a replica; NULL on a running deployment means handed over
    Column("heartbeat_time", Time),
    Column("waiting_deployment_id", Key),
    _required("last_sequence", BigInteger, default="0"),  # rises with every state change of any of its deployments
    # What is online.
    Column("slug", Key),  # NULL before the first publish and after a delete
    Column("url", Text),
    Column("live_deployment_id", Key),
    Column("retained_artifacts", JSONB),  # NULL means all of them
    Column("variables", LargeBinary),  # encrypted
    Column("variables_digest", LargeBinary),
    CheckConstraint("(running_deployment_id IS NULL) = (heartbeat_time IS NULL)", name="a_claim_has_a_heartbeat"),
    CheckConstraint("owner IS NULL OR running_deployment_id IS NOT NULL", name="an_owner_has_a_claim"),
    CheckConstraint("waiting_deployment_id IS NULL OR running_deployment_id IS NOT NULL", name="none_waits_idle"),
    Index("claims_by_owner", "owner", postgresql_where=text("running_deployment_id IS NOT NULL")),
)

# An insert skips conflicts on the primary key alone, so `slug_has_one_project` fails only for another project's slug.
slugs = Table(
    "slugs",
    metadata,
    Column("project_id", Key, ForeignKey(apps.c.project_id), primary_key=True),
    Column("slug", Key, primary_key=True),
    UniqueConstraint("slug", name="slug_has_one_project"),
)

deployments = Table(
    "deployments",
    metadata,
    Column("id", Key, primary_key=True),
    _required("project_id", Key, ForeignKey(apps.c.project_id)),
    _required("number", BigInteger),  # its first event's place in the app's sequence
    # What was asked for.
    _required("operation", Text),
    _required("slug", Key),
    _required("keeps_slug", Boolean),  # no slug was named, so it takes the app's when its wait ends
    Column("source_digest", Key),
    Column("source_reference", Text),
    Column("restored_deployment_id", Key),
    _required("labels", JSONB),
    _required("inputs", LargeBinary),  # a digest of the request, but for its slug
    Column("variables", LargeBinary),
    Column("variables_digest", LargeBinary),
    _required("requested_by", Text),
    Column("trace_parent", Text),  # so that its trace goes on, whichever replica runs it
    _required("create_time", Time, default="now()"),
    # How far it is.
    _required("state", Text),
    _required("last_sequence", BigInteger, default="1"),
    Column("cursor", LargeBinary),
    Column("artifact", Text),
    # How it ended.
    Column("end_time", Time),
    Column("url", Text),
    Column("failure_kind", Text),
    Column("failure_message", Text),
    Column("replaced_by", Key),
    Column("previous_deployment_id", Key),  # where a rollback from this release goes
    Column("stop_fence", BigInteger),  # set until the orchestrator has confirmed a Stop
    Column("log_expire_time", Time),
    UniqueConstraint("project_id", "number", name="deployments_in_order"),
    CheckConstraint("operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE')", name="known_operation"),
    CheckConstraint(
        "CASE WHEN end_time IS NULL THEN state IN ('QUEUED', 'BUILDING', 'RELEASING')"
        " ELSE state IN ('SUCCEEDED', 'FAILED', 'CANCELLED') END",
        name="ended_means_terminal",
    ),
    CheckConstraint("(state = 'FAILED') = (failure_kind IS NOT NULL)", name="a_failure_has_a_kind"),
    CheckConstraint("(state = 'SUCCEEDED' AND operation <> 'DELETE') = (url IS NOT NULL)", name="a_success_has_a_url"),
    Index("one_at_a_time", "project_id", unique=True, postgresql_where=text("state IN ('BUILDING', 'RELEASING')")),
    Index("deployments_by_source", "source_digest"),
    Index("deployments_to_stop", "id", postgresql_where=text("stop_fence IS NOT NULL")),
    Index("logs_by_age", "end_time", postgresql_where=text("end_time IS NOT NULL AND log_expire_time IS NULL")),
    Index("history_by_age", "log_expire_time", postgresql_where=text("log_expire_time IS NOT NULL")),
)

# One row per write: its lines and then, if `state` is set, that state change. They end at `last_sequence`.
events = Table(
    "events",
    metadata,
    Column("deployment_id", Key, ForeignKey(deployments.c.id), primary_key=True),
    Column("last_sequence", BigInteger, primary_key=True),
    _required("time", Time, default="now()"),
    Column("lines", LargeBinary),  # a JSON array in UTF-8, as `text` and `jsonb` refuse NUL
    Column("state", Text),
    _required("project_id", Key),
    Column("app_sequence", BigInteger),
    CheckConstraint("lines IS NOT NULL OR state IS NOT NULL", name="a_row_has_an_event"),
    CheckConstraint("(state IS NULL) = (app_sequence IS NULL)", name="a_state_change_is_an_app_event"),
    Index("app_events", "project_id", "app_sequence", unique=True, postgresql_where=text("app_sequence IS NOT NULL")),
)

requests = Table(
    "requests",
    metadata,
    Column("project_id", Key, primary_key=True),
    Column("request_id", Key, primary_key=True),
    _required("fingerprint", LargeBinary),
    _required("deployment_id", Key),
    _required("joined", Boolean, default="false"),
    _required("create_time", Time, default="now()"),
    Index("requests_by_age", "create_time"),
)

sources = Table(
    "sources",
    metadata,
    Column("digest", Key, primary_key=True),
    _required("use_time", Time, default="now()"),
    Column("delete_time", Time),  # set while retention removes it from the source store
    Index("sources_by_age", "use_time"),
)

# State changes that the webhook receiver has yet to acknowledge.
deliveries = Table(
    "deliveries",
    metadata,
    Column("deployment_id", Key, ForeignKey(deployments.c.id), primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    _required("app_sequence", BigInteger),
    _required("state", Text),
    _required("time", Time, default="now()"),
    _required("attempts", Integer, default="0"),
    _required("due_time", Time, default="now()"),
    Index("deliveries_by_due_time", "due_time"),
)
