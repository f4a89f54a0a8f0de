"""Adds keys, revocations and the audit log.

Every new column of an existing table may be NULL, so a replica of the first release goes on writing its rows.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0006"
down_revision = "0005"

KEY = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)
NOW = sa.text("now()")


def upgrade() -> None:
    op.add_column("apps", sa.Column("token_generation", sa.BigInteger()))
    op.add_column("deployments", sa.Column("credential", sa.Text()))
    op.add_column("replicas", sa.Column("secret_key_id", sa.LargeBinary()))
    op.create_table(
        "keys",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("secret_hash", sa.LargeBinary(), nullable=False),
        sa.Column("project_id", KEY),
        sa.Column("tenant", KEY),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token_generation", sa.BigInteger(), nullable=False),
        sa.Column("create_time", TIME, nullable=False, server_default=NOW),
        sa.Column("expire_time", TIME),
        sa.Column("revoke_time", TIME),
        sa.Column("last_use_time", TIME),
        sa.UniqueConstraint("secret_hash", name="a_secret_has_one_key"),
        sa.CheckConstraint("num_nonnulls(project_id, tenant) = (scope <> 'read')::int", name="a_key_has_one_reach"),
        sa.Index("keys_by_project", "project_id", "id"),
        sa.Index("keys_by_tenant", "tenant", "id"),
    )
    op.create_table(
        "revocations",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("time", TIME, nullable=False, server_default=NOW),
        sa.Column("key_id", KEY),
        sa.Column("project_id", KEY),
        sa.Column("token_generation", sa.BigInteger()),
        sa.Column("tenant", KEY),
        sa.Index("revocations_by_age", "time"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("time", TIME, nullable=False, server_default=NOW),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("credential", sa.Text(), nullable=False),
        sa.Column("project_id", KEY),
        sa.Column("tenant", KEY),
        sa.Column("details", JSONB(), nullable=False),
        sa.Index("audit_by_project", "project_id", "id"),
        sa.Index("audit_by_tenant", "tenant", "id", postgresql_where=sa.text("tenant IS NOT NULL")),
        sa.Index("audit_by_age", "time"),
    )
