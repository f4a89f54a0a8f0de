"""Records that a deployment must not use the build cache, and keeps it from replicas that would ignore that.

The column may be NULL, so a replica of the first release goes on writing its rows without it.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# This is the function of migration 0002, with `no_cache` added to its first condition.
CHECK_FUNCTION = """
    CREATE OR REPLACE FUNCTION check_owner_knows_operation() RETURNS trigger
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
    DECLARE
        running record;
    BEGIN
        SELECT operation, no_cache INTO running FROM deployments WHERE id = NEW.running_deployment_id;
        -- Every replica can run these, including those of the first version, which have no row in `replicas`.
        IF running.operation IN ('PUBLISH', 'ROLLBACK', 'RENAME', 'DELETE') AND running.no_cache IS NOT TRUE THEN
            RETURN NULL;
        END IF;
        IF NOT EXISTS (SELECT FROM replicas WHERE name = NEW.owner AND running.operation = ANY (operations)) THEN
            -- The claim is left for another replica. The fence rises again, so this one cannot read or write under it.
            UPDATE apps SET owner = NULL, fence = fence + 1 WHERE project_id = NEW.project_id;
        END IF;
        RETURN NULL;
    END $$
"""


def upgrade() -> None:
    op.add_column("deployments", sa.Column("no_cache", sa.Boolean()))
    op.execute(CHECK_FUNCTION)
