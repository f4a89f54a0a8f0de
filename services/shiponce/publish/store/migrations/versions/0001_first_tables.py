"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

KEY = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "apps",
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("running_deployment_id", KEY),
        sa.Column("fence", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("owner", KEY),
        sa.Column("heartbeat_time", TIME),
        sa.Column("waiting_deployment_id", KEY),
        sa.Column("last_sequence", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("slug", KEY),
        sa.Column("url", sa.Text()),
        sa.Column("live_deployment_id", KEY),
        sa.Column("retained_artifacts", JSONB()),
        sa.Column("variables", sa.LargeBinary()),
        sa.Column("variables_digest", sa.LargeBinary()),
        sa.CheckConstraint(
            "(running_deployment_id IS NULL) = (heartbeat_time IS NULL)", name="a_claim_has_a_heartbeat"
        ),
        sa.CheckConstraint("owner IS NULL OR running_deployment_id IS NOT NULL", name="an_owner_has_a_claim"),
        sa.CheckConstraint(
            "waiting_deployment_id IS NULL OR running_deployment_id IS NOT NULL", name="none_waits_idle"
        ),
        sa.PrimaryKeyConstraint("project_id"),
    )
    op.create_index("claims_by_owner", "apps", ["owner"], postgresql_where=sa.text("running_deployment_id IS NOT NULL"))
    op.create_table(
        "requests",
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("request_id", KEY, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("deployment_id", KEY, nullable=False),
        sa.Column("joined", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("create_time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("project_id", "request_id"),
    )
    op.create_index("requests_by_age", "requests", ["create_time"])
    op.create_table(
        "sources",
        sa.Column("digest", KEY, nullable=False),
        sa.Column("use_time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("delete_time", TIME),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_index("sources_by_age", "sources", ["use_time"])
    op.create_table(
        "deployments",
        sa.Column("id", KEY, nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("operation", sa.Text(), nullable=False),
        sa.Column("slug", KEY, nullable=False),
        sa.Column("keeps_slug", sa.Boolean(), nullable=False),
        sa.Column("source_digest", KEY),
        sa.Column("source_reference", sa.Text()),
        sa.Column("restored_deployment_id", KEY),
        sa.Column("labels", JSONB(), nullable=False),
        sa.Column("inputs", sa.LargeBinary(), nullable=False),
        sa.Column("variables", sa.LargeBinary()),
        sa.Column("variables_digest", sa.LargeBinary()),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("trace_parent", sa.Text()),
        sa.Column("create_time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column("cursor", sa.LargeBinary()),
        sa.Column("artifact", sa.Text()),
        sa.Column("end_time", TIME),
        sa.Column("url", sa.Text()),
        sa.Column("failure_kind", sa.Text()),
        sa.Column("failure_message", sa.Text()),
        sa.Column("replaced_by", KEY),
        sa.Column("previous_deployment_id", KEY),
        sa.Column("stop_fence", sa.BigInteger()),
        sa.Column("log_expire_time", TIME),
        sa.CheckConstraint("(state = 'FAILED') = (failure_kind IS NOT NULL)", name="a_failure_has_a_kind"),
        sa.CheckConstraint(
            "(state = 'SUCCEEDED' AND operation <> 'DELETE') = (url IS NOT NULL)", name="a_success_has_a_url"
        ),
        sa.CheckConstraint(
            "CASE WHEN end_time IS NULL THEN state IN ('QUEUED', 'BUILDING', 'RELEASING')"
            " ELSE state IN ('SUCCEEDED', 'FAILED', 'CANCELLED') END",
            name="ended_means_terminal",
        ),
        sa.CheckConstraint("operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE')", name="known_operation"),
        sa.ForeignKeyConstraint(
            ["project_id"],
            ["apps.project_id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("project_id", "number", name="deployments_in_order"),
    )
    op.create_index("deployments_by_source", "deployments", ["source_digest"])
    op.create_index("deployments_to_stop", "deployments", ["id"], postgresql_where=sa.text("stop_fence IS NOT NULL"))
    op.create_index(
        "history_by_age", "deployments", ["log_expire_time"], postgresql_where=sa.text("log_expire_time IS NOT NULL")
    )
    op.create_index(
        "logs_by_age",
        "deployments",
        ["end_time"],
        postgresql_where=sa.text("end_time IS NOT NULL AND log_expire_time IS NULL"),
    )
    op.create_index(
        "one_at_a_time",
        "deployments",
        ["project_id"],
        unique=True,
        postgresql_where=sa.text("state IN ('BUILDING', 'RELEASING')"),
    )
    op.create_table(
        "slugs",
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("slug", KEY, nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"],
            ["apps.project_id"],
        ),
        sa.PrimaryKeyConstraint("project_id", "slug"),
        sa.UniqueConstraint("slug", name="slug_has_one_project"),
    )
    op.create_table(
        "deliveries",
        sa.Column("deployment_id", KEY, nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("app_sequence", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("due_time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(
            ["deployment_id"],
            ["deployments.id"],
        ),
        sa.PrimaryKeyConstraint("deployment_id", "sequence"),
    )
    op.create_index("deliveries_by_due_time", "deliveries", ["due_time"])
    op.create_table(
        "events",
        sa.Column("deployment_id", KEY, nullable=False),
        sa.Column("last_sequence", sa.BigInteger(), nullable=False),
        sa.Column("time", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("lines", sa.LargeBinary()),
        sa.Column("state", sa.Text()),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("app_sequence", sa.BigInteger()),
        sa.CheckConstraint("(state IS NULL) = (app_sequence IS NULL)", name="a_state_change_is_an_app_event"),
        sa.CheckConstraint("lines IS NOT NULL OR state IS NOT NULL", name="a_row_has_an_event"),
        sa.ForeignKeyConstraint(
            ["deployment_id"],
            ["deployments.id"],
        ),
        sa.PrimaryKeyConstraint("deployment_id", "last_sequence"),
    )
    op.create_index(
        "app_events",
        "events",
        ["project_id", "app_sequence"],
        unique=True,
        postgresql_where=sa.text("app_sequence IS NOT NULL"),
    )
