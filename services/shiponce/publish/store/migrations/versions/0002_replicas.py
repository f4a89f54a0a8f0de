"""Adds the table of replicas, and the trigger that keeps a replica from a claim whose operation it does not know."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)

# A replica of the first version resumes any claim, and calls `Release` for every operation but DELETE. It cannot be
# changed, so the database undoes its takeover. Raising an error instead would fail the statement for every other app
# in its batch too.
CHECK_FUNCTION = """
    CREATE FUNCTION check_owner_knows_operation() RETURNS trigger
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        running_operation text := (SELECT operation FROM deployments WHERE id = NEW.running_deployment_id);
    BEGIN
        -- Every replica knows these, including those of the first version, which have no row in `replicas`.
        IF running_operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE') THEN
            RETURN NULL;
        END IF;
        IF NOT EXISTS (SELECT FROM replicas WHERE name = NEW.owner AND running_operation = ANY (operations)) THEN
            -- The claim is left for another replica. The fence rises again, so this one cannot read or write under it.
            UPDATE apps SET owner = NULL, fence = fence + 1 WHERE project_id = NEW.project_id;
        END IF;
        RETURN NULL;
    END $$
"""

# It runs whenever a claim changes hands, or passes to the deployment that waited. A replica that claims an idle app
# has made the deployment itself, so the usual publish needs no check.
CHECK_TRIGGER = """
    CREATE TRIGGER owner_knows_operation AFTER UPDATE OF fence ON apps FOR EACH ROW
    WHEN (NEW.owner IS NOT NULL AND NEW.fence <> OLD.fence AND OLD.running_deployment_id IS NOT NULL)
    EXECUTE FUNCTION check_owner_knows_operation()
"""


def upgrade() -> None:
    op.create_table(
        "replicas",
        sa.Column("name", sa.Text(collation="C"), primary_key=True),
        sa.Column("operations", ARRAY(sa.Text()), nullable=False),
        sa.Column("renew_time", TIME, nullable=False),
        sa.Column("resume_time", TIME, nullable=False),
        sa.Column("reconnect_time", TIME),
    )
    op.execute(CHECK_FUNCTION)
    op.execute(CHECK_TRIGGER)
