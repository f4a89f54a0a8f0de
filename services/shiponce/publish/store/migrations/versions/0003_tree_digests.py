"""Adds the tree digest to sources and deployments.

Both columns may be NULL, so a replica of the first release goes on writing its rows without them.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("deployments", "sources"):
        op.add_column(table, sa.Column("tree_digest", sa.Text()))
