"""Records that an app's fence has had to catch up with the orchestrator's, so that reconcile still finds the app."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("apps", sa.Column("lost_commits", sa.Boolean()))
