"""Records that a deployment failed because the release that it was to serve is lost.

The column may be NULL, so a replica of the first release goes on writing its rows without it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("deployments", sa.Column("release_lost", sa.Boolean()))
